#include "cpu_engine.h"

#include "incremental.h"
#include "runner.h"
#include "shortcuts.h"

namespace grace {
namespace {

// Values are stored instead of computed again while they take no more memory than this.
constexpr size_t kMostStoredBytes = 32 << 20;

class CpuEvaluator : public Evaluator {
 public:
  CpuEvaluator(const Program& program, const CpuEngine::AllPlans& plans, ThreadPool& pool)
      : plans_(plans), runner_(program, pool), incremental_(program, plans.energy, runner_) {}

  void compute(const System& system, grace_results& results, BondRecord* record) override {
    has_updated_ = false;
    if (system.is_remembered && incremental_.is_possible())
      return incremental_.compute_all(system, results);
    const int sums_per_atom = results.flux_virials       ? kFluxEnd
                              : results.atom_virials     ? kVirialEnd
                              : results.forces || record ? kForceEnd
                                                         : 0;
    const Plans& plan = sums_per_atom ? gradient_plans(system) : plans_.energy;
    const Job job = runner_.begin(system, plan, sums_per_atom, record);
    runner_.run_stages(job, 0, job.plan.stages.size());
    if (sums_per_atom == kFluxEnd) runner_.run_moment_passes(job);
    runner_.collect_results(job, results);
  }

  std::optional<size_t> update_energies(const System& system, grace_results& results) override {
    has_updated_ = false;
    const std::optional<size_t> computed = incremental_.update(system, results);
    has_updated_ = computed.has_value();
    return computed;
  }

  void compute_output(const System& system, const std::string& name, double* values) override {
    has_updated_ = false;
    const Plans& plan = plans_.outputs.at(name);
    const Job job = runner_.begin(system, plan, 0, nullptr);
    runner_.run_stages(job, 0, job.plan.stages.size());
    runner_.collect_output(job, values);
  }

  bool find_short_bond(grace_short_bond& bond) const override {
    return has_updated_ ? incremental_.find_short_bond(bond) : runner_.find_short_bond(bond);
  }

 private:
  const Plans& gradient_plans(const System& system) const {
    const std::optional<Plans>& storing = plans_.storing_gradient;
    const bool fits =
        storing && system.atom_count * storing->plain.stored_bytes() <= kMostStoredBytes;
    return fits ? *storing : plans_.gradient;
  }

  const CpuEngine::AllPlans& plans_;
  Runner runner_;
  IncrementalEnergy incremental_;
  bool has_updated_ = false;  // in the last call
};

}  // namespace

CpuEngine::CpuEngine(const Program& program, bool use_double, const LoadBudget& budget)
    : program_(program), weights_(choose_instruction_set(), use_double, budget) {
  const std::vector<Variant> variants = variants_of(program, weights_);
  plans_.energy = Plans(variants, weights_, program.energy, false);
  plans_.gradient = Plans(variants, weights_, program.energy, true);
  for (const auto& [name, node] : program.further_outputs)
    plans_.outputs.emplace(name, Plans(variants, weights_, node, false));
  if (Program storing = program; !wants_plain_kernels() && store_expensive_repeats(storing))
    plans_.storing_gradient.emplace(variants_of(storing, weights_), weights_, program.energy, true);
}

std::unique_ptr<Evaluator> CpuEngine::make_evaluator(ThreadPool& pool) const {
  return std::make_unique<CpuEvaluator>(program_, plans_, pool);
}

}  // namespace grace
