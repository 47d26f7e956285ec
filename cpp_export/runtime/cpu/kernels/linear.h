// Register-tiled matrix products. The rows of a tile are any (row, item) pairs of one run.
#pragma once

#include "kernels.h"
#include "simd.h"

namespace grace {
namespace {

constexpr int kTallestTile = 12;
constexpr int kWidestPanel = kRegisters >= 32 ? 4 : 3;

// The sums of a tile, a row of the matrix and one more vector must fit into the registers.
constexpr int tile_height(int vectors) {
  if (vectors == 1) return kRegisters >= 32 ? kTallestTile : 6;
  return vectors == 2 || kRegisters >= 32 ? 6 : 4;
}

template <class T>
struct LinearTile {
  const T* x[kTallestTile];
  T* out[kTallestTile];
  const LinearInput<T>* inputs;
  int input_count, in_channels;
  bool overwrite;
};

template <class T, int Lanes, int Height, int Vectors>
void linear_tile(const LinearTile<T>& tile, size_t matrix_offset, int column) {
  using V = Vec<T, Lanes>;
  V sum[Height][Vectors] = {};
  const ptrdiff_t channels = tile.in_channels;
  for (int p = 0; p < tile.input_count; ++p) {
    const T* w = tile.inputs[p].matrix + matrix_offset;
    const ptrdiff_t begin = tile.inputs[p].offset;
    for (ptrdiff_t n = begin; n < begin + channels; ++n, w += Vectors * Lanes) {
      V weights[Vectors];
      GRACE_UNROLL
      for (int v = 0; v < Vectors; ++v) weights[v] = load<V>(w + v * Lanes);
      GRACE_UNROLL
      for (int r = 0; r < Height; ++r) {
        const V x = splat<V>(tile.x[r][n]);
        GRACE_UNROLL
        for (int v = 0; v < Vectors; ++v) sum[r][v] += x * weights[v];
      }
    }
  }
  const bool overwrite = tile.overwrite;
  GRACE_UNROLL
  for (int r = 0; r < Height; ++r) {
    T* to = tile.out[r] + column;
    GRACE_UNROLL
    for (int v = 0; v < Vectors; ++v) store_or_add(to + v * Lanes, sum[r][v], overwrite);
  }
}

// The items from `first` to `last` have one element.
template <class T, int Lanes, int Vectors>
void linear_run(const LinearForm<T>& form, const LinearRun& run, const LinearInput<T>* inputs,
                const T* x, T* out, int first, int last, size_t element) {
  constexpr int kHeight = tile_height(Vectors), kPanel = Vectors * Lanes;
  LinearTile<T> tile{{}, {}, inputs, run.input_count, form.in_channels, run.overwrite};
  int row = 0, item = first;
  while (row < run.row_count) {
    int height = 0;
    for (; height < kHeight && row < run.row_count; ++height) {
      tile.x[height] = x + row * form.in_stride + item * form.in_width;
      tile.out[height] = out + run.out + row * form.out_stride + item * form.out_width;
      if (++item == last) item = first, ++row;
    }
    with_constant<kHeight>(height, [&](auto h) {
      for (int column = 0; column < form.out_width; column += kPanel) {
        const size_t offset = (element * form.out_width + column) * form.in_channels;
        if (column + kPanel <= form.out_width)
          linear_tile<T, Lanes, h, Vectors>(tile, offset, column);
        else
          linear_tile<T, Lanes, h, 1>(tile, offset, column);
      }
    });
  }
}

template <class T>
void linear(const LinearForm<T>& form, const T* x, T* out, const int32_t* species, int items) {
  const auto apply = form.out_width == 1           ? linear_run<T, 1, 1>
                     : form.out_width == kLanes<T> ? linear_run<T, kLanes<T>, 1>
                     : form.panel_vectors == 4     ? linear_run<T, kLanes<T>, kWidestPanel>
                     : form.panel_vectors == 3     ? linear_run<T, kLanes<T>, 3>
                                                   : linear_run<T, kLanes<T>, 2>;
  for (int first = 0, last; first < items; first = last) {
    last = form.per_element ? first + 1 : items;
    while (last < items && species[last] == species[first]) ++last;
    const LinearInput<T>* inputs = form.inputs;
    for (const LinearRun* run = form.runs.first; run != form.runs.last; ++run) {
      apply(form, *run, inputs, x, out, first, last, form.per_element ? species[first] : 0);
      inputs += run->input_count;
    }
  }
}

}  // namespace
}  // namespace grace
