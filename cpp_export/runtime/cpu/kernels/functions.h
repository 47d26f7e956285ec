// Functions of one number, entry by entry.
#pragma once

#include <math.h>

#include "kernels.h"
#include "simd.h"

namespace grace {
namespace {

// e^x = scale · (1 + rest). Kept apart, the two also give e^x − 1 without cancellation.
template <class T>
struct Exponential {
  using V = Vec<T>;
  V scale, rest;

  GRACE_INLINE explicit Exponential(V x) {
    constexpr bool is_float = sizeof(T) == 4;
    constexpr int mantissa_bits = is_float ? 23 : 52, bias = is_float ? 127 : 1023;
    constexpr T limit = is_float ? 87 : 708;
    constexpr T rounder = T(3) * (IntegerLike<T>(1) << (mantissa_bits - 1));
    const V clamped = x < -limit ? splat<V>(-limit) : x > limit ? splat<V>(limit) : x;

    const V shifted = clamped * T(1.4426950408889634) + rounder;
    const V n = shifted - rounder;
    constexpr T ln2_high = is_float ? 0.693359375 : 0.6931471803691238;
    constexpr T ln2_low = is_float ? -2.1219444005469057e-4 : 1.9082149292705877e-10;
    const V r = clamped - n * ln2_high - n * ln2_low;

    V series = splat<V>(T(1));
    GRACE_UNROLL
    for (int k = is_float ? 7 : 13; k > 1; --k) series = series * (r * T(1.0 / k)) + T(1);
    rest = series * r;

    using Bits = Vec<std::make_unsigned_t<IntegerLike<T>>>;
    scale = (V)(((Bits)shifted + bias) << mantissa_bits);
    scale = x < -limit ? V{} : x > limit ? splat<V>(T(INFINITY)) : scale;
  }

  GRACE_INLINE V value() const { return scale * (rest + T(1)); }
};

template <class T, class F>
GRACE_INLINE void each_vector(const T* x, T* out, int count, F f) {
  for (int k = 0; k < count; k += kLanes<T>) store(out + k, f(load<Vec<T>>(x + k)));
}

template <class T>
void power(T exponent, const T* x, T* out, int count) {
  using V = Vec<T>;
  const double halves = ::fabs(2.0 * exponent);
  if (halves > 256 || halves != ::floor(halves)) {
    for (int k = 0; k < count; ++k) out[k] = T(::pow(double{x[k]}, double{exponent}));
    return;
  }
  const int n = static_cast<int>(halves);
  each_vector(x, out, count, [&](V v) {
    V result = splat<V>(T(1));
    if (n & 1) {
      for (int k = 0; k < kLanes<T>; ++k)
        result[k] = sizeof(T) == 4 ? __builtin_sqrtf(v[k]) : __builtin_sqrt(v[k]);
    }
    for (int bits = n >> 1; bits; bits >>= 1, v *= v)
      if (bits & 1) result *= v;
    return exponent < 0 ? T(1) / result : result;
  });
}

template <class T>
void function(FunctionKind kind, T a, T b, const T* x, T* out, int count) {
  using V = Vec<T>;
  const V zero{}, one = splat<V>(T(1));
  switch (kind) {
    case FunctionKind::Affine:
      return each_vector(x, out, count, [&](V v) { return a * v + b; });
    case FunctionKind::Power:
      return power(a, x, out, count);
    case FunctionKind::Exp:
      return each_vector(x, out, count, [](V v) { return Exponential<T>(v).value(); });
    case FunctionKind::Sigmoid:
      return each_vector(x, out, count,
                         [&](V v) { return one / (one + Exponential<T>(-v).value()); });
    case FunctionKind::Tanh:
      return each_vector(x, out, count, [&](V v) {
        const Exponential<T> e(v > zero ? T(-2) * v : T(2) * v);
        const V minus_one = e.scale * e.rest + (e.scale - one);
        const V negative = minus_one / (minus_one + T(2));
        return v > zero ? -negative : negative;
      });
    case FunctionKind::Step:
      return each_vector(x, out, count, [&](V v) { return v > zero ? one : zero; });
    case FunctionKind::Sign:
      return each_vector(x, out, count, [&](V v) { return v > zero ? one : v < zero ? -one : v; });
    case FunctionKind::Clamp:
      return each_vector(x, out, count, [&](V v) { return v > one ? one : v < zero ? zero : v; });
    case FunctionKind::Log:
      for (int k = 0; k < count; ++k) out[k] = T(::log(double{x[k]}));
      return;
    case FunctionKind::Sin:
      for (int k = 0; k < count; ++k) out[k] = T(::sin(double{x[k]}));
      return;
    case FunctionKind::Cos:
      for (int k = 0; k < count; ++k) out[k] = T(::cos(double{x[k]}));
      return;
  }
}

}  // namespace
}  // namespace grace
