// What the atoms of a parcel add to other atoms, and the queue that adds the parcels up in order.
//
// The centres are divided into parcels, in a way that depends only on their number. Any thread may
// take any parcel, and sums its contributions apart from all others. Those sums are then added to
// the totals in the order of the parcels. So the bits depend on neither the timing nor the number
// of threads.
#pragma once

#include <array>
#include <condition_variable>
#include <functional>
#include <limits>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "aligned_bytes.h"
#include "engine.h"

namespace grace {

struct ShortestBond {
  double square = std::numeric_limits<double>::infinity();
  int32_t center = 0, neighbor = 0;
};

// The bond that is shortest in relation to the training data, if it is well below them.
struct UnseenBond {
  double ratio = kUnseenBelow;
  grace_short_bond bond{};
};

// The closest neighbours of one atom.
struct Contact {
  double square = std::numeric_limits<double>::infinity();  // of its shortest bond
  UnseenBond unseen;
};

// Each atom that the parcel's bonds touch has a slot, which is its row in the arrays.
struct ParcelSums {
  void clear(size_t stored_arrays);

  std::vector<int32_t> atoms;  // of the slots
  AlignedBytes forces;
  std::vector<AlignedBytes> scattered;  // by stored array
  std::vector<AlignedBytes> moments;    // [3 · stored array + axis]; only for a heat flux
  std::array<double, 6> virial;
  ShortestBond shortest;
  UnseenBond unseen;
};

class ParcelQueue {
 public:
  using Sums = std::unique_ptr<ParcelSums>;
  using AddUp = std::function<void(const ParcelSums&)>;

  // Threads may get at most `lead` parcels ahead of the oldest unfinished one. That bounds the
  // memory.
  void begin(size_t lead, AddUp add_up);

  // Waits until this parcel may start. Returns null if the work has been abandoned.
  Sums start(size_t parcel);

  // Adds up all parcels whose turn has come, unless another thread is already doing so.
  void finish(size_t parcel, Sums sums);
  void abandon();

 private:
  std::mutex mutex_;
  std::condition_variable has_advanced_;
  std::vector<Sums> spare_;
  std::map<size_t, Sums> finished_;
  AddUp add_up_;
  size_t lead_ = 0, next_ = 0;
  bool is_adding_ = false, is_abandoned_ = false;
};

}  // namespace grace
