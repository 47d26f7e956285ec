// One thread's share of an evaluation: its atoms, its scratch memory and its partial sums.
#pragma once

#include <limits>
#include <vector>

#include "aligned_bytes.h"
#include "model.h"
#include "profile.h"
#include "system.h"

namespace grace {

// All bonds of a structure, grouped by centre, for callers who ask for them.
struct BondRecord {
  std::vector<size_t> starts;  // by atom
  std::vector<int32_t> centers, neighbors;
  std::vector<double> vectors, gradients;
};

// An atom's sums over bonds are its force, its virial and its flux virial, which end here.
constexpr int kForceEnd = 3, kVirialEnd = 9, kFluxEnd = 18;

// What all workers share during one evaluation.
struct Job {
  const Model& model;
  const Plan& plan;
  const System& system;
  std::byte* const* stored;
  int sums_per_atom;  // 0, or up to which of the ends above they are wanted
  BondRecord* record;
  Interruption& interruption;
  const double* weights = system.weights();
  int moment_axis = -1;  // from 0 on, this is a pass of Workspace::run_moment_passes

  bool is_bond(int32_t center, int32_t neighbor, double square) const {
    return model.is_bond(system.species[center], system.species[neighbor], square);
  }
};

struct ShortestBond {
  double square = std::numeric_limits<double>::infinity();
  int32_t center = 0, neighbor = 0;
};

// The bond that is shortest in relation to the training data, if it is well below them.
struct UnseenBond {
  static constexpr double kWellBelow = 0.85;  // as in tensorpotential/calculator/short_bonds.py

  double ratio = kWellBelow;
  grace_short_bond bond{};
};

// Other atoms get contributions from this worker's bonds. Each such atom has a slot in the
// worker's own sums, and these are added in a fixed order: no locks, and the same bits every time.
class alignas(64) Worker {
 public:
  void begin(const Job& job, const int32_t* atoms, size_t count);
  void run(const Job& job, const Stage& stage);

  // Makes the moments along this axis the start of the partial sums.
  void begin_moment_pass(int axis);

  // Or -1.
  int32_t slot_of(int32_t atom) const { return slots_[atom]; }
  const double* force_sums() const { return force_sums_.as<double>(); }
  const std::byte* partial_sums(int stored) const { return partial_sums_[stored].data(); }

  std::array<double, 6> virial;
  ShortestBond shortest;
  UnseenBond unseen;

 private:
  void run_steps(const Phase& phase, const Frame& frame);
  int32_t claim_slot(int32_t atom);
  void gather_bonds(const Job& job, const int32_t* atoms, int count);
  void find_unseen_bond(const Job& job, const int32_t* atoms, int count);
  void run_bond_phase(const Job& job, const Phase& phase, Frame frame);
  void add_forces(const Job& job, const Frame& frame, const Buffer& gradient, size_t bonds_before);
  void add_moments(const Job& job, const Frame& frame, const Buffer& gradient);

  Profile profile_;
  std::vector<int32_t> atoms_, slots_;
  int32_t slot_count_ = 0;
  std::array<AlignedBytes, 2> scratch_;
  AlignedBytes force_sums_, spare_;
  std::vector<AlignedBytes> partial_sums_, moment_sums_;

  // The bonds of the current block.
  std::array<size_t, kBlockAtoms + 1> bond_starts_;
  std::vector<int32_t> neighbors_, neighbor_species_, neighbor_slots_;
  std::vector<double> vectors_;
};

}  // namespace grace
