// A sum of doubles that is rounded only when it is read.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <cstring>

namespace grace {

// The result does not depend on the order of the terms, and subtracting a term leaves no trace of
// it. So a total energy can be kept up over any number of moves, and still equals a fresh one.
class ExactSum {
 public:
  // The term must be finite. There is room for 2³¹ terms at a time.
  void add(double term) {
    uint64_t bits;
    std::memcpy(&bits, &term, sizeof bits);
    const int field = static_cast<int>(bits >> 52 & 0x7FF), exponent = std::max(field, 1);
    const uint64_t digits = (bits & ((uint64_t{1} << 52) - 1)) | uint64_t{field != 0} << 52;
    const Wide multiple = static_cast<Wide>(digits) << exponent % kBitsPerBin;
    bins_[exponent / kBitsPerBin] += term < 0 ? -multiple : multiple;
  }

  double value() const {
    long double total = 0;
    for (int bin = static_cast<int>(bins_.size()) - 1; bin >= 0; --bin)
      if (bins_[bin])
        total += std::ldexp(static_cast<long double>(bins_[bin]), kBitsPerBin * bin - 1075);
    return static_cast<double>(total);
  }

 private:
  using Wide = __int128_t;
  static constexpr int kBitsPerBin = 32;

  // A double is its 53 digits times 2^(exponent − 1075). Bin b counts in units of 2^(32 b − 1075).
  std::array<Wide, 2048 / kBitsPerBin> bins_{};
};

}  // namespace grace
