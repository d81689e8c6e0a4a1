#pragma once

#include <optional>
#include <vector>

#include "dsl/algebra/terms.h"

// Floating expressions whose last bit is specified. Left alone, a product fuses with a sum that takes it, and
// a quotient or a root may be off by 2 ulp.
namespace tc::algebra {

[[nodiscard]] Expr real(Type type, double value);
[[nodiscard]] std::optional<double> as_real(const Expr& expr);

[[nodiscard]] double least_normal(Type type);
/// The largest relative error of one rounding.
[[nodiscard]] double unit_roundoff(Type type);
[[nodiscard]] Expr size_of(const Expr& value);
[[nodiscard]] Expr is_finite(const Expr& value);

[[nodiscard]] bool is_quotient(const Expr& expr);
/// If `expr` rounds a value to 16 bits and widens it again, the 16-bit type.
[[nodiscard]] std::optional<Type> rounding_of(const Expr& expr);

/// A value, and the condition without which it is 0.
struct Padded {
  explicit Padded(Expr whole);

  Expr value;
  Expr guard;
};

struct Factors {
  std::vector<Expr> numerators;
  std::vector<Expr> divisors;
};
/// Takes products and quotients apart, also under roundings to 16 bits if `sees_through_roundings`.
[[nodiscard]] Factors factors_of(const Expr& expr, bool sees_through_roundings = false);

/// A value as `rest` times a positive constant, up to rounding.
struct Scaled {
  Expr rest;
  double scale = 1;
};
/// Takes out the positive constants that multiply or divide `expr`, while their product stays moderate.
[[nodiscard]] Scaled without_scale(const Expr& expr);

/// `value` itself, which no rewrite looks into from outside: a product is rounded before a sum takes it.
[[nodiscard]] Expr rounded(const Expr& value);
[[nodiscard]] Expr multiply_add(const Expr& left, const Expr& right, const Expr& addend);
/// `expr` as one fused multiply-add if it is a floating sum or difference with a product, else null.
/// Of two products the right one is fused, so a sum has the same bits in a loop as written out.
/// A difference of two products stays as it is, so that it is 0 where they are equal.
[[nodiscard]] Expr fused(const Expr& expr);

}  // namespace tc::algebra
