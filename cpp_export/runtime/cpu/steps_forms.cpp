// Steps for the multilinear forms: regroups their terms into what the kernels work on.
#include <algorithm>

#include "steps.h"

namespace grace {
namespace {

constexpr int kFewestSplitInputs = 24;  // with fewer, most of a step of AMX would multiply zeros

std::vector<std::vector<Term>> by_output_row(const std::vector<Term>& terms, int rows) {
  std::vector<std::vector<Term>> grouped(rows);
  for (const Term& term : terms) grouped[term.index[0]].push_back(term);
  return grouped;
}

bool continues(const std::vector<Term>& previous, const std::vector<Term>& next) {
  return std::equal(
      previous.begin(), previous.end(), next.begin(), next.end(), [](const Term& a, const Term& b) {
        return a.index[1] + 1 == b.index[1] && a.index[2] == b.index[2] && a.factor == b.factor;
      });
}

// Cuts each run of consecutive angular rows into nearly equal strips of at most `longest` rows.
std::vector<Strip> make_strips(const Node& node, const AggregateBuffers& buffers, int longest) {
  std::vector<Strip> strips;
  const int count = static_cast<int>(node.terms.size());
  for (int first = 0, last; first < count; first = last) {
    const auto [radial, angular, feature] = node.terms[first].index;
    last = first + 1;
    while (last < count && node.terms[last].index ==
                               std::array<int32_t, 3>{radial, angular + last - first, feature})
      ++last;
    const int length = last - first, pieces = (length + longest - 1) / longest;
    for (int piece = 0, begin = 0; piece < pieces; ++piece) {
      const int rows = (length - begin) / (pieces - piece);
      strips.push_back({(first + begin) * buffers.center.stride, radial * buffers.radial.stride,
                        (angular + begin) * buffers.angular.stride, feature * buffers.radial.width,
                        rows});
      begin += rows;
    }
  }
  return strips;
}

// Finds an aggregate's operands in a frame.
template <class T>
class OperandFinder {
 public:
  OperandFinder(WeightStore& weights, const Node& node, const AggregateBuffers& buffers)
      : buffers_(buffers),
        element_size_(node.by_element ? node.terms.size() * buffers.center.stride : 0),
        constant_(buffers.features.constant ? weights.rows<T>(*buffers.features.constant)
                                            : nullptr),
        feature_size_(size_t(buffers.features.rows) * buffers.radial.width) {}

  size_t feature_size() const { return feature_size_; }
  const Buffer& angular() const { return buffers_.angular; }

  AggregateForm form(const std::vector<Strip>& strips) const {
    return {span(strips), buffers_.radial.width, buffers_.center.stride, buffers_.angular.stride};
  }

  AggregateOperands<T> find(const Frame& frame, const T** features) const {
    const T* array =
        constant_ ? constant_ : reinterpret_cast<const T*>(frame.stored[buffers_.features.stored]);
    const int32_t* keys = constant_ ? frame.neighbor_species : frame.neighbors;
    for (int bond = 0; bond < frame.items; ++bond)
      features[bond] = array + keys[bond] * feature_size_;
    return {buffers_.center.in<T>(frame) + frame.center * buffers_.center.width,
            buffers_.radial.in<T>(frame), buffers_.angular.in<T>(frame), features, frame.items};
  }

  // Calls kernel(operands, first bond) for all bonds of the frame. If the centre has rows for each
  // element, it makes one call for each run of neighbours of the same element.
  template <class Kernel>
  void for_each_run(const Frame& frame, Kernel kernel) const {
    const T* features[kChunkBonds];
    const AggregateOperands<T> all = find(frame, features);
    if (!element_size_) return kernel(all, 0);
    const int32_t* species = frame.neighbor_species;
    for (int first = 0, last = 0; first < frame.items; first = last) {
      while (last < frame.items && species[last] == species[first]) ++last;
      kernel(
          {all.center + species[first] * element_size_, all.radial + first * buffers_.radial.width,
           all.angular + first, features + first, last - first},
          first);
    }
  }

 private:
  AggregateBuffers buffers_;
  size_t element_size_;
  const T* constant_;
  size_t feature_size_;
};

}  // namespace

Step sparse_step(WeightStore& weights, std::vector<Term> terms, Buffer left,
                 std::optional<Buffer> right, Accumulator& out) {
  if (right && left.width < right->width) {  // the kernel broadcasts its second operand
    std::swap(left, *right);
    for (Term& term : terms) std::swap(term.index[1], term.index[2]);
  }
  return typed(left, [&](auto number) -> Step {
    using T = decltype(number);
    const Buffer to = out.buffer, second = right.value_or(left);
    std::vector<SparseRow> rows;
    std::vector<SparseTerm<T>> packed;
    for (const auto& group : by_output_row(terms, to.rows)) {
      if (group.empty()) continue;
      const int row = group[0].index[0];
      rows.push_back({row * to.stride, static_cast<int32_t>(group.size()), out.claim(row)});
      for (const auto& [index, factor] : group)
        packed.push_back({index[1] * left.stride, index[2] * second.stride, T(factor)});
    }
    const Kernels<T>& kernels = weights.kernels<T>();
    const auto kernel = !right                      ? kernels.mix
                        : second.width < left.width ? kernels.couple_broadcast
                        : to.width < left.width     ? kernels.couple_sum
                                                    : kernels.couple;
    return [=](const Frame& frame) {
      kernel({span(rows), packed.data(), left.width}, left.in<T>(frame), second.in<T>(frame),
             to.in<T>(frame), frame.items);
    };
  });
}

Step linear_step(WeightStore& weights, const Node& node, const Node& matrices, const Buffer& x,
                 Accumulator& out) {
  return typed(x, [&](auto number) -> Step {
    using T = decltype(number);
    const Buffer to = out.buffer;
    auto kernel = weights.kernels<T>().linear;
    auto pack = &WeightStore::matrix<T>;
    if constexpr (std::is_same_v<T, float>) {
      if (weights.isa.split_linear && x.channels >= kFewestSplitInputs && to.channels > 1) {
        kernel = weights.isa.split_linear;
        pack = &WeightStore::split_matrix;
      }
    }
    std::vector<LinearRun> runs;
    std::vector<LinearInput<T>> inputs;
    const auto groups = by_output_row(node.terms, to.rows);
    for (int row = 0; row < to.rows; ++row) {
      if (groups[row].empty()) continue;
      const bool overwrite = out.claim(row);
      if (row > 0 && continues(groups[row - 1], groups[row]) &&
          runs.back().overwrite == overwrite) {
        ++runs.back().row_count;
        continue;
      }
      runs.push_back({row * to.stride, 1, static_cast<int32_t>(groups[row].size()), overwrite});
      for (const auto& [index, factor] : groups[row])
        inputs.push_back(
            {index[1] * x.stride, (weights.*pack)(matrices, index[2], node.transposed, factor)});
    }
    return [=, panel_vectors = weights.panel_vectors<T>(to.channels),
            per_element = matrices.value->shape[0] > 1](const Frame& frame) {
      const LinearForm<T> form{span(runs), inputs.data(), x.channels,    x.width,    x.stride,
                               to.width,   to.stride,     panel_vectors, per_element};
      kernel(form, x.in<T>(frame), to.in<T>(frame), frame.species, frame.items);
    };
  });
}

Step aggregate_step(WeightStore& weights, const Node& node, const AggregateBuffers& buffers) {
  auto strips = make_strips(node, buffers, kForwardStrip);
  // A feature row is fetched from all neighbours once, and then stays in the first cache.
  std::stable_sort(strips.begin(), strips.end(),
                   [](const Strip& a, const Strip& b) { return a.feature < b.feature; });
  return typed(buffers.center, [&](auto number) -> Step {
    using T = decltype(number);
    return [strips, finder = OperandFinder<T>(weights, node, buffers), center = buffers.center,
            by_element = node.by_element,
            kernel = weights.kernels<T>().aggregate](const Frame& frame) {
      // An element may have no neighbours, so its sums cannot wait for the kernel to overwrite
      // them.
      for (int row = 0; by_element && frame.first_chunk && row < center.rows; ++row)
        std::fill_n(center.in<T>(frame) + row * center.stride + frame.center * center.width,
                    center.width, T{});
      finder.for_each_run(frame, [&](const AggregateOperands<T>& in, int) {
        kernel(finder.form(strips), in, frame.first_chunk && !by_element);
      });
    };
  });
}

Step radial_adjoint_step(WeightStore& weights, const Node& node, const AggregateBuffers& buffers,
                         const Buffer& d_radial) {
  const auto strips = make_strips(node, buffers, static_cast<int>(node.terms.size()));
  return typed(buffers.center, [&](auto number) -> Step {
    using T = decltype(number);
    return [=, finder = OperandFinder<T>(weights, node, buffers),
            kernel = weights.kernels<T>().radial_adjoint](const Frame& frame) {
      finder.for_each_run(frame, [&](const AggregateOperands<T>& in, int first) {
        kernel(finder.form(strips), in, d_radial.in<T>(frame) + first * d_radial.width);
      });
    };
  });
}

Step aggregate_adjoints_step(WeightStore& weights, const Node& node,
                             const AggregateBuffers& buffers, const Buffer& d_radial,
                             const Buffer& d_angular, int scattered) {
  auto strips = make_strips(node, buffers, kBackwardStrip);
  std::stable_sort(strips.begin(), strips.end(), [](const Strip& a, const Strip& b) {
    return std::tie(a.radial, a.angular, a.row_count) < std::tie(b.radial, b.angular, b.row_count);
  });
  return typed(buffers.center, [&](auto number) -> Step {
    using T = decltype(number);
    return [=, finder = OperandFinder<T>(weights, node, buffers),
            kernel = weights.kernels<T>().aggregate_adjoints](const Frame& frame) {
      // `scaled` stands in for the angular operand, unless it is null.
      const auto run = [&](const T* scaled, T* to_radial, T* to_angular, std::byte* sums) {
        T* d_features[kChunkBonds];
        for (int bond = 0; sums && bond < frame.items; ++bond)
          d_features[bond] =
              reinterpret_cast<T*>(sums) + frame.neighbor_slots[bond] * finder.feature_size();
        finder.for_each_run(frame, [&](AggregateOperands<T> in, int first) {
          if (scaled) in.angular = scaled + first;
          kernel(finder.form(strips), in,
                 {to_radial + first * d_radial.width, to_angular + first,
                  sums ? d_features + first : nullptr});
        });
      };
      run(nullptr, d_radial.in<T>(frame), d_angular.in<T>(frame),
          scattered >= 0 ? frame.partial_sums[scattered] : nullptr);
      if (scattered < 0 || !frame.moment_sums) return;

      // For the heat flux, send the same adjoints again, times minus each component of the bond's
      // vector. They are linear in the angular operand, so a copy of that takes the factor.
      const Buffer& angular = finder.angular();
      frame.spare->grow(angular.size() + d_angular.size() + d_radial.size());
      T* const scaled = frame.spare->as<T>();
      T* const unused = scaled + angular.size() / sizeof(T);
      for (int axis = 0; axis < 3; ++axis) {
        for (int start = 0; start < angular.rows * angular.stride; start += angular.stride)
          for (int bond = 0; bond < frame.items; ++bond)
            scaled[start + bond] =
                T(-frame.vectors[axis][bond]) * angular.in<T>(frame)[start + bond];
        run(scaled, unused + d_angular.size() / sizeof(T), unused,
            frame.moment_sums[3 * scattered + axis]);
      }
    };
  });
}

}  // namespace grace
