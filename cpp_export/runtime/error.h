// The exception for all that a caller or a file can get wrong, and the messages that recur.
#pragma once

#include <algorithm>
#include <cmath>
#include <stdexcept>
#include <string>
#include <string_view>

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

[[noreturn]] inline void beyond_limit(size_t limit, const std::string& unit) {
  throw Error(GRACE_BAD_MODEL, "the model needs more than " + std::to_string(limit) + " " + unit +
                                   ", which is the runtime's limit. Use a smaller model; if it is "
                                   "of ordinary size, write its file anew.");
}

[[noreturn]] inline void bad_atom(int64_t atom, const std::string& problem) {
  throw Error(GRACE_BAD_STRUCTURE, "atom " + std::to_string(atom) + " " + problem);
}

inline void check_finite(const double* values, int count, int64_t atom) {
  if (!std::all_of(values, values + count, [](double x) { return std::isfinite(x); }))
    bad_atom(atom,
             "gets an energy or a force that overflows. Its surroundings are far denser than "
             "any that the model was made for: check the structure.");
}

[[noreturn]] inline void coincident_atoms(int32_t one, int32_t other) {
  throw Error(GRACE_BAD_STRUCTURE,
              "atoms " + std::to_string(std::min(one, other)) + " and " +
                  std::to_string(std::max(one, other)) +
                  " coincide: they, or their periodic images, are within 0.001 Å. Remove one.");
}

// Text from a file, cut short and made printable for a message.
inline std::string excerpt(std::string_view text) {
  std::string shown(text.substr(0, 40));
  for (char& c : shown)
    if (c < ' ' || c > '~') c = '?';
  return "'" + shown + "'";
}

inline void check_file(bool condition, const char* problem) {
  if (!condition) damaged_file(problem);
}

}  // namespace grace
