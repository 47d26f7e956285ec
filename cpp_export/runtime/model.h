#pragma once

#include <algorithm>

#include "plan.h"
#include "weight_store.h"

namespace grace {

// A loaded runtime file. The program itself is dropped once the plans are made.
struct Model {
  Model(const Program& program, const InstructionSet& isa, bool use_double)
      : elements(program.elements),
        cutoffs(program.cutoffs),
        largest_cutoff(*std::max_element(cutoffs.begin(), cutoffs.end())),
        weights(isa, use_double),
        energy_plan(make_plan(program, weights, false)),
        gradient_plan(make_plan(program, weights, true)) {}

  std::vector<std::string> elements;
  std::vector<double> cutoffs;  // [centre][neighbour]
  double largest_cutoff;
  WeightStore weights;
  Plan energy_plan, gradient_plan;
};

}  // namespace grace
