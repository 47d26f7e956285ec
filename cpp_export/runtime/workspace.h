// Evaluates a model on one structure after another: divides the atoms among the workers, runs the
// stages, and adds up what the workers found.
#pragma once

#include <memory>

#include "worker.h"

namespace grace {

class Workspace {
 public:
  Workspace(std::shared_ptr<const Model> model, int threads,
            std::shared_ptr<Interruption> interruption = std::make_shared<Interruption>())
      : model_(std::move(model)), pool_(threads, std::move(interruption)), workers_(threads) {}

  int threads() const { return pool_.size(); }
  void compute(const grace_structure& structure, grace_results& results,
               const double* weights = nullptr);
  void compute(const grace_domain& domain, grace_results& results);
  void compute(const BondList& bonds, const int32_t* species, grace_results& results);
  void compute_output(const grace_structure& structure, const std::string& name, double* values,
                      size_t size);
  void compute_output(const grace_domain& domain, const std::string& name, double* values,
                      size_t size);

  // Checks the structure and finds its neighbours. The result is valid until the next call.
  System prepare(const grace_structure& structure);

  const std::shared_ptr<const Model>& model() const { return model_; }
  ThreadPool& pool() { return pool_; }
  Interruption& interruption() { return *pool_.interruption(); }
  void forget_bonds() { has_record_ = false; }

  // Null unless the last call succeeded with keep_bonds.
  const BondRecord* bonds() const { return has_record_ ? &record_ : nullptr; }

  // Whether the last call met a bond that is well below those of the training data.
  bool find_short_bond(grace_short_bond& bond) const;

 private:
  void prepare(const System& domain);
  void add_center(int32_t atom, const Vec3& position);
  void evaluate(const System& system, grace_results& results);
  const Plan& output_plan(const std::string& name, size_t size) const;
  void evaluate_output(const System& system, const Plan& plan, double* values);
  void run_stages(const System& system, const Plan& plan, int sums_per_atom, BondRecord* record);
  void run_moment_passes(Job job);
  void sort_centers();
  void add_scattered(const Job& job, const Stage& stage);
  void finish_stage(const Job& job, const Stage& stage);
  void record_bonds(const Job& job);
  void collect_energies(const System& system, const Plan& plan, grace_results& results);
  void collect_forces(const System& system, int sums_per_atom, grace_results& results);
  double check_distances() const;

  // Calls evaluate(system) even if the structure is bad, for the sake of the other ranks.
  template <class Evaluate>
  void with_all_ranks(const grace_domain& domain, const Plan& plan, Evaluate evaluate);

  template <class T>
  void add_partial_sums(const Job& job, int array);

  // Calls task(thread, first, last) with equal shares of the numbers below `count`.
  template <class Task>
  void share_out(size_t count, Task task);

  std::shared_ptr<const Model> model_;
  ThreadPool pool_;
  std::vector<Worker> workers_;
  int active_workers_ = 0;
  Profile profile_;
  NeighborList neighbors_;
  std::vector<uint64_t> sort_keys_;
  std::vector<int32_t> order_;  // the centres
  std::vector<AlignedBytes> stored_;
  BondRecord record_;
  bool has_record_ = false;
};

}  // namespace grace
