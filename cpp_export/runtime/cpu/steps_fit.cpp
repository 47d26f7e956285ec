// Steps that only a fit has: the loss's derivative by the bond gradients, and the sums that give
// its derivatives by the weights. Each thread adds those into an array of its own.
#include <map>

#include "steps.h"

namespace grace {

// A force is the sum of the gradients of the atom's own bonds, less that of the bonds that end at
// it. A structure's slope by strain is the sum of gradient ⊗ vector. This is the transpose of both.
Step bond_adjoint_step(const Buffer& out) {
  return [out](const Frame& frame) {
    const size_t center = frame.atoms[frame.center];
    const double* by_force = frame.loss->by_forces;
    for (int axis = 0; axis < 3; ++axis) {
      const double* by_strain = frame.loss->by_strains + 9 * center + 3 * axis;
      double* to = out.in<double>(frame) + axis * out.stride;
      for (int bond = 0; bond < frame.items; ++bond) {
        const double vector[3] = {frame.vectors[0][bond], frame.vectors[1][bond],
                                  frame.vectors[2][bond]};
        to[bond] = by_force[3 * center + axis] -
                   by_force[3 * size_t(frame.neighbors[bond]) + axis] + by_strain[0] * vector[0] +
                   by_strain[1] * vector[1] + by_strain[2] * vector[2];
      }
    }
  };
}

Step keyed_sum_step(const Node& node, int elements, const Buffer& x, size_t gradient_offset) {
  return typed(x, [&](auto number) -> Step {
    using T = decltype(number);
    return [x, elements, gradient_offset, key = node.key](const Frame& frame) {
      T* const table = reinterpret_cast<T*>(frame.weight_gradients + gradient_offset);
      for (int item = 0; item < frame.items; ++item) {
        T* to = table + key_of(key, x.domain, elements, frame, item) * x.rows * x.width;
        const T* from = x.in<T>(frame) + item * x.width;
        for (int row = 0; row < x.rows; ++row, to += x.width, from += x.stride)
          for (int k = 0; k < x.width; ++k) to[k] += from[k];
      }
    };
  });
}

Step outer_sum_step(WeightStore& weights, const Node& node, const Node& matrices,
                    const Buffer& left, const Buffer& right, size_t gradient_offset) {
  std::map<std::pair<int32_t, double>, std::vector<OuterTerm>> by_matrix_and_factor;
  for (const auto& [index, factor] : node.terms)
    by_matrix_and_factor[{index[2], factor}].push_back(
        {index[0] * left.stride, index[1] * right.stride});
  const size_t matrix_size = size_t(left.channels) * right.width;
  const auto& shape = matrices.value->shape;
  const size_t element_size = shape[0] > 1 ? shape[1] * matrix_size : 0;

  return typed(left, [&](auto number) -> Step {
    using T = decltype(number);
    std::vector<OuterGroup<T>> groups;
    std::vector<OuterTerm> terms;
    for (const auto& [key, members] : by_matrix_and_factor) {
      groups.push_back(
          {key.first * matrix_size, static_cast<int32_t>(members.size()), T(key.second)});
      terms.insert(terms.end(), members.begin(), members.end());
    }
    return [=, kernel = weights.kernels<T>().outer](const Frame& frame) {
      kernel({span(groups), terms.data(), left.channels, left.width, right.width, element_size},
             left.in<T>(frame), right.in<T>(frame),
             reinterpret_cast<T*>(frame.weight_gradients + gradient_offset), frame.species,
             frame.items);
    };
  });
}

}  // namespace grace
