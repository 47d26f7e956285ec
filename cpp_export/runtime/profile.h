// Where a thread's time goes, if the environment variable GRACE_PROFILE is set.
#pragma once

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <string>

namespace grace {

// It prints its sums when it ends, and so when its workspace is freed.
class Profile {
 public:
  Profile() {
    const char* setting = std::getenv("GRACE_PROFILE");
    is_on_ = setting && *setting && *setting != '0';
  }
  Profile(Profile&&) = default;

  ~Profile() {
    for (const auto& [label, seconds] : seconds_)
      std::fprintf(stderr, "grace profile: %.6f s %s\n", seconds, label.c_str());
  }

  template <class Label, class Work>
  void time(const Label& label, Work work) {
    if (!is_on_) return work();
    const auto start = std::chrono::steady_clock::now();
    work();
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
    seconds_[label] += taken.count();
  }

 private:
  bool is_on_;
  std::map<std::string, double> seconds_;
};

}  // namespace grace
