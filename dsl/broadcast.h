#pragma once

#include <vector>

#include "dsl/scope.h"

namespace tc::dsl {

/// The indices for which the `...` of one statement stand. In each access they are the dimensions that its
/// other subscripts leave. These are matched from the last, and one of extent 1 is repeated, as in NumPy.
class Broadcast {
 public:
  Broadcast() = default;
  /// Declares the statement's target in `scope`, since its rank may follow from the reads.
  Broadcast(const syntax::Statement& statement, Scope& scope);

  [[nodiscard]] TensorId target() const { return target_; }
  /// They take the statement's first ids.
  [[nodiscard]] const std::vector<typed::Index>& indices() const { return indices_; }
  /// The tensors whose extents give the indices' ranges.
  [[nodiscard]] const std::vector<TensorId>& measured() const { return measured_; }
  /// What the `...` of `access` stands for.
  [[nodiscard]] std::vector<Expr> subscripts_of(const syntax::Term& access, TensorId tensor,
                                                size_t rank) const;

 private:
  void add_access(const syntax::Term& access, TensorId tensor, size_t rank);
  void add_reads(const syntax::Term& term, std::string_view unmeasured, Scope& scope);

  TensorId target_ = 0;
  bool is_target_open_ = false;  ///< It takes its extents from the indices.
  std::vector<typed::Index> indices_;
  std::vector<TensorId> measured_;
};

}  // namespace tc::dsl
