#include "plan.h"

#include <algorithm>
#include <map>

#include "arena.h"
#include "error.h"
#include "input_limits.h"
#include "shortcuts.h"
#include "steps.h"
#include "usage.h"

namespace grace {
namespace {

// Roughly what a step takes in memory: for itself, and for each row or term.
constexpr size_t kBytesPerStep = 1024, kBytesPerEntry = 32;

size_t step_bytes(const Program& program, const Node& node) {
  size_t entries = node.rows + node.terms.size();
  for (const int input : node.inputs) entries += program.nodes[input].rows;
  const size_t steps = node.op == Op::Add ? node.inputs.size() : 1;
  return kBytesPerStep * steps + kBytesPerEntry * entries;
}

std::vector<int> stored_nodes(const Plan* plan) {
  std::vector<int> nodes;
  for (size_t k = 0; plan && k < plan->stored.size(); ++k) nodes.push_back(plan->stored[k].node);
  return nodes;
}

class Planner {
 public:
  Planner(const Program& program, WeightStore& weights, int output, bool with_gradient,
          int block_atoms, const Plan* like)
      : program_(program),
        nodes_(program.nodes),
        weights_(weights),
        output_(output),
        usage_(find_usage(program, output, with_gradient, stored_nodes(like))) {
    plan_.block_atoms = block_atoms;
    if (!like) return;
    plan_.stored = like->stored;
    for (size_t k = 0; k < like->stored.size(); ++k)
      stored_[like->stored[k].node] = static_cast<int>(k);
    plan_.weight_gradients = like->weight_gradients;
    plan_.weight_gradient_bytes = like->weight_gradient_bytes;
  }

  Plan plan() && {
    for (const auto& phases : program_.stages) {
      std::vector<std::vector<int>> needed;
      for (const auto& phase : phases) {
        std::vector<int> members;
        for (const int member : phase)
          if (usage_[member].readers) members.push_back(member);
        for (const int member : members)
          weights_.budget.spend(step_bytes(program_, nodes_[member]));
        if (!members.empty()) needed.push_back(members);
      }
      if (!needed.empty()) plan_stage(&phases - program_.stages.data(), needed);
      if (&phases - program_.stages.data() < program_.stages_before_loss)
        plan_.stages_before_loss = plan_.stages.size();
    }
    if (plan_.stored_bytes() > kMaxAtomMiB << 20) beyond_limit(kMaxAtomMiB, "MiB for each atom");
    plan_.output = stored_.at(output_);
    plan_.scratch_bytes = {arenas_[0].peak(), arenas_[1].peak()};
    return std::move(plan_);
  }

 private:
  void plan_stage(size_t number, const std::vector<std::vector<int>>& phases) {
    plan_.stages.emplace_back().number = number;
    for (const auto& phase : phases)
      for (const int member : phase)
        for (const int input : nodes_[member].inputs)
          if (usage_[input].stage < usage_[member].stage)
            usage_[input].last_reader = usage_[member].position;

    for (const auto& phase : phases) {
      if (nodes_[phase[0]].on_bonds()) {
        plan_bond_phase(phase);
        continue;
      }
      for (const int member : phase) {
        begin_phase(false);
        load_inputs(member);
        label(name_of(nodes_[member].op), nodes_[member]);
        plan_node(member);
        store_if_kept(member);
        release(Domain::Atom, usage_[member].position);
      }
    }
    release(Domain::Atom, INT32_MAX);
  }

  // The steps are repeated for each atom, so the atoms' buffers must last to the end of the phase.
  void plan_bond_phase(const std::vector<int>& members) {
    for (const int member : members) load_inputs(member);
    begin_phase(true);
    for (auto first = members.begin(), last = first; first != members.end(); first = last) {
      std::vector<int> group{*last++};
      while (last != members.end() && joins(group, *last)) group.push_back(*last++);
      label(name_of(nodes_[*first].op), nodes_[*first]);
      if (nodes_[*first].op == Op::Spline)
        plan_splines(group);
      else if (nodes_[*first].op == Op::Aggregate)
        plan_aggregates(group);
      else if (nodes_[*first].op == Op::Density)
        plan_densities(group);
      else
        plan_node(*first);
      for (const int member : group)
        if (usage_[member].is_gradient_term) phase().bond_gradients.push_back(buffer(member));
      plan_.stages.back().has_gradient |= !phase().bond_gradients.empty();
      release(Domain::Bond, usage_[group.back()].position);
    }
    release(Domain::Bond, INT32_MAX);
    for (const int member : members) store_if_kept(member);
    release(Domain::Atom, usage_[members.back()].position);
  }

  // Whether one kernel can compute the candidate along with the group.
  bool joins(const std::vector<int>& group, int candidate) const {
    const Node& b = nodes_[candidate];
    if (const Node& a = nodes_[group[0]]; a.op == Op::Density && b.op == Op::Density) {
      std::vector<std::shared_ptr<const Density>> densities;
      for (const int member : group) densities.push_back(nodes_[member].densities[0]);
      return a.always_double == b.always_double && can_share_kernel(densities, *b.densities[0]);
    }
    return std::all_of(group.begin(), group.end(), [&](int member) {
      const Node& a = nodes_[member];
      if (a.op != b.op || a.always_double != b.always_double) return false;
      if (a.op == Op::Spline) return a.inputs == b.inputs && a.derivative != b.derivative;
      if (a.op != Op::Aggregate || a.by_element != b.by_element ||
          a.terms.size() != b.terms.size() || a.result == b.result || a.result == Slot::Center ||
          b.result == Slot::Center)
        return false;
      for (const Slot slot : {Slot::Center, Slot::Radial, Slot::Angular, Slot::Feature}) {
        const Node &x = in_slot(member, slot), &y = in_slot(candidate, slot);
        const bool both_read = slot != a.result && slot != b.result;
        if (both_read ? &x != &y : x.rows != y.rows || b.operand(slot) == member) return false;
      }
      return std::equal(a.terms.begin(), a.terms.end(), b.terms.begin(),
                        [](const Term& s, const Term& t) { return s.index == t.index; });
    });
  }

  const Node& in_slot(int aggregate, Slot slot) const {
    const int operand = nodes_[aggregate].operand(slot);
    return nodes_[operand < 0 ? aggregate : operand];
  }

  void plan_node(int number) {
    const Node& node = nodes_[number];
    const auto input = [&](int k) { return buffer(node.inputs[k]); };
    Accumulator& sum = destination(number);
    const Buffer& out = sum.buffer;
    switch (node.op) {
      case Op::Add:
        for (const int term : node.inputs) {
          if (usage_[term].sum >= 0) continue;
          std::vector<Term> identity;
          for (int row = 0; row < node.rows; ++row) identity.push_back({{row, row, 0}, 1.0});
          emit(sparse_step(weights_, identity, buffer(term), std::nullopt, sum));
        }
        break;
      case Op::Mix:
        emit(sparse_step(weights_, node.terms, input(0), std::nullopt, sum));
        break;
      case Op::Couple:
        emit(sparse_step(weights_, node.terms, input(0), input(1), sum));
        break;
      case Op::Linear:
        emit(linear_step(weights_, node, nodes_[node.inputs[1]], input(0), sum));
        break;
      case Op::Zero:
        break;
      case Op::DensityGradient: {
        std::vector<DensityOf> adjoints;
        for (size_t k = 0; k < node.inputs.size(); ++k)
          adjoints.push_back({node.densities[k].get(), input(k)});
        return emit(density_gradient_step(weights_, program_, adjoints, out));
      }
      case Op::BondVectors:
        return emit(bond_vectors_step(out));
      case Op::EnergyWeights:
        return emit(energy_weights_step(out));
      case Op::BondAdjoint:
        return emit(bond_adjoint_step(out));
      case Op::KeyedSum:
        return emit(keyed_sum_step(node, program_.element_count(), input(0),
                                   gradient_offset(node, input(0))));
      case Op::OuterSum:
        return emit(outer_sum_step(weights_, node, nodes_[node.inputs[2]], input(0), input(1),
                                   gradient_offset(node, input(1))));
      case Op::Lookup:
        return emit(
            lookup_step(weights_, node, nodes_[node.inputs[0]], program_.element_count(), out));
      case Op::Cast:
        return emit(window_step(0, 0, node.channels, input(0), out));
      case Op::Window:
        return emit(window_step(node.source, node.target, node.count, input(0), out));
      case Op::Function:
        return emit(function_step(weights_, node, input(0), out));
      case Op::Harmonics:
        return emit(harmonics_step(weights_, node, input(0), out));
      case Op::HarmonicSum:
        return emit(harmonic_sum_step(weights_, node, input(0), input(1), out));
      case Op::Chebyshev:
        return emit(chebyshev_step(input(0), out));
      default:
        throw std::logic_error("this primitive is planned elsewhere");
    }
    if (usage_[number].sum < 0) zero_the_rest(sum);
  }

  void plan_densities(const std::vector<int>& group) {
    std::vector<DensityOf> sums;
    for (const int member : group)
      sums.push_back({nodes_[member].densities[0].get(), destination(member).buffer});
    emit(density_step(weights_, program_, sums));
  }

  void plan_splines(const std::vector<int>& group) {
    std::optional<Buffer> by_derivative[2];
    for (const int member : group)
      by_derivative[nodes_[member].derivative[0]] = destination(member).buffer;
    const auto& inputs = nodes_[group[0]].inputs;
    emit(spline_step(weights_, nodes_[inputs[1]], program_.element_count(), buffer(inputs[0]),
                     by_derivative[0], by_derivative[1]));
  }

  void plan_aggregates(const std::vector<int>& group) {
    const Node& node = nodes_[group[0]];
    std::map<Slot, int> read, written;
    for (const int member : group) {
      written[nodes_[member].result] = member;
      for (const Slot slot : {Slot::Center, Slot::Radial, Slot::Angular, Slot::Feature})
        if (slot != nodes_[member].result) read[slot] = nodes_[member].operand(slot);
    }

    // The kernel forms all adjoints at once. What only an unwanted one needs gets a spare buffer.
    const auto spare = [&](Slot slot) {
      Accumulator& zeros = allocate(--last_spare_, in_slot(group[0], slot));
      zero_the_rest(zeros);
      return zeros.buffer;
    };
    const auto operand = [&](Slot slot) {
      return read.count(slot) ? buffer(read[slot]) : spare(slot);
    };
    const auto adjoint = [&](Slot slot) {
      if (!written.count(slot)) return spare(slot);
      Accumulator& sum = destination(written[slot]);
      zero_the_rest(sum);
      return sum.buffer;
    };

    int scattered = -1;
    if (written.count(Slot::Feature)) {
      scattered = add_stored(written[Slot::Feature]);
      plan_.stages.back().scattered.push_back(scattered);
    }
    Features features{scattered, nullptr, in_slot(group[0], Slot::Feature).rows};
    if (read.count(Slot::Feature) && nodes_[read[Slot::Feature]].domain == Domain::Weight)
      features.constant = &nodes_[read[Slot::Feature]];
    else if (read.count(Slot::Feature))
      features.stored = stored_.at(read[Slot::Feature]);

    const bool forward = node.result == Slot::Center;
    const AggregateBuffers buffers{forward ? destination(group[0]).buffer : operand(Slot::Center),
                                   operand(Slot::Radial), operand(Slot::Angular), features};
    if (forward) return emit(aggregate_step(weights_, node, buffers));
    if (group.size() == 1 && node.result == Slot::Radial)  // as in the last pass of a fit
      return emit(radial_adjoint_step(weights_, node, buffers, adjoint(Slot::Radial)));
    label("Adjoints", node);
    const Buffer d_radial = adjoint(Slot::Radial), d_angular = adjoint(Slot::Angular);
    emit(aggregate_adjoints_step(weights_, node, buffers, d_radial, d_angular, scattered));
  }

  // Where a thread adds up this gradient by an operand, whose rows are as wide as those of `like`.
  size_t gradient_offset(const Node& sum, const Buffer& like) {
    const Node& operand = nodes_[sum.inputs.back()];
    for (const WeightGradient& part : plan_.weight_gradients)
      if (part.operand == operand.operand_number && part.is_double == like.is_double)
        return part.offset;
    const size_t offset = plan_.weight_gradient_bytes, channels = like.channels, width = like.width;
    const size_t rows = operand.value->values.size() / channels;
    plan_.weight_gradients.push_back(
        {operand.operand_number, like.is_double, offset, rows, channels, width});
    plan_.weight_gradient_bytes += (rows * width * like.number_size() + 63) / 64 * 64;
    return offset;
  }

  // ---- values that outlive their stage

  int add_stored(int number) {
    const Buffer shape = layout(nodes_[number]);
    const auto [entry, is_new] = stored_.emplace(number, static_cast<int>(plan_.stored.size()));
    if (is_new)
      plan_.stored.push_back({number, shape.number_size() * shape.rows * shape.width, shape.rows,
                              shape.channels, shape.is_double, usage_[number].is_adjoint});
    const int array = entry->second;
    if (usage_[number].gathered) plan_.stages.back().gathered.push_back(array);
    return array;
  }

  void store_if_kept(int number) {
    if (!usage_[number].stored || nodes_[number].scatters()) return;
    begin_phase(false);
    label("Store", nodes_[number]);
    emit(store_step(buffer(number), add_stored(number)));
  }

  void load_inputs(int number) {
    const Node& node = nodes_[number];
    for (size_t k = 0; k < node.inputs.size(); ++k) {
      const int input = node.inputs[k];
      if (nodes_[input].domain != Domain::Atom || usage_[input].stage == usage_[number].stage ||
          gathers(node, k) || live_.count(input))
        continue;
      begin_phase(false);
      label("Load", nodes_[input]);
      emit(load_step(stored_.at(input), allocate(input, nodes_[input]).buffer));
    }
  }

  // ---- scratch memory

  Buffer layout(const Node& node) const {
    const bool is_double = weights_.is_double(node);
    const int width =
        is_double ? weights_.width<double>(node.channels) : weights_.width<float>(node.channels);
    // An odd number of cache lines from row to row spreads a column over all sets of the cache.
    const int line = is_double ? 8 : 16;
    const int items = node.domain == Domain::Atom ? plan_.block_atoms : kChunkBonds;
    const int stride = ((items * width + line - 1) / line | 1) * line;
    return {node.domain, 0, node.rows, node.channels, width, stride, is_double};
  }

  Accumulator& allocate(int key, const Node& like) {
    Buffer buffer = layout(like);
    buffer.offset = arenas_[static_cast<int>(like.domain)].take(buffer.size());
    if (arenas_[0].peak() + arenas_[1].peak() > kMaxScratchMiB << 20)
      beyond_limit(kMaxScratchMiB, "MiB of scratch memory for each thread");
    if (live_.size() == kMaxLiveValues) beyond_limit(kMaxLiveValues, "values at a time");
    return live_[key] = {buffer, std::vector<bool>(buffer.rows)};
  }

  Accumulator& destination(int number) {
    const int owner = usage_[number].sum >= 0 ? usage_[number].sum : number;
    return live_.count(owner) ? live_[owner] : allocate(owner, nodes_[owner]);
  }

  const Buffer& buffer(int number) const { return live_.at(number).buffer; }

  void release(Domain domain, int position) {
    for (auto entry = live_.begin(); entry != live_.end();) {
      const int key = entry->first;
      const int needed_until = key < 0 ? 0
                               : usage_[key].is_gradient_term
                                   ? INT32_MAX
                                   : std::max(usage_[key].position, usage_[key].last_reader);
      if (entry->second.buffer.domain == domain && needed_until <= position) {
        arenas_[static_cast<int>(domain)].release(entry->second.buffer.offset);
        entry = live_.erase(entry);
      } else {
        ++entry;
      }
    }
  }

  // ---- steps

  Phase& phase() { return plan_.stages.back().phases.back(); }

  void emit(Step step) {
    phase().steps.push_back(std::move(step));
    phase().labels.push_back(label_);
  }

  void label(const std::string& what, const Node& node) {
    label_ = (node.on_bonds() ? "bonds: " : "atoms: ") + what + " [" + std::to_string(node.rows) +
             ", " + std::to_string(node.channels) + "]";
    if (node.terms.size() > 1) label_ += " of " + std::to_string(node.terms.size()) + " terms";
  }

  void begin_phase(bool on_bonds) {
    auto& phases = plan_.stages.back().phases;
    if (on_bonds || phases.empty() || phases.back().on_bonds)
      phases.push_back({on_bonds, {}, {}, {}});
  }

  void zero_the_rest(Accumulator& sum) {
    std::vector<int> rows;
    for (int row = 0; row < sum.buffer.rows; ++row)
      if (sum.claim(row)) rows.push_back(row);
    if (!rows.empty()) emit(zero_step(sum.buffer, rows));
  }

  const Program& program_;
  const std::vector<Node>& nodes_;
  WeightStore& weights_;
  int output_;
  std::vector<Usage> usage_;
  Plan plan_;
  std::array<Arena, 2> arenas_;
  std::map<int, Accumulator> live_;  // by node; spare buffers have negative keys
  std::map<int, int> stored_;        // node → stored array
  int last_spare_ = 0;
  std::string label_;
};

}  // namespace

size_t Plan::stored_bytes() const {
  size_t bytes = 0;
  for (const StoredArray& array : stored) bytes += array.atom_bytes;
  return bytes;
}

size_t Plan::exchanged_bytes() const {
  size_t bytes = 0;
  for (const Stage& stage : stages)
    for (const auto* arrays : {&stage.scattered, &stage.gathered})
      for (const int array : *arrays) bytes += stored[array].atom_bytes;
  return bytes;
}

Plan make_plan(const Program& program, WeightStore& weights, int output, bool with_gradient,
               int block_atoms, const Plan* like) {
  return Planner(program, weights, output, with_gradient, block_atoms, like).plan();
}

}  // namespace grace
