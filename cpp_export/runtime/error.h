#pragma once

#include <stdexcept>
#include <string>

#include "grace.h"

namespace grace {

// A mistake in what the caller gave us. The C interface turns it into a status and a message.
class Error : public std::runtime_error {
 public:
  Error(grace_status status, const std::string& message)
      : std::runtime_error(message), status(status) {}

  grace_status status;
};

[[noreturn]] inline void damaged_file(const std::string& problem) {
  throw Error(GRACE_BAD_MODEL, "the runtime file is damaged (" + problem +
                                   "). Copy it again, or write it anew from its model.");
}

inline void check_file(bool condition, const char* problem) {
  if (!condition) damaged_file(problem);
}

}  // namespace grace
