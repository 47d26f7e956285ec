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

constexpr int kTileAtoms = 6;  // one tile of `linear`; a block has a multiple of this
constexpr int kMostBlockAtoms = 24;
constexpr int kBondPadding = 16;   // a kernel may read a whole vector beyond the last bond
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

// ---- densities; see density.h

constexpr int kDensityDegree = 6, kDensityRows = (kDensityDegree + 1) * (kDensityDegree + 1);
constexpr int kMostDensityParts = 8, kMostTableRoots = 2;

// Some bonds of one centre.
struct Bonds {
  const double* vectors[3];
  const int32_t* neighbor_species;
  int first_pair;  // the index of the pair of the centre's element with element 0
  int count;
};

// How a bond's position in a spline table follows from its vector:
//   r = sqrt(|vector|² + epsilon),  x = slope · r + offset, clamped to [0, 1],
//   position = constant + linear · x + Σ_roots weight · sqrt(slope · x + offset)
struct TableScale {
  struct Root {
    double weight, slope, offset;
  };
  double epsilon, constant, linear;
  Root roots[kMostTableRoots];
  int root_count;
  const double *slopes, *offsets;  // of x
  bool is_by_pair;                 // or else these two have a single entry
};

template <class T>
struct DensityPart {
  const T* coefficients;  // as in SplineForm
  size_t interval_size;
  int intervals;
  bool is_by_pair;
  const T* features;  // the row of element 0
  size_t feature_size;
  int width, lmax;
  int32_t radial[kDensityDegree + 1];  // where each degree's row starts in an interval
  int32_t center[kDensityRows];        // where each harmonic's row starts in the sum, or -1
  T norms[kDensityRows];
  Span<SparseTerm<T>> lowering;  // H[left] += factor · G[right]
};

template <class T>
struct DensityForm {
  TableScale scale;
  int lmax;
  Span<DensityPart<T>> parts;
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
  // `centers` points to the centre's sum, or to its adjoint, for each part.
  void (*density)(const DensityForm<T>&, const Bonds&, T* const* centers, bool overwrite);
  void (*density_gradient)(const DensityForm<T>&, const Bonds&, T* const* centers, double* gradient,
                           int stride);
};

struct InstructionSet {
  const char* name;
  Kernels<float> float32;
  Kernels<double> float64;
  void (*harmonics)(Span<HarmonicRow> rows, int lmax, const double* u, double* out, int stride,
                    int items);
  void (*harmonic_sum)(Span<SparseRow> rows, const HarmonicTerm* terms, int lmax, const double* x,
                       const double* u, int stride, double* out, int items);

  // Products in float32 with split operands; see amx.h. Their matrices are [element][step of 32
  // inputs][16 outputs][high or low][16 pairs of inputs][16 outputs]. `split_linear` is the one of
  // the other two that is in use, or null.
  using SplitLinear = void (*)(const LinearForm<float>&, const float* x, float* out,
                               const int32_t* species, int items);
  SplitLinear amx_linear, emulated_amx_linear, split_linear;
};

// The widest that this CPU has, or the one that the environment variable GRACE_SIMD names.
InstructionSet choose_instruction_set();

}  // namespace grace
