// The allocator that gives each value its place in scratch memory while a plan is made.
#pragma once

#include <algorithm>
#include <cstddef>
#include <map>

namespace grace {

// Lays out scratch memory while a plan is made: each buffer takes the first gap that fits.
class Arena {
 public:
  size_t take(size_t size) {
    size_t offset = 0;
    for (const auto& [begin, end] : taken_) {
      if (begin - offset >= size) break;
      offset = end;
    }
    taken_[offset] = offset + size;
    peak_ = std::max(peak_, offset + size);
    return offset;
  }

  void release(size_t offset) { taken_.erase(offset); }
  size_t peak() const { return peak_; }

 private:
  std::map<size_t, size_t> taken_;
  size_t peak_ = 0;
};

}  // namespace grace
