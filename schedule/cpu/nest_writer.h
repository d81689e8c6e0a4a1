#pragma once

#include <map>

#include "schedule/cpu/nest.h"
#include "schedule/cpu/spans.h"

namespace tc::schedule::cpu {

/// What one task does of a nest, in terms of `task`.
struct Share {
  Expr task;  ///< A variable.
  /// Of the indices and the reduced variables. Along vectors, a span starts at a multiple of the register
  /// tile, and one of an index also ends at one or with the index's range.
  Box box;
  /// For each tensor in the workspace, the offset of the element that lies at its start.
  std::map<TensorId, Expr> origins;
};

/// A part with a block for each task, and a thread for each lane.
[[nodiscard]] Part write_nest(const Flow& flow, const Nest& nest, const Share& share);

}  // namespace tc::schedule::cpu
