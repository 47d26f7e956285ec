#include "site_grid.h"

namespace grace {

SiteGrid::SiteGrid(const Lattice& lattice, double radius) : lattice_(lattice) {
  const double edge = std::max(radius + kRounding, 1.0);
  for (int axis = 0; axis < 3; ++axis) {
    const double fitting = 1 / (edge * lattice.inverse_heights[axis]);
    bins_per_vector_[axis] =
        lattice.periodic[axis] ? std::clamp(std::floor(fitting), 1.0, 1e6) : fitting;
    most_bins_ *= std::ceil(2 * bins_per_vector_[axis] / fitting) + 2;  // one is for rounding
  }
}

SiteGrid::Member SiteGrid::member_at(int32_t site, const Vec3& position) const {
  const Vec3 away = lattice_.cells_away(position);
  return {position - away * lattice_.basis, (-1 * away) * lattice_.combinations, site};
}

uint64_t SiteGrid::key_of(const Member& member) const {
  const Vec3 fraction = member.wrapped * lattice_.inverse;
  Bin bin;
  for (int axis = 0; axis < 3; ++axis) {
    bin[axis] = bin_along(axis, fraction[axis]);
    if (lattice_.periodic[axis])  // rounding can leave it just outside
      bin[axis] = std::clamp<int64_t>(bin[axis], 0, bin_along(axis, 1) - 1);
  }
  return key_of(bin);
}

void SiteGrid::insert(int32_t site, const Vec3& position) {
  const Member member = member_at(site, position);
  std::vector<Member>& members = bins_[key_of(member)];
  members.push_back(member);
  fullest_ = std::max(fullest_, members.size());
}

void SiteGrid::erase(int32_t site, const Vec3& position) {
  const auto bin = bins_.find(key_of(member_at(site, position)));
  std::vector<Member>& members = bin->second;
  *std::find_if(members.begin(), members.end(), [&](const Member& x) { return x.site == site; }) =
      members.back();
  members.pop_back();
  if (members.empty()) bins_.erase(bin);
}

}  // namespace grace
