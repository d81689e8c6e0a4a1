#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "dsl/type.h"
#include "dsl/word.h"

// The language's arithmetic on the host, which is defined for all operands.
namespace tc::dsl::arithmetic {

/// The type in which `T`'s arithmetic is defined for all operands.
template <class T>
using Wrapping = std::conditional_t<std::is_floating_point_v<T>, T, uint64_t>;

template <class T>
T negated(T a) {
  return static_cast<T>(-static_cast<Wrapping<T>>(a));
}

template <class T>
T magnitude(T a) {
  if constexpr (std::is_floating_point_v<T>)
    return std::fabs(a);
  else
    return a > T{} ? a : negated(a);
}

/// Whether the truncated division of some value by `b` left a remainder on the wrong side of zero.
template <class T>
bool is_opposite(T remainder, T b) {
  return remainder != T{} && (remainder > T{}) != (b > T{});
}

template <class T>
T quotient(T a, T b) {
  if constexpr (std::is_floating_point_v<T>) {
    return a / b;
  } else {
    if (b == 0) return 0;
    if (std::is_signed_v<T> && b == static_cast<T>(-1)) return negated(a);
    return static_cast<T>(a / b - (is_opposite<T>(a % b, b) ? 1 : 0));
  }
}

template <class T>
T modulus(T a, T b) {
  T remainder{};
  if constexpr (std::is_floating_point_v<T>) {
    remainder = std::fmod(a, b);
    if (remainder == 0) return std::copysign(T{}, b);
  } else if (b != 0 && !(std::is_signed_v<T> && b == static_cast<T>(-1))) {
    remainder = a % b;
  }
  return is_opposite(remainder, b) ? static_cast<T>(remainder + b) : remainder;
}

/// `function`, on words.
template <class Function, class T>
Word on_words(Word a, Word b) {
  return packed(Function{}(unpacked<T>(a), unpacked<T>(b)));
}

/// A generic `Function` of two values, for operands of `type`.
template <class Function>
Operation on_type(Type type) {
  switch (held_type(type)) {
    case Type::int32:
      return on_words<Function, int32_t>;
    case Type::uint32:
      return on_words<Function, uint32_t>;
    case Type::uint64:
      return on_words<Function, uint64_t>;
    case Type::float32:
      return on_words<Function, float>;
    case Type::float64:
      return on_words<Function, double>;
    default:
      return on_words<Function, int64_t>;
  }
}

/// The same for a `Function` that takes only integers. Null for a floating type.
template <class Function>
Operation on_integers(Type type) {
  if (is_floating(type)) return nullptr;
  if (held_type(type) == Type::int32) return on_words<Function, int32_t>;
  if (type == Type::uint32) return on_words<Function, uint32_t>;
  return type == Type::uint64 ? on_words<Function, uint64_t> : on_words<Function, int64_t>;
}

template <bool kIsLeft>
struct Shift {
  template <class T>
  T operator()(T value, T count) const {
    if (static_cast<uint64_t>(count) < 8 * sizeof(T)) return kIsLeft ? value << count : value >> count;
    return kIsLeft || std::cmp_greater_equal(value, 0) ? T{} : static_cast<T>(-1);
  }
};

struct Popcount {
  template <class T>
  int operator()(T value, T /*unused*/) const {
    return std::popcount(static_cast<std::make_unsigned_t<T>>(value));
  }
};

/// `Function`, modulo a power of two on integers.
template <class Function>
struct Wrapped {
  template <class T>
  T operator()(T a, T b) const {
    return static_cast<T>(Function{}(static_cast<Wrapping<T>>(a), static_cast<Wrapping<T>>(b)));
  }
};

}  // namespace tc::dsl::arithmetic
