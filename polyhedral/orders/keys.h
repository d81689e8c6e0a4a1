#pragma once

#include <cstdint>

#include "polyhedral/ir.h"

// A *key* is an unsigned integer whose order is the one that is wanted of some values. A value of up to 32
// bits and its place fit in one key of 64, so that a plain minimum finds both, and the first of ties.
namespace tc::polyhedral {

enum class Direction : uint8_t { ascending, descending };

/// The key of `value`: a `uint64` if that has 64 bits, else a `uint32`. Zeros tie, and NaN has the largest.
[[nodiscard]] Expr key_of(const Expr& value, Direction direction);
/// The value of `type` that has the 32-bit `key`. A zero has no sign.
[[nodiscard]] Expr value_of_key(const Expr& key, Type type, Direction direction);

/// Two `uint32` as the halves of a `uint64`, and those again.
[[nodiscard]] Expr joined_halves(const Expr& high, const Expr& low);
[[nodiscard]] Expr high_half(const Expr& key);
[[nodiscard]] Expr low_half(const Expr& key);

}  // namespace tc::polyhedral
