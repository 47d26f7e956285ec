// A grid of bins, in which the neighbour search looks for close atoms.
#pragma once

#include <algorithm>
#include <numeric>
#include <vector>

#include "interruption.h"
#include "lattice.h"

namespace grace {

// Points sorted into cubes. Where they span more cubes than there are points, the grid wraps
// around: far points then share a bin, which costs some distance checks but no memory.
class BinGrid {
 public:
  BinGrid(const std::vector<Vec3>& points, double edge, Interruption& interruption)
      : edge_(edge), origin_(points[0]) {
    Vec3 top = origin_;
    for (const Vec3& point : points) {
      for (int axis = 0; axis < 3; ++axis) {
        origin_[axis] = std::min(origin_[axis], point[axis]);
        top[axis] = std::max(top[axis], point[axis]);
      }
    }
    for (int axis = 0; axis < 3; ++axis)
      counts_[axis] = static_cast<int64_t>(std::min((top[axis] - origin_[axis]) / edge + 1, 1e6));
    while (size() > static_cast<int64_t>(points.size()) + 27) {
      int64_t& largest = *std::max_element(counts_.begin(), counts_.end());
      largest = (largest + 1) / 2;
    }

    std::vector<int64_t> bins(points.size());
    starts_.assign(size() + 1, 0);
    for (size_t k = 0; k < points.size(); ++k) {
      interruption.check_seldom(k);
      ++starts_[bins[k] = bin_of(points[k])];
    }
    std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
    members_.resize(points.size());
    for (size_t k = points.size(); k-- > 0;) members_[--starts_[bins[k]]] = static_cast<int32_t>(k);
  }

  int64_t size() const { return counts_[0] * counts_[1] * counts_[2]; }

  void append_members(int64_t bin, std::vector<int32_t>& to) const {
    to.insert(to.end(), members_.begin() + starts_[bin], members_.begin() + starts_[bin + 1]);
  }

  // The members of a bin and of those that touch it, each once.
  void append_surroundings(int64_t bin, std::vector<int32_t>& to) const {
    const auto [nx, ny, nz] = counts_;
    const int64_t x = bin / nz / ny + nx - 1, y = bin / nz % ny + ny - 1, z = bin % nz + nz - 1;
    for (int64_t i = 0; i < 3 && i < nx; ++i)
      for (int64_t j = 0; j < 3 && j < ny; ++j)
        for (int64_t k = 0; k < 3 && k < nz; ++k)
          append_members(((x + i) % nx * ny + (y + j) % ny) * nz + (z + k) % nz, to);
  }

  // The grid as arrays, for a search on another device. Bin b holds the points whose numbers are
  // members()[starts()[b]] up to members()[starts()[b + 1]].
  const std::array<int64_t, 3>& counts() const { return counts_; }
  const std::vector<int32_t>& starts() const { return starts_; }
  const std::vector<int32_t>& members() const { return members_; }

 private:
  int64_t bin_of(const Vec3& point) const {
    int64_t bin = 0;
    for (int axis = 0; axis < 3; ++axis) {
      const auto cube = static_cast<int64_t>((point[axis] - origin_[axis]) / edge_);
      bin = bin * counts_[axis] + cube % counts_[axis];
    }
    return bin;
  }

  double edge_;
  Vec3 origin_;
  std::array<int64_t, 3> counts_;
  std::vector<int32_t> starts_, members_;
};

}  // namespace grace
