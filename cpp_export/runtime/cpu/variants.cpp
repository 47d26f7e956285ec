#include "variants.h"

#include <algorithm>
#include <cstdlib>

#include "cache_size.h"
#include "fuse.h"
#include "shortcuts.h"
#include "weight_store.h"

namespace grace {
namespace {

bool can_take_turns(const Plan& a, const Plan& b) {
  const auto is_same_stage = [](const Stage& x, const Stage& y) {
    return x.number == y.number && x.scattered == y.scattered && x.gathered == y.gathered;
  };
  return std::equal(a.stages.begin(), a.stages.end(), b.stages.begin(), b.stages.end(),
                    is_same_stage) &&
         a.stored.size() == b.stored.size() && a.weight_gradient_bytes == b.weight_gradient_bytes;
}

}  // namespace

std::vector<Variant> variants_of(const Program& program, WeightStore& weights) {
  std::vector<Variant> variants = {{program, {}}};
  const auto add = [&](Variant next) { variants.push_back(std::move(next)); };
  if (!wants_plain_kernels()) {
    Variant fused = variants.back();
    if (const double shortest = fuse_densities(fused.program, weights.budget)) {
      fused.shortest.assign(program.cutoffs.size(), shortest);
      add(std::move(fused));
    }
    Variant distant = variants.back();
    std::vector<double> ends = drop_short_range(distant.program, weights.budget);
    for (size_t pair = 0; pair < ends.size() && pair < distant.shortest.size(); ++pair)
      ends[pair] = std::max(ends[pair], distant.shortest[pair]);
    if (!ends.empty()) add({std::move(distant.program), ends});
  }
  for (Variant& variant : variants) fuse(variant.program, weights.use_double, weights.budget);
  return variants;
}

bool wants_plain_kernels() {
  const char* setting = std::getenv("GRACE_PLAIN");
  return setting && *setting && *setting != '0';
}

Plans::Plans(const std::vector<Variant>& variants, WeightStore& weights, int output,
             bool with_gradient) {
  const Program& program = variants[0].program;
  plain = make_plan(program, weights, output, with_gradient, kTileAtoms);
  if (const int atoms = block_atoms_for(plain, weights); atoms != kTileAtoms)
    plain = make_plan(program, weights, output, with_gradient, atoms);

  for (size_t k = variants.size(); --k > 0;) {
    Plan plan =
        make_plan(variants[k].program, weights, output, with_gradient, plain.block_atoms, &plain);
    if (!can_take_turns(plain, plan)) continue;
    std::vector<double> squares = variants[k].shortest;
    for (double& x : squares) x *= x;
    const double largest = *std::max_element(squares.begin(), squares.end());
    shortcuts.push_back({std::move(plan), std::move(squares), largest});
  }
}

}  // namespace grace
