// Steps that only move numbers.
#include "steps.h"

namespace grace {
namespace {

// Calls copy(place in scratch, place in the stored array, bytes) for each row of each atom.
template <class Copy>
Step between_scratch_and_stored(const Buffer& buffer, int stored, Copy copy) {
  return [=](const Frame& frame) {
    const size_t row_bytes = buffer.width * buffer.number_size();
    const size_t stride_bytes = buffer.stride * buffer.number_size();
    for (int item = 0; item < frame.items; ++item) {
      std::byte* scratch = buffer.in<std::byte>(frame) + item * row_bytes;
      std::byte* array = frame.stored[stored] + row_bytes * buffer.rows * frame.atoms[item];
      for (int row = 0; row < buffer.rows; ++row)
        copy(scratch + row * stride_bytes, array + row * row_bytes, row_bytes);
    }
  };
}

}  // namespace

Step zero_step(const Buffer& out, std::vector<int> rows) {
  return [out, rows = std::move(rows)](const Frame& frame) {
    const size_t size = out.number_size();
    for (const int row : rows)
      std::memset(out.in<std::byte>(frame) + size * row * out.stride, 0,
                  size * frame.items * out.width);
  };
}

Step load_step(int stored, const Buffer& out) {
  return between_scratch_and_stored(
      out, stored,
      [](std::byte* scratch, std::byte* array, size_t n) { std::memcpy(scratch, array, n); });
}

Step store_step(const Buffer& x, int stored) {
  return between_scratch_and_stored(x, stored, [](std::byte* scratch, std::byte* array, size_t n) {
    std::memcpy(array, scratch, n);
  });
}

Step bond_vectors_step(const Buffer& out) {
  return [out](const Frame& frame) {
    double* to = out.in<double>(frame);
    for (int axis = 0; axis < 3; ++axis)
      std::copy_n(frame.vectors[axis], frame.items, to + axis * out.stride);
  };
}

Step energy_weights_step(const Buffer& out) {
  return [out](const Frame& frame) {
    for (int item = 0; item < frame.items; ++item)
      out.in<double>(frame)[item] = frame.weights ? frame.weights[frame.atoms[item]] : 1;
  };
}

Step lookup_step(WeightStore& weights, const Node& node, const Node& table, int elements,
                 const Buffer& out) {
  return typed(out, [&](auto number) -> Step {
    using T = decltype(number);
    return [out, elements, key = node.key, values = weights.rows<T>(table)](const Frame& frame) {
      for (int item = 0; item < frame.items; ++item) {
        const T* from =
            values + key_of(key, out.domain, elements, frame, item) * out.rows * out.width;
        T* to = out.in<T>(frame) + item * out.width;
        for (int row = 0; row < out.rows; ++row, from += out.width, to += out.stride) {
          if (out.width == 1)
            *to = *from;
          else
            std::copy_n(from, out.width, to);
        }
      }
    };
  });
}

// Also converts between precisions, so a cast is a window over all channels.
Step window_step(int source, int target, int count, const Buffer& x, const Buffer& out) {
  return typed(x, [&](auto from_number) {
    return typed(out, [&](auto to_number) -> Step {
      using From = decltype(from_number);
      using To = decltype(to_number);
      return [=](const Frame& frame) {
        const int items = frame.items;
        for (int row = 0; row < out.rows; ++row) {
          const From* from = x.in<From>(frame) + row * x.stride;
          To* to = out.in<To>(frame) + row * out.stride;
          if (count < out.width) std::fill_n(to, items * out.width, To{});
          if (count == x.width && count == out.width) {
            std::copy_n(from, items * count, to);
            continue;
          }
          for (int item = 0; item < items; ++item)
            for (int k = 0; k < count; ++k)
              to[item * out.width + target + k] = To(from[item * x.width + source + k]);
        }
      };
    });
  });
}

}  // namespace grace
