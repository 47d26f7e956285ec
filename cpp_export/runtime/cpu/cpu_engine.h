// The engine for CPUs. It takes a block of a few atoms at a time through a whole stage, within one
// thread's scratch memory, with SIMD kernels for the instruction set at hand.
#pragma once

#include <map>

#include "engine.h"
#include "plan.h"
#include "weight_store.h"

namespace grace {

class CpuEngine : public Engine {
 public:
  // `program` must outlive the engine.
  CpuEngine(const Program& program, bool use_double, const LoadBudget& budget);

  const char* name() const override { return weights_.isa.name; }
  size_t stored_bytes() const override { return plans_.gradient.stored_bytes(); }
  size_t exchanged_bytes() const override { return plans_.gradient.exchanged_bytes(); }
  size_t exchanged_bytes(const std::string& output) const override {
    return plans_.outputs.at(output).exchanged_bytes();
  }
  std::unique_ptr<Evaluator> make_evaluator(ThreadPool& pool) const override;

  // One plan for each kind of call.
  struct Plans {
    Plan energy, gradient;
    std::map<std::string, Plan> outputs;
  };

 private:
  const Program& program_;
  WeightStore weights_;
  Plans plans_;
};

}  // namespace grace
