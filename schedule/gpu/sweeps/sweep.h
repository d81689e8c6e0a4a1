#pragma once

#include <optional>
#include <utility>
#include <vector>

#include "dsl/algebra/tuples.h"
#include "kernel/tiles/global_matrix.h"
#include "kernel/tiles/register_tile.h"
#include "schedule/groups/group.h"

namespace tc::schedule::sweeps {

using Variables = std::vector<Expr>;

[[nodiscard]] bool uses_any(const Expr& expr, const Variables& variables);
[[nodiscard]] bool have_equal_ranges(const Variables& first, const Variables& second);
/// Where a walk through `variables` comes to these `values` of them.
[[nodiscard]] Expr position_of(std::vector<Expr> values, const Variables& variables);
/// `flattened`, for a position that may lie past the end, where the result means nothing. The first variable
/// then leaves its range, which spares a division.
[[nodiscard]] std::vector<Expr> walked_to(const std::vector<Expr>& roots, const Variables& variables,
                                          const Expr& position);
/// The count of variables that lie across registers. `Sweep::pin_widths` makes it hold for all calls.
[[nodiscard]] int64_t width_of(const Variables& variables);

struct Factor {
  Expr value;
  Variables own;  ///< The rows, the columns or the mixed indices.
  Variables depth;
  int64_t limbs = 1;
  /// Of a left factor: each thread works out its own elements, which never pass through shared memory.
  bool is_computed = false;
  /// Otherwise one for each limb, from `place_factors` on. Until then they say only how they will lie.
  std::vector<GlobalMatrix> matrices;

  /// Three limbs are those of the value times this, so that even the least `float` has them exactly.
  [[nodiscard]] double scale() const { return limbs == 3 ? 0x1p16 : 1; }
  [[nodiscard]] bool is_transposed() const { return !matrices.empty() && matrices.front().is_transposed; }
  [[nodiscard]] bool is_ragged() const { return !matrices.empty() && matrices.front().is_ragged; }
};

/// Whether the columns of `mixed` are the terms of `factor`, so that one tile serves as both.
[[nodiscard]] bool is_mixed_along_terms(const Factor& mixed, const Factor& factor);

struct TileProduct {
  Type element = Type::bfloat16;
  Factor left;
  Factor right;
  size_t score = 0;  ///< Which one it adds to.
  /// The terms are shuffled so that a thread that computes the left factor has runs of so many.
  int64_t run = kPlainRun;
  Expr streamed;            ///< The largest read of a computed left factor, if it runs along the terms.
  bool is_swapped = false;  ///< The right factor was written first.

  void swap_factors();
  [[nodiscard]] bool has_limbs() const { return left.limbs + right.limbs > 2; }
  /// The pairs of a left and a right limb whose products matter, the smallest first.
  [[nodiscard]] std::vector<std::pair<int64_t, int64_t>> limb_pairs() const;
  /// With the zeros that fill up whole instructions and whole shuffles.
  [[nodiscard]] Extent padded_depth() const;
};

/// What products give for each row and column.
struct Score {
  Expr symbol;  ///< Stands for their sum times `scale`.
  Expr scale;
  /// If the sum can fail to be finite where the score as written is finite, or the reverse, this is that
  /// score.
  Expr written;
  /// It is worked out once, for all its columns, which are the terms of a later product's left factor.
  bool is_lead = false;
};

/// A last product, which sums over the columns.
struct Mix {
  TileProduct product;  ///< Its left factor, the *weight*, is as a member's term, and not yet rounded.
  Expr repair;          ///< The mixes count as members, after the last of those.
};

struct Output {
  TensorId tensor = kNoTensor;
  Variables indices;
  /// Over the indices, the scores and each `own_member` as the total of all columns.
  Expr value;
  Expr is_trusted;  ///< Likewise. Where it fails, `written` is computed in its place.
  Expr written;     ///< The same value, as a stage has it.
};

/// A last product that sums over the rows. Each block adds its share of that to memory.
struct Crossing {
  size_t mix = 0;            ///< Whose weight it takes.
  size_t product = 0;        ///< Whose left factor it takes, with that one's terms as its own columns.
  Output output;             ///< The total is member 0.
  Variables mixed;           ///< The output's indices for those terms.
  std::vector<Expr> places;  ///< The batch and then the columns, in terms of its other indices.
};

/// Stages as work on tiles. A block owns some rows. Products give it scores, for a tile of columns at a time.
/// It stores a function of them, or sweeps all the columns and reduces over them. If one tile has all the
/// columns, it may do both. In each list of variables the last runs fastest.
struct Sweep {
  Variables batch;
  /// The last of the batch, if a sweep that is not swept sums over them. Its one member is that sum.
  Variables summed;
  Variables rows;
  Variables columns;
  bool is_swept = false;    ///< The columns are reduced over.
  Expr stored_column;       ///< If it does both, the stage's index for them.
  bool wants_runs = false;  ///< A thread would load or store in wider vectors if it had runs of columns.
  /// Another kernel computes one of its products too, so it must add their terms in the one usual order.
  bool is_shared = false;

  std::vector<TileProduct> products;  ///< Those of leads come first.
  std::vector<Score> scores;
  std::vector<Member> members;  ///< One tuple of all reductions over the columns but the mixes.
  std::vector<Mix> mixes;
  std::optional<Crossing> crossing;
  /// The 16-bit matrices that the terms read, by row and column, if blocks can copy them. `map_sweep` finds
  /// them.
  std::vector<Factor> pair_reads;
  std::vector<Output> outputs;
  /// Of a swept sweep: functions of the scores, which each step stores. Their indices include the columns.
  std::vector<Output> pair_outputs;
  Expr whole;  ///< The first output in terms of the very factors that the products have.

  /// With those of the mixes last.
  [[nodiscard]] std::vector<TileProduct*> all_products();
  [[nodiscard]] std::vector<const TileProduct*> all_products() const;
  [[nodiscard]] std::vector<Factor*> factors();
  [[nodiscard]] std::vector<const Factor*> factors() const;
  [[nodiscard]] std::vector<Expr> symbols() const;
  /// How many numbers the weights load for each column, whatever the row.
  [[nodiscard]] int64_t column_reads() const;
  [[nodiscard]] std::vector<Expr> weights() const;
  /// The mix whose total `value` takes, or else the first.
  [[nodiscard]] size_t mix_of(const Expr& value) const;
  /// Those of all outputs, in the order of their stages.
  [[nodiscard]] std::vector<TensorId> tensors() const;
  /// Whether its outputs are made of totals, and not of scores.
  [[nodiscard]] bool reduces() const { return is_swept || !summed.empty(); }
  /// The part of the batch that tells tiles apart.
  [[nodiscard]] Variables owned_batch() const { return {batch.begin(), batch.end() - std::ssize(summed)}; }
  /// What is computed for each row and column.
  [[nodiscard]] std::vector<Expr> terms() const;
  [[nodiscard]] bool has_leads() const { return scores.front().is_lead; }
  [[nodiscard]] bool has_limbs() const;
  [[nodiscard]] bool has_ragged_factor() const;
  /// Pins what a thread holds whole: the columns of leads and mixes, and the terms of a sweep that reduces.
  void pin_widths() const;
  /// Changes factors in `whole`, and in the scores as written.
  void replace_in_written(const std::vector<Expr>& nodes, const std::vector<Expr>& values);
  /// Numbers the members anew in all that speaks of them. The mixes count as the last.
  void renumber_members(const std::vector<int>& numbers);
};

}  // namespace tc::schedule::sweeps
