// A workspace evaluates a model on one structure after another. It checks each structure, keeps the
// neighbour list, and leaves the arithmetic to one of the model's engines.
#pragma once

#include <memory>
#include <optional>

#include "model.h"
#include "profile.h"

namespace grace {

class Workspace {
 public:
  Workspace(std::shared_ptr<const Model> model, int threads,
            std::shared_ptr<Interruption> interruption = std::make_shared<Interruption>())
      : model_(std::move(model)),
        cutoff_(model_->program.largest_cutoff()),
        pool_(threads, std::move(interruption)),
        on_cpu_(model_->engine->make_evaluator(pool_)),
        on_gpu_(model_->gpu_engine ? model_->gpu_engine->make_evaluator(pool_) : nullptr) {}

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

  // Whether calls for energies alone compute only what has changed. See cpu/incremental.h.
  void set_incremental(bool is_on) { is_incremental_ = is_on; }
  size_t computed_atoms() const { return computed_atoms_; }

  const std::shared_ptr<const Model>& model() const { return model_; }
  ThreadPool& pool() { return pool_; }
  Interruption& interruption() { return *pool_.interruption(); }
  void forget_bonds() { has_record_ = false; }

  // Null unless the last call succeeded with keep_bonds.
  const BondRecord* bonds() const { return has_record_ ? &record_ : nullptr; }

  // Whether the last call met a bond that is much shorter than those of the training data.
  bool find_short_bond(grace_short_bond& bond) const {
    return (used_gpu_ ? on_gpu_ : on_cpu_)->find_short_bond(bond);
  }

  bool gpu_can_compute(const grace_results& results) const {
    return on_gpu_ && on_gpu_->can_compute(results);
  }

  // Whether the results of the last call came from a GPU.
  bool used_gpu() const { return used_gpu_; }
  void set_used_gpu(bool used) { used_gpu_ = used; }

 private:
  System describe(const grace_structure& structure);
  void find_neighbors(System& system);
  bool may_update(const System& system, const grace_results& results) const;
  bool update_energies(const System& system, grace_results& results);
  void evaluate(System system, grace_results& results);
  void evaluate_output(const System& system, const std::string& name, double* values);
  void check_output(const std::string& name, size_t size) const;

  // Calls run(evaluator, system) with the GPU's evaluator if `on_gpu`, and with the CPU's otherwise
  // or if the first gives up. `is_shared` says that other ranks take part in the call.
  template <class Run>
  void on_an_engine(System system, bool on_gpu, bool is_shared, Run run);

  // Checks the domain and calls evaluate(system). It makes that call for a bad structure too,
  // without centres, since the other ranks wait for this one's part in the exchange.
  template <class Evaluate>
  void with_all_ranks(const grace_domain& domain, size_t exchanged_bytes, Evaluate evaluate);

  std::shared_ptr<const Model> model_;
  double cutoff_;
  ThreadPool pool_;
  std::unique_ptr<Evaluator> on_cpu_, on_gpu_;
  bool used_gpu_ = false, is_incremental_ = true;
  size_t computed_atoms_ = 0;
  Profile profile_;
  grace_structure domain_structure_{};
  std::optional<Lattice> lattice_;
  NeighborList neighbors_;
  BondRecord record_;
  bool has_record_ = false;
};

}  // namespace grace
