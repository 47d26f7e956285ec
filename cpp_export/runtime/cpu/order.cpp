#include "order.h"

#include <algorithm>

#include "kernels/kernels.h"

namespace grace {
namespace {

constexpr size_t kRunLength = 384;
constexpr uint64_t kIgnored = (1 << 30) - 1;  // the key that sorts last
constexpr size_t kAtomsPerThread = 2048;      // fewer are sorted sooner than a thread wakes

// A parcel has this share of the atoms that are left, within limits. So a large system has enough
// parcels for the threads of any node, and each is so large that adding it up takes little time.
constexpr size_t kShare = 128, kLargestParcel = 192, kSmallestParcel = 3;

// Interleaves the lowest ten bits of each, so that near keys belong to near cubes.
uint64_t morton_key(const Vec3& cube) {
  uint64_t key = 0;
  for (int axis = 0; axis < 3; ++axis) {
    auto bits = static_cast<uint64_t>(static_cast<int64_t>(std::floor(cube[axis]))) & 0x3FF;
    bits = (bits | bits << 16) & 0x30000FF;
    bits = (bits | bits << 8) & 0x300F00F;
    bits = (bits | bits << 4) & 0x30C30C3;
    key = key << 1 | ((bits | bits << 2) & 0x9249249);
  }
  return std::min(key, kIgnored - 1);
}

// A stable sort by the bits from `first_bit` on. It is serial, so it must be quick.
void radix_sort(std::vector<uint64_t>& keys, int first_bit, std::vector<uint64_t>& spare,
                Interruption& interruption) {
  uint64_t varying = 0;
  for (const uint64_t key : keys) varying |= key ^ keys[0];
  spare.resize(keys.size());
  for (int shift = first_bit; shift < 62; shift += 8) {
    if (!(varying >> shift & 255)) continue;
    interruption.check();
    uint32_t starts[257] = {};
    for (const uint64_t key : keys) ++starts[(key >> shift & 255) + 1];
    for (int digit = 1; digit < 256; ++digit) starts[digit] += starts[digit - 1];
    for (const uint64_t key : keys) spare[starts[key >> shift & 255]++] = key;
    keys.swap(spare);
  }
}

}  // namespace

// Listed bonds are those of small structures, whose atoms are ordered by element alone.
void CenterOrder::sort(const System& system, double cutoff, ThreadPool& pool) {
  const double cubes_per_length = 1 / std::max(cutoff, 1.0);
  keys_.resize(system.center_count());
  pool.share_out(keys_.size(), kAtomsPerThread, [&](size_t first, size_t last) {
    for (size_t k = first; k < last; ++k) {
      pool.interruption()->check_seldom(k);
      const int32_t atom = system.center(k), species = system.species[atom];
      const uint64_t key = species < 0 ? kIgnored
                           : system.listed
                               ? species
                               : morton_key(cubes_per_length * system.wrapped_position(atom));
      keys_[k] = key << 32 | atom;
    }
  });
  // Within a cube the atoms go by number, in whatever order a domain lists them.
  const auto by_atom = [](uint64_t a, uint64_t b) { return uint32_t(a) < uint32_t(b); };
  radix_sort(keys_, std::is_sorted(keys_.begin(), keys_.end(), by_atom) ? 32 : 0, spare_,
             *pool.interruption());
  while (!keys_.empty() && keys_.back() >> 32 == kIgnored) keys_.pop_back();

  centers.resize(keys_.size());
  const size_t runs = (keys_.size() + kRunLength - 1) / kRunLength;
  pool.share_out(runs, kAtomsPerThread / kRunLength, [&](size_t first_run, size_t last_run) {
    std::vector<uint64_t> run, spare;
    for (size_t first = first_run * kRunLength; first < last_run * kRunLength;
         first += kRunLength) {
      run.assign(keys_.begin() + first, keys_.begin() + std::min(first + kRunLength, keys_.size()));
      for (uint64_t& key : run)
        key = uint64_t(system.species[key & INT32_MAX]) << 32 | (key & INT32_MAX);
      radix_sort(run, 32, spare, *pool.interruption());
      for (size_t k = 0; k < run.size(); ++k)
        centers[first + k] = static_cast<int32_t>(run[k] & INT32_MAX);
    }
  });
}

void CenterOrder::sort_by_element(const std::vector<int32_t>& few, const int32_t* species) {
  centers = few;
  std::stable_sort(centers.begin(), centers.end(),
                   [&](int32_t a, int32_t b) { return species[a] < species[b]; });
}

void CenterOrder::divide_by_count(int block_atoms) {
  const size_t block = block_atoms;
  starts.assign(1, 0);
  while (const size_t left = centers.size() - starts.back()) {
    size_t size = std::max(std::min(left / kShare, kLargestParcel) / block, size_t{1}) * block;
    if (left < 4 * size)
      size = std::max(left / 4 / kTileAtoms * kTileAtoms, left > 12 ? kTileAtoms : kSmallestParcel);
    starts.push_back(starts.back() + std::min(size, left));
  }
}

void CenterOrder::divide_equally(size_t parcels) {
  starts.clear();
  for (size_t k = 0; k <= parcels; ++k) starts.push_back(centers.size() * k / parcels);
}

}  // namespace grace
