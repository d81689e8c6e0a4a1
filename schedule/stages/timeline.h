#pragma once

#include <vector>

#include "schedule/groups/terms.h"

namespace tc::schedule {

/// A recurrence's elements, laid out by time and by lane. The lanes of one time do not wait for each other.
struct Timeline {
  /// A read of the stage's own tensor, in terms of the stage's indices.
  struct OwnRead {
    Expr read;
    std::vector<Expr> times;  ///< Of the element that is read.
    std::vector<Expr> lanes;
    std::vector<bool> keeps_lane;  ///< Per lane variable, whether reader and element agree in it.
    Interval distance;             ///< How far back the first time lies, wherever the value matters.
  };

  Stage stage;              ///< With small reductions over its own elements written out.
  std::vector<Expr> times;  ///< Variables from 0, the first most significant.
  std::vector<Expr> lanes;  ///< Variables from 0.
  Expr is_point;            ///< Whether there is an element at the time and lane.
  std::vector<Expr> element;
  std::vector<Expr> element_times;  ///< In terms of the stage's indices, as are the next.
  std::vector<Expr> element_lanes;
  std::vector<OwnRead> own_reads;

  /// Where `read`, of any tensor of the stage's shape, lies.
  [[nodiscard]] OwnRead locate(const Expr& read) const;

  /// `expr`, given in the stage's indices, in terms of time and lane.
  [[nodiscard]] Expr at_point(const Expr& expr) const;
};

[[nodiscard]] Timeline timeline_of(const Stage& stage);

/// Where in its tensor the element of `stage` at `subscripts` lies: just there, unless the tensor is a ring.
[[nodiscard]] std::vector<Expr> stored_subscripts(const Flow& flow, const Stage& stage,
                                                  std::vector<Expr> subscripts);
[[nodiscard]] const std::optional<Recurrence::Ring>& ring_of(const Stage& stage);

/// The outermost reads in `values` that change with `time` and may run ahead of it: they lie in no loop, and
/// depend on no symbol, no load and no element of `own`.
[[nodiscard]] std::vector<Expr> early_reads(const std::vector<Expr>& values, const Expr& time, TensorId own);

/// `expr` with each of `nodes` replaced by its entry of `values`.
[[nodiscard]] Expr with_values(const Expr& expr, const std::vector<Expr>& nodes,
                               const std::vector<Expr>& values);

}  // namespace tc::schedule
