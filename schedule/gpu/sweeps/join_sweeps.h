#pragma once

#include <map>
#include <set>

#include "schedule/gpu/sweeps/sweep.h"

namespace tc::schedule::sweeps {

/// Joins the `sweeps` that are faster in one kernel, and brings their stages together. Of the
/// temporaries, only the `needed` ones will be computed. Gives each tensor of a sweep that sweep's first.
[[nodiscard]] std::map<TensorId, TensorId> join_sweeps(Context& context, std::map<TensorId, Sweep>& sweeps,
                                                       const std::set<TensorId>& needed);

}  // namespace tc::schedule::sweeps
