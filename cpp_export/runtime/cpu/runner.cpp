#include "runner.h"

#include <algorithm>

#include "error.h"
#include "input_limits.h"

namespace grace {
namespace {

constexpr int kFewestAtomsPerThread = 4;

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
void Runner::share_out(size_t count, Task task) {
  pool_.run(active_workers_, [&](int thread) {
    task(thread, count * thread / active_workers_, count * (thread + 1) / active_workers_);
  });
}

Runner::Runner(const Program& program, ThreadPool& pool)
    : program_(program),
      cutoff_(program.largest_cutoff()),
      longest_training_distance_(*std::max_element(program.shortest_in_training.begin(),
                                                   program.shortest_in_training.end())),
      pool_(pool),
      workers_(pool.size()) {}

Job Runner::begin(const System& system, const Plan& plan, int sums_per_atom, BondRecord* record) {
  sort_centers(system);
  active_workers_ = std::clamp<int>(order_.size() / kFewestAtomsPerThread, 1, pool_.size());

  if (stored_.size() < plan.stored.size()) stored_.resize(plan.stored.size());
  stored_data_.clear();
  for (size_t k = 0; k < plan.stored.size(); ++k) {
    stored_[k].reserve(plan.stored[k].atom_bytes * system.atom_count);
    stored_data_.push_back(stored_[k].data());
  }
  const Job job{program_,      plan,   system,         stored_data_.data(),
                sums_per_atom, record, interruption(), longest_training_distance_};
  if (record) record_bonds(job);
  return job;
}

void Runner::run_stages(const Job& job, size_t first, size_t last) {
  for (size_t number = first; number < last; ++number) {
    const Stage& stage = job.plan.stages[number];
    share_out(order_.size(), [&](int thread, size_t begin, size_t end) {
      if (number == 0) workers_[thread].begin(job, order_.data() + begin, end - begin);
      workers_[thread].run(job, stage);
    });
    add_scattered(job, stage);
    for (const int array : stage.gathered)
      job.system.copy_to_ghosts(job.stored[array], job.plan.stored[array].atom_bytes);
  }
}

void Runner::collect_results(const Job& job, grace_results& results) {
  results.shortest_distance = check_distances();
  collect_energies(job.system, job.plan, results);
  std::fill_n(results.virial, 6, 0.0);
  if (job.sums_per_atom) collect_forces(job.system, job.sums_per_atom, results);
}

void Runner::collect_output(const Job& job, double* values) {
  check_distances();
  const StoredArray& array = job.plan.stored[job.plan.output];
  const size_t rows = array.rows, width = array.atom_bytes / sizeof(double) / rows;
  std::fill_n(values, job.system.atom_count * rows * array.channels, 0.0);
  for (const int32_t atom : order_)
    for (size_t row = atom * rows; row < (atom + 1) * rows; ++row)
      std::copy_n(stored_[job.plan.output].as<double>() + row * width, array.channels,
                  values + row * array.channels);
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
void Runner::run_moment_passes(Job job) {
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

// Atoms that are close in space come close in the order, so that they share neighbours in the
// cache. The order depends on the positions alone, since the age of a neighbour list must not
// change the bits. Listed bonds are those of small structures, whose atoms are ordered by element
// instead.
void Runner::sort_centers(const System& system) {
  const double cubes_per_length = 1 / std::max(cutoff_, 1.0);
  sort_keys_.clear();
  system.for_each_center([&](int32_t atom, const Vec3& position) {
    interruption().check_seldom(atom);
    const uint64_t key =
        system.listed ? system.species[atom] : morton_key(cubes_per_length * position);
    sort_keys_.push_back(key << 32 | atom);
  });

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

void Runner::add_scattered(const Job& job, const Stage& stage) {
  for (const int array : stage.scattered) {
    const StoredArray& layout = job.plan.stored[array];
    if (layout.is_double)
      add_partial_sums<double>(job, array);
    else
      add_partial_sums<float>(job, array);
    job.system.add_from_ghosts(job.stored[array], layout.atom_bytes,
                               layout.is_double ? sizeof(double) : sizeof(float));
  }
}

void Runner::record_bonds(const Job& job) {
  BondRecord& record = *job.record;
  record = {};
  record.starts.resize(job.system.atom_count);
  std::vector<int32_t> centers = order_;
  std::sort(centers.begin(), centers.end());
  for (const int32_t center : centers) {
    interruption().check_seldom(center);
    record.starts[center] = record.centers.size();
    job.system.for_each_candidate(center, [&](int32_t neighbor, const Vec3& vector) {
      if (!job.is_bond(center, neighbor, dot(vector, vector))) return;
      record.centers.push_back(center);
      record.neighbors.push_back(neighbor);
      record.vectors.insert(record.vectors.end(), vector.begin(), vector.end());
    });
  }
  record.gradients.resize(record.vectors.size());
}

double Runner::check_distances() const {
  ShortestBond shortest;
  for (int thread = 0; thread < active_workers_; ++thread)
    if (workers_[thread].shortest.square < shortest.square) shortest = workers_[thread].shortest;
  if (shortest.square < kMinDistance * kMinDistance)
    coincident_atoms(shortest.center, shortest.neighbor);
  return std::sqrt(shortest.square);
}

bool Runner::find_short_bond(grace_short_bond& bond) const {
  UnseenBond worst;
  for (int thread = 0; thread < active_workers_; ++thread)
    if (workers_[thread].unseen.ratio < worst.ratio) worst = workers_[thread].unseen;
  bond = worst.bond;
  return worst.ratio < kUnseenBelow;
}

template <class T>
void Runner::add_partial_sums(const Job& job, int array) {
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

void Runner::collect_energies(const System& system, const Plan& plan, grace_results& results) {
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

void Runner::collect_forces(const System& system, int sums_per_atom, grace_results& results) {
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
