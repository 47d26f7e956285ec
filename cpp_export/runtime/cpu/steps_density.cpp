// The steps for densities and their gradients, which kernels/density.h explains.
#include <cmath>

#include "shortcuts.h"
#include "steps.h"

namespace grace {
namespace {

int row_of(int l, int m) { return l * (l + 1) + m; }

// The kernels compute the harmonics without this factor.
double norm_of(int l, int m) {
  double square = (m ? 2 : 1) * (2 * l + 1);
  for (int k = l - std::abs(m) + 1; k <= l + std::abs(m); ++k) square /= k;
  return std::sqrt(square);
}

// Calls visit(axis, m', factor) for the terms of d(r^l Y[l, m]) / d(axis) = Σ factor · Y[l − 1,
// m'], where both Y lack their norms. With Z[l, n] = Y[l, n] + i Y[l, −n], these follow from
//
//     ∂z Z[l, n] = (l + n) Z[l − 1, n]
//     (∂x + i ∂y) Z[l, n] = −Z[l − 1, n + 1]
//     (∂x − i ∂y) Z[l, n] = (l + n) (l + n − 1) Z[l − 1, n − 1]
template <class Visit>
void for_each_derivative(int l, int m, Visit visit) {
  const int n = std::abs(m), sign = m < 0 ? -1 : 1;
  const auto add = [&](int axis, int order, int part, double factor) {  // part −1 is imaginary
    if (order < l && (order > 0 || (order == 0 && part > 0))) visit(axis, part * order, factor);
  };
  const double up = n ? 0.5 : 1, down = 0.5 * (l + n) * (l + n - 1);
  add(0, n + 1, sign, -up);
  add(0, n - 1, sign, down);
  add(1, n + 1, -sign, -sign * up);
  add(1, n - 1, -sign, -sign * down);
  add(2, n, sign, l + n);
}

// A DensityForm with the arrays that it points to, and the buffer of each of its parts.
template <class T>
class PreparedDensity {
 public:
  PreparedDensity(WeightStore& weights, const Program& program, const std::vector<DensityOf>& all)
      : argument_(all[0].density->argument), elements_(program.element_count()) {
    for (const DensityOf& item : all)
      for (const Density::Part& part : item.density->parts) add(weights, program, item, part);
    for (size_t k = 0; k < parts_.size(); ++k) parts_[k].lowering = span(lowerings_[k]);
    form.parts = span(parts_);
    form.scale = argument_.scale;
    form.scale.slopes = argument_.slopes.data();
    form.scale.offsets = argument_.offsets.data();
  }

  // Calls run(bonds, the rows of the frame's centre for each part).
  template <class Run>
  void on(const Frame& frame, Run run) const {
    T* centers[kMostDensityParts];
    for (size_t k = 0; k < buffers_.size(); ++k)
      centers[k] = buffers_[k].template in<T>(frame) + frame.center * buffers_[k].width;
    run(Bonds{{frame.vectors[0], frame.vectors[1], frame.vectors[2]},
              frame.neighbor_species,
              frame.species[frame.center] * elements_,
              frame.items},
        centers);
  }

  DensityForm<T> form{};

 private:
  void add(WeightStore& weights, const Program& program, const DensityOf& item,
           const Density::Part& rows) {
    const Node &table = program.nodes[item.density->table],
               &features = program.nodes[item.density->features];
    const int width = item.center.width;
    DensityPart<T> part{};
    part.coefficients = weights.spline<T>(table);
    part.intervals = static_cast<int>(table.value->shape[1]);
    part.is_by_pair = table.value->shape[0] > 1;
    part.interval_size = size_t(table.rows) * width * kSplineTerms;
    part.features = weights.rows<T>(features) + size_t(rows.feature) * width;
    part.feature_size = size_t(features.rows) * width;
    part.width = width;
    part.lmax = rows.lmax;
    std::vector<SparseTerm<T>>& lowering = lowerings_.emplace_back();
    for (int l = 0; l <= rows.lmax; ++l) {
      part.radial[l] = std::max(rows.radial[l], 0) * width * kSplineTerms;
      for (int m = -l; m <= l; ++m) {
        const int row = row_of(l, m),
                  at = rows.center[row] < 0 ? -1 : rows.center[row] * item.center.stride;
        part.center[row] = at;
        part.norms[row] = T(norm_of(l, m));
        if (at < 0) continue;
        if (l == 0) lowering.push_back({3 * rows.lmax * rows.lmax, at, T(1)});
        for_each_derivative(l, m, [&](int axis, int lower, double factor) {
          lowering.push_back({3 * row_of(l - 1, lower) + axis, at, T(factor * norm_of(l, m))});
        });
      }
    }
    form.lmax = std::max(form.lmax, rows.lmax);
    parts_.push_back(part);
    buffers_.push_back(item.center);
  }

  TableArgument argument_;
  int elements_;
  std::vector<DensityPart<T>> parts_;
  std::vector<std::vector<SparseTerm<T>>> lowerings_;
  std::vector<Buffer> buffers_;
};

}  // namespace

Step density_step(WeightStore& weights, const Program& program,
                  const std::vector<DensityOf>& sums) {
  return typed(sums[0].center, [&](auto number) -> Step {
    using T = decltype(number);
    return [prepared = std::make_shared<PreparedDensity<T>>(weights, program, sums),
            kernel = weights.kernels<T>().density](const Frame& frame) {
      prepared->on(frame, [&](const Bonds& bonds, T* const* centers) {
        kernel(prepared->form, bonds, centers, frame.first_chunk);
      });
    };
  });
}

Step density_gradient_step(WeightStore& weights, const Program& program,
                           const std::vector<DensityOf>& adjoints, const Buffer& out) {
  return typed(adjoints[0].center, [&](auto number) -> Step {
    using T = decltype(number);
    return [out, prepared = std::make_shared<PreparedDensity<T>>(weights, program, adjoints),
            kernel = weights.kernels<T>().density_gradient](const Frame& frame) {
      prepared->on(frame, [&](const Bonds& bonds, T* const* centers) {
        kernel(prepared->form, bonds, centers, out.in<double>(frame), out.stride);
      });
    };
  });
}

}  // namespace grace
