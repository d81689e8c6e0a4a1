#pragma once

#include <utility>
#include <vector>

#include "polyhedral/ir.h"

// A *constraint* is a bounded `int64` that is at least 0 at the points of a loop nest.
namespace tc::polyhedral {

/// The values of a variable from `first` up to `end`, which is left out. Empty unless `first < end`.
struct Span {
  Expr first;
  Expr end;

  bool operator==(const Span&) const = default;
};

[[nodiscard]] Span whole_span(const Expr& variable);
[[nodiscard]] Span intersection(const Span& left, const Span& right);
/// The least span that holds both.
[[nodiscard]] Span hull(const Span& left, const Span& right);

/// Whether the `variables` reach `expr` only through sums, and quotients and remainders by constants.
[[nodiscard]] bool is_quasi_affine(const Expr& expr, const std::vector<Expr>& variables);
/// The one that says what `condition` does, if that compares integers, else null.
[[nodiscard]] Expr as_constraint(const Expr& condition);
/// Those that keep `variable` within `span` times `scale`.
[[nodiscard]] std::vector<Expr> constraints_of(const Expr& variable, const Span& span,
                                               const Extent& scale = 1);

/// Limits what goes into one question, since isl's time grows steeply with it. It counts variables, and more
/// for factors and divisions. A limit on time would make the code depend on the machine's load.
class Allowance {
 public:
  explicit Allowance(std::vector<Expr> variables) : variables_(std::move(variables)) {}

  /// Whether `expr` is quasi-affine in the variables and still fits. If so, it is counted.
  [[nodiscard]] bool admits(const Expr& expr);

 private:
  [[nodiscard]] int64_t weight_of(const Expr& expr) const;

  std::vector<Expr> variables_;
  int64_t spent_ = 0;
};

struct Projection {
  Span span;
  Expr condition;  ///< Without which there is no value at all.
};

/// Holds every value that `value` takes where the `variables` meet the `constraints` and lie in their ranges.
/// All are quasi-affine. If `value` is the only variable and is never divided, it holds no other value.
[[nodiscard]] Projection project(const Expr& value, const std::vector<Expr>& variables,
                                 std::vector<Expr> constraints);

}  // namespace tc::polyhedral
