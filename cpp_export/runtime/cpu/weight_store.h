// The program's constants in the layouts that the kernels read. Each is packed once, except that
// a fit packs its operands again whenever they change.
#pragma once

#include <functional>
#include <map>
#include <tuple>

#include "aligned_bytes.h"
#include "file/load_budget.h"
#include "kernels/kernels.h"
#include "program/program.h"

namespace grace {

// Steps point into the store, so it must outlive their plan.
class WeightStore {
 public:
  WeightStore(const InstructionSet& isa, bool use_double, const LoadBudget& budget)
      : isa(isa), use_double(use_double), budget(budget) {}

  const InstructionSet isa;
  const bool use_double;
  LoadBudget budget;  // for the weights, and for the steps that read them

  bool is_double(const Node& node) const { return use_double || node.always_double; }

  template <class T>
  const Kernels<T>& kernels() const {
    if constexpr (sizeof(T) == sizeof(double))
      return isa.float64;
    else
      return isa.float32;
  }

  template <class T>
  int width(int channels) const {
    const int lanes = kernels<T>().lanes;
    return channels == 1 ? 1 : (channels + lanes - 1) / lanes * lanes;
  }

  template <class T>
  int panel_vectors(int channels) const {
    int vectors = kernels<T>().widest_panel;
    while (vectors > 2 && width<T>(channels) / kernels<T>().lanes % vectors) --vectors;
    return vectors;
  }

  // [key][row][width]
  template <class T>
  const T* rows(const Node& constant) {
    const size_t channels = constant.channels, padded = width<T>(constant.channels);
    const size_t rows = constant.value->values.size() / channels;
    return packed<T>(constant, kRows, 0, rows * padded, [=, tensor = constant.value](T* to) {
      for (size_t row = 0; row < rows; ++row)
        std::copy_n(&tensor->values[row * channels], channels, to + row * padded);
    });
  }

  // As SplineForm describes.
  template <class T>
  const T* spline(const Node& constant) {
    const size_t rows = constant.rows, channels = constant.channels;
    const size_t padded = width<T>(constant.channels);
    const size_t lanes = std::min<size_t>(padded, kernels<T>().lanes);
    const size_t intervals = constant.value->shape[0] * constant.value->shape[1];
    const size_t interval_size = kSplineTerms * rows * padded;
    return packed<T>(
        constant, kSpline, 0, intervals * interval_size, [=, tensor = constant.value](T* to) {
          const double* from = tensor->values.data();
          for (size_t interval = 0; interval < intervals; ++interval, to += interval_size)
            for (size_t power = 0; power < kSplineTerms; ++power)
              for (size_t row = 0; row < rows; ++row)
                for (size_t first = 0; first < channels; first += lanes)
                  for (size_t lane = 0; lane < std::min(lanes, channels - first); ++lane)
                    to[(row * padded + first) * kSplineTerms + power * lanes + lane] = T(*from++);
        });
  }

  // One matrix of a linear map times a factor, for every element, as LinearInput describes.
  template <class T>
  const T* matrix(const Node& constant, int number, bool transposed, double factor) {
    const size_t elements = constant.value->shape[0], matrices = constant.value->shape[1];
    const size_t in = transposed ? constant.channels : constant.rows;
    const int out = transposed ? constant.rows : constant.channels;
    const size_t padded = width<T>(out), panel = panel_vectors<T>(out) * kernels<T>().lanes;
    const size_t in_step = transposed ? 1 : out, out_step = transposed ? in : 1;
    return packed<T>(
        constant, 2 * number + transposed, factor, elements * in * padded,
        [=, tensor = constant.value](T* to) {
          for (size_t element = 0; element < elements; ++element) {
            const double* from = &tensor->values[(element * matrices + number) * in * out];
            for (size_t first = 0; first < padded; first += panel) {  // the padding stays zero
              const size_t width = std::min(panel, padded - first),
                           used = std::min(width, out - first);
              for (size_t n = 0; n < in; ++n, to += width)
                for (size_t k = 0; k < used; ++k)
                  to[k] = T(factor * from[n * in_step + (first + k) * out_step]);
            }
          }
        });
  }

  // The same for InstructionSet::split_linear. Each float holds two bfloat16.
  const float* split_matrix(const Node& constant, int number, bool transposed, double factor) {
    const size_t elements = constant.value->shape[0], matrices = constant.value->shape[1];
    const size_t in = transposed ? constant.channels : constant.rows;
    const size_t out = transposed ? constant.rows : constant.channels;
    const size_t steps = (in + 31) / 32, tiles = (width<float>(out) + 15) / 16;
    const auto fill = [=, tensor = constant.value](float* to) {
      for (size_t element = 0; element < elements; ++element) {
        const double* from = &tensor->values[(element * matrices + number) * in * out];
        for (size_t n = 0; n < in; ++n) {
          for (size_t k = 0; k < out; ++k) {
            float* word =
                to + ((element * steps + n / 32) * tiles + k / 16) * 512 + n % 16 * 16 + k % 16;
            const auto value =
                static_cast<float>(factor * from[transposed ? k * in + n : n * out + k]);
            put_bfloat16(value - put_bfloat16(value, word, n / 16 % 2), word + 256, n / 16 % 2);
          }
        }
      }
    };
    return packed<float>(constant, kFirstSplit - 2 * number - transposed, factor,
                         elements * steps * tiles * 512, fill);
  }

  // Each of these packs one array again from the present values of a fit's operand.
  const std::vector<std::function<void()>>& packers_of_operands() const { return packers_; }

 private:
  // The constant's numbers, which variants of a program share, the size of its numbers, its layout,
  // and a factor.
  using Key = std::tuple<const void*, size_t, int, double>;
  static constexpr int kRows = -1, kSpline = -2;  // layouts from 0 on are matrices
  static constexpr int kFirstSplit = -3;          // and from here down, split ones
  static constexpr size_t kBytesPerArray = 256;   // its entry in the map, and its alignment

  // Rounds x into one half of a word, and returns the rounded value.
  static float put_bfloat16(float x, float* word, size_t half) {
    uint32_t bits;
    std::memcpy(&bits, &x, sizeof bits);
    bits = (bits + 0x8000) >> 16 << 16;
    std::memcpy(reinterpret_cast<char*>(word) + 2 * half, reinterpret_cast<char*>(&bits) + 2, 2);
    std::memcpy(&x, &bits, sizeof bits);
    return x;
  }

  template <class T, class Fill>
  const T* packed(const Node& constant, int layout, double factor, size_t count, Fill fill) {
    const Key key{constant.value.get(), sizeof(T), layout, factor};
    const auto [entry, is_new] = arrays_.try_emplace(key);
    AlignedBytes& array = entry->second;
    if (is_new) {
      budget.spend(count * sizeof(T) + kBytesPerArray);
      array.grow(count * sizeof(T));
      fill(array.as<T>());
      if (constant.operand_number >= 0)
        packers_.push_back([fill, to = array.as<T>()] { fill(to); });
    }
    return array.as<T>();
  }

  std::map<Key, AlignedBytes> arrays_;
  std::vector<std::function<void()>> packers_;
};

}  // namespace grace
