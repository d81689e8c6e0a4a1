#pragma once

#include <map>
#include <utility>
#include <vector>

#include "polyhedral/scheduling/constraints.h"
#include "schedule/cpu/tasks.h"

namespace tc::schedule::cpu {

using polyhedral::Span;

/// What one task does of a nest, in terms of `task`.
struct Share {
  Expr task;  ///< A variable.
  /// Of some indices and reduced variables. Along vectors, a span starts at a multiple of the register tile,
  /// and ends at one or with the variable's range.
  std::vector<std::pair<Expr, Span>> spans;
  /// For each tensor in the workspace, the offset of the element that lies at its start.
  std::map<TensorId, Expr> origins;

  /// The whole range of a variable that has no span.
  [[nodiscard]] Span span_of(const Expr& variable) const;
};

/// Per nest: its part of the task's tile, less the terms that a mask rules out in the whole tile, and less
/// the elements of local tensors that no later nest then reads.
[[nodiscard]] std::vector<Share> shares_of(const Flow& flow, const Tasks& tasks);

}  // namespace tc::schedule::cpu
