// center[k] = Σ_bonds radial[a] · angular[b] · feature[c] for one atom, and its three adjoints.
#pragma once

#include "kernels.h"
#include "simd.h"

namespace grace {
namespace {

template <class T, int Lanes, int Rows, int Vectors>
void aggregate_tile(const AggregateForm& form, const Strip& strip, const AggregateOperands<T>& in,
                    int channel, bool overwrite) {
  using V = Vec<T, Lanes>;
  V sum[Rows][Vectors] = {};
  const T* radial = in.radial + strip.radial + channel;
  const T* angular = in.angular + strip.angular;
  const ptrdiff_t feature = strip.feature + channel, angular_stride = form.angular_stride;
  for (int bond = 0; bond < in.bonds; ++bond, radial += form.width) {
    V product[Vectors];
    if (Rows > 3) __builtin_prefetch(in.features[bond] + feature + form.width);  // the next row
    GRACE_UNROLL
    for (int v = 0; v < Vectors; ++v)
      product[v] = load<V>(radial + v * Lanes) * load<V>(in.features[bond] + feature + v * Lanes);
    GRACE_UNROLL
    for (int r = 0; r < Rows; ++r) {
      const V y = splat<V>(angular[r * angular_stride + bond]);
      GRACE_UNROLL
      for (int v = 0; v < Vectors; ++v) sum[r][v] += y * product[v];
    }
  }
  T* center = in.center + strip.center + channel;
  const ptrdiff_t center_stride = form.center_stride;
  GRACE_UNROLL
  for (int r = 0; r < Rows; ++r) {
    GRACE_UNROLL
    for (int v = 0; v < Vectors; ++v)
      store_or_add(center + r * center_stride + v * Lanes, sum[r][v], overwrite);
  }
}

template <class T>
void aggregate(const AggregateForm& form, const AggregateOperands<T>& in, bool overwrite) {
  constexpr int L = kLanes<T>;
  for (int channel = 0; channel < form.width; channel += 2 * L) {
    for (const Strip* strip = form.strips.first; strip != form.strips.last; ++strip) {
      with_constant<kForwardStrip>(strip->row_count, [&](auto rows) {
        const auto tile = form.width == 1                 ? aggregate_tile<T, 1, rows, 1>
                          : channel + 2 * L <= form.width ? aggregate_tile<T, L, rows, 2>
                                                          : aggregate_tile<T, L, rows, 1>;
        tile(form, *strip, in, channel, overwrite);
      });
    }
  }
}

// to[r][k] += the sum over the lanes of unsummed[r][k], for k below `count`.
template <class T, int Lanes, int Rows>
GRACE_INLINE void add_lane_sums(Vec<T, Lanes> (*unsummed)[Lanes], int count, T* to,
                                ptrdiff_t stride) {
  using V = Vec<T, Lanes>;
  for (int k = count; k < Lanes; ++k)
    for (int r = 0; r < Rows; ++r) unsummed[r][k] = V{};
  for (int r = 0; r < Rows; ++r) {
    V copy[Lanes];  // which can stay in registers
    GRACE_UNROLL
    for (int k = 0; k < Lanes; ++k) copy[k] = unsummed[r][k];
    store_or_add(to + r * stride, lane_sums<T, Lanes>(copy), false);
  }
}

// The strips from `first` to `last` differ only in their feature and centre rows. Each entry of
// the centre's adjoint is loaded once per bond and serves all three results.
template <class T, int Lanes, int Rows, bool Scatter>
void adjoint_panel(const AggregateForm& form, const Strip* first, const Strip* last,
                   const AggregateOperands<T>& in, const AggregateAdjoints<T>& out) {
  using V = Vec<T, Lanes>;
  const ptrdiff_t width = form.width, center_stride = form.center_stride;
  const ptrdiff_t angular_stride = form.angular_stride;
  const T *const center = in.center, *const angular = in.angular + first->angular;
  const T* const radial = in.radial + first->radial;
  T* const d_radial = out.radial + first->radial;

  for (int batch = 0; batch < in.bonds; batch += Lanes) {
    V unsummed[Rows][Lanes];
    const int count = smaller(Lanes, in.bonds - batch);
    for (int k = 0; k < count; ++k) {
      const ptrdiff_t bond = batch + k;
      const T* const feature = in.features[bond];
      T* const d_feature = Scatter ? out.features[bond] : nullptr;
      V y[Rows], d_y[Rows] = {};
      GRACE_UNROLL
      for (int r = 0; r < Rows; ++r) y[r] = splat<V>(angular[r * angular_stride + bond]);

      for (ptrdiff_t c = 0; c < width; c += Lanes) {
        const V radial_value = load<V>(radial + bond * width + c);
        V d_radial_value = load<V>(d_radial + bond * width + c);
        for (const Strip* strip = first; strip != last; ++strip) {
          const ptrdiff_t at = strip->feature + c;
          const T* g = center + strip->center + c;
          const V x = load<V>(feature + at), product = radial_value * x;
          V d_product{};
          GRACE_UNROLL
          for (int r = 0; r < Rows; ++r) {
            const V g_row = load<V>(g + r * center_stride);
            d_product = r ? d_product + y[r] * g_row : y[r] * g_row;
            d_y[r] += product * g_row;
          }
          d_radial_value += d_product * x;
          if constexpr (Scatter)
            store(d_feature + at, load<V>(d_feature + at) + d_product * radial_value);
        }
        store(d_radial + bond * width + c, d_radial_value);
      }
      GRACE_UNROLL
      for (int r = 0; r < Rows; ++r) unsummed[r][k] = d_y[r];
    }
    add_lane_sums<T, Lanes, Rows>(unsummed, count, out.angular + first->angular + batch,
                                  angular_stride);
  }
}

// For one strip and some of its channels, whose centre's adjoint stays in registers for a batch of
// bonds. Sets or adds to `unsummed`.
template <class T, int Rows, int Vectors, bool Overwrite>
GRACE_INLINE void adjoint_tile(const AggregateForm& form, const Strip& strip,
                               const AggregateOperands<T>& in, T* d_radial, int batch, int count,
                               int channel, Vec<T> (*unsummed)[kLanes<T>]) {
  using V = Vec<T>;
  constexpr int L = kLanes<T>;
  V g[Rows][Vectors];
  GRACE_UNROLL
  for (int r = 0; r < Rows; ++r) {
    GRACE_UNROLL
    for (int v = 0; v < Vectors; ++v)
      g[r][v] = load<V>(in.center + strip.center + r * form.center_stride + channel + v * L);
  }
  const ptrdiff_t width = form.width, angular_stride = form.angular_stride;
  const ptrdiff_t start = strip.radial + batch * width + channel, feature = strip.feature + channel;
  const T *radial = in.radial + start, *const angular = in.angular + strip.angular + batch;
  const T* const* const features = in.features + batch;
  d_radial += start;
  for (int k = 0; k < count; ++k, radial += width, d_radial += width) {
    V x[Vectors], product[Vectors], d_product[Vectors];
    GRACE_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      x[v] = load<V>(features[k] + feature + v * L);
      product[v] = x[v] * load<V>(radial + v * L);
    }
    GRACE_UNROLL
    for (int r = 0; r < Rows; ++r) {
      const V y = splat<V>(angular[r * angular_stride + k]);
      V d_y = Overwrite ? product[0] * g[r][0] : unsummed[r][k] + product[0] * g[r][0];
      GRACE_UNROLL
      for (int v = 0; v < Vectors; ++v) {
        d_product[v] = r ? d_product[v] + y * g[r][v] : y * g[r][v];
        if (v) d_y += product[v] * g[r][v];
      }
      unsummed[r][k] = d_y;
    }
    GRACE_UNROLL
    for (int v = 0; v < Vectors; ++v) store_or_add(d_radial + v * L, d_product[v] * x[v], false);
  }
}

// adjoint_panel for a single strip whose features have no adjoint, as in a first layer.
template <class T, int Rows>
void adjoint_strip(const AggregateForm& form, const Strip* strip, const Strip*,
                   const AggregateOperands<T>& in, const AggregateAdjoints<T>& out) {
  constexpr int L = kLanes<T>;
  for (int batch = 0; batch < in.bonds; batch += L) {
    Vec<T> unsummed[Rows][L];
    const int count = smaller(L, in.bonds - batch);
    int channel = form.width % (2 * L) ? L : 2 * L;
    if (channel == L)
      adjoint_tile<T, Rows, 1, true>(form, *strip, in, out.radial, batch, count, 0, unsummed);
    else
      adjoint_tile<T, Rows, 2, true>(form, *strip, in, out.radial, batch, count, 0, unsummed);
    for (; channel < form.width; channel += 2 * L)
      adjoint_tile<T, Rows, 2, false>(form, *strip, in, out.radial, batch, count, channel,
                                      unsummed);
    add_lane_sums<T, L, Rows>(unsummed, count, out.angular + strip->angular + batch,
                              form.angular_stride);
  }
}

template <class T>
void aggregate_adjoints(const AggregateForm& form, const AggregateOperands<T>& in,
                        const AggregateAdjoints<T>& out) {
  constexpr int L = kLanes<T>;
  for (const Strip *first = form.strips.first, *last; first != form.strips.last; first = last) {
    last = first + 1;
    while (last != form.strips.last && last->radial == first->radial &&
           last->angular == first->angular && last->row_count == first->row_count)
      ++last;
    with_constant<kBackwardStrip>(first->row_count, [&](auto rows) {
      const auto narrow =
          out.features ? adjoint_panel<T, 1, rows, true> : adjoint_panel<T, 1, rows, false>;
      auto wide = out.features ? adjoint_panel<T, L, rows, true> : adjoint_panel<T, L, rows, false>;
      if constexpr (kRegisters >= 32)
        if (!out.features && last == first + 1) wide = adjoint_strip<T, rows>;
      (form.width == 1 ? narrow : wide)(form, first, last, in, out);
    });
  }
}

// A matrix product: some bonds' angular rows times some channels of the centre's adjoint.
template <class T, int Lanes, int Bonds, int Vectors>
void radial_adjoint_tile(const AggregateForm& form, const Strip& strip,
                         const AggregateOperands<T>& in, T* d_radial, int bond, int channel) {
  using V = Vec<T, Lanes>;
  V sum[Bonds][Vectors] = {};
  const T *center = in.center + strip.center + channel,
          *angular = in.angular + strip.angular + bond;
  const ptrdiff_t center_stride = form.center_stride, angular_stride = form.angular_stride;
  for (int r = 0; r < strip.row_count; ++r, center += center_stride, angular += angular_stride) {
    V g[Vectors];
    GRACE_UNROLL
    for (int v = 0; v < Vectors; ++v) g[v] = load<V>(center + v * Lanes);
    GRACE_UNROLL
    for (int k = 0; k < Bonds; ++k) {
      const V y = splat<V>(angular[k]);
      GRACE_UNROLL
      for (int v = 0; v < Vectors; ++v) sum[k][v] += y * g[v];
    }
  }
  const ptrdiff_t width = form.width;
  T* const to = d_radial + strip.radial + bond * width + channel;
  GRACE_UNROLL
  for (int k = 0; k < Bonds; ++k) {
    const T* feature = in.features[bond + k] + strip.feature + channel;
    GRACE_UNROLL
    for (int v = 0; v < Vectors; ++v)
      store_or_add(to + k * width + v * Lanes, sum[k][v] * load<V>(feature + v * Lanes), false);
  }
}

template <class T>
void radial_adjoint(const AggregateForm& form, const AggregateOperands<T>& in, T* d_radial) {
  constexpr int L = kLanes<T>, kBonds = 6;
  for (const Strip* strip = form.strips.first; strip != form.strips.last; ++strip) {
    for (int channel = 0; channel < form.width; channel += 2 * L) {
      for (int bond = 0; bond < in.bonds; bond += kBonds) {
        with_constant<kBonds>(in.bonds - bond, [&](auto bonds) {
          const auto tile = form.width == 1                 ? radial_adjoint_tile<T, 1, bonds, 1>
                            : channel + 2 * L <= form.width ? radial_adjoint_tile<T, L, bonds, 2>
                                                            : radial_adjoint_tile<T, L, bonds, 1>;
          tile(form, *strip, in, d_radial, bond, channel);
        });
      }
    }
  }
}

}  // namespace
}  // namespace grace
