#pragma once

#include <memory>
#include <string_view>

#include "plan.h"
#include "weight_store.h"

namespace grace {

// A loaded runtime file. The program itself is dropped once the plans are made.
struct Model {
  Model(const Program& program, bool use_double, const LoadBudget& budget);

  // Whether a neighbour at this squared distance is within the cutoff of these two species.
  bool is_bond(int32_t center, int32_t neighbor, double square) const {
    const double cutoff = cutoffs[center * elements.size() + neighbor];
    return square < cutoff * cutoff;
  }

  // Or 0.
  size_t output_size(std::string_view name) const;

  std::vector<std::string> elements;
  std::vector<double> cutoffs;  // [centre][neighbour]
  double largest_cutoff;
  std::vector<double> shortest_in_training;  // [centre][neighbour]; zeros if it is not known
  double largest_shortest_in_training;
  WeightStore weights;
  Plan energy_plan, gradient_plan;
  std::map<std::string, Plan, std::less<>> output_plans;
};

// With all of the file's elements, unless some are given.
std::shared_ptr<const Model> load_model(std::string_view bytes, int precision,
                                        const std::vector<std::string>& elements = {});

}  // namespace grace
