// Chooses the kernels of the widest instruction set that this CPU has.
#include <cstdlib>
#include <optional>
#include <string>

#include "error.h"
#include "kernels.h"

#ifdef GRACE_AMX
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>
#endif

namespace grace {

extern const InstructionSet baseline_kernels, avx2_kernels, avx512_kernels;

namespace {

// Whether the CPU has AMX for bfloat16, and Linux lets this process use it.
bool may_use_amx() {
#ifdef GRACE_AMX
  constexpr unsigned kTilesAndBfloat16 = 1u << 24 | 1u << 22;
  constexpr int kRequestPermission = 0x1023, kTileData = 18;
  unsigned a, b, c, d;
  return __get_cpuid_count(7, 0, &a, &b, &c, &d) && (d & kTilesAndBfloat16) == kTilesAndBfloat16 &&
         syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
#else
  return false;
#endif
}

// Empty if this CPU or this build lacks it.
std::optional<InstructionSet> find_instruction_set(const std::string& wanted) {
  if (wanted == "amx" || wanted == "amx_emulated") {
    const bool is_real = wanted == "amx";
    std::optional<InstructionSet> set = find_instruction_set("avx512");
    for (const char* other : {"avx2", "baseline"})
      if (!set && !is_real) set = find_instruction_set(other);
    if (!set || (is_real && !may_use_amx())) return {};
    set->name = is_real ? "amx" : "amx_emulated";
    set->split_linear = is_real ? set->amx_linear : set->emulated_amx_linear;
    return set;
  }
#ifdef GRACE_AVX512
  if (wanted == "avx512" && __builtin_cpu_supports("avx512f")) return avx512_kernels;
#endif
#ifdef GRACE_AVX2
  if (wanted == "avx2" && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
    return avx2_kernels;
#endif
  if (wanted == "baseline") return baseline_kernels;
  return {};
}

}  // namespace

// AMX comes after the set that always exists, so it is used only on request. It should move to the
// front once it has passed the tests on a real CPU, and has won there.
InstructionSet choose_instruction_set() {
  const char* forced = std::getenv("GRACE_SIMD");
  std::string available;
  for (const std::string name : {"avx512", "avx2", "baseline", "amx", "amx_emulated"}) {
    const std::optional<InstructionSet> set = find_instruction_set(name);
    if (!set) continue;
    if (!forced || !*forced || name == forced) return *set;
    available += (available.empty() ? "" : ", ") + name;
  }
  throw Error(GRACE_BAD_ARGUMENT, "GRACE_SIMD is '" + std::string(forced) +
                                      "', but this machine has: " + available + ".");
}

}  // namespace grace
