#pragma once

#include "python/call.h"

namespace tc::python {

/// Lets a tracer whose sizes are symbols ask a call for the shapes of its outputs as formulas.
void bind_shape_formulas(nb::class_<Call, Arguments>& call);

}  // namespace tc::python
