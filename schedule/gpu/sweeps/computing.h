#pragma once

#include "schedule/gpu/sweeps/multiplier.h"
#include "schedule/gpu/sweeps/results.h"

namespace tc::schedule::sweeps {

/// All the work of a group that computes.
void write_computing(const Group& group, const Results& results);

}  // namespace tc::schedule::sweeps
