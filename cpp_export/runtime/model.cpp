#include "model.h"

#include <algorithm>

#include "error.h"
#include "fuse.h"

namespace grace {

Model::Model(const Program& program, bool use_double, const LoadBudget& budget)
    : elements(program.elements),
      cutoffs(program.cutoffs),
      largest_cutoff(*std::max_element(cutoffs.begin(), cutoffs.end())),
      shortest_in_training(program.shortest_in_training),
      largest_shortest_in_training(
          *std::max_element(shortest_in_training.begin(), shortest_in_training.end())),
      weights(choose_instruction_set(), use_double, budget),
      energy_plan(make_plan(program, weights, program.energy, false)),
      gradient_plan(make_plan(program, weights, program.energy, true)) {
  for (const auto& [name, node] : program.further_outputs)
    output_plans.emplace(name, make_plan(program, weights, node, false));
}

size_t Model::output_size(std::string_view name) const {
  const auto found = output_plans.find(name);
  if (found == output_plans.end()) return 0;
  const StoredArray& array = found->second.stored[found->second.output];
  return size_t(array.rows) * array.channels;
}

std::shared_ptr<const Model> load_model(std::string_view bytes, int precision,
                                        const std::vector<std::string>& elements) {
  if (precision != GRACE_PRECISION_OF_FILE && precision != GRACE_FLOAT32 &&
      precision != GRACE_FLOAT64)
    throw Error(GRACE_BAD_ARGUMENT, "the precision must be 32, 64, or 0 for that of the file.");
  LoadBudget budget(bytes.size());
  Program program{TensorFile(bytes, budget)};
  if (!elements.empty()) program.select_elements(elements);
  const bool use_double = precision ? precision == GRACE_FLOAT64 : program.prefers_double;
  fuse(program, use_double, budget);
  return std::make_shared<Model>(program, use_double, budget);
}

}  // namespace grace
