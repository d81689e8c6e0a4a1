#pragma once

#include "kernel/tiles/register_tile.h"
#include "schedule/gpu/sweeps/tile_walk.h"

namespace tc::schedule::sweeps {

/// The columns of a `RegisterTile`: `width` positions of a walk through `variables`, from `first` on.
struct Span {
  Variables variables;
  int64_t width = 0;
  Expr first = dsl::make_integer(0);
  int64_t run = kPlainRun;  ///< As for `RegisterTile::in_runs`, as far as whole shuffles reach.
  bool is_whole = false;    ///< It is known to end before the walk does.
};

/// The points of a tile that one computing thread has.
class Points {
 public:
  Points(const TileWalk& walk, const Tile& owned, Expr own_group);

  [[nodiscard]] int64_t row_count() const { return std::ssize(rows_); }
  [[nodiscard]] const Expr& has_row(int64_t r) const { return rows_[r].is_valid; }
  /// Of the thread's `r`-th row, which may lie past the end.
  [[nodiscard]] Expr row(const Expr& r) const;
  [[nodiscard]] Expr column(const Span& span, const Expr& q) const;
  [[nodiscard]] Span span_of(const Expr& step) const;
  /// Per column, whether it lies before the end.
  [[nodiscard]] std::vector<Expr> has_columns(const Span& span) const;

  /// Says that `symbol` stands for the values of `scores`, at the same place of a span of their width.
  void bind(const Expr& symbol, const RegisterTile& scores);
  /// The same for values that are given by row and column.
  void bind(const Expr& symbol, TileValues values);
  /// `span` as values lie that are to be stored along it.
  [[nodiscard]] Span span_to_store(Span span) const;
  /// Binds `symbol` anew, to values that are to be stored along `span`. Gives that span as they then lie.
  [[nodiscard]] Span bind_to_store(const Expr& symbol, const RegisterTile& values, const Span& span);
  /// `roots` with this tile's batch, and the row at `position`.
  [[nodiscard]] std::vector<Expr> in_row(const std::vector<Expr>& roots, const Expr& position) const;
  [[nodiscard]] std::vector<Expr> in_own_row(const std::vector<Expr>& roots, int64_t r) const;
  /// Each of `roots` at each of the thread's columns in row `r`. A row past the end repeats the last.
  [[nodiscard]] TileValues along_row(const std::vector<Expr>& roots, int64_t r, const Span& span) const;
  [[nodiscard]] TileValues everywhere(const Expr& root, const Span& span) const;

  const Tile& tile;
  const Expr group;
  // In `along_row`, these stand for the distances from the block's first row and from the span's first
  // column.
  const Expr row_place;
  const Expr place;
  // And these for the numbers among the thread's own rows and columns.
  const Expr own_row;
  const Expr own_column;

 private:
  void bind_to(const Expr& symbol, std::function<Expr(int64_t, int64_t)> values);

  const TileWalk& walk_;
  std::vector<Position> rows_;
  std::vector<Expr> symbols_;
  std::vector<std::function<Expr(int64_t r, int64_t q)>> values_;  ///< Of the symbols.
};

}  // namespace tc::schedule::sweeps
