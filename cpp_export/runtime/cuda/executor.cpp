#include "executor.h"

#include <algorithm>
#include <cstring>

#include "error.h"
#include "input_limits.h"

namespace grace::cuda {
namespace {

// A chunk of this size keeps every multiprocessor busy, and more would only take memory.
constexpr size_t kMostChunkSlots = 16384;
constexpr double kUsableMemory = 0.8;  // of what is free; the driver and other programs need some

constexpr int kForceSums = 9;

// The launcher's part of the chunk's memory: for each slot the count of its bonds, and for each
// batch the bonds' vectors and neighbours. It precedes the plan's part.
constexpr size_t kCountBytes = 4, kVectorBytes = 96 * 8, kNeighborBytes = 32 * 4;

size_t blocks_for(size_t threads) { return (threads + 127) / 128; }

[[noreturn]] void give_up() {
  throw Error(GRACE_REPEAT_ON_CPU,
              "the structure is beyond the limits of the GPU engine. All ranks must repeat this "
              "call on the CPU.");
}

bool lives_for_all_atoms(const Buffer& buffer) {
  return buffer.role == Role::Kept || buffer.role == Role::Summed;
}

}  // namespace

Executor::Executor(const CudaEngine& engine, Interruption& interruption)
    : engine_(engine),
      interruption_(interruption),
      stream_(engine.card),
      layout_(engine, stream_, interruption),
      weights_(engine.card),
      force_sums_(engine.card),
      rows_(engine.card),
      forces_(engine.card),
      chunk_(engine.card),
      host_rows_(engine.card),
      host_forces_(engine.card),
      host_report_(engine.card) {}

bool Executor::can_compute(const grace_results& results) const {
  return engine_.plan_for("energy") && !results.flux_virials && !results.keep_bonds;
}

void Executor::compute(const System& system, grace_results& results, BondRecord*) {
  const bool with_gradient = results.forces || results.atom_virials;
  const Found found = run({system, *engine_.plan_for("energy"), with_gradient});
  const size_t atoms = system.atom_count;
  results.shortest_distance = found.shortest_distance;

  if (results.energies) std::fill_n(results.energies, atoms, 0.0);
  long double total = 0;
  const double* const weights = system.weights();
  for (const int32_t atom : layout_.centers) {
    const double energy = (weights ? weights[atom] : 1) * found.output[atom];
    total += energy;
    if (results.energies) results.energies[atom] = energy;
  }
  results.energy = static_cast<double>(total);
  if (!std::isfinite(results.energy)) give_up();

  constexpr double kZeros[kForceSums] = {};
  double virial[6] = {};
  for (size_t atom = 0; with_gradient && atom < atoms; ++atom) {
    const double* sums = found.force_sums ? found.force_sums + kForceSums * atom : kZeros;
    if (results.forces) std::copy_n(sums, 3, results.forces + 3 * atom);
    if (results.atom_virials) std::copy_n(sums + 3, 6, results.atom_virials + 6 * atom);
    for (int k = 0; k < 6; ++k) virial[k] += sums[3 + k];
  }
  std::copy_n(virial, 6, results.virial);
}

void Executor::compute_output(const System& system, const std::string& name, double* values) {
  const Found found = run({system, *engine_.plan_for(name), false});
  const size_t count = system.atom_count * engine_.model.output_size(name);
  if (found.output)
    std::copy_n(found.output, count, values);
  else
    std::fill_n(values, count, 0.0);
}

bool Executor::find_short_bond(grace_short_bond& bond) const {
  if (unseen_) bond = *unseen_;
  return unseen_.has_value();
}

Executor::Found Executor::run(const Job& job) {
  const Card::Current current(engine_.card);
  unseen_.reset();
  try {
    // A chunk that has taken most of the memory makes way, in case something else has to grow.
    if (chunk_is_limited_) chunk_.free();
    const bool is_within_limits = layout_.update(job.system);
    if (is_within_limits && !layout_.centers.empty()) return run_on_card(job);
    serve_other_ranks(job);
    if (!is_within_limits) give_up();
    return {};
  } catch (...) {
    stream_.abandon();
    throw;
  }
}

// Takes part in every exchange, with zeros. Rows of other ranks may pass through this one.
void Executor::serve_other_ranks(const Job& job) {
  if (!job.system.domain) return;
  std::vector<double> rows;
  const auto zeros = [&](const Value& value) {
    rows.assign(job.system.atom_count * value.row_bytes() / sizeof(double) + 1, 0.0);
    return rows.data();
  };
  for (const Stage& stage : job.stages()) {
    for (const Value& x : stage.scattered)
      job.system.add_from_ghosts(zeros(x), x.row_bytes(), x.number_size());
    for (const Value& x : stage.gathered) job.system.copy_to_ghosts(zeros(x), x.row_bytes());
  }
}

Executor::Found Executor::run_on_card(const Job& job) {
  reserve_for_all_atoms(job);
  upload_weights(job);
  reserve_chunk(job);

  stream_.zero(layout_.on_card.report.address(), sizeof(Report));
  if (job.with_gradient)
    stream_.zero(force_sums_.address(), layout_.all_slots * 2 * kForceSums * sizeof(int64_t));
  for (const Stage& stage : job.stages()) {
    for (const Value& x : stage.scattered)
      stream_.zero(kept_[x.buffer].address(), layout_.all_slots * job.plan.buffers[x.buffer].bytes);
    run_stage(job, stage, &stage == &job.stages().front());
    if (!job.system.domain) continue;
    for (const Value& value : stage.scattered) exchange(job, value, true);
    for (const Value& value : stage.gathered) exchange(job, value, false);
  }
  return collect(job);
}

void Executor::reserve_for_all_atoms(const Job& job) {
  const std::vector<Buffer>& buffers = job.plan.buffers;
  const size_t atoms = job.system.atom_count;
  while (kept_.size() < buffers.size()) kept_.emplace_back(engine_.card);
  size_t row_bytes = job.plan.output.row_bytes();
  for (const Stage& stage : job.stages()) {
    for (const Launch& launch : stage.launches)
      for (const auto& [k, whole] : launch.arguments)
        if (lives_for_all_atoms(buffers[k])) kept_[k].reserve(layout_.all_slots * buffers[k].bytes);
    for (const auto* values : {&stage.gathered, &stage.scattered})
      for (const Value& value : *values)
        if (job.system.domain) row_bytes = std::max(row_bytes, value.row_bytes());
  }
  rows_.reserve(atoms * row_bytes);
  host_rows_.reserve<std::byte>(atoms * row_bytes);
  if (!job.with_gradient) return;
  force_sums_.reserve(layout_.all_slots * 2 * kForceSums * sizeof(int64_t));
  forces_.reserve(atoms * kForceSums * sizeof(double));
}

void Executor::upload_weights(const Job& job) {
  const double* const given = job.system.weights();
  if (!given && unit_weights_ >= layout_.center_slots) return;
  std::vector<double> weights(layout_.center_slots, 1.0);
  for (size_t slot = 0; given && slot < weights.size(); ++slot)
    if (const int32_t atom = layout_.atom_of_slot[slot]; atom >= 0) weights[slot] = given[atom];
  unit_weights_ = 0;
  stream_.store(weights_, weights);
  unit_weights_ = given ? 0 : weights.size();
}

// Chunks are of equal size, and as large as the free memory allows.
void Executor::reserve_chunk(const Job& job) {
  const size_t per_batch = kVectorBytes + kNeighborBytes + job.plan.bond_scratch;
  const size_t per_tile = kTile * (kCountBytes + job.plan.atom_scratch + layout_.depth * per_batch);
  const size_t tiles = layout_.center_slots / kTile;
  const auto equal_share = [&](size_t most) {
    const size_t chunks = (tiles + most - 1) / most;
    return (tiles + chunks - 1) / chunks;
  };
  size_t share = equal_share(kMostChunkSlots / kTile);
  chunk_is_limited_ = false;
  if (share * per_tile > chunk_.size()) {
    chunk_.free();
    const auto affordable =
        static_cast<size_t>(kUsableMemory * engine_.card.free_bytes()) / per_tile;
    chunk_is_limited_ = affordable < share;
    if (chunk_is_limited_) share = equal_share(std::max<size_t>(affordable, 1));
    chunk_.reserve(share * per_tile, true);
  }
  chunk_slots_ = share * kTile;
}

Address Executor::address_of(const Job& job, size_t number, size_t first_slot) const {
  const Buffer& buffer = job.plan.buffers[number];
  const auto in_chunk = [&](size_t per_slot, size_t per_batch) {
    return chunk_.address() + chunk_slots_ * (per_slot + layout_.depth * per_batch);
  };
  const size_t skipped = first_slot * buffer.bytes;
  switch (buffer.role) {
    case Role::Constant:
      return job.plan.constants[number];
    case Role::Kept:
    case Role::Summed:
      return kept_[number].address() + skipped;
    case Role::Species:
      return layout_.on_card.species.address() + skipped;
    case Role::Weights:
      return weights_.address() + skipped;
    case Role::ForceSums:
      return force_sums_.address() + skipped;
    case Role::Overflow:
      return layout_.on_card.report.address() + offsetof(Report, overflow);
    case Role::Counts:
      return in_chunk(0, 0);
    case Role::Vectors:
      return in_chunk(kCountBytes, 0);
    case Role::Neighbors:
      return in_chunk(kCountBytes, kVectorBytes);
    case Role::ChunkOfBonds:
      return in_chunk(kCountBytes, kVectorBytes + kNeighborBytes + buffer.offset);
    case Role::ChunkOfAtoms:
      break;
  }
  return in_chunk(kCountBytes + buffer.offset,
                  kVectorBytes + kNeighborBytes + job.plan.bond_scratch);
}

void Executor::launch(const Job& job, const Launch& launch, size_t first_slot, size_t slots) {
  int numbers[] = {int(slots), int(first_slot), layout_.depth, engine_.element_count};
  std::vector<Address> addresses;
  for (const auto& [buffer, whole] : launch.arguments)
    addresses.push_back(address_of(job, buffer, whole ? 0 : first_slot));
  std::vector<void*> parameters;
  for (int& number : numbers) parameters.push_back(&number);
  for (Address& address : addresses) parameters.push_back(&address);
  const size_t blocks = (slots + launch.group - 1) / launch.group * launch.blocks;
  stream_.launch_with(engine_.kernels[launch.kernel], blocks, launch.threads, parameters.data());
}

void Executor::run_stage(const Job& job, const Stage& stage, bool is_first) {
  const size_t all = layout_.center_slots;
  const Address counts = chunk_.address(), vectors = counts + chunk_slots_ * kCountBytes;
  const Address neighbors = vectors + chunk_slots_ * layout_.depth * kVectorBytes;
  for (size_t first = 0; first < all; first += chunk_slots_) {
    interruption_.check();
    const size_t slots = std::min(chunk_slots_, all - first);
    if (is_first || slots < all) {  // a single chunk still has its bonds from the first stage
      layout_.gather_bonds(first, slots, counts, neighbors, vectors);
      launch(job, job.plan.geometry, first, slots);
    }
    for (const Launch& next : stage.launches) launch(job, next, first, slots);
  }
}

void Executor::move_rows(const Job& job, const Value& value, bool to_rows, size_t first_slot,
                         size_t end_slot) {
  const long long numbers = job.system.atom_count * value.rows * value.channels;
  const bool is_fixed = job.plan.buffers[value.buffer].role == Role::Summed;
  stream_.launch(engine_.move_rows, blocks_for(numbers), numbers, value.rows, value.channels,
                 int(value.is_double), int(is_fixed), int(to_rows), int(first_slot), int(end_slot),
                 layout_.on_card.slot_of_atom.address(), kept_[value.buffer].address(),
                 rows_.address());
}

// Copies the centres' rows to their ghosts or, for a sum, adds the ghosts' rows to their centres.
void Executor::exchange(const Job& job, const Value& value, bool is_sum) {
  const size_t row_bytes = value.row_bytes(), all = job.system.atom_count * row_bytes;
  const size_t center_slots = layout_.center_slots, all_slots = layout_.all_slots;
  std::byte* const rows = host_rows_.reserve<std::byte>(all);

  // Usually the centres are the first atoms. One of the two copies can then skip them, or the rest.
  const std::vector<int32_t>& centers = layout_.centers;
  const size_t end = *std::max_element(centers.begin(), centers.end()) + 1;
  const size_t with_centers = end * row_bytes,
               only_centers = end == centers.size() ? with_centers : 0;

  move_rows(job, value, true, 0, is_sum ? all_slots : center_slots);
  stream_.download(rows, rows_.address(), is_sum ? all : with_centers);
  stream_.wait();
  if (is_sum) {
    job.system.add_from_ghosts(rows, row_bytes, value.number_size());
    stream_.upload(rows_.address(), rows, with_centers);
    move_rows(job, value, false, 0, center_slots);
  } else {
    job.system.copy_to_ghosts(rows, row_bytes);
    stream_.upload(rows_.address() + only_centers, rows + only_centers, all - only_centers);
    move_rows(job, value, false, center_slots, all_slots);
  }
}

Executor::Found Executor::collect(const Job& job) {
  const size_t atoms = job.system.atom_count, output_bytes = atoms * job.plan.output.row_bytes();
  Found found;
  double* const output = host_rows_.reserve<double>(output_bytes / sizeof(double));
  move_rows(job, job.plan.output, true, 0, layout_.center_slots);
  stream_.download(output, rows_.address(), output_bytes);
  found.output = output;
  if (job.with_gradient) {
    const long long numbers = atoms * kForceSums;
    double* const sums = host_forces_.reserve<double>(numbers);
    stream_.launch(engine_.collect_forces, blocks_for(numbers), numbers,
                   layout_.on_card.slot_of_atom.address(), force_sums_.address(),
                   forces_.address());
    stream_.download(sums, forces_.address(), numbers * sizeof(double));
    found.force_sums = sums;
  }
  Report* const report = host_report_.reserve<Report>(1);
  stream_.download(report, layout_.on_card.report.address(), sizeof(Report));
  stream_.wait();

  if (report->shortest) {
    const uint64_t bits = ~report->shortest;
    std::memcpy(&found.shortest_distance, &bits, sizeof bits);
    found.shortest_distance = std::sqrt(found.shortest_distance);
  }
  // The CPU engine then either has the range for these numbers, or says what is wrong.
  if (report->overflow || found.shortest_distance < kMinDistance) give_up();
  if (report->unseen) read_unseen_bond(job.system, ~report->unseen);
  return found;
}

void Executor::read_unseen_bond(const System& system, uint64_t key) {
  const auto bits = static_cast<uint32_t>(key >> 32), slot = static_cast<uint32_t>(key);
  float squared_ratio;
  std::memcpy(&squared_ratio, &bits, sizeof bits);
  if (squared_ratio >= kUnseenBelow * kUnseenBelow) return;
  double* const entry = host_report_.reserve<double>(2);  // the squared length, and the neighbour
  stream_.download(entry, layout_.on_card.unseen_bonds.address() + slot * 2 * sizeof(double),
                   2 * sizeof(double));
  stream_.wait();
  const Program& program = engine_.model.program;
  const int32_t center = layout_.atom_of_slot[slot], neighbor = static_cast<int32_t>(entry[1]);
  const size_t pair = system.species[center] * program.elements.size() + system.species[neighbor];
  unseen_ = {0, center, neighbor, std::sqrt(entry[0]), program.shortest_in_training[pair]};
}

}  // namespace grace::cuda
