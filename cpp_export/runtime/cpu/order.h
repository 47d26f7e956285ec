// The order in which the CPU engine visits the centres, and their division into parcels.
//
// Atoms that are close in space come close in the order, so that they share neighbours in the
// cache. Within runs of some hundred, they are sorted by element, so that most blocks have only
// one. The order depends on the positions alone: the age of a neighbour list must not change a bit.
#pragma once

#include <vector>

#include "neighbors/system.h"
#include "thread_pool.h"

namespace grace {

class CenterOrder {
 public:
  void sort(const System& system, double cutoff, ThreadPool& pool);

  // Takes only these few centres, which are close together anyway.
  void sort_by_element(const std::vector<int32_t>& few, const int32_t* species);

  // Parcels shrink towards the end, so that the threads finish together.
  void divide_by_count(int block_atoms);
  void divide_equally(size_t parcels);

  size_t parcel_count() const { return starts.size() - 1; }

  std::vector<int32_t> centers;
  std::vector<size_t> starts;  // of the parcels, and then the end

 private:
  std::vector<uint64_t> keys_, spare_;
};

}  // namespace grace
