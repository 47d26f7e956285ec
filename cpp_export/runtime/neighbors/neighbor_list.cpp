#include "neighbor_list.h"

#include <algorithm>
#include <atomic>
#include <string>

#include "bin_grid.h"
#include "error.h"
#include "input_limits.h"

namespace grace {
namespace {

constexpr double kSkin = 0.6;    // Å
constexpr double kSlack = 1e-4;  // Å; covers rounding at the largest coordinates
constexpr int kAtomsPerThread = 64;

[[noreturn]] void too_many_neighbors(const std::string& who) {
  throw Error(GRACE_BAD_STRUCTURE,
              who + " more than " + std::to_string(kMaxNeighbors) +
                  " neighbours, which is the limit. Are positions and cell in Å?");
}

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

void NeighborList::update(const grace_structure& structure, const Lattice& lattice, double cutoff,
                          ThreadPool& pool) {
  structure_ = &structure;
  cell_ = lattice.cell;
  if (still_valid(structure, lattice, cutoff)) return;

  built_lattice_.reset();
  check_density(structure, lattice, cutoff);
  const double reach = cutoff + kSkin + kSlack;
  find_candidates(make_images(structure, lattice, reach, *pool.interruption()), cutoff, pool);
  built_positions_.resize(structure.atom_count);
  for (int64_t atom = 0; atom < structure.atom_count; ++atom)
    built_positions_[atom] = position_of(structure, atom);
  built_lattice_ = lattice;
}

// A pair that is not listed was at least cutoff + skin apart. The strain since then, and what each
// atom has moved beyond it, must not have used up the skin.
bool NeighborList::still_valid(const grace_structure& structure, const Lattice& lattice,
                               double cutoff) const {
  if (!built_lattice_ || built_lattice_->periodic != lattice.periodic ||
      built_positions_.size() != static_cast<size_t>(structure.atom_count))
    return false;
  const Lattice& old = *built_lattice_;
  const Mat3 change{cell_[0] - old.cell[0], cell_[1] - old.cell[1], cell_[2] - old.cell[2]};
  const Mat3 strain = old.inverse * (old.combinations * change);
  const double stretch = norm({norm(strain[0]), norm(strain[1]), norm(strain[2])});
  const double allowed = (kSkin - stretch * (cutoff + kSkin)) / 2;
  if (!(allowed > 0)) return false;
  for (int64_t atom = 0; atom < structure.atom_count; ++atom) {
    const Vec3& before = built_positions_[atom];
    const Vec3 moved = position_of(structure, atom) - before - before * strain;
    if (dot(moved, moved) > allowed * allowed) return false;
  }
  return true;
}

// Lists the periodic images that are within reach of the cell, and returns their positions.
std::vector<Vec3> NeighborList::make_images(const grace_structure& structure,
                                            const Lattice& lattice, double reach,
                                            Interruption& interruption) {
  images_.clear();
  homes_.resize(structure.atom_count);
  std::vector<Vec3> points;
  for (int32_t atom = 0; atom < structure.atom_count; ++atom) {
    const Vec3 position = position_of(structure, atom);
    const size_t first = images_.size();
    for_each_image(lattice, position, reach, [&](const Vec3& shift) {
      images_.push_back({shift * lattice.combinations, atom});
    });
    if (images_.size() > INT32_MAX) throw std::bad_alloc();
    std::sort(images_.begin() + first, images_.end(),
              [](const Image& a, const Image& b) { return a.shift < b.shift; });

    const Vec3 home = (-1 * lattice.cells_away(position)) * lattice.combinations;
    for (size_t k = first; k < images_.size(); ++k) {
      interruption.check_seldom(k);
      if (images_[k].shift == home) homes_[atom] = static_cast<int32_t>(k);
      points.push_back(position + images_[k].shift * lattice.cell);
    }
  }
  return points;
}

// Throws if an atom with many candidates coincides with one, or lies in a heap of them. The first
// atom of a heap shows this, whereas listing all bonds within the heap would take quadratic time.
void NeighborList::refuse_heap(const std::vector<Vec3>& points, int32_t center,
                               const int32_t* candidates, int count) const {
  const int32_t atom = images_[center].atom;
  int close_atoms = 0;
  for (int k = 0; k < count; ++k) {
    const double distance = norm(points[candidates[k]] - points[center]);
    if (distance < kMinDistance) coincident_atoms(atom, images_[candidates[k]].atom);
    close_atoms += distance < 1;
  }
  if (close_atoms > kMaxCloseAtoms)
    throw Error(GRACE_BAD_STRUCTURE,
                "atom " + std::to_string(atom) + " nearly coincides with more than " +
                    std::to_string(kMaxCloseAtoms) +
                    " others, which are within 1 Å of it. Are positions and cell in Å?");
}

void NeighborList::find_candidates(const std::vector<Vec3>& points, double cutoff,
                                   ThreadPool& pool) {
  const double reach = cutoff + kSkin + kSlack;
  Interruption& interruption = *pool.interruption();
  const BinGrid grid(points, reach, interruption);
  const int threads = std::clamp<int>(homes_.size() / kAtomsPerThread, 1, pool.size());
  ranges_.resize(homes_.size());
  storage_.resize(threads);
  std::atomic<int64_t> next_bin{0};

  pool.run(threads, [&](int thread) {
    std::vector<int32_t> found = std::move(storage_[thread]), centers, nearby, close;
    std::vector<Vec3> nearby_points;
    found.clear();
    for (int64_t bin; (bin = next_bin++) < grid.size();) {
      centers.clear();
      grid.append_members(bin, centers);
      const auto is_copy = [&](int32_t image) { return homes_[images_[image].atom] != image; };
      centers.erase(std::remove_if(centers.begin(), centers.end(), is_copy), centers.end());
      if (centers.empty()) continue;
      interruption.check();

      nearby.clear();
      grid.append_surroundings(bin, nearby);
      std::sort(nearby.begin(), nearby.end());
      nearby_points.clear();
      for (const int32_t image : nearby) nearby_points.push_back(points[image]);
      close.resize(nearby.size());

      for (const int32_t center : centers) {
        const Vec3 origin = points[center];
        int count = 0, within_cutoff = 0;
        for (size_t k = 0; k < nearby.size(); ++k) {
          const Vec3 vector = nearby_points[k] - origin;
          const double square = dot(vector, vector);
          close[count] = nearby[k];
          count += (square < reach * reach) & (nearby[k] != center);
          within_cutoff += square < cutoff * cutoff;
        }
        const int32_t atom = images_[center].atom;
        if (count > kMaxCloseAtoms) {
          try {
            interruption.check();
            if (within_cutoff - 1 > kMaxNeighbors)
              too_many_neighbors("atom " + std::to_string(atom) + " has");
            refuse_heap(points, center, close.data(), count);
          } catch (const Error&) {
            next_bin = grid.size();  // so that the other threads stop too
            throw;
          }
        }
        ranges_[atom] = {found.size(), thread, count};
        found.insert(found.end(), close.begin(), close.begin() + count);
      }
    }
    storage_[thread] = std::move(found);
  });
}

}  // namespace grace
