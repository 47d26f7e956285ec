// Runs a plan on all threads: it divides the atoms among the workers, takes them through the
// stages, and adds up what they have found.
#pragma once

#include <vector>

#include "thread_pool.h"
#include "worker.h"

namespace grace {

class Runner {
 public:
  Runner(const Program& program, ThreadPool& pool);

  // Starts on a system. The result refers to the arguments, and is valid until the next begin().
  Job begin(const System& system, const Plan& plan, int sums_per_atom, BondRecord* record);

  // Runs the stages from `first` up to, but without, `last`.
  void run_stages(const Job& job, size_t first, size_t last);
  void run_moment_passes(Job job);

  // These follow the stages. They throw if atoms coincide or a result overflows.
  void collect_results(const Job& job, grace_results& results);
  void collect_output(const Job& job, double* values);

  bool find_short_bond(grace_short_bond& bond) const;
  const std::vector<Worker>& workers() const { return workers_; }

 private:
  void sort_centers(const System& system);
  void add_scattered(const Job& job, const Stage& stage);
  void record_bonds(const Job& job);
  void collect_energies(const System& system, const Plan& plan, grace_results& results);
  void collect_forces(const System& system, int sums_per_atom, grace_results& results);
  double check_distances() const;
  Interruption& interruption() { return *pool_.interruption(); }

  template <class T>
  void add_partial_sums(const Job& job, int array);

  // Calls task(thread, first, last) with equal shares of the numbers below `count`.
  template <class Task>
  void share_out(size_t count, Task task);

  const Program& program_;
  const double cutoff_, longest_training_distance_;
  ThreadPool& pool_;
  std::vector<Worker> workers_;
  int active_workers_ = 0;
  std::vector<uint64_t> sort_keys_;
  std::vector<int32_t> order_;  // the centres
  std::vector<AlignedBytes> stored_;
  std::vector<std::byte*> stored_data_;
};

}  // namespace grace
