// The engine for CPUs. It takes a block of some atoms at a time through a whole stage, within one
// thread's scratch memory, with SIMD kernels for the instruction set at hand.
#pragma once

#include <map>
#include <optional>

#include "engine.h"
#include "variants.h"
#include "weight_store.h"

namespace grace {

class CpuEngine : public Engine {
 public:
  // `program` must outlive the engine.
  CpuEngine(const Program& program, bool use_double, const LoadBudget& budget);

  const char* name() const override { return weights_.isa.name; }
  size_t stored_bytes() const override { return plans_.gradient.plain.stored_bytes(); }
  size_t exchanged_bytes() const override { return plans_.gradient.plain.exchanged_bytes(); }
  size_t exchanged_bytes(const std::string& output) const override {
    return plans_.outputs.at(output).plain.exchanged_bytes();
  }
  std::unique_ptr<Evaluator> make_evaluator(ThreadPool& pool) const override;

  // The plans for each kind of call.
  struct AllPlans {
    Plans energy, gradient;
    std::optional<Plans> storing_gradient;  // it is faster, but takes more memory for each atom
    std::map<std::string, Plans> outputs;
  };

 private:
  const Program& program_;
  WeightStore weights_;
  AllPlans plans_;
};

}  // namespace grace
