#include "schedule/gpu/sweeps/feeding.h"

#include <algorithm>
#include <numeric>

#include "dsl/algebra/linear.h"
#include "dsl/algebra/rewrite.h"
#include "dsl/algebra/simplify.h"

namespace tc::schedule::sweeps {
namespace {

/// Each `take` closes one group of copies. A portion is asked for `slots - 1` takes of its own feed before it
/// is needed, and so at least as many of any feed.
class SupplyByAllThreads final : public Supply {
 public:
  SupplyByAllThreads(const TileWalk& walk, const Feeds& feeds)
      : walk_(walk), emitter_(walk.emitter), feeds_(feeds), ahead_(walk.layout.feeds.front().slots - 1) {}

  void start(const Tile& tile) override {
    if (const std::optional<size_t> resident = walk_.layout.resident)
      feeds_.copy_by_threads(*resident, integer(0), {tile, tile.first_step, integer(0)}, emitter_.thread());
    emitter_.loop(ahead_, 1, [&](const Expr& number) {
      for (size_t feed = 0; feed < walk_.layout.phases.size(); ++feed) ask_for(feed, tile, number);
      emitter_.call(Primitive::commit_copies);
    });
  }

  Expr take(size_t feed, const Portion& portion) override {
    if (feed == walk_.layout.resident) return integer(0);
    const Feed& own = walk_.layout.feeds[feed];
    const Expr turn = own.is_per_step ? minus(portion.step, portion.tile.first_step) : integer(0);
    const Expr number =
        plus(times(emitter_.declare(turn, {0, std::max<int64_t>(0, turn->bounds.max)}), own.chunks),
             portion.chunk);
    emitter_.call(Primitive::await_copies, {}, {ahead_ - 1});
    emitter_.barrier();
    ask_for(feed, portion.tile, plus(number, ahead_));
    emitter_.call(Primitive::commit_copies);
    return emitter_.declare(floor_modulo(number, own.slots));
  }

  void take_again(size_t /*feed*/) override {}
  void release(size_t /*feed*/, int64_t /*earlier*/) override {}

 private:
  /// `number` counts the feed's portions of this tile.
  void ask_for(size_t feed, const Tile& tile, const Expr& number) const {
    const Feed& own = walk_.layout.feeds[feed];
    if (own.is_borrowed) return;
    const Expr step = plus(tile.first_step, floor_divide(number, own.chunks));
    emitter_.when(at_most(step, own.is_per_step ? tile.last_step : tile.first_step), [&] {
      const Portion portion{tile, emitter_.declare(step, {0, walk_.layout.column_tiles - 1}),
                            emitter_.declare(floor_modulo(number, own.chunks))};
      feeds_.copy_by_threads(feed, emitter_.declare(floor_modulo(number, own.slots)), portion,
                             emitter_.thread());
    });
  }

  const TileWalk& walk_;
  Emitter& emitter_;
  const Feeds& feeds_;
  int64_t ahead_;
};

class SupplyByLoader final : public Supply {
 public:
  SupplyByLoader(const TileWalk& walk, const Feeds& feeds, const std::vector<Ring>& rings)
      : emitter_(walk.emitter), layout_(walk.layout), feeds_(feeds), cursors_(rings.begin(), rings.end()) {}

  void start(const Tile& /*tile*/) override {}

  Expr take(size_t feed, const Portion& /*portion*/) override {
    Expr slot = cursors_[layout_.feeds[feed].ring].take();
    if (feeds_.needs_threads(feed)) emitter_.call(Primitive::show_to_engines);
    return slot;
  }

  void take_again(size_t feed) override { cursors_[layout_.feeds[feed].ring].take_again(); }
  void release(size_t feed, int64_t earlier) override { cursors_[layout_.feeds[feed].ring].release(earlier); }

 private:
  Emitter& emitter_;
  const SweepLayout& layout_;
  const Feeds& feeds_;
  std::vector<Ring::Cursor> cursors_;
};

}  // namespace

Feeds::Feeds(const Flow& flow, const TileWalk& walk) : walk_(walk) {
  const SweepLayout& layout = walk.layout;
  for (const Feed& feed : layout.feeds) {
    const size_t k = arrays_.size();
    const bool is_of_pairs = k == layout.pairs.value_or(layout.feeds.size());
    if (is_of_pairs) type_of_pairs_ = flow.tensors[walk.sweep.pair_reads.front().value->id].type;
    const Type type = is_of_pairs ? type_of_pairs_ : Type::uint16;
    arrays_.push_back(feed.ring != k ? arrays_[feed.ring]
                                     : walk.emitter.make_shared(type, feed.slots * layout.slot_size(k),
                                                                kTileAlignmentBytes));
    std::vector<TileCopy>& copies = copies_.emplace_back();
    if (feed.is_borrowed) continue;
    for (const Parcel& parcel : feed.parcels) {
      const Factor& factor = is_of_pairs      ? walk.sweep.pair_reads[parcel.product]
                             : parcel.is_left ? walk.products[parcel.product]->left
                                              : walk.products[parcel.product]->right;
      copies.emplace_back(factor.matrices.at(parcel.limb), parcel.shape,
                          layout.has_runs && feed.is_per_step && !parcel.is_left);
      if (layout.engine == Engine::groups && layout.uses_copy_engine) copies.back().try_copy_engine();
    }
  }
}

PlacedTile Feeds::tile_in(size_t feed, const Expr& slot, const Parcel& parcel) const {
  return {parcel.shape, arrays_[feed], plus(times(slot, walk_.layout.slot_size(feed)), parcel.offset)};
}

bool Feeds::needs_threads(size_t feed) const {
  const std::vector<Feed>& feeds = walk_.layout.feeds;
  for (size_t k = 0; k < feeds.size(); ++k) {
    if (feeds[k].ring == feeds[feed].ring &&
        std::ranges::any_of(copies_[k], [](const TileCopy& copy) { return !copy.map; }))
      return true;
  }
  return false;
}

TileCopy::Place Feeds::place_of(size_t feed, const Parcel& parcel, const Portion& portion) const {
  const Feed& own = walk_.layout.feeds[feed];
  const Expr first_column = times(portion.step, own.is_per_step ? walk_.layout.columns : 0);
  TileCopy::Place place{parcel.is_left ? times(portion.tile.row_tile, walk_.layout.rows()) : first_column,
                        walk_.first_term(portion.tile, own, portion.chunk), walk_.sweep.batch,
                        portion.tile.batch};
  if (feed == walk_.layout.pairs.value_or(walk_.layout.feeds.size())) {
    place.first_term = first_column;
  } else if (parcel.product >= walk_.sweep.products.size()) {
    std::swap(place.first_own, place.first_term);
  }
  return place;
}

void Feeds::copy_by_threads(size_t feed, const Expr& slot, const Portion& portion, const Expr& thread) const {
  for (size_t k = 0; k < copies_[feed].size(); ++k) {
    const Parcel& parcel = walk_.layout.feeds[feed].parcels[k];
    if (const TileCopy& copy = copies_[feed][k]; !copy.map)
      copy.start_by_threads(walk_.emitter, place_of(feed, parcel, portion), tile_in(feed, slot, parcel),
                            thread);
  }
}

void Feeds::copy_by_engine(size_t feed, const Expr& slot, const Portion& portion,
                           const ir::Address& barrier) const {
  int64_t elements = 0;
  for (const TileCopy& copy : copies_[feed]) elements += copy.map ? copy.shape.size() : 0;
  if (elements > 0) walk_.emitter.call(Primitive::expect_bytes, {barrier, integer(elements * kNarrowBytes)});
  for (size_t k = 0; k < copies_[feed].size(); ++k) {
    const Parcel& parcel = walk_.layout.feeds[feed].parcels[k];
    if (const TileCopy& copy = copies_[feed][k]; copy.map)
      copy.start_by_engine(walk_.emitter, place_of(feed, parcel, portion), tile_in(feed, slot, parcel),
                           barrier);
  }
}

std::unique_ptr<Supply> supply_by_all_threads(const TileWalk& walk, const Feeds& feeds) {
  return std::make_unique<SupplyByAllThreads>(walk, feeds);
}

Loader::Loader(const TileWalk& walk, const Feeds& feeds, const std::optional<ColumnFeed>& columns)
    : walk_(walk), feeds_(feeds), columns_(columns) {
  for (const Feed& feed : walk.layout.feeds) rings_.emplace_back(walk.emitter, feed.slots);
  walk.emitter.when(in_range(walk.emitter.thread(), 1), [&] {
    for (size_t k = 0; k < rings_.size(); ++k)
      rings_[k].set_up(feeds.needs_threads(k) ? kGroupThreads : 1, walk.layout.computing_warps());
    if (columns) columns->set_up();
    walk.emitter.call(Primitive::show_to_engines);
  });
}

std::unique_ptr<Supply> Loader::supply() const {
  return std::make_unique<SupplyByLoader>(walk_, feeds_, rings_);
}

/// One thread does all that the copy engine can.
void Loader::write_loading() const {
  Emitter& emitter = walk_.emitter;
  bool needs_threads = false;
  for (size_t feed = 0; feed < rings_.size(); ++feed)
    needs_threads = needs_threads || feeds_.needs_threads(feed);
  const Expr seat = floor_modulo(emitter.thread(), kGroupThreads);
  const int64_t threads = needs_threads || columns_ ? kGroupThreads : 1;
  emitter.when(in_range(seat, threads), [&] {
    const Expr thread = emitter.declare(seat, {0, threads - 1});
    std::vector<Ring::Cursor> cursors(rings_.begin(), rings_.end());
    if (columns_) cursors.emplace_back(columns_->ring());
    // A size may mask steps that the layout's typical sizes did not. A step then has no slot of its own.
    const bool keeps_pairs = walk_.layout.keeps_pairs && !walk_.skips();
    const Expr latest = keeps_pairs ? emitter.make_registers({integer(-1)}).front() : nullptr;
    walk_.for_each_tile([&](const Tile& owned) {
      const Expr has_pairs = latest ? has_pairs_of(owned, latest) : dsl::make_boolean(false);
      walk_.for_each_summand(owned, [&](const Expr& turn) {
        load_tile(cursors, walk_.with_summand(owned, turn), thread, has_pairs);
      });
    });
    if (!needs_threads) return;
    emitter.call(Primitive::commit_copies);
    emitter.call(Primitive::await_copies, {}, {0});
  });
}

Expr Loader::has_pairs_of(const Tile& tile, const Expr& latest) const {
  const SweepLayout& layout = walk_.layout;
  const Variables batch = batch_of_pairs(walk_.sweep);
  const Expr own = dot({position_of(substitute(batch, walk_.sweep.batch, tile.batch), batch), tile.row_tile},
                       {layout.row_tiles, 1});
  const Expr is_same = all_of(
      {compute(Op::equal, {own, latest}),
       compute(Op::equal, {integer(layout.column_tiles), integer(layout.feeds[*layout.pairs].slots)})});
  Expr held = walk_.emitter.hold({is_same}).front();
  walk_.emitter.assign({latest}, {own});
  return held;
}

/// The order is that in which the groups wait: a mix that overlaps comes after the next step's products.
void Loader::load_tile(const std::vector<Ring::Cursor>& cursors, const Tile& tile, const Expr& thread,
                       const Expr& has_pairs) const {
  Emitter& emitter = walk_.emitter;
  const SweepLayout& layout = walk_.layout;
  const size_t late = layout.phases.size() - (layout.overlaps ? walk_.sweep.mixes.size() : 0);
  const auto fill_phases = [&](const Expr& step, bool is_per_step) {
    std::vector<size_t> order(late);
    std::iota(order.begin(), order.end(), 0);
    if (layout.pairs)
      order.insert(order.begin() + std::ssize(layout.phases) - std::ssize(walk_.sweep.mixes), *layout.pairs);
    for (const size_t feed : order) {
      if (layout.feeds[feed].is_per_step != is_per_step || layout.feeds[feed].is_borrowed) continue;
      emitter.loop(layout.feeds[feed].chunks, 1, [&](const Expr& chunk) {
        fill(cursors[layout.feeds[feed].ring], feed, {tile, step, chunk}, thread,
             feed == layout.pairs ? has_pairs : dsl::make_boolean(false));
      });
    }
    if (columns_ && is_per_step) columns_->fill(cursors.back(), tile, step, thread);
  };
  if (layout.resident)
    fill(cursors[*layout.resident], *layout.resident, {tile, tile.first_step, integer(0)}, thread);
  fill_phases(tile.first_step, false);
  if (!layout.overlaps)
    return walk_.for_each_step(tile, 0, [&](const Expr& step) { fill_phases(step, true); });
  const std::vector<Expr> before = emitter.make_registers({cast(Type::int32, walk_.opening_step(tile))});
  const auto fill_mix = [&] {
    const Expr step = emitter.declare(cast(Type::int64, before.front()), {0, layout.column_tiles - 1});
    for (size_t feed = late; feed < layout.phases.size(); ++feed) {
      if (!layout.feeds[feed].is_borrowed) fill(cursors[feed], feed, {tile, step, integer(0)}, thread);
    }
  };
  fill_phases(walk_.opening_step(tile), true);
  walk_.for_each_step(tile, 1, [&](const Expr& step) {
    fill_phases(step, true);
    fill_mix();
    emitter.assign(before, {cast(Type::int32, step)});
  });
  fill_mix();
}

void Loader::fill(const Ring::Cursor& cursor, size_t feed, const Portion& portion, const Expr& thread,
                  const Expr& is_there) const {
  Emitter& emitter = walk_.emitter;
  const bool needs_threads = feeds_.needs_threads(feed);
  emitter.when(in_range(thread, needs_threads ? kGroupThreads : 1), [&] {
    const Ring::Cursor::Claim claim = cursor.claim();
    emitter.when(compute(Op::logical_not, {is_there}), [&] {
      emitter.when(in_range(thread, 1), [&] {
        // Ordinary loads have read the pairs, and only a fence orders the copy engine after those.
        if (feed == walk_.layout.pairs) emitter.call(Primitive::show_to_engines);
        feeds_.copy_by_engine(feed, claim.slot, portion, claim.filled);
      });
      feeds_.copy_by_threads(feed, claim.slot, portion, thread);
    });
    emitter.call(needs_threads ? Primitive::end_phase_after_copies : Primitive::end_phase, {claim.filled});
  });
}

}  // namespace tc::schedule::sweeps
