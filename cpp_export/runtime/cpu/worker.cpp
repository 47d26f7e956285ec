#include "worker.h"

#include <algorithm>

#include "input_limits.h"

namespace grace {

void Worker::run(const Job& job, size_t stage, const int32_t* atoms, size_t count,
                 ParcelSums& sums) {
  sums.clear(job.plan.stored.size());
  sums_ = &sums;
  slots_.resize(std::max<size_t>(slots_.size(), job.system.atom_count), -1);
  weight_gradients.grow(job.plan.weight_gradient_bytes);
  try {
    const size_t block = job.plan.block_atoms;
    for (size_t first = 0; first < count; first += block)
      run_block(job, stage, atoms + first, static_cast<int>(std::min(block, count - first)));
  } catch (...) {
    slots_.clear();
    throw;
  }
  for (const int32_t atom : sums.atoms) slots_[atom] = -1;
}

void Worker::run_block(const Job& job, size_t stage, const int32_t* atoms, int count) {
  job.interruption.check();
  ShortestBond shortest;
  profile_.time("bonds: Gather", [&] {
    shortest = gather_bonds(job, atoms, count);
    claim_slots(job, job.plan.stages[stage], atoms, count);
  });
  if (shortest.square < sums_->shortest.square) sums_->shortest = shortest;
  if (sums_->shortest.square < kMinDistance * kMinDistance)
    return;  // the structure will be refused
  if (count > 1 && shortest.square < job.plans.rounding_limit * job.plans.rounding_limit) {
    // The bits of an atom must not depend on the others in its block, which differ after a move.
    for (int k = 0; k < count; ++k) run_block(job, stage, atoms + k, 1);
    return;
  }
  const double suspicious = sums_->unseen.ratio * job.longest_training_distance;
  for (int k = 0; stage == 0 && k < count; ++k) {
    if (shortest.square < suspicious * suspicious)
      find_unseen_bond(job, atoms[k], k, sums_->unseen);
    if (job.contacts) note_contact(job, atoms[k], k);
  }

  const Plan& plan = choose_plan(job, atoms, count, shortest.square);
  for (int domain = 0; domain < 2; ++domain) scratch_[domain].grow(plan.scratch_bytes[domain]);
  int32_t species[kMostBlockAtoms];
  for (int k = 0; k < count; ++k) species[k] = job.system.species[atoms[k]];
  Frame frame{};
  frame.scratch = {scratch_[0].data(), scratch_[1].data()};
  frame.stored = job.stored;
  frame.partial_sums = scattered_.data();
  frame.moment_sums = job.sends_moments() ? moments_.data() : nullptr;
  frame.spare = &spare_;
  frame.items = count;
  frame.atoms = atoms;
  frame.species = species;
  frame.weights = job.weights;
  frame.loss = job.loss;
  frame.weight_gradients = weight_gradients.data();
  for (const Phase& phase : plan.stages[stage].phases) {
    if (phase.on_bonds)
      run_bond_phase(job, phase, frame);
    else
      run_steps(phase, frame);
  }
}

const Plan& Worker::choose_plan(const Job& job, const int32_t* atoms, int count,
                                double shortest) const {
  for (const Plans::Shortcut& shortcut : job.plans.shortcuts) {
    bool holds = true;
    for (int k = 0; holds && shortest < shortcut.largest_square && k < count; ++k) {
      const double* limits =
          &shortcut.shortest_squares[job.system.species[atoms[k]] * job.program.elements.size()];
      for (size_t bond = bond_starts_[k]; bond < bond_starts_[k + 1]; ++bond)
        holds &= dot(vector_of(bond), vector_of(bond)) >= limits[neighbor_species_[bond]];
    }
    if (holds) return shortcut.plan;
  }
  return job.plan;
}

void Worker::run_steps(const Phase& phase, const Frame& frame) {
  for (size_t k = 0; k < phase.steps.size(); ++k)
    profile_.time(phase.labels[k], [&] { phase.steps[k](frame); });
}

ShortestBond Worker::gather_bonds(const Job& job, const int32_t* atoms, int count) {
  size_t room = kBondPadding;
  for (int k = 0; k < count; ++k) room += job.system.candidate_count(atoms[k]);
  if (neighbors_.size() < room) {
    for (auto* indices : {&neighbors_, &neighbor_species_, &neighbor_slots_}) indices->resize(room);
    for (std::vector<double>& components : vectors_) components.resize(room, 1.0);
  }

  ShortestBond shortest;
  const int32_t* const species = job.system.species;
  int32_t *const neighbors = neighbors_.data(), *const neighbor_species = neighbor_species_.data();
  double *const x = vectors_[0].data(), *const y = vectors_[1].data(),
                *const z = vectors_[2].data();
  size_t bonds = bond_starts_[0] = 0;
  for (int k = 0; k < count; ++k) {
    const int32_t center = atoms[k];
    const double* const cutoffs =
        &job.program.cutoffs[species[center] * job.program.elements.size()];
    // A candidate that is no bond is overwritten by the next: no branch to mispredict.
    job.system.for_each_candidate(center, [&](int32_t neighbor, const Vec3 vector) {
      const int32_t element = species[neighbor];
      const double square = dot(vector, vector);
      const bool is_bond = square < cutoffs[element] * cutoffs[element];
      if (square < shortest.square && is_bond) shortest = {square, center, neighbor};
      neighbors[bonds] = neighbor;
      neighbor_species[bonds] = element;
      x[bonds] = vector[0];
      y[bonds] = vector[1];
      z[bonds] = vector[2];
      bonds += is_bond;
    });
    bond_starts_[k + 1] = bonds;
  }
  return shortest;
}

// Gives each atom that the block touches its rows in the parcel's sums, if the stage has any.
void Worker::claim_slots(const Job& job, const Stage& stage, const int32_t* atoms, int count) {
  if (!stage.has_gradient && stage.scattered.empty()) return;
  std::vector<int32_t>& claimed = sums_->atoms;
  size_t size = claimed.size();
  claimed.resize(size + count + bond_starts_[count] + 1);
  const auto claim = [&](int32_t atom) {  // again without a branch
    const bool is_new = slots_[atom] < 0;
    const int32_t slot = slots_[atom] += is_new * static_cast<int32_t>(size + 1);
    claimed[size] = atom;
    size += is_new;
    return slot;
  };
  std::for_each(atoms, atoms + count, claim);
  std::transform(neighbors_.data(), neighbors_.data() + bond_starts_[count], neighbor_slots_.data(),
                 claim);
  claimed.resize(size);

  if (stage.has_gradient) sums_->forces.grow(sizeof(double) * job.sums_per_atom * size);
  scattered_.resize(sums_->scattered.size());
  moments_.resize(sums_->moments.size());
  for (const int array : stage.scattered) {
    const size_t bytes = job.plan.stored[array].atom_bytes * size;
    sums_->scattered[array].grow(bytes);
    scattered_[array] = sums_->scattered[array].data();
    for (int k = 3 * array; job.sends_moments() && k < 3 * array + 3; ++k) {
      sums_->moments[k].grow(bytes);
      moments_[k] = sums_->moments[k].data();
    }
  }
}

// `place` is that of the atom in its block.
void Worker::find_unseen_bond(const Job& job, int32_t atom, int place, UnseenBond& unseen) const {
  const double* seen =
      &job.program.shortest_in_training[job.system.species[atom] * job.program.elements.size()];
  for (size_t bond = bond_starts_[place]; bond < bond_starts_[place + 1]; ++bond) {
    const Vec3 vector = vector_of(bond);
    const double known = seen[neighbor_species_[bond]], limit = unseen.ratio * known;
    if (dot(vector, vector) < limit * limit)
      unseen = {norm(vector) / known, {0, atom, neighbors_[bond], norm(vector), known}};
  }
}

void Worker::note_contact(const Job& job, int32_t atom, int place) const {
  Contact contact;
  for (size_t bond = bond_starts_[place]; bond < bond_starts_[place + 1]; ++bond)
    contact.square = std::min(contact.square, dot(vector_of(bond), vector_of(bond)));
  const double suspicious = kUnseenBelow * job.longest_training_distance;
  if (contact.square < suspicious * suspicious) find_unseen_bond(job, atom, place, contact.unseen);
  job.contacts[atom] = contact;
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
      for (int axis = 0; axis < 3; ++axis) frame.vectors[axis] = &vectors_[axis][first];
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
  double* const sums = sums_->forces.as<double>();
  double* const recorded =
      job.record ? job.record->gradients.data() + 3 * (job.record->starts[center] + bonds_before)
                 : nullptr;

  Vec3 force{};
  std::array<double, 6> own_half{};
  for (int bond = 0; bond < frame.items; ++bond) {
    const Vec3 g{rows[bond], rows[gradient.stride + bond], rows[2 * gradient.stride + bond]};
    const Vec3 d{frame.vectors[0][bond], frame.vectors[1][bond], frame.vectors[2][bond]};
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
    sums_->virial[k] += 2 * own_half[k];
    if (per_atom >= kVirialEnd) own[3 + k] += own_half[k];
  }
}

// In a moment pass, a bond's gradient is the sum of (r_i − r_centre)[axis] dE_i/d(vector) over
// all i.
void Worker::add_moments(const Job& job, const Frame& frame, const Buffer& gradient) {
  double* const sums = sums_->forces.as<double>() + kVirialEnd + 3 * job.moment_axis;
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
