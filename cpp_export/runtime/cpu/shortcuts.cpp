#include "shortcuts.h"

#include <algorithm>
#include <cmath>

#include "usage.h"

namespace grace {
namespace {

// The kernel for a density's gradient takes the direction vector / sqrt(|vector|² + epsilon) to be
// of unit length. It is used only for bonds so long that this is true to within this much.
constexpr double kUnitTolerance = 1e-9;

// Only a function that ends within this fraction of the cutoff is likely to have no bond in range.
constexpr double kShortRange = 0.6;

// Storing one number and loading it again takes about as long as this many multiply-adds.
constexpr double kStoragePrice = 64;

// ---- zeros

bool is_zero(const Node& node) { return node.op == Op::Zero; }

void make_zero(Node& node) {
  node.op = Op::Zero;
  node.inputs.clear();
  node.terms.clear();
}

// Whether the node is zero as soon as one of its inputs is.
bool is_product(const Node& node) {
  if (node.op == Op::Function) return node.function == FunctionKind::Affine && node.b == 0;
  if (node.op == Op::Aggregate) return !node.scatters();  // other ranks wait for that one
  return node.op == Op::Cast || node.op == Op::Window || node.op == Op::Mix ||
         node.op == Op::Couple || node.op == Op::Linear;
}

// Carries the zeros through all values of bonds, as far as the sums over neighbours.
void spread_zeros(Program& program) {
  std::vector<Node>& nodes = program.nodes;
  const auto is_zero_input = [&](int input) { return is_zero(nodes[input]); };
  for (Node& node : nodes) {
    if (!node.on_bonds()) continue;
    std::vector<int>& inputs = node.inputs;
    if (node.op == Op::Add)
      inputs.erase(std::remove_if(inputs.begin(), inputs.end(), is_zero_input), inputs.end());
    if (node.op == Op::Add
            ? inputs.empty()
            : is_product(node) && std::any_of(inputs.begin(), inputs.end(), is_zero_input))
      make_zero(node);
  }
  std::vector<int>& terms = program.gradient_terms;
  terms.erase(std::remove_if(terms.begin(), terms.end(), is_zero_input), terms.end());

  // A sum that has become zero is no longer work on bonds, so it gets a phase of its own.
  for (auto& phases : program.stages) {
    for (size_t k = 0; k < phases.size(); ++k) {
      std::vector<int>& members = phases[k];
      const auto others = std::stable_partition(
          members.begin(), members.end(), [&](int member) { return nodes[member].on_bonds(); });
      if (others == members.begin() || others == members.end()) continue;
      std::vector<int> on_atoms(others, members.end());
      members.erase(others, members.end());
      phases.insert(phases.begin() + ++k, std::move(on_atoms));
    }
  }
}

// ---- densities

// Whether the adjoints of all sums are those of the energy's gradient, and of no higher derivative.
bool has_only_first_derivatives(const Program& program) {
  std::vector<bool> is_adjoint;
  for (const Node& node : program.nodes) {
    bool own = node.op == Op::EnergyWeights;
    for (const int input : node.inputs) own |= is_adjoint[input];
    is_adjoint.push_back(own);
    if (node.op == Op::BondAdjoint ||
        (node.op == Op::Aggregate && own != (node.result != Slot::Center)))
      return false;
  }
  return true;
}

bool divide_into_parts(const std::vector<Term>& terms, const std::vector<int>& harmonics,
                       std::vector<Density::Part>& parts) {
  for (size_t k = 0; k < terms.size(); ++k) {
    const int radial = terms[k].index[0], harmonic = harmonics[terms[k].index[1]],
              feature = terms[k].index[2];
    if (harmonic >= kDensityRows) return false;
    const int l = static_cast<int>(std::sqrt(harmonic));
    auto part = std::find_if(parts.begin(), parts.end(), [&](const Density::Part& x) {
      return x.feature == feature && x.center[harmonic] < 0 &&
             (x.radial[l] < 0 || x.radial[l] == radial);
    });
    if (part == parts.end()) {
      if (parts.size() == kMostDensityParts) return false;
      part = parts.insert(parts.end(), {feature, 0, {}, {}});
      part->radial.fill(-1);
      part->center.fill(-1);
    }
    part->lmax = std::max(part->lmax, l);
    part->radial[l] = radial;
    part->center[harmonic] = static_cast<int>(k);
  }
  return !parts.empty();
}

bool same_terms(const Node& a, const Node& b) {
  return std::equal(
      a.terms.begin(), a.terms.end(), b.terms.begin(), b.terms.end(),
      [](const Term& s, const Term& t) { return s.index == t.index && s.factor == t.factor; });
}

class DensityFuser {
 public:
  DensityFuser(Program& program, LoadBudget& budget)
      : program_(program), nodes_(program.nodes), budget_(budget), lengths_(program, budget) {}

  // Puts the new nodes at the start of the phase, so that those which can share a kernel are
  // adjacent.
  void fuse(std::vector<int>& members) {
    std::vector<int> aggregates, fused;
    std::copy_if(members.begin(), members.end(), std::back_inserter(aggregates),
                 [&](int member) { return nodes_[member].op == Op::Aggregate; });
    if (aggregates.size() > 64) return;  // no real model has so many, and pairing them is quadratic
    for (const int member : aggregates) {
      if (nodes_[member].op != Op::Aggregate) continue;
      if (nodes_[member].result == Slot::Center && fuse_sum(nodes_[member]))
        fused.push_back(member);
      if (nodes_[member].result == Slot::Angular) fuse_adjoints(member, aggregates, fused);
    }
    for (const int member : members)
      if (nodes_[member].op != Op::Density) fused.push_back(member);
    members = fused;
  }

  double largest_epsilon = -1;

 private:
  std::shared_ptr<const Density> recognise(const Node& sum, int radial, int angular) {
    const Node& spline = nodes_[radial];
    const int features = sum.operand(Slot::Feature);
    if (spline.op != Op::Spline || spline.derivative[0] || spline.channels == 1 ||
        nodes_[features].op != Op::Constant)
      return nullptr;
    const std::optional<TableArgument> argument = lengths_.table_argument(spline.inputs[0]);
    if (!argument) return nullptr;
    Density density{*argument, spline.inputs[1], features, {}};
    const std::vector<int> harmonics = lengths_.harmonic_rows(angular, argument->scale.epsilon);
    if (harmonics.empty() || !divide_into_parts(sum.terms, harmonics, density.parts))
      return nullptr;
    budget_.spend(8 * sizeof(double) * argument->slopes.size() + 8192 * density.parts.size());
    largest_epsilon = std::max(largest_epsilon, argument->scale.epsilon);
    return std::make_shared<Density>(std::move(density));
  }

  bool fuse_sum(Node& sum) {
    const auto density = recognise(sum, sum.operand(Slot::Radial), sum.operand(Slot::Angular));
    if (!density) return false;
    sum.op = Op::Density;
    sum.inputs.clear();
    sum.densities = {density};
    return true;
  }

  // A sum has an adjoint by its harmonics and one by its radial functions. All that follows from
  // these two is the sum's share of the gradient, so one node can give that, and they become zero.
  void fuse_adjoints(int number, const std::vector<int>& aggregates, std::vector<int>& fused) {
    const int adjoint = nodes_[number].operand(Slot::Center);
    std::vector<int> family;
    for (const int other : aggregates) {
      const Node& x = nodes_[other];
      if (x.op == Op::Aggregate && x.operand(Slot::Center) == adjoint &&
          same_terms(x, nodes_[number]) &&
          x.operand(Slot::Feature) == nodes_[number].operand(Slot::Feature))
        family.push_back(other);
    }
    if (family.size() != 2) return;
    Node &by_angular = nodes_[number], &by_radial = nodes_[family[family[0] == number]];
    if (by_radial.result != Slot::Radial) return;
    const auto density =
        recognise(by_angular, by_angular.operand(Slot::Radial), by_radial.operand(Slot::Angular));
    if (!density) return;
    make_zero(by_angular);
    make_zero(by_radial);

    for (const int other : fused) {
      Node& gradient = nodes_[other];
      if (gradient.op == Op::DensityGradient && can_share_kernel(gradient.densities, *density) &&
          nodes_[gradient.inputs[0]].always_double == nodes_[adjoint].always_double) {
        gradient.inputs.push_back(adjoint);
        gradient.densities.push_back(density);
        return;
      }
    }
    Node gradient;
    gradient.op = Op::DensityGradient;
    gradient.domain = Domain::Bond;
    gradient.inputs = {adjoint};
    gradient.rows = 3;
    gradient.channels = 1;
    gradient.always_double = true;
    gradient.densities = {density};
    fused.push_back(static_cast<int>(nodes_.size()));
    program_.gradient_terms.push_back(fused.back());
    nodes_.push_back(std::move(gradient));
  }

  Program& program_;
  std::vector<Node>& nodes_;
  LoadBudget& budget_;
  const LengthAnalysis lengths_;
};

// ---- repeats

// All that decides a node's value, given that equal nodes have equal `originals`.
std::vector<double> signature_of(const Node& x, const std::vector<int>& originals) {
  std::vector<double> key = {double(x.op),
                             double(x.domain),
                             double(x.rows),
                             double(x.channels),
                             double(x.always_double),
                             double(x.key),
                             double(x.result),
                             double(x.function),
                             x.a,
                             x.b,
                             double(x.source),
                             double(x.target),
                             double(x.count),
                             double(x.lmax),
                             double(x.transposed),
                             double(x.inputs.size())};
  key.insert(key.end(), x.derivative.begin(), x.derivative.end());
  for (const int input : x.inputs) key.push_back(originals[input]);
  for (const Term& term : x.terms) {
    key.insert(key.end(), term.index.begin(), term.index.end());
    key.push_back(term.factor);
  }
  return key;
}

}  // namespace

bool can_share_kernel(const std::vector<std::shared_ptr<const Density>>& group,
                      const Density& next) {
  size_t parts = next.parts.size();
  for (const auto& member : group) parts += member->parts.size();
  return parts <= kMostDensityParts && group[0]->argument == next.argument;
}

double fuse_densities(Program& program, LoadBudget& budget) {
  if (!has_only_first_derivatives(program)) return 0;
  DensityFuser fuser(program, budget);
  for (auto& phases : program.stages)
    for (std::vector<int>& members : phases) fuser.fuse(members);
  if (fuser.largest_epsilon < 0) return 0;
  spread_zeros(program);
  return std::max(std::sqrt(fuser.largest_epsilon / kUnitTolerance), 1e-6);
}

std::vector<double> drop_short_range(Program& program, LoadBudget& budget) {
  const LengthAnalysis lengths(program, budget);
  std::vector<double> ends;
  for (Node& node : program.nodes) {
    if (node.op != Op::Function || node.function != FunctionKind::Step) continue;
    const LinearInLength* x = lengths.linear(node.inputs[0]);
    if (!x) continue;
    budget.spend(sizeof(double) * program.cutoffs.size());
    std::vector<double> own(program.cutoffs.size());
    bool is_short = true;
    for (size_t pair = 0; pair < own.size(); ++pair) {
      const double slope = x->slopes[pair % x->slopes.size()],
                   offset = x->offsets[pair % x->offsets.size()];
      own[pair] = std::max(-offset / slope * (1 + 1e-12), ends.empty() ? 0 : ends[pair]);
      is_short &= slope < 0 && own[pair] <= kShortRange * program.cutoffs[pair];
    }
    if (!is_short) continue;
    ends = own;
    make_zero(node);
  }
  if (!ends.empty()) spread_zeros(program);
  return ends;
}

bool store_expensive_repeats(Program& program) {
  std::vector<Node>& nodes = program.nodes;
  std::vector<int> stage_of(nodes.size(), -1), originals(nodes.size());
  for (size_t stage = 0; stage < program.stages.size(); ++stage)
    for (const auto& members : program.stages[stage])
      for (const int member : members) stage_of[member] = static_cast<int>(stage);

  // For each value, the copy in the earliest stage.
  std::map<std::vector<double>, int> known;
  std::map<int, int> earliest;
  for (int number = 0; number < static_cast<int>(nodes.size()); ++number) {
    const Node& node = nodes[number];
    const int original = originals[number] =
        node.op == Op::Constant
            ? number
            : known.emplace(signature_of(node, originals), number).first->second;
    int& first = earliest.emplace(original, number).first->second;
    if (stage_of[number] < stage_of[first]) first = number;
  }

  bool has_changed = false;
  for (int number = 0; number < static_cast<int>(nodes.size()); ++number) {
    Node& node = nodes[number];
    for (size_t k = 0; k < node.inputs.size(); ++k) {
      const int input = node.inputs[k], first = earliest[originals[input]];
      const Node& value = nodes[input];
      if (value.domain != Domain::Atom || value.scatters() || gathers(node, k) || first > number ||
          stage_of[first] < 0 || stage_of[first] >= stage_of[input] ||
          stage_of[input] != stage_of[number])
        continue;
      double work = multiply_adds(program, value);
      for (const int term : value.inputs)
        work += value.op == Op::Add ? multiply_adds(program, nodes[term]) : 0;
      if (work < kStoragePrice * value.rows * value.channels) continue;
      node.inputs[k] = first;
      has_changed = true;
    }
  }
  return has_changed;
}

}  // namespace grace
