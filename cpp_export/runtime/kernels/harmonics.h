// Real spherical harmonics and their partial derivatives, a vector of bonds at a time.
#pragma once

#include "../input_limits.h"
#include "kernels.h"
#include "simd.h"

namespace grace {
namespace {

// q[l][m] = d^m P_l / dz^m obeys q[l] = z_factor · z · q[l−1] − factor · q[l−2].
struct LegendreRecurrence {
  double z_factor[kMaxDegree + 1][kMaxDegree + 1] = {}, factor[kMaxDegree + 1][kMaxDegree + 1] = {};

  constexpr LegendreRecurrence() {
    for (int l = 1; l <= kMaxDegree; ++l) {
      for (int m = 0; m < l; ++m) {
        z_factor[l][m] = double(2 * l - 1) / (l - m);
        factor[l][m] = double(l + m - 1) / (l - m);
      }
    }
  }
};

void harmonics(Span<HarmonicRow> rows, int lmax, const double* u, double* out, int stride,
               int items) {
  using V = Vec<double>;
  static constexpr LegendreRecurrence kRecurrence;
  V q[kMaxDegree + 1][kMaxDegree + 1], planar[kMaxDegree + 1][2];
  q[0][0] = planar[0][0] = splat<V>(1.0);
  planar[0][1] = V{};
  for (int l = 1; l <= lmax; ++l) q[l][l] = q[l - 1][l - 1] * double(2 * l - 1);

  for (int item = 0; item < items; item += kLanes<double>) {
    const V x = load<V>(u + item), y = load<V>(u + stride + item);
    const V z = load<V>(u + 2 * stride + item);
    for (int l = 1; l <= lmax; ++l) {
      planar[l][0] = x * planar[l - 1][0] - y * planar[l - 1][1];
      planar[l][1] = x * planar[l - 1][1] + y * planar[l - 1][0];
      q[l][l - 1] = z * q[l][l];
      for (int m = 0; m < l - 1; ++m)
        q[l][m] =
            kRecurrence.z_factor[l][m] * z * q[l - 1][m] - kRecurrence.factor[l][m] * q[l - 2][m];
    }
    double* to = out + item;
    for (const HarmonicRow* row = rows.first; row != rows.last; ++row, to += stride)
      store(to, row->factor * q[row->l][row->order] * planar[row->power][row->imaginary]);
  }
}

}  // namespace
}  // namespace grace
