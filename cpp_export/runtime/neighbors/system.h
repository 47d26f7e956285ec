// The atoms and neighbours that an engine computes with: a whole structure, the domain of one MPI
// rank, or a ready list of bonds.
#pragma once

#include <algorithm>

#include "error.h"
#include "input_limits.h"
#include "neighbor_list.h"

namespace grace {

// False for NaN too.
inline bool is_within_limits(const Vec3& position) {
  return std::all_of(position.begin(), position.end(),
                     [](double x) { return std::abs(x) <= kMaxCoordinate; });
}

// The bonds of atom k are those from starts[k] to starts[k + 1].
struct BondList {
  struct Bond {
    Vec3 vector;
    int32_t neighbor;
  };
  std::vector<size_t> starts;
  std::vector<Bond> bonds;
};

// Finds the bonds of one atom when they are needed. Several threads may ask at once.
class BondSource {
 public:
  virtual ~BondSource() = default;
  virtual int most_bonds(int32_t atom) const = 0;
  virtual std::vector<BondList::Bond> bonds_of(int32_t atom) const = 0;
};

struct System {
  int64_t atom_count;
  const double* positions;
  const int32_t* species;

  // The candidates for bonds come from `source`, or else from the first of these that is set.
  // `source` and `listed` need no positions.
  const BondList* listed = nullptr;
  const NeighborList* list = nullptr;
  const grace_domain* domain = nullptr;
  const BondSource* source = nullptr;

  // These are set if the caller gives no neighbours. An engine then either searches them itself, or
  // gets a `list`. The structure of a domain is not periodic, and includes the ghosts.
  const grace_structure* structure = nullptr;
  const Lattice* lattice = nullptr;

  const double* own_weights = nullptr;  // of the atoms' energies, if there is no domain
  bool has_centers = true;              // false for a bad domain, which only serves the other ranks
  bool is_remembered = false;           // only energies are wanted, and a move may follow

  const double* weights() const { return domain ? domain->weights : own_weights; }

  Vec3 position(int32_t atom) const {
    const double* x = positions + 3 * size_t(atom);
    return {x[0], x[1], x[2]};
  }

  // The atoms whose energies are computed here, unless their species is negative.
  size_t center_count() const {
    return !has_centers ? 0 : domain ? domain->center_count : atom_count;
  }
  int32_t center(size_t k) const { return domain ? domain->centers[k] : static_cast<int32_t>(k); }

  Vec3 wrapped_position(int32_t atom) const {
    const Vec3 x = position(atom);
    return domain ? x : x - lattice->cells_away(x) * lattice->basis;
  }

  // The exchange with ghost atoms between two stages. `rows` has one row for each atom.
  void copy_to_ghosts(void* rows, size_t row_bytes) const {
    if (domain) domain->copy_to_ghosts(domain->user, rows, row_bytes);
  }
  void add_from_ghosts(void* rows, size_t row_bytes, size_t number_size) const {
    if (domain) domain->add_from_ghosts(domain->user, rows, row_bytes, number_size);
  }

  int candidate_count(int32_t atom) const {
    if (source) return source->most_bonds(atom);
    if (listed) return static_cast<int>(listed->starts[atom + 1] - listed->starts[atom]);
    return list ? list->candidate_count(atom) : std::max(domain->neighbor_counts[atom], 0);
  }

  // Calls visit(neighbour, vector to it) for all within the cutoff, and for some beyond.
  template <class Visit>
  void for_each_candidate(int32_t atom, Visit visit) const {
    if (source) {
      for (const BondList::Bond& bond : source->bonds_of(atom)) visit(bond.neighbor, bond.vector);
      return;
    }
    if (list) return list->for_each_candidate(atom, visit);
    if (listed) {
      for (size_t k = listed->starts[atom], end = listed->starts[atom + 1]; k < end; ++k)
        visit(listed->bonds[k].neighbor, listed->bonds[k].vector);
      return;
    }
    const Vec3 origin = position(atom);
    const int32_t *candidates = domain->neighbors[atom], mask = ~domain->ignored_bits;
    for (int k = 0, count = candidate_count(atom); k < count; ++k) {
      const int32_t other = candidates[k] & mask;
      if (other < 0 || other >= atom_count)
        throw Error(GRACE_BAD_ARGUMENT, "the neighbour list holds an index that is no atom's.");
      if (species[other] >= 0) visit(other, position(other) - origin);
    }
  }
};

}  // namespace grace
