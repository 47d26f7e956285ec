// Reads a kernel file: compiled kernels, their weights, and the list of launches.
// tensorpotential/execution/cuda/generator/plan.py explains the terms, and kernel_file.py beside it
// writes the file.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "model.h"

namespace grace::cuda {

// The first five are the plan's own. The others are the launcher's, which the file names.
enum class Role {
  Constant,
  Kept,
  Summed,
  ChunkOfAtoms,
  ChunkOfBonds,
  Species,
  Weights,
  Counts,
  Neighbors,
  Vectors,
  ForceSums,
  Overflow,
};

struct Buffer {
  Role role;
  size_t bytes;           // for each slot, or for each batch of bonds
  size_t offset;          // in the chunk's memory, in the same unit
  std::string_view data;  // of a constant
};

struct Launch {
  struct Argument {
    size_t buffer;
    bool whole;
  };
  size_t kernel;  // in Build::kernels
  size_t threads, group, blocks;
  std::vector<Argument> arguments;
};

struct Value {
  size_t buffer;
  bool is_double;
  int rows, channels;

  size_t number_size() const { return is_double ? sizeof(double) : sizeof(float); }
  size_t row_bytes() const { return number_size() * rows * channels; }
};

struct Stage {
  std::vector<Launch> launches;
  std::vector<Value> gathered, scattered;
};

// How to compute one output of the program.
struct Plan {
  std::vector<Buffer> buffers;
  size_t atom_scratch, bond_scratch;  // the chunk's bytes for each slot, and for each batch
  Launch geometry;
  std::vector<Stage> stages, gradient_stages;  // only the energy has the second
  Value output;
};

// The kernels for one precision and architecture. The views refer to the bytes of the file.
struct Build {
  struct Kernel {
    std::string name;
    std::string_view cubin;
  };
  std::vector<std::string> elements;
  std::string_view common_cubin;
  std::vector<Kernel> kernels;
  std::map<std::string, Plan> plans;  // by the name of their output
};

// Throws if the file is damaged, was made for another model, or has no build for this card.
Build read_kernel_file(std::string_view bytes, const Model& model, int architecture);

}  // namespace grace::cuda
