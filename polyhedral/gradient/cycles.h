#pragma once

#include <map>
#include <vector>

#include "polyhedral/gradient/reverse.h"

// A loop is differentiated as a batch of its passes. It first runs just to record a *history* of each
// *state*, which is a tensor that one pass hands to the next. Given those, the passes do not depend on each
// other, so they become plain statements with one more index, and a weight's gradient is one sum over all of
// them. What is missing is the gradient that each pass gets from the next. A second loop carries that
// backwards.
namespace tc::polyhedral {

/// Writes that second loop. `seeds` holds, for tensors of the cycle's body, the gradient by their
/// `Cycle::results` from what follows the loop. Gives, for each of `states`, a tensor with the rest of that
/// gradient.
[[nodiscard]] std::map<TensorId, TensorId> carry_back(Writer& writer, const Versions& versions,
                                                      const Cycle& cycle, const std::vector<TensorId>& states,
                                                      const std::vector<Seed>& seeds, Use use);

}  // namespace tc::polyhedral
