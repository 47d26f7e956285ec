// Rewrites a checked program so that it takes fewer passes through memory. The schedule stays: what
// is no longer read is simply not run.
#pragma once

#include "file/load_budget.h"
#include "program/program.h"

namespace grace {

void fuse(Program& program, bool use_double, LoadBudget& budget);

}  // namespace grace
