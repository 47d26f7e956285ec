// Recognises the values of bonds that are simple functions of the bond's length or direction.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "file/load_budget.h"
#include "kernels/kernels.h"
#include "program/program.h"

namespace grace {

// slope · r + offset, where r = sqrt(|vector|² + epsilon). Both have an entry for each pair of
// elements, or a single one for all.
struct LinearInLength {
  std::vector<double> slopes, offsets;
  std::optional<double> epsilon;  // empty if it does not depend on r
};

// The position in a spline table, as TableScale describes it. This owns the arrays.
struct TableArgument {
  TableScale scale;
  std::vector<double> slopes, offsets;

  bool operator==(const TableArgument& other) const;
};

class LengthAnalysis {
 public:
  LengthAnalysis(const Program& program, LoadBudget& budget);

  // Null, or empty, unless the node has this form.
  const LinearInLength* linear(int number) const;
  std::optional<TableArgument> table_argument(int number) const;

  // If the node holds harmonics of vector / r with this epsilon: the harmonic in each of its rows.
  std::vector<int> harmonic_rows(int number, double epsilon) const;

 private:
  std::optional<double> epsilon_of_length(const Node& node) const;
  std::optional<LinearInLength> find_linear(const Node& node) const;
  bool add_to_scale(int number, double factor, int depth, TableScale& scale, int& clamp) const;

  const std::vector<Node>& nodes_;
  const size_t elements_;
  std::map<int, LinearInLength> linear_;
};

}  // namespace grace
