#pragma once

#include "schedule/gpu/sweeps/form_sweeps.h"

namespace tc::schedule {

/// A sum whose terms are 0 unless an index equals some data, as in a product with a one-hot matrix, takes
/// only those terms: by a gather if it sums over that index, and else by a scatter. The gradient of the
/// element that an `argmax` has found is made of such sums.
void take_hot_terms(Context& context, const std::set<TensorId>& streamed);

}  // namespace tc::schedule
