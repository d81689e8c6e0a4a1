// The types that kernels store, and the language's casts and exact operations on them.

struct tc_half {
  unsigned short bits;
};

struct tc_bfloat16 {
  unsigned short bits;
};

struct tc_float8_e4m3 {
  unsigned char bits;
};
struct tc_float8_e5m2 {
  unsigned char bits;
};

template <class A, class B>
constexpr bool tc_is_same = false;
template <class A>
constexpr bool tc_is_same<A, A> = true;
template <class T>
constexpr bool tc_is_real = tc_is_same<T, float> || tc_is_same<T, double>;
template <class T>
constexpr bool tc_is_narrow_real = tc_is_same<T, tc_half> || tc_is_same<T, tc_bfloat16> ||
                                   tc_is_same<T, tc_float8_e4m3> || tc_is_same<T, tc_float8_e5m2>;

template <class To, class From>
TC_INLINE To tc_bit_cast(From x) {
  static_assert(sizeof(To) == sizeof(From));
  union {
    From from;
    To to;
  } both = {x};
  return both.to;
}

TC_INLINE float tc_float(unsigned bits) { return tc_bit_cast<float>(bits); }
TC_INLINE double tc_double(unsigned long long bits) { return tc_bit_cast<double>(bits); }

TC_INLINE float tc_widen(tc_bfloat16 x) { return tc_float(static_cast<unsigned>(x.bits) << 16); }

TC_INLINE float tc_widen(tc_half x) {
#ifdef __CUDA_ARCH__
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
  return wide;
#else
  return tc::host_math::Half::decode(x.bits);
#endif
}

TC_INLINE void tc_narrow(float x, tc_half& narrow) {
#ifdef __CUDA_ARCH__
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(narrow.bits) : "f"(x));
#else
  narrow.bits = tc::host_math::Half::encode(x);
#endif
}

TC_INLINE void tc_narrow(float x, tc_bfloat16& narrow) {
#if __CUDA_ARCH__ >= 800
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(narrow.bits) : "f"(x));
#else
  const unsigned bits = tc_bit_cast<unsigned>(x);
  narrow.bits = x != x ? 0x7FFF : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
#endif
}

// The 8-bit formats are the leading bits of a `half`, whose exponent has one more bit than that of e4m3.
TC_INLINE float tc_widen(tc_float8_e5m2 x) {
  return tc_widen(tc_half{static_cast<unsigned short>(x.bits << 8)});
}
TC_INLINE float tc_widen(tc_float8_e4m3 x) {
  const int size = x.bits & 0x7F;
  const int bits = size == 0x7F ? 0x7FFF : (x.bits & 0x80) << 8 | size << 7;
  return 256 * tc_widen(tc_half{static_cast<unsigned short>(bits)});
}

/// Rounds to nearest even, and saturates at the value that `kLargest` encodes.
template <int kFraction, unsigned kLargest>
TC_INLINE unsigned char tc_narrow_to_byte(float x) {
  constexpr unsigned kBias = (64 >> kFraction) - 1;
  constexpr int kDropped = 23 - kFraction;
  if (x != x) return 0x7F;
  const unsigned size = tc_bit_cast<unsigned>(x) & 0x7FFFFFFF;
  // The last place of this `float` is the format's least subnormal, so adding it rounds as the format does.
  constexpr unsigned kSubnormals = (128 - kBias + kDropped) << 23;
  const unsigned bits = size < (128 - kBias) << 23
                            ? tc_bit_cast<unsigned>(tc_float(size) + tc_float(kSubnormals)) - kSubnormals
                            : ((size + (1 << (kDropped - 1)) - 1 + (size >> kDropped & 1)) >> kDropped) -
                                  ((127 - kBias) << kFraction);
  return (bits < kLargest ? bits : kLargest) | (tc_bit_cast<unsigned>(x) >> 24 & 0x80);
}

TC_INLINE void tc_narrow(float x, tc_float8_e4m3& narrow) {
#if __CUDA_ARCH__ >= 890
  unsigned short pair;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %1;" : "=h"(pair) : "f"(x));
  narrow.bits = pair;
#else
  narrow.bits = tc_narrow_to_byte<3, 0x7E>(x);
#endif
}

TC_INLINE void tc_narrow(float x, tc_float8_e5m2& narrow) {
#if __CUDA_ARCH__ >= 890
  unsigned short pair;
  asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %1;" : "=h"(pair) : "f"(x));
  narrow.bits = pair;
#else
  narrow.bits = tc_narrow_to_byte<2, 0x7B>(x);
#endif
}

template <class To, class From>
TC_INLINE To tc_saturate(From x) {
  constexpr bool kIsSigned = static_cast<To>(-1) < 1;
  constexpr To kMax = static_cast<To>(~0ULL >> (64 - 8 * sizeof(To) + kIsSigned));
  constexpr To kMin = static_cast<To>(~kMax);
  if (x != x) return 0;
  return x >= static_cast<From>(kMax) ? kMax : x <= static_cast<From>(kMin) ? kMin : static_cast<To>(x);
}

/// Truncates and sets the last bit if that lost anything. Rounding the result to 16 bits then rounds `x`
/// once.
template <class From>
TC_INLINE float tc_round_to_odd(From x) {
  const float nearest = static_cast<float>(x);
  From back;
  if constexpr (tc_is_real<From>) {
    back = nearest;
  } else {
    back = tc_saturate<From>(nearest);
  }
  if (back == x) return nearest;
  const bool went_outward = nearest < 0 ? back < x : back > x;
  return tc_float((tc_bit_cast<unsigned>(nearest) - went_outward) | 1);
}

template <class To, class From>
TC_INLINE To tc_convert(From x) {
  if constexpr (tc_is_same<To, From>) {
    return x;
  } else if constexpr (tc_is_narrow_real<From>) {
    return tc_convert<To>(tc_widen(x));
  } else if constexpr (tc_is_narrow_real<To>) {
    To narrow;
    if constexpr (sizeof(From) < 4 || tc_is_same<From, float>) {
      tc_narrow(x, narrow);
    } else {
      tc_narrow(tc_round_to_odd(x), narrow);
    }
    return narrow;
  } else if constexpr (tc_is_real<From> && !tc_is_real<To> && !tc_is_same<To, bool>) {
    return tc_saturate<To>(x);
  } else {
    return static_cast<To>(x);
  }
}

template <class T>
TC_INLINE T tc_min(T a, T b) {
  return b < a ? b : a;
}
TC_INLINE float tc_min(float a, float b) { return fminf(a, b); }
TC_INLINE double tc_min(double a, double b) { return fmin(a, b); }

template <class T>
TC_INLINE T tc_max(T a, T b) {
  return a < b ? b : a;
}
TC_INLINE float tc_max(float a, float b) { return fmaxf(a, b); }
TC_INLINE double tc_max(double a, double b) { return fmax(a, b); }

#if __CUDA_ARCH__ >= 900
// The assembler of CUDA 13.0 joins two `max.s32` or `min.s32` in one instruction and then forgets to negate
// an operand: max(-a, -b, -c) becomes max(-a, b, -c). It leaves a comparison and a selection alone.
TC_INLINE int tc_choose_if_less(int a, int b, int chosen, int otherwise) {
  int result;
  asm("{ .reg .pred p; setp.lt.s32 p, %1, %2; selp.b32 %0, %3, %4, p; }"
      : "=r"(result)
      : "r"(a), "r"(b), "r"(chosen), "r"(otherwise));
  return result;
}
TC_INLINE int tc_min(int a, int b) { return tc_choose_if_less(b, a, b, a); }
TC_INLINE int tc_max(int a, int b) { return tc_choose_if_less(a, b, b, a); }
#endif

template <class T>
TC_INLINE T tc_minimum(T a, T b) {
  return b < a || b != b ? b : a;
}
template <class T>
TC_INLINE T tc_maximum(T a, T b) {
  return a < b || b != b ? b : a;
}

#if __CUDA_ARCH__ >= 800
TC_INLINE float tc_minimum(float a, float b) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
TC_INLINE float tc_maximum(float a, float b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
#endif

template <class T>
TC_INLINE T tc_shift_left(T x, T count) {
  if (static_cast<unsigned long long>(count) >= 8 * sizeof(T)) return 0;
  return static_cast<T>(static_cast<unsigned long long>(x) << count);
}

template <class T>
TC_INLINE T tc_shift_right(T x, T count) {
  return static_cast<unsigned long long>(count) < 8 * sizeof(T) ? x >> count : x >> (8 * sizeof(T) - 1) >> 1;
}

#ifdef __CUDA_ARCH__
TC_INLINE int tc_popcount(unsigned x) { return __popc(x); }
TC_INLINE int tc_popcount(unsigned long long x) { return __popcll(x); }
#else
TC_INLINE int tc_popcount(unsigned x) { return __builtin_popcount(x); }
TC_INLINE int tc_popcount(unsigned long long x) { return __builtin_popcountll(x); }
#endif

/// Wraps: the most negative integer is its own negation.
template <class T>
TC_INLINE T tc_negate(T x) {
  return static_cast<T>(0 - static_cast<unsigned long long>(x));
}

template <class T>
TC_INLINE T tc_abs(T x) {
  return x < 1 ? tc_negate(x) : x;
}
TC_INLINE float tc_abs(float x) { return fabsf(x); }
TC_INLINE double tc_abs(double x) { return fabs(x); }

template <class T>
TC_INLINE T tc_div(T a, T b) {
  if (b == 0) return 0;
  if constexpr (static_cast<T>(-1) < 1) {
    if (b == -1) return tc_negate(a);
    return a / b - (a % b != 0 && (a ^ b) < 0);
  } else {
    return a / b;
  }
}

template <class T>
TC_INLINE T tc_mod(T a, T b) {
  if constexpr (tc_is_real<T>) {
    const T rest = tc_fmod(a, b);
    if (rest == 0) return tc_copysign(rest, b);
    return (rest < 0) != (b < 0) ? rest + b : rest;
  } else if constexpr (static_cast<T>(-1) < 1) {
    if (b == 0 || b == -1) return 0;
    const T rest = a % b;
    return rest != 0 && (rest ^ b) < 0 ? rest + b : rest;
  } else {
    return b == 0 ? 0 : a % b;
  }
}

TC_INLINE bool tc_likely(bool condition) { return __builtin_expect(condition, 1) != 0; }
