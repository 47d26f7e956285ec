#include "images.h"

#include <algorithm>
#include <string>

#include "error.h"
#include "input_limits.h"

namespace grace {
namespace {

// Calls visit(shift), in vectors of the basis, for the images of `position` that lie within `reach`
// of the cell, and for some beyond.
template <class Visit>
void for_each_image(const Lattice& lattice, const Vec3& position, double reach, Visit visit) {
  const Vec3 away = lattice.cells_away(position), fraction = position * lattice.inverse - away;
  Vec3 low{}, high{};
  for (int axis = 0; axis < 3; ++axis) {
    if (!lattice.periodic[axis]) continue;
    const double margin = reach * lattice.inverse_heights[axis];
    low[axis] = std::ceil(-margin - fraction[axis]);
    high[axis] = std::floor(1 + margin - fraction[axis]);
  }
  for (double a = low[0]; a <= high[0]; ++a)
    for (double b = low[1]; b <= high[1]; ++b)
      for (double c = low[2]; c <= high[2]; ++c) visit(Vec3{a, b, c} - away);
}

void check_first_atom(const grace_structure& structure, const Lattice& lattice, double cutoff) {
  const Vec3 first = position_of(structure, 0);
  const Vec3 origin = first - lattice.cells_away(first) * lattice.basis;
  int neighbors = -1;
  for (int64_t atom = 0; atom < structure.atom_count; ++atom) {
    const Vec3 position = position_of(structure, atom);
    for_each_image(lattice, position, cutoff, [&](const Vec3& shift) {
      const Vec3 vector = position + shift * lattice.basis - origin;
      neighbors += dot(vector, vector) < cutoff * cutoff;
      if (neighbors > kMaxNeighbors) too_many_neighbors("atom 0 has");
    });
  }
}

// Refuses a cell whose atoms exceed the limit before their images can fill the memory.
void check_density(const grace_structure& structure, const Lattice& lattice, double cutoff) {
  // Each atom has an image in every cell of a box that fits into any atom's cutoff sphere.
  const double reach = std::max(cutoff, kSkin);  // the skin needs images too
  double own_images = 1, images_of_others = static_cast<double>(structure.atom_count);
  for (int axis = 0; axis < 3; ++axis) {
    const double cells = lattice.periodic[axis] ? reach / 3 / norm(lattice.basis[axis]) : 0;
    own_images *= 2 * std::floor(cells) + 1;
    images_of_others *= std::floor(2 * cells);
  }
  if (std::max(own_images, images_of_others) > kMaxNeighbors + 1)
    too_many_neighbors("the cell is so small that its atoms have");
  if (own_images > 1) check_first_atom(structure, lattice, cutoff);  // a cell that is only thin
}

}  // namespace

void too_many_neighbors(const std::string& who) {
  throw Error(GRACE_BAD_STRUCTURE,
              who + " more than " + std::to_string(kMaxNeighbors) +
                  " neighbours, which is the limit. Are positions and cell in Å?");
}

std::vector<Vec3> Images::build(const grace_structure& structure, const Lattice& lattice,
                                double cutoff, Interruption& interruption) {
  check_density(structure, lattice, cutoff);
  all.clear();
  homes.assign(structure.atom_count, -1);
  std::vector<Vec3> points;
  for (int32_t atom = 0; atom < structure.atom_count; ++atom) {
    if (structure.species[atom] < 0) continue;
    const Vec3 position = position_of(structure, atom);
    const size_t first = all.size();
    for_each_image(lattice, position, reach_of(cutoff),
                   [&](const Vec3& shift) { all.push_back({shift * lattice.combinations, atom}); });
    if (all.size() > INT32_MAX) throw std::bad_alloc();
    std::sort(all.begin() + first, all.end(),
              [](const Image& a, const Image& b) { return a.shift < b.shift; });

    const Vec3 home = (-1 * lattice.cells_away(position)) * lattice.combinations;
    for (size_t k = first; k < all.size(); ++k) {
      interruption.check_seldom(k);
      if (all[k].shift == home) homes[atom] = static_cast<int32_t>(k);
      points.push_back(position + all[k].shift * lattice.cell);
    }
  }
  return points;
}

void Skin::remember(const grace_structure& structure, const Lattice& lattice) {
  positions_.resize(structure.atom_count);
  for (int64_t atom = 0; atom < structure.atom_count; ++atom)
    positions_[atom] = structure.species[atom] < 0 ? Vec3{NAN} : position_of(structure, atom);
  lattice_ = lattice;
}

// A pair that is not listed was at least cutoff + skin apart. The strain since then, and what each
// atom has moved beyond it, must not have used up the skin.
bool Skin::holds(const grace_structure& structure, const Lattice& lattice, double cutoff) const {
  if (!lattice_ || lattice_->periodic != lattice.periodic ||
      positions_.size() != static_cast<size_t>(structure.atom_count))
    return false;
  const Lattice& old = *lattice_;
  const Mat3 change{lattice.cell[0] - old.cell[0], lattice.cell[1] - old.cell[1],
                    lattice.cell[2] - old.cell[2]};
  const Mat3 strain = old.inverse * (old.combinations * change);
  const double stretch = norm({norm(strain[0]), norm(strain[1]), norm(strain[2])});
  const double allowed = (kSkin - stretch * (cutoff + kSkin)) / 2;
  if (!(allowed > 0)) return false;
  for (int64_t atom = 0; atom < structure.atom_count; ++atom) {
    const Vec3& before = positions_[atom];
    if (std::isnan(before[0]) != (structure.species[atom] < 0)) return false;
    const Vec3 moved = position_of(structure, atom) - before - before * strain;
    if (dot(moved, moved) > allowed * allowed) return false;
  }
  return true;
}

}  // namespace grace
