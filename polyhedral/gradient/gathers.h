#pragma once

#include <unordered_map>
#include <vector>

#include "polyhedral/gradient/versions.h"

// A read is *sparse* if data chooses its elements, and they are few of those of a map or a sum, as the
// winners of `topk` are. Their gradients pass through that statement one by one, and fill no tensor of zeros.
namespace tc::polyhedral {

/// The elements of a sparse read: the sum of `value` over `summed`, where `condition` holds.
struct Gathered {
  std::vector<Expr> summed;
  Expr condition;
  Expr value;
};

class Gathers {
 public:
  Gathers(Writer& writer, const Versions& versions) : writer_(writer), versions_(versions) {}

  /// Whether `read` is sparse, if it is evaluated at `points`.
  [[nodiscard]] bool is_sparse(const std::vector<Expr>& points, const Expr& read) const;
  /// For a read that is.
  [[nodiscard]] Gathered terms_of(const std::vector<Expr>& points, const Expr& read) const;
  /// `expr` with the elements of its sparse reads computed anew, so that it needs none of their tensors.
  [[nodiscard]] Expr recomputed(const std::vector<Expr>& points, const Expr& expr);

 private:
  Writer& writer_;
  const Versions& versions_;
  std::unordered_map<Expr, Expr> tables_;  ///< Per read that has been computed anew.
};

}  // namespace tc::polyhedral
