// The vectors that kernels of the `cpu` device compute with. Follows the prelude of the GPU's kernels.
//
// They are the vector types of GCC and Clang, so all of this compiles for any processor. An instruction that
// C++ cannot spell is written in assembly for x86, where the headers of intrinsics would double the time to
// compile a small kernel.
#ifdef __aarch64__
#include <arm_neon.h>
#endif

#ifdef __x86_64__
#define TC_ASM asm
#else
#define TC_ASM(...)
#endif
#define TC_VECTOR static inline __attribute__((always_inline))

namespace tc::simd {

#if defined(__AVX512F__)
constexpr int kRegisterBytes = 64;
#elif defined(__AVX2__)
constexpr int kRegisterBytes = 32;
#else
constexpr int kRegisterBytes = 16;
#endif

// Types.

template <bool kIsFirst, class First, class Second>
struct Choice {
  using Type = First;
};
template <class First, class Second>
struct Choice<false, First, Second> {
  using Type = Second;
};
template <bool kIsFirst, class First, class Second>
using Either = typename Choice<kIsFirst, First, Second>::Type;

template <int kBytes>
using Signed =
    Either<kBytes == 1, signed char, Either<kBytes == 2, short, Either<kBytes == 4, int, long long>>>;
template <int kBytes>
using Unsigned =
    Either<kBytes == 1, unsigned char,
           Either<kBytes == 2, unsigned short, Either<kBytes == 4, unsigned, unsigned long long>>>;

template <class T>
constexpr bool kOnlyStores = __is_class(T);
/// A lane holds such a type as its bits.
template <class T>
using Raw = Either<kOnlyStores<T>, Unsigned<sizeof(T)>, T>;

template <class T, int N>
struct Lanes {
  typedef T Type __attribute__((vector_size(N * sizeof(T))));
  struct __attribute__((packed, may_alias)) Unaligned {
    Type vector;
  };
};
template <class T, int N>
using Vector = typename Lanes<Raw<T>, N>::Type;

template <class T>
T unqualified(T);
template <class V>
using Element = decltype(unqualified(V{}[0]));
template <class V>
constexpr int kLanes = sizeof(V) / sizeof(Element<V>);
template <class V>
constexpr bool kIsSingle = sizeof(Element<V>) == 4;
/// All bits of a lane are set where a condition holds.
template <class V>
using Mask = Vector<Signed<sizeof(Element<V>)>, kLanes<V>>;
template <class V>
using Bits = Vector<Unsigned<sizeof(Element<V>)>, kLanes<V>>;

/// Whether an instruction of AVX-512, or of AVX2 at least, takes a `V` whole.
template <class V>
constexpr bool kHasAvx = kRegisterBytes > 16 && sizeof(V) >= 16 && sizeof(V) <= kRegisterBytes;
template <class V>
constexpr bool kHasAvx512 = kRegisterBytes == 64 && kHasAvx<V>;

template <int... kEach>
struct Numbers {};
template <int N, int... kEach>
struct Counter : Counter<N - 1, N - 1, kEach...> {};
template <int... kEach>
struct Counter<0, kEach...> {
  using Type = Numbers<kEach...>;
};
template <int N>
using NumbersBelow = typename Counter<N>::Type;

// Making vectors.

template <class V>
TC_VECTOR V splat(Element<V> value) {
  return value - V{};
}

template <class T, int N>
TC_VECTOR Vector<T, N> spread(T value) {
  if constexpr (kOnlyStores<T>)
    return splat<Vector<T, N>>(tc_bit_cast<Raw<T>>(value));
  else
    return splat<Vector<T, N>>(value);
}

template <class V, int... kEach>
TC_VECTOR V count_up(Numbers<kEach...>) {
  return V{kEach...};
}

/// `first + lane * stride`, which may wrap.
template <class V>
TC_VECTOR V ramp(Element<V> first, long long stride) {
  using U = Element<Bits<V>>;
  return (V)(U(first) + count_up<Bits<V>>(NumbersBelow<kLanes<V>>()) * U(stride));
}

template <class T, class V>
TC_VECTOR T lane_of(V vector, int lane) {
  if constexpr (kOnlyStores<T>)
    return tc_bit_cast<T>(Raw<T>(vector[lane]));
  else
    return vector[lane];
}

/// For whatever has no instruction. The compiler may yet find some.
template <class T, int N, class OfLane>
TC_VECTOR Vector<T, N> each(OfLane of_lane) {
  T values[N];
  for (int lane = 0; lane < N; ++lane) values[lane] = of_lane(lane);
  Vector<T, N> vector;
  __builtin_memcpy(&vector, values, sizeof vector);
  return vector;
}

// Moving lanes.

/// Lane `l` is lane `kFirst + l / 2 * kPairStep + l % 2 * kOddStep` of both vectors in a row, with the bits
/// `kFlipped` of that number flipped, and `kUpperShift` further on if `l` lies in the upper half.
template <int kFirst, int kPairStep, int kOddStep, int kFlipped = 0, int kUpperShift = 0, class V,
          int... kEach>
TC_VECTOR V pick(V low, V high, Numbers<kEach...>) {
#define TC_PLACE \
  (((kFirst + kEach / 2 * kPairStep + kEach % 2 * kOddStep) ^ kFlipped) + 2 * kEach / kLanes<V> * kUpperShift)
#ifdef __clang__
  return __builtin_shufflevector(low, high, TC_PLACE...);
#else
  return __builtin_shuffle(low, high, Mask<V>{TC_PLACE...});
#endif
#undef TC_PLACE
}

template <int kFlipped, class V>
TC_VECTOR V shuffle_xor(V vector) {
  return pick<0, 2, 1, kFlipped>(vector, vector, NumbersBelow<kLanes<V>>());
}

template <int kHalf, class V>
TC_VECTOR V interleave(V first, V second) {
  return pick<kHalf * kLanes<V> / 2, 1, kLanes<V>>(first, second, NumbersBelow<kLanes<V>>());
}

// Conditions.

template <class V, class M>
TC_VECTOR Mask<V> mask_for(M mask) {
  return __builtin_convertvector(mask, Mask<V>);
}

template <class V, class M>
TC_VECTOR V select(M mask, V chosen, V otherwise) {
  return mask_for<V>(mask) != 0 ? chosen : otherwise;
}

/// For a mask register of AVX-512.
template <class M>
TC_VECTOR unsigned short bits_of(M mask) {
  unsigned short bits;
  if constexpr (kIsSingle<M>)
    TC_ASM("vpmovd2m %1, %0" : "=k"(bits) : "v"(mask));
  else
    TC_ASM("vpmovq2m %1, %0" : "=k"(bits) : "v"(mask));
  return bits;
}

template <class M>
TC_VECTOR bool any(M mask) {
  if constexpr (kHasAvx512<M>) {
    return bits_of(mask) != 0;
  } else if constexpr (kHasAvx<M>) {
    unsigned bits;
    TC_ASM("vpmovmskb %1, %0" : "=r"(bits) : "x"(mask));
    return bits != 0;
  } else {
    Element<M> bits = 0;
    for (int lane = 0; lane < kLanes<M>; ++lane) bits |= mask[lane];
    return bits != 0;
  }
}

// Memory. A lane whose condition fails touches none, and loads 0.

#ifdef __SANITIZE_ADDRESS__
template <class V>
constexpr bool kHasMaskedAccess = false;  // The sanitizer does not look into assembly.
#else
template <class V>
constexpr bool kHasMaskedAccess = kHasAvx512<V> || (kHasAvx<V> && sizeof(Element<V>) >= 4);
#endif

template <int N, class T>
TC_VECTOR auto& vector_at(const T* address) {
  return *(typename Lanes<Raw<T>, N>::Unaligned*)address;
}

template <class T, class Offsets, int... kEach>
TC_VECTOR Vector<T, kLanes<Offsets>> gather(const T* base, Offsets offsets, Numbers<kEach...>) {
  return Vector<T, kLanes<Offsets>>{((const Raw<T>*)base)[offsets[kEach]]...};
}
template <class T, class Offsets>
TC_VECTOR auto gather(const T* base, Offsets offsets) {
  return gather(base, offsets, NumbersBelow<kLanes<Offsets>>());
}

template <class T, class Offsets, class M>
TC_VECTOR auto gather_where(const T* base, Offsets offsets, M mask) {
  using V = Vector<T, kLanes<M>>;
  if constexpr (kHasMaskedAccess<V> && kHasAvx512<V> && kHasAvx512<Offsets> && sizeof(T) >= 4) {
    V vector{};
    unsigned short bits = bits_of(mask);
#define TC_GATHER(SUFFIX)                           \
  TC_ASM("vpgather" SUFFIX " (%2,%3,%c4), %0%{%1%}" \
         : "+&v"(vector), "+Yk"(bits)               \
         : "r"(base), "v"(offsets), "i"(sizeof(T))  \
         : "memory")
    if constexpr (kIsSingle<Offsets> && kIsSingle<V>) TC_GATHER("dd");
    if constexpr (kIsSingle<Offsets> && !kIsSingle<V>) TC_GATHER("dq");
    if constexpr (!kIsSingle<Offsets> && kIsSingle<V>) TC_GATHER("qd");
    if constexpr (!kIsSingle<Offsets> && !kIsSingle<V>) TC_GATHER("qq");
#undef TC_GATHER
    return vector;
  } else {
    return each<T, kLanes<M>>([&](int lane) { return mask[lane] != 0 ? base[offsets[lane]] : T{}; });
  }
}

template <int N, long long kStride, class T, int... kEach>
TC_VECTOR Vector<T, N> load_apart(const T* first, Numbers<kEach...>) {
  return Vector<T, N>{((const Raw<T>*)first)[kEach * kStride]...};
}

template <int N, long long kStride, class T>
TC_VECTOR Vector<T, N> load(const T* first) {
  using V = Vector<T, N>;
  if constexpr (kStride == 1)
    return vector_at<N>(first).vector;
  else if constexpr (kStride == -1)
    return shuffle_xor<N - 1, V>(vector_at<N>(first - (N - 1)).vector);
  else if constexpr (kStride == 2)
    return pick<0, 4, 2, 0, 1, V>(vector_at<N>(first).vector, vector_at<N>(first + N - 1).vector,
                                  NumbersBelow<N>());
  else
    return load_apart<N, kStride>(first, NumbersBelow<N>());
}

template <int N, long long kStride, class T, class M>
TC_VECTOR Vector<T, N> load_where(const T* first, M mask) {
  using V = Vector<T, N>;
  if constexpr (kStride == -1) {
    return shuffle_xor<N - 1>(load_where<N, 1>(first - (N - 1), shuffle_xor<N - 1>(mask)));
  } else if constexpr (kStride == 2 && kHasMaskedAccess<V>) {
    return pick<0, 4, 2>(load_where<N, 1>(first, interleave<0>(mask, M{})),
                         load_where<N, 1>(first + N, interleave<1>(mask, M{})), NumbersBelow<N>());
  } else if constexpr (kStride != 1 || !kHasMaskedAccess<V>) {
    if (!any(~mask)) return load<N, kStride>(first);
    return each<T, N>([&](int lane) { return mask[lane] != 0 ? first[lane * kStride] : T{}; });
  } else {
    V vector;
    if constexpr (kHasAvx512<V>) {
      TC_ASM("vmovdqu%c3 %1, %0%{%2%}%{z%}"
             : "=v"(vector)
             : "m"(vector_at<N>(first)), "Yk"(bits_of(mask)), "i"(8 * sizeof(T)));
    } else {
      TC_ASM("vmaskmovps %1, %2, %0" : "=x"(vector) : "m"(vector_at<N>(first)), "x"(mask_for<V>(mask)));
    }
    return vector;
  }
}

template <class T, class Offsets, class V, class M>
TC_VECTOR void scatter_where(T* base, Offsets offsets, V vector, M mask) {
  for (int lane = 0; lane < kLanes<V>; ++lane) {
    if (mask[lane] != 0) base[offsets[lane]] = lane_of<T>(vector, lane);
  }
}

template <long long kStride, class T, class V>
TC_VECTOR void store(T* first, V vector) {
  if constexpr (kStride == 1) {
    vector_at<kLanes<V>>(first).vector = vector;
  } else {
    for (int lane = 0; lane < kLanes<V>; ++lane) first[lane * kStride] = lane_of<T>(vector, lane);
  }
}

/// Stores past the caches if that fills a whole line of them. Other threads see it after `end_streaming`.
template <class T, class V>
TC_VECTOR void stream(T* first, V vector) {
  if constexpr (kHasMaskedAccess<V> && sizeof(V) == 64) {
    if ((unsigned long long)first % sizeof(V) == 0) {
      TC_ASM("vmovntps %1, %0" : "=m"(vector_at<kLanes<V>>(first)) : "v"(vector));
      return;
    }
  }
  store<1>(first, vector);
}

TC_VECTOR void end_streaming() { TC_ASM("sfence" ::: "memory"); }

template <long long kStride, class T, class V, class M>
TC_VECTOR void store_where(T* first, V vector, M mask) {
  if constexpr (kStride != 1 || !kHasMaskedAccess<V>) {
    for (int lane = 0; lane < kLanes<V>; ++lane) {
      if (mask[lane] != 0) first[lane * kStride] = lane_of<T>(vector, lane);
    }
  } else if constexpr (kHasAvx512<V>) {
    TC_ASM("vmovdqu%c3 %1, %0%{%2%}"
           : "+m"(vector_at<kLanes<V>>(first))
           : "v"(vector), "Yk"(bits_of(mask)), "i"(8 * sizeof(T)));
  } else {
    TC_ASM("vmaskmovps %1, %2, %0" : "+m"(vector_at<kLanes<V>>(first)) : "x"(vector), "x"(mask_for<V>(mask)));
  }
}

// Casts.

/// As `tc_convert`, between types other than `bool`.
template <class To, class From, class V>
TC_VECTOR Vector<To, kLanes<V>> convert(V x) {
  constexpr int N = kLanes<V>;
  using Result = Vector<To, N>;
  using Floats = Vector<float, N>;
  using Words = Vector<unsigned, N>;
  constexpr bool kAreNumbers = !kOnlyStores<To> && !kOnlyStores<From>;
  constexpr bool kHasHalves = kHasAvx<Floats> && N >= 8;
  if constexpr (tc_is_same<To, From>) {
    return x;
  } else if constexpr (kAreNumbers && sizeof(From) == 1 && sizeof(To) > 2) {
    return convert<To, short>(__builtin_convertvector(x, Vector<short, N>));  // GCC 12 only doubles a width.
  } else if constexpr (kAreNumbers && sizeof(From) == 2 && tc_is_real<To>) {
    return convert<To, int>(__builtin_convertvector(x, Vector<int, N>));
  } else if constexpr (kAreNumbers && (tc_is_real<To> || !tc_is_real<From>)) {
    return __builtin_convertvector(x, Result);
  } else if constexpr (tc_is_real<From> && tc_is_same<To, int>) {
    const Result inside =
        __builtin_convertvector(select((x >= From(-0x1p31)) & (x < From(0x1p31)), x, V{}), Result);
    return select(x >= From(0x1p31), splat<Result>(0x7FFFFFFF),
                  select(x < From(-0x1p31), splat<Result>(~0x7FFFFFFF), inside));
  } else if constexpr (tc_is_same<From, tc_float8_e5m2>) {
    return convert<To, tc_half>(convert<unsigned short, unsigned char>(x) << 8);
  } else if constexpr (tc_is_same<From, tc_float8_e4m3>) {
    const auto bits = convert<unsigned short, unsigned char>(x);
    const auto halves = (bits & 0x7F) == 0x7F ? bits | 0x7FFF : (bits & 0x80) << 8 | (bits & 0x7F) << 7;
    return convert<To, float>(256 * convert<float, tc_half>(halves));
  } else if constexpr (tc_is_same<From, tc_bfloat16>) {
    return convert<To, float>((Floats)(__builtin_convertvector(x, Words) << 16));
  } else if constexpr (tc_is_same<From, float> && tc_is_same<To, tc_bfloat16>) {
    const Words nearest = ((Words)x + 0x7FFF + ((Words)x >> 16 & 1)) >> 16;
    return __builtin_convertvector(select(x != x, splat<Words>(0x7FFF), nearest), Result);
  } else if constexpr (tc_is_same<From, tc_half> && kHasHalves) {
    Floats wide;
    TC_ASM("vcvtph2ps %1, %0" : "=v"(wide) : "v"(x));
    return convert<To, float>(wide);
  } else if constexpr (tc_is_same<From, float> && tc_is_same<To, tc_half> && kHasHalves) {
    Result narrow;
    TC_ASM("vcvtps2ph $0, %1, %0" : "=v"(narrow) : "v"(x));
    return narrow;
  } else if constexpr (tc_is_same<From, tc_half>) {
    // Scaling puts the exponent right, and makes a subnormal number normal.
    const Words bits = __builtin_convertvector(x, Words);
    const Words size = (bits & 0x7FFF) << 13;
    const Words wide = select((bits & 0x7C00) == 0x7C00, size | 0x7F800000, (Words)((Floats)size * 0x1p112F));
    return convert<To, float>((Floats)(wide | (bits & 0x8000) << 16));
  } else {
    return each<To, N>([&](int lane) { return tc_convert<To>(lane_of<From>(x, lane)); });
  }
}

// Arithmetic that one instruction does exactly.

/// `INSTRUCTION` is followed by `s` or `d`, for the type of `x`, and then by `OPERANDS`.
#define TC_X86(INSTRUCTION, OPERANDS, ...)                          \
  V result;                                                         \
  if constexpr (kIsSingle<V>)                                       \
    TC_ASM(INSTRUCTION "s " OPERANDS : "=v"(result) : __VA_ARGS__); \
  else                                                              \
    TC_ASM(INSTRUCTION "d " OPERANDS : "=v"(result) : __VA_ARGS__); \
  return result

template <class V>
TC_VECTOR V fma(V a, V b, V c) {
#if __has_builtin(__builtin_elementwise_fma)
  return __builtin_elementwise_fma(a, b, c);
#else
#ifdef __AVX512F__
  constexpr int kUsualRounding = 4;
  if constexpr (sizeof(V) == 64 && kIsSingle<V>)
    return __builtin_ia32_vfmaddps512_mask(a, b, c, -1, kUsualRounding);
  if constexpr (sizeof(V) == 64 && !kIsSingle<V>)
    return __builtin_ia32_vfmaddpd512_mask(a, b, c, -1, kUsualRounding);
#endif
#ifdef __FMA__
  if constexpr (sizeof(V) == 32 && kIsSingle<V>) return __builtin_ia32_vfmaddps256(a, b, c);
  if constexpr (sizeof(V) == 32 && !kIsSingle<V>) return __builtin_ia32_vfmaddpd256(a, b, c);
  if constexpr (sizeof(V) == 16 && kIsSingle<V>) return __builtin_ia32_vfmaddps(a, b, c);
  if constexpr (sizeof(V) == 16 && !kIsSingle<V>) return __builtin_ia32_vfmaddpd(a, b, c);
#endif
#ifdef __aarch64__
  if constexpr (sizeof(V) == 16 && kIsSingle<V>)
    return (V)vfmaq_f32((float32x4_t)c, (float32x4_t)a, (float32x4_t)b);
  if constexpr (sizeof(V) == 16 && !kIsSingle<V>)
    return (V)vfmaq_f64((float64x2_t)c, (float64x2_t)a, (float64x2_t)b);
#endif
  return each<Element<V>, kLanes<V>>([&](int lane) { return tc_fma(a[lane], b[lane], c[lane]); });
#endif
}

/// Of values that a `bfloat16` holds exactly.
template <class V>
TC_VECTOR Bits<V> pack_bfloat16(V low, V high) {
  return (Bits<V>)low >> 16 | (Bits<V>)high;
}

/// Adds the products of the two `bfloat16` in each word, and takes subnormal numbers for 0. Only for a
/// processor that has the instruction.
template <class V, class Words>
TC_VECTOR V add_word_products(V total, Words a, Words b) {
  TC_ASM("vdpbf16ps %2, %1, %0" : "+v"(total) : "v"(a), "v"(b));
  return total;
}

template <class V>
TC_VECTOR V sqrt(V x) {
#ifdef __aarch64__
  if constexpr (sizeof(V) == 16 && kIsSingle<V>) return (V)vsqrtq_f32((float32x4_t)x);
  if constexpr (sizeof(V) == 16 && !kIsSingle<V>) return (V)vsqrtq_f64((float64x2_t)x);
#endif

  if constexpr (kHasAvx<V>) {
    TC_X86("vsqrtp", "%1, %0", "v"(x));
  } else {
    return each<Element<V>, kLanes<V>>([&](int lane) { return tc_exact_sqrt(x[lane]); });
  }
}

/// `y` where either is NaN.
template <class V>
TC_VECTOR V larger(V x, V y) {
  if constexpr (kHasAvx<V> && tc_is_real<Element<V>>) {
    TC_X86("vmaxp", "%2, %1, %0", "v"(x), "v"(y));
  } else {
    return x > y ? x : y;
  }
}

template <class V>
TC_VECTOR V smaller(V x, V y) {
  if constexpr (kHasAvx<V> && tc_is_real<Element<V>>) {
    TC_X86("vminp", "%2, %1, %0", "v"(x), "v"(y));
  } else {
    return x < y ? x : y;
  }
}

template <class V>
TC_VECTOR V max(V x, V y) {
  return x != x ? y : larger(y, x);
}
template <class V>
TC_VECTOR V min(V x, V y) {
  return x != x ? y : smaller(y, x);
}

/// These two keep a NaN.
template <class V>
TC_VECTOR V maximum(V x, V y) {
  return y != y ? y : larger(y, x);
}
template <class V>
TC_VECTOR V minimum(V x, V y) {
  return y != y ? y : smaller(y, x);
}

/// Of 64-bit numbers below 2^32. GCC 12 would multiply by a constant with a long chain of shifts.
template <class V>
TC_VECTOR V multiply_words(V x, V y) {
  if constexpr (kHasAvx<V>) {
    TC_ASM("vpmuludq %2, %1, %0" : "=v"(x) : "v"(x), "v"(y));
    return x;
  } else {
    return x * y;
  }
}

template <class V>
TC_VECTOR V shift_left(V x, V count) {
  constexpr int kLastBit = 8 * sizeof(Element<V>) - 1;
  return (Bits<V>)count <= kLastBit ? (V)((Bits<V>)x << (Bits<V>)(count & kLastBit)) : V{};
}

template <class V>
TC_VECTOR V shift_right(V x, V count) {
  constexpr int kLastBit = 8 * sizeof(Element<V>) - 1;
  return (Bits<V>)count <= kLastBit ? x >> (count & kLastBit) : x >> kLastBit >> 1;
}

/// `kMode` is x86's: to nearest, down, up, or toward zero.
template <int kMode, class V, class OfNumber>
TC_VECTOR V to_integer(V x, OfNumber of_number) {
  if constexpr (kHasAvx512<V>) {
    TC_X86("vrndscalep", "%2, %1, %0", "v"(x), "i"(kMode));
  } else if constexpr (kHasAvx<V>) {
    TC_X86("vroundp", "%2, %1, %0", "v"(x), "i"(kMode));
  } else {
    return each<Element<V>, kLanes<V>>([&](int lane) { return of_number(x[lane]); });
  }
}

#define TC_ROUNDING(name, mode)                                                \
  template <class V>                                                           \
  TC_VECTOR V name(V x) {                                                      \
    return to_integer<mode>(x, [](auto number) { return tc_##name(number); }); \
  }
TC_ROUNDING(rint, 0)
TC_ROUNDING(floor, 1)
TC_ROUNDING(ceil, 2)
TC_ROUNDING(trunc, 3)

template <class V>
TC_VECTOR V copysign(V size, V sign) {
  const auto sign_bit = (Bits<V>)splat<V>(-0.0F);
  return (V)(((Bits<V>)size & ~sign_bit) | ((Bits<V>)sign & sign_bit));
}

template <class V>
TC_VECTOR V abs(V x) {
  if constexpr (tc_is_real<Element<V>>)
    return copysign(x, V{});
  else
    return x < 0 ? (V) - (Bits<V>)x : x;
}

}  // namespace tc::simd
