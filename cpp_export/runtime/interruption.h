// Lets the caller end a long call early, as Python must when the user presses Ctrl-C.
#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <thread>

#include "error.h"

namespace grace {

// Only the calling thread runs the caller's callback. The other threads see its answer in a flag.
class Interruption {
 public:
  static constexpr std::chrono::milliseconds kInterval{100};

  void set_callback(int (*should_stop)(void*), void* user) {
    should_stop_ = should_stop;
    user_ = user;
  }

  void begin_call() {
    if (!should_stop_) return;
    is_requested_ = false;
    caller_ = std::this_thread::get_id();
    next_poll_ = Clock::now() + kInterval;
  }

  // Runs the callback if this is the calling thread and the interval has passed.
  void poll() {
    if (!should_stop_ || std::this_thread::get_id() != caller_) return;
    if (is_requested_ || Clock::now() < next_poll_) return;
    is_requested_ = should_stop_(user_) != 0;
    next_poll_ = Clock::now() + kInterval;
  }

  // Throws if the call is to end. Any thread may call this.
  void check() {
    poll();
    if (should_stop_ && is_requested_) throw Error(GRACE_INTERRUPTED, "the call was interrupted.");
  }

  // The same for a loop whose iterations are too short to read the clock in each.
  void check_seldom(size_t iteration) {
    if (iteration % 1024 == 1023) check();
  }

 private:
  using Clock = std::chrono::steady_clock;

  int (*should_stop_)(void*) = nullptr;
  void* user_ = nullptr;
  std::atomic<bool> is_requested_{false};
  std::thread::id caller_;
  Clock::time_point next_poll_;
};

}  // namespace grace
