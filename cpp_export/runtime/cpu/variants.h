// The plans for one kind of call. A block of atoms takes the fastest that holds for its bonds.
#pragma once

#include <vector>

#include "plan.h"

namespace grace {

// A program that gives the same results as the original, unless a bond is too short.
struct Variant {
  Program program;
  std::vector<double> shortest;  // for each pair of elements; empty if any length will do
  double rounding_limit = 0;  // with a shorter bond, the variant that takes over rounds otherwise
};

// The program itself, made ready to plan, and then ever faster variants with ever more conditions.
std::vector<Variant> variants_of(const Program& program, WeightStore& weights);

// Whether the environment variable GRACE_PLAIN turns all shortcuts off, so that they can be tested.
bool wants_plain_kernels();

// The plans of all variants have the same stages and stored arrays, so they can take turns.
struct Plans {
  struct Shortcut {
    Plan plan;
    std::vector<double> shortest_squares;
    double largest_square;
  };

  Plans() = default;
  Plans(const std::vector<Variant>& variants, WeightStore& weights, int output, bool with_gradient);

  Plan plain;
  std::vector<Shortcut> shortcuts;  // the fastest first
  double rounding_limit = 0;        // the largest of the variants'
};

}  // namespace grace
