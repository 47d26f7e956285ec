// A card, and owners of what the driver hands out on it: memory, streams and modules.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "driver.h"
#include "grace.h"

namespace grace::cuda {

int card_count();
grace_cuda_card describe_card(int index);

struct NotCopied {
  NotCopied() = default;
  NotCopied(const NotCopied&) = delete;
  NotCopied& operator=(const NotCopied&) = delete;
};

// A card with its primary context, which PyTorch, JAX and LAMMPS's own packages share.
class Card : NotCopied {
 public:
  explicit Card(int index);
  ~Card();

  // Makes the card current on this thread while it lives. Everything below needs that, except the
  // destructors, which see to it themselves.
  class Current : NotCopied {
   public:
    explicit Current(const Card& card);
    ~Current();
  };

  size_t free_bytes() const;

  // Calls action(driver) with the card current, and ignores failures, as a destructor must.
  template <class Action>
  void release(Action action) const noexcept {
    if (is_forked_child() || driver().cuCtxPushCurrent_v2(context_)) return;
    action(driver());
    Handle popped;
    driver().cuCtxPopCurrent_v2(&popped);
  }

  const grace_cuda_card description;

 private:
  int device_ = 0;
  Handle context_ = nullptr;
};

// Memory on the card.
class Memory : NotCopied {
 public:
  explicit Memory(const Card& card) : card_(card) {}
  ~Memory() { free(); }

  // Makes room for this many bytes. If it has to grow, its contents are lost, and it takes an
  // eighth more unless `exactly`. No queued work may still use it then.
  void reserve(size_t bytes, bool exactly = false);
  void free();

  Address address() const { return address_; }
  size_t size() const { return size_; }

 private:
  const Card& card_;
  Address address_ = 0;
  size_t size_ = 0;
};

// Memory of the host that is locked in place, so that the card copies it at full speed.
class PinnedMemory : NotCopied {
 public:
  explicit PinnedMemory(const Card& card) : card_(card) {}
  ~PinnedMemory() { free(); }

  // Returns room for this many entries. It grows like a Memory.
  template <class T>
  T* reserve(size_t count) {
    grow(count * sizeof(T));
    return static_cast<T*>(data_);
  }

 private:
  void grow(size_t bytes);
  void free();

  const Card& card_;
  void* data_ = nullptr;
  size_t size_ = 0;
};

// A queue of work. The host's side of a copy must stay as it is until wait() has returned.
class Stream : NotCopied {
 public:
  explicit Stream(const Card& card);
  ~Stream();

  void upload(Address to, const void* from, size_t bytes);
  void download(void* to, Address from, size_t bytes);
  void zero(Address start, size_t bytes);
  void wait();
  void abandon() noexcept;  // waits after a failure, so that the memory in use may be freed

  // Fills `to`, which grows if it must, and waits.
  void store(Memory& to, const void* from, size_t bytes);
  template <class T>
  void store(Memory& to, const std::vector<T>& values) {
    store(to, values.data(), values.size() * sizeof(T));
  }

  // `parameters` points to each of the kernel's arguments.
  void launch_with(Handle kernel, size_t blocks, unsigned threads, void** parameters);

  // For blocks of 128 threads. The arguments must have exactly the types of the parameters.
  template <class... Arguments>
  void launch(Handle kernel, size_t blocks, Arguments... arguments) {
    void* parameters[] = {&arguments...};
    launch_with(kernel, blocks, 128, parameters);
  }

 private:
  const Card& card_;
  Handle handle_ = nullptr;
};

// Compiled kernels that are loaded on a card.
class Module : NotCopied {
 public:
  Module(const Card& card, std::string_view cubin);
  ~Module();

  Handle kernel(const std::string& name) const;

 private:
  const Card& card_;
  const std::string cubin_;  // the driver may read it as late as the first launch
  Handle handle_ = nullptr;
};

}  // namespace grace::cuda
