// The atoms of one evaluation: a whole structure with our own neighbour list, an engine's domain,
// or several structures whose bonds are listed.
#pragma once

#include <algorithm>

#include "error.h"
#include "neighbor_list.h"

namespace grace {

// The bonds of atom k are those from starts[k] to starts[k + 1].
struct BondList {
  struct Bond {
    Vec3 vector;
    int32_t neighbor;
  };
  std::vector<size_t> starts;
  std::vector<Bond> bonds;
};

struct System {
  int64_t atom_count;
  const double* positions;
  const int32_t* species;
  const NeighborList* list;          // either this
  const grace_domain* domain;        // or this
  const BondList* listed = nullptr;  // or this, which needs no positions

  const double* own_weights = nullptr;

  const double* weights() const { return domain ? domain->weights : own_weights; }

  Vec3 position(int32_t atom) const {
    const double* x = positions + 3 * size_t(atom);
    return {x[0], x[1], x[2]};
  }

  int candidate_count(int32_t atom) const {
    if (listed) return static_cast<int>(listed->starts[atom + 1] - listed->starts[atom]);
    return list ? list->candidate_count(atom) : std::max(domain->neighbor_counts[atom], 0);
  }

  // Calls visit(neighbour, vector to it) for all within the cutoff, and for some beyond.
  template <class Visit>
  void for_each_candidate(int32_t atom, Visit visit) const {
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
