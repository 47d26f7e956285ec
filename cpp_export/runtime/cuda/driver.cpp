#include "driver.h"

#include <dlfcn.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <string>

#include "error.h"

namespace grace::cuda {
namespace {

std::atomic<pid_t> owner{0};  // the process that has initialised the driver

std::string name_of(const Driver& functions, Result result) {
  const char* name = nullptr;
  functions.cuGetErrorName(result, &name);
  return name ? name : "error " + std::to_string(result);
}

template <class Function>
void find(void* library, const char* name, Function& function) {
  function = reinterpret_cast<Function>(dlsym(library, name));
  if (!function)
    throw Error(GRACE_CUDA_FAILED, std::string("NVIDIA's driver lacks ") + name + ". Update it.");
}

Driver open_driver() {
  const char* chosen = std::getenv("GRACE_CUDA_DRIVER");
  void* library = dlopen(chosen && *chosen ? chosen : "libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (!library)
    throw Error(GRACE_CUDA_FAILED, std::string("NVIDIA's driver cannot be opened (") + dlerror() +
                                       "). Run this on a machine with a GPU, or use the CPU.");
  Driver functions{};
#define GRACE_FIND(name, ...) find(library, #name, functions.name);
  GRACE_CUDA_FUNCTIONS(GRACE_FIND)
#undef GRACE_FIND
  const Result result = functions.cuInit(0);
  if (result == kNoDevice)
    throw Error(GRACE_CUDA_FAILED,
                "NVIDIA's driver sees no card. Check CUDA_VISIBLE_DEVICES and the job's request "
                "for a GPU.");
  if (result)
    throw Error(GRACE_CUDA_FAILED, "NVIDIA's driver does not start (" + name_of(functions, result) +
                                       "). See whether nvidia-smi works.");
  owner = getpid();
  return functions;
}

}  // namespace

const Driver& driver() {
  if (is_forked_child())
    throw Error(GRACE_CUDA_FAILED,
                "a forked process cannot use CUDA once its parent has. Start the process with "
                "'spawn', or fork before the first calculation.");
  static const Driver functions = open_driver();  // after a failure, the next call tries again
  return functions;
}

bool is_forked_child() { return owner != 0 && owner != getpid(); }

void check(Result result, const char* action) {
  if (!result) return;
  const std::string start = std::string("CUDA failed to ") + action;
  if (result == kOutOfMemory)
    throw Error(GRACE_OUT_OF_MEMORY,
                start +
                    ": the GPU is out of memory. End other programs on it, or use fewer atoms for "
                    "each card, float32, or the CPU.");
  throw Error(GRACE_CUDA_FAILED, start + " (" + name_of(driver(), result) + ").");
}

}  // namespace grace::cuda
