// The gradient of a linear map by its matrices: out[i][j] += factor · Σ left[i] · right[j], summed
// over the terms of a group and over the items. It is register-tiled like the map itself.
#pragma once

#include "kernels.h"
#include "simd.h"

namespace grace {
namespace {

constexpr int kOuterHeight = 6, kOuterVectors = kRegisters >= 32 ? 4 : 2;

// `left`, `right` and `out` point to the tile's first channels, for the first of the items.
template <class T, int Lanes, int Height, int Vectors>
void outer_tile(const OuterForm<T>& form, const OuterGroup<T>& group, const OuterTerm* terms,
                const T* left, const T* right, T* out, int items) {
  using V = Vec<T, Lanes>;
  V sum[Height][Vectors] = {};
  const ptrdiff_t left_width = form.left_width, right_width = form.right_width;
  for (const OuterTerm* term = terms; term != terms + group.term_count; ++term) {
    const T *a = left + term->left, *b = right + term->right;
    for (int item = 0; item < items; ++item, a += left_width, b += right_width) {
      V columns[Vectors];
      GRACE_UNROLL
      for (int v = 0; v < Vectors; ++v) columns[v] = load<V>(b + v * Lanes);
      GRACE_UNROLL
      for (int r = 0; r < Height; ++r) {
        const V x = splat<V>(a[r]);
        GRACE_UNROLL
        for (int v = 0; v < Vectors; ++v) sum[r][v] += x * columns[v];
      }
    }
  }
  const T factor = group.factor;
  GRACE_UNROLL
  for (int r = 0; r < Height; ++r) {
    GRACE_UNROLL
    for (int v = 0; v < Vectors; ++v)
      store_or_add(out + r * right_width + v * Lanes, factor * sum[r][v], false);
  }
}

template <class T, int Lanes, int MostVectors>
void outer_matrix(const OuterForm<T>& form, const OuterGroup<T>& group, const OuterTerm* terms,
                  const T* left, const T* right, T* out, int items) {
  for (int row = 0; row < form.left_channels; row += kOuterHeight) {
    with_constant<kOuterHeight>(form.left_channels - row, [&](auto height) {
      for (int column = 0; column < form.right_width; column += MostVectors * Lanes) {
        with_constant<MostVectors>((form.right_width - column) / Lanes, [&](auto vectors) {
          outer_tile<T, Lanes, decltype(height)::value, vectors>(
              form, group, terms, left + row, right + column, out + row * form.right_width + column,
              items);
        });
      }
    });
  }
}

template <class T>
void outer(const OuterForm<T>& form, const T* left, const T* right, T* out, const int32_t* species,
           int items) {
  const auto apply =
      form.right_width == 1 ? outer_matrix<T, 1, 1> : outer_matrix<T, kLanes<T>, kOuterVectors>;
  for (int first = 0, last; first < items; first = last) {  // a run of items of one element
    last = form.element_size ? first + 1 : items;
    while (last < items && species[last] == species[first]) ++last;
    T* const matrices = out + (form.element_size ? species[first] * form.element_size : 0);
    const OuterTerm* terms = form.terms;
    for (const OuterGroup<T>* group = form.groups.first; group != form.groups.last; ++group) {
      apply(form, *group, terms, left + first * form.left_width, right + first * form.right_width,
            matrices + group->out, last - first);
      terms += group->term_count;
    }
  }
}

}  // namespace
}  // namespace grace
