#pragma once

#include "dsl/algebra/rewrite.h"
#include "schedule/gpu/sweeps/sweep.h"

namespace tc::schedule::sweeps {

/// Takes the special function unit's own exponential and inverse in the terms that are measured from a
/// running maximum, and in those that are about to be rounded to 16 bits: weights, temporaries, outputs, and
/// the terms of a sum over the batch. Limbs keep the usual functions.
void take_quick_functions(const Flow& flow, Sweep& sweep);

/// Replaces the factors of `term` for which `rule` has a replacement, also under conditions and quotients. A
/// small error in one is as small in the whole.
[[nodiscard]] Expr with_factors(const Expr& term, const Rule& rule);

/// The shorter forms of functions and quotients. None calls a subroutine, for which ptxas would stop products
/// from running beside the threads.
[[nodiscard]] Expr in_short_forms(const Expr& expr);
/// The same for the term of a `member` of `sweep`. In a sum, a softplus may take the quick exponential.
[[nodiscard]] Expr term_in_short_forms(const Sweep& sweep, const Member& member);

/// After that, takes the branches out of the exact quotients in quick exponentials, and out of those of
/// scores that are compared with nothing stored. A sweep with a running maximum has no need of it, as it
/// divides only its peaks.
[[nodiscard]] Expr with_short_exponents(const Expr& weight);

}  // namespace tc::schedule::sweeps
