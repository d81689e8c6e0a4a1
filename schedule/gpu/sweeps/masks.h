#pragma once

#include "dsl/algebra/simplify.h"
#include "schedule/gpu/sweeps/sweep.h"

namespace tc::schedule::sweeps {

/// Whether `term` counts as 0 everywhere. A factor that is 0 makes a product 0.
[[nodiscard]] bool is_surely_zero(const Expr& term);

/// The conditions on indices under which all terms of a sweep are their reductions' identities.
///
/// They are quasi-affine in the row, the column and *parameters*: whatever integers are the same for a whole
/// tile, such as a batch's index, its length in memory, or a size that varies.
class Mask {
 public:
  enum class Use : uint8_t {
    alone,
    with_tables,  ///< A tile is full only if its `MaskTables` say so too.
    estimate,     ///< It holds for the typical sizes alone.
  };
  explicit Mask(const Sweep& sweep, Use use = Use::alone);

  [[nodiscard]] bool skips() const { return !is_true(live_); }
  [[nodiscard]] bool depends_on_data() const;
  /// Whether only the data tells how many steps a tile has, as with the lengths of a cache.
  [[nodiscard]] bool has_open_lengths() const { return depends_on_data() && density() == 1; }
  /// Whether some of its conditions are not quasi-affine, but `MaskTables` can bound them.
  [[nodiscard]] bool gains_by_tables() const { return gains_by_tables_; }
  /// For those, in terms of the sweep's indices: where a term may count, and what a full tile needs of them.
  [[nodiscard]] const Expr& whole_condition() const { return whole_; }
  [[nodiscard]] const Expr& tabled_full() const { return tabled_full_; }
  /// Whether it empties all columns past a varying end, so that a step need not test for those as well.
  [[nodiscard]] bool covers_tail() const;
  /// About which share of all pairs count, for an estimate.
  [[nodiscard]] double density() const;
  /// Whether terms count only where an `Op::likely` fails, and tables can find those tiles.
  [[nodiscard]] bool is_seldom_live() const;

  /// The steps in which a term may count for the tile of rows `row_tile`, and whether one does at `step`.
  /// These, and the next, are in terms of the batch. The ranges of the two variables do not vary.
  struct Steps {
    Expr first;
    Expr last;
    Expr is_live;
  };
  [[nodiscard]] Steps steps_of(const Expr& row_tile, int64_t rows, const Expr& step, int64_t columns) const;
  /// Whether `in_full_tile` holds for a tile.
  [[nodiscard]] Expr is_full(const Expr& row_tile, int64_t rows, const Expr& step, int64_t columns) const;
  /// `terms` without the conditions that a tile in the midst of the mask need not test.
  [[nodiscard]] std::vector<Expr> in_full_tile(const std::vector<Expr>& terms) const;

 private:
  void find_usual_values();
  Expr parameter_for(const Expr& value);
  /// Null unless `condition` is quasi-affine.
  Expr with_parameters(const Expr& condition);
  Expr affine_part(const Expr& condition, bool otherwise);

  const Sweep& sweep_;
  Use use_;
  Expr row_;  ///< The ranges of these two enclose those of all calls.
  Expr column_;
  Expr has_row_;
  std::vector<Expr> parameters_;
  std::vector<Expr> parameter_values_;
  Expr live_ = dsl::make_boolean(true);
  Expr full_ = live_;
  Expr whole_ = live_;
  Expr tabled_full_ = live_;
  bool gains_by_tables_ = false;
  std::vector<Expr> conditions_;  ///< As the terms have them.
  std::vector<Expr> usual_;       ///< Their values in a full tile.
};

}  // namespace tc::schedule::sweeps
