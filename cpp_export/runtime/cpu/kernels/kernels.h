// The arguments of the kernels. kernels.cpp is compiled once for each instruction set, so this
// header must stay plain data: an inline function could be linked in from the wrong one.
//
// A value in scratch memory is [row][item][channel]. Its channels are padded with zeros to `width`,
// a whole number of vectors; a single channel is not padded. A row has room for a whole number of
// vectors, and what lies beyond the last item is meaningless. Offsets count numbers, not bytes.
#pragma once

#include <cstddef>
#include <cstdint>

#include "program/functions.h"

namespace grace {

constexpr int kBlockAtoms = 6;     // one tile of `linear`; more would overflow the L2 cache
constexpr int kChunkBonds = 128;   // an atom with more takes several chunks
constexpr int kForwardStrip = 6;   // angular rows that `aggregate` keeps in registers
constexpr int kBackwardStrip = 9;  // the same for `aggregate_adjoints`

template <class T>
struct Span {
  const T* first;
  const T* last;
};

template <class T>
struct SparseTerm {
  int32_t left, right;
  T factor;
};

struct SparseRow {
  int32_t out;
  int32_t term_count;
  bool overwrite;
};

template <class T>
struct SparseForm {
  Span<SparseRow> rows;
  const SparseTerm<T>* terms;  // row after row
  int width;
};

template <class T>
struct LinearInput {
  int32_t offset;
  const T* matrix;  // [element][panel][in][panel's width]
};

// Consecutive output rows that apply the same matrices to consecutive input rows.
struct LinearRun {
  int32_t out;
  int32_t row_count;
  int32_t input_count;
  bool overwrite;
};

template <class T>
struct LinearForm {
  Span<LinearRun> runs;
  const LinearInput<T>* inputs;  // run after run
  int in_channels, in_width, in_stride;
  int out_width, out_stride;
  int panel_vectors;  // 2 to widest_panel; with 2, the last panel may have 1
  bool per_element;
};

struct OuterTerm {
  int32_t left, right;
};

// The terms of an outer product that go into one matrix with one factor.
template <class T>
struct OuterGroup {
  size_t out;
  int32_t term_count;
  T factor;
};

// The result is [element][matrix][left's channel][right's width].
template <class T>
struct OuterForm {
  Span<OuterGroup<T>> groups;
  const OuterTerm* terms;  // group after group
  int left_channels, left_width, right_width;
  size_t element_size;  // of one element's matrices; 0 if all elements share them
};

// Consecutive rows of `center` that go with consecutive rows of `angular`.
struct Strip {
  int32_t center, radial, angular, feature;
  int32_t row_count;
};

struct AggregateForm {
  Span<Strip> strips;
  int width, center_stride, angular_stride;
};

template <class T>
struct AggregateOperands {
  T* center;  // at this atom's item
  const T* radial;
  const T* angular;
  const T* const* features;  // for each bond, [row][width]
  int bonds;
};

template <class T>
struct AggregateAdjoints {
  T* radial;
  T* angular;
  T* const* features;  // or null
};

template <class T>
struct SplineForm {
  const T* coefficients;  // [table][interval][row][vector][power][lane]
  int intervals, rows, width, stride;
};

// out = factor · d^order P_l(z) / dz^order · (Re or Im) (x + iy)^power
struct HarmonicRow {
  double factor;
  int l, order, power;
  bool imaginary;
};

struct HarmonicTerm {
  HarmonicRow harmonic;
  int32_t other;  // the row that it multiplies
};

template <class T>
struct Kernels {
  int lanes, widest_panel;

  void (*function)(FunctionKind kind, T a, T b, const T* x, T* out, int count);
  void (*mix)(const SparseForm<T>&, const T* x, const T* unused, T* out, int items);
  void (*couple)(const SparseForm<T>&, const T* left, const T* right, T* out, int items);
  void (*couple_broadcast)(const SparseForm<T>&, const T* left, const T* narrow, T* out, int items);
  void (*couple_sum)(const SparseForm<T>&, const T* left, const T* right, T* narrow, int items);
  void (*linear)(const LinearForm<T>&, const T* x, T* out, const int32_t* species, int items);
  void (*outer)(const OuterForm<T>&, const T* left, const T* right, T* out, const int32_t* species,
                int items);
  void (*aggregate)(const AggregateForm&, const AggregateOperands<T>&, bool overwrite);
  // Adds to the adjoints. Strips with the same radial and angular rows should follow one another.
  void (*aggregate_adjoints)(const AggregateForm&, const AggregateOperands<T>&,
                             const AggregateAdjoints<T>&);
  // Adds to the radial adjoint alone. Strips may be of any length, and long ones are faster.
  void (*radial_adjoint)(const AggregateForm&, const AggregateOperands<T>&, T* d_radial);
  // Either output may be null.
  void (*spline)(const SplineForm<T>&, const double* x, const int32_t* tables, T* value, T* slope,
                 int items);
};

struct InstructionSet {
  const char* name;
  Kernels<float> float32;
  Kernels<double> float64;
  void (*harmonics)(Span<HarmonicRow> rows, int lmax, const double* u, double* out, int stride,
                    int items);
  void (*harmonic_sum)(Span<SparseRow> rows, const HarmonicTerm* terms, int lmax, const double* x,
                       const double* u, int stride, double* out, int items);
};

// The widest that this CPU has, or the one that the environment variable GRACE_SIMD names.
const InstructionSet& choose_instruction_set();

}  // namespace grace
