// A pool of threads. It is our own, because a second OpenMP runtime in a process would clash with
// that of TensorFlow or PyTorch.
#pragma once

#include <algorithm>
#include <functional>
#include <memory>

#include "interruption.h"
#include "profile.h"

namespace grace {

class ThreadPool {
 public:
  ThreadPool(int size, std::shared_ptr<Interruption> interruption);
  ~ThreadPool();

  int size() const { return size_; }

  // Tasks that can take long check this.
  const std::shared_ptr<Interruption>& interruption() const { return interruption_; }

  // Calls task(0) … task(count − 1) at once, the first on this thread; count ≤ size().
  // If any throw, the exception of the lowest number is passed on after all have ended.
  void run(int count, const std::function<void(int)>& task);

  // Calls task(first, last) with equal shares of the numbers below `count`, each of at least
  // `fewest`.
  template <class Task>
  void share_out(size_t count, size_t fewest, Task task) {
    const size_t shares = std::clamp<size_t>(count / fewest, 1, size_);
    run(static_cast<int>(shares),
        [&](size_t k) { task(count * k / shares, count * (k + 1) / shares); });
  }

 private:
  class Threads;

  void forget_threads_after_fork();

  int size_;
  std::shared_ptr<Interruption> interruption_;
  std::unique_ptr<Threads> threads_;  // started on first use
  Profile profile_;
};

}  // namespace grace
