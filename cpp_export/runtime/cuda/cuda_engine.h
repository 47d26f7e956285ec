// The engine for NVIDIA's GPUs. Python generates and compiles the kernels for each program, so this
// side only loads them and follows their list of launches. docs/cuda-design.md explains the parts.
#pragma once

#include <deque>

#include "card.h"
#include "engine.h"
#include "kernel_file.h"

namespace grace {

class CudaEngine : public Engine {
 public:
  // `model` must outlive the engine.
  CudaEngine(const Model& model, int card_index, std::string_view kernel_file);

  const char* name() const override { return name_.c_str(); }
  size_t stored_bytes() const override;
  size_t exchanged_bytes() const override;
  size_t exchanged_bytes(const std::string& output) const override;
  std::unique_ptr<Evaluator> make_evaluator(ThreadPool& pool) const override;

  // A plan, with the addresses of its constants on the card. They are zero for its other buffers.
  struct LoadedPlan : cuda::Plan {
    std::vector<cuda::Address> constants;
  };

  // Null if the generator could not write kernels for this output.
  const LoadedPlan* plan_for(const std::string& output) const;

  const Model& model;
  const cuda::Card card;

  // The kernels know all elements of the runtime file, of which the model may have only some.
  int element_count;
  std::vector<int32_t> kernel_species;  // for each of the model's species
  cuda::Memory pair_limits;             // see gather_bonds in common_kernels.cu

  std::vector<cuda::Handle> kernels;
  cuda::Handle find_candidates, gather_bonds, move_rows, collect_forces;

 private:
  void load_elements(const cuda::Build& build, cuda::Stream& stream);

  std::string name_;
  std::deque<cuda::Module> modules_;
  std::deque<cuda::Memory> constants_;
  std::map<std::string, LoadedPlan> plans_;
};

}  // namespace grace
