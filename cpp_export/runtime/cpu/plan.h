// A plan is a program made ready to run on a CPU: a list of steps, with the kernels chosen, the
// weights packed, and the scratch memory laid out.
#pragma once

#include <array>
#include <functional>
#include <string>
#include <vector>

#include "aligned_bytes.h"
#include "kernels/kernels.h"
#include "program/program.h"

namespace grace {

// The derivatives of a fit's loss by the results of the forward pass.
struct LossSlopes {
  const double* by_forces;   // [atom][3]
  const double* by_strains;  // [atom][3][3]: by the slope in strain of the atom's structure
};

// What a step works on: a block of atoms and, in a bond phase, some bonds of one of them.
struct Frame {
  std::array<std::byte*, 2> scratch;  // by domain
  std::byte* const* stored;           // arrays over all atoms
  std::byte* const* partial_sums;     // the parcel's share of scattered arrays, by slot
  std::byte* const* moment_sums;  // [3 * array + axis], like partial_sums; null without a heat flux
  AlignedBytes* spare;            // for a step's own use
  int items;                      // atoms, or in a bond phase bonds

  const int32_t* atoms;
  const int32_t* species;
  const double* weights;  // of all atoms' energies, or null

  const LossSlopes* loss;       // in the backward pass of a fit
  std::byte* weight_gradients;  // this thread's sums, as Plan::weight_gradients lays them out

  int center;  // position in the block
  bool first_chunk;
  const int32_t* neighbors;
  const int32_t* neighbor_species;
  const int32_t* neighbor_slots;
  const double* vectors[3];  // [axis][bond], followed by kBondPadding numbers that may be read
};

// Where a value lies in scratch memory; kernels.h describes the layout.
struct Buffer {
  Domain domain;
  size_t offset;  // in bytes
  int rows, channels, width, stride;
  bool is_double;

  size_t number_size() const { return is_double ? sizeof(double) : sizeof(float); }
  size_t size() const { return number_size() * rows * stride; }

  template <class T>
  T* in(const Frame& frame) const {
    return reinterpret_cast<T*>(frame.scratch[static_cast<int>(domain)] + offset);
  }
};

// The call of one kernel.
using Step = std::function<void(const Frame&)>;

// Consecutive steps that work either on the atoms of a block, or on the bonds of one of its atoms.
struct Phase {
  bool on_bonds;
  std::vector<Step> steps;
  std::vector<std::string> labels;     // of the steps, for the profile
  std::vector<Buffer> bond_gradients;  // terms of dE/d(bond vector), ready after the steps
};

// A value that is kept for all atoms, as [atom][row][width].
struct StoredArray {
  int node;
  size_t atom_bytes;
  int rows, channels;
  bool is_double;
  bool is_adjoint;  // it belongs to the backward pass, and is linear in the energies' weights
};

// One visit to every block of atoms. Neighbours can read its results only in a later stage.
struct Stage {
  size_t number;  // in the program
  bool has_gradient = false;
  std::vector<Phase> phases;
  std::vector<int> scattered;  // stored arrays that are the sum of the parcels' partial sums
  std::vector<int> gathered;   // stored arrays that later stages read at neighbours
};

// Where a thread sums the gradient of a fit by one operand, as [row][width].
struct WeightGradient {
  int operand;
  bool is_double;
  size_t offset;  // in bytes
  size_t rows, channels, width;
};

struct Plan {
  // The bytes for one atom, summed over all stages.
  size_t stored_bytes() const;
  size_t exchanged_bytes() const;

  std::vector<Stage> stages;
  std::vector<StoredArray> stored;
  int output;  // one of the stored arrays
  int block_atoms;
  std::array<size_t, 2> scratch_bytes;

  // Only for a fit.
  size_t stages_before_loss = 0;
  std::vector<WeightGradient> weight_gradients;
  size_t weight_gradient_bytes = 0;
};

class WeightStore;

// Runs only what this output needs, or the energy's gradient too. Throws if the schedule is
// impossible. If `like` is the plan of a variant of the program, the new one stores the same
// arrays.
Plan make_plan(const Program& program, WeightStore& weights, int output, bool with_gradient,
               int block_atoms, const Plan* like = nullptr);

}  // namespace grace
