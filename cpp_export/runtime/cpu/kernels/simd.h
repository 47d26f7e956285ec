// Vectors of the compiler, at the width of the instruction set being compiled for. Everything in
// the kernels has internal linkage, so that no instruction set's code can stand in for another's.
#pragma once

#include <cstdint>
#include <type_traits>
#include <utility>

#define GRACE_INLINE inline __attribute__((always_inline))
#define GRACE_UNROLL _Pragma("GCC unroll 16")

namespace grace {
namespace {

#if defined(__AVX512F__) || defined(__aarch64__)
constexpr int kRegisters = 32;
#else
constexpr int kRegisters = 16;
#endif

template <class T>
constexpr int kLanes = GRACE_VECTOR_BYTES / sizeof(T);

template <class T, int Lanes>
struct VectorOf {
  typedef T type __attribute__((vector_size(Lanes * sizeof(T))));
};

template <class T>
struct VectorOf<T, 1> {
  using type = T;
};

// With one lane it is a scalar: the same kernels then serve values of a single channel.
template <class T, int Lanes = kLanes<T>>
using Vec = typename VectorOf<T, Lanes>::type;

template <class T>
using IntegerLike = std::conditional_t<sizeof(T) == 4, int32_t, int64_t>;

template <class V, class T>
GRACE_INLINE V load(const T* from) {
  V v;
  __builtin_memcpy(&v, from, sizeof v);
  return v;
}

template <class V, class T>
GRACE_INLINE void store(T* to, V v) {
  __builtin_memcpy(to, &v, sizeof v);
}

template <class V, class T>
GRACE_INLINE void store_or_add(T* to, V v, bool overwrite) {
  store(to, overwrite ? v : v + load<V>(to));
}

template <class V, class T>
GRACE_INLINE V splat(T x) {
  return x - V{};  // x − 0 is x for every x, so this compiles to a plain broadcast
}

template <class T>
GRACE_INLINE T smaller(T a, T b) {
  return a < b ? a : b;
}

// Calls f with `count`, from 1 to Max, as a compile-time constant.
template <int Max, class F>
GRACE_INLINE void with_constant(int count, F f) {
  if constexpr (Max > 1)
    if (count < Max) return with_constant<Max - 1>(count, f);
  f(std::integral_constant<int, Max>{});
}

// Lanes with the bit `Step` clear get a[k] + a[k + Step], and the others b[k - Step] + b[k].
template <class T, int Step, class V, int... K>
GRACE_INLINE V fold_pair(V a, V b, std::integer_sequence<int, K...>) {
  constexpr int n = sizeof...(K);
#ifdef __clang__
  return __builtin_shufflevector(a, b, (K & Step ? n + K : K)...) +
         __builtin_shufflevector(a, b, (K & Step ? n + K - Step : K + Step)...);
#else
  using Indices = Vec<IntegerLike<T>, n>;
  return __builtin_shuffle(a, b, Indices{(K & Step ? n + K : K)...}) +
         __builtin_shuffle(a, b, Indices{(K & Step ? n + K - Step : K + Step)...});
#endif
}

// Lane k of the result is the sum over the lanes of v[k]. Overwrites v.
template <class T, int Lanes, int Step = Lanes / 2>
GRACE_INLINE Vec<T, Lanes> lane_sums(Vec<T, Lanes>* v) {
  if constexpr (Step == 0) {
    return v[0];
  } else {
    GRACE_UNROLL
    for (int k = 0; k < Step; ++k)
      v[k] = fold_pair<T, Step>(v[k], v[k + Step], std::make_integer_sequence<int, Lanes>{});
    return lane_sums<T, Lanes, Step / 2>(v);
  }
}

}  // namespace
}  // namespace grace
