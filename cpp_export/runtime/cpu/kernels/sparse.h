// out[row] = Σ_terms factor · left[a] · right[b], channel by channel.
#pragma once

#include "kernels.h"
#include "simd.h"

namespace grace {
namespace {

// The whole table on N vectors of every row. Items and channels are one flat axis here.
template <class T, bool HasRight, int N>
void sparse_tile(const SparseForm<T>& form, const T* left, const T* right, T* out) {
  using V = Vec<T>;
  const SparseTerm<T>* term = form.terms;
  for (const SparseRow* row = form.rows.first; row != form.rows.last; ++row) {
    V sum[N] = {};
    for (const auto* end = term + row->term_count; term != end; ++term) {
      const T *a = left + term->left, *b = right + term->right;
      GRACE_UNROLL
      for (int n = 0; n < N; ++n) {
        V product = load<V>(a + n * kLanes<T>);
        if constexpr (HasRight) product *= load<V>(b + n * kLanes<T>);
        sum[n] += term->factor * product;
      }
    }
    T* to = out + row->out;
    const bool overwrite = row->overwrite;
    GRACE_UNROLL
    for (int n = 0; n < N; ++n) store_or_add(to + n * kLanes<T>, sum[n], overwrite);
  }
}

template <class T, bool HasRight>
void sparse(const SparseForm<T>& form, const T* left, const T* right, T* out, int items) {
  constexpr int kTile = 8;
  const int vectors = (items * form.width + kLanes<T> - 1) / kLanes<T>;
  for (int v = 0; v < vectors; v += kTile) {
    const int at = v * kLanes<T>;
    with_constant<kTile>(vectors - v, [&](auto n) {
      sparse_tile<T, HasRight, n>(form, left + at, right + at, out + at);
    });
  }
}

template <class T>
void couple_broadcast(const SparseForm<T>& form, const T* left, const T* narrow, T* out,
                      int items) {
  using V = Vec<T>;
  const int width = form.width;
  const SparseTerm<T>* term = form.terms;
  for (const SparseRow* row = form.rows.first; row != form.rows.last; ++row) {
    for (int t = 0; t < row->term_count; ++t, ++term) {
      const bool overwrite = row->overwrite && t == 0;
      const T* from = left + term->left;
      T* to = out + row->out;
      for (int item = 0; item < items; ++item) {
        const T factor = term->factor * narrow[term->right + item];
        for (int c = item * width; c < (item + 1) * width; c += kLanes<T>)
          store_or_add(to + c, factor * load<V>(from + c), overwrite);
      }
    }
  }
}

template <class T>
void couple_sum(const SparseForm<T>& form, const T* left, const T* right, T* narrow, int items) {
  using V = Vec<T>;
  const int width = form.width;
  const SparseTerm<T>* terms = form.terms;
  for (const SparseRow* row = form.rows.first; row != form.rows.last; ++row) {
    for (int first = 0; first < items; first += kLanes<T>) {
      V sums[kLanes<T>] = {};
      for (const auto* term = terms; term != terms + row->term_count; ++term) {
        const T *a = left + term->left + first * width, *b = right + term->right + first * width;
        for (int c = 0; c < width; c += kLanes<T>) {
          GRACE_UNROLL
          for (int k = 0; k < kLanes<T>; ++k)
            if (first + k < items)
              sums[k] += term->factor * load<V>(a + k * width + c) * load<V>(b + k * width + c);
        }
      }
      store_or_add(narrow + row->out + first, lane_sums<T, kLanes<T>>(sums), row->overwrite);
    }
    terms += row->term_count;
  }
}

}  // namespace
}  // namespace grace
