#include "incremental.h"

#include <cstring>

#include "input_limits.h"

namespace grace {
namespace {

// If a move reaches more than this share of the centres, all are computed. That is as fast, since
// a search around each centre takes longer than one neighbour list for all.
constexpr double kLargestShare = 0.6;

}  // namespace

// The bonds between sites. They come from the caller's neighbour list if there is one.
class IncrementalEnergy::Bonds : public BondSource {
 public:
  Bonds(const Sites& sites, const System& given)
      : sites_(sites), given_(given), is_listed_(given.domain && given.domain->neighbors) {}

  int most_bonds(int32_t site) const override {
    return is_listed_ ? given_.candidate_count(sites_.number_of(site))
                      : static_cast<int>(sites_.grid().most_candidates());
  }

  std::vector<BondList::Bond> bonds_of(int32_t site) const override {
    if (!is_listed_) return sites_.bonds_of(site);
    std::vector<BondList::Bond> bonds;
    bonds.reserve(most_bonds(site));
    given_.for_each_candidate(sites_.number_of(site), [&](int32_t number, const Vec3& vector) {
      bonds.push_back({vector, sites_.site_of(number)});
    });
    return bonds;
  }

 private:
  const Sites& sites_;
  const System& given_;
  const bool is_listed_;
};

IncrementalEnergy::IncrementalEnergy(const Program& program, const Plans& plans, Runner& runner)
    : plans_(plans),
      plan_(plans.plain),
      runner_(runner),
      cutoff_(program.largest_cutoff()),
      sites_(program.element_count(), cutoff_) {
  for (const StoredArray& array : plan_.stored) {
    arrays_.push_back({{}, array.atom_bytes, saved_bytes_});
    saved_bytes_ += array.atom_bytes;
  }
}

bool IncrementalEnergy::is_possible() const {
  const auto is_forward = [&](const Stage& stage) {
    return stage.scattered.empty() &&
           !std::count(stage.gathered.begin(), stage.gathered.end(), plan_.output);
  };
  return std::all_of(plan_.stages.begin(), plan_.stages.end(), is_forward) &&
         !plan_.stored[plan_.output].is_adjoint;
}

// New rows are zeros.
void IncrementalEnergy::make_room(size_t sites) {
  array_data_.clear();
  for (Array& array : arrays_) {
    array.bytes.grow(array.row_bytes * sites);
    array_data_.push_back(array.bytes.data());
  }
  contacts_.resize(sites);
  places_.resize(sites, -1);
}

void IncrementalEnergy::compute_all(const System& system, grace_results& results) {
  keep_move();
  sites_.forget();
  for (Array& array : arrays_) array.bytes.clear();
  contacts_.clear();
  make_room(system.atom_count);

  Job job = runner_.begin(system, plans_, 0, nullptr, array_data_.data());
  job.contacts = contacts_.data();
  runner_.run_stages(job, 0, plan_.stages.size());
  runner_.collect_results(job, results);

  totals_ = {};
  for (int32_t site = 0; site < system.atom_count; ++site) totals_.energy.add(energy(site));
  find_closest(true);
  sites_.remember(system);
}

std::optional<size_t> IncrementalEnergy::update(const System& system, grace_results& results) {
  if (!sites_.can_follow(system)) return {};
  try {
    sites_.takes_move_back(system) ? undo_move() : keep_move();
    if (!sites_.move_to(system)) return {};
    make_room(sites_.size());
    if (!mark_first_centers(system)) {
      undo_move();
      return {};
    }
    run_stages(system);
    add_up();
    report(system, results);
    return centers_.size();
  } catch (const Error&) {
    undo_move();
    throw;
  } catch (...) {  // memory has run out, perhaps in the middle of a change
    sites_.forget();
    throw;
  }
}

// ---- saving and restoring

void IncrementalEnergy::keep_move() {
  sites_.keep_move();
  for (const int32_t site : touched_) places_[site] = -1;
  touched_.clear();
  centers_.clear();
  saved_rows_.clear();
  saved_contacts_.clear();
  saved_totals_ = totals_;
}

void IncrementalEnergy::undo_move() {
  sites_.undo_move();
  for (const int32_t site : touched_) {
    for (size_t k = 0; k < arrays_.size(); ++k)
      std::memcpy(arrays_[k].row(site), saved_row(static_cast<int>(k), site), arrays_[k].row_bytes);
    contacts_[site] = saved_contacts_[places_[site]];
  }
  totals_ = saved_totals_;
  keep_move();
}

// Saves a site's values, unless this move has done so. If it is a centre, it will be computed.
void IncrementalEnergy::save(int32_t site) {
  if (places_[site] >= 0) return;
  touched_.push_back(site);
  places_[site] = static_cast<int32_t>(touched_.size() - 1);
  for (const Array& array : arrays_)
    saved_rows_.insert(saved_rows_.end(), array.row(site), array.row(site + 1));
  saved_contacts_.push_back(contacts_[site]);
  if (const Sites::Atom atom = sites_.atom(site); atom.is_center && atom.species >= 0)
    centers_.push_back(site);
}

const std::byte* IncrementalEnergy::saved_row(int array, int32_t site) const {
  return &saved_rows_[saved_bytes_ * places_[site] + arrays_[array].saved_offset];
}

// ---- a move

// Marks the centres within the cutoff of a position. Returns false if another atom than that of
// `own_site` lies on it.
bool IncrementalEnergy::mark_around(const Vec3& position, int32_t own_site) {
  bool is_free = true;
  sites_.grid().for_each_near(position, cutoff_, [&](int32_t site, const Vec3&, double square) {
    is_free &= site == own_site || square > 2 * kMinDistance * kMinDistance;
    if (sites_.atom(site).is_center) save(site);
  });
  return is_free;
}

// Returns false if it is better to compute all. That is also how a bad structure gets its message.
bool IncrementalEnergy::mark_first_centers(const System& system) {
  if (sites_.grid().most_candidates() > kMaxNeighbors) return false;
  for (const Sites::Change& change : sites_.changes()) {
    save(change.site);
    energy(change.site) = 0;
    contacts_[change.site] = {};
  }
  for (const Sites::Change& change : sites_.changes()) {
    const Sites::Atom now = sites_.atom(change.site), &before = change.before;
    if (now.species >= 0 && !mark_around(now.position, change.site)) return false;
    if (before.species >= 0 && (now.species < 0 || before.position != now.position))
      mark_around(before.position, change.site);
    if (centers_.size() > kLargestShare * system.center_count()) return false;
  }
  return true;
}

void IncrementalEnergy::run_stages(const System& system) {
  const Bonds bonds(sites_, system);
  System by_site{static_cast<int64_t>(sites_.size()), nullptr, sites_.species()};
  by_site.source = &bonds;
  Job job = runner_.job_for(by_site, plans_, array_data_.data());
  job.contacts = contacts_.data();

  for (size_t stage = 0; stage < plan_.stages.size(); ++stage) {
    runner_.run_stage_on(job, stage, centers_);
    std::vector<int32_t> changed;  // the sites whose features the next stages read
    for (const int array : plan_.stages[stage].gathered) {
      for (const int32_t site : centers_)
        if (std::memcmp(arrays_[array].row(site), saved_row(array, site), arrays_[array].row_bytes))
          changed.push_back(site);
      if (system.domain) share_features(system, array, changed);
    }
    std::sort(changed.begin(), changed.end());
    changed.erase(std::unique(changed.begin(), changed.end()), changed.end());
    for (const int32_t site : changed) mark_around(sites_.atom(site).position, site);
  }
}

// Makes the same exchange as a whole evaluation, so each rank is free to make either. What has
// changed on other ranks shows in the rows that the ghosts get.
void IncrementalEnergy::share_features(const System& system, int number,
                                       std::vector<int32_t>& changed) {
  const Array& array = arrays_[number];
  const size_t bytes = array.row_bytes;
  exchanged_.grow(bytes * system.atom_count);
  for (size_t k = 0; k < system.center_count(); ++k) {
    const int32_t center = system.center(k);
    std::memcpy(exchanged_.data() + bytes * center, array.row(sites_.site_of(center)), bytes);
  }
  system.copy_to_ghosts(exchanged_.data(), bytes);
  for (int32_t atom = 0; atom < system.atom_count; ++atom) {
    const int32_t site = sites_.site_of(atom);
    const std::byte* received = exchanged_.data() + bytes * atom;
    if (system.species[atom] < 0 || sites_.atom(site).is_center ||
        !std::memcmp(received, array.row(site), bytes))
      continue;
    save(site);
    std::memcpy(array.row(site), received, bytes);
    changed.push_back(site);
  }
}

void IncrementalEnergy::add_up() {
  for (const int32_t site : touched_) {
    check_finite(&energy(site), 1, sites_.number_of(site));
    double before;
    std::memcpy(&before, saved_row(plan_.output, site), sizeof before);
    totals_.energy.add(-before);
    totals_.energy.add(energy(site));
  }
  // All sites are searched only if the shortest bond has grown, which is rare in a large system.
  const int32_t place = places_[totals_.closest];
  find_closest(place >= 0 && contacts_[totals_.closest].square > saved_contacts_[place].square);
}

void IncrementalEnergy::find_closest(bool among_all) {
  for (size_t k = 0; k < (among_all ? contacts_.size() : touched_.size()); ++k) {
    const int32_t site = among_all ? static_cast<int32_t>(k) : touched_[k];
    if (contacts_[site].square < contacts_[totals_.closest].square) totals_.closest = site;
  }
}

void IncrementalEnergy::report(const System& system, grace_results& results) const {
  const double* const weights = system.weights();
  ExactSum weighted;
  for (int32_t atom = 0; (weights || results.energies) && atom < system.atom_count; ++atom) {
    const int32_t site = sites_.site_of(atom);
    double own = energy(site);
    if (weights && sites_.atom(site).is_center && system.species[atom] >= 0) {
      check_finite(&(own *= weights[atom]), 1, atom);
      weighted.add(own);
    }
    if (results.energies) results.energies[atom] = own;
  }
  results.energy = (weights ? weighted : totals_.energy).value();
  std::fill_n(results.virial, 6, 0.0);
  results.shortest_distance = std::sqrt(contacts_[totals_.closest].square);
}

bool IncrementalEnergy::find_short_bond(grace_short_bond& bond) const {
  const UnseenBond& worst =
      std::min_element(contacts_.begin(), contacts_.end(), [](const Contact& a, const Contact& b) {
        return a.unseen.ratio < b.unseen.ratio;
      })->unseen;
  bond = worst.bond;
  bond.center = sites_.number_of(bond.center);
  bond.neighbor = sites_.number_of(bond.neighbor);
  return worst.ratio < kUnseenBelow;
}

}  // namespace grace
