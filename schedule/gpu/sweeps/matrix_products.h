#pragma once

#include <optional>

#include "schedule/groups/terms.h"

namespace tc::schedule::sweeps {

/// The 16-bit type that holds every value of `expr`, if it has one by construction.
[[nodiscard]] std::optional<Type> narrow_type(const Flow& flow, const Expr& expr);

/// How tensor cores multiply two factors. Unless both have one narrow type, each is cut into *limbs* of
/// `bfloat16` that add up to it exactly: three for a `float`, two for a `half`.
struct Precision {
  Type element = Type::bfloat16;
  int64_t first_limbs = 1;
  int64_t second_limbs = 1;

  [[nodiscard]] bool has_limbs() const { return first_limbs + second_limbs > 2; }
};
[[nodiscard]] Precision precision_of(const Flow& flow, const Expr& first, const Expr& second);

/// A sum in `float` of `first * second * scale`, where each factor has an index that the other lacks.
struct MatrixSum {
  Expr first;
  Expr second;
  Expr scale;  ///< Depends on no summed index.
  Precision precision;
  Expr is_trusted;  ///< Where this fails, moving the scale may have let products underflow.
};
[[nodiscard]] std::optional<MatrixSum> as_matrix_sum(const Flow& flow, const Expr& expr);
[[nodiscard]] bool has_matrix_sum(const Flow& flow, const Expr& expr);
/// Whether `value` reads a tensor whose stage has one.
[[nodiscard]] bool reads_product(const Flow& flow, const Expr& value);

}  // namespace tc::schedule::sweeps
