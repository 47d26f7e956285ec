/* evaluate FILE PRECISION: energies and forces for the structures on the standard input, so that
 * Python can test a build that it cannot load. Each is: atoms, pbc, cell, and species x y z. */
#include "check.h"

static double next(void) {
  double x;
  CHECK(scanf("%lf", &x) == 1);
  return x;
}

int main(int count, char** arguments) {
  grace_model* model;
  grace_workspace* workspace;
  CHECK(count == 3 && grace_model_load(arguments[1], atoi(arguments[2]), &model) == GRACE_OK);
  CHECK(grace_workspace_create(model, 2, &workspace) == GRACE_OK);
  for (int atoms; scanf("%d", &atoms) == 1;) {
    double* numbers = calloc(7 * atoms + 1, sizeof(double));
    int32_t* species = calloc(atoms + 1, sizeof(int32_t));
    grace_structure structure = {atoms, numbers, species, {{0}}, {0}};
    for (int k = 0; k < 3; ++k) structure.periodic[k] = (int32_t)next();
    for (int k = 0; k < 9; ++k) structure.cell[k / 3][k % 3] = next();
    for (int atom = 0; atom < atoms; ++atom) {
      species[atom] = (int32_t)next();
      for (int k = 0; k < 3; ++k) numbers[3 * atom + k] = next();
    }
    grace_results results = {0};
    results.energies = numbers + 3 * atoms;
    results.forces = numbers + 4 * atoms;
    CHECK(grace_compute(workspace, &structure, &results) == GRACE_OK);
    for (int k = 3 * atoms; k < 7 * atoms; ++k) printf("%.17g ", numbers[k]);
    printf("\n");
    free(numbers);
    free(species);
  }
  grace_workspace_free(workspace);
  grace_model_free(model);
}
