// The periodic axes of a structure, in the basis that needs the fewest images.
#pragma once

#include <array>
#include <cmath>

#include "grace.h"

namespace grace {

using Vec3 = std::array<double, 3>;
using Mat3 = std::array<Vec3, 3>;  // one vector per row

inline Vec3 operator+(const Vec3& a, const Vec3& b) {
  return {a[0] + b[0], a[1] + b[1], a[2] + b[2]};
}
inline Vec3 operator-(const Vec3& a, const Vec3& b) {
  return {a[0] - b[0], a[1] - b[1], a[2] - b[2]};
}
inline Vec3 operator*(double s, const Vec3& a) { return {s * a[0], s * a[1], s * a[2]}; }
inline Vec3 operator*(const Vec3& a, const Mat3& m) {
  return a[0] * m[0] + a[1] * m[1] + a[2] * m[2];
}
inline Mat3 operator*(const Mat3& a, const Mat3& b) { return {a[0] * b, a[1] * b, a[2] * b}; }
inline double dot(const Vec3& a, const Vec3& b) { return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]; }
inline double norm(const Vec3& a) { return std::sqrt(dot(a, a)); }

inline Vec3 position_of(const grace_structure& structure, int64_t atom) {
  const double* x = structure.positions + 3 * atom;
  return {x[0], x[1], x[2]};
}

struct Lattice {
  // Throws if a periodic axis has no vector, or one that depends on the others.
  explicit Lattice(const grace_structure& structure);

  // How many of each basis vector to subtract to bring a point into the cell.
  Vec3 cells_away(const Vec3& position) const;

  std::array<bool, 3> periodic;
  Mat3 cell;          // as given, with zeros for the other axes
  Mat3 combinations;  // integers: the periodic rows of `basis` are combinations · cell
  Mat3 basis;         // short, nearly orthogonal vectors; unit vectors for the other axes
  Mat3 inverse;       // of `basis`
  Vec3 inverse_heights;
};

}  // namespace grace
