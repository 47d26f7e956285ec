// One thread's part in an evaluation: it takes parcels of atoms through a stage, a block at a time.
#pragma once

#include <vector>

#include "profile.h"
#include "sums.h"
#include "variants.h"

namespace grace {

// Each atom has a row of sums over its bonds: its force, then its virial, then its flux virial.
// These are the positions at which the three end.
constexpr int kForceEnd = 3, kVirialEnd = 9, kFluxEnd = 18;

// What all workers share during one evaluation.
struct Job {
  const Program& program;
  const Plans& plans;
  const System& system;
  std::byte* const* stored;
  int sums_per_atom;  // one of the three ends above, or 0 if only energies are wanted
  BondRecord* record;
  Interruption& interruption;
  double longest_training_distance;  // the largest entry of Program::shortest_in_training
  const Plan& plan = plans.plain;
  const double* weights = system.weights();
  const LossSlopes* loss = nullptr;
  Contact* contacts = nullptr;  // [atom]; if it is set, the first stage fills it in
  int moment_axis = -1;         // from 0 on, this is a pass of Runner::run_moment_passes

  bool is_bond(int32_t center, int32_t neighbor, double square) const {
    return program.is_bond(system.species[center], system.species[neighbor], square);
  }
  bool sends_moments() const { return sums_per_atom == kFluxEnd && moment_axis < 0; }
};

class alignas(64) Worker {
 public:
  // Takes these atoms through one stage. What they add to any atom goes into `sums`.
  void run(const Job& job, size_t stage, const int32_t* atoms, size_t count, ParcelSums& sums);

  AlignedBytes weight_gradients;  // of a fit; they add up from one evaluation to the next

 private:
  void run_block(const Job& job, size_t stage, const int32_t* atoms, int count);
  void run_steps(const Phase& phase, const Frame& frame);
  ShortestBond gather_bonds(const Job& job, const int32_t* atoms, int count);
  void claim_slots(const Job& job, const Stage& stage, const int32_t* atoms, int count);
  void find_unseen_bond(const Job& job, int32_t atom, int place, UnseenBond& unseen) const;
  void note_contact(const Job& job, int32_t atom, int place) const;
  const Plan& choose_plan(const Job& job, const int32_t* atoms, int count, double shortest) const;
  void run_bond_phase(const Job& job, const Phase& phase, Frame frame);
  void add_forces(const Job& job, const Frame& frame, const Buffer& gradient, size_t bonds_before);
  void add_moments(const Job& job, const Frame& frame, const Buffer& gradient);

  Vec3 vector_of(size_t bond) const {
    return {vectors_[0][bond], vectors_[1][bond], vectors_[2][bond]};
  }

  Profile profile_;
  std::array<AlignedBytes, 2> scratch_;
  AlignedBytes spare_;

  ParcelSums* sums_ = nullptr;
  std::vector<int32_t> slots_;  // of each atom in `sums_`; -1 for the others, and between parcels
  std::vector<std::byte*> scattered_, moments_;

  // The bonds of the current block.
  std::array<size_t, kMostBlockAtoms + 1> bond_starts_;
  std::vector<int32_t> neighbors_, neighbor_species_, neighbor_slots_;
  std::array<std::vector<double>, 3> vectors_;
};

}  // namespace grace
