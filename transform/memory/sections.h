#pragma once

#include <map>
#include <optional>
#include <set>
#include <vector>

#include "transform/terms.h"

namespace tc::transform {

/// What the chunks divide in one stage.
struct CutAxis {
  /// One of the stage's indices, or a variable that its value reduces over. Null if `picked_dimension` is
  /// set.
  Expr variable;
  /// For a stage that is just a read, and takes each element from whichever chunk holds it: the dimension of
  /// the tensor that it reads.
  std::optional<size_t> picked_dimension;
  Extent extent = 1;

  bool operator==(const CutAxis&) const = default;
};

/// A way to run some stages in chunks.
struct Cut {
  Extent extent = 1;
  /// By a stage's position. A stage without one is computed whole for each chunk.
  std::map<size_t, CutAxis> axes;
  /// For a recurrence that is cut along its steps, the tensor that hands the last ones to the next chunk.
  std::map<size_t, TensorId> histories;
};

/// Stages that run together, before those of the next section.
struct Section {
  std::set<size_t> stages;  ///< Positions in the flow.
  std::vector<Cut> cuts;    ///< Up to two, along which it may run in chunks.
  /// Can run inside the first cut, if that has chunks of one point, although stages accumulate along them.
  std::optional<Cut> inner_cut;
};

/// Whether other flows compute the long sum of `stage` too. Before fusion, no other one must be stored.
[[nodiscard]] bool is_copied_sum(const Flow& flow, const Stage& stage);
/// The axis along which every flow cuts such a sum: its longest, or with a `rank` of 1 the next.
[[nodiscard]] std::optional<CutAxis> axis_of_copies(const Stage& stage, size_t rank);
/// Whether each chunk along `axis` adds to all of the stage's tensor, rather than computes a part of it.
[[nodiscard]] bool accumulates(const Stage& stage, const CutAxis& axis);
/// How far back along `axis` a recurrence reads itself: 0 for any other stage, and nothing if it reads
/// ahead.
[[nodiscard]] std::optional<int64_t> history_along(const Stage& stage, const CutAxis& axis);
/// The dimensions of the tensor that `read` walks whole, with `variable` as a bare subscript.
[[nodiscard]] std::vector<size_t> dimensions_along(const Flow& flow, const Expr& read, const Expr& variable);

/// Divides a flow so that no temporary of over `kept_bytes` is needed outside a section. Each section that
/// needs such a *transient* computes it anew, and can do so a chunk at a time. Every other stage is in one
/// section. Cuts are preferred whose chunks fit in `budget_bytes`, and that follow `axis_of_copies`.
[[nodiscard]] std::vector<Section> divide_into_sections(const Flow& flow, double kept_bytes,
                                                        double budget_bytes, size_t copy_rank);

}  // namespace tc::transform
