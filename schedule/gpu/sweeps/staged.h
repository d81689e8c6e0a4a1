#pragma once

#include "schedule/gpu/sweeps/multiplier.h"

namespace tc::schedule::sweeps {

/// What the terms of one step find in shared memory: values of its columns, and tiles of its pair reads.
class Staged {
 public:
  /// Waits for them.
  Staged(const Group& group, const Points& points, const Expr& step);

  /// `terms` with loads of those, for `Points::along_row`.
  [[nodiscard]] std::vector<Expr> in(const std::vector<Expr>& terms) const;
  /// See `ColumnValues`.
  [[nodiscard]] const Expr& is_moderate() const { return is_moderate_; }
  void release() const;

 private:
  const Group& group_;
  std::vector<Expr> nodes_;
  std::vector<Expr> loads_;
  Expr is_moderate_ = dsl::make_boolean(true);
};

}  // namespace tc::schedule::sweeps
