// A system as it lies on the card: the slot of each atom, and the candidates for each slot's bonds.
//
// The centres come first. They are ordered in space, so that neighbours meet in the cache, and then
// by element within long runs, since a tile has one element. The ghosts follow.
//
// For the search, the host lists the periodic images and sorts them into bins, which takes a few
// operations for each atom. The card compares all pairs of nearby points. Until an atom has used up
// the skin, a step then copies only the positions.
#pragma once

#include <vector>

#include "cuda_engine.h"
#include "neighbors/images.h"

namespace grace::cuda {

constexpr size_t kTile = 32;
constexpr int kMostCandidates = 1024;

// These two have twins in common_kernels.cu.
struct Report {
  int32_t overflow, most_candidates;
  uint64_t shortest, unseen;
};
static_assert(sizeof(BondList::Bond) == 32 && sizeof(size_t) == 8);

class Layout {
 public:
  Layout(const CudaEngine& engine, Stream& stream, Interruption& interruption);

  // Brings the card up to date. Returns false if the system is beyond the limits of the kernels.
  bool update(const System& system);
  void forget() { skin_.forget(); }

  // Queues the kernel that writes the bonds of a chunk to these three arrays.
  void gather_bonds(size_t first_slot, size_t slots, Address counts, Address neighbors,
                    Address vectors);

  size_t center_slots = 0, all_slots = 0;  // whole tiles
  int depth = 1;                           // the batches of 32 bonds that each slot has room for
  std::vector<int32_t> centers;            // in the caller's order
  std::vector<int32_t> atom_of_slot;       // -1 for padding

  struct OnCard {
    Memory slot_of_atom, atom_of_slot, species;
    Memory report, unseen_bonds;
    Memory coordinates, images, home_images, candidate_counts, candidates;  // from a search
    Memory home_bins, points, bin_starts, bin_members;                      // only during one
    Memory listed_starts, listed;                                           // or from a list
  } on_card;

 private:
  bool search(const System& system);
  bool list_candidates(const std::array<int64_t, 3>& bin_counts);
  bool take_list(const System& system);
  void assign_slots(const System& system, std::vector<int32_t> ordered_centers);
  void upload_coordinates(const System& system);

  const CudaEngine& engine_;
  Stream& stream_;
  Interruption& interruption_;
  const double cutoff_;

  // What the last search was made for.
  Skin skin_;
  std::vector<int32_t> searched_species_, searched_centers_;

  bool is_listed_ = false;
  Images images_;
  BondList gathered_;
  PinnedMemory coordinates_;
};

}  // namespace grace::cuda
