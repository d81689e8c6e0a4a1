#pragma once

#include <set>

#include "schedule/gpu/sweeps/sweep.h"

namespace tc::schedule::sweeps {

/// Gives rows to the stages of decoding, which have none as written, where that makes them a sweep with a
/// last product. Heads that share their keys, as in `K(h / 4, ...)`, are rows once `h` is split. A lone query
/// is taken twice. The stages of `streamed` tensors are left alone.
void find_few_rows(Context& context, const std::set<TensorId>& streamed);

}  // namespace tc::schedule::sweeps
