// The periodic images of a structure's atoms, and the test whether a search among them still holds.
// The neighbour searches of all engines begin with these.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "interruption.h"
#include "lattice.h"

namespace grace {

// A search lists the pairs up to this far beyond the cutoff, so that it serves for many steps.
constexpr double kSkin = 0.6;  // Å

// How far a search looks. The small addition covers rounding at the largest coordinates.
inline double reach_of(double cutoff) { return cutoff + kSkin + 1e-4; }

// The images that are within reach of the cell, ordered by atom and then by shift. An atom whose
// species is negative is ignored, and has none.
struct Images {
  struct Image {
    Vec3 shift;  // whole numbers of the given cell vectors
    int32_t atom;
  };

  // Lists the images anew, and returns their positions. Throws if the cell is far too dense.
  std::vector<Vec3> build(const grace_structure& structure, const Lattice& lattice, double cutoff,
                          Interruption& interruption);

  std::vector<Image> all;
  std::vector<int32_t> homes;  // each atom's image inside the cell, or -1
};

// Remembers the structure of the last search.
class Skin {
 public:
  void remember(const grace_structure& structure, const Lattice& lattice);
  void forget() { lattice_.reset(); }

  // Whether that search has listed all pairs that are now within the cutoff.
  bool holds(const grace_structure& structure, const Lattice& lattice, double cutoff) const;

 private:
  std::vector<Vec3> positions_;  // NaN for an ignored atom
  std::optional<Lattice> lattice_;
};

[[noreturn]] void too_many_neighbors(const std::string& who);

}  // namespace grace
