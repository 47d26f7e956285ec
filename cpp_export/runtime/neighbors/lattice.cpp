#include "lattice.h"

#include <string>

#include "error.h"
#include "input_limits.h"

namespace grace {
namespace {

constexpr Mat3 kIdentity{{{1, 0, 0}, {0, 1, 0}, {0, 0, 1}}};

Vec3 cross(const Vec3& a, const Vec3& b) {
  return {a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]};
}

// Fills the rows of the other axes with unit vectors that are orthogonal to all before them.
void complete(Mat3& basis, std::array<bool, 3> known) {
  for (int axis = 0; axis < 3; ++axis) {
    if (known[axis]) continue;
    const int a = (axis + 1) % 3, b = (axis + 2) % 3;
    Vec3 best = known[a] && known[b] ? cross(basis[a], basis[b]) : kIdentity[axis];
    if (known[a] != known[b]) {
      best = {};
      for (const Vec3& direction : kIdentity) {
        const Vec3 candidate = cross(basis[known[a] ? a : b], direction);
        if (norm(candidate) > norm(best)) best = candidate;
      }
    }
    basis[axis] = norm(best) > 0 ? (1 / norm(best)) * best : best;
    known[axis] = true;
  }
}

// Subtracts from one vector the whole multiples of the others that shorten it most.
bool shorten(Lattice& lattice, int axis) {
  const int a = (axis + 1) % 3, b = (axis + 2) % 3;
  Mat3& basis = lattice.basis;
  const auto multiple = [&](int other) {
    return std::round(dot(basis[axis], basis[other]) / dot(basis[other], basis[other]));
  };
  const double candidates[][2] = {{multiple(a), 0}, {0, multiple(b)}, {1, 1},
                                  {1, -1},          {-1, 1},          {-1, -1}};
  for (const auto& [m, n] : candidates) {
    if ((m != 0 && !lattice.periodic[a]) || (n != 0 && !lattice.periodic[b])) continue;
    const Vec3 shorter = basis[axis] - m * basis[a] - n * basis[b];
    if (norm(shorter) >= (1 - 1e-9) * norm(basis[axis])) continue;
    basis[axis] = shorter;
    Mat3& whole = lattice.combinations;
    whole[axis] = whole[axis] - m * whole[a] - n * whole[b];
    return true;
  }
  return false;
}

}  // namespace

Lattice::Lattice(const grace_structure& structure) : cell{}, combinations(kIdentity) {
  for (int axis = 0; axis < 3; ++axis) {
    periodic[axis] = structure.periodic[axis] != 0;
    if (!periodic[axis]) continue;
    cell[axis] = {structure.cell[axis][0], structure.cell[axis][1], structure.cell[axis][2]};
    if (!(norm(cell[axis]) > 0 && norm(cell[axis]) < 2 * kMaxCoordinate))
      throw Error(GRACE_BAD_STRUCTURE, "axis " + std::to_string(axis) +
                                           " is periodic, but has no usable cell vector. "
                                           "Give it one, or switch its periodicity off.");
  }
  basis = cell;
  complete(basis, periodic);
  const double lengths = norm(basis[0]) * norm(basis[1]) * norm(basis[2]);
  if (!(std::abs(dot(basis[0], cross(basis[1], basis[2]))) > 1e-12 * lengths))
    throw Error(GRACE_BAD_STRUCTURE,
                "the periodic cell vectors are linearly dependent. Check the cell.");

  for (bool changed = true; changed;) {
    changed = false;
    for (int axis = 0; axis < 3; ++axis) changed |= periodic[axis] && shorten(*this, axis);
  }
  const double volume = dot(basis[0], cross(basis[1], basis[2]));
  for (int axis = 0; axis < 3; ++axis) {
    const Vec3 column = cross(basis[(axis + 1) % 3], basis[(axis + 2) % 3]);
    for (int row = 0; row < 3; ++row) inverse[row][axis] = column[row] / volume;
    inverse_heights[axis] = norm({inverse[0][axis], inverse[1][axis], inverse[2][axis]});
  }
}

Vec3 Lattice::cells_away(const Vec3& position) const {
  Vec3 cells = position * inverse;
  for (int axis = 0; axis < 3; ++axis) cells[axis] = periodic[axis] ? std::floor(cells[axis]) : 0;
  return cells;
}

}  // namespace grace
