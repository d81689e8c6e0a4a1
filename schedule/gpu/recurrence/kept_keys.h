#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "dsl/algebra/tails.h"
#include "kernel/emitter.h"
#include "polyhedral/orders/keys.h"
#include "schedule/groups/terms.h"

// What the kernels of a selection share: the least keys of a row so far, and the marks of those that may join
// them.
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

/// Whether all reductions in `expr` are plain, and short enough to be written out in a key.
[[nodiscard]] bool has_short_reductions(const Expr& expr);
/// `key` with its short reductions of a constant length as sums of their terms.
[[nodiscard]] Expr written_out(const Expr& key);

/// A cheap test by which most keys are seen to be too large: one comparison of `value` with a row's bar.
struct Screen {
  Expr value;                                      ///< The number that the key orders, or else its high half.
  std::optional<polyhedral::Direction> direction;  ///< For a number.

  [[nodiscard]] Expr bar_of(const Expr& key) const;
  /// Ties and NaN pass, and so are left to the whole keys.
  [[nodiscard]] Expr rejects(const Expr& own, const Expr& bar) const;
};
[[nodiscard]] Screen screen_of(const Expr& key);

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

inline constexpr int64_t kMarks = 32;  ///< The bits of a word.

/// A `uint32`.
[[nodiscard]] Expr word(const Expr& number);
[[nodiscard]] Expr word(int64_t number);

/// Calls `body` with the place of each set bit of the registers `marks`, which have `count` in all and end as
/// 0. The threads of a warp take their own bits at the same time.
void for_each_mark(Emitter& emitter, const std::vector<Expr>& marks, int64_t count,
                   const std::function<void(const Expr&)>& body);

}  // namespace tc::schedule
