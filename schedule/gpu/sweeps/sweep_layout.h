#pragma once

#include "kernel/tiles/cores.h"
#include "schedule/gpu/sweeps/sweep.h"

namespace tc::schedule::sweeps {

/// The tile of one limb of one factor, within a slot.
struct Parcel {
  size_t product = 0;  ///< Among `Sweep::all_products`, or else among `Sweep::pair_reads`.
  bool is_left = false;
  int64_t limb = 0;
  SharedTile shape;
  int64_t offset = 0;
};

/// Tiles that are copied together, to the slots of one ring in shared memory.
struct Feed {
  std::vector<Parcel> parcels;
  bool is_per_step = true;  ///< Or else once for a tile of rows.
  int64_t chunk = 0;        ///< Terms per slot.
  Extent chunks = 1;        ///< Slots per step.
  int64_t slots = 2;
  size_t ring = 0;           ///< The feed whose slots it uses: itself, or an earlier one.
  bool is_borrowed = false;  ///< That one has its tile already, transposed, so nothing is copied.

  /// Of what is copied to a slot.
  [[nodiscard]] int64_t size() const;
};

/// Products that have one left factor. They take their terms a chunk at a time, from the feed of the same
/// number.
struct Phase {
  std::vector<size_t> products;
  int64_t columns = 0;
};

/// The part of a crossing's product that each group takes: some strips, or else some of its columns.
struct CrossingShare {
  int64_t strips = 1;
  int64_t columns = 0;
  bool is_by_strips = true;

  [[nodiscard]] int64_t size() const { return strips * kStripRows * columns; }
};

inline constexpr int64_t kCrossingSlots = 2;
inline constexpr int64_t kColumnSlots = 3;
inline constexpr int64_t kMostColumnValues = 6;

/// A block has groups that compute, each for some strips of rows. With `Engine::groups`, one more group
/// copies.
struct SweepLayout {
  Engine engine = Engine::groups;
  int64_t groups = 2;
  int64_t strips = 1;
  int64_t columns = 128;  ///< Of one step.
  int64_t chunk = 64;     ///< The most terms of a slot.
  /// Where few tiles leave the card idle, so many blocks share what each reduces over, or else its terms.
  Extent splits = 1;
  int64_t seats = 0;      ///< The splits are as many as give at most so many tiles. 0 stands for one split.
  bool overlaps = false;  ///< One step's mix runs while the threads weigh the next step's scores.
  bool takes_turns = false;  ///< The groups start their products one after another.
  bool has_runs = false;     ///< See `RegisterTile::in_runs`.
  bool exchanges = false;    ///< Tiles that have no runs get them by `RegisterTile::exchanged`, to be stored.
  bool uses_copy_engine = true;
  bool is_at_once = false;    ///< The products of a step's scores are one chunk each, and start together.
  bool stages_pairs = false;  ///< The sweep's `pair_reads` have a feed.
  /// That feed has a slot for each step. While a block's tiles read the same pairs, they are not copied
  /// again.
  bool keeps_pairs = false;
  bool stages_columns = false;    ///< See column_feed.h.
  bool gains_by_staging = true;   ///< Or else threads load the columns' values sooner themselves.
  bool has_tables = false;        ///< See mask_tables.h.
  bool shares_condition = false;  ///< See flags.h.
  std::optional<CrossingShare> crossing;

  std::vector<Phase> phases;  ///< Those of mixes are the last.
  /// One for each phase. One more, if there is a `resident` one, holds the left factors whole for all steps,
  /// and another the `pairs`.
  std::vector<Feed> feeds;
  std::optional<size_t> resident;
  std::optional<size_t> pairs;

  // Candidates have the counts of the typical call. Only those of `choose_layout` hold for all calls.
  Extent row_tiles = 1;
  Extent column_tiles = 1;
  Extent whole_column_tiles = 1;
  Extent summands = 1;    ///< How many values of the summed batch each tile takes.
  Extent tiles = 1;       ///< That blocks own.
  Extent blocks = 1;      ///< If there are fewer, each takes several tiles, and copies ahead for the next.
  bool persists = false;  ///< There are no more blocks than multiprocessors.
  int64_t resident_blocks = 1;

  int64_t computing_registers = 0;  ///< Per thread. 0 where all groups can keep equal shares.
  int64_t copying_registers = 0;
  double estimate_us = 0;

  [[nodiscard]] int64_t group_rows() const { return strips * kStripRows; }
  [[nodiscard]] int64_t rows() const { return groups * group_rows(); }
  [[nodiscard]] int64_t computing_warps() const { return groups * kGroupThreads / kWarp; }
  [[nodiscard]] int64_t threads() const {
    return (groups + (engine == Engine::groups ? 1 : 0)) * kGroupThreads;
  }
  [[nodiscard]] Extent steps_per_split() const;
  [[nodiscard]] bool is_split() const { return splits != 1; }
  [[nodiscard]] bool has_whole_step() const { return whole_column_tiles.least() > 0; }
  /// Whether the columns may end within a step.
  [[nodiscard]] bool has_tail() const { return whole_column_tiles != column_tiles; }
  /// The weights of a step, as the left factor of a crossing.
  [[nodiscard]] SharedTile crossed_weights() const { return {columns, rows(), true}; }
  [[nodiscard]] bool lends(size_t feed) const;
  [[nodiscard]] int64_t slot_size(size_t feed) const;
  /// How many slots of `ring` a step takes.
  [[nodiscard]] int64_t chunks_in(size_t ring) const;
  /// Whether each ring has room for all that a step takes from it.
  [[nodiscard]] bool holds_a_step() const;
  [[nodiscard]] int64_t shared_bytes() const;
};

/// The variables of the batch along which the `pair_reads` change.
[[nodiscard]] Variables batch_of_pairs(const Sweep& sweep);

/// Whether `target` has tensor cores for all products of `sweep`.
[[nodiscard]] bool has_cores_for(const Target& target, const Sweep& sweep);
/// The one with the least estimate.
[[nodiscard]] OrDeclined<SweepLayout> best_layout(const Sweep& sweep, const Target& target);
/// The same as far as the options leave it, for a sweep that has one and whose factors are placed.
[[nodiscard]] SweepLayout choose_layout(Context& context, const Sweep& sweep);

}  // namespace tc::schedule::sweeps
