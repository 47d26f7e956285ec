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

// The rows of a tile are at any places.
template <class T>
struct ScatteredRows {
  const T* x[kTallestTile];
  T* out[kTallestTile];

  GRACE_INLINE const T* input(int r) const { return x[r]; }
  GRACE_INLINE T* output(int r) const { return out[r]; }
};

// The rows of a tile are consecutive items of one row. This is the usual case, and is quicker to
// set up, which matters if there are few channels.
template <class T>
struct AdjacentRows {
  const T* x;
  T* out;
  ptrdiff_t in_width, out_width;

  GRACE_INLINE const T* input(int r) const { return x + r * in_width; }
  GRACE_INLINE T* output(int r) const { return out + r * out_width; }
};

// One run of a linear map, for the matrices of one element.
template <class T>
struct LinearJob {
  const LinearInput<T>* inputs;
  int input_count, in_channels, out_width;
  size_t element_offset;
  bool overwrite;
};

template <class T, int Lanes, int Height, int Vectors, class Rows>
GRACE_INLINE void linear_tile(const LinearJob<T>& job, const Rows& rows, int column) {
  using V = Vec<T, Lanes>;
  V sum[Height][Vectors] = {};
  const ptrdiff_t channels = job.in_channels;
  for (int p = 0; p < job.input_count; ++p) {
    const T* w = job.inputs[p].matrix + job.element_offset + column * channels;
    const ptrdiff_t begin = job.inputs[p].offset;
    _Pragma("GCC unroll 4") for (ptrdiff_t n = begin; n < begin + channels;
                                 ++n, w += Vectors * Lanes) {
      V weights[Vectors];
      __builtin_prefetch(w + 1024 / sizeof(T));  // large weights come from the last cache
      GRACE_UNROLL
      for (int v = 0; v < Vectors; ++v) weights[v] = load<V>(w + v * Lanes);
      GRACE_UNROLL
      for (int r = 0; r < Height; ++r) {
        const V x = splat<V>(rows.input(r)[n]);
        GRACE_UNROLL
        for (int v = 0; v < Vectors; ++v) sum[r][v] += x * weights[v];
      }
    }
  }
  GRACE_UNROLL
  for (int r = 0; r < Height; ++r) {
    GRACE_UNROLL
    for (int v = 0; v < Vectors; ++v)
      store_or_add(rows.output(r) + column + v * Lanes, sum[r][v], job.overwrite);
  }
}

template <class T, int Lanes, int Height, int Vectors, class Rows>
GRACE_INLINE void linear_rows(const LinearJob<T>& job, const Rows& rows) {
  int column = 0;
  for (; column + Vectors * Lanes <= job.out_width; column += Vectors * Lanes)
    linear_tile<T, Lanes, Height, Vectors>(job, rows, column);
  if (Vectors == 2 && column < job.out_width) linear_tile<T, Lanes, Height, 1>(job, rows, column);
}

// The items from `first` to `last` have one element.
template <class T, int Lanes, int Vectors>
void linear_run(const LinearForm<T>& form, const LinearRun& run, const LinearInput<T>* inputs,
                const T* x, T* out, int first, int last, size_t element) {
  constexpr int kHeight = tile_height(Vectors);
  const LinearJob<T> job{inputs,
                         run.input_count,
                         form.in_channels,
                         form.out_width,
                         element * form.out_width * form.in_channels,
                         run.overwrite};
  const auto rows_at = [&](int row, int item) {
    return AdjacentRows<T>{x + row * form.in_stride + item * form.in_width,
                           out + run.out + row * form.out_stride + item * form.out_width,
                           form.in_width, form.out_width};
  };
  const int rest = last - (last - first) % kHeight;
  for (int row = 0; row < run.row_count; ++row)
    for (int item = first; item < rest; item += kHeight) {
      linear_rows<T, Lanes, kHeight, Vectors>(job, rows_at(row, item));
    }

  // The items that are left over share their tiles with those of the next rows.
  for (int row = 0, item = rest; rest < last && row < run.row_count;) {
    ScatteredRows<T> rows;
    int height = 0;
    for (; height < kHeight && row < run.row_count; ++height) {
      rows.x[height] = rows_at(row, item).x;
      rows.out[height] = rows_at(row, item).out;
      if (++item == last) item = rest, ++row;
    }
    with_constant<kHeight>(height, [&](auto h) { linear_rows<T, Lanes, h, Vectors>(job, rows); });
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
