#pragma once

#include "transform/context.h"

namespace tc::transform {

/// Where a mask keeps a variable between bounds that come from tensors, visits only the values between them,
/// by a ragged reduction (dsl/algebra/ragged.h). Legal because all others give the identity.
///
/// A reduction over the rows instead, as in the gradient of a sparse product, runs from the first row whose
/// bounds may hold a place to the last. Scatters and checks put such an index in a reduction first. Masks are
/// left alone where a tensor has an element for each row and place anyway.
void narrow_to_data_bounds(Context& context);

}  // namespace tc::transform
