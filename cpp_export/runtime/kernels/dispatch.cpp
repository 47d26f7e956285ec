#include <cstdlib>
#include <string>

#include "../error.h"
#include "kernels.h"

namespace grace {

extern const InstructionSet baseline_kernels, avx2_kernels, avx512_kernels;

const InstructionSet* find_instruction_set(const char* name) {
  const std::string wanted = name;
#ifdef GRACE_X86_KERNELS
  const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  if (wanted == "avx512" && has_avx2 && __builtin_cpu_supports("avx512f")) return &avx512_kernels;
  if (wanted == "avx2" && has_avx2) return &avx2_kernels;
#endif
  return wanted == "baseline" ? &baseline_kernels : nullptr;
}

const InstructionSet& choose_instruction_set() {
  const char* forced = std::getenv("GRACE_SIMD");
  std::string available;
  for (const std::string name : {"avx512", "avx2", "baseline"}) {
    const InstructionSet* set = find_instruction_set(name.c_str());
    if (!set) continue;
    if (!forced || !*forced || name == forced) return *set;
    available += (available.empty() ? "" : ", ") + name;
  }
  throw Error(GRACE_BAD_ARGUMENT, "GRACE_SIMD is '" + std::string(forced) +
                                      "', but this machine has: " + available + ".");
}

}  // namespace grace
