#include "workspace.h"

#include <algorithm>
#include <string>

#include "error.h"
#include "input_limits.h"

namespace grace {
namespace {

constexpr int kFewestAtomsPerThread = 4;

[[noreturn]] void bad_atom(int64_t atom, const std::string& problem) {
  throw Error(GRACE_BAD_STRUCTURE, "atom " + std::to_string(atom) + " " + problem);
}

void check_atoms(const System& system, int elements) {
  if (system.atom_count < 0 || system.atom_count > INT32_MAX ||
      (system.atom_count > 0 && !(system.positions && system.species)))
    throw Error(GRACE_BAD_ARGUMENT, "the structure needs an atom count, positions and species.");
  for (int32_t atom = 0; atom < system.atom_count; ++atom) {
    if (system.domain && system.species[atom] < 0) continue;
    if (system.species[atom] < 0 || system.species[atom] >= elements)
      bad_atom(atom, "has a species that is no index of the model's elements.");
    for (const double x : system.position(atom))
      if (!(std::abs(x) <= kMaxCoordinate))
        bad_atom(atom, "has a position that is NaN or beyond 1e9 Å. Has the simulation blown up?");
  }
}

void check_finite(const double* values, int count, int64_t atom) {
  if (!std::all_of(values, values + count, [](double x) { return std::isfinite(x); }))
    bad_atom(atom,
             "gets an energy or a force that overflows. Its surroundings are far denser than "
             "any that the model was made for: check the structure.");
}

// Interleaves the lowest ten bits of each, so that near keys belong to near cubes.
uint64_t morton_key(const Vec3& cube) {
  uint64_t key = 0;
  for (int axis = 0; axis < 3; ++axis) {
    auto bits = static_cast<uint64_t>(static_cast<int64_t>(std::floor(cube[axis]))) & 0x3FF;
    bits = (bits | bits << 16) & 0x30000FF;
    bits = (bits | bits << 8) & 0x300F00F;
    bits = (bits | bits << 4) & 0x30C30C3;
    key = key << 1 | ((bits | bits << 2) & 0x9249249);
  }
  return key;
}

}  // namespace

template <class Task>
void Workspace::share_out(size_t count, Task task) {
  pool_.run(active_workers_, [&](int thread) {
    task(thread, count * thread / active_workers_, count * (thread + 1) / active_workers_);
  });
}

void Workspace::compute(const grace_structure& structure, grace_results& results,
                        const double* weights) {
  System system = prepare(structure);
  system.own_weights = weights;
  evaluate(system, results);
}

template <class Evaluate>
void Workspace::with_all_ranks(const grace_domain& domain, const Plan& plan, Evaluate evaluate) {
  const System system{domain.atom_count, domain.positions, domain.species, nullptr, &domain};
  if (plan.exchanged_bytes() && !(domain.copy_to_ghosts && domain.add_from_ghosts))
    throw Error(GRACE_BAD_ARGUMENT, "a model of several layers needs both callbacks.");
  try {
    prepare(system);
  } catch (const Error& error) {
    if (error.status != GRACE_BAD_STRUCTURE) throw;
    sort_keys_.clear();
    evaluate(system);  // without centres
    has_record_ = false;
    throw;
  }
  evaluate(system);
}

void Workspace::compute(const grace_domain& domain, grace_results& results) {
  with_all_ranks(domain, model_->gradient_plan,
                 [&](const System& system) { evaluate(system, results); });
}

// Small structures fit into the cache as they are, so their atoms are ordered by element alone.
void Workspace::compute(const BondList& bonds, const int32_t* species, grace_results& results) {
  has_record_ = false;
  const auto count = static_cast<int32_t>(bonds.starts.size() - 1);
  sort_keys_.clear();
  for (int32_t atom = 0; atom < count; ++atom)
    sort_keys_.push_back(static_cast<uint64_t>(species[atom]) << 32 | atom);
  evaluate({count, nullptr, species, nullptr, nullptr, &bonds}, results);
}

void Workspace::compute_output(const grace_structure& structure, const std::string& name,
                               double* values, size_t size) {
  const Plan& plan = output_plan(name, size);
  evaluate_output(prepare(structure), plan, values);
}

void Workspace::compute_output(const grace_domain& domain, const std::string& name, double* values,
                               size_t size) {
  const Plan& plan = output_plan(name, size);
  with_all_ranks(domain, plan,
                 [&](const System& system) { evaluate_output(system, plan, values); });
}

const Plan& Workspace::output_plan(const std::string& name, size_t size) const {
  if (!model_->output_size(name))
    throw Error(GRACE_BAD_ARGUMENT, "the model has no output named " + name + ".");
  if (size != model_->output_size(name))
    throw Error(GRACE_BAD_ARGUMENT, "the output " + name + " has another size.");
  return model_->output_plans.at(name);
}

void Workspace::evaluate_output(const System& system, const Plan& plan, double* values) {
  run_stages(system, plan, 0, nullptr);
  check_distances();
  const StoredArray& array = plan.stored[plan.output];
  const size_t rows = array.rows, width = array.atom_bytes / sizeof(double) / rows;
  std::fill_n(values, system.atom_count * rows * array.channels, 0.0);
  for (const int32_t atom : order_)
    for (size_t row = atom * rows; row < (atom + 1) * rows; ++row)
      std::copy_n(stored_[plan.output].as<double>() + row * width, array.channels,
                  values + row * array.channels);
}

System Workspace::prepare(const grace_structure& structure) {
  has_record_ = false;
  const System system{structure.atom_count, structure.positions, structure.species, &neighbors_,
                      nullptr};
  check_atoms(system, static_cast<int>(model_->elements.size()));
  const Lattice lattice(structure);
  profile_.time("bonds: Search", [&] {
    if (system.atom_count > 0) neighbors_.update(structure, lattice, model_->largest_cutoff, pool_);
  });
  sort_keys_.clear();
  for (int32_t atom = 0; atom < system.atom_count; ++atom) {
    interruption().check_seldom(atom);
    const Vec3 position = system.position(atom);
    add_center(atom, position - lattice.cells_away(position) * lattice.basis);
  }
  return system;
}

void Workspace::prepare(const System& system) {
  has_record_ = false;
  check_atoms(system, static_cast<int>(model_->elements.size()));
  const grace_domain& domain = *system.domain;
  if (domain.center_count > 0 && !(domain.centers && domain.neighbor_counts && domain.neighbors))
    throw Error(GRACE_BAD_ARGUMENT, "the domain needs centres and their neighbours.");
  sort_keys_.clear();
  for (int64_t k = 0; k < domain.center_count; ++k) {
    const int32_t atom = domain.centers[k];
    if (atom < 0 || atom >= system.atom_count)
      throw Error(GRACE_BAD_ARGUMENT, "the centres hold an index that is no atom's.");
    if (system.species[atom] >= 0) add_center(atom, system.position(atom));
  }
}

// The order comes from the positions alone: the age of a neighbour list must not matter.
void Workspace::add_center(int32_t atom, const Vec3& position) {
  const double edge = std::max(model_->largest_cutoff, 1.0);
  sort_keys_.push_back(morton_key((1 / edge) * position) << 32 | atom);
}

void Workspace::evaluate(const System& system, grace_results& results) {
  const int sums_per_atom = results.flux_virials                   ? kFluxEnd
                            : results.atom_virials                 ? kVirialEnd
                            : results.forces || results.keep_bonds ? kForceEnd
                                                                   : 0;
  const Plan& plan = sums_per_atom ? model_->gradient_plan : model_->energy_plan;
  run_stages(system, plan, sums_per_atom, results.keep_bonds ? &record_ : nullptr);
  results.shortest_distance = check_distances();
  collect_energies(system, plan, results);
  std::fill_n(results.virial, 6, 0.0);
  if (sums_per_atom) collect_forces(system, sums_per_atom, results);
  has_record_ = results.keep_bonds;
}

void Workspace::run_stages(const System& system, const Plan& plan, int sums_per_atom,
                           BondRecord* record) {
  sort_centers();
  active_workers_ = std::clamp<int>(order_.size() / kFewestAtomsPerThread, 1, threads());

  if (stored_.size() < plan.stored.size()) stored_.resize(plan.stored.size());
  std::vector<std::byte*> stored;
  for (size_t k = 0; k < plan.stored.size(); ++k) {
    stored_[k].reserve(plan.stored[k].atom_bytes * system.atom_count);
    stored.push_back(stored_[k].data());
  }
  const Job job{*model_, plan, system, stored.data(), sums_per_atom, record, interruption()};
  if (record) record_bonds(job);
  for (const Stage& stage : plan.stages) {
    share_out(order_.size(), [&](int thread, size_t first, size_t last) {
      if (&stage == &plan.stages.front())
        workers_[thread].begin(job, order_.data() + first, last - first);
      workers_[thread].run(job, stage);
    });
    finish_stage(job, stage);
  }
  if (sums_per_atom == kFluxEnd) run_moment_passes(job);
}

// Completes the flux virials, W_j = Σ_i (r_i − r_j) ⊗ dE_i/dr_j, of a model of several layers.
//
// The ordinary backward pass gives each value at atom c the adjoint Σ_i dE_i/d(value), and so loses
// which atom i a contribution came from. W also needs the first moment, Σ_i (r_i − r_c)
// dE_i/d(value). That obeys the same linear backward pass, with two differences. The energies are
// no source of it, since r_i − r_i = 0. Instead, an adjoint that goes along a bond to the neighbour
// changes its origin, which adds minus the bond's vector times that adjoint; the ordinary pass has
// collected these terms. Only bond vectors appear, so periodic images need no care, and a large box
// costs no precision.
void Workspace::run_moment_passes(Job job) {
  const std::vector<Stage>& stages = job.plan.stages;
  const auto first = std::find_if(stages.begin(), stages.end(),
                                  [](const Stage& stage) { return !stage.scattered.empty(); });
  if (first == stages.end()) return;
  const std::vector<double> zeros(job.system.atom_count);
  job.weights = zeros.data();
  for (job.moment_axis = 0; job.moment_axis < 3; ++job.moment_axis) {
    // Up to the first stage that sends adjoints all moments are zero, so those stages need not run.
    for (size_t k = 0; k < job.plan.stored.size(); ++k)
      if (job.plan.stored[k].is_adjoint)
        std::fill_n(job.stored[k], job.plan.stored[k].atom_bytes * zeros.size(), std::byte{});
    for (int thread = 0; thread < active_workers_; ++thread)
      workers_[thread].begin_moment_pass(job.moment_axis);
    for (auto stage = first; stage != stages.end(); ++stage) {
      if (stage != first)
        pool_.run(active_workers_, [&](int thread) { workers_[thread].run(job, *stage); });
      add_scattered(job, *stage);
    }
  }
}

void Workspace::sort_centers() {
  // Sorting millions of atoms takes seconds, so the comparison checks for an interruption.
  size_t comparisons = 0;
  if (sort_keys_.size() < 1000000)
    std::sort(sort_keys_.begin(), sort_keys_.end());
  else
    std::sort(sort_keys_.begin(), sort_keys_.end(), [&](uint64_t a, uint64_t b) {
      interruption().check_seldom(comparisons++);
      return a < b;
    });
  order_.resize(sort_keys_.size());
  std::transform(sort_keys_.begin(), sort_keys_.end(), order_.begin(),
                 [](uint64_t key) { return static_cast<int32_t>(key & INT32_MAX); });
}

void Workspace::add_scattered(const Job& job, const Stage& stage) {
  const grace_domain* domain = job.system.domain;
  for (const int array : stage.scattered) {
    const StoredArray& layout = job.plan.stored[array];
    if (layout.is_double)
      add_partial_sums<double>(job, array);
    else
      add_partial_sums<float>(job, array);
    if (domain)
      domain->add_from_ghosts(domain->user, job.stored[array], layout.atom_bytes,
                              layout.is_double ? sizeof(double) : sizeof(float));
  }
}

void Workspace::finish_stage(const Job& job, const Stage& stage) {
  add_scattered(job, stage);
  const grace_domain* domain = job.system.domain;
  for (const int array : stage.gathered)
    if (domain)
      domain->copy_to_ghosts(domain->user, job.stored[array], job.plan.stored[array].atom_bytes);
}

void Workspace::record_bonds(const Job& job) {
  record_ = {};
  record_.starts.resize(job.system.atom_count);
  std::vector<int32_t> centers = order_;
  std::sort(centers.begin(), centers.end());
  for (const int32_t center : centers) {
    interruption().check_seldom(center);
    record_.starts[center] = record_.centers.size();
    job.system.for_each_candidate(center, [&](int32_t neighbor, const Vec3& vector) {
      if (!job.is_bond(center, neighbor, dot(vector, vector))) return;
      record_.centers.push_back(center);
      record_.neighbors.push_back(neighbor);
      record_.vectors.insert(record_.vectors.end(), vector.begin(), vector.end());
    });
  }
  record_.gradients.resize(record_.vectors.size());
}

double Workspace::check_distances() const {
  ShortestBond shortest;
  for (int thread = 0; thread < active_workers_; ++thread)
    if (workers_[thread].shortest.square < shortest.square) shortest = workers_[thread].shortest;
  if (shortest.square < kMinDistance * kMinDistance)
    coincident_atoms(shortest.center, shortest.neighbor);
  return std::sqrt(shortest.square);
}

bool Workspace::find_short_bond(grace_short_bond& bond) const {
  UnseenBond worst;
  for (int thread = 0; thread < active_workers_; ++thread)
    if (workers_[thread].unseen.ratio < worst.ratio) worst = workers_[thread].unseen;
  bond = worst.bond;
  return worst.ratio < UnseenBond::kWellBelow;
}

template <class T>
void Workspace::add_partial_sums(const Job& job, int array) {
  const size_t size = job.plan.stored[array].atom_bytes / sizeof(T);
  share_out(job.system.atom_count, [&](int, size_t first, size_t last) {
    for (size_t atom = first; atom < last; ++atom) {
      interruption().check_seldom(atom);
      T* total = stored_[array].as<T>() + size * atom;
      std::fill_n(total, size, T{});
      for (int thread = 0; thread < active_workers_; ++thread) {
        const int32_t slot = workers_[thread].slot_of(static_cast<int32_t>(atom));
        if (slot < 0) continue;
        const T* part = reinterpret_cast<const T*>(workers_[thread].partial_sums(array));
        std::transform(total, total + size, part + size * slot, total, std::plus<T>());
      }
    }
  });
}

void Workspace::collect_energies(const System& system, const Plan& plan, grace_results& results) {
  if (results.energies) std::fill_n(results.energies, system.atom_count, 0.0);
  long double total = 0;
  for (const int32_t atom : order_) {
    const double weight = system.weights() ? system.weights()[atom] : 1;
    const double energy = weight * stored_[plan.output].as<double>()[atom];
    check_finite(&energy, 1, atom);
    total += energy;
    if (results.energies) results.energies[atom] = energy;
  }
  results.energy = static_cast<double>(total);
}

void Workspace::collect_forces(const System& system, int sums_per_atom, grace_results& results) {
  const size_t size = sums_per_atom;
  share_out(system.atom_count, [&](int, size_t first, size_t last) {
    for (size_t atom = first; atom < last; ++atom) {
      interruption().check_seldom(atom);
      double total[kFluxEnd] = {};
      for (int thread = 0; thread < active_workers_; ++thread) {
        const int32_t slot = workers_[thread].slot_of(static_cast<int32_t>(atom));
        for (size_t k = 0; slot >= 0 && k < size; ++k)
          total[k] += workers_[thread].force_sums()[size * slot + k];
      }
      check_finite(total, sums_per_atom, atom);
      if (results.forces) std::copy_n(total, 3, results.forces + 3 * atom);
      if (results.atom_virials) std::copy_n(total + kForceEnd, 6, results.atom_virials + 6 * atom);
      if (results.flux_virials) std::copy_n(total + kVirialEnd, 9, results.flux_virials + 9 * atom);
    }
  });
  for (int thread = 0; thread < active_workers_; ++thread)
    for (int k = 0; k < 6; ++k) results.virial[k] += workers_[thread].virial[k];
}

}  // namespace grace
