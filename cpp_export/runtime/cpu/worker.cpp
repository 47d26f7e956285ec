#include "worker.h"

#include <algorithm>

#include "input_limits.h"

namespace grace {
namespace {

// Atoms are sorted by element within runs of this length. A run is short enough for its atoms to
// share neighbours in the cache, and long enough for most blocks to have a single element.
constexpr size_t kAtomsSortedByElement = 64 * kBlockAtoms;

}  // namespace

void Worker::begin(const Job& job, const int32_t* atoms, size_t count) {
  atoms_.assign(atoms, atoms + count);
  const int32_t* species = job.system.species;
  for (size_t first = 0; first < count; first += kAtomsSortedByElement) {
    job.interruption.check();
    std::stable_sort(atoms_.begin() + first,
                     atoms_.begin() + std::min(first + kAtomsSortedByElement, count),
                     [&](int32_t a, int32_t b) { return species[a] < species[b]; });
  }

  slots_.assign(job.system.atom_count, -1);
  slot_count_ = 0;
  for (int domain = 0; domain < 2; ++domain) scratch_[domain].grow(job.plan.scratch_bytes[domain]);
  weight_gradients.grow(job.plan.weight_gradient_bytes);
  force_sums_.clear();
  if (partial_sums_.size() < job.plan.stored.size()) partial_sums_.resize(job.plan.stored.size());
  for (AlignedBytes& sums : partial_sums_) sums.clear();
  moment_sums_.resize(3 * partial_sums_.size());
  for (AlignedBytes& sums : moment_sums_) sums.clear();
  virial = {};
  shortest = {};
  unseen = {};
}

void Worker::begin_moment_pass(int axis) {
  for (size_t array = 0; array < partial_sums_.size(); ++array)
    std::swap(partial_sums_[array], moment_sums_[3 * array + axis]);
}

void Worker::run(const Job& job, const Stage& stage) {
  std::vector<std::byte*> partial_sums(partial_sums_.size());
  const bool sends_moments = job.sums_per_atom == kFluxEnd && job.moment_axis < 0;
  std::vector<std::byte*> moment_sums(sends_moments ? moment_sums_.size() : 0);
  for (size_t first = 0; first < atoms_.size(); first += kBlockAtoms) {
    job.interruption.check();
    const int count = static_cast<int>(std::min<size_t>(kBlockAtoms, atoms_.size() - first));
    const int32_t* atoms = &atoms_[first];
    int32_t species[kBlockAtoms];
    for (int k = 0; k < count; ++k) species[k] = job.system.species[atoms[k]];

    profile_.time("bonds: Gather", [&] { gather_bonds(job, atoms, count); });
    force_sums_.grow(sizeof(double) * job.sums_per_atom * slot_count_);
    for (const int array : stage.scattered) {
      const size_t bytes = job.plan.stored[array].atom_bytes * slot_count_;
      partial_sums_[array].grow(bytes);
      partial_sums[array] = partial_sums_[array].data();
      for (int k = 3 * array; sends_moments && k < 3 * array + 3; ++k) {
        moment_sums_[k].grow(bytes);
        moment_sums[k] = moment_sums_[k].data();
      }
    }
    if (shortest.square < kMinDistance * kMinDistance) return;  // the structure will be refused
    if (&stage == &job.plan.stages.front()) find_unseen_bond(job, atoms, count);

    Frame frame{};
    frame.scratch = {scratch_[0].data(), scratch_[1].data()};
    frame.stored = job.stored;
    frame.partial_sums = partial_sums.data();
    frame.moment_sums = sends_moments ? moment_sums.data() : nullptr;
    frame.spare = &spare_;
    frame.items = count;
    frame.atoms = atoms;
    frame.species = species;
    frame.weights = job.weights;
    frame.loss = job.loss;
    frame.weight_gradients = weight_gradients.data();
    for (const Phase& phase : stage.phases) {
      if (phase.on_bonds)
        run_bond_phase(job, phase, frame);
      else
        run_steps(phase, frame);
    }
  }
}

void Worker::run_steps(const Phase& phase, const Frame& frame) {
  for (size_t k = 0; k < phase.steps.size(); ++k)
    profile_.time(phase.labels[k], [&] { phase.steps[k](frame); });
}

int32_t Worker::claim_slot(int32_t atom) {
  if (slots_[atom] < 0) slots_[atom] = slot_count_++;
  return slots_[atom];
}

void Worker::gather_bonds(const Job& job, const int32_t* atoms, int count) {
  size_t room = 1;
  for (int k = 0; k < count; ++k) room += job.system.candidate_count(atoms[k]);
  if (neighbors_.size() < room) {
    for (auto* indices : {&neighbors_, &neighbor_species_, &neighbor_slots_}) indices->resize(room);
    vectors_.resize(3 * room);
  }

  size_t bonds = bond_starts_[0] = 0;
  for (int k = 0; k < count; ++k) {
    const int32_t center = atoms[k];
    claim_slot(center);
    // A candidate that is no bond is overwritten by the next: no branch to mispredict.
    job.system.for_each_candidate(center, [&](int32_t neighbor, const Vec3& vector) {
      const double square = dot(vector, vector);
      const bool is_bond = job.is_bond(center, neighbor, square);
      if (square < shortest.square && is_bond) shortest = {square, center, neighbor};
      neighbors_[bonds] = neighbor;
      for (int axis = 0; axis < 3; ++axis) vectors_[3 * bonds + axis] = vector[axis];
      bonds += is_bond;
    });
    bond_starts_[k + 1] = bonds;
  }
  for (size_t bond = 0; bond < bonds; ++bond) {
    neighbor_species_[bond] = job.system.species[neighbors_[bond]];
    neighbor_slots_[bond] = claim_slot(neighbors_[bond]);
  }
}

void Worker::find_unseen_bond(const Job& job, const int32_t* atoms, int count) {
  const double longest = unseen.ratio * job.longest_training_distance;
  if (shortest.square >= longest * longest) return;
  for (int k = 0; k < count; ++k) {
    const double* seen =
        &job.program
             .shortest_in_training[job.system.species[atoms[k]] * job.program.elements.size()];
    for (size_t bond = bond_starts_[k]; bond < bond_starts_[k + 1]; ++bond) {
      const Vec3 vector{vectors_[3 * bond], vectors_[3 * bond + 1], vectors_[3 * bond + 2]};
      const double known = seen[neighbor_species_[bond]], limit = unseen.ratio * known;
      if (dot(vector, vector) < limit * limit)
        unseen = {norm(vector) / known, {0, atoms[k], neighbors_[bond], norm(vector), known}};
    }
  }
}

void Worker::run_bond_phase(const Job& job, const Phase& phase, Frame frame) {
  const int atoms = frame.items;
  for (frame.center = 0; frame.center < atoms; ++frame.center) {
    const size_t begin = bond_starts_[frame.center], end = bond_starts_[frame.center + 1];
    size_t first = begin;
    do {  // also without bonds, so that the atom's sums become zero
      frame.first_chunk = first == begin;
      if (first - begin >= 4 * kChunkBonds) job.interruption.check();  // far denser than usual
      frame.items = static_cast<int>(std::min<size_t>(kChunkBonds, end - first));
      frame.neighbors = &neighbors_[first];
      frame.neighbor_species = &neighbor_species_[first];
      frame.neighbor_slots = &neighbor_slots_[first];
      frame.vectors = &vectors_[3 * first];
      run_steps(phase, frame);
      for (const Buffer& gradient : phase.bond_gradients)
        profile_.time("bonds: Forces", [&] {
          if (job.moment_axis < 0)
            add_forces(job, frame, gradient, first - begin);
          else
            add_moments(job, frame, gradient);
        });
      first += kChunkBonds;
    } while (first < end);
  }
}

void Worker::add_forces(const Job& job, const Frame& frame, const Buffer& gradient,
                        size_t bonds_before) {
  const int32_t center = frame.atoms[frame.center];
  const size_t per_atom = job.sums_per_atom;
  const double* rows = gradient.in<double>(frame);
  double* const sums = force_sums_.as<double>();
  double* const recorded =
      job.record ? job.record->gradients.data() + 3 * (job.record->starts[center] + bonds_before)
                 : nullptr;

  Vec3 force{};
  std::array<double, 6> own_half{};
  for (int bond = 0; bond < frame.items; ++bond) {
    const Vec3 g{rows[bond], rows[gradient.stride + bond], rows[2 * gradient.stride + bond]};
    const double* d = frame.vectors + 3 * bond;
    const double half_virial[6] = {-0.5 * g[0] * d[0],
                                   -0.5 * g[1] * d[1],
                                   -0.5 * g[2] * d[2],
                                   -0.25 * (g[0] * d[1] + g[1] * d[0]),
                                   -0.25 * (g[0] * d[2] + g[2] * d[0]),
                                   -0.25 * (g[1] * d[2] + g[2] * d[1])};
    double* other = sums + per_atom * frame.neighbor_slots[bond];
    force = force + g;
    for (int k = 0; k < 3; ++k) other[k] -= g[k];
    for (int k = 0; k < 6; ++k) own_half[k] += half_virial[k];
    if (per_atom >= kVirialEnd)
      for (int k = 0; k < 6; ++k) other[3 + k] += half_virial[k];
    if (per_atom >= kFluxEnd)
      for (int k = 0; k < 9; ++k) other[kVirialEnd + k] -= d[k / 3] * g[k % 3];
    if (recorded)
      for (int k = 0; k < 3; ++k) recorded[3 * bond + k] += g[k];
  }

  double* own = sums + per_atom * slots_[center];
  for (int k = 0; k < 3; ++k) own[k] += force[k];
  for (int k = 0; k < 6; ++k) {
    virial[k] += 2 * own_half[k];
    if (per_atom >= kVirialEnd) own[3 + k] += own_half[k];
  }
}

// In a moment pass, a bond's gradient is the sum of (r_i − r_centre)[axis] dE_i/d(vector) over all
// i.
void Worker::add_moments(const Job& job, const Frame& frame, const Buffer& gradient) {
  double* const sums = force_sums_.as<double>() + kVirialEnd + 3 * job.moment_axis;
  double* const own = sums + size_t{kFluxEnd} * slots_[frame.atoms[frame.center]];
  for (int k = 0; k < 3; ++k) {
    const double* row = gradient.in<double>(frame) + k * gradient.stride;
    for (int bond = 0; bond < frame.items; ++bond) {
      sums[size_t{kFluxEnd} * frame.neighbor_slots[bond] + k] += row[bond];
      own[k] -= row[bond];
    }
  }
}

}  // namespace grace
