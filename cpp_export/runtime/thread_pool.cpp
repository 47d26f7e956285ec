#include "thread_pool.h"

#include <unistd.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <string>
#include <system_error>
#include <thread>
#include <vector>

namespace grace {

class ThreadPool::Threads {
 public:
  const pid_t process = getpid();

  ~Threads() {
    start_round(nullptr, 0);
    for (std::thread& thread : helpers_) thread.join();
  }

  // The calling thread counts as one of them.
  int size() const { return static_cast<int>(helpers_.size()) + 1; }

  void grow(int count) {
    while (size() < count) helpers_.emplace_back(&Threads::serve, this, size(), round_.load());
  }

  void run(int count, const std::function<void(int)>& task, Interruption& interruption) {
    failures_.assign(count, nullptr);
    start_round(&task, count);
    attempt(0);
    const auto all_finished = [&] { return busy_ == 0; };
    while (!spin_until(all_finished) && !sleep_briefly_until(all_finished)) interruption.poll();
    for (const auto& failure : failures_)
      if (failure) std::rethrow_exception(failure);
  }

 private:
  void start_round(const std::function<void(int)>* task, int count) {
    const std::lock_guard lock(mutex_);
    task_ = task;
    count_ = count;
    busy_ = static_cast<int>(helpers_.size());
    ++round_;
    started_.notify_all();
  }

  void serve(int number, unsigned last_round) {
    for (;; ++last_round) {
      const auto has_started = [&] { return round_ != last_round; };
      if (!spin_until(has_started)) {
        std::unique_lock lock(mutex_);
        started_.wait(lock, has_started);
      }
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
  static bool spin_until(Condition is_met) {
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::microseconds(500);
    while (std::chrono::steady_clock::now() < deadline) {
      if (is_met()) return true;
      std::this_thread::yield();
    }
    return false;
  }

  template <class Condition>
  bool sleep_briefly_until(Condition is_met) {
    std::unique_lock lock(mutex_);
    return finished_.wait_for(lock, Interruption::kInterval, is_met);
  }

  std::vector<std::thread> helpers_;
  std::vector<std::exception_ptr> failures_;
  std::mutex mutex_;
  std::condition_variable started_, finished_;
  const std::function<void(int)>* task_ = nullptr;
  int count_ = 0;
  std::atomic<unsigned> round_{0};
  std::atomic<int> busy_{0};
};

ThreadPool::ThreadPool(int size, std::shared_ptr<Interruption> interruption)
    : size_(size), interruption_(std::move(interruption)) {}

ThreadPool::~ThreadPool() { forget_threads_after_fork(); }

// A forked child has none of the threads, and their locks may be held, so it must abandon them.
void ThreadPool::forget_threads_after_fork() {
  if (threads_ && threads_->process != getpid()) static_cast<void>(threads_.release());
}

void ThreadPool::run(int count, const std::function<void(int)>& task) {
  if (count == 1) return task(0);
  forget_threads_after_fork();
  if (!threads_) threads_ = std::make_unique<Threads>();
  try {
    threads_->grow(count);
  } catch (const std::system_error& error) {
    const std::string running = std::to_string(threads_->size());
    threads_.reset();  // their stacks may have taken all of the address space
    throw Error(GRACE_BAD_ARGUMENT,
                "only " + running + " of " + std::to_string(count) + " threads could be started (" +
                    error.what() +
                    "). The system limits the number of threads (ulimit -u) or the memory for "
                    "their stacks (ulimit -v). Set `threads` lower, or raise that limit.");
  }
  profile_.time("all threads at once", [&] { threads_->run(count, task, *interruption_); });
}

}  // namespace grace
