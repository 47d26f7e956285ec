// Loads a file that may be damaged, and makes every kind of call with it.
#pragma once

#include <cmath>
#include <string>
#include <vector>

#include "check.h"

inline void evaluate_in_every_way(const grace_model* model) {
  constexpr int kAtoms = 7;  // more than a block
  double positions[kAtoms][3], forces[kAtoms][3], flux[kAtoms][9];
  int32_t species[kAtoms], all[kAtoms], counts[kAtoms];
  const int32_t* neighbors[kAtoms];
  for (int atom = 0; atom < kAtoms; ++atom) {
    species[atom] = atom % grace_model_element_count(model);
    all[atom] = counts[atom] = atom;
    neighbors[atom] = all;  // those before it
    for (int axis = 0; axis < 3; ++axis)
      positions[atom][axis] = axis ? std::sin(3.0 * atom * axis) : 2.1 * atom;
  }
  const grace_structure chain{kAtoms, positions[0], species, {{15, 0, 0}}, {1, 0, 0}};
  const auto is_handled = [](grace_status status) {
    return status == GRACE_OK || status == GRACE_BAD_STRUCTURE;
  };
  grace_workspace* workspace = nullptr;
  CHECK(grace_workspace_create(model, 1, &workspace) == GRACE_OK);

  grace_results results{};
  CHECK(is_handled(grace_compute(workspace, &chain, &results)));
  CHECK(is_handled(grace_compute(workspace, &chain, &results)));  // it recalls the first
  results.forces = forces[0];
  results.flux_virials = flux[0];
  results.keep_bonds = 1;
  const auto copy = [](void*, void*, size_t) {};
  const auto add = [](void*, void*, size_t, size_t) {};
  const grace_domain domain{kAtoms, positions[0], species, kAtoms, all,    counts, neighbors,
                            0,      nullptr,      copy,    add,    nullptr};
  CHECK(is_handled(grace_compute_domain(workspace, &domain, &results)));

  for (const char* name : {"grades", "further"}) {
    const size_t size = grace_model_output_size(model, name);
    std::vector<double> values(size * kAtoms);
    if (size) CHECK(is_handled(grace_compute_output(workspace, &chain, name, values.data(), size)));
  }

  const int64_t atom_counts[] = {1, 2};
  const double cells[2][9] = {};
  int32_t periodic[2][3] = {}, statuses[2];
  const grace_batch batch{2, atom_counts, positions[0], species, cells[0], periodic[0]};
  grace_batch_results together{};
  together.statuses = statuses;
  together.forces = forces[0];
  CHECK(grace_compute_batch(workspace, &batch, &together) == GRACE_OK);
  grace_workspace_free(workspace);
}

// Ends the process unless the file is either refused as a bad model, or runs.
inline bool is_accepted(const std::string& bytes, int precision) {
  grace_model* model = nullptr;
  const grace_status status = grace_model_load_bytes(bytes.data(), bytes.size(), precision, &model);
  if (status == GRACE_BAD_MODEL) return false;
  CHECK(status == GRACE_OK);
  evaluate_in_every_way(model);
  grace_model_free(model);
  return true;
}
