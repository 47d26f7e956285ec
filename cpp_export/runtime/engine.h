// The interface between the runtime and the code for one kind of hardware.
//
// The runtime checks a model and a structure, finds the neighbours and talks to other MPI ranks. An
// engine does the arithmetic. Blocking, packed weights and scratch memory are its own business.
// cpu/ is the engine for CPUs, which can do everything. cuda/ is the one for NVIDIA's GPUs, and
// leaves to the first whatever it lacks.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "neighbors/system.h"
#include "thread_pool.h"

namespace grace {

// All bonds of a structure with the energy's gradient, grouped by centre, for grace_get_bonds.
struct BondRecord {
  std::vector<size_t> starts;  // by atom
  std::vector<int32_t> centers, neighbors;
  std::vector<double> vectors, gradients;
};

// A bond counts as unseen if it is shorter than this fraction of the shortest one between its
// elements in the training data. The ASE calculator has the same limit.
constexpr double kUnseenBelow = 0.85;

inline bool wants_only_energies(const grace_results& results) {
  return !results.forces && !results.atom_virials && !results.flux_virials && !results.keep_bonds;
}

// Runs the stages of a program on one system at a time. It owns the memory that this takes.
//
// After each stage it must pass the arrays that cross bonds to System::add_from_ghosts and
// System::copy_to_ghosts, also if the system has no centres, since other ranks wait for them.
class Evaluator {
 public:
  virtual ~Evaluator() = default;

  // Whether it has code for these results, or for this further output.
  virtual bool can_compute(const grace_results&) const { return true; }
  virtual bool can_compute(const std::string&) const { return true; }

  // Fills in the arrays of `results` that are not null, and `record` if that is not null. Throws if
  // atoms coincide or a result overflows. An engine for a GPU throws GRACE_REPEAT_ON_CPU instead,
  // also for a system that is beyond its own limits, and only after the last exchange.
  virtual void compute(const System& system, grace_results& results, BondRecord* record) = 0;

  // Gives the energies by computing only those atoms that the differences from the last call for
  // energies reach, and returns their number. If that is impossible or no faster, it returns
  // nothing, before any exchange. A structure need not have been checked, nor have its neighbours.
  virtual std::optional<size_t> update_energies(const System&, grace_results&) { return {}; }

  // Computes one of the program's further outputs. `values` is [atom][row][channel].
  virtual void compute_output(const System& system, const std::string& name, double* values) = 0;

  // Whether the last call met a bond that is much shorter than those of the training data.
  virtual bool find_short_bond(grace_short_bond& bond) const = 0;
};

// A model's program, planned for one kind of hardware. It is immutable, and all workspaces of the
// model share it.
class Engine {
 public:
  virtual ~Engine() = default;

  // Such as "avx2".
  virtual const char* name() const = 0;

  // The bytes for each atom that a call with forces keeps from one stage to a later one.
  virtual size_t stored_bytes() const = 0;

  // The bytes for each ghost atom that a call with forces exchanges, or one for this further
  // output.
  virtual size_t exchanged_bytes() const = 0;
  virtual size_t exchanged_bytes(const std::string& output) const = 0;

  // The engine and the pool must outlive the result.
  virtual std::unique_ptr<Evaluator> make_evaluator(ThreadPool& pool) const = 0;
};

}  // namespace grace
