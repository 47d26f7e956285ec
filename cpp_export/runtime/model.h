// A loaded runtime file: the checked program with its weights, and the engines that run it.
#pragma once

#include <memory>
#include <string_view>

#include "engine.h"
#include "program/program.h"

namespace grace {

struct Model {
  // How many numbers each atom has in this further output; 0 if the program has no such output.
  size_t output_size(const std::string& name) const;

  Program program;
  bool use_double;
  uint32_t checksum;                               // of the file
  std::shared_ptr<const Engine> engine = nullptr;  // for the CPU; it refers to a model's `program`

  // Only for a model on a GPU. It shares `engine` with the model that it was made from.
  std::shared_ptr<const Model> origin = nullptr;
  std::shared_ptr<const Engine> gpu_engine = nullptr;

  const Engine& preferred_engine() const { return gpu_engine ? *gpu_engine : *engine; }
};

// The model has all of the file's elements, unless some are given.
std::shared_ptr<const Model> load_model(std::string_view bytes, int precision,
                                        const std::vector<std::string>& elements = {});

// Makes a model that runs on this card, with the kernels of a kernel file. Throws unless it gives
// the results of the CPU engine for a small structure.
std::shared_ptr<const Model> move_to_cuda(std::shared_ptr<const Model> model, int card,
                                          std::string_view kernel_file);

}  // namespace grace
