// Real spherical harmonics and their partial derivatives, a vector of bonds at a time.
#pragma once

#include "input_limits.h"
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

// The two factors of which every harmonic, and each of its derivatives, is a product.
class HarmonicFactors {
 public:
  using V = Vec<double>;

  GRACE_INLINE explicit HarmonicFactors(int lmax) : lmax_(lmax) {
    q_[0][0] = planar_[0][0] = splat<V>(1.0);
    planar_[0][1] = V{};
    for (int l = 1; l <= lmax; ++l) q_[l][l] = q_[l - 1][l - 1] * double(2 * l - 1);
  }

  GRACE_INLINE void compute(const double* u, int stride) {
    static constexpr LegendreRecurrence kRecurrence;
    const V x = load<V>(u), y = load<V>(u + stride), z = load<V>(u + 2 * stride);
    for (int l = 1; l <= lmax_; ++l) {
      planar_[l][0] = x * planar_[l - 1][0] - y * planar_[l - 1][1];
      planar_[l][1] = x * planar_[l - 1][1] + y * planar_[l - 1][0];
      q_[l][l - 1] = z * q_[l][l];
      for (int m = 0; m < l - 1; ++m)
        q_[l][m] =
            kRecurrence.z_factor[l][m] * z * q_[l - 1][m] - kRecurrence.factor[l][m] * q_[l - 2][m];
    }
  }

  GRACE_INLINE V product(const HarmonicRow& row) const {
    return row.factor * q_[row.l][row.order] * planar_[row.power][row.imaginary];
  }

 private:
  int lmax_;
  V q_[kMaxDegree + 1][kMaxDegree + 1], planar_[kMaxDegree + 1][2];
};

void harmonics(Span<HarmonicRow> rows, int lmax, const double* u, double* out, int stride,
               int items) {
  HarmonicFactors factors(lmax);
  for (int item = 0; item < items; item += kLanes<double>) {
    factors.compute(u + item, stride);
    double* to = out + item;
    for (const HarmonicRow* row = rows.first; row != rows.last; ++row, to += stride)
      store(to, factors.product(*row));
  }
}

// out[row] = Σ_terms x[other] · harmonic(u)
void harmonic_sum(Span<SparseRow> rows, const HarmonicTerm* terms, int lmax, const double* x,
                  const double* u, int stride, double* out, int items) {
  using V = Vec<double>;
  HarmonicFactors factors(lmax);
  for (int item = 0; item < items; item += kLanes<double>) {
    factors.compute(u + item, stride);
    const HarmonicTerm* term = terms;
    for (const SparseRow* row = rows.first; row != rows.last; ++row) {
      V sum{};
      for (const auto* end = term + row->term_count; term != end; ++term)
        sum += load<V>(x + term->other + item) * factors.product(term->harmonic);
      store(out + row->out + item, sum);
    }
  }
}

}  // namespace
}  // namespace grace
