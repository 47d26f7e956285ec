#include "variants.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "fuse.h"
#include "input_limits.h"
#include "shortcuts.h"
#include "weight_store.h"

namespace grace {
namespace {

// The size of a core's second cache, or that of a common CPU if the system does not say.
size_t cache_bytes() {
#ifdef _SC_LEVEL2_CACHE_SIZE
  if (const long bytes = sysconf(_SC_LEVEL2_CACHE_SIZE); bytes > 0) return bytes;
#endif
  return 1 << 20;
}

// A larger block reads the weights less often and takes fewer steps for each atom, but is slower
// once its values no longer fit the cache. AMX needs enough atoms to fill its tiles in any case.
int block_atoms_for(const Plan& of_one_tile, const WeightStore& weights) {
  const size_t tiles = cache_bytes() / (of_one_tile.scratch_bytes[0] + 1);
  const bool has_room = of_one_tile.scratch_bytes[0] < (kMaxScratchMiB << 20) / 16;
  const size_t fewest = weights.isa.split_linear && !weights.use_double && has_room ? 3 : 1;
  return kTileAtoms *
         static_cast<int>(std::clamp<size_t>(tiles, fewest, kMostBlockAtoms / kTileAtoms));
}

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
  if (!wants_plain_kernels()) {
    Variant fused = variants.back();
    if (const double shortest = fuse_densities(fused.program, weights.budget)) {
      fused.shortest.assign(program.cutoffs.size(), shortest);
      fused.rounding_limit = shortest;
      variants.push_back(std::move(fused));
    }
    Variant distant = variants.back();
    std::vector<double> ends = drop_short_range(distant.program, weights.budget);
    for (size_t pair = 0; pair < ends.size() && pair < distant.shortest.size(); ++pair)
      ends[pair] = std::max(ends[pair], distant.shortest[pair]);
    if (!ends.empty()) variants.push_back({std::move(distant.program), ends});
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
    rounding_limit = std::max(rounding_limit, variants[k].rounding_limit);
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
