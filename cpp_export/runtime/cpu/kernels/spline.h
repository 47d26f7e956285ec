// Piecewise quintics of a number in [0, 1]. Value and slope come from the same coefficients.
#pragma once

#include "kernels.h"
#include "simd.h"

namespace grace {
namespace {

template <class T, int Lanes, bool WantSlope>
void spline_items(const SplineForm<T>& form, const double* x, const int32_t* tables, T* values,
                  T* slopes, int items) {
  using V = Vec<T, Lanes>;
  const ptrdiff_t rows = form.rows, width = form.width, stride = form.stride;
  const int intervals = form.intervals;
  const auto interval_of = [&](int item) {
    const double position = x[item] * intervals;
    return position >= 0 ? static_cast<int>(smaller(position, intervals - 1.0)) : 0;
  };
  const auto coefficients_of = [&](int item) {
    const size_t number = size_t(tables ? tables[item] : 0) * intervals + interval_of(item);
    return form.coefficients + number * rows * width * kSplineTerms;
  };
  for (int item = 0; item < items; ++item) {
    const V t = splat<V>(T(x[item] * intervals - interval_of(item)));
    const T* c = coefficients_of(item);
    const ptrdiff_t to_next = coefficients_of(smaller(item + 1, items - 1)) - c;
    for (ptrdiff_t row = 0; row < rows; ++row) {
      const ptrdiff_t begin = row * stride + item * width;
      for (ptrdiff_t at = begin; at < begin + width; at += Lanes, c += kSplineTerms * Lanes) {
        GRACE_UNROLL
        for (size_t k = 0; k < kSplineTerms * Lanes; k += 64 / sizeof(T))
          __builtin_prefetch(c + to_next + k);
        V slope = load<V>(c + (kSplineTerms - 1) * Lanes);
        V value = slope * t + load<V>(c + (kSplineTerms - 2) * Lanes);
        GRACE_UNROLL
        for (int power = kSplineTerms - 3; power >= 0; --power) {
          slope = slope * t + value;
          value = value * t + load<V>(c + power * Lanes);
        }
        if (!WantSlope || values) store(values + at, value);
        if constexpr (WantSlope) store(slopes + at, slope * T(intervals));
      }
    }
  }
}

template <class T>
void spline(const SplineForm<T>& form, const double* x, const int32_t* tables, T* values, T* slopes,
            int items) {
  const auto narrow = slopes ? spline_items<T, 1, true> : spline_items<T, 1, false>;
  const auto wide = slopes ? spline_items<T, kLanes<T>, true> : spline_items<T, kLanes<T>, false>;
  (form.width == 1 ? narrow : wide)(form, x, tables, values, slopes, items);
}

}  // namespace
}  // namespace grace
