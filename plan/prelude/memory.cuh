// How threads reach memory and each other.

template <class T, int N>
struct alignas(sizeof(T) * N) tc_vector {
  T v[N];
};

/// Takes one instruction. From the element itself, ptxas makes two for the upper half of a word.
template <int kLane, int N>
TC_INLINE float tc_widen_lane(tc_vector<tc_bfloat16, N> values) {
  const unsigned word = tc_bit_cast<tc_vector<unsigned, N / 2>>(values).v[kLane / 2];
  return tc_float(kLane % 2 == 0 ? word << 16 : word & 0xFFFF0000);
}

/// A built-in type of `kBytes` bytes: one instruction moves it, whatever it holds.
template <int kBytes>
TC_INLINE auto tc_word() {
  if constexpr (kBytes == 1) return static_cast<unsigned char>(0);
  if constexpr (kBytes == 2) return static_cast<unsigned short>(0);
  if constexpr (kBytes == 4) return 0U;
#ifdef __CUDA_ARCH__
  if constexpr (kBytes == 8) return uint2();
  if constexpr (kBytes == 16) return uint4();
#else
  if constexpr (kBytes >= 8) return tc_vector<unsigned, kBytes / 4>();
#endif
}

/// For global memory that the kernel does not write.
template <class T>
TC_INLINE T tc_load(const T* address) {
#ifdef __CUDA_ARCH__
  return tc_bit_cast<T>(__ldg(reinterpret_cast<const decltype(tc_word<sizeof(T)>())*>(address)));
#else
  return *address;
#endif
}

/// The same, with a hint that the second cache fetch all 256 bytes around a word.
template <class T>
TC_INLINE T tc_load_onward(const T* address) {
#if __CUDA_ARCH__ >= 800
  if constexpr (sizeof(T) == 4) {
    unsigned word;
    asm volatile("ld.global.nc.L2::256B.u32 %0, [%1];" : "=r"(word) : "l"(address));
    return tc_bit_cast<T>(word);
  }
#endif
  return tc_load(address);
}

template <int N, class T>
TC_INLINE tc_vector<T, N> tc_load_vector(const T* address) {
  return tc_load(reinterpret_cast<const tc_vector<T, N>*>(address));
}

/// For shared memory, or global memory that the kernel writes.
template <int N, class T>
TC_INLINE tc_vector<T, N> tc_read_vector(const T* address) {
  using Word = decltype(tc_word<sizeof(T) * N>());
  return tc_bit_cast<tc_vector<T, N>>(*reinterpret_cast<const Word*>(address));
}

template <int N, class T>
TC_INLINE void tc_store_vector(T* address, tc_vector<T, N> values) {
  using Word = decltype(tc_word<sizeof(T) * N>());
  *reinterpret_cast<Word*>(address) = tc_bit_cast<Word>(values);
}

#ifdef __CUDA_ARCH__
extern __shared__ __align__(1024) char tc_shared_bytes[];
#endif

template <class T>
TC_INLINE T* tc_shared(int byte_offset) {
#ifdef __CUDA_ARCH__
  return reinterpret_cast<T*>(tc_shared_bytes + byte_offset);
#else
  return reinterpret_cast<T*>(tc_host_shared() + byte_offset);
#endif
}

/// Starts to copy N elements, 4, 8 or 16 aligned bytes, from global to shared memory, or to write zeros
/// there.
template <int N, class Shared, class T>
TC_INLINE void tc_copy(Shared* shared, const T* global, bool is_present) {
#if __CUDA_ARCH__ >= 800
  constexpr int kBytes = N * sizeof(T);
  const auto to = static_cast<unsigned>(__cvta_generic_to_shared(shared));
  const int present_bytes = is_present ? kBytes : 0;
  if constexpr (kBytes == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(global), "r"(present_bytes));
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %3, %2;" ::"r"(to), "l"(global), "r"(present_bytes),
                 "n"(kBytes));
  }
#else
  const auto copy = [=] {
    tc_store_vector<N>(reinterpret_cast<T*>(shared),
                       is_present ? tc_load_vector<N>(global) : tc_vector<T, N>{});
  };
#ifdef __CUDA_ARCH__
  copy();
#else
  tc_host_start_copy(tc_host_queue(tc_host_work::copies), shared, N * sizeof(T), copy);
#endif
#endif
}

/// Asks for the second cache to have the element soon.
template <class T>
TC_INLINE void tc_prefetch([[maybe_unused]] const T* address) {
#ifdef __CUDA_ARCH__
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
#endif
}

/// Closes a group of this thread's copies.
TC_INLINE void tc_commit_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;");
#elif !defined(__CUDA_ARCH__)
  tc_host_commit(tc_host_queue(tc_host_work::copies));
#endif
}

/// Waits for all of this thread's groups but the last `kPending`.
template <int kPending>
TC_INLINE void tc_await_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
#elif !defined(__CUDA_ARCH__)
  tc_host_finish(tc_host_queue(tc_host_work::copies), kPending);
#endif
}

// The unary plus makes an `int` of a `bool`.
template <class T>
TC_INLINE T tc_shuffle(T value, int lane) {
  return static_cast<T>(__shfl_sync(0xFFFFFFFF, +value, lane));
}

template <class T>
TC_INLINE T tc_shuffle_xor(T value, int mask) {
  return static_cast<T>(__shfl_xor_sync(0xFFFFFFFF, +value, mask));
}

template <class T>
TC_INLINE T tc_shuffle_up(T value, int delta) {
  return static_cast<T>(__shfl_up_sync(0xFFFFFFFF, +value, delta));
}

TC_INLINE int tc_lowest_bit(unsigned bits) {
#ifdef __CUDA_ARCH__
  return __ffs(bits) - 1;
#else
  return __builtin_ffs(bits) - 1;
#endif
}

/// Clears one bit among the warp's `pending`, and gives 32 times its number plus its lane, or -1 if none is
/// set.
TC_INLINE int tc_take_pending(int& pending) {
  const int lane = tc_lowest_bit(__ballot_sync(0xFFFFFFFF, pending != 0));
  if (lane < 0) return -1;
  const int bit = tc_shuffle(tc_lowest_bit(pending), lane);
  if (threadIdx.x % 32 == lane) pending &= pending - 1;
  return 32 * bit + lane;
}

template <class Bits, class T, class Change>
TC_INLINE void tc_swap_until_settled(T* address, Change change) {
  Bits* const word = reinterpret_cast<Bits*>(address);
  Bits seen = *const_cast<volatile Bits*>(word);
  for (;;) {
    const Bits wanted = tc_bit_cast<Bits>(change(tc_bit_cast<T>(seen)));
    if (wanted == seen) return;
    const Bits found = atomicCAS(word, seen, wanted);
    if (found == seen) return;
    seen = found;
  }
}

template <class T, class Change>
TC_INLINE void tc_atomic_update(T* address, Change change) {
  if constexpr (sizeof(T) == 4) {
    tc_swap_until_settled<unsigned>(address, change);
  } else {
    tc_swap_until_settled<unsigned long long>(address, change);
  }
}

template <class T>
TC_INLINE void tc_atomic_min(T* address, T value) {
  if constexpr (tc_is_real<T>) {
    tc_atomic_update(address, [value](T old) { return tc_min(old, value); });
  } else {
    atomicMin(address, value);
  }
}

template <class T>
TC_INLINE void tc_atomic_max(T* address, T value) {
  if constexpr (tc_is_real<T>) {
    tc_atomic_update(address, [value](T old) { return tc_max(old, value); });
  } else {
    atomicMax(address, value);
  }
}

template <class T>
TC_INLINE void tc_atomic_minimum(T* address, T value) {
  tc_atomic_update(address, [value](T old) { return tc_minimum(old, value); });
}

template <class T>
TC_INLINE void tc_atomic_maximum(T* address, T value) {
  tc_atomic_update(address, [value](T old) { return tc_maximum(old, value); });
}

/// In global memory, the instruction for `float` takes subnormals for 0. That is harmless for a term from
/// 2^-101 on: a subnormal is under half its last digit, and what cancels leaves a normal number.
template <class T>
TC_INLINE void tc_atomic_add(T* address, T value) {
  if constexpr (tc_is_same<T, long long>) {
    atomicAdd(reinterpret_cast<unsigned long long*>(address), static_cast<unsigned long long>(value));
  } else if constexpr (tc_is_same<T, int>) {
    atomicAdd(reinterpret_cast<unsigned*>(address), static_cast<unsigned>(value));
  } else if (tc_is_same<T, double> || __isShared(address) || tc_likely(!(tc_abs(value) < 0x1p-101F))) {
    atomicAdd(address, value);
  } else if (value != 0) {
    tc_atomic_update(address, [value](T old) { return old + value; });
  }
}

template <class T>
TC_INLINE void tc_atomic_multiply(T* address, T value) {
  if constexpr (tc_is_same<T, int> || tc_is_same<T, long long>) {
    tc_atomic_update(address,
                     [value](T old) { return static_cast<T>(static_cast<unsigned long long>(old) * value); });
  } else {
    tc_atomic_update(address, [value](T old) { return old * value; });
  }
}

/// Waits until `counter` has reached `count`, and then sees all that came before those arrivals.
TC_INLINE void tc_await(int* counter, int count) {
  while (*const_cast<volatile int*>(counter) < count) {
  }
  __threadfence();
}

TC_INLINE void tc_arrive(int* counter) {
  __threadfence();
  atomicAdd(counter, 1);
}

/// Waits until the stream's earlier kernels have finished, and returns true. The caller must branch on the
/// result: a compiler may move a read-only load above the wait, but not above a branch.
TC_INLINE bool tc_await_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  unsigned long long clock;
  asm volatile("griddepcontrol.wait; mov.u64 %0, %%clock64;" : "=l"(clock)::"memory");
  return clock != ~0ULL;
#else
  return true;
#endif
}

struct tc_fault {
  int claimed;
  int site_plus_one;
  long long value;
  int* alarm;  // Shared by the device's records, so that the host need read only one word.
  long long extent;
};

/// The first report stays. The host may be watching, so the site follows the value, and the alarm the site.
TC_INLINE void tc_report(tc_fault* fault, int site, long long value, long long extent) {
  if (atomicCAS(&fault->claimed, 0, 1) != 0) return;
  fault->value = value;
  fault->extent = extent;
  __threadfence_system();
  *const_cast<volatile int*>(&fault->site_plus_one) = site + 1;
  __threadfence_system();
  *const_cast<volatile int*>(fault->alarm) = 1;
}
