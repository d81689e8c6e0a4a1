// Functions of vectors of `float` and `double`. Follows runtime/cpu/vectors.h.
//
// No lane's result depends on another lane or on their number, so a value has the same bits wherever it is
// computed. Polynomials list their coefficients from the highest down, and interpolate at Chebyshev's nodes.
namespace tc::simd {

template <class V>
constexpr int kFractionBits = kIsSingle<V> ? 23 : 52;
template <class V>
constexpr int kExponentBias = kIsSingle<V> ? 127 : 1023;

template <class V>
TC_VECTOR V constant(double in_float, double in_double) {
  return splat<V>(kIsSingle<V> ? in_float : in_double);
}
template <class V>
TC_VECTOR V constant(double value) {
  return splat<V>(value);
}

/// Adding this rounds a moderate number to an integer, which is then in the low bits.
template <class V>
TC_VECTOR V shifter() {
  return constant<V>(0x1.8p23, 0x1.8p52);
}

template <class V, class... Lower>
TC_VECTOR V polynomial(V x, double highest, Lower... lower) {
  V sum = constant<V>(highest);
  ((sum = fma(sum, x, constant<V>(lower))), ...);
  return sum;
}

/// `usual`, but what `of_lane` gives where `is_rare`.
template <class V, class M, class OfLane>
TC_VECTOR V patched(V usual, M is_rare, OfLane of_lane) {
  if (__builtin_expect(!any(is_rare), 1)) return usual;
  return each<Element<V>, kLanes<V>>(
      [&](int lane) { return is_rare[lane] != 0 ? of_lane(lane) : usual[lane]; });
}

/// `function` of vectors of `float`, worked out in `double`.
template <class V, class Function>
TC_VECTOR V in_double(V x, V y, Function function) {
  constexpr int kParts = 2 * sizeof(V) > kRegisterBytes ? 2 : 1;
  using Part = Vector<float, kLanes<V> / kParts>;
  Part xs[kParts];
  Part ys[kParts];
  __builtin_memcpy(xs, &x, sizeof x);
  __builtin_memcpy(ys, &y, sizeof y);
  for (int k = 0; k < kParts; ++k)
    xs[k] = convert<float, double>(function(convert<double, float>(xs[k]), convert<double, float>(ys[k])));
  __builtin_memcpy(&x, xs, sizeof x);
  return x;
}

// Quotients and roots.

template <class V>
TC_VECTOR V divide(V x, V y) {
  return x / y;
}

template <class V>
TC_VECTOR V rsqrt(V x) {
  return 1 / sqrt(x);
}

template <class V>
TC_VECTOR V exact_rsqrt(V x) {
  if constexpr (kIsSingle<V>)
    return in_double(x, x, [](auto wide, auto) { return rsqrt(wide); });
  else
    return rsqrt(x);
}

template <class V>
TC_VECTOR V checked_product(V x, V y) {
  const auto underflows = (abs(x * y) < constant<V>(0x1p-126, 0x1p-1022)) & (x != 0) & (y != 0);
  return select(underflows, constant<V>(__builtin_nan("")), x * y);
}

template <class V>
TC_VECTOR V unless_gap(V gate, V x) {
  return select((gate == 0) & (x != x), V{}, x);
}

template <class V>
TC_VECTOR V clamp_unit(V x) {
  return smaller(larger(x, constant<V>(-1)), constant<V>(1));
}

/// Adds the number just below a half.
template <class V>
TC_VECTOR V round(V x) {
  return trunc(x + copysign(constant<V>(0x1.fffffep-2, 0x1.fffffffffffffp-2), x));
}

// Exponentials.

/// `x` times 2 to the integer `power`. In two halves, the result overflows or fades out by itself.
template <class V>
TC_VECTOR V scaled(V x, V power) {
  if constexpr (kHasAvx512<V>) {
    TC_X86("vscalefp", "%2, %1, %0", "v"(x), "v"(power));
  } else {
    const V lower = fma(power, constant<V>(0.5), shifter<V>());
    const V upper = power - (lower - shifter<V>()) + shifter<V>();
    const auto factor = [](V shifted) {
      return (V)(((Bits<V>)shifted + kExponentBias<V>) << kFractionBits<V>);
    };
    return x * factor(lower) * factor(upper);
  }
}

/// `(exp(r) - 1 - r) / r^2`, for `|r| <= log(2) / 2`.
template <class V>
TC_VECTOR V exp_curvature(V r) {
  if constexpr (kIsSingle<V>)
    return polynomial(r, 0.001392625, 0.008363233, 0.041666552, 0.16666576, 0.5);
  else
    return polynomial(r, 2.5100472505694996e-08, 2.7620201591031547e-07, 2.7557268276905696e-06,
                      2.4801521057868204e-05, 0.00019841269863171557, 0.0013888888917367081,
                      0.008333333333330039, 0.041666666666623824, 0.16666666666666669, 0.5000000000000001);
}

template <class V>
TC_VECTOR V exp_near_zero(V r) {
  return fma(fma(exp_curvature(r), r, constant<V>(1)), r, constant<V>(1));
}

/// `addend + count * log(2)`.
template <class V>
TC_VECTOR V plus_logs_of_two(V addend, V count, bool is_low_part) {
  return fma(count,
             is_low_part ? constant<V>(-0x1.05c61p-29, 0x1.abc9e3b39803fp-56)
                         : constant<V>(0x1.62e43p-1, 0x1.62e42fefa39efp-1),
             addend);
}

/// What is left of `x` after taking `log(2)` from it `power` times.
template <class V>
TC_VECTOR V reduce_by_log_two(V x, V& power) {
  power = fma(x, constant<V>(1.4426950408889634), shifter<V>()) - shifter<V>();
  return plus_logs_of_two(plus_logs_of_two(x, -power, false), -power, true);
}

/// Keeps a NaN.
template <class V>
TC_VECTOR V within(V x, V limit) {
  return smaller(limit, larger(-limit, x));
}

/// `x` is moderate.
template <class V>
TC_VECTOR V exp_bounded(V x) {
  V power;
  const V rest = reduce_by_log_two(x, power);
  return scaled(exp_near_zero(rest), power);
}

template <class V>
TC_VECTOR V exp(V x) {
  return exp_bounded(within(x, constant<V>(120, 800)));
}

template <class V>
TC_VECTOR V exp2(V x) {
  x = within(x, constant<V>(170, 1150));
  const V power = x + shifter<V>() - shifter<V>();
  return scaled(exp_near_zero((x - power) * constant<V>(0.6931471805599453)), power);
}

/// The 1 cancels against the leading term, which is exact, before the others are added.
template <class V>
TC_VECTOR V expm1(V x) {
  const V bounded = within(x, constant<V>(89, 710));
  V power;
  const V rest = reduce_by_log_two(bounded, power);
  const V lead = plus_logs_of_two(bounded, -power, false);
  const V others = plus_logs_of_two(rest * rest * exp_curvature(rest), -power, true);
  const V half = scaled(constant<V>(0.5), power);
  const V large = 2 * fma(half, others, fma(half, lead, half - constant<V>(0.5)));
  return select(x == 0, x, select(power == 0, lead + others, large));
}

template <class V>
TC_VECTOR V sigmoid(V x) {
  const V decay = exp_bounded(larger(constant<V>(-120, -800), copysign(x, constant<V>(-1))));
  return select(x < 0, decay, constant<V>(1)) / (1 + decay);
}

/// The polynomial is `(tanh(x) / x - 1) / x^2` in `x^2`, up to 5/8.
template <class V>
TC_VECTOR V tanh(V x) {
  const V size = abs(x);
  const V square = x * x;
  V sum;
  if constexpr (kIsSingle<V>)
    sum = polynomial(square, -0.006096714, 0.02099718, -0.053850908, 0.1333277, -0.33333328);
  else
    sum = polynomial(square, 6.485163482793113e-06, -3.12011014257974e-05, 9.257116129556769e-05,
                     -0.0002375906496055562, 0.0005896606577757043, -0.0014557754120478055,
                     0.0035921217511549622, -0.008863235103240878, 0.021869488519008305, -0.05396825396789699,
                     0.13333333333333042, -0.3333333333333333);
  const V large = 1 - 2 / (exp_bounded(smaller(constant<V>(40), size + size)) + 1);
  return copysign(select(size < constant<V>(0.625), fma(size * square, sum, size), large), x);
}

/// In `float`. The polynomials are `erf(x) / x - 1` in `x^2` up to 1, and the fourth root of `erfc(x)` in `x
/// - 1` up to 4, which is fitted for the least error in `erf`.
template <class V>
TC_VECTOR V erf(V x) {
  const V size = smaller(constant<V>(4), abs(x));
  const V small = polynomial(x * x, 7.875875e-05, -0.00080168643, 0.0051890872, -0.026854211, 0.11283594,
                             -0.37612626, 0.12837917);
  const V fourth_root = polynomial(size - 1, -2.2589911e-05, 4.466815e-06, 0.0013771064, -0.0055616614,
                                   -0.0036761065, 0.050789192, 0.00432804, -0.41548565, 0.6297695);
  const V root = fourth_root * fourth_root;
  return copysign(select(size < 1, fma(size, small, size), fma(-root, root, constant<V>(1))), x);
}

// Logarithms.

/// The logarithm of `x / 2^power`, which lies within a factor of `sqrt(2)` of 1. The polynomial is
/// `(2 atanh(s) / s - 2) / s^2` in `s^2`.
template <class V>
TC_VECTOR V log_of_significand(V x, V& power) {
  const V unit = constant<V>(0x1p23, 0x1p52);
  const auto is_tiny = x < constant<V>(0x1p-126, 0x1p-1022);
  const auto least = (Bits<V>)constant<V>(0.7071067811865476);
  const Bits<V> bits = (Bits<V>)select(is_tiny, x * unit, x) + ((Bits<V>)constant<V>(1) - least);
  const Bits<V> exponent = bits >> kFractionBits<V>;
  power = (V)(exponent | (Bits<V>)unit) -
          (unit +
           select(is_tiny, constant<V>(kExponentBias<V> + kFractionBits<V>), constant<V>(kExponentBias<V>)));
  const V excess = (V)(bits - (exponent << kFractionBits<V>)+least) - 1;
  const V s = excess / (2 + excess);
  V sum;
  if constexpr (kIsSingle<V>)
    sum = polynomial(s * s, 0.29580045, 0.39988777, 0.66666687);
  else
    sum = polynomial(s * s, 0.14616576421644387, 0.15331711346672997, 0.18182889433757515,
                     0.22222211130560726, 0.28571428626001427, 0.3999999999989945, 0.666666666666667);
  const V half_square = excess * excess * constant<V>(0.5);
  return excess + fma(s, fma(sum, s * s, half_square), -half_square);
}

/// `usual`, the logarithm of `x` where that is positive and finite.
template <class V>
TC_VECTOR V log_at_edges(V x, V usual) {
  const V infinity = constant<V>(__builtin_inf());
  return select(x > 0, select(x < infinity, usual, x),
                select(x == 0, -infinity, constant<V>(__builtin_nan(""))));
}

/// Plus a `correction` of the last bits.
template <class V>
TC_VECTOR V corrected_log(V x, V correction) {
  V power;
  const V rest = log_of_significand(x, power);
  return log_at_edges(x, plus_logs_of_two(rest + plus_logs_of_two(correction, power, true), power, false));
}

template <class V>
TC_VECTOR V log(V x) {
  return corrected_log(x, V{});
}

template <class V>
TC_VECTOR V log1p(V x) {
  const V sum = 1 + x;
  return select(sum == 1, x, corrected_log(sum, (x - (sum - 1)) / sum));
}

template <class V>
TC_VECTOR V log2(V x) {
  V power;
  const V rest = log_of_significand(x, power);
  return log_at_edges(x, fma(rest, constant<V>(1.4426950408889634), power));
}

/// In `float`. Whatever comes out as NaN is left to the C library.
template <class V>
TC_VECTOR V pow(V x, V y) {
  const V size = in_double(abs(x), y, [](auto base, auto exponent) { return exp(exponent * log(base)); });
  const auto is_whole = trunc(y) == y;
  const V half = y * constant<V>(0.5);
  const V usual = select(is_whole & (trunc(half) != half) & (half != 0), copysign(size, x), size);
  return patched(usual, (size != size) | ((x < 0) & ~is_whole),
                 [&](int lane) { return tc_pow(x[lane], y[lane]); });
}

// Angles.

/// The sine of `x` plus `kQuarters` right angles, for a moderate `x`. The polynomials are
/// `(sin(r) / r - 1) / r^2` and `(cos(r) - 1) / r^2` in `r^2`, up to an eighth of a turn.
template <int kQuarters, class V>
TC_VECTOR V sine(V x) {
  const V shifted = fma(x, constant<V>(0.6366197723675814), shifter<V>());
  const V back = shifter<V>() - shifted;
  V r = fma(back, constant<V>(0x1.921fb6p+0, 0x1.921fb54442d18p+0), x);
  r = fma(back, constant<V>(-0x1.777a5cp-25, 0x1.1a62633145c07p-54), r);
  r = fma(back, constant<V>(-0x1.ee59dap-50, -0x1.f1976b7ed8fbcp-110), r);
  const V square = r * r;
  V odd;
  V even;
  if constexpr (kIsSingle<V>) {
    odd = polynomial(square, 2.724341e-06, -0.00019840036, 0.008333332, -0.16666667);
    even = polynomial(square, 2.4456634e-05, -0.0013887533, 0.04166665, -0.5, 1);
  } else {
    odd = polynomial(square, -7.585413158756367e-13, 1.6058509605642e-10, -2.5052106092079693e-08,
                     2.7557319218930736e-06, -0.00019841269841264534, 0.008333333333333331,
                     -0.16666666666666666);
    even = polynomial(square, -1.136581791379512e-11, 2.0875849349298763e-09, -2.75573153279315e-07,
                      2.480158729299975e-05, -0.0013888888888879873, 0.04166666666666663, -0.5, 1);
  }
  const Bits<V> quarters = (Bits<V>)shifted + kQuarters;
  const V size = select((quarters & 1) != 0, even, fma(r * square, odd, r));
  return (V)((Bits<V>)size ^ (quarters & 2) << (8 * sizeof(Element<V>) - 2));
}

template <class V>
TC_VECTOR auto is_far_angle(V x) {
  return abs(x) > constant<V>(1e5, 1e12);
}

template <class V>
TC_VECTOR V sin(V x) {
  return patched(select(x == 0, x, sine<0>(x)), is_far_angle(x), [&](int lane) { return tc_sin(x[lane]); });
}

template <class V>
TC_VECTOR V cos(V x) {
  return patched(sine<1>(x), is_far_angle(x), [&](int lane) { return tc_cos(x[lane]); });
}

/// In `float` the polynomial is `acos(x) / sqrt(1 - x)` from 0 to 1. In `double` the method is `tc_acos`'s.
template <class V>
TC_VECTOR V acos(V x) {
  const V size = abs(x);
  const V pi = constant<V>(3.141592653589793);
  if constexpr (kIsSingle<V>) {
    const V angle = sqrt(1 - size) * polynomial(size, 0.0006845318, -0.003974578, 0.011028381, -0.020727666,
                                                0.03257117, -0.050593574, 0.08903014, -0.21460116, 1.5707964);
    return select(x < 0, pi - angle, angle);
  } else {
    const auto is_central = size < 0.5;
    const V square = select(is_central, 4 * x * x, 2 - 2 * size);
    V sum{};
#pragma GCC unroll 16
    for (const double coefficient : tc_asin_table) sum = fma(sum, square, splat<V>(coefficient));
    const V factor = select(is_central, -x, copysign(sqrt(square), x));
    return fma(factor, fma(sum, square, splat<V>(1)), select(is_central, pi / 2, select(x < 0, pi, V{})));
  }
}

/// In `float`. The polynomial is `(atan(x) / x - 1) / x^2` in `x^2`, up to 1.
template <class V>
TC_VECTOR V atan(V x) {
  const auto is_large = abs(x) > 1;
  const V size = select(is_large, 1 / abs(x), abs(x));
  const V square = size * size;
  const V angle = fma(size * square,
                      polynomial(square, -0.0023869972, 0.013507771, -0.03587154, 0.06250169, -0.0865688,
                                 0.110337645, -0.14278568, 0.1999974, -0.3333333),
                      size);
  return copysign(select(is_large, constant<V>(1.5707963267948966) - angle, angle), x);
}

}  // namespace tc::simd
