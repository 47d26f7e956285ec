// A workspace evaluates a model on one structure after another. It checks each structure, keeps the
// neighbour list, and leaves the arithmetic to the model's engine.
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
        evaluator_(model_->engine->make_evaluator(pool_)) {}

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

  // Whether the last call met a bond that is much shorter than those of the training data.
  bool find_short_bond(grace_short_bond& bond) const { return evaluator_->find_short_bond(bond); }

 private:
  void evaluate(const System& system, grace_results& results);
  void check_output(const std::string& name, size_t size) const;

  // Checks the domain and calls evaluate(system). It makes that call for a bad structure too,
  // without centres, since the other ranks wait for this one's part in the exchange.
  template <class Evaluate>
  void with_all_ranks(const grace_domain& domain, size_t exchanged_bytes, Evaluate evaluate);

  std::shared_ptr<const Model> model_;
  double cutoff_;
  ThreadPool pool_;
  std::unique_ptr<Evaluator> evaluator_;
  Profile profile_;
  std::optional<Lattice> lattice_;
  NeighborList neighbors_;
  BondRecord record_;
  bool has_record_ = false;
};

}  // namespace grace
