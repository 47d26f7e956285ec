// The estimate by which a program that would run for hours is refused.
#include <algorithm>

#include "program.h"

namespace grace {
namespace {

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

}  // namespace grace
