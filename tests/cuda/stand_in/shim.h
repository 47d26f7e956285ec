// Lets a C++ compiler build CUDA kernels unchanged, so that they run on a CPU.
//
// Each thread of a block is a fibre, which runs until it has to wait for its warp or its block.
// Blocks run one after another. So this cannot show a race between blocks, or anything about speed.
#pragma once

#define CUDA_SHIM
#define DEVICE inline
#define __global__
#define __device__
#define __constant__
#define __shared__ static
#define __launch_bounds__(...)

namespace shim {

struct Index {
  unsigned x;
};

// What a lane hands to the other lanes of its warp.
struct Gift {
  unsigned long long words[4];
};

// Waits until all 32 lanes have handed in a gift, and returns them all.
const Gift* exchange(const void* data, int size);

// How the driver calls a kernel.
struct Entry {
  void (*call)(void* const* parameters);
  int parameter_count;
  const int* parameter_sizes;
};

// Runs a kernel to its end.
void run(const Entry& entry, void* const* parameters, unsigned blocks, unsigned threads);

template <class To, class From>
To bits(const From& x) {
  To y;
  __builtin_memcpy(&y, &x, sizeof y);
  return y;
}

template <auto Kernel, class... Parameters>
Entry entry_of(void (*)(Parameters...)) {
  static const int sizes[] = {sizeof(Parameters)...};
  const auto call = [](void* const* values) {
    struct InOrder {  // braces evaluate their arguments from left to right
      InOrder(Parameters... given) { Kernel(given...); }
    };
    InOrder{*(Parameters*)*values++...};
  };
  return {call, sizeof...(Parameters), sizes};
}

}  // namespace shim

#define SHIM_ENTRY(symbol, kernel) \
  extern "C" shim::Entry symbol() { return shim::entry_of<kernel>(kernel); }

extern shim::Index threadIdx, blockIdx, gridDim;
void __syncthreads();
unsigned __ballot_sync(unsigned mask, bool vote);
void mma_tf32(float (&c)[4], const unsigned (&a)[4], unsigned b0, unsigned b1);
void mma_f64(double& c0, double& c1, double a, double b);

template <class T>
T __shfl_sync(unsigned, T x, int source, int width) {
  const shim::Gift* all = shim::exchange(&x, sizeof x);
  return shim::bits<T>(all[threadIdx.x % 32 / width * width + source % width]);
}
template <class T>
T __shfl_xor_sync(unsigned, T x, int bit) {
  return shim::bits<T>(shim::exchange(&x, sizeof x)[threadIdx.x % 32 ^ bit]);
}
template <class T>
void atomicAdd(T* sum, T x) {
  *sum += x;
}
template <class T>
void atomicMax(T* largest, T x) {
  if (x > *largest) *largest = x;
}
inline void __syncwarp() { shim::exchange("", 0); }
inline void prefetch(const void*) {}
inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __ffs(unsigned x) { return __builtin_ffs(x); }
inline int min(int a, int b) { return a < b ? a : b; }
inline int max(int a, int b) { return a < b ? b : a; }
inline float __int_as_float(int x) { return shim::bits<float>(x); }
inline float __uint_as_float(unsigned x) { return shim::bits<float>(x); }
inline int __float_as_int(float x) { return shim::bits<int>(x); }
inline unsigned __float_as_uint(float x) { return shim::bits<unsigned>(x); }
inline double __longlong_as_double(long long x) { return shim::bits<double>(x); }
inline long long __double_as_longlong(double x) { return shim::bits<long long>(x); }

// The mathematical functions. Including <cmath> would take longer than compiling a small model.
#ifndef SHIM_HAS_CMATH
#define SHIM_FUNCTION(name)                                     \
  inline float name(float x) { return __builtin_##name##f(x); } \
  inline double name(double x) { return __builtin_##name(x); }
SHIM_FUNCTION(sqrt)
SHIM_FUNCTION(exp)
SHIM_FUNCTION(log)
SHIM_FUNCTION(sin)
SHIM_FUNCTION(cos)
SHIM_FUNCTION(tanh)
SHIM_FUNCTION(fabs)
SHIM_FUNCTION(rint)
inline float pow(float x, float y) { return __builtin_powf(x, y); }
inline double pow(double x, double y) { return __builtin_pow(x, y); }
inline double fmin(double x, double y) { return __builtin_fmin(x, y); }
inline long long llrint(double x) { return __builtin_llrint(x); }
inline long long llrintf(float x) { return __builtin_llrintf(x); }
inline float rsqrt(float x) { return 1 / sqrt(x); }
inline double rsqrt(double x) { return 1 / sqrt(x); }
#endif
