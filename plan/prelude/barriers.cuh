// Barriers in shared memory that work in phases, and the copy engine of sm_90, which reports to them.

#ifdef __CUDA_ARCH__
TC_INLINE unsigned tc_shared_address(const void* pointer) {
  return static_cast<unsigned>(__cvta_generic_to_shared(pointer));
}
#else
TC_INLINE unsigned tc_shared_address(const void* pointer) {
  return static_cast<unsigned>(static_cast<const char*>(pointer) - tc_host_shared());
}

struct tc_host_barrier {
  unsigned count : 9;
  unsigned pending : 9;
  unsigned pending_vectors : 14;
  int parity;

  void settle() {
    if (pending == 0 && pending_vectors == 0) *this = {count, count, 0, parity ^ 1};
  }

  /// Of the copies that a phase waits for.
  unsigned queue(int phase) const {
    return tc_host_queue(tc_host_work::phases, 2 * tc_shared_address(this) + phase);
  }
};
#endif

// All here are templates, so that a kernel that uses none compiles as quickly, and for any card.

template <class Word>
TC_INLINE void tc_start_phases(Word* barrier, unsigned count) {
#ifdef __CUDA_ARCH__
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(tc_shared_address(barrier)), "r"(count)
               : "memory");
#else
  *reinterpret_cast<tc_host_barrier*>(barrier) = {count, count, 0, 0};
#endif
}

template <class Word>
TC_INLINE void tc_end_phase(Word* barrier) {
#ifdef __CUDA_ARCH__
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(tc_shared_address(barrier)) : "memory");
#else
  auto& state = *reinterpret_cast<tc_host_barrier*>(barrier);
  --state.pending;
  state.settle();
#endif
}

/// The first instruction holds the phase open for the copies. Only the second publishes ordinary stores.
template <class Word>
TC_INLINE void tc_end_phase_after_copies(Word* barrier) {
#ifdef __CUDA_ARCH__
  asm volatile("cp.async.mbarrier.arrive.shared::cta.b64 [%0];" ::"r"(tc_shared_address(barrier)) : "memory");
#else
  const auto& state = *reinterpret_cast<tc_host_barrier*>(barrier);
  tc_host_hand_over(tc_host_queue(tc_host_work::copies), state.queue(state.parity));
#endif
  tc_end_phase(barrier);
}

template <class Word>
TC_INLINE void tc_expect_bytes(Word* barrier, unsigned bytes) {
#ifdef __CUDA_ARCH__
  asm volatile("mbarrier.expect_tx.shared::cta.b64 [%0], %1;" ::"r"(tc_shared_address(barrier)), "r"(bytes)
               : "memory");
#else
  reinterpret_cast<tc_host_barrier*>(barrier)->pending_vectors += bytes / 16;
#endif
}

template <class Word>
TC_INLINE void tc_await_phase(Word* barrier, int parity) {
#ifdef __CUDA_ARCH__
  asm volatile(
      "{ .reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1; @!done bra again; "
      "}" ::"r"(tc_shared_address(barrier)),
      "r"(parity)
      : "memory");
#else
  const auto& state = *reinterpret_cast<tc_host_barrier*>(barrier);
  tc_host_await_change(&state.parity, parity);
  tc_host_finish(state.queue(parity));
#endif
}

template <class T>
TC_INLINE void tc_start_adding(T* to, const T* from, unsigned bytes) {
#ifdef __CUDA_ARCH__
  asm volatile(
      "cp.reduce.async.bulk.global.shared::cta.bulk_group.add.f32 [%0], [%1], %2; "
      "cp.async.bulk.commit_group;" ::"l"(to),
      "r"(tc_shared_address(from)), "r"(bytes)
      : "memory");
#else
  tc_host_start(tc_host_queue(tc_host_work::additions), [=] {
    for (unsigned k = 0; k < bytes / sizeof(T); ++k) atomicAdd(to + k, from[k]);
  });
  tc_host_commit(tc_host_queue(tc_host_work::additions));
#endif
}

template <int = 0>
TC_INLINE void tc_await_adding() {
#ifdef __CUDA_ARCH__
  asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory");
#else
  tc_host_finish(tc_host_queue(tc_host_work::additions));
#endif
}

struct alignas(64) tc_tensor_map {
  unsigned long long words[16];
};

template <class Element, class Word, class... Coordinates>
TC_INLINE void tc_copy_box(Element* to, Word* barrier, const tc_tensor_map* map, Coordinates... coordinates) {
  const int at[5] = {static_cast<int>(coordinates)...};
#ifdef __CUDA_ARCH__
#define TC_COPY_BOX(rank, list)                                                                           \
  asm volatile("cp.async.bulk.tensor." rank                                                               \
               ".shared::cluster.global.mbarrier::complete_tx::bytes [%0], "                              \
               "[%1, {" list "}], [%2];" ::"r"(tc_shared_address(to)),                                    \
               "l"(map), "r"(tc_shared_address(barrier)), "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]), \
               "r"(at[4])                                                                                 \
               : "memory")
  if constexpr (sizeof...(coordinates) == 3) {
    TC_COPY_BOX("3d", "%3, %4, %5");
  } else {
    TC_COPY_BOX("5d", "%3, %4, %5, %6, %7");
  }
#else
  auto& state = *reinterpret_cast<tc_host_barrier*>(barrier);
  const auto host = tc_host_load<tc::runtime::HostTensorMap>(map);
  const int bytes = 2 * tc_host_box_size(host);
  tc_host_start_copy(state.queue(state.parity), to, bytes,
                     [=] { tc_host_copy_box(tc_shared_address(to), host, at); });
  tc_host_commit(state.queue(state.parity));
  state.pending_vectors -= bytes / 16;
  state.settle();
#endif
}
