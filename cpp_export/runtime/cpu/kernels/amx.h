// Matrix products in float32 on Intel's tile unit, AMX, which multiplies only bfloat16.
//
// Each operand is split into two bfloat16, high + low, and the product of the two low parts is left
// out. That keeps 16 of the 24 bits. The same kernel runs on a software twin of the unit, so that
// any machine can test it.
#pragma once

#include "kernels.h"
#include "simd.h"

namespace grace {
namespace {

// A tile is 16 rows of 16 words. In an operand, word j holds the inputs j and j + 16 of a step.
using Tile = uint32_t[16][16];

// Tiles 0 to 3 hold 32 × 32 sums, 4 and 5 the rows of x, and 6 and 7 the columns of the weights.
struct EmulatedTiles {
  template <int N>
  void zero() {
    __builtin_memset(tiles[N], 0, sizeof(Tile));
  }
  template <int N>
  void load(const void* from) {
    __builtin_memcpy(tiles[N], from, sizeof(Tile));
  }
  template <int N>
  void store(void* to) {
    __builtin_memcpy(to, tiles[N], sizeof(Tile));
  }

  template <int Sum, int A, int B>
  void multiply() {
    multiply(tiles[Sum], tiles[A], tiles[B]);
  }

  // TDPBF16PS, as Intel's manual defines it, except that it does not flush subnormal numbers.
  static void multiply(Tile& sums, const Tile& a, const Tile& b) {
    using V = Vec<float>;
    using Words = Vec<uint32_t>;
    for (int m = 0; m < 16; ++m) {
      for (int n = 0; n < 16; n += kLanes<float>) {
        V sum = grace::load<V>(&sums[m][n]);
        for (int k = 0; k < 16; ++k) {
          const Words x = Words{} + a[m][k], w = grace::load<Words>(&b[k][n]);
          sum += (V)(x << 16) * (V)(w << 16) + (V)(x >> 16 << 16) * (V)(w >> 16 << 16);
        }
        grace::store(&sums[m][n], sum);
      }
    }
  }

  Tile tiles[8];
};

#ifdef GRACE_AMX
struct HardwareTiles {
  HardwareTiles() {
    struct alignas(64) {
      uint8_t palette = 1, reserved[15] = {};
      uint16_t row_bytes[16] = {64, 64, 64, 64, 64, 64, 64, 64};
      uint8_t rows[16] = {16, 16, 16, 16, 16, 16, 16, 16};
    } const configuration;
    asm volatile("ldtilecfg %0" ::"m"(configuration) : "memory");
  }
  ~HardwareTiles() { asm volatile("tilerelease" ::: "memory"); }

  template <int N>
  GRACE_INLINE void zero() {
    asm volatile("tilezero %%tmm%c0" ::"i"(N));
  }
  template <int N>
  GRACE_INLINE void load(const void* from) {
    asm volatile("tileloadd (%0,%1,1), %%tmm%c2" ::"r"(from), "r"(64L), "i"(N) : "memory");
  }
  template <int N>
  GRACE_INLINE void store(void* to) {
    asm volatile("tilestored %%tmm%c2, (%0,%1,1)" ::"r"(to), "r"(64L), "i"(N) : "memory");
  }
  template <int Sum, int A, int B>
  GRACE_INLINE void multiply() {
    asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" ::"i"(Sum), "i"(A), "i"(B));
  }
};
#endif

// Up to 32 rows of a run, and up to this many steps of 32 inputs, split and ready to multiply.
struct SplitRows {
  static constexpr int kMostSteps = 8;

  alignas(64) uint32_t parts[kMostSteps][2][32][16];  // [step][high or low][row][word]
  const float* weights[kMostSteps];                   // of each step
  const float* x[32];
  float* out[32];
  int count = 0, steps = 0;

  // Adds the step whose inputs start at `offset`. Only `available` of them exist.
  void add_step(ptrdiff_t offset, int available, const float* step_weights) {
    using V = Vec<float>;
    using Words = Vec<uint32_t>;
    const auto rounded = [](V v) { return ((Words)v + 0x8000) >> 16 << 16; };
    for (int row = 0; row < (count + 15) / 16 * 16; ++row) {
      for (int j = 0; j < 16; j += kLanes<float>) {
        const auto input = [&](int k) {
          return row < count && k < available ? load<V>(x[row] + offset + k) : V{};
        };
        const V first = input(j), second = input(j + 16);
        const Words a = rounded(first), b = rounded(second);
        store(&parts[steps][0][row][j], a >> 16 | b);
        store(&parts[steps][1][row][j], rounded(first - (V)a) >> 16 | rounded(second - (V)b));
      }
    }
    weights[steps++] = step_weights;
  }
};

// Multiplies one or two tiles of rows by one or two tiles of columns, and adds that to the output.
template <bool TwoRows, bool TwoColumns, class Tiles>
void multiply_split(Tiles& unit, const SplitRows& rows, int column, int out_width, bool overwrite) {
  const auto load_rows = [&](int step, int part) {
    unit.template load<4>(rows.parts[step][part][0]);
    if (TwoRows) unit.template load<5>(rows.parts[step][part][16]);
  };
  const auto load_columns = [&](int step, int part) {
    const float* const tile = rows.weights[step] + (column / 16 * 2 + part) * 256;
    unit.template load<6>(tile);
    if (TwoColumns) unit.template load<7>(tile + 512);
  };
  const auto multiply = [&] {
    unit.template multiply<0, 4, 6>();
    if (TwoColumns) unit.template multiply<1, 4, 7>();
    if (TwoRows) unit.template multiply<2, 5, 6>();
    if (TwoRows && TwoColumns) unit.template multiply<3, 5, 7>();
  };
  unit.template zero<0>(), unit.template zero<1>(), unit.template zero<2>(),
      unit.template zero<3>();
  for (int step = 0; step < rows.steps; ++step) {
    load_rows(step, 1), load_columns(step, 0), multiply();
    load_rows(step, 0), multiply();
    load_columns(step, 1), multiply();
  }

  alignas(64) float sums[2][32][16];  // [tile of columns][row][column]
  unit.template store<0>(sums[0][0]);
  if (TwoColumns) unit.template store<1>(sums[1][0]);
  if (TwoRows) unit.template store<2>(sums[0][16]);
  if (TwoRows && TwoColumns) unit.template store<3>(sums[1][16]);
  const int columns = smaller(out_width - column, 32);
  for (int row = 0; row < rows.count; ++row)
    for (int k = 0; k < columns; k += kLanes<float>)
      store_or_add(rows.out[row] + column + k, load<Vec<float>>(&sums[k / 16][row][k % 16]),
                   overwrite);
}

// Takes the rows through all inputs of a run.
template <class Tiles>
void split_run(Tiles& unit, const LinearForm<float>& form, const LinearRun& run,
               const LinearInput<float>* inputs, size_t element, SplitRows& rows) {
  const size_t step_size = size_t(form.out_width + 15) / 16 * 512;
  const int steps = (form.in_channels + 31) / 32;
  bool overwrite = run.overwrite;
  for (int k = 0; k < run.input_count * steps; ++k) {
    const LinearInput<float>& input = inputs[k / steps];
    const int first = k % steps * 32;
    rows.add_step(input.offset + first, form.in_width - first,
                  input.matrix + (element * steps + k % steps) * step_size);
    if (rows.steps < SplitRows::kMostSteps && k + 1 < run.input_count * steps) continue;
    for (int column = 0; column < form.out_width; column += 32) {
      const bool is_tall = rows.count > 16, is_wide = form.out_width - column > 16;
      const auto multiply =
          is_tall
              ? (is_wide ? multiply_split<true, true, Tiles> : multiply_split<true, false, Tiles>)
              : (is_wide ? multiply_split<false, true, Tiles>
                         : multiply_split<false, false, Tiles>);
      multiply(unit, rows, column, form.out_width, overwrite);
    }
    rows.steps = 0;
    overwrite = false;
  }
  rows.count = 0;
}

template <class Tiles>
void split_linear(const LinearForm<float>& form, const float* x, float* out, const int32_t* species,
                  int items) {
  Tiles unit;
  SplitRows rows;
  for (int first = 0, last; first < items; first = last) {
    last = form.per_element ? first + 1 : items;
    while (last < items && species[last] == species[first]) ++last;
    const size_t element = form.per_element ? species[first] : 0;
    const LinearInput<float>* inputs = form.inputs;
    for (const LinearRun* run = form.runs.first; run != form.runs.last;
         inputs += run++->input_count) {
      for (int row = 0; row < run->row_count; ++row) {
        for (int item = first; item < last; ++item) {
          rows.x[rows.count] = x + row * form.in_stride + item * form.in_width;
          rows.out[rows.count] = out + run->out + row * form.out_stride + item * form.out_width;
          if (++rows.count == 32) split_run(unit, form, *run, inputs, element, rows);
        }
      }
      if (rows.count) split_run(unit, form, *run, inputs, element, rows);
    }
  }
}

}  // namespace
}  // namespace grace
