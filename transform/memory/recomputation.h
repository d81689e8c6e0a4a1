#pragma once

#include <cstddef>
#include <map>
#include <optional>

#include "plan/options.h"
#include "plan/target.h"
#include "polyhedral/loops/phases.h"
#include "transform/terms.h"

namespace tc::transform {

struct Recomputed {
  Phases phases;
  /// By a phase's position and a tensor of its flow: a number that the copies of one long sum share. They
  /// have the same bits only if they are mapped alike, which is left to the caller.
  std::map<size_t, std::map<TensorId, int>> long_sums;
  int long_sum_count = 0;
};

/// Where a temporary that one phase leaves to others would exceed `Target::scratch_bytes`, or an option asks
/// for chunks, hands on copies of the much smaller tensors that it is made of. Each phase that reads it then
/// computes it, and so can do that in chunks. Legal because those copies are written exactly when the
/// temporary was, and its rounding is settled first. Absent if there is no such temporary.
[[nodiscard]] std::optional<Recomputed> recompute_in_each_phase(const Phases& phases, const Target& target,
                                                                const Options& options);

}  // namespace tc::transform
