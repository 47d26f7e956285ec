// Remembers the atoms of the last call, and finds those in which the next one differs.
//
// A caller may number its atoms anew in each call: an insertion shifts the later ones, and LAMMPS
// lists its ghosts afresh. So an atom is known by its position and species, and keeps one *site*
// for as long as those stay the same. Whatever is remembered of an atom is indexed by its site.
#pragma once

#include <optional>
#include <vector>

#include "neighbors/system.h"
#include "site_grid.h"

namespace grace {

class Sites {
 public:
  struct Atom {
    Vec3 position{};
    int32_t species = -1;  // negative for an atom that is ignored, and for an empty site
    bool is_center = false;
  };

  // A site that the last move has changed.
  struct Change {
    int32_t site;
    Atom before;
    int32_t number_before;
  };

  Sites(int elements, double cutoff) : elements_(elements), cutoff_(cutoff) {}

  // Starts afresh from a system that has been checked. Each atom gets the site of its own number.
  void remember(const System& system);
  void forget() { lattice_.reset(); }

  // Whether the system has the cell that is remembered, and is a domain if that one was.
  bool can_follow(const System& system) const;

  // Whether the system is closer to the atoms before the last move than to those after it. A wrong
  // answer only costs time.
  bool takes_move_back(const System& system) const;
  void undo_move();
  void keep_move() { changes_.clear(); }

  // Makes the move to this system, which need not have been checked. The move before must have been
  // kept or undone. Returns false, and changes nothing, if many atoms differ or one of them is bad.
  bool move_to(const System& system);
  const std::vector<Change>& changes() const { return changes_; }

  size_t size() const { return species_.size(); }
  Atom atom(int32_t site) const { return {positions_[site], species_[site], !!is_center_[site]}; }
  const int32_t* species() const { return species_.data(); }
  int32_t site_of(int32_t number) const { return sites_[number]; }
  int32_t number_of(int32_t site) const { return numbers_[site]; }
  const SiteGrid& grid() const { return *grid_; }

  // The bonds of a site up to the largest cutoff, and perhaps beyond. They have the order and the
  // bits that a NeighborList gives them.
  std::vector<BondList::Bond> bonds_of(int32_t site) const;

 private:
  // Consecutive atoms that were consecutive before too, and have not changed.
  struct Run {
    int32_t first, first_before, length;
  };

  void mark_centers(const System& system);
  void build_grid();
  bool is_at(const Vec3& a, const Vec3& b) const;
  bool holds(int32_t site, const System& system, int32_t number) const;
  bool contains(const System& system, const Atom& atom, int32_t likely_number) const;
  bool find_runs(const System& system, size_t most_breaks);
  void drop_runs_out_of_order();
  bool is_sound(const System& system, int32_t number) const;
  void apply(const System& system, const std::vector<int32_t>& added,
             const std::vector<int32_t>& removed);
  void renumber(bool back);
  void put(int32_t site, const Atom& atom, int32_t number);

  const int elements_;
  const double cutoff_;
  bool is_domain_ = false;
  std::optional<Lattice> lattice_;  // empty if nothing is remembered
  std::optional<SiteGrid> grid_;    // it is built for the first move

  // By site.
  std::vector<Vec3> positions_;
  std::vector<int32_t> species_, numbers_;
  std::vector<uint8_t> is_center_;

  std::vector<int32_t> sites_, empty_sites_;  // the first is by the caller's number
  std::vector<uint8_t> given_centers_;        // so is this

  // What it takes to undo the last move.
  std::vector<Change> changes_;
  std::vector<Run> runs_;
  std::vector<int32_t> sites_before_, empty_sites_before_;
};

}  // namespace grace
