// For libFuzzer, whose inputs are recipes of damage to the files in the folder GRACE_FUZZ_SEEDS.
// docs/c-interface.md says how to run it.
#include <filesystem>
#include <set>

#include "damage.h"
#include "exercise.h"

namespace {

std::vector<Draft> read_seeds() {
  const char* folder = std::getenv("GRACE_FUZZ_SEEDS");
  CHECK(folder);
  std::set<std::string> paths;
  for (const auto& entry : std::filesystem::directory_iterator(folder))
    if (entry.path().extension() == ".grace") paths.insert(entry.path());
  CHECK(!paths.empty());
  std::vector<Draft> seeds;
  for (const std::string& path : paths) seeds.push_back(Draft::read(path));
  return seeds;
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const std::vector<Draft> seeds = read_seeds();
  Recipe recipe({reinterpret_cast<const char*>(data), size});
  const int precision = recipe.below(2) ? GRACE_FLOAT32 : GRACE_FLOAT64;
  const Draft& seed = recipe.one_of(seeds);
  is_accepted(damaged(seed, recipe), precision);
  return 0;
}
