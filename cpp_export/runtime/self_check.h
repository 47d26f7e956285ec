// Compares a model on a GPU with the CPU engine, before it is trusted with a user's structure.
//
// No test can cover every card, driver and compiler, and a fault in any of them could give numbers
// that look plausible.
#pragma once

#include "model.h"

namespace grace {

// Throws GRACE_CUDA_DISAGREES unless both give the same results for a small disordered crystal.
void check_against_cpu(const std::shared_ptr<const Model>& on_gpu);

}  // namespace grace
