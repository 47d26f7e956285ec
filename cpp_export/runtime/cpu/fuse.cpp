#include "fuse.h"

#include <algorithm>

namespace grace {
namespace {

// For a network in float64, they only copy.
void bypass_casts_on_bonds(Program& program) {
  std::vector<Node>& nodes = program.nodes;
  for (Node& node : nodes) {
    for (int& input : node.inputs)
      if (nodes[input].op == Op::Cast && nodes[input].domain == Domain::Bond)
        input = nodes[input].inputs[0];
  }
}

// A sum of products of one value with harmonics of one direction: so the gradient passes through
// the harmonics. Their recurrence is then run once, and none of them is stored.
void contract_harmonics(const std::vector<Node>& nodes, Node& sum, LoadBudget& budget) {
  const Node& first = nodes[sum.inputs[0]];
  const auto fits = [&](int number) {
    const Node& product = nodes[number];
    if (product.op != Op::Couple || product.inputs[0] != first.inputs[0]) return false;
    const Node &left = nodes[product.inputs[0]], &right = nodes[product.inputs[1]];
    return left.channels == 1 && right.op == Op::Harmonics &&
           right.inputs == nodes[first.inputs[1]].inputs;
  };
  if (!std::all_of(sum.inputs.begin(), sum.inputs.end(), fits)) return;
  for (const int number : sum.inputs) {
    const Node& harmonics = nodes[nodes[number].inputs[1]];
    budget.spend(nodes[number].terms.size() * (sizeof(Term) + sizeof harmonics.derivative));
    sum.lmax = std::max(sum.lmax, harmonics.lmax);
    for (const Term& term : nodes[number].terms) {
      sum.terms.push_back(term);
      sum.term_derivatives.push_back(harmonics.derivative);
    }
  }
  sum.op = Op::HarmonicSum;
  sum.inputs = {first.inputs[0], nodes[first.inputs[1]].inputs[0]};
}

}  // namespace

void fuse(Program& program, bool use_double, LoadBudget& budget) {
  if (use_double) bypass_casts_on_bonds(program);
  for (Node& node : program.nodes)
    if (node.op == Op::Add) contract_harmonics(program.nodes, node, budget);
}

}  // namespace grace
