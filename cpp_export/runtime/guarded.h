// Turns exceptions into a status and a message, since none may leave a C function.
#pragma once

#include <string>

#include "error.h"

namespace grace {

inline thread_local std::string last_error;

template <class Action>
grace_status guarded(Action action) {
  try {
    action();
    return GRACE_OK;
  } catch (const Error& error) {
    last_error = error.what();
    return error.status;
  } catch (const std::bad_alloc&) {
    last_error = "out of memory";
    return GRACE_OUT_OF_MEMORY;
  } catch (const std::exception& error) {
    last_error = error.what();
    return GRACE_INTERNAL_ERROR;
  }
}

inline void require(bool condition, const char* message) {
  if (!condition) throw Error(GRACE_BAD_ARGUMENT, message);
}

}  // namespace grace
