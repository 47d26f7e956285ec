// Everything that runs on several threads, for the thread sanitizer: the search, the stages and
// their sums, the heat flux, batches, a move, an interruption, and workspaces that share a model.
#include <cmath>
#include <thread>
#include <vector>

#include "check.h"

namespace {

constexpr int kEdge = 7, kAtoms = kEdge * kEdge * kEdge, kInSmallOne = kEdge;
constexpr double kSpacing = 3.2;

struct Crystal {
  std::vector<double> positions;
  std::vector<int32_t> species;

  explicit Crystal(int elements) {
    for (int atom = 0; atom < kAtoms; ++atom) {
      species.push_back(atom % elements);
      for (int axis = 0, rest = atom; axis < 3; ++axis, rest /= kEdge)
        positions.push_back(kSpacing * (rest % kEdge) + 0.2 * std::sin(7.0 * atom + axis));
    }
  }
};

// Those of the crystal, and then those of its rows of atoms as a batch of clusters.
std::vector<double> forces(const grace_model* model, const Crystal& crystal, int threads) {
  grace_workspace* workspace;
  CHECK(grace_workspace_create(model, threads, &workspace) == GRACE_OK);
  std::vector<double> found(6 * kAtoms);
  grace_structure structure{
      kAtoms, crystal.positions.data(), crystal.species.data(), {}, {1, 1, 1}};
  for (int axis = 0; axis < 3; ++axis) structure.cell[axis][axis] = kSpacing * kEdge;
  grace_results results{};
  results.forces = found.data();
  results.keep_bonds = 1;
  std::vector<double> flux_virials(9 * kAtoms);
  results.flux_virials = flux_virials.data();
  CHECK(grace_compute(workspace, &structure, &results) == GRACE_OK);

  constexpr int kCount = kAtoms / kInSmallOne;
  const std::vector<int64_t> counts(kCount, kInSmallOne);
  const std::vector<double> cells(9 * kCount);
  std::vector<int32_t> periodic(3 * kCount), statuses(kCount);
  grace_batch batch{};
  batch.structure_count = kCount;
  batch.atom_counts = counts.data();
  batch.positions = crystal.positions.data();
  batch.species = crystal.species.data();
  batch.cells = cells.data();
  batch.periodic = periodic.data();
  grace_batch_results together{};
  together.statuses = statuses.data();
  together.forces = found.data() + 3 * kAtoms;
  CHECK(grace_compute_batch(workspace, &batch, &together) == GRACE_OK);
  grace_workspace_free(workspace);
  found.insert(found.begin() + 3 * kAtoms, flux_virials.begin(), flux_virials.end());
  return found;
}

void check_move(const grace_model* model, Crystal crystal) {
  for (double& x : crystal.positions) x *= 1.2;  // so that a move reaches only some atoms
  const grace_structure cluster{kAtoms, crystal.positions.data(), crystal.species.data(), {}, {}};
  grace_workspace* workspace;
  CHECK(grace_workspace_create(model, 4, &workspace) == GRACE_OK);
  grace_results moved{}, whole{};
  CHECK(grace_compute(workspace, &cluster, &moved) == GRACE_OK);
  for (const int atom : {100, 171, 250}) crystal.positions[3 * atom] += 0.1;
  CHECK(grace_compute(workspace, &cluster, &moved) == GRACE_OK);
  CHECK(grace_computed_atoms(workspace) > 48 && grace_computed_atoms(workspace) < kAtoms);
  grace_workspace_set_incremental(workspace, 0);
  CHECK(grace_compute(workspace, &cluster, &whole) == GRACE_OK && whole.energy == moved.energy);
  grace_workspace_free(workspace);
}

void check_interruption(const grace_model* model) {
  constexpr int kMany = 100000;  // they would take seconds
  std::vector<double> positions, forces(3 * kMany);
  for (int atom = 0; atom < kMany; ++atom)
    for (const int place : {atom % 50, atom / 50 % 50, atom / 2500})
      positions.push_back(2.0 * place);
  const std::vector<int32_t> species(kMany);
  grace_structure structure{kMany, positions.data(), species.data(), {}, {}};
  grace_results results{};
  results.forces = forces.data();

  grace_workspace* workspace;
  CHECK(grace_workspace_create(model, 4, &workspace) == GRACE_OK);
  std::thread::id asking;
  const auto stop = [](void* id) {
    *static_cast<std::thread::id*>(id) = std::this_thread::get_id();
    return 1;
  };
  grace_workspace_set_interrupt(workspace, stop, &asking);
  CHECK(grace_compute(workspace, &structure, &results) == GRACE_INTERRUPTED);
  CHECK(asking == std::this_thread::get_id());
  grace_workspace_set_interrupt(workspace, nullptr, nullptr);
  structure.atom_count = 20;
  CHECK(grace_compute(workspace, &structure, &results) == GRACE_OK);
  grace_workspace_free(workspace);
}

}  // namespace

int main(int count, char** arguments) {
  grace_model* model;
  CHECK(count == 2 && grace_model_load(arguments[1], GRACE_FLOAT64, &model) == GRACE_OK);
  const Crystal crystal(grace_model_element_count(model));
  std::vector<double> alone;
  std::thread other([&] { alone = forces(model, crystal, 1); });
  const std::vector<double> shared = forces(model, crystal, 4);
  other.join();
  CHECK(std::abs(alone.front()) > 1e-6 && std::abs(alone.back()) > 1e-6);
  for (size_t k = 0; k < alone.size(); ++k) CHECK(std::abs(alone[k] - shared[k]) < 1e-10);
  check_move(model, crystal);
  check_interruption(model);
  grace_model_free(model);
}
