// A growing buffer for the numbers that kernels work on.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <memory>
#include <new>

namespace grace {

// Memory on cache-line boundaries. It keeps its capacity, so that a steady run allocates nothing.
class AlignedBytes {
 public:
  std::byte* data() const { return data_.get(); }

  template <class T>
  T* as() const {
    return reinterpret_cast<T*>(data());
  }

  void clear() { size_ = 0; }

  // Keeps the content and appends zeros.
  void grow(size_t size) {
    if (size <= size_) return;
    if (size > capacity_) reallocate(std::max(size, size_ + size_ / 2));
    std::memset(data() + size_, 0, size - size_);
    size_ = size;
  }

  // The content is undefined afterwards. The spare room serves when ghost atoms come and go.
  void reserve(size_t size) {
    clear();
    if (size > capacity_) reallocate(size + size / 8);
  }

 private:
  static constexpr std::align_val_t kAlignment{64};
  struct Release {
    void operator()(std::byte* bytes) const { ::operator delete(bytes, kAlignment); }
  };
  using Pointer = std::unique_ptr<std::byte, Release>;

  void reallocate(size_t capacity) {
    Pointer larger(static_cast<std::byte*>(::operator new(capacity, kAlignment)));
    if (size_) std::memcpy(larger.get(), data(), size_);
    data_ = std::move(larger);
    capacity_ = capacity;
  }

  Pointer data_;
  size_t size_ = 0, capacity_ = 0;
};

}  // namespace grace
