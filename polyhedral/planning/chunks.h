#pragma once

#include <functional>
#include <set>

#include "polyhedral/context.h"

namespace tc::polyhedral {

/// Fuses a flow, and tells which of the temporaries that remain are not stored.
using Fuse = std::function<std::set<TensorId>(Context&)>;

/// Where the temporaries would exceed `Target::scratch_bytes`, or an option asks for chunks, shrinks the flow
/// to one chunk of the outputs and has the plan repeat it. `fuse` is what will next be done to the context.
///
/// A dimension can be cut if every stage that depends on it only hands its index on as a bare subscript. Its
/// chunks are then independent and alike. What does not depend on it is computed again for each chunk.
void cut_into_chunks(Context& context, const Fuse& fuse);

}  // namespace tc::polyhedral
