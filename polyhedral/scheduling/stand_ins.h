#pragma once

#include <isl/cpp.h>

#include <vector>

#include "polyhedral/ir.h"

namespace tc::polyhedral {

/// Restates expressions for isl, over numbered variables. A term that has none of the given variables, be it
/// a size, a task's position or a bound from data, becomes a parameter of which isl knows only the bounds.
/// That keeps a question small and pins no size. It also makes like questions equal, so that they can share
/// an answer.
class StandIns {
 public:
  /// The stand-ins for the variables themselves.
  [[nodiscard]] static std::vector<Expr> dimensions_for(const std::vector<Expr>& variables);
  /// `expr` is quasi-affine in `variables` (constraints.h).
  [[nodiscard]] Expr restate(const Expr& expr, const std::vector<Expr>& variables);

  [[nodiscard]] const std::vector<Expr>& parameters() const { return parameters_; }
  /// What the parameters stand for.
  [[nodiscard]] const std::vector<Expr>& terms() const { return terms_; }

 private:
  std::vector<Expr> parameters_;
  std::vector<Expr> terms_;
};

// These take stand-ins. Parameter number k is named by `numbered_id(k)`.

[[nodiscard]] isl::id numbered_id(size_t number);
[[nodiscard]] size_t number_of(const isl::id& id);

/// From all integer points to the `values`.
[[nodiscard]] isl::map map_to(const std::vector<Expr>& values, const std::vector<Expr>& dimensions,
                              const std::vector<Expr>& parameters);
/// The points within all bounds at which each of `constraints` is at least 0.
[[nodiscard]] isl::set set_where(const std::vector<Expr>& constraints, const std::vector<Expr>& dimensions,
                                 const std::vector<Expr>& parameters);

}  // namespace tc::polyhedral
