// Many structures in one call. Each thread takes a group of small ones at a time and evaluates them
// as one system, in which atoms of different structures share blocks.
#pragma once

#include <memory>
#include <vector>

#include "workspace.h"

namespace grace {

class Batches {
 public:
  Batches();
  ~Batches();

  // `workspace` lends its threads, and evaluates the structures that are too large for one of them.
  void compute(Workspace& workspace, const grace_batch& batch, const grace_batch_results& results);

 private:
  class Lane;

  std::vector<std::unique_ptr<Lane>> lanes_;  // one for each thread
};

}  // namespace grace
