#include "neighbor_list.h"

#include <algorithm>
#include <atomic>
#include <string>

#include "bin_grid.h"
#include "error.h"
#include "input_limits.h"

namespace grace {
namespace {

constexpr int kAtomsPerThread = 64;

}  // namespace

void NeighborList::update(const grace_structure& structure, const Lattice& lattice, double cutoff,
                          ThreadPool& pool) {
  structure_ = &structure;
  cell_ = lattice.cell;
  if (skin_.holds(structure, lattice, cutoff)) return;

  skin_.forget();
  ranges_.assign(structure.atom_count, {});
  const std::vector<Vec3> points = images_.build(structure, lattice, cutoff, *pool.interruption());
  if (!points.empty()) find_candidates(points, cutoff, pool);
  skin_.remember(structure, lattice);
}

// Throws if an atom with many candidates coincides with one, or lies in a heap of them. The first
// atom of a heap shows this, whereas listing all bonds within the heap would take quadratic time.
void NeighborList::refuse_heap(const std::vector<Vec3>& points, int32_t center,
                               const int32_t* candidates, int count) const {
  const int32_t atom = images_.all[center].atom;
  int close_atoms = 0;
  for (int k = 0; k < count; ++k) {
    const double distance = norm(points[candidates[k]] - points[center]);
    if (distance < kMinDistance) coincident_atoms(atom, images_.all[candidates[k]].atom);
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
  const double reach = reach_of(cutoff);
  Interruption& interruption = *pool.interruption();
  const BinGrid grid(points, reach, interruption);
  const int threads = std::clamp<int>(images_.homes.size() / kAtomsPerThread, 1, pool.size());
  storage_.resize(threads);
  std::atomic<int64_t> next_bin{0};

  pool.run(threads, [&](int thread) {
    std::vector<int32_t> found = std::move(storage_[thread]), centers, nearby, close;
    std::vector<Vec3> nearby_points;
    found.clear();
    for (int64_t bin; (bin = next_bin++) < grid.size();) {
      centers.clear();
      grid.append_members(bin, centers);
      const auto is_copy = [&](int32_t image) {
        return images_.homes[images_.all[image].atom] != image;
      };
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
        const int32_t atom = images_.all[center].atom;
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
