#include "sites.h"

#include <map>
#include <numeric>

namespace grace {
namespace {

// If more than one in this many atoms have changed, hardly any is out of their reach.
constexpr size_t kAtomsPerChange = 16;

// LAMMPS converts the positions in a tilted box to fractions and back for each move, which changes
// their last bit. In a domain, an atom has therefore not moved if it is this close to its site.
constexpr double kSamePlace = 1e-12;  // Å

// This many of the last move's changes are looked at to tell whether it has been taken back.
constexpr size_t kMostChangesAsked = 8;

}  // namespace

void Sites::remember(const System& system) {
  is_domain_ = system.domain;
  mark_centers(system);
  const size_t count = system.atom_count;
  positions_.resize(count);
  for (size_t k = 0; k < count; ++k) positions_[k] = system.position(static_cast<int32_t>(k));
  species_.assign(system.species, system.species + count);
  is_center_ = given_centers_;
  is_center_.resize(count, true);
  sites_.resize(count);
  std::iota(sites_.begin(), sites_.end(), 0);
  numbers_ = sites_;
  empty_sites_.clear();
  changes_.clear();
  grid_.reset();
  lattice_ = is_domain_ ? Lattice(grace_structure{}) : *system.lattice;
}

void Sites::mark_centers(const System& system) {
  given_centers_.assign(is_domain_ ? system.atom_count : 0, false);
  for (size_t k = 0; is_domain_ && k < system.center_count(); ++k)
    given_centers_[system.center(k)] = true;
}

void Sites::build_grid() {
  SiteGrid grid(*lattice_, cutoff_);
  for (int32_t site = 0; site < static_cast<int32_t>(size()); ++site)
    if (species_[site] >= 0) grid.insert(site, positions_[site]);
  grid_ = std::move(grid);
}

bool Sites::can_follow(const System& system) const {
  if (!lattice_ || is_domain_ != (system.domain != nullptr)) return false;
  for (int axis = 0; !is_domain_ && axis < 3; ++axis) {
    const double* vector = system.structure->cell[axis];
    const bool is_periodic = system.structure->periodic[axis];
    if (is_periodic != lattice_->periodic[axis]) return false;
    if (is_periodic && !std::equal(vector, vector + 3, lattice_->cell[axis].begin())) return false;
  }
  return true;
}

// ---- comparing atoms

inline bool Sites::is_at(const Vec3& a, const Vec3& b) const {
  const Vec3 way = a - b;
  return std::abs(way[0]) + std::abs(way[1]) + std::abs(way[2]) <= (is_domain_ ? kSamePlace : 0);
}

inline bool Sites::holds(int32_t site, const System& system, int32_t number) const {
  if (species_[site] != system.species[number]) return false;
  if (!is_domain_) return is_at(positions_[site], system.position(number));
  return species_[site] < 0 || (is_center_[site] == given_centers_[number] &&
                                is_at(positions_[site], system.position(number)));
}

bool Sites::contains(const System& system, const Atom& atom, int32_t likely_number) const {
  const auto is_there = [&](int32_t k) { return is_at(system.position(k), atom.position); };
  if (likely_number < system.atom_count && is_there(likely_number))
    return system.species[likely_number] == atom.species;
  for (int32_t k = 0; k < system.atom_count; ++k)
    if (is_there(k)) return system.species[k] == atom.species;
  return false;
}

bool Sites::takes_move_back(const System& system) const {
  int votes = 0;
  for (size_t k = 0; k < std::min(changes_.size(), kMostChangesAsked); ++k) {
    const auto& [site, before, number_before] = changes_[k];
    if (before.species >= 0) votes += contains(system, before, number_before) ? 1 : -1;
    if (species_[site] >= 0) votes += contains(system, atom(site), numbers_[site]) ? -1 : 1;
  }
  return votes > 0;
}

// Goes through the atoms, and expects each to follow the one before it. Where that fails, the grid
// says which site it has, if any. Gives up if that happens too often.
bool Sites::find_runs(const System& system, size_t most_breaks) {
  runs_.clear();
  const auto count = static_cast<int32_t>(system.atom_count);
  const auto count_before = static_cast<int32_t>(sites_.size());
  int32_t next = 0, expected = 0;
  for (size_t breaks = 0; breaks <= most_breaks; ++breaks) {
    const int32_t most = std::min(count - next, count_before - expected);
    int32_t length = 0;
    while (length < most && holds(sites_[expected + length], system, next + length)) ++length;
    if (length) runs_.push_back({next, expected, length});
    next += length;
    expected += length;
    if (next == count) return true;
    if (!is_sound(system, next)) return false;

    int32_t found = -1;
    if (system.species[next] >= 0)
      grid_->for_each_near(system.position(next), 0, [&](int32_t site, const Vec3&, double) {
        if (holds(site, system, next)) found = numbers_[site];
      });
    expected = found >= 0 ? found : std::min(expected + 1, count_before);
    next += found < 0;
  }
  return false;
}

// An atom's bonds are summed in the order of its neighbours' numbers, and another order would round
// differently. So atoms that have overtaken others count as changed. Longer runs have priority.
void Sites::drop_runs_out_of_order() {
  std::stable_sort(runs_.begin(), runs_.end(),
                   [](const Run& a, const Run& b) { return a.length > b.length; });
  const auto precedes = [](const Run& a, const Run& b) {
    return a.first_before + a.length <= b.first_before;
  };
  std::map<int32_t, Run> kept;
  for (const Run& run : runs_) {
    const auto later = kept.lower_bound(run.first);
    if ((later == kept.end() || precedes(run, later->second)) &&
        (later == kept.begin() || precedes(std::prev(later)->second, run)))
      kept.emplace(run.first, run);
  }
  runs_.clear();
  for (const auto& entry : kept) runs_.push_back(entry.second);
}

bool Sites::is_sound(const System& system, int32_t number) const {
  if (system.species[number] < 0) return is_domain_;
  return system.species[number] < elements_ && is_within_limits(system.position(number));
}

// ---- moves

bool Sites::move_to(const System& system) {
  if (!grid_) build_grid();
  mark_centers(system);
  const size_t most_changes = system.atom_count / kAtomsPerChange;
  if (!find_runs(system, 2 * most_changes)) return false;
  drop_runs_out_of_order();

  // The gaps between the runs are the atoms that have come and gone. A changed atom has done both.
  std::vector<int32_t> added, removed;
  int32_t next = 0, next_before = 0;
  const auto note_gap = [&](int64_t end, size_t end_before) {
    for (; next < end; ++next) added.push_back(next);
    for (; size_t(next_before) < end_before; ++next_before) removed.push_back(sites_[next_before]);
  };
  for (const Run& run : runs_) {
    note_gap(run.first, run.first_before);
    next += run.length;
    next_before += run.length;
  }
  note_gap(system.atom_count, sites_.size());
  if (std::max(added.size(), removed.size()) > most_changes) return false;
  if (!added.empty() || !removed.empty()) apply(system, added, removed);
  return true;
}

// The added atoms take the sites of the removed ones first, and then empty ones.
void Sites::apply(const System& system, const std::vector<int32_t>& added,
                  const std::vector<int32_t>& removed) {
  while (removed.size() + empty_sites_.size() < added.size()) {
    empty_sites_.push_back(static_cast<int32_t>(size()));
    positions_.emplace_back();
    species_.push_back(-1);
    numbers_.push_back(0);
    is_center_.push_back(false);
  }
  empty_sites_before_ = empty_sites_;
  sites_.swap(sites_before_);
  sites_.resize(system.atom_count);
  for (const Run& run : runs_)
    std::copy_n(&sites_before_[run.first_before], run.length, &sites_[run.first]);
  renumber(false);

  for (size_t k = 0; k < std::max(added.size(), removed.size()); ++k) {
    const int32_t site = k < removed.size() ? removed[k] : empty_sites_.back();
    if (k >= removed.size()) empty_sites_.pop_back();
    changes_.push_back({site, atom(site), numbers_[site]});
    if (k < added.size()) {
      const int32_t number = added[k];
      const bool is_center = !is_domain_ || given_centers_[number];
      put(sites_[number] = site, {system.position(number), system.species[number], is_center},
          number);
    } else {
      put(site, {}, 0);
      empty_sites_.push_back(site);
    }
  }
}

void Sites::undo_move() {
  if (changes_.empty()) return;
  for (const Change& change : changes_) put(change.site, change.before, change.number_before);
  renumber(true);
  sites_.swap(sites_before_);
  empty_sites_.swap(empty_sites_before_);
  changes_.clear();
}

// Gives the sites of the runs their new numbers, or their earlier ones again.
void Sites::renumber(bool back) {
  for (const Run& run : runs_)
    for (int32_t k = 0; run.first != run.first_before && k < run.length; ++k)
      numbers_[sites_[run.first + k]] = (back ? run.first_before : run.first) + k;
}

void Sites::put(int32_t site, const Atom& atom, int32_t number) {
  if (species_[site] >= 0) grid_->erase(site, positions_[site]);
  positions_[site] = atom.position;
  species_[site] = atom.species;
  is_center_[site] = atom.is_center;
  numbers_[site] = number;
  if (atom.species >= 0) grid_->insert(site, atom.position);
}

std::vector<BondList::Bond> Sites::bonds_of(int32_t site) const {
  struct Image {
    Vec3 shift;
    int32_t site;
  };
  std::vector<Image> images;
  std::vector<uint64_t> order;  // an atom's number, and then its place in `images`
  images.reserve(128);
  order.reserve(128);
  grid_->for_each_near(positions_[site], cutoff_, [&](int32_t other, const Vec3& shift, double) {
    if (other == site && shift == Vec3{}) return;
    order.push_back(uint64_t(numbers_[other]) << 32 | images.size());
    images.push_back({shift, other});
  });
  std::sort(order.begin(), order.end(), [&](uint64_t a, uint64_t b) {
    return (a ^ b) >> 32 ? a < b : images[uint32_t(a)].shift < images[uint32_t(b)].shift;
  });

  std::vector<BondList::Bond> bonds(order.size());
  for (size_t k = 0; k < order.size(); ++k) {
    const auto& [shift, other] = images[uint32_t(order[k])];
    bonds[k] = {(positions_[other] - positions_[site]) + shift * lattice_->cell, other};
  }
  return bonds;
}

}  // namespace grace
