// What CUDA has built in, for the host. Follows dsl/host_math.h and runtime/emulator/block.h.

#define __host__
#define __device__
#define __global__
#define __constant__
#define __grid_constant__
#define __forceinline__ inline __attribute__((always_inline))
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))

struct tc_host_index {
  unsigned x;
};

static thread_local tc_host_index threadIdx, blockIdx, blockDim, gridDim;
static thread_local const tc::runtime::Block* tc_host_block;

inline char* tc_host_shared() { return tc_host_block->shared; }

inline void tc_host_enter(const tc::runtime::Block& block) {
  tc_host_block = &block;
  blockIdx.x = block.index;
  gridDim.x = block.count;
  blockDim.x = block.threads;
}

// Barriers and shuffles. Other threads of the block run on this system thread meanwhile, and so may a call
// that a signal handler makes.

struct tc_host_pause {
  tc_host_index thread = threadIdx;
  const tc::runtime::Block* block = tc_host_block;

  ~tc_host_pause() {
    threadIdx = thread;
    if (tc_host_block != block) tc_host_enter(*block);
  }
};

inline void __syncthreads(int line = __builtin_LINE()) { tc_host_pause().block->meetings->meet_block(line); }

inline const unsigned long long* tc_host_exchange(unsigned mask, unsigned long long value) {
  return tc_host_pause().block->meetings->meet_warp(mask, value);
}

inline void tc_host_await_change(const int* word, int value) {
  if (*word == value) tc_host_pause().block->meetings->await_change(word, value);
}

inline void __syncwarp(unsigned mask = ~0U) { tc_host_exchange(mask, 0); }
inline void __threadfence() { __atomic_thread_fence(__ATOMIC_SEQ_CST); }
inline void __threadfence_system() { __threadfence(); }

template <class T>
T tc_host_shuffle(unsigned mask, T value, unsigned lane) {
  unsigned long long bits = 0;
  __builtin_memcpy(&bits, &value, sizeof value);
  __builtin_memcpy(&value, tc_host_exchange(mask, bits) + lane, sizeof value);
  return value;
}

template <class T>
T __shfl_sync(unsigned mask, T value, int lane, unsigned width = 32) {
  return tc_host_shuffle(mask, value, (threadIdx.x % 32 & -width) | (lane & (width - 1)));
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int bits, unsigned width = 32) {
  const unsigned self = threadIdx.x % 32;
  const unsigned other = (self ^ bits) % 32;
  return tc_host_shuffle(mask, value, other > (self | (width - 1)) ? self : other);
}

template <class T>
T __shfl_up_sync(unsigned mask, T value, unsigned delta, unsigned width = 32) {
  const unsigned self = threadIdx.x % 32;
  return tc_host_shuffle(mask, value, self % width < delta ? self : self - delta);
}

template <class T>
T __shfl_down_sync(unsigned mask, T value, unsigned delta, unsigned width = 32) {
  const unsigned self = threadIdx.x % 32;
  return tc_host_shuffle(mask, value, self % width + delta >= width ? self : self + delta);
}

inline unsigned __ballot_sync(unsigned mask, int condition) {
  const unsigned long long* values = tc_host_exchange(mask, condition != 0);
  unsigned votes = 0;
  for (int lane = 0; lane < 32; ++lane) votes |= (values[lane] == 1 ? 1U : 0U) << lane;
  return votes & mask;
}

inline int __any_sync(unsigned mask, int condition) { return __ballot_sync(mask, condition) != 0; }
inline int __all_sync(unsigned mask, int condition) { return __ballot_sync(mask, !condition) == 0; }

// Asynchronous work. Each thread has a queue for each kind, and each barrier one for each parity.

enum class tc_host_work : unsigned { copies, products, additions, phases };

inline unsigned tc_host_queue(tc_host_work kind, unsigned owner = threadIdx.x) {
  return 4 * owner + static_cast<unsigned>(kind);
}

template <class Work>
void tc_host_start(unsigned queue, Work work) {
  if (tc_host_block->backlog == nullptr) return work();
  tc::runtime::Backlog::Job job = {[](const void* state) { (*static_cast<const Work*>(state))(); }, {}};
  static_assert(sizeof work <= sizeof job.state);
  __builtin_memcpy(job.state, &work, sizeof work);
  tc_host_block->backlog->add(queue, job);
}

/// Until a copy has ended, its target holds neither the old values nor the new.
template <class Work>
void tc_host_start_copy(unsigned queue, void* to, unsigned bytes, Work work) {
  __builtin_memset(to, -1, bytes);
  tc_host_start(queue, work);
}

inline void tc_host_commit(unsigned queue) {
  if (tc_host_block->backlog != nullptr) tc_host_block->backlog->commit(queue);
}

inline void tc_host_finish(unsigned queue, int pending = 0) {
  if (tc_host_block->backlog != nullptr) tc_host_block->backlog->finish(queue, pending);
}

inline void tc_host_hand_over(unsigned from, unsigned to) {
  if (tc_host_block->backlog != nullptr) tc_host_block->backlog->hand_over(from, to);
}

// Where a byte of a tile lies, whose rows have `width` elements of 16 bits.
inline unsigned tc_host_swizzled(unsigned byte, unsigned width) {
  return byte ^ (byte >> 3 & (2 * width - 16));
}

inline int tc_host_box_size(const tc::runtime::HostTensorMap& map) {
  int count = 1;
  for (const auto& dimension : map.dimensions) count *= dimension.box;
  return count;
}

/// Copies the box at `at` to byte `to` of shared memory.
inline void tc_host_copy_box(unsigned to, const tc::runtime::HostTensorMap& map, const int (&at)[5]) {
  for (int k = 0, count = tc_host_box_size(map); k < count; ++k) {
    long long offset = 0;
    bool is_inside = true;
    for (int d = 0, rest = k; d < 5; rest /= map.dimensions[d++].box) {
      const int place = at[d] + rest % map.dimensions[d].box;
      is_inside = is_inside && place >= 0 && place < map.dimensions[d].extent;
      offset += place * map.dimensions[d].stride;
    }
    const unsigned byte = to + 2 * k;
    *reinterpret_cast<unsigned short*>(tc_host_shared() + tc_host_swizzled(byte, map.dimensions[0].box)) =
        is_inside ? map.first[offset] : 0;
  }
}

// Atomics. Each returns the old value.

template <class T, class Change>
T tc_host_update(T* address, Change change) {
  T old;
  __atomic_load(address, &old, __ATOMIC_RELAXED);
  T next = change(old);
  while (!__atomic_compare_exchange(address, &old, &next, true, __ATOMIC_SEQ_CST, __ATOMIC_RELAXED)) {
    next = change(old);
  }
  return old;
}

#define TC_HOST_ATOMIC(name, result)                                                \
  template <class T>                                                                \
  T name(T* address, decltype(T()) value) {                                         \
    return tc_host_update(address, [=]([[maybe_unused]] T old) { return result; }); \
  }
TC_HOST_ATOMIC(atomicAdd, old + value)
TC_HOST_ATOMIC(atomicMin, value < old ? value : old)
TC_HOST_ATOMIC(atomicMax, value > old ? value : old)
TC_HOST_ATOMIC(atomicExch, value)

/// All memory here behaves as a GPU's global memory does, where this sum takes subnormal numbers for 0.
inline unsigned __isShared(const void* /*address*/) { return 0; }
inline float atomicAdd(float* address, float value) {
  const auto flush = [](float x) { return __builtin_fabsf(x) < 0x1p-126F ? 0 * x : x; };
  return tc_host_update(address, [=](float old) { return flush(flush(old) + flush(value)); });
}

template <class T>
T atomicCAS(T* address, decltype(T()) expected, decltype(T()) value) {
  return tc_host_update(address, [=](T old) { return old == expected ? value : old; });
}

// Math: C's from the system's library, CUDA's additions in double.

#define TC_HOST_C(name, ...)                  \
  namespace tc_host_double {                  \
  extern "C" T name(__VA_ARGS__) noexcept;    \
  }                                           \
  namespace tc_host_float {                   \
  extern "C" T name##f(__VA_ARGS__) noexcept; \
  }
#define TC_HOST_CUDA(name)                                        \
  using tc::host_math::name;                                      \
  template <class... Arguments>                                   \
  float name##f(Arguments... arguments) {                         \
    return static_cast<float>(tc::host_math::name(arguments...)); \
  }

// clang-format off
namespace tc_host_double { using T = double; }
namespace tc_host_float { using T = float; }
TC_HOST_C(acos, T) TC_HOST_C(acosh, T) TC_HOST_C(asin, T) TC_HOST_C(asinh, T) TC_HOST_C(atan, T)
TC_HOST_C(atanh, T) TC_HOST_C(cbrt, T) TC_HOST_C(ceil, T) TC_HOST_C(cos, T) TC_HOST_C(cosh, T)
TC_HOST_C(erf, T) TC_HOST_C(erfc, T) TC_HOST_C(exp, T) TC_HOST_C(exp10, T) TC_HOST_C(exp2, T)
TC_HOST_C(expm1, T) TC_HOST_C(fabs, T) TC_HOST_C(floor, T) TC_HOST_C(j0, T) TC_HOST_C(j1, T)
TC_HOST_C(lgamma, T) TC_HOST_C(log, T) TC_HOST_C(log10, T) TC_HOST_C(log1p, T) TC_HOST_C(log2, T)
TC_HOST_C(logb, T) TC_HOST_C(nearbyint, T) TC_HOST_C(rint, T) TC_HOST_C(round, T) TC_HOST_C(sin, T)
TC_HOST_C(sinh, T) TC_HOST_C(sqrt, T) TC_HOST_C(tan, T) TC_HOST_C(tanh, T) TC_HOST_C(tgamma, T)
TC_HOST_C(trunc, T) TC_HOST_C(y0, T) TC_HOST_C(y1, T)
TC_HOST_C(atan2, T, T) TC_HOST_C(copysign, T, T) TC_HOST_C(fdim, T, T)
TC_HOST_C(fmod, T, T) TC_HOST_C(hypot, T, T) TC_HOST_C(nextafter, T, T)
TC_HOST_C(pow, T, T) TC_HOST_C(remainder, T, T) TC_HOST_C(jn, int, T)
TC_HOST_C(yn, int, T) TC_HOST_C(ldexp, T, int) TC_HOST_C(scalbn, T, int) TC_HOST_C(scalbln, T, long)
TC_HOST_CUDA(cospi) TC_HOST_CUDA(cyl_bessel_i0) TC_HOST_CUDA(cyl_bessel_i1) TC_HOST_CUDA(erfcinv)
TC_HOST_CUDA(erfcx) TC_HOST_CUDA(erfinv) TC_HOST_CUDA(norm3d) TC_HOST_CUDA(norm4d) TC_HOST_CUDA(normcdf)
TC_HOST_CUDA(normcdfinv) TC_HOST_CUDA(rcbrt) TC_HOST_CUDA(rhypot) TC_HOST_CUDA(rnorm3d)
TC_HOST_CUDA(rnorm4d) TC_HOST_CUDA(rsqrt) TC_HOST_CUDA(sinpi)
    // clang-format on
    using namespace tc_host_double;
using namespace tc_host_float;

// One instruction where the machine has it.
inline double fma(double a, double b, double c) { return __builtin_fma(a, b, c); }
inline float fmaf(float a, float b, float c) { return __builtin_fmaf(a, b, c); }

// The system's would not ignore a signalling NaN.
inline double fmax(double a, double b) { return b > a || a != a ? b : a; }
inline double fmin(double a, double b) { return b < a || a != a ? b : a; }
inline float fmaxf(float a, float b) { return b > a || a != a ? b : a; }
inline float fminf(float a, float b) { return b < a || a != a ? b : a; }

inline bool isnan(double x) { return __builtin_isnan(x); }
inline bool isinf(double x) { return __builtin_isinf(x); }

// Entries.

template <class T>
T tc_host_load(const void* address) {
  T value;
  __builtin_memcpy(&value, address, sizeof value);
  return value;
}

/// A braced list takes its items in order, which a call's arguments do not.
template <auto kKernel, class... Parameters>
struct tc_host_threads {
  tc_host_threads(int first, int count, int step, Parameters... parameters) {
    for (int i = 0; i < count; ++i) {
      threadIdx.x = first + i * step;
      kKernel(parameters...);
    }
  }
};

template <auto kKernel, class... Parameters>
void tc_host_run(void (*)(Parameters...), const tc::runtime::Block& block, int first, int count, int step) {
  tc_host_enter(block);
  void** next = block.parameters;
  tc_host_threads<kKernel, Parameters...>{first, count, step, tc_host_load<Parameters>(*next++)...};
}

#define TC_HOST_ENTRY(kernel)                                                                             \
  extern "C" __attribute__((visibility("default"))) void kernel##_entry(const tc::runtime::Block& block,  \
                                                                        int first, int count, int step) { \
    tc_host_run<kernel>(kernel, block, first, count, step);                                               \
  }
