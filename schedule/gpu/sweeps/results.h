#pragma once

#include <set>

#include "schedule/gpu/sweeps/scores.h"

namespace tc::schedule::sweeps {

/// What a sweep stores: values as those of its outputs, at offsets in terms of their indices and of `split`.
struct Results {
  std::vector<Store> stores;
  std::vector<Store> pair_stores;  ///< For each step.
  Expr split;
  std::set<TensorId> padded;  ///< Those that have room for whole vectors after each row.

  /// Stores one thread's part of `result`, which runs along `span` or else has one value in a row. `totals`
  /// are those of each row.
  void write(Emitter& emitter, const Store& result, const Points& points, const Span& span,
             const std::vector<Tuple>& totals) const;
};

/// Stores `stores`, which are functions of the `scores` of `step`.
void store_step(const TileWalk& walk, const Results& results, const std::vector<Store>& stores, Points points,
                const Scores& scores, const Expr& step);

}  // namespace tc::schedule::sweeps
