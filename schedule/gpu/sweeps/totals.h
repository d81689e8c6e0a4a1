#pragma once

#include "schedule/gpu/sweeps/flags.h"
#include "schedule/gpu/sweeps/multiplier.h"
#include "schedule/gpu/sweeps/peak.h"

namespace tc::schedule::sweeps {

/// The arithmetic between the products of a sweep over the columns: from a step's scores to one thread's
/// running totals of the members, and to the weights of the mixes.
class Totals {
 public:
  Totals(const Group& group, const Points& points, const Scores& scores);

  /// Per row, registers for the members.
  [[nodiscard]] const std::vector<Tuple>& registers() const { return totals_; }
  [[nodiscard]] std::vector<Tuple> held() const;
  /// Those of the last step, for each mix. The first lie in place of the last scores.
  [[nodiscard]] const std::vector<RegisterTile>& weights() const { return weights_; }

  /// `whole_step` is from `TileWalk::declare_whole`.
  void take_step(const Expr& step, const Expr& whole_step, const Flags& flags) const;

 private:
  [[nodiscard]] std::vector<TileValues> place_terms(const std::vector<Expr>& written, const Span& span,
                                                    bool needs_guards) const;
  [[nodiscard]] std::vector<Expr> find_peaks(const Peak& peak, const std::vector<TileValues>& placed,
                                             std::optional<size_t> told, const Span& span) const;
  void measure_from_peaks(const Peak& peak, const std::vector<Expr>& peaks,
                          std::vector<TileValues>& placed) const;
  [[nodiscard]] Expr unless_far(size_t k, size_t r, const Expr& step, const Expr& total) const;
  void add_terms(const std::vector<Expr>& terms, const Expr& step, bool is_whole, bool needs_guards) const;

  const Group& group_;
  const TileWalk& walk_;
  const Sweep& sweep_;
  const SweepLayout& layout_;
  Emitter& emitter_;
  const Points& points_;
  const Scores& scores_;
  std::vector<Tuple> totals_;
  std::vector<RegisterTile> weights_;
};

}  // namespace tc::schedule::sweeps
