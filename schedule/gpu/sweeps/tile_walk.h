#pragma once

#include <functional>

#include "schedule/gpu/sweeps/column_values.h"
#include "schedule/gpu/sweeps/mask_tables.h"

namespace tc::schedule::sweeps {

/// What a block owns at one time.
struct Tile {
  std::vector<Expr> batch;  ///< Values for those variables. `with_summand` adds the summed ones.
  Expr row_tile;
  Expr first_step;  ///< A step is a tile of columns.
  Expr last_step;   ///< Never before the first.
  Expr split;
};

/// The order of tiles and steps, on which all threads of a kernel must agree.
class TileWalk {
 public:
  TileWalk(Emitter& builder, const Sweep& walked, const SweepLayout& chosen, const MaskTables& tables,
           const Target& target);

  [[nodiscard]] bool skips() const { return mask.skips() || layout.has_tables; }
  void for_each_tile(const std::function<void(const Tile&)>& work) const;
  /// Calls `work` for each turn in which a value of the summed batch falls to `tile`.
  void for_each_summand(const Tile& tile, const std::function<void(const Expr& turn)>& work) const;
  /// `tile` with the value of that turn, or else with the last of all.
  [[nodiscard]] Tile with_summand(Tile tile, const Expr& turn) const;
  /// The step that comes before the loop over the others, where mixes overlap.
  [[nodiscard]] const Expr& opening_step(const Tile& tile) const {
    return opens_with_tail() ? tile.last_step : tile.first_step;
  }
  /// Leaves out the opening step if `skipped`, which is 0 or 1. The first step always counts as live.
  void for_each_step(const Tile& tile, int64_t skipped, const std::function<void(const Expr&)>& work) const;
  /// Whether the mask leaves a step of the rows of `group` whole, and the columns do not end within it.
  [[nodiscard]] Expr is_full(const Tile& tile, const Expr& group, const Expr& step) const;
  /// The part of that which takes loads.
  [[nodiscard]] Expr is_full_by_tables(const Tile& tile, const Expr& step) const;
  /// `step` if it is whole, and else an earlier one that is, so that loads for a usual step can come before
  /// the test for one. Null unless the columns vary and have such a step.
  [[nodiscard]] Expr declare_whole(const Expr& step) const;
  /// Where a chunk of a feed starts among its products' terms.
  [[nodiscard]] Expr first_term(const Tile& tile, const Feed& feed, const Expr& chunk) const;

  Emitter& emitter;
  const Sweep& sweep;
  const SweepLayout& layout;
  const std::vector<const TileProduct*> products;
  const Mask mask;
  const ColumnValues column_values;

 private:
  // These two give the batch as one number, and leave the steps of a swept tile open.
  [[nodiscard]] Tile swept_tile_at(const Expr& number) const;
  [[nodiscard]] Tile stored_tile_at(const Expr& number) const;
  [[nodiscard]] Tile tile_at(const Expr& number) const;

  /// `value`, of the mask or of its tables, for a tile of rows and a step.
  [[nodiscard]] Expr placed(const Expr& value, const Tile& tile, const Expr& step) const;

  /// Where no mask needs a branch in the loop, the end of varying columns does not either.
  [[nodiscard]] bool opens_with_tail() const;

  const MaskTables& tables_;
  Extent batches_together_;
  // Placeholders, and what the mask says in terms of them.
  Expr row_tile_;
  Expr step_;
  Mask::Steps steps_;
  Expr group_tile_;
  Expr is_full_;
};

}  // namespace tc::schedule::sweeps
