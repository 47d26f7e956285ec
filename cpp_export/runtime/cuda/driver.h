// The part of NVIDIA's driver interface that we use. The driver is opened at run time, so building
// needs no CUDA. tests/cuda/stand_in/driver.cpp checks these declarations against cuda.h.
#pragma once

#include <cstddef>

namespace grace::cuda {

using Result = int;
using Handle = void*;                // of a context, a module, a function or a stream
using Address = unsigned long long;  // on the card

constexpr Result kOutOfMemory = 2, kNoDevice = 100;
constexpr int kMajorVersionAttribute = 75, kMinorVersionAttribute = 76;
constexpr unsigned kNonBlockingStream = 1;

// Each entry has the symbol in the driver's library, and then its parameters.
#define GRACE_CUDA_FUNCTIONS(X)                                                                   \
  X(cuInit, unsigned)                                                                             \
  X(cuDriverGetVersion, int*)                                                                     \
  X(cuGetErrorName, Result, const char**)                                                         \
  X(cuDeviceGetCount, int*)                                                                       \
  X(cuDeviceGet, int*, int)                                                                       \
  X(cuDeviceGetName, char*, int, int)                                                             \
  X(cuDeviceGetAttribute, int*, int, int)                                                         \
  X(cuDevicePrimaryCtxRetain, Handle*, int)                                                       \
  X(cuDevicePrimaryCtxRelease_v2, int)                                                            \
  X(cuCtxPushCurrent_v2, Handle)                                                                  \
  X(cuCtxPopCurrent_v2, Handle*)                                                                  \
  X(cuMemGetInfo_v2, size_t*, size_t*)                                                            \
  X(cuMemAlloc_v2, Address*, size_t)                                                              \
  X(cuMemFree_v2, Address)                                                                        \
  X(cuMemAllocHost_v2, void**, size_t)                                                            \
  X(cuMemFreeHost, void*)                                                                         \
  X(cuMemcpyHtoDAsync_v2, Address, const void*, size_t, Handle)                                   \
  X(cuMemcpyDtoHAsync_v2, void*, Address, size_t, Handle)                                         \
  X(cuMemsetD8Async, Address, unsigned char, size_t, Handle)                                      \
  X(cuStreamCreate, Handle*, unsigned)                                                            \
  X(cuStreamDestroy_v2, Handle)                                                                   \
  X(cuStreamSynchronize, Handle)                                                                  \
  X(cuModuleLoadData, Handle*, const void*)                                                       \
  X(cuModuleUnload, Handle)                                                                       \
  X(cuModuleGetFunction, Handle*, Handle, const char*)                                            \
  X(cuLaunchKernel, Handle, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, \
    Handle, void**, void**)

struct Driver {
#define GRACE_DECLARE(name, ...) Result (*name)(__VA_ARGS__);
  GRACE_CUDA_FUNCTIONS(GRACE_DECLARE)
#undef GRACE_DECLARE
};

// Opens and initialises the driver on the first call: libcuda.so.1, or the library that the
// environment variable GRACE_CUDA_DRIVER names. Throws if that fails.
const Driver& driver();

// A forked child cannot use its parent's driver, not even to free what it has inherited.
bool is_forked_child();

// Throws unless the result means success. `action` completes the sentence "CUDA failed to …".
void check(Result result, const char* action);

}  // namespace grace::cuda
