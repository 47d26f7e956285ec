// The density of an atom, from its bond vectors in one kernel, and its gradient in another:
//
//     A[l, m, n] = Σ_bonds R[l, n](r) · Y[l, m](u) · F[element of the neighbour, n]
//
// R is a spline table. Its values and slopes exist only in registers. The plain twin is the chain
// of primitives that shortcuts.cpp replaces.
#pragma once

#include "harmonics.h"
#include "kernels.h"
#include "simd.h"

namespace grace {
namespace {

// A table may be larger than the core's own caches, so it is fetched this many bonds ahead.
constexpr int kBondsAhead = 4;

// What the kernels need of each bond. The arrays have room for whole vectors beyond the last bond.
template <class T>
struct BondGeometry {
  static constexpr int kRow = kChunkBonds + 64 / sizeof(T);  // so that rows fall into other sets

  alignas(64) double position[kRow];  // in the spline table, from 0 to 1
  alignas(64) double stretch[kRow];   // its derivative by r
  alignas(64) double inverse_length[kRow];
  alignas(64) T direction[3][kRow];
  alignas(64) T harmonics[kDensityRows][kRow];  // without their norms

  // For the table at hand: each bond's interval, its place in that, and its neighbour's features.
  const T *coefficients[kRow], *features[kRow];
  alignas(64) T within[kRow];
};

GRACE_INLINE Vec<double> root_of(Vec<double> x) {
  for (int k = 0; k < kLanes<double>; ++k) x[k] = __builtin_sqrt(x[k]);
  return x;
}

// Lengths are computed in float64 also for a network in float32: near the cutoff, the distance to
// it is a small difference.
template <class T, bool WithSlope>
void measure_bonds(const TableScale& scale, const Bonds& bonds, BondGeometry<T>& out) {
  using V = Vec<double>;
  constexpr int L = kLanes<double>;
  const V zero{}, one = splat<V>(1.0);
  const int end = (bonds.count + kLanes<T> - 1) / kLanes<T> * kLanes<T>;
  for (int first = 0; first < end; first += L) {
    V vector[3], slope = splat<V>(scale.slopes[0]), offset = splat<V>(scale.offsets[0]);
    for (int axis = 0; axis < 3; ++axis) vector[axis] = load<V>(bonds.vectors[axis] + first);
    for (int k = 0; scale.is_by_pair && k < L && first + k < bonds.count; ++k) {
      const int pair = bonds.first_pair + bonds.neighbor_species[first + k];
      slope[k] = scale.slopes[pair];
      offset[k] = scale.offsets[pair];
    }
    const V r = root_of(vector[0] * vector[0] + vector[1] * vector[1] + vector[2] * vector[2] +
                        scale.epsilon);
    const V inverse = one / r, unclamped = slope * r + offset;
    const V x = unclamped > one ? one : unclamped < zero ? zero : unclamped;
    V position = scale.constant + scale.linear * x, stretch = splat<V>(scale.linear);
    for (int k = 0; k < scale.root_count; ++k) {
      const TableScale::Root& term = scale.roots[k];
      const V root = root_of(term.slope * x + term.offset);
      position += term.weight * root;
      if constexpr (WithSlope) stretch += 0.5 * term.weight * term.slope / root;
    }
    store(out.position + first, position);
    if constexpr (WithSlope) {
      store(out.stretch + first, x * (one - x) > zero ? stretch * slope : zero);
      store(out.inverse_length + first, inverse);
    }
    for (int axis = 0; axis < 3; ++axis)
      store(out.direction[axis] + first,
            __builtin_convertvector(vector[axis] * inverse, Vec<T, L>));
  }
}

template <class T, int Lmax>
void fill_harmonics(int count, BondGeometry<T>& out) {
  using V = Vec<T>;
  static constexpr LegendreRecurrence kRecurrence;
  for (int first = 0; first < count; first += kLanes<T>) {
    const V x = load<V>(out.direction[0] + first), y = load<V>(out.direction[1] + first);
    const V z = load<V>(out.direction[2] + first);
    V real = splat<V>(T(1)), imaginary{};  // of (x + iy)^m
    T diagonal = 1;                        // the m-th derivative of P_m
    GRACE_UNROLL
    for (int m = 0; m <= Lmax; ++m) {
      V q = splat<V>(diagonal), before{};
      GRACE_UNROLL
      for (int l = m; l <= Lmax; ++l) {
        if (l > m) {
          V next = T(kRecurrence.z_factor[l][m]) * z * q;
          if (l > m + 1) next -= T(kRecurrence.factor[l][m]) * before;
          before = q;
          q = next;
        }
        store(out.harmonics[l * (l + 1) + m] + first, q * real);
        if (m) store(out.harmonics[l * (l + 1) - m] + first, q * imaginary);
      }
      const V turned = m ? x * real - y * imaginary : x;
      imaginary = m ? x * imaginary + y * real : y;
      real = turned;
      diagonal *= 2 * m + 1;
    }
  }
}

template <class T>
void fill_harmonics(int lmax, int count, BondGeometry<T>& out) {
  with_constant<kDensityDegree + 1>(lmax + 1,
                                    [&](auto n) { fill_harmonics<T, n - 1>(count, out); });
}

template <class T>
void look_up(const DensityPart<T>& part, const Bonds& bonds, BondGeometry<T>& out) {
  const int intervals = part.intervals;
  const size_t pair_size = part.is_by_pair ? size_t(intervals) * part.interval_size : 0;
  for (int bond = 0; bond < bonds.count; ++bond) {
    const double position = out.position[bond] * intervals;
    const int interval = position >= 0 ? static_cast<int>(smaller(position, intervals - 1.0)) : 0;
    const int species = bonds.neighbor_species[bond];
    out.within[bond] = T(position - interval);
    out.coefficients[bond] = part.coefficients + (bonds.first_pair + species) * pair_size +
                             size_t(interval) * part.interval_size;
    out.features[bond] = part.features + species * part.feature_size;
  }
  // After the last bond come the first ones again, with their next vector of channels.
  for (int k = 0; bonds.count && k < kBondsAhead; ++k)
    out.coefficients[bonds.count + k] = out.coefficients[k] + kSplineTerms * kLanes<T>;
}

template <class T>
GRACE_INLINE void prefetch_terms(const T* coefficients) {
  GRACE_UNROLL
  for (size_t k = 0; k < kSplineTerms * kLanes<T>; k += 64 / sizeof(T))
    __builtin_prefetch(coefficients + k);
}

// The last degree that can share the registers with those from `first` on.
constexpr int last_degree_with(int first) {
  int last = first;
  while (last < kDensityDegree && (last + 2) * (last + 2) - first * first <= kRegisters - 5) ++last;
  return last;
}

// Sums the rows of the degrees from First to Last over all bonds, for one vector of channels.
template <class T, int First, int Last>
void sum_degrees(const DensityPart<T>& part, const BondGeometry<T>& in, int count, int channel,
                 T* center, bool overwrite) {
  using V = Vec<T>;
  constexpr int L = kLanes<T>, kFirstRow = First * First,
                kRows = (Last + 1) * (Last + 1) - kFirstRow;
  V sums[kRows] = {};
  ptrdiff_t starts[Last + 1];
  for (int l = First; l <= Last; ++l) starts[l] = part.radial[l] + channel * kSplineTerms;
  for (int bond = 0; bond < count; ++bond) {
    const V t = splat<V>(in.within[bond]), feature = load<V>(in.features[bond] + channel);
    GRACE_UNROLL
    for (int l = First; l <= Last; ++l) {
      const T* const c = in.coefficients[bond] + starts[l];
      prefetch_terms(in.coefficients[bond + kBondsAhead] + starts[l]);
      V radial = load<V>(c + (kSplineTerms - 1) * L);
      GRACE_UNROLL
      for (int power = kSplineTerms - 2; power >= 0; --power)
        radial = radial * t + load<V>(c + power * L);
      radial *= feature;
      GRACE_UNROLL
      for (int row = l * l; row < (l + 1) * (l + 1); ++row)
        sums[row - kFirstRow] += row ? in.harmonics[row][bond] * radial : radial;
    }
  }
  _Pragma("GCC unroll 32") for (int k = 0; k < kRows;
                                ++k) if (const int32_t at = part.center[kFirstRow + k]; at >= 0)
      store_or_add(center + at + channel, part.norms[kFirstRow + k] * sums[k], overwrite);
}

template <class T, int First = 0>
void sum_from_degree(const DensityPart<T>& part, const BondGeometry<T>& in, int count, T* center,
                     bool overwrite) {
  constexpr int kLast = last_degree_with(First);
  with_constant<kLast - First + 1>(part.lmax - First + 1, [&](auto degrees) {
    for (int channel = 0; channel < part.width; channel += kLanes<T>)
      sum_degrees<T, First, First + degrees - 1>(part, in, count, channel, center, overwrite);
  });
  if constexpr (kLast < kDensityDegree)
    if (part.lmax > kLast) sum_from_degree<T, kLast + 1>(part, in, count, center, overwrite);
}

template <class T>
void density(const DensityForm<T>& form, const Bonds& bonds, T* const* centers, bool overwrite) {
  BondGeometry<T> geometry;
  measure_bonds<T, false>(form.scale, bonds, geometry);
  fill_harmonics(form.lmax, bonds.count, geometry);
  for (const DensityPart<T>* part = form.parts.first; part != form.parts.last; ++part) {
    look_up(*part, bonds, geometry);
    sum_from_degree(*part, geometry, bonds.count, *centers++, overwrite);
  }
}

// The backward pass needs no derivatives of harmonics. Let G = dE/dA. The gradient of the
// polynomial Σ_m G[l, m] r^l Y[l, m] is itself a sum of harmonics, of degree l − 1:
//
//     v[l] = Σ_m H[l − 1, m] Y[l − 1, m](u),    where each H is a vector in space.
//
// H depends only on the atom. By Euler's theorem Σ_m G[l, m] Y[l, m] = u · v[l] / l, so
//
//     dE/d(bond) = u · S + (P − (u · P) u) / r,    P = Σ F R[l] v[l],    S = Σ F R'[l] u · v[l] /
//     l.
//
// This adds the four sums P and S of one vector of channels to `sums`, for each bond.
template <class T, int Lmax>
void sum_slopes(const DensityPart<T>& part, const BondGeometry<T>& in, int count, int channel,
                const T* adjoint, Vec<T> (*sums)[4]) {
  using V = Vec<T>;
  constexpr int L = kLanes<T>;
  V h[3 * Lmax * Lmax + 1] = {};  // [row of degree l − 1][axis], and then G[0, 0]
  for (const SparseTerm<T>* term = part.lowering.first; term != part.lowering.last; ++term)
    h[term->left] += term->factor * load<V>(adjoint + term->right + channel);
  ptrdiff_t starts[Lmax + 1];
  for (int l = 0; l <= Lmax; ++l) starts[l] = part.radial[l] + channel * kSplineTerms;

  for (int bond = 0; bond < count; ++bond) {
    const V t = splat<V>(in.within[bond]);
    V p[3] = {}, q[3] = {}, s{};
    GRACE_UNROLL
    for (int l = 0; l <= Lmax; ++l) {
      const T* const c = in.coefficients[bond] + starts[l];
      prefetch_terms(in.coefficients[bond + kBondsAhead / 2] + starts[l]);
      V slope = load<V>(c + (kSplineTerms - 1) * L);
      V value = slope * t + load<V>(c + (kSplineTerms - 2) * L);
      GRACE_UNROLL
      for (int power = kSplineTerms - 3; power >= 0; --power) {
        slope = slope * t + value;
        value = value * t + load<V>(c + power * L);
      }
      if (l == 0) {
        s = slope * h[3 * Lmax * Lmax];
        continue;
      }
      V v[3];
      GRACE_UNROLL
      for (int row = (l - 1) * (l - 1); row < l * l; ++row) {
        const V y = splat<V>(row ? in.harmonics[row][bond] : T(1));
        GRACE_UNROLL
        for (int a = 0; a < 3; ++a)
          v[a] = row > (l - 1) * (l - 1) ? v[a] + y * h[3 * row + a] : y * h[3 * row + a];
      }
      slope *= T(1.0 / (l ? l : 1));
      GRACE_UNROLL
      for (int a = 0; a < 3; ++a) {
        p[a] = l > 1 ? p[a] + value * v[a] : value * v[a];
        q[a] = l > 1 ? q[a] + slope * v[a] : slope * v[a];
      }
    }
    const V feature = load<V>(in.features[bond] + channel);
    GRACE_UNROLL
    for (int a = 0; Lmax > 0 && a < 3; ++a) {
      s += in.direction[a][bond] * q[a];
      sums[bond][a] += feature * p[a];
    }
    sums[bond][3] += feature * s * T(part.intervals);
  }
}

template <class T>
void density_gradient(const DensityForm<T>& form, const Bonds& bonds, T* const* adjoints,
                      double* gradient, int stride) {
  using V = Vec<T>;
  constexpr int L = kLanes<T>;
  BondGeometry<T> geometry;
  measure_bonds<T, true>(form.scale, bonds, geometry);
  if (form.lmax > 1) fill_harmonics(form.lmax - 1, bonds.count, geometry);

  V sums[kChunkBonds][4];
  const int end = (bonds.count + L - 1) / L * L;
  __builtin_memset(sums, 0, end * sizeof sums[0]);
  for (const DensityPart<T>* part = form.parts.first; part != form.parts.last; ++part, ++adjoints) {
    look_up(*part, bonds, geometry);
    with_constant<kDensityDegree + 1>(part->lmax + 1, [&](auto n) {
      for (int channel = 0; channel < part->width; channel += L)
        sum_slopes<T, n - 1>(*part, geometry, bonds.count, channel, *adjoints, sums);
    });
  }

  for (int first = 0; first < end; first += L) {
    V totals[4], u[3];
    for (int k = 0; k < 4; ++k) {
      V of_bonds[L];
      GRACE_UNROLL
      for (int bond = 0; bond < L; ++bond) of_bonds[bond] = sums[first + bond][k];
      totals[k] = lane_sums<T, L>(of_bonds);
    }
    for (int a = 0; a < 3; ++a) u[a] = load<V>(geometry.direction[a] + first);
    V stretch, inverse;
    for (int k = 0; k < L; ++k) {
      stretch[k] = T(geometry.stretch[first + k]);
      inverse[k] = T(geometry.inverse_length[first + k]);
    }
    const V along =
        totals[3] * stretch - (u[0] * totals[0] + u[1] * totals[1] + u[2] * totals[2]) * inverse;
    for (int a = 0; a < 3; ++a) {
      const V g = along * u[a] + totals[a] * inverse;
      for (int k = 0; k < L; ++k) gradient[a * stride + first + k] = g[k];
    }
  }
}

}  // namespace
}  // namespace grace
