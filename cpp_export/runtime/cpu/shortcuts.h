// Rewrites a program into faster ones, each of which holds only under some condition. All keep the
// stages of the original and the values that cross bonds, so that they can stand in for it.
#pragma once

#include <array>
#include <vector>

#include "lengths.h"

namespace grace {

// A sum over neighbours of a spline table times harmonics times a constant of the neighbour's
// element. Its terms are divided into parts, each of which has at most one for each harmonic.
struct Density {
  struct Part {
    int feature, lmax;
    std::array<int, kDensityDegree + 1> radial;  // the table's row for each degree, or -1
    std::array<int, kDensityRows> center;        // the sum's row for each harmonic, or -1
  };
  TableArgument argument;
  int table, features;  // constants of the program
  std::vector<Part> parts;
};

// Whether one kernel can compute the next density along with a group that is not empty.
bool can_share_kernel(const std::vector<std::shared_ptr<const Density>>& group,
                      const Density& next);

// Replaces such sums by Op::Density, and their adjoints by Op::DensityGradient. It returns the
// length that no bond may be below, or 0 if it has changed nothing.
double fuse_densities(Program& program, LoadBudget& budget);

// Drops what is zero beyond a short distance, such as a core repulsion. It returns that distance
// for each pair of elements, or nothing if it has changed nothing.
std::vector<double> drop_short_range(Program& program, LoadBudget& budget);

// Makes later stages load the expensive values that they would compute a second time. That takes
// more memory for each atom. Returns whether it has changed anything.
bool store_expensive_repeats(Program& program);

}  // namespace grace
