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
        energy_plan(make_plan(program, weights, program.energy, false)),
        gradient_plan(make_plan(program, weights, program.energy, true)) {
    for (const auto& [name, node] : program.further_outputs)
      output_plans.emplace(name, make_plan(program, weights, node, false));
  }

  size_t exchanged_bytes() const {
    size_t bytes = 0;
    for (const Stage& stage : gradient_plan.stages)
      for (const auto* arrays : {&stage.scattered, &stage.gathered})
        for (const int array : *arrays) bytes += gradient_plan.stored[array].atom_bytes;
    return bytes;
  }

  size_t output_size(std::string_view name) const {
    const auto found = output_plans.find(name);
    if (found == output_plans.end()) return 0;
    const StoredArray& array = found->second.stored[found->second.output];
    return size_t(array.rows) * array.channels;
  }

  std::vector<std::string> elements;
  std::vector<double> cutoffs;  // [centre][neighbour]
  double largest_cutoff;
  WeightStore weights;
  Plan energy_plan, gradient_plan;
  std::map<std::string, Plan, std::less<>> output_plans;
};

}  // namespace grace
