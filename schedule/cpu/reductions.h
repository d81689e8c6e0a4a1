#pragma once

#include <vector>

#include "schedule/cpu/nest.h"

// The forms that a nest's reduction takes for the sake of vectors.
namespace tc::schedule::cpu {

/// Gives the nest its `reduction`, if it has a long one. A variable that subscripts divide becomes a quotient
/// and a remainder, so that they are linear.
void choose_reduction(const Flow& flow, Nest& nest);

/// The condition without which a term of `reduction` is the identity.
[[nodiscard]] Expr own_condition(const Expr& reduction);
/// The indices on which the end of a ragged reduction depends. Its loop serves one value of each at a time.
[[nodiscard]] std::vector<Expr> indices_of_ends(const Nest& nest);

/// Lets a large product of `bfloat16` matrices take its terms two at a time, if the processor can.
void pair_terms(Context& context, Nest& nest);

}  // namespace tc::schedule::cpu
