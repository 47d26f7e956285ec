// Makes the step for each primitive: prepares its tables once, and calls a kernel on every frame.
#pragma once

#include <optional>

#include "plan.h"
#include "weight_store.h"

namespace grace {

// A buffer that several steps may add into. The first to touch a row overwrites it instead.
struct Accumulator {
  Buffer buffer;
  std::vector<bool> written;

  // Whether the row is still to be overwritten; from now on it is not.
  bool claim(int row) {
    const bool is_first = !written[row];
    written[row] = true;
    return is_first;
  }
};

// The rows that an aggregate reads at the neighbours: a stored array, or else a constant.
struct Features {
  int stored = -1;
  const Node* constant = nullptr;
  int rows = 0;
};

struct AggregateBuffers {
  Buffer center, radial, angular;
  Features features;
};

// Calls f with a float or a double, whichever the buffer holds.
template <class F>
Step typed(const Buffer& buffer, F f) {
  return buffer.is_double ? f(double{}) : f(float{});
}

template <class T>
Span<T> span(const std::vector<T>& items) {
  return {items.data(), items.data() + items.size()};
}

// The entry of a lookup table that belongs to this atom or bond of the frame.
inline size_t key_of(LookupKey key, Domain domain, int elements, const Frame& frame, int item) {
  switch (key) {
    case LookupKey::Center:
      return frame.species[domain == Domain::Atom ? item : frame.center];
    case LookupKey::Neighbor:
      return frame.neighbor_species[item];
    case LookupKey::Pair:
      return frame.species[frame.center] * elements + frame.neighbor_species[item];
    default:
      return 0;
  }
}

// steps_copy.cpp
Step zero_step(const Buffer& out, std::vector<int> rows);
Step load_step(int stored, const Buffer& out);
Step store_step(const Buffer& x, int stored);
Step bond_vectors_step(const Buffer& out);
Step energy_weights_step(const Buffer& out);
Step lookup_step(WeightStore&, const Node& node, const Node& table, int elements,
                 const Buffer& out);
Step window_step(int source, int target, int count, const Buffer& x, const Buffer& out);

// steps_functions.cpp
Step function_step(WeightStore&, const Node& node, const Buffer& x, const Buffer& out);
Step harmonics_step(WeightStore&, const Node& node, const Buffer& u, const Buffer& out);
Step harmonic_sum_step(WeightStore&, const Node& node, const Buffer& x, const Buffer& u,
                       const Buffer& out);
Step chebyshev_step(const Buffer& t, const Buffer& out);
Step spline_step(WeightStore&, const Node& table, int elements, const Buffer& x,
                 std::optional<Buffer> value, std::optional<Buffer> slope);

// steps_forms.cpp
Step sparse_step(WeightStore&, std::vector<Term> terms, Buffer left, std::optional<Buffer> right,
                 Accumulator& out);
Step linear_step(WeightStore&, const Node& node, const Node& matrices, const Buffer& x,
                 Accumulator& out);
Step aggregate_step(WeightStore&, const Node& node, const AggregateBuffers& buffers);
Step radial_adjoint_step(WeightStore&, const Node& node, const AggregateBuffers& buffers,
                         const Buffer& d_radial);
Step aggregate_adjoints_step(WeightStore&, const Node& node, const AggregateBuffers& buffers,
                             const Buffer& d_radial, const Buffer& d_angular, int scattered);

// steps_density.cpp
struct DensityOf {
  const Density* density;
  Buffer center;  // the sum, or its adjoint
};
Step density_step(WeightStore&, const Program&, const std::vector<DensityOf>& sums);
Step density_gradient_step(WeightStore&, const Program&, const std::vector<DensityOf>& adjoints,
                           const Buffer& out);

// steps_fit.cpp
Step bond_adjoint_step(const Buffer& out);
Step keyed_sum_step(const Node& node, int elements, const Buffer& x, size_t gradient_offset);
Step outer_sum_step(WeightStore&, const Node& node, const Node& matrices, const Buffer& left,
                    const Buffer& right, size_t gradient_offset);

}  // namespace grace
