#include "layout.h"

#include <algorithm>

#include "neighbors/bin_grid.h"

namespace grace::cuda {
namespace {

// Centres are sorted by element within runs of this length. Each element of a run leaves half a
// tile empty, on average.
constexpr size_t kRunLength = 16384;
constexpr double kLargestShift = 1 << 29;  // of an image, so that differences fit an integer

int batches_for(size_t bonds) { return static_cast<int>(std::max<size_t>((bonds + 31) / 32, 1)); }

Layout::OnCard empty_on(const Card& card) {
  const auto empty = [&] { return Memory(card); };
  return {empty(), empty(), empty(), empty(), empty(), empty(), empty(), empty(),
          empty(), empty(), empty(), empty(), empty(), empty(), empty(), empty()};
}

}  // namespace

Layout::Layout(const CudaEngine& engine, Stream& stream, Interruption& interruption)
    : on_card(empty_on(engine.card)),
      engine_(engine),
      stream_(stream),
      interruption_(interruption),
      cutoff_(engine.model.program.largest_cutoff()),
      coordinates_(engine.card) {}

bool Layout::update(const System& system) {
  centers.clear();
  for (size_t k = 0; k < system.center_count(); ++k)
    if (system.species[system.center(k)] >= 0) centers.push_back(system.center(k));
  if (centers.empty()) return true;
  on_card.report.reserve(sizeof(Report));
  is_listed_ = !system.structure;
  if (is_listed_) return take_list(system);

  const bool is_current =
      skin_.holds(*system.structure, *system.lattice, cutoff_) && centers == searched_centers_ &&
      std::equal(searched_species_.begin(), searched_species_.end(), system.species);
  if (!is_current) {
    skin_.forget();
    if (!search(system)) return false;
    skin_.remember(*system.structure, *system.lattice);
    searched_species_.assign(system.species, system.species + system.atom_count);
    searched_centers_ = centers;
  }
  upload_coordinates(system);
  return true;
}

void Layout::upload_coordinates(const System& system) {
  const size_t count = 9 + 3 * system.atom_count;
  double* const staged = coordinates_.reserve<double>(count);
  for (int axis = 0; axis < 3; ++axis)
    std::copy_n(system.lattice->cell[axis].data(), 3, staged + 3 * axis);
  std::copy_n(system.positions, count - 9, staged + 9);
  on_card.coordinates.reserve(count * sizeof(double));
  stream_.upload(on_card.coordinates.address(), staged, count * sizeof(double));
}

void Layout::assign_slots(const System& system, std::vector<int32_t> ordered_centers) {
  std::vector<int32_t> species, slot_of_atom(system.atom_count, -1);
  atom_of_slot.clear();
  const auto add = [&](int32_t atom) {
    slot_of_atom[atom] = static_cast<int32_t>(atom_of_slot.size());
    atom_of_slot.push_back(atom);
    species.push_back(engine_.kernel_species[system.species[atom]]);
  };
  const auto finish_tile = [&] {
    const size_t size = (atom_of_slot.size() + kTile - 1) / kTile * kTile;
    atom_of_slot.resize(size, -1);
    species.resize(size, species.back());
  };

  std::vector<std::vector<int32_t>> by_species(engine_.kernel_species.size());
  for (size_t first = 0; first < ordered_centers.size(); first += kRunLength) {
    interruption_.check();
    for (size_t k = first; k < std::min(first + kRunLength, ordered_centers.size()); ++k)
      by_species[system.species[ordered_centers[k]]].push_back(ordered_centers[k]);
    for (std::vector<int32_t>& atoms : by_species) {
      if (atoms.empty()) continue;
      std::for_each(atoms.begin(), atoms.end(), add);
      finish_tile();
      atoms.clear();
    }
  }
  center_slots = atom_of_slot.size();
  for (int32_t atom = 0; atom < system.atom_count; ++atom)
    if (slot_of_atom[atom] < 0 && system.species[atom] >= 0) add(atom);
  finish_tile();
  all_slots = atom_of_slot.size();

  stream_.store(on_card.slot_of_atom, slot_of_atom);
  stream_.store(on_card.atom_of_slot, atom_of_slot);
  stream_.store(on_card.species, species);
  on_card.unseen_bonds.reserve(center_slots * 2 * sizeof(double));
}

bool Layout::search(const System& system) {
  const std::vector<Vec3> points =
      images_.build(*system.structure, *system.lattice, cutoff_, interruption_);
  std::vector<std::array<int32_t, 4>> images(points.size());
  for (size_t k = 0; k < points.size(); ++k) {
    const auto& [shift, atom] = images_.all[k];
    if (dot(shift, shift) > kLargestShift * kLargestShift) return false;
    images[k] = {int32_t(shift[0]), int32_t(shift[1]), int32_t(shift[2]), atom};
  }

  // The bins give the centres their order in space.
  const BinGrid grid(points, reach_of(cutoff_), interruption_);
  std::vector<int32_t> ordered_centers, bin_of_image(points.size(), -1);
  for (const int32_t atom : centers) bin_of_image[images_.homes[atom]] = 0;
  for (int32_t bin = 0; bin < grid.size(); ++bin) {
    for (int32_t k = grid.starts()[bin]; k < grid.starts()[bin + 1]; ++k) {
      const int32_t image = grid.members()[k];
      if (bin_of_image[image] < 0) continue;
      bin_of_image[image] = bin;
      ordered_centers.push_back(images_.all[image].atom);
    }
  }
  assign_slots(system, std::move(ordered_centers));

  std::vector<int32_t> home_images(center_slots, -1), home_bins(center_slots);
  for (size_t slot = 0; slot < center_slots; ++slot) {
    if (atom_of_slot[slot] < 0) continue;
    home_images[slot] = images_.homes[atom_of_slot[slot]];
    home_bins[slot] = bin_of_image[home_images[slot]];
  }
  stream_.store(on_card.images, images);
  stream_.store(on_card.home_images, home_images);
  stream_.store(on_card.home_bins, home_bins);
  stream_.store(on_card.points, points);
  stream_.store(on_card.bin_starts, grid.starts());
  stream_.store(on_card.bin_members, grid.members());
  return list_candidates(grid.counts());
}

// The rows get the width of the last search, unless that was unusual. If it proves too small, the
// search is repeated with the right one.
bool Layout::list_candidates(const std::array<int64_t, 3>& bin_counts) {
  OnCard& x = on_card;
  x.candidate_counts.reserve(center_slots * sizeof(int32_t));
  for (depth = std::min(depth, 8);;) {
    x.candidates.reserve(center_slots * 32 * depth * sizeof(int32_t));
    stream_.zero(x.report.address(), sizeof(Report));
    stream_.launch(engine_.find_candidates, center_slots / 4, 32 * depth, int(bin_counts[0]),
                   int(bin_counts[1]), int(bin_counts[2]), reach_of(cutoff_),
                   x.home_images.address(), x.home_bins.address(), x.points.address(),
                   x.bin_starts.address(), x.bin_members.address(), x.candidate_counts.address(),
                   x.candidates.address(), x.report.address());
    Report* const report = coordinates_.reserve<Report>(1);
    stream_.download(report, x.report.address(), sizeof(Report));
    stream_.wait();
    if (report->most_candidates > kMostCandidates) return false;
    const int needed = batches_for(report->most_candidates);
    if (needed <= depth) return true;
    depth = needed;
  }
}

// The caller's neighbours may change in any way between two calls, so they are copied each time.
bool Layout::take_list(const System& system) {
  skin_.forget();
  if (!system.listed) {
    std::vector<bool> is_center(system.atom_count);
    for (const int32_t atom : centers) is_center[atom] = true;
    gathered_.bonds.clear();
    gathered_.starts.assign(1, 0);
    for (int32_t atom = 0; atom < system.atom_count; ++atom) {
      interruption_.check_seldom(atom);
      if (is_center[atom])
        system.for_each_candidate(atom, [&](int32_t neighbor, const Vec3& vector) {
          if (dot(vector, vector) < cutoff_ * cutoff_)
            gathered_.bonds.push_back({vector, neighbor});
        });
      gathered_.starts.push_back(gathered_.bonds.size());
    }
  }
  const BondList& list = system.listed ? *system.listed : gathered_;
  size_t most = 0;
  for (const int32_t atom : centers)
    most = std::max(most, list.starts[atom + 1] - list.starts[atom]);
  if (most > kMostCandidates) return false;
  depth = batches_for(most);
  assign_slots(system, centers);
  stream_.store(on_card.listed_starts, list.starts);
  stream_.store(on_card.listed, list.bonds);
  return true;
}

void Layout::gather_bonds(size_t first_slot, size_t slots, Address counts, Address neighbors,
                          Address vectors) {
  const OnCard& x = on_card;
  stream_.launch(engine_.gather_bonds, slots / 4, int(first_slot), depth, engine_.element_count,
                 x.atom_of_slot.address(), x.slot_of_atom.address(), x.species.address(),
                 engine_.pair_limits.address(), x.coordinates.address(), x.images.address(),
                 x.home_images.address(), x.candidate_counts.address(), x.candidates.address(),
                 x.listed_starts.address(), is_listed_ ? x.listed.address() : Address{0}, counts,
                 neighbors, vectors, x.report.address(), x.unseen_bonds.address());
}

}  // namespace grace::cuda
