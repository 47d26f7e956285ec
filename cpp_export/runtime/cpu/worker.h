// One thread's share of an evaluation: its atoms, its scratch memory and its partial sums.
#pragma once

#include <limits>
#include <vector>

#include "aligned_bytes.h"
#include "engine.h"
#include "plan.h"
#include "profile.h"

namespace grace {

// Each atom has a row of sums over its bonds: its force, then its virial, then its flux virial.
// These are the positions at which the three end.
constexpr int kForceEnd = 3, kVirialEnd = 9, kFluxEnd = 18;

// What all workers share during one evaluation.
struct Job {
  const Program& program;
  const Plan& plan;
  const System& system;
  std::byte* const* stored;
  int sums_per_atom;  // one of the three ends above, or 0 if only energies are wanted
  BondRecord* record;
  Interruption& interruption;
  double longest_training_distance;  // the largest entry of Program::shortest_in_training
  const double* weights = system.weights();
  const LossSlopes* loss = nullptr;
  int moment_axis = -1;  // from 0 on, this is a pass of Runner::run_moment_passes

  bool is_bond(int32_t center, int32_t neighbor, double square) const {
    return program.is_bond(system.species[center], system.species[neighbor], square);
  }
};

struct ShortestBond {
  double square = std::numeric_limits<double>::infinity();
  int32_t center = 0, neighbor = 0;
};

// The bond that is shortest in relation to the training data, if it is well below them.
struct UnseenBond {
  double ratio = kUnseenBelow;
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

  // The atom's position in this worker's sums, or -1 if none of the worker's bonds touches it.
  int32_t slot_of(int32_t atom) const { return slots_[atom]; }
  const double* force_sums() const { return force_sums_.as<double>(); }
  const std::byte* partial_sums(int stored) const { return partial_sums_[stored].data(); }

  std::array<double, 6> virial;
  ShortestBond shortest;
  UnseenBond unseen;
  AlignedBytes weight_gradients;  // of a fit; they add up from one evaluation to the next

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
