#pragma once

#include "kernel/emitter.h"

// How warps that run side by side wait for each other, by the phased barriers of sm_90.
namespace tc::kernel {

/// Slots that some threads of a block fill, in turn, while other warps use the earlier ones. Each slot has
/// two barriers, one for "filled" and one for "free".
class Ring {
 public:
  Ring(Emitter& emitter, int64_t slots);

  /// For one thread to call, before a barrier of the block.
  void set_up(int64_t fillers, int64_t using_warps) const;

  /// One side's way round the ring. It lives in a register, so it serves the block in which it is made.
  class Cursor {
   public:
    explicit Cursor(const Ring& ring);

    struct Claim {
      Expr slot;
      ir::Address filled;  ///< Each filling thread must arrive at this barrier.
    };
    /// Waits for the next slot to be free.
    [[nodiscard]] Claim claim() const;
    /// Arrives for this warp at the barrier of the slot that was claimed last. Whole warps must come here.
    void mark_filled() const;
    /// Where each slot has its own fillers: does `fill` if the next is `own`, and else passes over it.
    void when_next_is(const Expr& own, const std::function<void()>& fill) const;
    /// Waits for the next slot to be filled, and gives its number.
    [[nodiscard]] Expr take() const;
    /// Waits once more for the slot that was taken last, which takes no time.
    void take_again() const;
    /// Frees the slot that was taken last, or `earlier` takes before that. Whole warps must come here.
    void release(int64_t earlier = 0) const;

   private:
    [[nodiscard]] Expr turn() const;
    [[nodiscard]] Expr advance() const;
    [[nodiscard]] Expr last_slot(int64_t earlier) const;

    const Ring& ring_;
    Emitter& emitter_;
    Expr turn_;  ///< Counts to twice the slots: a barrier tells only odd rounds from even ones.
  };

 private:
  Emitter& emitter_;
  int64_t slots_;
  ArrayId barriers_;  ///< All that say "filled", then all that say "free".
};

/// Lets groups of warps do something one after another, round after round.
class Turns {
 public:
  Turns(Emitter& emitter, int64_t groups);

  /// As for a ring.
  void set_up(int64_t warps_per_group) const;
  /// The register in which `group` counts its turns.
  [[nodiscard]] Expr join(const Expr& group) const;
  void await(const Expr& group, const Expr& count) const;
  void pass_on(const Expr& group) const;

 private:
  Emitter& emitter_;
  int64_t groups_;
  ArrayId barriers_;
};

}  // namespace tc::kernel
