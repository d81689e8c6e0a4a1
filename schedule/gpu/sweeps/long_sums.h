#pragma once

#include "schedule/gpu/sweeps/totals.h"

namespace tc::schedule::sweeps {

/// Adds the totals of very many columns in two levels. Tensor cores truncate as they add, so one total would
/// drift. Every so many steps the sums go to local memory and start anew; the extremes that they are measured
/// from run on. It emits nothing for a shorter sweep.
class LongSums {
 public:
  /// Comes before the steps.
  LongSums(const TileWalk& walk, const Totals& totals, const std::vector<RegisterTile>& mixes);

  /// For a moment at which no mix runs, and all are repaired.
  void put_aside(const Expr& step) const;
  /// Comes after the steps, and leaves the whole totals in their registers.
  void finish() const;

 private:
  /// Those of one member or mix in row `r`. The mixes count as the last members.
  [[nodiscard]] std::vector<Expr> sums_of(size_t member, int64_t r) const;
  void set_sums(size_t member, const TileValues& values) const;
  /// A sum that was put aside, as measured from the present extremes.
  [[nodiscard]] Expr repaired(size_t member, int64_t r, const Expr& sum) const;

  Emitter& emitter_;
  const Sweep& sweep_;
  const std::vector<Tuple>& totals_;
  const std::vector<RegisterTile>& mixes_;
  int64_t period_ = 0;                ///< In steps.
  std::map<size_t, ArrayId> arrays_;  ///< By member, row after row.
  std::vector<Tuple> earlier_;        ///< Per row, the members when the sums were last put aside.
};

}  // namespace tc::schedule::sweeps
