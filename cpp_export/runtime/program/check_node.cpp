// Checks each node of a file: that it fits its inputs, and how much work it asks for. The kernels
// rely on these checks, and make none themselves.
#include <algorithm>

#include "error.h"
#include "program.h"

namespace grace {
namespace {

bool indices_below(const std::vector<Term>& terms, std::array<int64_t, 3> limits) {
  return std::all_of(terms.begin(), terms.end(), [&](const Term& term) {
    for (int k = 0; k < 3; ++k)
      if (term.index[k] < 0 || term.index[k] >= limits[k]) return false;
    return true;
  });
}

bool same_kind(const Node& a, const Node& b) {
  return a.domain == b.domain && a.always_double == b.always_double;
}

bool same_shape(const Node& a, const Node& b) {
  return a.rows == b.rows && a.channels == b.channels;
}

bool is_array(const Node& node, size_t axes) {
  return node.op == Op::Constant && node.value->shape.size() == axes;
}

bool is_bond_geometry(const Node& node, int rows) {
  return node.domain == Domain::Bond && node.always_double && node.rows == rows &&
         node.channels == 1;
}

// Whether the table has one entry for each key, in the shape of this value.
bool table_fits(const Node& table, LookupKey key, const Node& value, int elements) {
  const int keys = key == LookupKey::Nothing ? 1
                   : key == LookupKey::Pair  ? elements * elements
                                             : elements;
  return is_array(table, 3) && table.value->shape[0] == keys && same_shape(table, value) &&
         (value.domain == Domain::Bond || key <= LookupKey::Center);
}

// Only atoms can have matrices of their own element.
bool matrices_fit(const Node& matrices, const Node& reader, int elements) {
  return is_array(matrices, 4) &&
         (matrices.value->shape[0] == 1 ||
          (matrices.value->shape[0] == elements && reader.domain == Domain::Atom));
}

bool aggregate_fits(const Program& program, const Node& node) {
  const auto slot = [&](Slot which) -> const Node& {
    return which == node.result ? node : program.nodes[node.operand(which)];
  };
  const Node &center = slot(Slot::Center), &radial = slot(Slot::Radial),
             &angular = slot(Slot::Angular), &feature = slot(Slot::Feature);
  const size_t sums = node.by_element ? program.element_count() : 1;
  const bool feature_fits =
      same_kind(feature, center) ||
      (is_array(feature, 3) && feature.value->shape[0] == program.element_count());
  return center.domain == Domain::Atom && radial.domain == Domain::Bond &&
         same_kind(radial, angular) && center.always_double == radial.always_double &&
         feature_fits && center.channels == radial.channels &&
         feature.channels == radial.channels && angular.channels == 1 &&
         static_cast<size_t>(center.rows) == sums * node.terms.size() &&
         indices_below(node.terms, {radial.rows, angular.rows, feature.rows});
}

bool fits(const Program& program, const Node& node) {
  const size_t inputs = node.inputs.size();
  if ((node.domain == Domain::Weight) != (node.op == Op::Constant)) return false;
  if (node.op == Op::Constant) return inputs == 0;
  if (node.op == Op::BondVectors || node.op == Op::BondAdjoint)
    return inputs == 0 && is_bond_geometry(node, 3);
  if (node.op == Op::EnergyWeights)
    return inputs == 0 && node.domain == Domain::Atom && node.always_double && node.rows == 1 &&
           node.channels == 1;
  if (inputs == 0) return false;

  const Node &x = program.nodes[node.inputs.front()], &y = program.nodes[node.inputs.back()];
  const int elements = program.element_count();
  switch (node.op) {
    case Op::Lookup:
      return inputs == 1 && table_fits(x, node.key, node, elements);
    case Op::KeyedSum:
      return inputs == 2 && same_kind(x, node) && table_fits(y, node.key, x, elements);
    case Op::OuterSum: {
      if (inputs != 3) return false;
      const Node& right = program.nodes[node.inputs[1]];
      return same_kind(x, node) && same_kind(right, node) && matrices_fit(y, node, elements) &&
             x.channels == y.rows && right.channels == y.channels &&
             indices_below(node.terms, {x.rows, right.rows, y.value->shape[1]});
    }
    case Op::Add:
      return std::all_of(node.inputs.begin(), node.inputs.end(), [&](int input) {
        return same_kind(program.nodes[input], node) && same_shape(program.nodes[input], node);
      });
    case Op::Cast:
      return inputs == 1 && x.domain == node.domain && same_shape(x, node);
    case Op::Function:
      return inputs == 1 && same_kind(x, node) && same_shape(x, node);
    case Op::Window:
      return inputs == 1 && same_kind(x, node) && x.rows == node.rows &&
             node.source + node.count <= x.channels && node.target + node.count <= node.channels;
    case Op::Mix:
      return inputs == 1 && same_kind(x, node) && x.channels == node.channels &&
             indices_below(node.terms, {node.rows, x.rows, 1});
    case Op::Couple: {
      std::array<int, 3> widths{x.channels, y.channels, node.channels};
      std::sort(widths.begin(), widths.end());
      return inputs == 2 && same_kind(x, node) && same_kind(y, node) && widths[1] == widths[2] &&
             (widths[0] == 1 || widths[0] == widths[2]) &&
             indices_below(node.terms, {node.rows, x.rows, y.rows});
    }
    case Op::Linear:
      return inputs == 2 && same_kind(x, node) && matrices_fit(y, node, elements) &&
             x.channels == (node.transposed ? y.channels : y.rows) &&
             node.channels == (node.transposed ? y.rows : y.channels) &&
             indices_below(node.terms, {node.rows, x.rows, y.value->shape[1]});
    case Op::Aggregate:
      return inputs == 3 && aggregate_fits(program, node);
    case Op::Harmonics:
      return inputs == 1 && is_bond_geometry(x, 3) &&
             is_bond_geometry(node, (node.lmax + 1) * (node.lmax + 1));
    case Op::Chebyshev:
      return inputs == 1 && is_bond_geometry(x, 1) && same_kind(x, node) && node.rows == 1;
    case Op::Spline:
      return inputs == 2 && is_bond_geometry(x, 1) && node.domain == Domain::Bond &&
             is_array(y, 5) && same_shape(y, node) && y.value->shape[2] == kSplineTerms &&
             (y.value->shape[0] == 1 || y.value->shape[0] == elements * elements);
    default:
      return false;
  }
}

// ---- The estimate by which a program is refused that would run for hours

constexpr double kNeighbors = 100;
constexpr double kFunctionCost = 20;
constexpr int kFewestChannels = 4;  // narrower values take no less time

double width(const Node& node) { return std::max(node.channels, kFewestChannels); }
double size(const Node& node) { return node.op == Op::Constant ? 0 : node.rows * width(node); }

double per_item(const Program& program, const Node& node) {
  double moved = size(node), widest = width(node);
  for (const int input : node.inputs) {
    moved += size(program.nodes[input]);
    widest = std::max(widest, width(program.nodes[input]));
  }
  const double terms = static_cast<double>(node.terms.size());
  switch (node.op) {
    case Op::Function:
      return size(node) * kFunctionCost;
    case Op::Spline:
      return size(node) * kSplineTerms;
    case Op::Linear:
      return moved + terms * program.nodes[node.inputs[0]].channels * width(node);
    default:
      return moved + terms * widest;
  }
}

}  // namespace

double multiply_adds(const Program& program, const Node& node) {
  return per_item(program, node) * (node.on_bonds() ? kNeighbors : 1);
}

void check_node(const Program& program, const Node& node) {
  if (!fits(program, node))
    damaged_file("node " + std::to_string(program.nodes.size()) + " does not fit its inputs");
}

}  // namespace grace
