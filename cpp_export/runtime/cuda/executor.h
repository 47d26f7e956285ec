// Follows a plan's launches for one system at a time, and owns the card's memory for that.
#pragma once

#include <deque>
#include <optional>

#include "layout.h"

namespace grace::cuda {

class Executor : public Evaluator {
 public:
  Executor(const CudaEngine& engine, Interruption& interruption);

  bool can_compute(const grace_results& results) const override;
  bool can_compute(const std::string& output) const override { return engine_.plan_for(output); }
  void compute(const System& system, grace_results& results, BondRecord* record) override;
  void compute_output(const System& system, const std::string& name, double* values) override;
  bool find_short_bond(grace_short_bond& bond) const override;

 private:
  using LoadedPlan = CudaEngine::LoadedPlan;

  // What one call is about.
  struct Job {
    const System& system;
    const LoadedPlan& plan;
    bool with_gradient;

    const std::vector<Stage>& stages() const {
      return with_gradient ? plan.gradient_stages : plan.stages;
    }
  };

  // The results in the host's memory, by atom. Only the centres' rows of `output` are meaningful.
  struct Found {
    const double* output = nullptr;      // null if the system has no centres
    const double* force_sums = nullptr;  // [atom][9]: the force, and then the virial
    double shortest_distance = INFINITY;
  };

  Found run(const Job& job);
  Found run_on_card(const Job& job);
  void serve_other_ranks(const Job& job);
  void reserve_for_all_atoms(const Job& job);
  void reserve_chunk(const Job& job);
  void upload_weights(const Job& job);
  void run_stage(const Job& job, const Stage& stage, bool is_first);
  void launch(const Job& job, const Launch& launch, size_t first_slot, size_t slots);
  Address address_of(const Job& job, size_t buffer, size_t first_slot) const;
  void move_rows(const Job& job, const Value& value, bool to_rows, size_t first_slot,
                 size_t end_slot);
  void exchange(const Job& job, const Value& value, bool is_sum);
  Found collect(const Job& job);
  void read_unseen_bond(const System& system, uint64_t key);

  const CudaEngine& engine_;
  Interruption& interruption_;
  Stream stream_;
  Layout layout_;

  std::deque<Memory> kept_;  // for each buffer of the plan that lives for all atoms
  Memory weights_, force_sums_, rows_, forces_;
  size_t unit_weights_ = 0;  // how many of `weights_` are known to be 1

  Memory chunk_;
  size_t chunk_slots_ = 0;
  bool chunk_is_limited_ = false;  // by the free memory

  PinnedMemory host_rows_, host_forces_, host_report_;
  std::optional<grace_short_bond> unseen_;
};

}  // namespace grace::cuda
