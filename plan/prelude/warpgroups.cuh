// The products that four warps start together on sm_90. All here are templates, as in barriers.cuh.

template <int kRegisters>
TC_INLINE void tc_release_registers() {
#ifdef __CUDA_ARCH__
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kRegisters));
#endif
}

template <int kRegisters>
TC_INLINE void tc_claim_registers() {
#ifdef __CUDA_ARCH__
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
#endif
}

// The tensor cores and the copy engine reach shared memory by another path than threads do.
template <int = 0>
TC_INLINE void tc_show_to_engines() {
#ifdef __CUDA_ARCH__
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
}

// A matrix descriptor for panels whose rows, and so their swizzle, have 128 or 64 bytes.
template <class Element>
TC_INLINE unsigned long long tc_describe_tile(const Element* first, unsigned long long panel_bytes,
                                              unsigned long long row_bytes) {
  return (tc_shared_address(first) & 0x3FFFF) >> 4 | panel_bytes >> 4 << 16 | 8 * row_bytes >> 4 << 32 |
         128 / row_bytes << 62;
}

template <int = 0>
TC_INLINE void tc_begin_products() {
#ifdef __CUDA_ARCH__
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#endif
}

template <int = 0>
TC_INLINE void tc_commit_products() {
#ifdef __CUDA_ARCH__
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
#else
  tc_host_commit(tc_host_queue(tc_host_work::products));
#endif
}

template <int kPending>
TC_INLINE void tc_await_products() {
#ifdef __CUDA_ARCH__
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
#else
  tc_host_finish(tc_host_queue(tc_host_work::products), kPending);
  __syncwarp();
#endif
}

// Keeps the compiler from moving a use of the totals past this point, in either direction.
template <int kCount>
TC_INLINE void tc_settle([[maybe_unused]] float* totals) {
#ifdef __CUDA_ARCH__
#pragma unroll
  for (int k = 0; k < kCount; ++k) asm volatile("" : "+f"(totals[k])::"memory");
#endif
}

// Stores four matrices of 8 x 8. Each lane names one row of one, and has a word of each.
template <class Element>
TC_INLINE void tc_store_matrices(Element* row, unsigned a, unsigned b, unsigned c, unsigned d) {
#ifdef __CUDA_ARCH__
  asm volatile(
      "stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(tc_shared_address(row)),
      "r"(a), "r"(b), "r"(c), "r"(d)
      : "memory");
#else
  const unsigned words[4] = {a, b, c, d};
  const unsigned long long* rows = tc_host_exchange(~0U, tc_shared_address(row));
  for (int k = 0; k < 4; ++k)
    tc_shared<unsigned>(static_cast<int>(rows[8 * k + threadIdx.x % 32 / 4]))[threadIdx.x % 4] = words[k];
#endif
}

// The printer defines `tc_wgmma` for each of these that a kernel uses.
template <class Element, int kColumns, int kLeftTransposed, int kRightTransposed>
struct tc_product_shape {};

#ifndef __CUDA_ARCH__
// The 16 terms that row or column `own` of a described tile gives to a product.
template <class Element, bool kTransposed>
TC_INLINE void tc_host_terms(float (&terms)[16], int own, unsigned long long descriptor) {
  const auto field = [=](int shift) { return static_cast<unsigned>(descriptor >> shift & 0x3FFF) << 4; };
  const unsigned width = 64 / static_cast<unsigned>(descriptor >> 62);
  for (int k = 0; k < 16; ++k) {
    const int row = kTransposed ? k : own;
    const int column = kTransposed ? own : k;
    const unsigned byte =
        field(0) + column / width * field(16) + row / 8 * field(32) + (row % 8 * width + column % width) * 2;
    terms[k] = tc_widen(*reinterpret_cast<const Element*>(tc_host_shared() + tc_host_swizzled(byte, width)));
  }
}

// Each gives a function that reads one of this thread's two rows of the left factor.
// Only registers are read at once.
template <class Element, bool kTransposed>
TC_INLINE auto tc_host_left(unsigned long long descriptor) {
  return [=](int r, float(&terms)[16]) {
    tc_host_terms<Element, kTransposed>(terms, threadIdx.x % 128 / 32 * 16 + threadIdx.x % 32 / 4 + 8 * r,
                                        descriptor);
  };
}

template <class Element, bool>
TC_INLINE auto tc_host_left(unsigned a, unsigned b, unsigned c, unsigned d) {
  unsigned short rows[2][16];
  for (int half = 0; half < 2; ++half) {
    const unsigned long long* all =
        tc_host_exchange(~0U, (half == 0 ? a : c) | 1ULL * (half == 0 ? b : d) << 32);
    for (int k = 0; k < 16; ++k) {
      rows[k / 8][8 * half + k % 8] =
          static_cast<unsigned short>(all[threadIdx.x % 32 / 4 * 4 + k % 8 / 2] >> (k / 8 * 32 + k % 2 * 16));
    }
  }
  return [=](int r, float(&terms)[16]) {
    for (int k = 0; k < 16; ++k) terms[k] = tc_widen(Element{rows[r][k]});
  };
}

template <class Element, int kColumns, int kLeftTransposed, int kRightTransposed, class... Left>
static void tc_wgmma(tc_product_shape<Element, kColumns, kLeftTransposed, kRightTransposed>, float* totals,
                     int adds, unsigned long long right, Left... left) {
  const auto read_row = tc_host_left<Element, kLeftTransposed>(left...);
  tc_host_start(tc_host_queue(tc_host_work::products), [=] {
    float rows[2][16];
    for (int r = 0; r < 2; ++r) read_row(r, rows[r]);
    for (int q = 0; q < kColumns / 4; ++q) {
      float column[16];
      tc_host_terms<Element, kRightTransposed>(column, q / 2 * 8 + threadIdx.x % 4 * 2 + q % 2, right);
      for (int r = 0; r < 2; ++r) {
        float& total = totals[q / 2 * 4 + 2 * r + q % 2];
        double sum = adds != 0 ? total : 0;
        for (int k = 0; k < 16; ++k) sum += static_cast<double>(rows[r][k]) * column[k];
        total = static_cast<float>(sum);
      }
    }
  });
}
#endif

template <class Element, int kColumns, int kLeftTransposed, int kRightTransposed, class... Left>
TC_INLINE void tc_start_product(float* totals, bool adds, unsigned long long right, Left... left) {
  tc_wgmma(tc_product_shape<Element, kColumns, kLeftTransposed, kRightTransposed>{}, totals, adds, right,
           left...);
}
