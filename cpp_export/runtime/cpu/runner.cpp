#include "runner.h"

#include <algorithm>
#include <atomic>

#include "error.h"
#include "exact_sum.h"
#include "input_limits.h"

namespace grace {
namespace {

constexpr int kFewestAtomsPerThread = 4;
constexpr size_t kParcelsAheadPerThread = 4;

// With less to do than this, waking a thread takes longer than it saves.
constexpr size_t kBytesPerThread = 1 << 17, kAtomsPerThread = 2048;

// Adds the rows of a parcel's slots to those of their atoms.
template <class T>
void add_rows(const std::vector<int32_t>& atoms, const AlignedBytes& rows, size_t row_bytes,
              std::byte* totals) {
  const size_t width = row_bytes / sizeof(T);
  const T* from = rows.as<T>();
  for (size_t slot = 0; slot < atoms.size(); ++slot) {
    // Another core has usually written the totals last, so they are far away.
    const size_t ahead = std::min(slot + 12, atoms.size() - 1);
    __builtin_prefetch(totals + row_bytes * atoms[ahead], 1);
    __builtin_prefetch(totals + row_bytes * (atoms[ahead] + 1) - 1, 1);
    T* const to = reinterpret_cast<T*>(totals) + width * atoms[slot];
    for (size_t k = 0; k < width; ++k) to[k] += from[k];
    from += width;
  }
}

}  // namespace

Runner::Runner(const Program& program, ThreadPool& pool, bool fixed_shares)
    : program_(program),
      cutoff_(program.largest_cutoff()),
      longest_training_distance_(*std::max_element(program.shortest_in_training.begin(),
                                                   program.shortest_in_training.end())),
      pool_(pool),
      has_fixed_shares_(fixed_shares),
      workers_(pool.size()) {}

Job Runner::begin(const System& system, const Plans& plans, int sums_per_atom, BondRecord* record,
                  std::byte* const* stored) {
  const Plan& plan = plans.plain;
  order_.sort(system, cutoff_, pool_);
  if (has_fixed_shares_)
    order_.divide_equally(
        std::clamp<int>(order_.centers.size() / kFewestAtomsPerThread, 1, pool_.size()));
  else
    order_.divide_by_count(plan.block_atoms);

  force_sums_.reserve(sizeof(double) * sums_per_atom * system.atom_count);
  fill(force_sums_.data(), nullptr, sizeof(double) * sums_per_atom * system.atom_count);
  virial_ = {};
  shortest_ = {};
  unseen_ = {};
  if (stored_.size() < plan.stored.size()) stored_.resize(plan.stored.size());
  stored_data_.clear();
  for (size_t k = 0; !stored && k < plan.stored.size(); ++k) {
    stored_[k].reserve(plan.stored[k].atom_bytes * system.atom_count);
    stored_data_.push_back(stored_[k].data());
  }
  Job job = job_for(system, plans, stored ? stored : stored_data_.data());
  job.sums_per_atom = sums_per_atom;
  job.record = record;
  if (record) record_bonds(job);
  return job;
}

Job Runner::job_for(const System& system, const Plans& plans, std::byte* const* stored) {
  return {program_, plans, system, stored, 0, nullptr, interruption(), longest_training_distance_};
}

void Runner::run_stage_on(const Job& job, size_t stage, const std::vector<int32_t>& centers) {
  order_.sort_by_element(centers, job.system.species);
  order_.divide_equally(std::clamp<size_t>(centers.size() / job.plan.block_atoms, 1, pool_.size()));
  run_stage(job, stage);
}

void Runner::run_stages(const Job& job, size_t first, size_t last) {
  for (size_t number = first; number < last; ++number) {
    const Stage& stage = job.plan.stages[number];
    start_sums(job, stage);
    run_stage(job, number);
    finish_sums(job, stage);
    for (const int array : stage.gathered)
      job.system.copy_to_ghosts(job.stored[array], job.plan.stored[array].atom_bytes);
  }
}

void Runner::run_stage(const Job& job, size_t number) {
  const size_t parcels = order_.parcel_count();
  const size_t threads = has_fixed_shares_
                             ? parcels
                             : std::clamp<size_t>(order_.centers.size() / kFewestAtomsPerThread, 1,
                                                  std::clamp<size_t>(parcels, 1, pool_.size()));
  queue_.begin(kParcelsAheadPerThread * threads, [&](const ParcelSums& sums) {
    profile_.time("atoms: Add parcels", [&] { add_up(job, job.plan.stages[number], sums); });
  });
  std::atomic<size_t> next{threads};  // the first parcel of each thread has its number
  pool_.run(static_cast<int>(threads), [&](int thread) {
    try {
      for (size_t parcel = thread; parcel < parcels; parcel = next++) {
        ParcelQueue::Sums sums = queue_.start(parcel);
        if (!sums) return;
        const size_t first = order_.starts[parcel], count = order_.starts[parcel + 1] - first;
        workers_[thread].run(job, number, order_.centers.data() + first, count, *sums);
        queue_.finish(parcel, std::move(sums));
      }
    } catch (...) {
      queue_.abandon();
      throw;
    }
  });
}

void Runner::add_up(const Job& job, const Stage& stage, const ParcelSums& sums) {
  if (sums.shortest.square < shortest_.square) shortest_ = sums.shortest;
  if (sums.unseen.ratio < unseen_.ratio) unseen_ = sums.unseen;
  for (int k = 0; k < 6; ++k) virial_[k] += sums.virial[k];
  if (stage.has_gradient)
    add_rows<double>(sums.atoms, sums.forces, sizeof(double) * job.sums_per_atom,
                     force_sums_.data());
  for (const int array : stage.scattered) {
    const StoredArray& layout = job.plan.stored[array];
    const auto add = layout.is_double ? add_rows<double> : add_rows<float>;
    add(sums.atoms, sums.scattered[array], layout.atom_bytes, job.stored[array]);
    for (int k = 3 * array; job.sends_moments() && k < 3 * array + 3; ++k)
      add(sums.atoms, sums.moments[k], layout.atom_bytes, moments_[k].data());
  }
}

// The arrays that neighbours add to start as zeros or, in a moment pass, as that axis's moments.
void Runner::start_sums(const Job& job, const Stage& stage) {
  moments_.resize(std::max(moments_.size(), 3 * job.plan.stored.size()));
  for (const int array : stage.scattered) {
    const size_t bytes = job.plan.stored[array].atom_bytes * job.system.atom_count;
    fill(job.stored[array],
         job.moment_axis < 0 ? nullptr : moments_[3 * array + job.moment_axis].data(), bytes);
    for (int k = 3 * array; job.sends_moments() && k < 3 * array + 3; ++k) {
      moments_[k].reserve(bytes);
      fill(moments_[k].data(), nullptr, bytes);
    }
  }
}

void Runner::finish_sums(const Job& job, const Stage& stage) {
  for (const int array : stage.scattered) {
    const StoredArray& layout = job.plan.stored[array];
    job.system.add_from_ghosts(job.stored[array], layout.atom_bytes,
                               layout.is_double ? sizeof(double) : sizeof(float));
  }
}

// Copies on all threads, or writes zeros if `from` is null.
void Runner::fill(std::byte* to, const std::byte* from, size_t bytes) {
  pool_.share_out(bytes, kBytesPerThread, [&](size_t first, size_t last) {
    if (from)
      std::copy(from + first, from + last, to + first);
    else
      std::fill(to + first, to + last, std::byte{});
  });
}

void Runner::collect_results(const Job& job, grace_results& results) {
  results.shortest_distance = check_distances();
  collect_energies(job, results);
  std::fill_n(results.virial, 6, 0.0);
  if (job.sums_per_atom) collect_forces(job.system, job.sums_per_atom, results);
}

void Runner::collect_output(const Job& job, double* values) {
  check_distances();
  const StoredArray& array = job.plan.stored[job.plan.output];
  const size_t rows = array.rows, width = array.atom_bytes / sizeof(double) / rows;
  std::fill_n(values, job.system.atom_count * rows * array.channels, 0.0);
  for (const int32_t atom : order_.centers)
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
        fill(job.stored[k], nullptr, job.plan.stored[k].atom_bytes * zeros.size());
    for (auto stage = first; stage != stages.end(); ++stage) {
      start_sums(job, *stage);
      if (stage != first) run_stage(job, stage - stages.begin());
      finish_sums(job, *stage);
    }
  }
}

void Runner::record_bonds(const Job& job) {
  BondRecord& record = *job.record;
  record = {};
  record.starts.resize(job.system.atom_count);
  std::vector<int32_t> centers = order_.centers;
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
  if (shortest_.square < kMinDistance * kMinDistance)
    coincident_atoms(shortest_.center, shortest_.neighbor);
  return std::sqrt(shortest_.square);
}

bool Runner::find_short_bond(grace_short_bond& bond) const {
  bond = unseen_.bond;
  return unseen_.ratio < kUnseenBelow;
}

void Runner::collect_energies(const Job& job, grace_results& results) {
  if (results.energies) std::fill_n(results.energies, job.system.atom_count, 0.0);
  const double* const weights = job.system.weights();
  const auto* const energies = reinterpret_cast<const double*>(job.stored[job.plan.output]);
  ExactSum total;
  for (const int32_t atom : order_.centers) {
    const double energy = (weights ? weights[atom] : 1) * energies[atom];
    check_finite(&energy, 1, atom);
    total.add(energy);
    if (results.energies) results.energies[atom] = energy;
  }
  results.energy = total.value();
}

void Runner::collect_forces(const System& system, int sums_per_atom, grace_results& results) {
  pool_.share_out(system.atom_count, kAtomsPerThread, [&](size_t first, size_t last) {
    for (size_t atom = first; atom < last; ++atom) {
      interruption().check_seldom(atom);
      const double* total = force_sums_.as<double>() + sums_per_atom * atom;
      check_finite(total, sums_per_atom, atom);
      if (results.forces) std::copy_n(total, 3, results.forces + 3 * atom);
      if (results.atom_virials) std::copy_n(total + kForceEnd, 6, results.atom_virials + 6 * atom);
      if (results.flux_virials) std::copy_n(total + kVirialEnd, 9, results.flux_virials + 9 * atom);
    }
  });
  std::copy(virial_.begin(), virial_.end(), results.virial);
}

}  // namespace grace
