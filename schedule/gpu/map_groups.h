#pragma once

#include <vector>

#include "schedule/gpu/readouts/readout.h"
#include "schedule/gpu/streams/stream.h"
#include "schedule/gpu/sweeps/form_sweeps.h"

namespace tc::schedule {

/// The `Context::mapper` of a GPU.
[[nodiscard]] Parts map_stage_for_gpu(Context& context, const Stage& stage);

/// Joins the stages of a fused flow into groups, and maps each.
[[nodiscard]] Parts map_groups(Context& context, const std::vector<Stream>& streams, const Sweeps& sweeps,
                               const Readouts& readouts);

}  // namespace tc::schedule
