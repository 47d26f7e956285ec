// Limits on input. docs/formats.md lists them.
#pragma once

#include <cstddef>

namespace grace {

// Of structures and files. Those that Python checks too are in tensorpotential/_support/limits.py.
constexpr int kMaxNeighbors = 50000;
constexpr double kMinDistance = 1e-3;
constexpr int kMaxCloseAtoms = 1000;  // within 1 Å of an atom
constexpr double kMaxCoordinate = 1e9;
constexpr int kMaxDegree = 12;
constexpr int kMaxThreads = 1024;
constexpr int kMaxFileMiB = 8192;

// What a runtime file may ask for.
constexpr size_t kMaxJsonValues = 1000000;
constexpr size_t kMaxNodes = 30000;
constexpr size_t kMaxStages = 100;
constexpr size_t kMaxOutputs = 16;
constexpr size_t kMaxLiveValues = 1000;
constexpr size_t kMaxLoadMiB = 256, kMaxLoadFactor = 16;  // see LoadBudget
constexpr size_t kMaxScratchMiB = 512;                    // of a thread
constexpr size_t kMaxAtomMiB = 16;                        // stored between stages
constexpr size_t kMaxMultiplyAdds = 20000000000;          // for an atom

}  // namespace grace
