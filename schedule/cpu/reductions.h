#pragma once

#include "schedule/cpu/nest.h"

// The forms that a nest's reduction takes for the sake of vectors.
namespace tc::schedule::cpu {

/// Gives the nest its `reduction`, if it has a long one. A variable that subscripts divide becomes a quotient
/// and a remainder, so that they are linear.
void choose_reduction(const Flow& flow, Nest& nest);

/// Lets a large product of `bfloat16` matrices take its terms two at a time, if the processor can.
void pair_terms(Context& context, Nest& nest);

}  // namespace tc::schedule::cpu
