// Elementary functions built from basic arithmetic alone, so that they give the same bits on every
// machine and C library. Relative error is below 1e-11.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <numbers>

namespace rowmill {

constexpr size_t DivideUp(size_t n, size_t divisor) { return (n + divisor - 1) / divisor; }
constexpr size_t RoundUp(size_t n, size_t multiple) { return DivideUp(n, multiple) * multiple; }

// Saturates outside [-700, 700]. NaN gives NaN.
inline double Exp(double x) {
  x = std::clamp(x, -700.0, 700.0);
  constexpr double kRound = 0x1.8p52;  // Adding it leaves the nearest integer in the low bits.
  const double shifted = x * std::numbers::log2e + kRound;
  const double r = x - (shifted - kRound) * std::numbers::ln2;
  const double r2 = r * r;
  // The (4, 4) Pade approximant.
  const double even = 1680 + r2 * (180 + r2);
  const double odd = r * (840 + r2 * 20);
  return (even + odd) / (even - odd) *
         std::bit_cast<double>((std::bit_cast<uint64_t>(shifted) + 1023) << 52);
}

// For positive, finite, normal x.
inline double Log(double x) {
  // x = m * 2^exponent, with m in [sqrt(1/2), sqrt(2)).
  const auto bits = std::bit_cast<int64_t>(x);
  const int64_t exponent = (bits - std::bit_cast<int64_t>(std::numbers::sqrt2 / 2)) >> 52;
  const auto m = std::bit_cast<double>(bits - exponent * (int64_t{1} << 52));
  const double s = (m - 1) / (m + 1);
  const double z = s * s;
  const double z2 = z * z;
  const double series =
      (1 + z * (1.0 / 3)) +
      z2 * ((1.0 / 5 + z * (1.0 / 7)) + z2 * ((1.0 / 9 + z * (1.0 / 11)) + z2 * (1.0 / 13)));
  return 2 * s * series + static_cast<double>(exponent) * std::numbers::ln2;
}

inline double Sigmoid(double x) { return 1 / (1 + Exp(-x)); }

// base^exponent by squaring.
constexpr double Power(double base, uint64_t exponent) {
  double result = 1;
  for (; exponent != 0; exponent >>= 1, base *= base) {
    if ((exponent & 1) != 0) result *= base;
  }
  return result;
}

// cos(pi * t) for t in [0, 1].
constexpr double CosPi(double t) {
  const double x = (0.5 - t) * std::numbers::pi;
  double term = x;
  double sine = x;
  for (int n = 2; n <= 18; n += 2) {
    term *= -x * x / (n * (n + 1));
    sine += term;
  }
  return sine;
}

}  // namespace rowmill
