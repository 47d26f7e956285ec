// A loaded runtime file: the checked program with its weights, and the engine that runs it.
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
  std::unique_ptr<const Engine> engine;  // it refers to `program`
};

// The model has all of the file's elements, unless some are given.
std::shared_ptr<const Model> load_model(std::string_view bytes, int precision,
                                        const std::vector<std::string>& elements = {});

}  // namespace grace
