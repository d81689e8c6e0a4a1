#pragma once

#include "tests/fuzz/steps.h"

// Steps with loops, orders, ranges from data, bits, and complex and random numbers.
namespace tc::fuzz {

/// Carries a state through passes, which mix its neighbours and may take in or write out a row each.
Array loop(Draft& draft, const Array& from);
/// The values or the places of `sort`, `topk`, `argmax` or `argmin` along the last dimension.
Array order(Draft& draft, const Array& from);
/// Reduces one dimension between bounds from new inputs.
Array reduce_ragged(Draft& draft, const Array& from);
/// `minimum` or `maximum`, of two values, of some dimensions, or into a padded target.
Array take_extremes(Draft& draft, const Array& from);
/// Bit operators, random numbers or 8-bit floats.
Array mix_bits(Draft& draft, const Array& from);
/// A part of a sum of complex products.
Array multiply_complex(Draft& draft, const Array& from);

}  // namespace tc::fuzz
