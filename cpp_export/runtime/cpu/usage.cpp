#include "usage.h"

#include <algorithm>

#include "error.h"

namespace grace {
namespace {

constexpr const char* kImpossible = "its schedule is impossible";

bool can_accumulate(const Node& node) {
  return node.op == Op::Add || node.op == Op::Mix || node.op == Op::Couple ||
         node.op == Op::Linear || (node.op == Op::Aggregate && node.domain == Domain::Bond);
}

void place_nodes(const Program& program, std::vector<Usage>& usage) {
  int phase = 0, position = 0;
  for (size_t stage = 0; stage < program.stages.size(); ++stage) {
    for (const auto& members : program.stages[stage]) {
      for (const int member : members) {
        const Node& node = program.nodes[member];
        check_file(usage[member].stage < 0 && node.domain != Domain::Weight &&
                       node.on_bonds() == program.nodes[members[0]].on_bonds(),
                   kImpossible);
        usage[member] = {static_cast<int>(stage), phase, position++};
      }
      ++phase;
    }
  }
}

void mark_outputs(const Program& program, int output, bool with_gradient,
                  std::vector<Usage>& usage) {
  usage[output].readers = 1;
  usage[output].stored = true;
  if (!with_gradient) return;
  for (size_t number = 0; number < usage.size(); ++number)
    if (program.nodes[number].is_weight_gradient()) usage[number].readers = 1;
  for (const int term : program.gradient_terms) {
    check_file(!usage[term].is_gradient_term, kImpossible);
    usage[term].readers = 1;
    usage[term].is_gradient_term = true;
  }
}

void mark_adjoints(const Program& program, std::vector<Usage>& usage) {
  for (size_t number = 0; number < usage.size(); ++number) {
    const Node& node = program.nodes[number];
    usage[number].is_adjoint = node.op == Op::EnergyWeights;
    for (const int input : node.inputs) usage[number].is_adjoint |= usage[input].is_adjoint;
  }
}

}  // namespace

bool gathers(const Node& node, size_t input) {
  return node.op == Op::Aggregate && !node.scatters() && input == 2;
}

std::vector<Usage> find_usage(const Program& program, int output, bool with_gradient,
                              const std::vector<int>& also_stored) {
  std::vector<Usage> usage(program.nodes.size());
  place_nodes(program, usage);
  mark_outputs(program, output, with_gradient, usage);
  mark_adjoints(program, usage);
  for (const int number : also_stored) {
    usage[number].readers = 1;
    usage[number].stored = true;
  }

  // Backwards, so that all readers of a node are known when its turn comes.
  std::vector<int> a_reader(usage.size(), -1);
  for (int number = static_cast<int>(usage.size()) - 1; number >= 0; --number) {
    const Node& node = program.nodes[number];
    Usage& own = usage[number];
    if (!own.readers || node.domain == Domain::Weight) continue;
    check_file(own.stage >= 0, kImpossible);
    const int reader = a_reader[number];
    if (own.readers == 1 && reader >= 0 && program.nodes[reader].op == Op::Add && !own.stored &&
        can_accumulate(node))
      own.sum = usage[reader].sum >= 0 ? usage[reader].sum : reader;

    for (size_t k = 0; k < node.inputs.size(); ++k) {
      const Node& input = program.nodes[node.inputs[k]];
      Usage& source = usage[node.inputs[k]];
      if (input.domain == Domain::Weight) continue;
      bool in_time = source.position < own.position;
      if (input.domain == Domain::Bond) in_time &= source.phase == own.phase;
      if (input.domain == Domain::Atom && node.on_bonds()) in_time &= source.phase < own.phase;
      if (input.scatters() || gathers(node, k)) in_time &= source.stage < own.stage;
      check_file(in_time, kImpossible);

      ++source.readers;
      source.gathered |= gathers(node, k);
      a_reader[node.inputs[k]] = number;
      if (source.stage < own.stage)
        source.stored = true;
      else
        source.last_reader = std::max(source.last_reader, own.position);
    }
  }
  return usage;
}

}  // namespace grace
