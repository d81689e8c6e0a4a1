// CUDA's math functions and conversions, for the host. Every kernel compiled for the `cpu` device starts with
// this text, so it includes nothing.
#ifndef TC_DSL_HOST_MATH_H
#define TC_DSL_HOST_MATH_H

namespace tc::host_math {

inline constexpr double kPi = 3.141592653589793;
inline constexpr double kSqrt2 = 1.4142135623730951;
inline constexpr double kSqrtPi = 1.772453850905516;

inline double rsqrt(double x) { return 1 / __builtin_sqrt(x); }
inline double rcbrt(double x) { return 1 / __builtin_cbrt(x); }
inline double rhypot(double x, double y) { return 1 / __builtin_hypot(x, y); }
inline double norm3d(double x, double y, double z) { return __builtin_hypot(__builtin_hypot(x, y), z); }
inline double norm4d(double x, double y, double z, double w) { return __builtin_hypot(norm3d(x, y, z), w); }
inline double rnorm3d(double x, double y, double z) { return 1 / norm3d(x, y, z); }
inline double rnorm4d(double x, double y, double z, double w) { return 1 / norm4d(x, y, z, w); }
inline double sigmoid(double x) { return 1 / (1 + __builtin_exp(-x)); }

/// Reduces the argument exactly, so that the zeros are exact.
inline double sinpi(double x) {
  const double turn = __builtin_remainder(x, 2);
  const double size = __builtin_fabs(turn);
  const double sine = __builtin_sin(kPi * (size > 0.5 ? 1 - size : size));
  return __builtin_copysign(sine, sine == 0 ? x : turn);
}

inline double cospi(double x) { return sinpi(0.5 - __builtin_fabs(__builtin_remainder(x, 2))); }

/// `exp(x * x) * erfc(x)`, by the asymptotic series where `erfc` nears underflow.
inline double erfcx(double x) {
  const long double square = static_cast<long double>(x) * x;
  if (x < 26) return static_cast<double>(__builtin_expl(square) * __builtin_erfcl(x));
  double sum = 1;
  for (int k = 9; k > 0; --k) sum = 1 - sum * (k - 0.5) / (x * x);
  return sum / kSqrtPi / x;
}

/// Newton's method from below, for `|y| <= 0.5`.
inline double central_erfinv(double y) {
  double x = y * kSqrtPi / 2;
  for (int step = 0; step < 5; ++step) x -= (__builtin_erf(x) - y) * kSqrtPi / 2 * __builtin_exp(x * x);
  return x;
}

/// Newton's method on the concave `log(erfc(x))` from above, for `y <= 0.5`.
inline double tail_erfcinv(double y) {
  if (y == 0) return __builtin_inf();
  const double goal = __builtin_log(y);
  double x = __builtin_sqrt(-goal);
  for (int step = 0; step < 7; ++step) {
    const double scaled = erfcx(x);
    x += (__builtin_log(scaled) - x * x - goal) * scaled * kSqrtPi / 2;
  }
  return x;
}

inline double erfinv(double y) {
  const double size = __builtin_fabs(y);
  return __builtin_copysign(size <= 0.5 ? central_erfinv(size) : tail_erfcinv(1 - size), y);
}

inline double erfcinv(double y) { return y < 0.5 ? tail_erfcinv(y) : erfinv(1 - y); }
inline double normcdf(double x) { return __builtin_erfc(-x / kSqrt2) / 2; }
inline double normcdfinv(double p) { return -kSqrt2 * erfcinv(2 * p); }

/// The modified Bessel function of order 0 or 1, by its power series, whose terms have one sign.
inline double bessel_i(int order, double x) {
  long double term = order == 0 ? 1 : x / 2;
  long double sum = term;
  for (int k = 1; __builtin_fabsl(term) > __builtin_fabsl(sum) * 1e-18; ++k) {
    term *= static_cast<long double>(x) * x / (4.0L * k * (k + order));
    sum += term;
  }
  return static_cast<double>(sum);
}

inline double cyl_bessel_i0(double x) { return bessel_i(0, x); }
inline double cyl_bessel_i1(double x) { return bessel_i(1, x); }

/// A floating format in `Storage`, of whose bits `kFraction` lie after the binary point. `kLargest` encodes
/// its largest finite value, and the next code is infinity unless it is the last. One of 8 bits saturates.
template <class Storage, int kFraction, int kLargest>
struct Format {
  using Bits = Storage;
  static constexpr int kSign = 1 << (8 * sizeof(Bits) - 1);
  static constexpr int kBias = (kSign >> (kFraction + 1)) - 1;
  static constexpr int kLeastNan =
      kLargest + (kLargest + 2 == kSign ? 1 : 2);  ///< Infinity lies between, if any.

  /// Rounds once, to nearest even.
  static Bits encode(double x) {
    if (__builtin_isnan(x)) return kSign - 1;
    const double size = __builtin_fabs(x);
    const double exponent = __builtin_fmax(__builtin_logb(size), 1 - kBias);
    int bits = sizeof(Bits) == 1 ? kLargest : kLargest + 1;
    if (exponent <= kBias + 1) {
      const int whole = static_cast<int>(exponent);
      // A significand that rounds up to 2 carries into the exponent.
      const int nearest = ((whole + kBias - 1) << kFraction) +
                          static_cast<int>(__builtin_rint(__builtin_ldexp(size, kFraction - whole)));
      bits = nearest < bits ? nearest : bits;
    }
    return static_cast<Bits>(__builtin_signbit(x) ? bits | kSign : bits);
  }

  static float decode(Bits bits) {
    const int size = bits & (kSign - 1);
    if (size >= kLeastNan) return __builtin_nanf("");
    const int exponent = size < (1 << kFraction) ? 1 : size >> kFraction;
    const auto significand = static_cast<float>(size - ((exponent - 1) << kFraction));
    const float value =
        size > kLargest ? __builtin_inff() : __builtin_ldexpf(significand, exponent - kBias - kFraction);
    return size == bits ? value : -value;
  }
};

using Half = Format<unsigned short, 10, 0x7BFF>;
using Bfloat16 = Format<unsigned short, 7, 0x7F7F>;
using Float8E4M3 = Format<unsigned char, 3, 0x7E>;
using Float8E5M2 = Format<unsigned char, 2, 0x7B>;

/// Truncates toward zero and saturates; NaN gives 0.
template <class Integer>
Integer saturate(double x) {
  constexpr bool kIsSigned = static_cast<Integer>(-1) < 0;
  constexpr auto kMax = static_cast<Integer>(~0ULL >> (64 - 8 * sizeof(Integer) + (kIsSigned ? 1 : 0)));
  constexpr auto kMin = static_cast<Integer>(kIsSigned ? -kMax - 1 : 0);
  if (__builtin_isnan(x)) return 0;
  if (x >= static_cast<double>(kMax)) return kMax;
  return x <= static_cast<double>(kMin) ? kMin : static_cast<Integer>(x);
}

}  // namespace tc::host_math

#endif
