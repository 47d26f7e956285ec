// A neighbour list with a skin. An atom's candidates are ordered by atom and lattice shift, and
// bond vectors come from the positions as given, so no result depends on when the list was built.
#pragma once

#include <cstdint>
#include <vector>

#include "images.h"
#include "thread_pool.h"

namespace grace {

class NeighborList {
 public:
  // Builds the list anew if atoms or cell have moved too far. `structure` must outlive its use.
  void update(const grace_structure& structure, const Lattice& lattice, double cutoff,
              ThreadPool& pool);

  int candidate_count(int32_t atom) const { return ranges_[atom].count; }

  // Calls visit(neighbour, vector to it) for all within the cutoff, and for some beyond.
  template <class Visit>
  void for_each_candidate(int32_t atom, Visit visit) const {
    const Vec3 position = position_of(*structure_, atom);
    const Vec3 shift = images_.all[images_.homes[atom]].shift;
    const Mat3 cell = cell_;
    const Range range = ranges_[atom];
    const int32_t* candidates = storage_[range.thread].data() + range.begin;
    for (int k = 0; k < range.count; ++k) {
      const Images::Image& image = images_.all[candidates[k]];
      visit(image.atom,
            (position_of(*structure_, image.atom) - position) + (image.shift - shift) * cell);
    }
  }

 private:
  struct Range {
    size_t begin;
    int32_t thread, count;
  };

  void refuse_heap(const std::vector<Vec3>& points, int32_t center, const int32_t* candidates,
                   int count) const;
  void find_candidates(const std::vector<Vec3>& points, double cutoff, ThreadPool& pool);

  const grace_structure* structure_ = nullptr;
  Mat3 cell_{};

  Images images_;
  Skin skin_;
  std::vector<Range> ranges_;
  std::vector<std::vector<int32_t>> storage_;
};

}  // namespace grace
