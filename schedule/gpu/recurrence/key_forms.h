#pragma once

#include <optional>

#include "polyhedral/orders/keys.h"
#include "schedule/groups/terms.h"

// The forms in which the kernels of a selection compute a key.
namespace tc::schedule {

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

}  // namespace tc::schedule
