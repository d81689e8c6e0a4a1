#pragma once

#include <map>
#include <set>

#include "schedule/gpu/sweeps/sweep.h"

namespace tc::schedule {

/// By the tensor of their first output. The stages of the other outputs follow that one's.
using Sweeps = std::map<TensorId, sweeps::Sweep>;

/// Inlines matrix products, and the maps and reductions that follow them, into the stages that can then be
/// sweeps, where that pays. Those stages become `Swept`. The stages of `streamed` tensors are left alone.
///
/// A tensor is not both computed on chip and stored by another kernel, as its bits could then differ. Nor do
/// two sweeps both compute a sum over their columns.
[[nodiscard]] Sweeps form_sweeps(Context& context, const std::set<TensorId>& streamed);

}  // namespace tc::schedule
