#pragma once

#include <optional>
#include <vector>

#include "polyhedral/codegen/emitter.h"
#include "polyhedral/context.h"
#include "polyhedral/mapping/recurrence/timeline.h"

namespace tc::polyhedral {

/// A recurrence in which each lane needs only the last few values of its own.
struct Chain {
  TensorId tensor = 0;
  Expr step;                  ///< The time, a variable.
  Expr lane;                  ///< A variable that walks all lanes, neighbours in memory next to each other.
  std::vector<Expr> history;  ///< Symbols for the lane's values one, two, ... steps back.
  Expr value;
  Expr offset;  ///< Of the element in `tensor`.
  Expr is_point;
  int64_t lane_run = 1;            ///< How many neighbouring lanes are neighbours in memory.
  bool runs_along_memory = false;  ///< Neighbouring steps are nearer to each other than neighbouring lanes.

  [[nodiscard]] int64_t steps() const { return step->bounds.size(); }
  [[nodiscard]] int64_t lanes() const { return lane->bounds.size(); }
  /// `expr` for one lane, and a step that may lie past the end.
  [[nodiscard]] Expr at(const Expr& expr, const Expr& one_step, const Expr& one_lane) const;
  /// The store of `result` there, if that is an element and `guard` holds.
  [[nodiscard]] Store store_at(const Expr& one_step, const Expr& one_lane, const Expr& result,
                               const Expr& guard) const;
};

[[nodiscard]] std::optional<Chain> as_chain(const Flow& flow, const Timeline& timeline);

/// A thread walks each lane with its history in registers, while the loads of the next steps are in flight.
/// Lanes where `is_wanted`, an expression of `chain.lane`, fails are left as they are.
[[nodiscard]] Part map_chain(Context& context, const Chain& chain, const Expr& is_wanted);

}  // namespace tc::polyhedral
