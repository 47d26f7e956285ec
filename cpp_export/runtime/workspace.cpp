#include "workspace.h"

#include <string>

#include "error.h"

namespace grace {
namespace {

void check_atoms(const System& system, int elements) {
  if (system.atom_count < 0 || system.atom_count > INT32_MAX ||
      (system.atom_count > 0 && !(system.positions && system.species)))
    throw Error(GRACE_BAD_ARGUMENT, "the structure needs an atom count, positions and species.");
  for (int32_t atom = 0; atom < system.atom_count; ++atom) {
    if (system.domain && system.species[atom] < 0) continue;
    if (system.species[atom] < 0 || system.species[atom] >= elements)
      bad_atom(atom, "has a species that is no index of the model's elements.");
    if (!is_within_limits(system.position(atom)))
      bad_atom(atom, "has a position that is NaN or beyond 1e9 Å. Has the simulation blown up?");
  }
}

void check_centers(const grace_domain& domain) {
  if (domain.center_count > 0 && !(domain.centers && !domain.neighbor_counts == !domain.neighbors))
    throw Error(GRACE_BAD_ARGUMENT,
                "the domain needs centres, and both or neither of neighbors and neighbor_counts.");
  for (int64_t k = 0; k < domain.center_count; ++k)
    if (domain.centers[k] < 0 || domain.centers[k] >= domain.atom_count)
      throw Error(GRACE_BAD_ARGUMENT, "the centres hold an index that is no atom's.");
}

}  // namespace

System Workspace::describe(const grace_structure& structure) {
  has_record_ = false;
  System system{structure.atom_count, structure.positions, structure.species};
  check_atoms(system, model_->program.element_count());
  system.structure = &structure;
  system.lattice = &lattice_.emplace(structure);
  return system;
}

void Workspace::find_neighbors(System& system) {
  if (!system.structure) return;
  system.list = &neighbors_;
  profile_.time("bonds: Search", [&] {
    if (system.atom_count > 0) neighbors_.update(*system.structure, *lattice_, cutoff_, pool_);
  });
}

System Workspace::prepare(const grace_structure& structure) {
  System system = describe(structure);
  find_neighbors(system);
  return system;
}

template <class Run>
void Workspace::on_an_engine(System system, bool on_gpu, bool is_shared, Run run) {
  used_gpu_ = on_gpu;
  try {
    if (on_gpu) return run(*on_gpu_, system);
  } catch (const Error& error) {
    // The other ranks have made their exchanges by now, so all must repeat the call together.
    if (error.status != GRACE_REPEAT_ON_CPU || is_shared) throw;
    used_gpu_ = false;
  }
  try {
    find_neighbors(system);
  } catch (const Error& error) {
    system.has_centers = false;
    if (is_shared && error.status == GRACE_BAD_STRUCTURE) run(*on_cpu_, system);
    throw;
  }
  run(*on_cpu_, system);
}

bool Workspace::may_update(const System& system, const grace_results& results) const {
  const bool has_atoms = system.atom_count > 0 && system.atom_count <= INT32_MAX &&
                         system.positions && system.species && system.has_centers;
  return is_incremental_ && has_atoms && wants_only_energies(results) && !gpu_can_compute(results);
}

bool Workspace::update_energies(const System& system, grace_results& results) {
  if (!may_update(system, results)) return false;
  has_record_ = used_gpu_ = false;
  const std::optional<size_t> computed = on_cpu_->update_energies(system, results);
  computed_atoms_ = computed.value_or(0);
  return computed.has_value();
}

void Workspace::evaluate(System system, grace_results& results) {
  has_record_ = false;
  system.is_remembered = may_update(system, results);
  computed_atoms_ = system.center_count();
  const bool is_shared = system.domain && model_->engine->exchanged_bytes();
  on_an_engine(system, gpu_can_compute(results), is_shared,
               [&](Evaluator& evaluator, const System& ready) {
                 evaluator.compute(ready, results, results.keep_bonds ? &record_ : nullptr);
               });
  has_record_ = results.keep_bonds && system.has_centers;
}

void Workspace::evaluate_output(const System& system, const std::string& name, double* values) {
  const bool is_shared = system.domain && model_->engine->exchanged_bytes(name);
  on_an_engine(system, on_gpu_ && on_gpu_->can_compute(name), is_shared,
               [&](Evaluator& evaluator, const System& ready) {
                 evaluator.compute_output(ready, name, values);
               });
}

template <class Evaluate>
void Workspace::with_all_ranks(const grace_domain& domain, size_t exchanged_bytes,
                               Evaluate evaluate) {
  if (exchanged_bytes && !(domain.copy_to_ghosts && domain.add_from_ghosts))
    throw Error(GRACE_BAD_ARGUMENT, "a model of several layers needs both callbacks.");
  has_record_ = false;
  System system{domain.atom_count, domain.positions, domain.species, nullptr, nullptr, &domain};
  try {
    check_atoms(system, model_->program.element_count());
  } catch (const Error& error) {
    if (error.status != GRACE_BAD_STRUCTURE) throw;
    system.has_centers = false;
    evaluate(system);
    throw;
  }
  check_centers(domain);
  if (!domain.neighbors && domain.center_count > 0) {
    domain_structure_ = {domain.atom_count, domain.positions, domain.species, {}, {}};
    system.structure = &domain_structure_;
    system.lattice = &lattice_.emplace(domain_structure_);
  }
  evaluate(system);
}

void Workspace::compute(const grace_structure& structure, grace_results& results,
                        const double* weights) {
  // A move must not take time for each atom, so only the atoms that have changed are checked.
  System unchecked{structure.atom_count, structure.positions, structure.species};
  unchecked.structure = &structure;
  unchecked.own_weights = weights;
  if (update_energies(unchecked, results)) return;

  System system = describe(structure);
  system.own_weights = weights;
  evaluate(system, results);
}

void Workspace::compute(const grace_domain& domain, grace_results& results) {
  with_all_ranks(domain, model_->engine->exchanged_bytes(), [&](const System& system) {
    if (!update_energies(system, results)) evaluate(system, results);
  });
}

void Workspace::compute(const BondList& bonds, const int32_t* species, grace_results& results) {
  const auto count = static_cast<int32_t>(bonds.starts.size() - 1);
  evaluate({count, nullptr, species, &bonds}, results);
}

void Workspace::compute_output(const grace_structure& structure, const std::string& name,
                               double* values, size_t size) {
  check_output(name, size);
  evaluate_output(describe(structure), name, values);
}

void Workspace::compute_output(const grace_domain& domain, const std::string& name, double* values,
                               size_t size) {
  check_output(name, size);
  with_all_ranks(domain, model_->engine->exchanged_bytes(name),
                 [&](const System& system) { evaluate_output(system, name, values); });
}

void Workspace::check_output(const std::string& name, size_t size) const {
  if (!model_->output_size(name))
    throw Error(GRACE_BAD_ARGUMENT, "the model has no output named " + name + ".");
  if (size != model_->output_size(name))
    throw Error(GRACE_BAD_ARGUMENT, "the output " + name + " has another size.");
}

}  // namespace grace
