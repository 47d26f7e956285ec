// Runs a plan on all threads: it hands out the parcels of atoms for each stage, and adds up what
// the workers have found.
#pragma once

#include <vector>

#include "order.h"
#include "thread_pool.h"
#include "worker.h"

namespace grace {

class Runner {
 public:
  // With `fixed_shares`, each worker gets one parcel. A fit needs that, since its workers keep sums
  // of their own from one call to the next.
  Runner(const Program& program, ThreadPool& pool, bool fixed_shares = false);

  // Starts on a system. The result refers to the arguments, and is valid until the next begin().
  // The plan's stored arrays are the runner's own, unless `stored` has room for them.
  Job begin(const System& system, const Plans& plans, int sums_per_atom, BondRecord* record,
            std::byte* const* stored = nullptr);

  // For energies alone, a stage can also run on some centres only. Then there is no begin(), no
  // exchange with ghosts, and nothing to collect.
  Job job_for(const System& system, const Plans& plans, std::byte* const* stored);
  void run_stage_on(const Job& job, size_t stage, const std::vector<int32_t>& centers);

  // Runs the stages from `first` up to, but without, `last`.
  void run_stages(const Job& job, size_t first, size_t last);
  void run_moment_passes(Job job);

  // These follow the stages. They throw if atoms coincide or a result overflows.
  void collect_results(const Job& job, grace_results& results);
  void collect_output(const Job& job, double* values);

  bool find_short_bond(grace_short_bond& bond) const;
  const std::vector<Worker>& workers() const { return workers_; }

 private:
  void run_stage(const Job& job, size_t stage);
  void add_up(const Job& job, const Stage& stage, const ParcelSums& sums);
  void start_sums(const Job& job, const Stage& stage);
  void finish_sums(const Job& job, const Stage& stage);
  void fill(std::byte* to, const std::byte* from, size_t bytes);
  void record_bonds(const Job& job);
  void collect_energies(const Job& job, grace_results& results);
  void collect_forces(const System& system, int sums_per_atom, grace_results& results);
  double check_distances() const;
  Interruption& interruption() { return *pool_.interruption(); }

  const Program& program_;
  const double cutoff_, longest_training_distance_;
  ThreadPool& pool_;
  const bool has_fixed_shares_;
  std::vector<Worker> workers_;
  CenterOrder order_;
  ParcelQueue queue_;
  Profile profile_;

  // The totals over all parcels.
  AlignedBytes force_sums_;
  std::vector<AlignedBytes> moments_;
  std::array<double, 6> virial_;
  ShortestBond shortest_;
  UnseenBond unseen_;

  std::vector<AlignedBytes> stored_;
  std::vector<std::byte*> stored_data_;
};

}  // namespace grace
