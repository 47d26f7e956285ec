// Limits on input. docs/formats.md lists them; tensorpotential/limits.py has the same values.
#pragma once

namespace grace {

constexpr int kMaxNeighbors = 50000;
constexpr double kMinDistance = 1e-3;
constexpr double kMaxCoordinate = 1e9;
constexpr int kMaxDegree = 12;
constexpr int kMaxThreads = 1024;

}  // namespace grace
