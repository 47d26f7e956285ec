#include "cpu_engine.h"

#include "fuse.h"
#include "runner.h"

namespace grace {
namespace {

class CpuEvaluator : public Evaluator {
 public:
  CpuEvaluator(const Program& program, const CpuEngine::Plans& plans, ThreadPool& pool)
      : plans_(plans), runner_(program, pool) {}

  void compute(const System& system, grace_results& results, BondRecord* record) override {
    const int sums_per_atom = results.flux_virials       ? kFluxEnd
                              : results.atom_virials     ? kVirialEnd
                              : results.forces || record ? kForceEnd
                                                         : 0;
    const Plan& plan = sums_per_atom ? plans_.gradient : plans_.energy;
    const Job job = runner_.begin(system, plan, sums_per_atom, record);
    runner_.run_stages(job, 0, plan.stages.size());
    if (sums_per_atom == kFluxEnd) runner_.run_moment_passes(job);
    runner_.collect_results(job, results);
  }

  void compute_output(const System& system, const std::string& name, double* values) override {
    const Plan& plan = plans_.outputs.at(name);
    const Job job = runner_.begin(system, plan, 0, nullptr);
    runner_.run_stages(job, 0, plan.stages.size());
    runner_.collect_output(job, values);
  }

  bool find_short_bond(grace_short_bond& bond) const override {
    return runner_.find_short_bond(bond);
  }

 private:
  const CpuEngine::Plans& plans_;
  Runner runner_;
};

}  // namespace

CpuEngine::CpuEngine(const Program& program, bool use_double, const LoadBudget& budget)
    : program_(program), weights_(choose_instruction_set(), use_double, budget) {
  Program fused = program;
  fuse(fused, use_double, weights_.budget);
  plans_.energy = make_plan(fused, weights_, fused.energy, false);
  plans_.gradient = make_plan(fused, weights_, fused.energy, true);
  for (const auto& [name, node] : fused.further_outputs)
    plans_.outputs.emplace(name, make_plan(fused, weights_, node, false));
}

std::unique_ptr<Evaluator> CpuEngine::make_evaluator(ThreadPool& pool) const {
  return std::make_unique<CpuEvaluator>(program_, plans_, pool);
}

}  // namespace grace
