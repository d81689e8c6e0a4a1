#pragma once

#include <set>

#include "schedule/gpu/sweeps/points.h"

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

}  // namespace tc::schedule::sweeps
