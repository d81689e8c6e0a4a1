#pragma once

#include <vector>

#include "dsl/algebra/tails.h"
#include "kernel/emitter.h"
#include "schedule/groups/terms.h"

namespace tc::schedule {

struct Selection {
  std::vector<Expr> rows;
  Extent ranks = 0;
  int64_t count = 0;  ///< Of the keys that a thread keeps, which are no fewer.
  Expr column;
  Expr key;
};

[[nodiscard]] Expr no_key();
[[nodiscard]] Expr no_step();

/// The least keys of one row so far, in a thread's registers.
class KeptKeys {
 public:
  /// For the row of that `number`. One past the end repeats the last, and stores nothing.
  KeptKeys(Emitter& emitter, const Selection& selection, const Expr& number);

  /// `formulas` for this row. Their reads that depend on none of `moving` are loaded now, once for all keys.
  [[nodiscard]] std::vector<Expr> for_row(std::vector<Expr> formulas, const std::vector<Expr>& moving) const;
  [[nodiscard]] const Expr& largest() const { return kept_.back(); }
  /// Puts `key` in its place, unless it is there already.
  void insert(const Expr& key) const;
  /// The stores of this thread's share, one of `pieces`. `target` has the piece before the rank.
  [[nodiscard]] std::vector<Store> stores(TensorId target, const Expr& piece, int64_t pieces,
                                          const Expr& guard) const;

 private:
  Emitter& emitter_;
  const Selection& selection_;
  Position row_;
  std::vector<Expr> kept_;
};

}  // namespace tc::schedule
