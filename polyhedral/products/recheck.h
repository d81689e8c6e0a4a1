#pragma once

#include <vector>

#include "polyhedral/codegen/emitter.h"
#include "polyhedral/products/product.h"

// Factoring a sum, padding its factors or taking it through a transform keeps its value up to rounding only
// while all is finite. A NaN or an infinity among the terms always leaves a total that is not finite, and so
// does an overflow on the way. Computing just those totals again, as they were written, therefore gives what
// the language asks.
namespace tc::polyhedral::products {

/// Makes `stores` if all `totals` are finite. Otherwise evaluates `written` for the same elements: those at
/// `subscripts`, as the variables of `tile` run.
void store_or_recompute(Emitter& emitter, const std::vector<Expr>& totals, std::vector<Store> stores,
                        const Stage& written, const std::vector<Expr>& subscripts, const Variables& tile);

/// Computes `stage`, trusting `total` for the reduction of `product` wherever it is finite.
[[nodiscard]] Part map_rechecked(const Context& context, const Stage& stage, const Product& product,
                                 const Expr& total);

}  // namespace tc::polyhedral::products
