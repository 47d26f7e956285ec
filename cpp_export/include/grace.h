/* The C interface of the GRACE runtime. Units are Å and eV.
 *
 * A model is immutable and may serve any number of workspaces. A workspace owns threads, scratch
 * memory and a neighbour list, and serves one call at a time. No C++ exception leaves a function.
 * docs/c-interface.md is the manual.
 *
 * A compiled program keeps working with later versions of the library, by these rules:
 * - Initialise every struct with zeros.
 * - A struct whose first member is `size` may get more members at its end. Set `size` to the sizeof
 *   of the struct. The library touches no byte beyond that, and takes missing members to be zero.
 * - A struct without that member never changes. New inputs and results come with new functions. */
#ifndef GRACE_H
#define GRACE_H

#include <stddef.h>
#include <stdint.h>

#if defined(__GNUC__)
#define GRACE_API __attribute__((visibility("default")))
#else
#define GRACE_API
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* Changes whenever a program has to be compiled again. */
#define GRACE_ABI_VERSION 1

typedef enum grace_status {
  GRACE_OK = 0,
  GRACE_BAD_ARGUMENT = 1,
  GRACE_BAD_MODEL = 2,
  GRACE_BAD_STRUCTURE = 3,
  GRACE_OUT_OF_MEMORY = 4,
  GRACE_INTERNAL_ERROR = 5,
  GRACE_INTERRUPTED = 6,    /* see grace_workspace_set_interrupt */
  GRACE_CUDA_FAILED = 7,    /* there is no driver or card, or the driver reports a failure */
  GRACE_CUDA_DISAGREES = 8, /* see grace_model_on_cuda */
  GRACE_REPEAT_ON_CPU = 9   /* see grace_model_on_cuda */
} grace_status;

/* The precision of the network. Geometry and the sums over atoms are always float64. */
enum { GRACE_PRECISION_OF_FILE = 0, GRACE_FLOAT32 = 32, GRACE_FLOAT64 = 64 };

typedef struct grace_model grace_model;
typedef struct grace_workspace grace_workspace;

typedef struct grace_structure {
  int64_t atom_count;
  const double* positions; /* [atom][3]; they may lie outside the cell */
  const int32_t* species;  /* [atom]: indices of the model's elements */
  double cell[3][3];       /* one vector per row; those of other than periodic axes are ignored */
  int32_t periodic[3];
} grace_structure;

/* One rank's part of a structure, for an MD code that distributes the atoms. Periodic images and
 * other ranks' atoms are ghosts: atoms that are no centres. If `neighbors` and `neighbor_counts`
 * are NULL, the runtime searches among all atoms itself. That is the fast way on a GPU. */
typedef struct grace_domain {
  int64_t atom_count;      /* with ghosts */
  const double* positions; /* [atom][3] */
  const int32_t* species;  /* [atom]: negative for an atom that is to be ignored */
  int64_t center_count;
  const int32_t* centers;          /* the atoms whose energies this rank computes, each once */
  const int32_t* neighbor_counts;  /* [atom], read for centres only */
  const int32_t* const* neighbors; /* [atom][k]: all within the cutoff, and any beyond */
  int32_t ignored_bits;            /* of each entry of `neighbors` */
  const double* weights;           /* [atom]: the energy is the sum of weight times E; or NULL */

  /* Called between layers, on the calling thread, and equally often on all ranks. `rows` has one
   * row for each atom. The first copies each centre's row to its ghosts on all ranks. The second
   * adds each ghost's row to its centre's; the numbers are float (size 4) or double (size 8). */
  void (*copy_to_ghosts)(void* user, void* rows, size_t row_bytes);
  void (*add_from_ghosts)(void* user, void* rows, size_t row_bytes, size_t number_size);
  void* user;
} grace_domain;

/* Each array is the caller's, and may be NULL. If only energies are wanted, the backward pass is
 * skipped and the virial is zero. Ghosts get their share, which the caller adds to their centres.
 */
typedef struct grace_results {
  double* energies;     /* [atom] */
  double* forces;       /* [atom][3] */
  double* atom_virials; /* [atom][6]: each atom has half of each of its bonds */
  int32_t keep_bonds;   /* nonzero: grace_get_bonds will be called */
  double energy;
  double virial[6];         /* -dE/d(strain), in the order xx yy zz xy xz yz */
  double shortest_distance; /* of a bond; infinity if there is none */
  /* [atom][3][3]: for atom j, the sum of (r_i - r_j)[a] dE_i/dr_j[b] over all atoms i and their
   * images. Times j's velocity along b, this is its share of the heat flux along a. For a model of
   * several layers it takes three more backward passes through all layers but the last. */
  double* flux_virials;
} grace_results;

/* The bonds of the last call, grouped by centre. Valid until the workspace is used again. */
typedef struct grace_bonds {
  int64_t count;
  const int32_t* centers;
  const int32_t* neighbors;
  const double* vectors;   /* [bond][3], from the centre to the neighbour */
  const double* gradients; /* [bond][3]: dE/d(vector) */
} grace_bonds;

/* A bond that is much shorter than any between the same elements in the model's training data. */
typedef struct grace_short_bond {
  size_t size; /* sizeof(grace_short_bond), set by the caller */
  int32_t center, neighbor;
  double length;
  double shortest_in_training; /* the cutoff, if these elements were never neighbours */
} grace_short_bond;

/* An NVIDIA GPU. */
typedef struct grace_cuda_card {
  size_t size;            /* sizeof(grace_cuda_card), set by the caller */
  int32_t architecture;   /* 90 for sm_90 */
  int32_t driver_version; /* the newest CUDA that the driver supports: 12040 for 12.4 */
  char name[256];
} grace_cuda_card;

/* Many structures, with the atoms of one after those of the other. */
typedef struct grace_batch {
  int64_t structure_count;
  const int64_t* atom_counts; /* [structure] */
  const double* positions;    /* [atom][3] */
  const int32_t* species;     /* [atom] */
  const double* cells;        /* [structure][3][3] */
  const int32_t* periodic;    /* [structure][3] */
} grace_batch;

/* Each array is the caller's, and all but `statuses` may be NULL. They mean what their namesakes in
 * grace_results do. If only energies are wanted, the backward pass is skipped. */
typedef struct grace_batch_results {
  /* [structure]: GRACE_OK, or GRACE_BAD_STRUCTURE. All results of a bad one are NaN, and
   * grace_compute says what is wrong with it. */
  int32_t* statuses;
  double* total_energies;     /* [structure] */
  double* virials;            /* [structure][6] */
  double* shortest_distances; /* [structure] */
  double* energies;           /* [atom] */
  double* forces;             /* [atom][3] */
  double* atom_virials;       /* [atom][6] */
} grace_batch_results;

GRACE_API int grace_abi_version(void);

/* Why the last call on this thread failed. */
GRACE_API const char* grace_last_error(void);

/* Load a runtime file (*.grace). The widest instruction set of this CPU is used, unless the
 * environment variable GRACE_SIMD names another: baseline, avx2 or avx512. */
GRACE_API grace_status grace_model_load(const char* path, int precision, grace_model** model);
GRACE_API grace_status grace_model_load_bytes(const void* bytes, size_t size, int precision,
                                              grace_model** model);
/* Keeps only these of the file's elements, and gives them the indices 0, 1, ... */
GRACE_API grace_status grace_model_load_elements(const char* path, int precision,
                                                 const char* const* elements, int element_count,
                                                 grace_model** model);
GRACE_API grace_status grace_model_load_elements_bytes(const void* bytes, size_t size,
                                                       int precision, const char* const* elements,
                                                       int element_count, grace_model** model);
GRACE_API void grace_model_free(grace_model* model);

/* For a model that is NULL, these give 0 or NULL. */
GRACE_API int grace_model_element_count(const grace_model* model);
GRACE_API const char* grace_model_element(const grace_model* model, int index); /* or NULL */
GRACE_API double grace_model_cutoff(const grace_model* model);                  /* the largest */
GRACE_API double grace_model_pair_cutoff(const grace_model* model, int first,
                                         int second); /* or 0 */
/* No atom's energy depends on atoms further away than this: the cutoff times the layers. */
GRACE_API double grace_model_reach(const grace_model* model);
GRACE_API int grace_model_precision(const grace_model* model);
/* The bytes for each atom that the callbacks get in one call of grace_compute_domain with forces.
 * It is zero for a model of one layer, which needs no callbacks. */
GRACE_API size_t grace_model_exchanged_bytes(const grace_model* model);
/* How many numbers each atom has in the further output of this name; 0 if the file has none. A file
 * with extrapolation grades has "grades": gamma, and for a cluster model also sigma and the
 * cluster. */
GRACE_API size_t grace_model_output_size(const grace_model* model, const char* name);
GRACE_API const char* grace_model_instruction_set(const grace_model* model);

/* The cards that CUDA_VISIBLE_DEVICES leaves to this process. The first call opens the driver. */
GRACE_API grace_status grace_cuda_card_count(int* count);
GRACE_API grace_status grace_cuda_describe_card(int index, grace_cuda_card* card);

/* Makes a further model, whose workspaces compute on this card. `grace_utils export --format cuda`
 * writes the kernel file from the model's runtime file. It holds code, so use only your own.
 *
 * The card is first compared with the CPU on a small structure. If they differ, the status is
 * GRACE_CUDA_DISAGREES.
 *
 * The CPU still computes flux_virials, calls with keep_bonds, and any structure that is beyond the
 * card's limits. For a domain of a model of several layers it cannot do the last by itself, since
 * other ranks take part. The call then returns GRACE_REPEAT_ON_CPU after its last callback, and all
 * ranks must repeat it with a workspace of the original model. They must also agree on keep_bonds.
 */
GRACE_API grace_status grace_model_on_cuda(const grace_model* model, int card,
                                           const char* kernel_file, grace_model** moved);
GRACE_API grace_status grace_model_on_cuda_bytes(const grace_model* model, int card,
                                                 const void* bytes, size_t size,
                                                 grace_model** moved);
/* 1 if the results of the workspace's last call came from a GPU, and otherwise 0. */
GRACE_API int grace_used_gpu(const grace_workspace* workspace);

/* The number of threads that the process may use: the smallest number that its affinity mask, the
 * quotas of its cgroups, Slurm and OMP_NUM_THREADS allow. */
GRACE_API int grace_default_thread_count(void);

/* With threads = 0, the workspace has the default number. A workspace keeps its model alive. The
 * same structure gives the same bits, on any number of threads. */
GRACE_API grace_status grace_workspace_create(const grace_model* model, int threads,
                                              grace_workspace** workspace);
GRACE_API void grace_workspace_free(grace_workspace* workspace);
GRACE_API int grace_workspace_threads(const grace_workspace* workspace);
/* From now on, a long call runs should_stop(user) about ten times a second, on the calling thread.
 * If that returns nonzero, the call ends with GRACE_INTERRUPTED and without results, unless it was
 * about to finish. The workspace stays usable. Other ranks are not told. NULL switches this off. */
GRACE_API void grace_workspace_set_interrupt(grace_workspace* workspace,
                                             int (*should_stop)(void* user), void* user);
/* A call for energies alone, for a structure or a domain, is compared with the last such call. If
 * few atoms differ, a CPU computes only the atoms that these reach, and takes a rejected move back
 * without computing. This is on by default. Switch it off if a domain's neighbour list leaves out
 * some atoms within the cutoff. */
GRACE_API void grace_workspace_set_incremental(grace_workspace* workspace, int is_on);
/* How many atoms' energies the last call for a structure or a domain has computed. */
GRACE_API int64_t grace_computed_atoms(const grace_workspace* workspace);

GRACE_API grace_status grace_compute(grace_workspace* workspace, const grace_structure* structure,
                                     grace_results* results);
/* The results are those of the sum of weights[atom] times the atom's energy. */
GRACE_API grace_status grace_compute_weighted(grace_workspace* workspace,
                                              const grace_structure* structure,
                                              const double* weights, grace_results* results);
/* What grace_compute gives for each structure, up to rounding, and faster if they are small. A bad
 * structure does not make the call fail. */
GRACE_API grace_status grace_compute_batch(grace_workspace* workspace, const grace_batch* batch,
                                           grace_batch_results* results);
/* All ranks must agree on whether they want the backward pass, and on whether they want
 * flux_virials. A bad structure is reported only after the last callback, so that no rank is left
 * waiting. */
GRACE_API grace_status grace_compute_domain(grace_workspace* workspace, const grace_domain* domain,
                                            grace_results* results);
/* A further output that the file holds by this name: `values` is [atom][size]. */
GRACE_API grace_status grace_compute_output(grace_workspace* workspace,
                                            const grace_structure* structure, const char* name,
                                            double* values, size_t size);
/* The same for a domain. All ranks must make the call. Atoms that are no centres get zeros. */
GRACE_API grace_status grace_compute_domain_output(grace_workspace* workspace,
                                                   const grace_domain* domain, const char* name,
                                                   double* values, size_t size);
GRACE_API grace_status grace_get_bonds(const grace_workspace* workspace, grace_bonds* bonds);
/* After a successful call for one structure or domain: returns 1 if a bond was shorter than 85% of
 * the shortest between its elements in the training data, and gives the worst such bond. Returns 0
 * otherwise, and always if the file has no record of the training distances. */
GRACE_API int grace_get_short_bond(const grace_workspace* workspace, grace_short_bond* bond);

#ifdef __cplusplus
}
#endif

#endif /* GRACE_H */
