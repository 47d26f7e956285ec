// Steps that evaluate functions: entry by entry, or of a bond's length or direction.
#include <cmath>

#include "steps.h"

namespace grace {
namespace {

// n · (n − 1) ⋯, with `count` factors
double falling_factorial(int n, int count) {
  double product = 1;
  for (int k = 0; k < count; ++k) product *= n - k;
  return product;
}

// d/dz raises the order of the Legendre factor; d/dx and d/dy lower the power of x + iy, and
// each d/dy leaves a factor i behind.
HarmonicRow harmonic_row(int l, int m, const std::array<int, 3>& derivative) {
  const auto [dx, dy, dz] = derivative;
  const int order = std::abs(m);
  if (dx + dy > order || order + dz > l) return {0.0, 0, 0, 0, false};
  const double norm =
      std::sqrt((m ? 2 : 1) * (2 * l + 1) / falling_factorial(l + order, 2 * order));
  const int quarter_turns = (dy + (m < 0 ? 3 : 0)) % 4;  // Im w = Re(i³ w)
  const double sign = quarter_turns == 1 || quarter_turns == 2 ? -1 : 1;
  return {sign * norm * falling_factorial(order, dx + dy), l, order + dz, order - dx - dy,
          quarter_turns % 2 == 1};
}

}  // namespace

Step function_step(WeightStore& weights, const Node& node, const Buffer& x, const Buffer& out) {
  return typed(out, [&](auto number) -> Step {
    using T = decltype(number);
    return [x, out, kind = node.function, a = T(node.a), b = T(node.b),
            kernel = weights.kernels<T>().function](const Frame& frame) {
      for (int row = 0; row < out.rows; ++row) {
        T* to = out.in<T>(frame) + row * out.stride;
        kernel(kind, a, b, x.in<T>(frame) + row * x.stride, to, frame.items * out.width);
        for (int padding = out.channels; padding < out.width; ++padding)
          for (int item = 0; item < frame.items; ++item) to[item * out.width + padding] = 0;
      }
    };
  });
}

Step harmonics_step(WeightStore& weights, const Node& node, const Buffer& u, const Buffer& out) {
  std::vector<HarmonicRow> rows;
  for (int l = 0; l <= node.lmax; ++l)
    for (int m = -l; m <= l; ++m) rows.push_back(harmonic_row(l, m, node.derivative));
  return [u, out, rows, lmax = node.lmax, kernel = weights.isa.harmonics](const Frame& frame) {
    kernel({rows.data(), rows.data() + rows.size()}, lmax, u.in<double>(frame),
           out.in<double>(frame), out.stride, frame.items);
  };
}

Step harmonic_sum_step(WeightStore& weights, const Node& node, const Buffer& x, const Buffer& u,
                       const Buffer& out) {
  std::vector<std::vector<HarmonicTerm>> by_row(out.rows);
  for (size_t k = 0; k < node.terms.size(); ++k) {
    const auto& [index, factor] = node.terms[k];
    const int l = static_cast<int>(std::sqrt(index[2]));
    HarmonicRow harmonic = harmonic_row(l, index[2] - l * (l + 1), node.term_derivatives[k]);
    harmonic.factor *= factor;
    if (harmonic.factor != 0) by_row[index[0]].push_back({harmonic, index[1] * x.stride});
  }
  std::vector<SparseRow> rows;
  std::vector<HarmonicTerm> terms;
  for (int row = 0; row < out.rows; ++row) {
    rows.push_back({row * out.stride, static_cast<int32_t>(by_row[row].size()), true});
    terms.insert(terms.end(), by_row[row].begin(), by_row[row].end());
  }
  return [=, lmax = node.lmax, kernel = weights.isa.harmonic_sum](const Frame& frame) {
    kernel({rows.data(), rows.data() + rows.size()}, terms.data(), lmax, x.in<double>(frame),
           u.in<double>(frame), u.stride, out.in<double>(frame), frame.items);
  };
}

Step chebyshev_step(const Buffer& t, const Buffer& out) {
  return [t, out](const Frame& frame) {
    for (int item = 0; item < frame.items; ++item) {
      const double x = t.in<double>(frame)[item];
      double* to = out.in<double>(frame) + item * out.width;
      for (int k = 0; k < out.channels; ++k)
        to[k] = k > 1 ? 2 * x * to[k - 1] - to[k - 2] : k ? x : 1;
      std::fill(to + out.channels, to + out.width, 0.0);
    }
  };
}

Step spline_step(WeightStore& weights, const Node& table, int elements, const Buffer& x,
                 std::optional<Buffer> value, std::optional<Buffer> slope) {
  const Buffer& out = value ? *value : *slope;
  return typed(out, [&](auto number) -> Step {
    using T = decltype(number);
    const SplineForm<T> form{weights.spline<T>(table), static_cast<int>(table.value->shape[1]),
                             out.rows, out.width, out.stride};
    return [=, by_pair = table.value->shape[0] > 1,
            kernel = weights.kernels<T>().spline](const Frame& frame) {
      int32_t pairs[kChunkBonds];
      for (int bond = 0; by_pair && bond < frame.items; ++bond)
        pairs[bond] = frame.species[frame.center] * elements + frame.neighbor_species[bond];
      kernel(form, x.in<double>(frame), by_pair ? pairs : nullptr,
             value ? value->in<T>(frame) : nullptr, slope ? slope->in<T>(frame) : nullptr,
             frame.items);
    };
  });
}

}  // namespace grace
