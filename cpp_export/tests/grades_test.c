/* The grades of a domain are those of the whole structure. */
#include <math.h>

#include "check.h"

enum { ATOMS = 4, SIZE = 3 };

static void count_copy(void* calls, void* rows, size_t row_bytes) {
  CHECK(rows && row_bytes);
  ++*(int*)calls;
}

static void never_sum(void* user, void* rows, size_t row_bytes, size_t number_size) {
  CHECK(!user && !rows && !row_bytes && !number_size);
}

int main(int argc, char** argv) {
  grace_model* model = NULL;
  grace_workspace* workspace = NULL;
  CHECK(argc == 2 && grace_model_load(argv[1], 0, &model) == GRACE_OK);
  CHECK(grace_workspace_create(model, 1, &workspace) == GRACE_OK);
  CHECK(grace_model_output_size(model, "grades") == SIZE);
  CHECK(!grace_model_output_size(model, "none") && !grace_model_output_size(model, NULL));

  double positions[ATOMS][3] = {{0, 0, 0}, {2.5, 0.2, 0}, {0.3, 2.4, 0.4}, {1, 1, 1}};
  const int32_t species[ATOMS] = {0, 1, 2, -1}, centers[] = {2, 0, 1}, counts[] = {3, 3, 3};
  const int32_t lists[3][3] = {{1, 2, 3}, {0, 2, 3}, {0, 1, 3}};
  const int32_t* neighbors[] = {lists[0], lists[1], lists[2]};
  const grace_structure whole = {3, positions[0], species, {{0}}, {0}};
  int calls = 0;
  grace_domain domain = {ATOMS, positions[0], species,    3,         centers, counts, neighbors,
                         0,     NULL,         count_copy, never_sum, &calls};
  double wanted[ATOMS][SIZE] = {{0}}, found[ATOMS][SIZE] = {[3] = {1, 1, 1}};
  CHECK(grace_compute_output(workspace, &whole, "grades", wanted[0], SIZE) == GRACE_OK);
  CHECK(grace_compute_domain_output(workspace, &domain, "grades", found[0], SIZE) == GRACE_OK);
  CHECK(calls == 1 && wanted[0][0] > 1);
  for (int k = 0; k < ATOMS * SIZE; ++k)
    CHECK(found[k / SIZE][k % SIZE] == wanted[k / SIZE][k % SIZE]);

  positions[1][0] = NAN; /* the other ranks still get their call */
  CHECK(grace_compute_domain_output(workspace, &domain, "grades", found[0], SIZE) ==
            GRACE_BAD_STRUCTURE &&
        calls == 2);
  CHECK(grace_compute_domain_output(workspace, &domain, "grades", found[0], 1) ==
        GRACE_BAD_ARGUMENT);
  domain.copy_to_ghosts = NULL;
  CHECK(grace_compute_domain_output(workspace, &domain, "grades", found[0], SIZE) ==
        GRACE_BAD_ARGUMENT);
  grace_workspace_free(workspace);
  grace_model_free(model);
  return 0;
}
