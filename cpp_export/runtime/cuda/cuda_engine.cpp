#include "cuda_engine.h"

#include <utility>

#include "executor.h"

namespace grace {
namespace {

size_t exchanged_in(const std::vector<cuda::Stage>& stages) {
  size_t bytes = 0;
  for (const cuda::Stage& stage : stages)
    for (const auto* values : {&stage.gathered, &stage.scattered})
      for (const cuda::Value& value : *values) bytes += value.row_bytes();
  return bytes;
}

}  // namespace

CudaEngine::CudaEngine(const Model& model, int card_index, std::string_view kernel_file)
    : model(model), card(card_index), pair_limits(card), name_("CUDA") {
  const cuda::Build build =
      cuda::read_kernel_file(kernel_file, model, card.description.architecture);
  const cuda::Card::Current current(card);
  cuda::Stream stream(card);
  load_elements(build, stream);

  const cuda::Module& common = modules_.emplace_back(card, build.common_cubin);
  find_candidates = common.kernel("find_candidates");
  gather_bonds = common.kernel("gather_bonds");
  move_rows = common.kernel("move_rows");
  collect_forces = common.kernel("collect_forces");
  for (const cuda::Build::Kernel& kernel : build.kernels)
    kernels.push_back(modules_.emplace_back(card, kernel.cubin).kernel(kernel.name));

  for (const auto& [output, plan] : build.plans) {
    LoadedPlan& loaded = plans_[output] = {plan, std::vector<cuda::Address>(plan.buffers.size())};
    for (size_t k = 0; k < plan.buffers.size(); ++k) {
      if (plan.buffers[k].role != cuda::Role::Constant) continue;
      const std::string_view data = std::exchange(loaded.buffers[k].data, {});
      stream.store(constants_.emplace_back(card), data.data(), data.size());
      loaded.constants[k] = constants_.back().address();
    }
  }
}

void CudaEngine::load_elements(const cuda::Build& build, cuda::Stream& stream) {
  const Program& program = model.program;
  const std::vector<std::string>& known = build.elements;
  element_count = static_cast<int>(known.size());
  for (const std::string& symbol : program.elements)
    kernel_species.push_back(std::find(known.begin(), known.end(), symbol) - known.begin());

  const size_t count = program.elements.size();
  std::vector<double> limits(2 * known.size() * known.size());
  for (size_t pair = 0; pair < count * count; ++pair) {
    const size_t at = kernel_species[pair / count] * known.size() + kernel_species[pair % count];
    limits[2 * at] = std::pow(program.cutoffs[pair], 2);
    limits[2 * at + 1] = std::pow(program.shortest_in_training[pair], 2);
  }
  stream.store(pair_limits, limits);
}

const CudaEngine::LoadedPlan* CudaEngine::plan_for(const std::string& output) const {
  const auto found = plans_.find(output);
  return found == plans_.end() ? nullptr : &found->second;
}

size_t CudaEngine::stored_bytes() const { return model.engine->stored_bytes(); }

size_t CudaEngine::exchanged_bytes() const {
  const LoadedPlan* plan = plan_for("energy");
  return plan ? exchanged_in(plan->gradient_stages) : model.engine->exchanged_bytes();
}

size_t CudaEngine::exchanged_bytes(const std::string& output) const {
  const LoadedPlan* plan = plan_for(output);
  return plan ? exchanged_in(plan->stages) : model.engine->exchanged_bytes(output);
}

std::unique_ptr<Evaluator> CudaEngine::make_evaluator(ThreadPool& pool) const {
  return std::make_unique<cuda::Executor>(*this, *pool.interruption());
}

}  // namespace grace
