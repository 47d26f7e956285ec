// Chooses the kernels of the widest instruction set that this CPU has.
#include <cstdlib>
#include <string>

#include "error.h"
#include "kernels.h"

namespace grace {

extern const InstructionSet baseline_kernels, avx2_kernels, avx512_kernels;

namespace {

// Null if this CPU or this build lacks it.
const InstructionSet* find_instruction_set(const std::string& wanted) {
#ifdef GRACE_X86_KERNELS
  const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  if (wanted == "avx512" && has_avx2 && __builtin_cpu_supports("avx512f")) return &avx512_kernels;
  if (wanted == "avx2" && has_avx2) return &avx2_kernels;
#endif
  return wanted == "baseline" ? &baseline_kernels : nullptr;
}

}  // namespace

const InstructionSet& choose_instruction_set() {
  const char* forced = std::getenv("GRACE_SIMD");
  std::string available;
  for (const std::string name : {"avx512", "avx2", "baseline"}) {
    const InstructionSet* set = find_instruction_set(name);
    if (!set) continue;
    if (!forced || !*forced || name == forced) return *set;
    available += (available.empty() ? "" : ", ") + name;
  }
  throw Error(GRACE_BAD_ARGUMENT, "GRACE_SIMD is '" + std::string(forced) +
                                      "', but this machine has: " + available + ".");
}

}  // namespace grace
