#include "thread_pool.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <exception>
#include <fstream>
#include <mutex>
#include <thread>
#include <vector>

#include "input_limits.h"

namespace grace {

int default_thread_count() {
  long count = std::thread::hardware_concurrency();
#ifdef __linux__
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) count = CPU_COUNT(&allowed);
  long quota = 0, period = 0;
  if (std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period && quota > 0 && period > 0)
    count = std::min(count, (quota + period - 1) / period);
#endif
  if (const char* setting = std::getenv("OMP_NUM_THREADS"))
    if (const long limit = std::strtol(setting, nullptr, 10); limit > 0)
      count = std::min(count, limit);
  return static_cast<int>(std::clamp<long>(count, 1, kMaxThreads));
}

class ThreadPool::Crew {
 public:
  const pid_t process = getpid();

  ~Crew() {
    start_round(nullptr, 0);
    for (std::thread& thread : threads_) thread.join();
  }

  void run(int count, const std::function<void(int)>& task) {
    while (static_cast<int>(threads_.size()) < count - 1)
      threads_.emplace_back(&Crew::serve, this, threads_.size() + 1, round_.load());
    failures_.assign(count, nullptr);
    start_round(&task, count);
    attempt(0);
    wait(finished_, [&] { return busy_ == 0; });
    for (const auto& failure : failures_)
      if (failure) std::rethrow_exception(failure);
  }

 private:
  void start_round(const std::function<void(int)>* task, int count) {
    const std::lock_guard lock(mutex_);
    task_ = task;
    count_ = count;
    busy_ = static_cast<int>(threads_.size());
    ++round_;
    started_.notify_all();
  }

  void serve(int number, unsigned last_round) {
    for (;; ++last_round) {
      wait(started_, [&] { return round_ != last_round; });
      if (!task_) return;
      if (number < count_) attempt(number);
      if (--busy_ == 0) {
        const std::lock_guard lock(mutex_);
        finished_.notify_one();
      }
    }
  }

  void attempt(int number) {
    try {
      (*task_)(number);
    } catch (...) {
      failures_[number] = std::current_exception();
    }
  }

  // The next stage usually follows sooner than a sleeping thread could wake.
  template <class Condition>
  void wait(std::condition_variable& signal, Condition is_met) {
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::microseconds(500);
    while (std::chrono::steady_clock::now() < deadline) {
      if (is_met()) return;
      std::this_thread::yield();
    }
    std::unique_lock lock(mutex_);
    signal.wait(lock, is_met);
  }

  std::vector<std::thread> threads_;
  std::vector<std::exception_ptr> failures_;
  std::mutex mutex_;
  std::condition_variable started_, finished_;
  const std::function<void(int)>* task_ = nullptr;
  int count_ = 0;
  std::atomic<unsigned> round_{0};
  std::atomic<int> busy_{0};
};

ThreadPool::ThreadPool(int size) : size_(size) {}

ThreadPool::~ThreadPool() { forget_crew_after_fork(); }

// The child has none of the threads, and their locks may be held: it can only abandon them.
void ThreadPool::forget_crew_after_fork() {
  if (crew_ && crew_->process != getpid()) static_cast<void>(crew_.release());
}

void ThreadPool::run(int count, const std::function<void(int)>& task) {
  if (count == 1) return task(0);
  forget_crew_after_fork();
  if (!crew_) crew_ = std::make_unique<Crew>();
  crew_->run(count, task);
}

}  // namespace grace
