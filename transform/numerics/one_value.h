#pragma once

#include "transform/terms.h"

// A value has the same bits wherever it is computed. That would fail if a product fused with a sum in one
// place and were rounded in another, or if two copies of a value were simplified in different ways.
namespace tc::transform {

/// Keeps a product from fusing if the program uses it in more than one way, under a name or spelt again with
/// any subscripts. Sums over a product still fuse it.
void round_shared_products(Flow& flow);

/// Keeps a product from fusing in `exp(product - Top(i))`. A backward pass has no other use of the product,
/// but must get the bits of which the forward pass took the maximum.
void round_shifted_exponents(Flow& flow);

/// `value` with all its rounding decided, for a stage that is about to be copied into several places.
/// Sums of more than `most_terms` terms stay as they are: the caller must see to it that they are shared.
[[nodiscard]] Expr settled(const Expr& value, int64_t most_terms, bool is_strict);

/// A settled `value` with its floating reductions written out, so that no mapping reorders their terms.
[[nodiscard]] Expr with_sums_written_out(const Expr& value);

/// `value` with its last product rounded, so that no copy of it fuses with what its reader adds.
[[nodiscard]] Expr unfused(const Expr& value);

}  // namespace tc::transform
