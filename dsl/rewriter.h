#pragma once

#include <functional>
#include <unordered_map>

#include "dsl/expr.h"

namespace tc::dsl {

/// Applies a rule once to each distinct node, after its operands. Simplifies nothing.
class Rewriter {
 public:
  /// `rule` gets a node whose operands are already rewritten, and gives what replaces it.
  explicit Rewriter(std::function<Expr(const Expr&)> rule) : rule_(std::move(rule)) {}

  [[nodiscard]] Expr operator()(const Expr& expr);

 private:
  std::function<Expr(const Expr&)> rule_;
  std::unordered_map<Expr, Expr> results_;
};

/// The value of an operation or a function whose operands are constants, else `node` itself.
[[nodiscard]] Expr fold(const Expr& node);

}  // namespace tc::dsl
