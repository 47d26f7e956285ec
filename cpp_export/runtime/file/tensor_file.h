// The container of runtime files and kernel files: safetensors, with a version and a checksum over
// all of it.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "json.h"
#include "load_budget.h"

namespace grace {

template <class T>
struct Tensor {
  std::vector<int64_t> shape;
  std::vector<T> values;
};

uint32_t crc32(std::string_view bytes, uint32_t previous = 0);

// Of something that is no runtime file, only the first bytes are read.
std::string read_file(const char* path);

// Refers to the bytes and the budget that it is given.
class TensorFile {
 public:
  enum class Kind { Runtime, Kernels };

  TensorFile(std::string_view bytes, LoadBudget& budget, Kind kind = Kind::Runtime);

  uint32_t checksum() const { return checksum_; }
  std::string_view bytes_of(const std::string& name) const;
  Json program() const;
  Tensor<double> reals(const std::string& name) const { return read<double>(name, "F64"); }
  Tensor<int32_t> integers(const std::string& name) const { return read<int32_t>(name, "I32"); }

 private:
  const Json& entry(const std::string& name) const;

  template <class T>
  Tensor<T> read(const std::string& name, const char* dtype) const;

  LoadBudget& budget_;
  Json header_;
  std::map<std::string, size_t> positions_;
  std::string_view data_;
  uint32_t checksum_;
};

}  // namespace grace
