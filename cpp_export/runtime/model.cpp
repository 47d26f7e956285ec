#include "model.h"

#include "cpu/cpu_engine.h"
#include "cuda/cuda_engine.h"
#include "error.h"
#include "self_check.h"

namespace grace {

size_t Model::output_size(const std::string& name) const {
  const auto found = program.further_outputs.find(name);
  if (found == program.further_outputs.end()) return 0;
  const Node& node = program.nodes[found->second];
  return size_t(node.rows) * node.channels;
}

std::shared_ptr<const Model> load_model(std::string_view bytes, int precision,
                                        const std::vector<std::string>& elements) {
  if (precision != GRACE_PRECISION_OF_FILE && precision != GRACE_FLOAT32 &&
      precision != GRACE_FLOAT64)
    throw Error(GRACE_BAD_ARGUMENT, "the precision must be 32, 64, or 0 for that of the file.");
  LoadBudget budget(bytes.size());
  const TensorFile file(bytes, budget);
  Program program(file);
  if (!elements.empty()) program.select_elements(elements);
  const bool use_double = precision ? precision == GRACE_FLOAT64 : program.prefers_double;
  const auto model =
      std::make_shared<Model>(Model{std::move(program), use_double, file.checksum()});
  model->engine = std::make_shared<CpuEngine>(model->program, use_double, budget);
  return model;
}

std::shared_ptr<const Model> move_to_cuda(std::shared_ptr<const Model> model, int card,
                                          std::string_view kernel_file) {
  if (model->origin) model = model->origin;
  const auto moved = std::make_shared<Model>(*model);
  moved->origin = model;
  moved->gpu_engine = std::make_shared<CudaEngine>(*model, card, kernel_file);
  check_against_cpu(moved);
  return moved;
}

}  // namespace grace
