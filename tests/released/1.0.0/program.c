/* Prints the energy and forces of a distorted two-atom cell:  forces model.grace Mo */
#include <grace.h>
#include <stdio.h>

static int fail(void) {
  fprintf(stderr, "error: %s\n", grace_last_error());
  return 1;
}

int main(int argc, const char** argv) {
  if (argc != 3) {
    fprintf(stderr, "usage: forces MODEL.grace ELEMENT\n");
    return 2;
  }
  grace_model* model = NULL;
  grace_workspace* workspace = NULL;
  if (grace_model_load_elements(argv[1], GRACE_PRECISION_OF_FILE, &argv[2], 1, &model))
    return fail();
  if (grace_workspace_create(model, 1, &workspace)) return fail();

  const double positions[2][3] = {{0, 0, 0}, {1.5, 1.6, 1.7}};
  const int32_t species[2] = {0, 0};
  const grace_structure structure = {.atom_count = 2,
                                     .positions = &positions[0][0],
                                     .species = species,
                                     .cell = {{3.2, 0, 0}, {0, 3.2, 0}, {0, 0, 3.2}},
                                     .periodic = {1, 1, 1}};
  double forces[2][3];
  grace_results results = {.forces = &forces[0][0]};
  if (grace_compute(workspace, &structure, &results)) return fail();

  printf("energy %.10f\n", results.energy);
  for (int atom = 0; atom < 2; ++atom)
    printf("force %.10f %.10f %.10f\n", forces[atom][0], forces[atom][1], forces[atom][2]);
  grace_workspace_free(workspace);
  grace_model_free(model);
  return 0;
}
