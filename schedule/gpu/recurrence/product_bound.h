#pragma once

#include <optional>

#include "schedule/gpu/recurrence/kept_keys.h"
#include "schedule/gpu/recurrence/key_forms.h"
#include "schedule/gpu/recurrence/separation.h"
#include "schedule/groups/group.h"

namespace tc::schedule {

/// A test for the keys of a selection that the tensor cores can make: a row's `start` plus the dot product of
/// the row's *code* and a column's. That is negative only if the column's key is above the row's bar.
///
/// A code holds the factors of a `Separation` as `bfloat16` limbs, the column's own terms, and a margin for
/// all roundings, the key's own included. A row or column with a huge number or a NaN always passes.
class ProductBound {
 public:
  static constexpr int64_t kStepWords = 8;  ///< Of a code, in one product of the tensor cores.
  static constexpr int64_t kGroup = 16;     ///< So many codes lie together in a table.

  /// Tables of codes are (group, step, lane, 4): a lane loads its words of a step of two codes at once.
  struct Tables {
    TensorId rows = 0;
    TensorId columns = 0;
    TensorId offsets = 0;  ///< For each row, what its own terms add to its start.
  };

  /// Nothing unless the keys order a separable value, or its square root.
  [[nodiscard]] static std::optional<ProductBound> of(const Selection& selection);

  [[nodiscard]] int64_t products() const { return separation_.products(); }
  [[nodiscard]] int64_t steps() const;
  /// Fills all of the tables. Codes past the last row or column repeat it.
  [[nodiscard]] Part write_tables(const Flow& flow, const Selection& selection, const Tables& tables) const;
  /// For a row that wants no key above `largest`.
  [[nodiscard]] Expr start(const Expr& largest, const Expr& offset) const;

  int64_t limbs = 1;  ///< Of each factor: 1 or 2.

 private:
  struct Side;

  [[nodiscard]] double float_error() const;
  [[nodiscard]] std::vector<Expr> centres(Emitter& emitter, const Selection& selection) const;
  [[nodiscard]] Side side_of(const std::vector<Expr>& centres, bool is_row) const;
  [[nodiscard]] std::vector<Expr> code_of(Emitter& emitter, const Side& side, bool is_row) const;

  Screen screen_;
  Separation separation_;  ///< Of a value that grows with the key.
  double bar_sign_ = 1;    ///< Turns the screen's bar into one for that value, or for its root.
  bool is_root_ = false;
};

}  // namespace tc::schedule
