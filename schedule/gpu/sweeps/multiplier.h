#pragma once

#include <map>

#include "schedule/gpu/sweeps/crossing.h"
#include "schedule/gpu/sweeps/feeding.h"
#include "schedule/gpu/sweeps/scores.h"

namespace tc::schedule::sweeps {

/// What a computing group keeps from one tile to the next.
struct Group {
  const TileWalk& walk;
  const Feeds& feeds;
  Supply& supply;
  Expr number;
  const Turns* turns = nullptr;
  Expr turn_count;
  const ColumnFeed* columns = nullptr;
  const Ring::Cursor* column_cursor = nullptr;
  const Crosser* crosser = nullptr;
};

/// One group's products for one tile: from the feeds to scores in registers, and from weights to the mix.
class Multiplier {
 public:
  /// Works out the leads, and the left factors that stay in registers.
  Multiplier(const Group& group, Points& points);

  [[nodiscard]] const Scores& scores() const { return scores_; }

  /// Leaves the scores of `step` in their registers, scaled but not guarded. `meanwhile` runs beside the
  /// products if it can.
  void compute_scores(const Expr& step, const std::function<void()>& meanwhile);
  /// The same, while the mixes of the step before run, which `start_mixes` starts behind its products.
  void compute_scores_beside_mixes(const Expr& step, const std::function<void()>& start_mixes,
                                   const std::function<void()>& meanwhile);
  void start_mix(size_t mix, const Expr& step, const std::vector<Words>& weights, const RegisterTile& totals,
                 bool adds);
  /// Awaits the mixes from `first` on, which have these `totals`, while so many later products keep
  /// `running`.
  void finish_mixes(size_t first, const std::vector<RegisterTile>& totals, int64_t running = 0);
  /// The same for all mixes of the step before, but not before the threads have worked out `weights`.
  void finish_mixes_after(const std::vector<RegisterTile>& weights, const std::vector<RegisterTile>& totals,
                          const std::function<void()>& start_more);
  /// The left factor of `product`, which stays for all steps.
  [[nodiscard]] PlacedTile resident_left(size_t product) const;
  /// After the last scores.
  void release_resident();

 private:
  [[nodiscard]] const TileProduct& first_of(size_t phase) const;
  [[nodiscard]] std::vector<size_t> score_phases(bool is_per_step) const;
  [[nodiscard]] std::vector<RegisterTile> totals_of(size_t phase) const;
  [[nodiscard]] std::vector<Words> compute_left(size_t phase, const Expr& chunk) const;
  void prefetch_left(size_t phase, const Expr& chunk) const;
  [[nodiscard]] std::vector<LeftTile> left_of(size_t phase, const Expr& slot, const Expr& chunk) const;
  void multiply(size_t phase, const Expr& slot, const std::vector<LeftTile>& left,
                const std::vector<RegisterTile>& totals, const std::function<Expr(size_t)>& adds) const;
  [[nodiscard]] bool is_first_of_score(size_t product) const;
  [[nodiscard]] size_t phase_of_mix(size_t mix) const;
  void release_mixes(size_t first, size_t count, int64_t steps_since);
  void run_at_once(const Expr& step, const std::function<void()>& start_mix,
                   const std::function<void()>& meanwhile);
  void run_phase(size_t phase, const Expr& step, const std::function<void()>& meanwhile);
  void run_chunks_in_series(size_t phase, const Expr& step, const std::function<void()>& meanwhile);
  void await_turn() const;
  void pass_turn() const;
  void scale_scores(const Expr& step);

  const Group& group_;
  const TileWalk& walk_;
  const Sweep& sweep_;
  const SweepLayout& layout_;
  Emitter& emitter_;
  Cores cores_;
  Points& points_;
  Scores scores_;
  Expr resident_slot_;
  std::map<size_t, Expr> lent_slots_;  ///< By ring, a register with the slot that the next mixes borrow.
  std::map<size_t, std::vector<Words>> staying_lefts_;  ///< By phase.
};

/// The elements of the left factor of `product` as its limbs.
[[nodiscard]] std::vector<Words> words_of(Emitter& emitter, const TileProduct& product, TileValues left);

}  // namespace tc::schedule::sweeps
