// Finds out which values of a program are needed for the wanted outputs, and for how long.
#pragma once

#include <vector>

#include "program/program.h"

namespace grace {

struct Usage {
  int stage = -1, phase = -1, position = -1;  // phases and positions count through all stages
  int readers = 0;                            // with 0, the value is not needed
  int last_reader = -1;                       // the position of the last reader in the same stage
  bool stored = false;                        // whether it is kept for all atoms
  bool gathered = false;                      // read at neighbours
  bool is_gradient_term = false;
  bool is_adjoint = false;  // it depends on the weights of the energies
  int sum = -1;             // the Add into whose buffer it goes directly
};

// Whether the node reads this input of its own at the neighbours.
bool gathers(const Node& node, size_t input);

// Throws if a value would be read where it does not exist. The nodes in `also_stored` are kept for
// all atoms even if nothing reads them.
std::vector<Usage> find_usage(const Program& program, int output, bool with_gradient,
                              const std::vector<int>& also_stored);

}  // namespace grace
