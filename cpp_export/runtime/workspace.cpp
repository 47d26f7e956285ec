#include "workspace.h"

#include <algorithm>
#include <numeric>
#include <string>

#include "error.h"
#include "input_limits.h"

namespace grace {
namespace {

constexpr int kFewestAtomsPerThread = 4;

[[noreturn]] void bad_atom(int64_t atom, const std::string& problem) {
  throw Error(GRACE_BAD_STRUCTURE, "atom " + std::to_string(atom) + " " + problem);
}

void check_atoms(const grace_structure& structure, size_t elements) {
  if (structure.atom_count < 0 || structure.atom_count > INT32_MAX ||
      (structure.atom_count > 0 && !(structure.positions && structure.species)))
    throw Error(GRACE_BAD_ARGUMENT, "the structure needs an atom count, positions and species.");
  for (int64_t atom = 0; atom < structure.atom_count; ++atom) {
    if (static_cast<size_t>(structure.species[atom]) >= elements)
      bad_atom(atom, "has a species that is no index of the model's elements.");
    for (const double x : position_of(structure, atom))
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
void Workspace::share_out(Task task) {
  const size_t atoms = order_.size();
  pool_.run(active_workers_, [&](int thread) {
    task(thread, atoms * thread / active_workers_, atoms * (thread + 1) / active_workers_);
  });
}

void Workspace::compute(const grace_structure& structure, grace_results& results) {
  has_record_ = false;
  check_atoms(structure, model_->elements.size());
  const Lattice lattice(structure);
  const bool with_gradient = results.forces || results.atom_virials || results.keep_bonds;
  const Plan& plan = with_gradient ? model_->gradient_plan : model_->energy_plan;
  const int64_t atoms = structure.atom_count;

  if (atoms > 0) neighbors_.update(structure, lattice, model_->largest_cutoff, pool_);
  order_atoms(structure, lattice);
  active_workers_ =
      static_cast<int>(std::clamp<int64_t>(atoms / kFewestAtomsPerThread, 1, threads()));

  if (stored_.size() < plan.stored.size()) stored_.resize(plan.stored.size());
  std::vector<std::byte*> stored;
  for (size_t k = 0; k < plan.stored.size(); ++k) {
    stored_[k].reserve(plan.stored[k].atom_bytes * atoms);
    stored.push_back(stored_[k].data());
  }
  const int sums_per_atom = results.atom_virials ? 9 : with_gradient ? 3 : 0;
  const Job job{*model_,
                plan,
                structure,
                neighbors_,
                stored.data(),
                sums_per_atom,
                results.keep_bonds ? &record_ : nullptr};
  if (job.record) record_bonds(job);
  run_stages(job, results);

  const double* energies = stored_[plan.energies].as<double>();
  for (int64_t atom = 0; atom < atoms; ++atom) check_finite(energies + atom, 1, atom);
  results.energy = static_cast<double>(std::accumulate(energies, energies + atoms, 0.0L));
  if (results.energies) std::copy_n(energies, atoms, results.energies);
  std::fill_n(results.virial, 6, 0.0);
  if (with_gradient) collect_forces(job, results);
  has_record_ = job.record != nullptr;
}

// From the positions alone, and not from the neighbour list, whose age must not matter.
void Workspace::order_atoms(const grace_structure& structure, const Lattice& lattice) {
  sort_keys_.resize(structure.atom_count);
  for (int64_t atom = 0; atom < structure.atom_count; ++atom) {
    const Vec3 position = position_of(structure, atom);
    const Vec3 wrapped = position - lattice.cells_away(position) * lattice.basis;
    const double edge = std::max(model_->largest_cutoff, 1.0);
    sort_keys_[atom] = morton_key((1 / edge) * wrapped) << 32 | atom;
  }
  std::sort(sort_keys_.begin(), sort_keys_.end());
  order_.resize(sort_keys_.size());
  std::transform(sort_keys_.begin(), sort_keys_.end(), order_.begin(),
                 [](uint64_t key) { return static_cast<int32_t>(key & INT32_MAX); });
}

void Workspace::record_bonds(const Job& job) {
  record_ = {};
  for (int32_t center = 0; center < job.structure.atom_count; ++center) {
    record_.starts.push_back(record_.centers.size());
    neighbors_.for_each_candidate(center, [&](int32_t neighbor, const Vec3& vector) {
      if (!job.is_bond(center, neighbor, dot(vector, vector))) return;
      record_.centers.push_back(center);
      record_.neighbors.push_back(neighbor);
      record_.vectors.insert(record_.vectors.end(), vector.begin(), vector.end());
    });
  }
  record_.gradients.resize(record_.vectors.size());
}

void Workspace::run_stages(const Job& job, grace_results& results) {
  for (const Stage& stage : job.plan.stages) {
    const bool is_first = &stage == &job.plan.stages.front();
    share_out([&](int thread, size_t first, size_t last) {
      if (is_first) workers_[thread].begin(job, order_.data() + first, last - first);
      workers_[thread].run(job, stage);
    });
    if (is_first) results.shortest_distance = check_distances();
    for (const int array : stage.scattered) {
      if (job.plan.stored[array].is_double)
        add_partial_sums<double>(job, array);
      else
        add_partial_sums<float>(job, array);
    }
  }
}

double Workspace::check_distances() const {
  ShortestBond shortest;
  for (int thread = 0; thread < active_workers_; ++thread)
    if (workers_[thread].shortest.square < shortest.square) shortest = workers_[thread].shortest;
  if (shortest.square < kMinDistance * kMinDistance) {
    const auto [first, second] = std::minmax(shortest.center, shortest.neighbor);
    throw Error(GRACE_BAD_STRUCTURE,
                "atoms " + std::to_string(first) + " and " + std::to_string(second) +
                    " coincide: they, or their periodic images, are within 0.001 Å. Remove one.");
  }
  return std::sqrt(shortest.square);
}

template <class T>
void Workspace::add_partial_sums(const Job& job, int array) {
  const size_t size = job.plan.stored[array].atom_bytes / sizeof(T);
  share_out([&](int, size_t first, size_t last) {
    for (size_t k = first; k < last; ++k) {
      T* total = stored_[array].as<T>() + size * order_[k];
      std::fill_n(total, size, T{});
      for (int thread = 0; thread < active_workers_; ++thread) {
        const int32_t slot = workers_[thread].slot_of(order_[k]);
        if (slot < 0) continue;
        const T* part = reinterpret_cast<const T*>(workers_[thread].partial_sums(array));
        std::transform(total, total + size, part + size * slot, total, std::plus<T>());
      }
    }
  });
}

void Workspace::collect_forces(const Job& job, grace_results& results) {
  const size_t size = job.sums_per_atom;
  share_out([&](int, size_t first, size_t last) {
    for (size_t atom = first; atom < last; ++atom) {
      double total[9] = {};
      for (int thread = 0; thread < active_workers_; ++thread) {
        const int32_t slot = workers_[thread].slot_of(static_cast<int32_t>(atom));
        for (size_t k = 0; slot >= 0 && k < size; ++k)
          total[k] += workers_[thread].force_sums()[size * slot + k];
      }
      check_finite(total, 9, atom);
      if (results.forces) std::copy_n(total, 3, results.forces + 3 * atom);
      if (results.atom_virials) std::copy_n(total + 3, 6, results.atom_virials + 6 * atom);
    }
  });
  for (int thread = 0; thread < active_workers_; ++thread)
    for (int k = 0; k < 6; ++k) results.virial[k] += workers_[thread].virial[k];
}

}  // namespace grace
