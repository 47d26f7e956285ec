// The functions of grace.h. They check their pointers, and turn exceptions into a status.
#include <algorithm>
#include <cstring>
#include <string>

#include "batch.h"
#include "cpu_count.h"
#include "cuda/card.h"
#include "error.h"
#include "grace.h"
#include "guarded.h"
#include "input_limits.h"
#include "workspace.h"

// Programs that were compiled with the header of release 1.0 pass structs of exactly these sizes.
static_assert(sizeof(void*) != 8 ||
                  (sizeof(grace_structure) == 112 && sizeof(grace_domain) == 96 &&
                   sizeof(grace_results) == 104 && sizeof(grace_bonds) == 40 &&
                   sizeof(grace_batch) == 48 && sizeof(grace_batch_results) == 56),
              "a struct without a member `size` must never change: see the top of grace.h");

struct grace_model {
  std::shared_ptr<const grace::Model> shared;
};

struct grace_workspace : grace::Workspace {
  using Workspace::Workspace;
  grace::Batches batches;
};

namespace {

using grace::Error;
using grace::guarded;
using grace::require;

// Copies `value` into a struct of the caller's that begins with its size, as far as that reaches.
// The caller's struct is shorter than ours if it was compiled with an earlier header.
template <class Struct>
void write_sized(Struct value, Struct* to) {
  std::memcpy(&value.size, to, sizeof value.size);
  std::memcpy(to, &value, std::min(value.size, sizeof value));
}

std::vector<std::string> symbols_of(const char* const* elements, int count) {
  require(count >= 0, "the number of elements is negative.");
  std::vector<std::string> symbols;
  for (int k = 0; k < count; ++k) {
    require(elements && elements[k], "an element is NULL.");
    symbols.emplace_back(elements[k]);
  }
  return symbols;
}

}  // namespace

int grace_abi_version() { return GRACE_ABI_VERSION; }

const char* grace_last_error() { return grace::last_error.c_str(); }

grace_status grace_model_load(const char* path, int precision, grace_model** model) {
  return grace_model_load_elements(path, precision, nullptr, 0, model);
}

grace_status grace_model_load_elements(const char* path, int precision, const char* const* elements,
                                       int element_count, grace_model** model) {
  return guarded([&] {
    require(path && model, "grace_model_load needs a path and a place for the model.");
    const std::vector<std::string> symbols = symbols_of(elements, element_count);
    try {
      *model = new grace_model{grace::load_model(grace::read_file(path), precision, symbols)};
    } catch (const Error& error) {
      throw Error(error.status, std::string(path) + ": " + error.what());
    }
  });
}

grace_status grace_model_load_bytes(const void* bytes, size_t size, int precision,
                                    grace_model** model) {
  return grace_model_load_elements_bytes(bytes, size, precision, nullptr, 0, model);
}

grace_status grace_model_load_elements_bytes(const void* bytes, size_t size, int precision,
                                             const char* const* elements, int element_count,
                                             grace_model** model) {
  return guarded([&] {
    require(bytes && model, "grace_model_load_bytes needs bytes and a place for the model.");
    *model = new grace_model{grace::load_model({static_cast<const char*>(bytes), size}, precision,
                                               symbols_of(elements, element_count))};
  });
}

void grace_model_free(grace_model* model) { delete model; }

int grace_model_element_count(const grace_model* model) {
  return model ? static_cast<int>(model->shared->program.elements.size()) : 0;
}

const char* grace_model_element(const grace_model* model, int index) {
  const bool exists = index >= 0 && index < grace_model_element_count(model);
  return exists ? model->shared->program.elements[index].c_str() : nullptr;
}

double grace_model_cutoff(const grace_model* model) {
  return model ? model->shared->program.largest_cutoff() : 0;
}

double grace_model_pair_cutoff(const grace_model* model, int first, int second) {
  if (!grace_model_element(model, first) || !grace_model_element(model, second)) return 0;
  const int count = grace_model_element_count(model);
  const std::vector<double>& cutoffs = model->shared->program.cutoffs;
  return std::max(cutoffs[first * count + second], cutoffs[second * count + first]);
}

double grace_model_reach(const grace_model* model) {
  return model ? model->shared->program.layer_count() * grace_model_cutoff(model) : 0;
}

int grace_model_precision(const grace_model* model) {
  if (!model) return 0;
  return model->shared->use_double ? GRACE_FLOAT64 : GRACE_FLOAT32;
}

size_t grace_model_exchanged_bytes(const grace_model* model) {
  return model ? model->shared->preferred_engine().exchanged_bytes() : 0;
}

size_t grace_model_output_size(const grace_model* model, const char* name) {
  return model && name ? model->shared->output_size(name) : 0;
}

const char* grace_model_instruction_set(const grace_model* model) {
  return model ? model->shared->preferred_engine().name() : nullptr;
}

grace_status grace_cuda_card_count(int* count) {
  return guarded([&] {
    require(count, "grace_cuda_card_count needs a place for the result.");
    *count = 0;
    *count = grace::cuda::card_count();
  });
}

grace_status grace_cuda_describe_card(int index, grace_cuda_card* card) {
  return guarded([&] {
    require(card, "grace_cuda_describe_card needs a place for the result.");
    write_sized(grace::cuda::describe_card(index), card);
  });
}

grace_status grace_model_on_cuda(const grace_model* model, int card, const char* kernel_file,
                                 grace_model** moved) {
  return guarded([&] {
    require(model && kernel_file && moved, "an argument of grace_model_on_cuda is NULL.");
    try {
      *moved =
          new grace_model{grace::move_to_cuda(model->shared, card, grace::read_file(kernel_file))};
    } catch (const Error& error) {
      if (error.status != GRACE_BAD_MODEL) throw;
      throw Error(error.status, std::string(kernel_file) + ": " + error.what());
    }
  });
}

grace_status grace_model_on_cuda_bytes(const grace_model* model, int card, const void* bytes,
                                       size_t size, grace_model** moved) {
  return guarded([&] {
    require(model && bytes && moved, "an argument of grace_model_on_cuda_bytes is NULL.");
    *moved = new grace_model{
        grace::move_to_cuda(model->shared, card, {static_cast<const char*>(bytes), size})};
  });
}

int grace_used_gpu(const grace_workspace* workspace) { return workspace && workspace->used_gpu(); }

int grace_default_thread_count() { return grace::default_thread_count(); }

grace_status grace_workspace_create(const grace_model* model, int threads,
                                    grace_workspace** workspace) {
  return guarded([&] {
    require(model && workspace, "grace_workspace_create needs a model and a place for the result.");
    require(threads >= 0 && threads <= grace::kMaxThreads, "threads must be from 0 to 1024.");
    *workspace =
        new grace_workspace(model->shared, threads ? threads : grace::default_thread_count());
  });
}

void grace_workspace_free(grace_workspace* workspace) { delete workspace; }

int grace_workspace_threads(const grace_workspace* workspace) {
  return workspace ? workspace->threads() : 0;
}

void grace_workspace_set_interrupt(grace_workspace* workspace, int (*should_stop)(void*),
                                   void* user) {
  if (workspace) workspace->interruption().set_callback(should_stop, user);
}

void grace_workspace_set_incremental(grace_workspace* workspace, int is_on) {
  if (workspace) workspace->set_incremental(is_on != 0);
}

int64_t grace_computed_atoms(const grace_workspace* workspace) {
  return workspace ? static_cast<int64_t>(workspace->computed_atoms()) : 0;
}

grace_status grace_compute_weighted(grace_workspace* workspace, const grace_structure* structure,
                                    const double* weights, grace_results* results) {
  return guarded([&] {
    require(workspace && structure && results, "an argument of grace_compute_weighted is NULL.");
    workspace->interruption().begin_call();
    workspace->compute(*structure, *results, weights);
  });
}

grace_status grace_compute(grace_workspace* workspace, const grace_structure* structure,
                           grace_results* results) {
  return guarded([&] {
    require(workspace && structure && results, "an argument of grace_compute is NULL.");
    workspace->interruption().begin_call();
    workspace->compute(*structure, *results);
  });
}

grace_status grace_compute_batch(grace_workspace* workspace, const grace_batch* batch,
                                 grace_batch_results* results) {
  return guarded([&] {
    require(workspace && batch && results, "an argument of grace_compute_batch is NULL.");
    workspace->interruption().begin_call();
    workspace->batches.compute(*workspace, *batch, *results);
  });
}

grace_status grace_compute_domain(grace_workspace* workspace, const grace_domain* domain,
                                  grace_results* results) {
  return guarded([&] {
    require(workspace && domain && results, "an argument of grace_compute_domain is NULL.");
    workspace->interruption().begin_call();
    workspace->compute(*domain, *results);
  });
}

grace_status grace_compute_output(grace_workspace* workspace, const grace_structure* structure,
                                  const char* name, double* values, size_t size) {
  return guarded([&] {
    require(workspace && structure && name && values,
            "an argument of grace_compute_output is NULL.");
    workspace->interruption().begin_call();
    workspace->compute_output(*structure, name, values, size);
  });
}

grace_status grace_compute_domain_output(grace_workspace* workspace, const grace_domain* domain,
                                         const char* name, double* values, size_t size) {
  return guarded([&] {
    require(workspace && domain && name && values,
            "an argument of grace_compute_domain_output is NULL.");
    workspace->interruption().begin_call();
    workspace->compute_output(*domain, name, values, size);
  });
}

grace_status grace_get_bonds(const grace_workspace* workspace, grace_bonds* bonds) {
  return guarded([&] {
    require(workspace && bonds && workspace->bonds(),
            "grace_get_bonds must follow a successful grace_compute with keep_bonds set.");
    const grace::BondRecord& record = *workspace->bonds();
    *bonds = {static_cast<int64_t>(record.centers.size()), record.centers.data(),
              record.neighbors.data(), record.vectors.data(), record.gradients.data()};
  });
}

int grace_get_short_bond(const grace_workspace* workspace, grace_short_bond* bond) {
  grace_short_bond found{};
  if (!workspace || !workspace->find_short_bond(found)) return 0;
  if (bond) write_sized(found, bond);
  return 1;
}
