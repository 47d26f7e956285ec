// A limit on the memory that loading a file may take.
#pragma once

#include <cstddef>

#include "error.h"
#include "input_limits.h"

namespace grace {

// The memory that a model may still take while it loads. Any number of nodes can name one array,
// and each may need a copy in a layout of its own, so the size of the file is no bound by itself.
class LoadBudget {
 public:
  explicit LoadBudget(size_t file_bytes)
      : left_((kMaxLoadMiB << 20) + kMaxLoadFactor * file_bytes) {}

  // To be called before the memory is taken.
  void spend(size_t bytes) {
    if (bytes > left_)
      beyond_limit(kMaxLoadMiB,
                   "MiB beyond " + std::to_string(kMaxLoadFactor) + " times the size of its file");
    left_ -= bytes;
  }

 private:
  size_t left_;
};

}  // namespace grace
