// A grid of bins from which single atoms can be taken, and into which they can be put. A search
// around one point takes the same time in a structure of any size.
#pragma once

#include <algorithm>
#include <cstdint>
#include <unordered_map>
#include <vector>

#include "neighbors/lattice.h"

namespace grace {

class SiteGrid {
 public:
  struct Member {
    Vec3 wrapped;  // its position inside the cell
    Vec3 home;     // the whole numbers of the given cell vectors that take it there
    int32_t site;
  };

  // The grid is made for searches up to `radius`.
  SiteGrid(const Lattice& lattice, double radius);

  void insert(int32_t site, const Vec3& position);
  void erase(int32_t site, const Vec3& position);

  // No search looks at more members than this.
  double most_candidates() const { return most_bins_ * static_cast<double>(fullest_); }

  // Calls visit(site, shift, square of the distance) for each periodic image within `radius` of the
  // position, and perhaps for some just beyond. The image lies at the site's position plus `shift`
  // times the given cell vectors.
  template <class Visit>
  void for_each_near(const Vec3& position, double radius, Visit visit) const {
    const Member origin = member_at(-1, position);
    const Vec3 fraction = origin.wrapped * lattice_.inverse;
    const double reach = radius + kRounding;
    Bin low, high, at;
    for (int axis = 0; axis < 3; ++axis) {
      low[axis] = bin_along(axis, fraction[axis] - reach * lattice_.inverse_heights[axis]);
      high[axis] = bin_along(axis, fraction[axis] + reach * lattice_.inverse_heights[axis]);
    }
    for (at[0] = low[0]; at[0] <= high[0]; ++at[0])
      for (at[1] = low[1]; at[1] <= high[1]; ++at[1])
        for (at[2] = low[2]; at[2] <= high[2]; ++at[2]) visit_bin(at, origin, reach, visit);
  }

 private:
  using Bin = std::array<int64_t, 3>;

  static constexpr double kRounding = 1e-4;  // Å, even at the largest coordinates

  // `bin` may lie outside the cell, and then stands for an image of one inside.
  template <class Visit>
  void visit_bin(Bin bin, const Member& origin, double reach, Visit& visit) const {
    const Vec3 cells = bring_inside(bin);
    const auto found = bins_.find(key_of(bin));
    if (found == bins_.end()) return;
    const Vec3 center = origin.wrapped - cells * lattice_.basis;
    const Vec3 shift = cells * lattice_.combinations - origin.home;

    // Most members are too far. They are sorted out first, without a branch to mispredict.
    constexpr size_t kAtOnce = 64;
    const std::vector<Member>& members = found->second;
    for (size_t first = 0; first < members.size(); first += kAtOnce) {
      const Member* close[kAtOnce];
      double squares[kAtOnce];
      size_t count = 0;
      for (size_t k = first; k < std::min(first + kAtOnce, members.size()); ++k) {
        const Vec3 vector = members[k].wrapped - center;
        close[count] = &members[k];
        squares[count] = dot(vector, vector);
        count += squares[count] < reach * reach;
      }
      for (size_t k = 0; k < count; ++k) visit(close[k]->site, close[k]->home + shift, squares[k]);
    }
  }

  int64_t bin_along(int axis, double fraction) const {
    return static_cast<int64_t>(std::floor(fraction * bins_per_vector_[axis]));
  }

  // Returns by how many of each basis vector the bin lay outside.
  Vec3 bring_inside(Bin& bin) const {
    Vec3 cells{};
    for (int axis = 0; axis < 3; ++axis) {
      if (!lattice_.periodic[axis]) continue;
      const auto count = static_cast<int64_t>(bins_per_vector_[axis]);
      for (; bin[axis] < 0; bin[axis] += count) --cells[axis];
      for (; bin[axis] >= count; bin[axis] -= count) ++cells[axis];
    }
    return cells;
  }

  // Bins that are two million apart share a key, which costs only some distance checks.
  static uint64_t key_of(const Bin& bin) {
    uint64_t key = 0;
    for (const int64_t number : bin) key = key << 21 | (static_cast<uint64_t>(number) & 0x1FFFFF);
    return key;
  }

  uint64_t key_of(const Member& member) const;
  Member member_at(int32_t site, const Vec3& position) const;

  Lattice lattice_;
  Vec3 bins_per_vector_;                                    // a whole number along a periodic axis
  std::unordered_map<uint64_t, std::vector<Member>> bins_;  // only those that have members
  double most_bins_ = 1;                                    // in a search
  size_t fullest_ = 0;                                      // the most members that a bin has had
};

}  // namespace grace
