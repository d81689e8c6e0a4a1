#pragma once

#include <vector>

#include "kernel/emitter.h"

namespace tc::kernel {

inline constexpr int64_t kGroupThreads = 4 * kWarp;  ///< Four warps, a *group*, hold a tile together.
inline constexpr int64_t kStripRows = 64;
inline constexpr int64_t kQuadLanes = 4;  ///< The threads that share a row.
inline constexpr int64_t kPlainRun =
    2;  ///< The neighbouring columns that a thread has, if none are shuffled.

/// One thread's elements of a tile, by row and then by column.
using TileValues = std::vector<std::vector<Expr>>;

/// `float` values in the registers of a group, laid out as the tensor cores want their totals. A thread has
/// two rows of each strip of 64, and a quarter of the columns.
class RegisterTile {
 public:
  /// Starts at 0.
  RegisterTile(Emitter& emitter, int64_t strips, int64_t columns);

  /// Of the group's rows, this thread's `r`-th.
  [[nodiscard]] static Expr row(const Expr& thread, const Expr& r);
  [[nodiscard]] static Expr column(const Expr& thread, const Expr& q);
  /// What to put at `position` so that each thread gets runs of `run` neighbours, not of 2. It shuffles
  /// within each `4 * run`.
  [[nodiscard]] static Expr in_runs(const Expr& position, int64_t run);
  /// The reverse.
  [[nodiscard]] static Expr out_of_runs(const Expr& place, int64_t run);

  [[nodiscard]] int64_t strips() const { return strips_; }
  [[nodiscard]] int64_t columns() const { return columns_; }
  [[nodiscard]] Expr at(int64_t r, const Expr& q) const;
  [[nodiscard]] TileValues values() const;
  [[nodiscard]] Store store_of(int64_t r, int64_t q, const Expr& value) const;
  void set(const TileValues& values) const;
  void add(TileValues more) const;
  void clear() const;
  /// A copy in which each thread has runs of 8, as by `in_runs`. The lanes of a quad exchange them. What is
  /// left after the last 32 columns stays as it is.
  [[nodiscard]] RegisterTile exchanged() const;
  /// Of the registers for a strip's columns from `column` on, a multiple of 8.
  [[nodiscard]] ir::Address address(int64_t strip, int64_t column) const;

 private:
  [[nodiscard]] Expr register_of(int64_t r, const Expr& q) const;

  Emitter* emitter_;
  int64_t strips_;
  int64_t columns_;
  ArrayId array_;
};

/// A left factor in the registers of a group: for each strip, four words for each 16 terms.
using Words = std::vector<Expr>;

/// `values` as a sum of so many `limbs` of `element`, the largest first. Each takes what the earlier ones
/// leave, rounded. Several limbs are of `bfloat16`.
[[nodiscard]] std::vector<Words> to_words(Emitter& emitter, const TileValues& values, Type element,
                                          int64_t limbs);

}  // namespace tc::kernel
