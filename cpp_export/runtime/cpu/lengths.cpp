#include "lengths.h"

#include <algorithm>
#include <numeric>

namespace grace {
namespace {

constexpr int kDeepest = 8;  // real chains are shorter, and a damaged file's must not take long

bool is_function(const Node& node, FunctionKind kind) {
  return node.op == Op::Function && node.function == kind;
}

bool is_power(const Node& node, double exponent) {
  return is_function(node, FunctionKind::Power) && node.a == exponent;
}

// Whether the node is a Couple of exactly three terms, whose rows for k = 0, 1, 2 are k · pattern.
bool couples_axes(const Node& node, std::array<int32_t, 3> pattern) {
  if (node.op != Op::Couple || node.terms.size() != 3 || node.channels != 1) return false;
  for (int32_t k = 0; k < 3; ++k)
    if (node.terms[k].factor != 1 ||
        node.terms[k].index !=
            std::array<int32_t, 3>{k * pattern[0], k * pattern[1], k * pattern[2]})
      return false;
  return true;
}

template <class Combine>
std::vector<double> by_pair(const std::vector<double>& a, const std::vector<double>& b,
                            Combine combine) {
  std::vector<double> result(std::max(a.size(), b.size()));
  for (size_t k = 0; k < result.size(); ++k) result[k] = combine(a[k % a.size()], b[k % b.size()]);
  return result;
}

LinearInLength times(const LinearInLength& x, const std::vector<double>& factors) {
  return {by_pair(x.slopes, factors, std::multiplies()),
          by_pair(x.offsets, factors, std::multiplies()), x.epsilon};
}

}  // namespace

bool TableArgument::operator==(const TableArgument& other) const {
  const auto numbers = [](const TableScale& x) {
    std::vector<double> all = {x.epsilon, x.constant, x.linear};
    for (int k = 0; k < x.root_count; ++k)
      all.insert(all.end(), {x.roots[k].weight, x.roots[k].slope, x.roots[k].offset});
    return all;
  };
  return slopes == other.slopes && offsets == other.offsets &&
         numbers(scale) == numbers(other.scale);
}

LengthAnalysis::LengthAnalysis(const Program& program, LoadBudget& budget)
    : nodes_(program.nodes), elements_(program.elements.size()) {
  for (size_t number = 0; number < nodes_.size(); ++number) {
    const Node& node = nodes_[number];
    if (node.domain != Domain::Bond || !node.always_double || node.rows * node.channels != 1)
      continue;
    if (std::optional<LinearInLength> found = find_linear(node)) {
      budget.spend(2 * sizeof(double) * found->slopes.size());
      linear_[number] = std::move(*found);
    }
  }
}

const LinearInLength* LengthAnalysis::linear(int number) const {
  const auto found = linear_.find(number);
  return found == linear_.end() ? nullptr : &found->second;
}

std::optional<double> LengthAnalysis::epsilon_of_length(const Node& node) const {
  if (!is_power(node, 0.5)) return {};
  const Node* square = &nodes_[node.inputs[0]];
  const bool is_shifted = is_function(*square, FunctionKind::Affine) && square->a == 1;
  const double epsilon = is_shifted ? square->b : 0;
  if (is_shifted) square = &nodes_[square->inputs[0]];
  const auto is_vector = [&](int input) { return nodes_[input].op == Op::BondVectors; };
  if (!couples_axes(*square, {0, 1, 1}) || square->rows != 1 || epsilon < 0 ||
      !std::all_of(square->inputs.begin(), square->inputs.end(), is_vector))
    return {};
  return epsilon;
}

std::optional<LinearInLength> LengthAnalysis::find_linear(const Node& node) const {
  if (const std::optional<double> epsilon = epsilon_of_length(node)) return {{{1}, {0}, epsilon}};
  if (node.op == Op::Lookup) {
    const Node& table = nodes_[node.inputs[0]];
    if (table.operand_number >= 0) return {};  // a fit changes it
    std::vector<double> values(node.key == LookupKey::Nothing ? 1 : elements_ * elements_);
    for (size_t pair = 0; pair < values.size(); ++pair)
      values[pair] = table.value->values[node.key == LookupKey::Center     ? pair / elements_
                                         : node.key == LookupKey::Neighbor ? pair % elements_
                                                                           : pair];
    return {{std::vector<double>(values.size()), values, {}}};
  }

  std::vector<const LinearInLength*> inputs;
  for (const int input : node.inputs) inputs.push_back(linear(input));
  if (inputs.empty() || std::count(inputs.begin(), inputs.end(), nullptr)) return {};
  if (is_function(node, FunctionKind::Affine)) {
    LinearInLength result = times(*inputs[0], {node.a});
    for (double& offset : result.offsets) offset += node.b;
    return result;
  }
  if (node.op == Op::Couple && node.terms.size() == 1 && node.terms[0].factor == 1) {
    if (inputs[1]->epsilon) std::swap(inputs[0], inputs[1]);
    if (!inputs[1]->epsilon) return times(*inputs[0], inputs[1]->offsets);
  }
  if (node.op == Op::Add && inputs.size() == 2) {
    if (inputs[1]->epsilon) std::swap(inputs[0], inputs[1]);
    if (!inputs[1]->epsilon)
      return {{by_pair(inputs[0]->slopes, inputs[1]->slopes, std::plus()),
               by_pair(inputs[0]->offsets, inputs[1]->offsets, std::plus()), inputs[0]->epsilon}};
  }
  return {};
}

// Adds factor · node to the scale. Returns false unless the node is made of sums, affine maps and
// square roots of one clamped value, which it notes in `clamp`.
bool LengthAnalysis::add_to_scale(int number, double factor, int depth, TableScale& scale,
                                  int& clamp) const {
  const Node& node = nodes_[number];
  if (depth > kDeepest) return false;
  if (is_function(node, FunctionKind::Clamp) && (clamp < 0 || clamp == number)) {
    clamp = number;
    scale.linear += factor;
    return true;
  }
  if (is_function(node, FunctionKind::Affine)) {
    scale.constant += factor * node.b;
    return add_to_scale(node.inputs[0], factor * node.a, depth + 1, scale, clamp);
  }
  if (node.op == Op::Add && node.inputs.size() == 2)
    return add_to_scale(node.inputs[0], factor, depth + 1, scale, clamp) &&
           add_to_scale(node.inputs[1], factor, depth + 1, scale, clamp);
  TableScale inner{};
  if (!is_power(node, 0.5) || scale.root_count == kMostTableRoots ||
      !add_to_scale(node.inputs[0], 1, depth + 1, inner, clamp) || inner.root_count)
    return false;
  scale.roots[scale.root_count++] = {factor, inner.linear, inner.constant};
  return true;
}

std::optional<TableArgument> LengthAnalysis::table_argument(int number) const {
  TableScale scale{};
  int clamp = -1;
  if (!add_to_scale(number, 1, 0, scale, clamp)) return {};
  const LinearInLength* x = linear(nodes_[clamp].inputs[0]);
  if (!x || !x->epsilon) return {};
  scale.epsilon = *x->epsilon;
  scale.is_by_pair = x->slopes.size() > 1;
  return {{scale, x->slopes, x->offsets}};
}

std::vector<int> LengthAnalysis::harmonic_rows(int number, double epsilon) const {
  std::vector<int> rows(nodes_[number].rows);
  std::iota(rows.begin(), rows.end(), 0);
  const Node* node = &nodes_[number];
  for (int depth = 0; node->op != Op::Harmonics; ++depth, node = &nodes_[node->inputs[0]]) {
    if (depth > kDeepest || (node->op != Op::Cast && node->op != Op::Mix)) return {};
    if (node->op == Op::Cast) continue;
    std::vector<int> source(node->rows, -1);  // a Mix may only select rows
    for (const Term& term : node->terms) {
      if (term.factor != 1 || source[term.index[0]] >= 0) return {};
      source[term.index[0]] = term.index[1];
    }
    for (int& row : rows)
      if ((row = source[row]) < 0) return {};
  }
  const Node& direction = nodes_[node->inputs[0]];
  if (node->derivative != std::array<int, 3>{} || !couples_axes(direction, {1, 1, 0})) return {};
  const Node& inverse = nodes_[direction.inputs[1]];
  if (nodes_[direction.inputs[0]].op != Op::BondVectors || !is_power(inverse, -1) ||
      epsilon_of_length(nodes_[inverse.inputs[0]]) != epsilon)
    return {};
  return rows;
}

}  // namespace grace
