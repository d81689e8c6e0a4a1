#pragma once

#include <map>
#include <unordered_map>
#include <vector>

#include "dsl/graph.h"
#include "polyhedral/ir.h"

namespace tc::polyhedral {

inline constexpr double kLargestHalf = 65504;

/// How large the values of a run of statements can be, whatever the inputs.
class Magnitudes {
 public:
  Magnitudes(const dsl::Graph& graph, const std::vector<dsl::Statement>& statements);

  /// No value of `expr` but NaN is larger in size, up to rounding. Infinite where nothing is known.
  [[nodiscard]] double of(const Expr& expr);

 private:
  [[nodiscard]] double find(const Expr& expr);
  [[nodiscard]] const dsl::Statement* only_writer(const Expr& read) const;
  [[nodiscard]] Expr expanded(Expr expr) const;
  [[nodiscard]] bool is_among(const Expr& term, const Expr& total, Op op) const;
  [[nodiscard]] bool is_at_most_one(const Expr& exponent) const;

  const dsl::Graph& graph_;
  /// Only of the tensors that one statement writes whole, from tensors that no later one changes.
  std::map<TensorId, const dsl::Statement*> writers_;
  std::unordered_map<Expr, double> known_;
};

}  // namespace tc::polyhedral
