#pragma once

#include <memory>

#include "schedule/gpu/sweeps/column_feed.h"

// How the tiles of factors get to shared memory in time.
namespace tc::schedule::sweeps {

/// One chunk of one step.
struct Portion {
  const Tile& tile;
  Expr step;
  Expr chunk;
};

/// The feeds of a kernel in shared memory, and the copies that fill them.
class Feeds {
 public:
  Feeds(const Flow& flow, const TileWalk& walk);

  [[nodiscard]] PlacedTile tile_in(size_t feed, const Expr& slot, const Parcel& parcel) const;
  [[nodiscard]] Type type_of_pairs() const { return type_of_pairs_; }
  /// Whether the copy engine leaves some of what goes to a feed's ring to threads.
  [[nodiscard]] bool needs_threads(size_t feed) const;
  /// For some threads among which `thread` numbers this one from 0.
  void copy_by_threads(size_t feed, const Expr& slot, const Portion& portion, const Expr& thread) const;
  /// For one thread.
  void copy_by_engine(size_t feed, const Expr& slot, const Portion& portion,
                      const ir::Address& barrier) const;

 private:
  [[nodiscard]] TileCopy::Place place_of(size_t feed, const Parcel& parcel, const Portion& portion) const;

  const TileWalk& walk_;
  Type type_of_pairs_ = Type::bfloat16;
  std::vector<ArrayId> arrays_;
  std::vector<std::vector<TileCopy>> copies_;  ///< Per feed and parcel.
};

/// What computing groups ask of whoever fills the feeds. They take each feed's portions in order.
class Supply {
 public:
  virtual ~Supply() = default;

  virtual void start(const Tile& tile) = 0;
  /// Waits for the portion, and gives its slot.
  [[nodiscard]] virtual Expr take(size_t feed, const Portion& portion) = 0;
  /// Waits again for the portion that was taken last. ptxas moves nothing across such a wait.
  virtual void take_again(size_t feed) = 0;
  /// Frees the slot that was taken last, or `earlier` takes before that.
  virtual void release(size_t feed, int64_t earlier) = 0;
};

/// The computing threads start the copies for later portions themselves, and meet at a barrier for each.
[[nodiscard]] std::unique_ptr<Supply> supply_by_all_threads(const TileWalk& walk, const Feeds& feeds);

/// A group that does nothing but fill the feeds, and the rings between it and the others.
class Loader {
 public:
  /// The whole block must come here, and then to a barrier.
  Loader(const TileWalk& walk, const Feeds& feeds, const std::optional<ColumnFeed>& columns);

  void write_loading() const;
  [[nodiscard]] std::unique_ptr<Supply> supply() const;

 private:
  /// Whether the ring of pairs still holds those of `tile`. The register `latest` tells whose it holds.
  [[nodiscard]] Expr has_pairs_of(const Tile& tile, const Expr& latest) const;
  /// The last of `cursors` is that of the columns, if they have a feed.
  void load_tile(const std::vector<Ring::Cursor>& cursors, const Tile& tile, const Expr& thread,
                 const Expr& has_pairs) const;
  void fill(const Ring::Cursor& cursor, size_t feed, const Portion& portion, const Expr& thread,
            const Expr& is_there = dsl::make_boolean(false)) const;

  const TileWalk& walk_;
  const Feeds& feeds_;
  const std::optional<ColumnFeed>& columns_;
  std::vector<Ring> rings_;
};

}  // namespace tc::schedule::sweeps
