// The program of a runtime file: a graph of primitives, and the order in which to run them.
// tensorpotential/program/primitives.py and schedule.py define what they mean.
#pragma once

#include <algorithm>
#include <array>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "file/tensor_file.h"
#include "functions.h"

namespace grace {

enum class Domain { Atom, Bond, Weight };
enum class LookupKey { Nothing, Center, Neighbor, Pair };
enum class Slot { Center, Radial, Angular, Feature };
enum class Op {
  Constant,
  BondVectors,
  Lookup,
  Add,
  Cast,
  Function,
  Window,
  Mix,
  Couple,
  Linear,
  Aggregate,
  Harmonics,
  Chebyshev,
  Spline,
  EnergyWeights,
  BondAdjoint,  // these three occur only in the program of a fit
  KeyedSum,
  OuterSum,

  // No file has these. Only the CPU engine's rewriting makes them.
  HarmonicSum,  // a Couple with the harmonics of its second input
  Zero,
  Density,          // see cpu/shortcuts.h
  DensityGradient,  // its inputs are the adjoints of densities
};

// What a program is for. A file that a user brings is always for inference.
enum class Purpose { Inference, Fit };

const char* name_of(Op op);

// One term of a sparse form: up to three row indices, and a factor.
struct Term {
  std::array<int32_t, 3> index;
  double factor;
};

struct Density;

// One value of the program, and the primitive that computes it.
struct Node {
  Op op;
  Domain domain;
  std::vector<int> inputs;
  int rows = 0, channels = 0;  // of a constant: its last two axes
  bool always_double = false;

  // Settings; each op uses a few.
  std::shared_ptr<const Tensor<double>> value;  // shared, so that a copy of a program is cheap
  std::vector<Term> terms;  // of an aggregate: its rows (radial, angular, feature)
  LookupKey key = LookupKey::Nothing;
  Slot result = Slot::Center;
  FunctionKind function = FunctionKind::Affine;
  double a = 0, b = 0;
  int source = 0, target = 0, count = 0;
  int lmax = 0;
  std::array<int, 3> derivative{};
  std::vector<std::array<int, 3>> term_derivatives;
  std::vector<std::shared_ptr<const Density>> densities;
  bool transposed = false;
  bool by_element =
      false;  // of an aggregate in a fit: the centre has its rows once for each element
  int operand_number = -1;  // of a constant that a fit changes: its position in Program::operands

  bool on_bonds() const {
    return domain == Domain::Bond || op == Op::Aggregate || op == Op::Density;
  }
  bool is_weight_gradient() const { return op == Op::KeyedSum || op == Op::OuterSum; }
  bool scatters() const { return op == Op::Aggregate && result == Slot::Feature; }

  // The input of an aggregate that fills a slot, or -1 for the slot of its result.
  int operand(Slot slot) const {
    return slot == result ? -1 : inputs[static_cast<int>(slot) - (slot > result)];
  }
};

// The constructor checks the file, so all shapes and indices within and between nodes fit.
struct Program {
  explicit Program(const TensorFile& file, Purpose purpose = Purpose::Inference);

  int element_count() const { return static_cast<int>(elements.size()); }

  double largest_cutoff() const { return *std::max_element(cutoffs.begin(), cutoffs.end()); }

  // Whether a neighbour at this squared distance is within the cutoff of these two species.
  bool is_bond(int32_t center, int32_t neighbor, double square) const {
    const double cutoff = cutoffs[center * elements.size() + neighbor];
    return square < cutoff * cutoff;
  }

  // The most bonds in a row by which one atom affects the energy of another.
  int layer_count() const;

  // Keeps only these elements, in this order. Throws if one is unknown or repeated.
  void select_elements(const std::vector<std::string>& symbols);

  std::vector<std::string> elements;
  std::vector<double> cutoffs;               // [centre][neighbour]
  std::vector<double> shortest_in_training;  // the same shape; zeros if the file has no record
  bool prefers_double;
  std::vector<Node> nodes;
  std::vector<std::vector<std::vector<int>>> stages;  // [stage][phase][k] is a node
  int energy;
  std::vector<int> gradient_terms;  // their sum is dE/d(bond vector)
  std::map<std::string, int> further_outputs;

  // Only for a fit.
  std::vector<int> operands;  // the constants that depend on the trained weights
  int stages_before_loss = 0;
};

// Throws unless the node fits its inputs.
void check_node(const Program& program, const Node& node);

// A rough measure of the time that a checked node takes for an atom with 100 neighbours.
double multiply_adds(const Program& program, const Node& node);

}  // namespace grace
