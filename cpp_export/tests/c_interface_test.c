/* Uses the runtime from plain C, with every instruction set of this machine. */
#define _POSIX_C_SOURCE 200809L
#include <math.h>
#include <string.h>

#include "check.h"

enum { ATOMS = 27 };

static double positions[ATOMS][3];
static int32_t species[ATOMS];

/* Dense enough for an atom's bonds to take several chunks. */
static grace_structure crystal(int elements) {
  grace_structure structure = {ATOMS, &positions[0][0], species, {{0}}, {1, 1, 1}};
  for (int atom = 0; atom < ATOMS; ++atom) {
    species[atom] = atom % elements;
    for (int axis = 0, rest = atom; axis < 3; ++axis, rest /= 3)
      positions[atom][axis] = 1.7 * (rest % 3) + 0.1 * sin(7.0 * atom + axis);
  }
  for (int axis = 0; axis < 3; ++axis) structure.cell[axis][axis] = 5.1;
  structure.cell[1][0] = 0.3;
  return structure;
}

static double energy_of(grace_workspace* workspace, const grace_structure* structure) {
  grace_results results = {0};
  CHECK(grace_compute(workspace, structure, &results) == GRACE_OK);
  return results.energy;
}

static void check_bad_input(grace_workspace* workspace, grace_structure structure) {
  grace_results results = {0};
  grace_bonds bonds;
  species[3] = -1;
  CHECK(grace_compute(workspace, &structure, &results) == GRACE_BAD_STRUCTURE);
  CHECK(strstr(grace_last_error(), "atom 3"));
  CHECK(grace_get_bonds(workspace, &bonds) == GRACE_BAD_ARGUMENT);
  structure.positions = NULL;
  CHECK(grace_compute(workspace, &structure, &results) == GRACE_BAD_ARGUMENT);
  structure.atom_count = 0;
  CHECK(energy_of(workspace, &structure) == 0);
}

static void count_copy(void* calls, void* rows, size_t row_bytes) {
  CHECK(rows && row_bytes);
  ++*(int*)calls;
}

static void count_sum(void* calls, void* rows, size_t row_bytes, size_t number_size) {
  count_copy(calls, rows, row_bytes / number_size);
}

/* A cluster has no ghosts, so an engine's list of all pairs must give what our own search gives. */
static void check_domain(grace_workspace* workspace, grace_structure cluster) {
  int32_t centers[ATOMS], counts[ATOMS], lists[ATOMS][ATOMS - 1];
  const int32_t* neighbors[ATOMS];
  for (int atom = 0; atom < ATOMS; ++atom) {
    centers[atom] = ATOMS - 1 - atom;
    counts[atom] = ATOMS - 1;
    neighbors[atom] = lists[atom];
    for (int k = 0; k < ATOMS - 1; ++k) lists[atom][k] = (k + (k >= atom)) | 1 << 30;
  }
  int calls = 0;
  grace_domain domain = {ATOMS,     cluster.positions, species, ATOMS,      centers,   counts,
                         neighbors, 1 << 30,           NULL,    count_copy, count_sum, &calls};
  double forces[2][ATOMS][3], flux[ATOMS][9], trace = 0;
  grace_results own = {.forces = forces[0][0]};
  grace_results given = {.forces = forces[1][0], .flux_virials = flux[0]};
  memset(cluster.periodic, 0, sizeof cluster.periodic);
  CHECK(grace_compute(workspace, &cluster, &own) == GRACE_OK);
  CHECK(grace_compute_domain(workspace, &domain, &given) == GRACE_OK);
  CHECK(calls == 5); /* out, back, and back three more times for the flux */
  CHECK(own.energy == given.energy && memcmp(forces[0], forces[1], sizeof forces[0]) == 0);
  for (int atom = 0; atom < ATOMS; ++atom) trace += flux[atom][0];
  CHECK(fabs(trace / own.virial[0] - 1) < 1e-9);

  const double x = positions[5][0];
  positions[5][0] = NAN;
  CHECK(grace_compute_domain(workspace, &domain, &given) == GRACE_BAD_STRUCTURE && calls == 10);
  positions[5][0] = x;
  domain.ignored_bits = 0;
  CHECK(grace_compute_domain(workspace, &domain, &given) == GRACE_BAD_ARGUMENT);
  CHECK(grace_compute_output(workspace, &cluster, "none", flux[0], 1) == GRACE_BAD_ARGUMENT);
}

/* The first atoms of the crystal, in ever other numbers. One has none, and one is bad. */
static void check_batch(grace_workspace* workspace, grace_structure one, double tolerance) {
  enum { COUNT = 7, BAD = 2, ALL = 59 };
  const int64_t counts[COUNT] = {3, 0, 2, ATOMS, 1, 21, 5};
  double where[ALL][3], cells[COUNT][9], totals[COUNT], virials[COUNT][6], forces[ALL][3];
  int32_t kinds[ALL], periodic[COUNT][3], statuses[COUNT];
  for (int k = 0, first = 0; k < COUNT; first += counts[k++]) {
    memcpy(where + first, positions, counts[k] * sizeof *where);
    memcpy(kinds + first, species, counts[k] * sizeof *kinds);
    memcpy(cells[k], one.cell, sizeof one.cell);
    for (int axis = 0; axis < 3; ++axis) periodic[k][axis] = axis < k % 3;
    if (k == BAD) memcpy(where + first, where + first + 1, sizeof *where);
  }
  grace_batch batch = {COUNT, counts, where[0], kinds, cells[0], periodic[0]};
  grace_batch_results found = {
      .statuses = statuses, .total_energies = totals, .virials = virials[0], .forces = forces[0]};
  CHECK(grace_compute_batch(workspace, &batch, &found) == GRACE_OK);
  for (int k = 0, first = 0; k < COUNT; first += counts[k++]) {
    CHECK(statuses[k] == (k == BAD ? GRACE_BAD_STRUCTURE : GRACE_OK));
    if (k == BAD) {
      CHECK(isnan(totals[k]) && isnan(virials[k][5]) && isnan(forces[first + 1][2]));
      continue;
    }
    double own[ATOMS][3];
    grace_results alone = {.forces = own[0]};
    one.atom_count = counts[k];
    memcpy(one.periodic, periodic[k], sizeof one.periodic);
    CHECK(grace_compute(workspace, &one, &alone) == GRACE_OK);
    CHECK(fabs(totals[k] - alone.energy) <= tolerance * (1 + fabs(alone.energy)));
    CHECK(fabs(virials[k][3] - alone.virial[3]) <= tolerance * (1 + fabs(alone.virial[0])));
    for (int atom = 0; atom < counts[k]; ++atom)
      CHECK(fabs(forces[first + atom][1] - own[atom][1]) <= tolerance * (1 + fabs(own[atom][1])));
  }
  found.statuses = NULL;
  CHECK(grace_compute_batch(workspace, &batch, &found) == GRACE_BAD_ARGUMENT);
  batch.structure_count = 0;
  CHECK(grace_compute_batch(workspace, &batch, &found) == GRACE_OK);
}

/* Returns the force on atom 0 along x. */
static double check_model(grace_model* model, int precision) {
  grace_workspace* workspace = NULL;
  CHECK(grace_workspace_create(model, 3, &workspace) == GRACE_OK);
  CHECK(grace_model_element(model, 0) && !grace_model_element(model, 99));
  const grace_structure structure = crystal(grace_model_element_count(model));
  grace_model_free(model); /* the workspace keeps it alive */

  double forces[ATOMS][3], virials[ATOMS][6];
  grace_results results = {0};
  results.forces = &forces[0][0];
  results.atom_virials = &virials[0][0];
  results.keep_bonds = 1;
  grace_bonds bonds;
  CHECK(grace_compute(workspace, &structure, &results) == GRACE_OK);
  CHECK(grace_get_bonds(workspace, &bonds) == GRACE_OK && bonds.count > 128 * ATOMS);
  CHECK(fabs(forces[0][0]) > 1e-3);

  if (precision == GRACE_FLOAT64) {
    positions[0][0] += 1e-5;
    const double ahead = energy_of(workspace, &structure);
    positions[0][0] -= 2e-5;
    const double behind = energy_of(workspace, &structure);
    CHECK(fabs((behind - ahead) / 2e-5 / forces[0][0] - 1) < 1e-5);
  }
  check_batch(workspace, structure, precision == GRACE_FLOAT64 ? 1e-10 : 2e-4);
  check_domain(workspace, structure);
  check_bad_input(workspace, structure);
  grace_workspace_free(workspace);
  return forces[0][0];
}

int main(int argc, char** argv) {
  CHECK(argc == 2 && grace_abi_version() == GRACE_ABI_VERSION);
  grace_model* model = NULL;
  CHECK(grace_model_load("no such file", 0, &model) == GRACE_BAD_MODEL && !model);
  CHECK(strstr(grace_last_error(), "no such file: ") && strstr(grace_last_error(), "No such file"));
  CHECK(!grace_model_cutoff(model) && !grace_model_element(model, 0)); /* a status was ignored */
  CHECK(grace_model_load(".", 0, &model) == GRACE_BAD_MODEL);
  CHECK(strstr(grace_last_error(), "directory"));
  CHECK(grace_model_load(argv[0], 0, &model) == GRACE_BAD_MODEL);
  CHECK(strstr(grace_last_error(), "another kind of file"));
  CHECK(grace_model_load(argv[1], 16, &model) == GRACE_BAD_ARGUMENT);

  const char* elements[] = {"O", "Al", "O"};
  CHECK(grace_model_load_elements(argv[1], 0, elements, 3, &model) == GRACE_BAD_ARGUMENT);
  CHECK(grace_model_load_elements(argv[1], 0, elements, -1, &model) == GRACE_BAD_ARGUMENT);
  CHECK(grace_model_load_elements(argv[1], 0, elements, 2, &model) == GRACE_OK);
  CHECK(strcmp(grace_model_element(model, 1), "Al") == 0 && !grace_model_element(model, 2));
  check_model(model, GRACE_FLOAT64);

  const char* sets[] = {"baseline", "avx2", "avx512"};
  double plain = 0;
  for (int k = 0; k < 3; ++k) {
    setenv("GRACE_SIMD", sets[k], 1);
    for (int precision = GRACE_FLOAT64; precision >= GRACE_FLOAT32; precision -= 32) {
      if (grace_model_load(argv[1], precision, &model) == GRACE_BAD_ARGUMENT && k > 0) continue;
      CHECK(strcmp(grace_model_instruction_set(model), sets[k]) == 0);
      const double force = check_model(model, precision);
      if (plain == 0) plain = force;
      CHECK(fabs(force / plain - 1) < (precision == GRACE_FLOAT64 ? 1e-10 : 2e-4));
      printf("%s, float%d: %.12g\n", sets[k], precision, force);
    }
  }
  return 0;
}
