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
  check_bad_input(workspace, structure);
  grace_workspace_free(workspace);
  return forces[0][0];
}

int main(int argc, char** argv) {
  CHECK(argc == 2 && grace_abi_version() == GRACE_ABI_VERSION);
  grace_model* model = NULL;
  CHECK(grace_model_load("no such file", 0, &model) == GRACE_BAD_MODEL && !model);
  CHECK(grace_model_load(argv[0], 0, &model) == GRACE_BAD_MODEL);
  CHECK(grace_model_load(argv[1], 16, &model) == GRACE_BAD_ARGUMENT);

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
