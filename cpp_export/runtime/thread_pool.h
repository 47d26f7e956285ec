// Our own threads: OpenMP's runtimes clash with those of TensorFlow and PyTorch.
#pragma once

#include <functional>
#include <memory>

namespace grace {

// The CPUs that the affinity mask and the container's quota allow, and at most OMP_NUM_THREADS.
int default_thread_count();

class ThreadPool {
 public:
  explicit ThreadPool(int size);
  ~ThreadPool();

  int size() const { return size_; }

  // Calls task(0) … task(count − 1) at once, the first on this thread; count ≤ size().
  // If any throw, the exception of the lowest number is passed on after all have ended.
  void run(int count, const std::function<void(int)>& task);

 private:
  class Crew;

  void forget_crew_after_fork();

  int size_;
  std::unique_ptr<Crew> crew_;  // started on first use
};

}  // namespace grace
