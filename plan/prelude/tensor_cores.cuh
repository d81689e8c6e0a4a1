// Products of small matrices that a warp holds together.

/// Two values that `Narrow` holds exactly, as one word of a factor.
template <class Narrow>
TC_INLINE unsigned tc_pack(float low, float high) {
#if __CUDA_ARCH__ >= 800
  unsigned word;
  if constexpr (tc_is_same<Narrow, tc_half>) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  }
  return word;
#else
  return tc_convert<Narrow>(low).bits | static_cast<unsigned>(tc_convert<Narrow>(high).bits) << 16;
#endif
}
TC_INLINE unsigned tc_pack_half(float low, float high) { return tc_pack<tc_half>(low, high); }
TC_INLINE unsigned tc_pack_bfloat16(float low, float high) { return tc_pack<tc_bfloat16>(low, high); }

/// Takes the `bfloat16` nearest to each of two values out of it, and gives both as one word.
TC_INLINE unsigned tc_take_limbs(float& low, float& high) {
  const unsigned word = tc_pack_bfloat16(low, high);
  low -= tc_float(word << 16);
  high -= tc_float(word & 0xFFFF0000);
  return word;
}

/// Loads four matrices of 8 x 8 elements, one to each word. Lane `8 * m + r` points to row `r` of matrix `m`.
/// Lane `4 * g + t` gets elements `2 * t` and `2 * t + 1` of row `g`, or of column `g` if `kTransposes`.
template <int kTransposes, class Element>
TC_INLINE void tc_load_matrices(unsigned* words, const Element* row) {
#ifdef __CUDA_ARCH__
#define TC_LOAD_MATRICES(kind)                                                            \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" kind ".shared.b16 {%0, %1, %2, %3}, [%4];" \
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])           \
               : "r"(tc_shared_address(row))                                              \
               : "memory")
  if constexpr (kTransposes) {
    TC_LOAD_MATRICES(".trans");
  } else {
    TC_LOAD_MATRICES("");
  }
#else
  const unsigned long long* rows = tc_host_exchange(~0U, reinterpret_cast<unsigned long long>(row));
  const unsigned group = threadIdx.x % 32 / 4;
  for (int m = 0; m < 4; ++m) {
    const auto bits = [&](unsigned k) -> unsigned {
      return reinterpret_cast<const unsigned short*>(
          rows[8 * m + (kTransposes ? k : group)])[kTransposes ? group : k];
    };
    words[m] = bits(threadIdx.x % 4 * 2) | bits(threadIdx.x % 4 * 2 + 1) << 16;
  }
#endif
}

#ifndef __CUDA_ARCH__
template <class Element, class Word>
TC_INLINE auto tc_host_word_product(Word a, Word b) {
  if constexpr (tc_is_narrow_real<Element>) {
    const auto part = [](Word word) { return tc_widen(Element{static_cast<unsigned short>(word)}); };
    return part(a) * part(b) + part(a >> 16) * part(b >> 16);
  } else if constexpr (tc_is_same<Element, float>) {
    const auto taken = [](float word) { return tc_float(tc_bit_cast<unsigned>(word) & 0xFFFFE000); };
    return taken(a) * taken(b);
  } else {
    return a * b;
  }
}

/// Fills `words` with the pairs that the lanes from `first_lane` on give.
template <class Word, int N>
TC_INLINE void tc_host_gather(Word (&words)[N], Word first, Word second, unsigned first_lane) {
  constexpr int kAtOnce = 8 / sizeof(Word);
  const Word own[] = {first, second};
  for (int part = 0; part < 2; part += kAtOnce) {
    const unsigned long long* all = tc_host_exchange(~0U, tc_host_load<unsigned long long>(own + part));
    for (int k = 0; k < N / 2; ++k) __builtin_memcpy(words + 2 * k + part, all + first_lane + k, 8);
  }
}
#endif

/// Adds the product of 16 x 8 and 8 x 8 words to 16 x 8 totals. Lane `4 * g + t` gives words `2 * t` and
/// `2 * t + 1` of rows `g` and `g + 8` and of column `g`. It holds those rows' totals in columns `2 * t` and
/// `2 * t + 1`. A word is a pair of 16-bit elements, whose totals are `float`, or else one element, with
/// totals of its type. Of a `float` they take the first 11 digits.
template <class Element, class Total, class Word>
TC_INLINE void tc_multiply_tiles(Total& c00, Total& c01, Total& c10, Total& c11, Word a00, Word a01, Word a10,
                                 Word a11, Word b0, Word b1) {
#ifdef __CUDA_ARCH__
#define TC_MMA(kind, total, word, Wide)                                                           \
  asm("mma.sync.aligned." kind " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : total(c00), total(c01), total(c10), total(c11)                                            \
      : word(Wide(a00)), word(Wide(a10)), word(Wide(a01)), word(Wide(a11)), word(Wide(b0)), word(Wide(b1)))
  if constexpr (tc_is_same<Element, tc_half> && __CUDA_ARCH__ < 800) {
    for (int k = 0; k < 2; ++k) {
      asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, "
          "%3};"
          : "+f"(c00), "+f"(c01), "+f"(c10), "+f"(c11)
          : "r"(k == 0 ? a00 : a01), "r"(k == 0 ? a10 : a11), "r"(k == 0 ? b0 : b1));
    }
  } else if constexpr (tc_is_same<Element, tc_half>) {
    TC_MMA("m16n8k16.row.col.f32.f16.f16.f32", "+f", "r", unsigned);
  } else if constexpr (tc_is_same<Element, tc_bfloat16>) {
    TC_MMA("m16n8k16.row.col.f32.bf16.bf16.f32", "+f", "r", unsigned);
  } else if constexpr (tc_is_same<Element, float>) {
    TC_MMA("m16n8k8.row.col.f32.tf32.tf32.f32", "+f", "r", tc_bit_cast<unsigned>);
  } else {
    TC_MMA("m16n8k8.row.col.f64.f64.f64.f64", "+d", "d", double);
  }
#else
  const unsigned lane = threadIdx.x % 32;
  Word upper[8], lower[8], columns[16];
  tc_host_gather(upper, a00, a01, lane / 4 * 4);
  tc_host_gather(lower, a10, a11, lane / 4 * 4);
  tc_host_gather(columns, b0, b1, lane % 4 * 8);
  for (int k = 0; k < 8; ++k) {
    c00 += tc_host_word_product<Element>(upper[k], columns[k]);
    c01 += tc_host_word_product<Element>(upper[k], columns[8 + k]);
    c10 += tc_host_word_product<Element>(lower[k], columns[k]);
    c11 += tc_host_word_product<Element>(lower[k], columns[8 + k]);
  }
#endif
}

/// The same for totals and words in arrays, in the order of `tc_load_matrices`.
template <class Element>
TC_INLINE void tc_multiply_fragments(float* totals, const unsigned* left, const unsigned* right) {
  tc_multiply_tiles<Element>(totals[0], totals[1], totals[2], totals[3], left[0], left[2], left[1], left[3],
                             right[0], right[1]);
}
