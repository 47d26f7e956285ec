#pragma once
#include "plan.h"
namespace grace {
inline int block_atoms_for(const Plan& plan, WeightStore&) {
  const char* b = getenv("BLOCK");
  if (getenv("SHOW"))
    fprintf(stderr, "scratch/atom %zu stored %zu\n", plan.scratch_bytes[0] / 6,
            plan.stored_bytes());
  return b ? atoi(b) : 6;
}
}  // namespace grace
