// Division, roots and the functions in `float` for which a shorter sequence than CUDA's keeps its accuracy.

// The special function unit. Each is one instruction, good to about an ulp, and takes subnormals for zero.
#ifdef __CUDA_ARCH__
#define TC_APPROXIMATION(name, instruction, on_host)               \
  TC_INLINE float name(float x) {                                  \
    asm(instruction ".approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(x)); \
    return x;                                                      \
  }
#else
TC_INLINE float tc_flush(float x) { return fabsf(x) < 0x1p-126F ? copysignf(0, x) : x; }
#define TC_APPROXIMATION(name, instruction, on_host) \
  TC_INLINE float name(float operand) {              \
    const double x = tc_flush(operand);              \
    return tc_flush(static_cast<float>(on_host));    \
  }
#endif
TC_APPROXIMATION(tc_approximate_inverse, "rcp", 1 / x)
TC_APPROXIMATION(tc_approximate_sqrt, "sqrt", sqrt(x))
TC_APPROXIMATION(tc_approximate_rsqrt, "rsqrt", 1 / sqrt(x))
TC_APPROXIMATION(tc_approximate_exp2, "ex2", exp2(x))

/// Subtracting the bits from a constant gives the inverse to 5%, and a cubic step to 2^-13. From that
/// constant on, the result is 0.
TC_INLINE float tc_rough_inverse(float x) {
  constexpr unsigned kBits = 0x7EF311C7;
#if __CUDA_ARCH__ >= 800
  asm("min.NaN.f32 %0, %1, %2;" : "=f"(x) : "f"(x), "f"(tc_float(kBits)));
#else
  if (x > tc_float(kBits)) x = tc_float(kBits);
#endif
  const float guess = tc_float(kBits - tc_bit_cast<unsigned>(x));
  const float error = fmaf(-x, guess, 1);
  return fmaf(guess, fmaf(error, error, error), guess);
}

template <class T>
struct tc_root_pair {
  T root;
  T inverse;
};

// Correctly rounded.
template <class T>
TC_INLINE T tc_exact_div(T a, T b) {
  return a / b;
}
/// After one correction the quotient is within an ulp, so that a second rounds it correctly (Markstein). Near
/// the ends of the range `double` serves: no quotient lies so near a boundary of rounding that its error
/// could cross it.
TC_INLINE float tc_exact_div_by_constant(float a, float b) {
  const float inverse = 1 / b;
  const float rough = a * inverse;
  const float size = fabsf(a);
  if (!tc_likely(size > 0x1p-90F && size < 0x1p90F))
    return size == 0 || !(size < tc_float(0x7F800000)) ? rough
                                                       : static_cast<float>(a * (1 / static_cast<double>(b)));
  const float close = fmaf(fmaf(-rough, b, a), inverse, rough);
  return fmaf(fmaf(-close, b, a), inverse, close);
}
TC_INLINE float tc_exact_sqrt(float x) { return sqrtf(x); }
TC_INLINE double tc_exact_sqrt(double x) { return sqrt(x); }
TC_INLINE double tc_exact_rsqrt(double x) { return 1 / sqrt(x); }
TC_INLINE float tc_exact_rsqrt(float x) {
#ifdef __CUDA_ARCH__
  return __frsqrt_rn(x);
#else
  return static_cast<float>(tc_exact_rsqrt(static_cast<double>(x)));
#endif
}

/// One step of Newton's method, on a residual that is exact enough to round the result correctly.
template <class T>
TC_INLINE T tc_exact_cbrt(T x) {
  // The residual of a tiny number would underflow, and the cube of the largest root overflow.
  const T scale = tc_abs(x) < 1 ? 0x1p40 : 0x1p-1;
  x *= scale * scale * scale;
  const T root = tc_cbrt(x);
  const T square = root * root;
  const T step = tc_fma(tc_fma(root, root, -square), root, tc_fma(square, root, -x)) / (3 * square);
  return (step == step ? root - step : root) / scale;
}
template <class T>
TC_INLINE T tc_exact_rcbrt(T x) {
  return 1 / tc_exact_cbrt(x);
}

/// NaN where the product underflows, so that a guard further on sees it.
template <class T>
TC_INLINE T tc_checked_product(T a, T b) {
  constexpr T kLeastNormal = sizeof(T) == 4 ? 0x1p-126 : 0x1p-1022;
  return tc_abs(a * b) < kLeastNormal && a != 0 && b != 0 ? static_cast<T>(tc_float(0x7FC00000)) : a * b;
}

/// Scales both operands so that neither `b` nor its inverse is subnormal. All but the last two products
/// depend on `b` alone, so they leave a loop in which it is fixed.
TC_INLINE float tc_div(float a, float b) {
  const float scale = fabsf(b) < 0x1p-126F ? 0x1p24F : fabsf(b) > 0x1p126F ? 0.25F : 1.0F;
  return a * scale * tc_approximate_inverse(b * scale);
}

TC_INLINE tc_root_pair<float> tc_roots(float x) {
  const bool is_tiny = fabsf(x) < 0x1p-126F;
  if (is_tiny) x *= 0x1p24F;
  const float root = tc_approximate_sqrt(x);
  const float inverse = tc_approximate_rsqrt(x);
  return {is_tiny ? root * 0x1p-12F : root, is_tiny ? inverse * 0x1p12F : inverse};
}

TC_INLINE float tc_sqrt(float x) { return tc_roots(x).root; }
TC_INLINE float tc_rsqrt(float x) { return tc_roots(x).inverse; }
/// `x` is not subnormal.
TC_INLINE float tc_sqrt_normal(float x) { return tc_approximate_sqrt(x); }
/// `x` is zero or a normal number in (0, 4].
TC_INLINE float tc_sqrt_unit(float x) { return tc_sqrt_normal(x); }

TC_INLINE float tc_clamp_unit(float x) { return fminf(fmaxf(x, -1.0F), 1.0F); }

/// The polynomial is the minimax fit of acos(x) / sqrt(1 - x) on [0, 1], with a relative error of 2^-25.
TC_INLINE float tc_acos(float x) {
  const float size = fabsf(x);
  float sum = fmaf(-0.0013779965F, size, 0.0070965905F);
  sum = fmaf(sum, size, -0.01771531F);
  sum = fmaf(sum, size, 0.03135847F);
  sum = fmaf(sum, size, -0.050358195F);
  sum = fmaf(sum, size, 0.08901547F);
  sum = fmaf(sum, size, -0.21460186F);
  sum = fmaf(sum, size, 1.5707964F);
  const float angle = tc_approximate_sqrt(1 - size) * sum;
  return x < 0 ? 3.14159265F - angle : angle;
}

/// `x` lies in [-1, 1].
TC_INLINE float tc_acos_unit(float x) { return tc_acos(x); }

TC_INLINE float tc_exp(float x) { return expf(x); }

/// |x| <= 2, where rounding the exponent costs little more than an ulp.
TC_INLINE float tc_exp_small(float x) { return tc_approximate_exp2(x * 1.44269504F); }

/// |x| <= 16. Puts back, to first order, what rounding the exponent lost.
TC_INLINE float tc_exp_bounded(float x) {
  const float exponent = x * 1.44269504F;
  const float power = tc_approximate_exp2(exponent);
  return fmaf(power, fmaf(exponent, -0.693147182F, x), power);
}

TC_INLINE float tc_sigmoid(float x) {
  const float decay = tc_exp(-fabsf(x));
  const float upper = tc_approximate_inverse(1 + decay);
  return x < 0 ? decay * upper : upper;
}

/// sin(x + quarters * pi / 2) for |x| <= 1e5, within 1.6 ulp, by the polynomials of Cephes (Moshier). It has
/// no branch, so a sine and a cosine of one angle share all but its last steps.
TC_INLINE float tc_shifted_sin(float x, int quarters) {
  constexpr float kRounder = 12582912;  // Leaves a whole number in the last bits.
  const float rounded = fmaf(x, 0.636619772F, kRounder);
  const float count = rounded - kRounder;
  const float rest =
      fmaf(count, -5.39030295e-15F, fmaf(count, -7.54978942e-8F, fmaf(count, -1.57079625F, x)));
  const float z = rest * rest;
  const float odd = fmaf(fmaf(-1.95152959e-4F, z, 8.33216087e-3F), z, -1.66666546e-1F);
  const float even = fmaf(fmaf(fmaf(2.44331571e-5F, z, -1.38873163e-3F), z, 4.16666457e-2F), z, -0.5F);
  const float sine = fmaf(odd, fmaf(z, rest, 0.0F), rest);
  const float cosine = fmaf(even, z, 1.0F);
  const int quadrant = tc_bit_cast<int>(rounded) + quarters;
  const float size = (quadrant & 1) != 0 ? cosine : sine;
  return (quadrant & 2) != 0 ? -size : size;
}

#ifdef __CUDA_ARCH__
/// CUDA's reduction of a huge angle is long. Inlined in an unrolled loop, it overflows the instruction cache.
#define TC_OUT_OF_LINE static __device__ __noinline__
#else
#define TC_OUT_OF_LINE TC_INLINE
#endif
TC_OUT_OF_LINE float tc_far_sin(float x) { return sinf(x); }
TC_OUT_OF_LINE float tc_far_cos(float x) { return cosf(x); }

TC_INLINE float tc_sin(float x) {
  const float near = tc_shifted_sin(x, 0);
  return fabsf(x) > 1e5F ? tc_far_sin(x) : near;
}

TC_INLINE float tc_cos(float x) {
  const float near = tc_shifted_sin(x, 1);
  return fabsf(x) > 1e5F ? tc_far_cos(x) : near;
}
