#include "schedule/gpu/sweeps/crossing.h"

#include "dsl/algebra/linear.h"
#include "dsl/algebra/rewrite.h"

namespace tc::schedule::sweeps {
namespace {

constexpr int64_t kSide = 16;
/// The rows of a square are shuffled, so that a thread has vectors of this length.
constexpr int64_t kRun = kSide / kQuadLanes;

}  // namespace

Extents shape_of_sums(const Sweep& sweep) {
  return {count_of(sweep.batch), dsl::ceil_quotient(count_of(sweep.columns), kSide),
          dsl::ceil_quotient(count_of(sweep.crossing.value().mixed), kSide), kSide, kSide};
}

Expr total_in_sums(const Flow& flow, const Sweep& sweep, TensorId sums) {
  const Crossing& crossing = sweep.crossing.value();
  const auto first_column = crossing.places.begin() + std::ssize(sweep.batch);
  const Expr row = position_of({first_column, crossing.places.end()}, sweep.columns);
  const Expr column = position_of(crossing.mixed, crossing.mixed);
  return read_of(flow, sums,
                 {position_of({crossing.places.begin(), first_column}, sweep.batch), floor_divide(row, kSide),
                  floor_divide(column, kSide), floor_modulo(row, kSide),
                  RegisterTile::in_runs(floor_modulo(column, kSide), kRun)});
}

Board::Board(const TileWalk& walk, TensorId target)
    : sums(target),
      weights(walk.emitter.make_shared(Type::uint16, kCrossingSlots * walk.layout.crossed_weights().size(),
                                       kTileAlignmentBytes)),
      outbox(
          walk.emitter.make_shared(Type::float32, walk.layout.groups * walk.layout.crossing.value().size())),
      ring(walk.emitter, kCrossingSlots) {
  walk.emitter.will_write(sums);
  walk.emitter.when(in_range(walk.emitter.thread(), 1),
                    [&] { ring.set_up(walk.layout.computing_warps(), walk.layout.computing_warps()); });
}

Crosser::Crosser(const TileWalk& walk, const Board& board)
    : walk_(walk),
      emitter_(walk.emitter),
      board_(board),
      crossing_(walk.sweep.crossing.value()),
      share_(walk.layout.crossing.value()),
      cores_(emitter_, walk.layout.engine),
      posting_(board.ring),
      taking_(board.ring) {}

PlacedTile Crosser::weights_in(const Expr& slot) const {
  const SharedTile shape = walk_.layout.crossed_weights();
  return {shape, board_.weights, times(slot, shape.size())};
}

Expr Crosser::first_row(const Points& points) const {
  return times(points.group, share_.is_by_strips ? share_.strips * kStripRows : 0);
}

Expr Crosser::first_column(const Points& points) const {
  return times(points.group, share_.is_by_strips ? 0 : share_.columns);
}

/// A row past the end has a factor of zeros, but may have any weights.
void Crosser::post(const Points& points, const Words& weights) const {
  const Ring::Cursor::Claim claim = posting_.claim();
  std::vector<Expr> has_rows;
  for (int64_t r = 0; r < points.row_count(); ++r) has_rows.push_back(points.has_row(r));
  const PlacedTile tile =
      weights_in(claim.slot).from(integer(0), times(points.group, walk_.layout.group_rows()));
  const auto store_all = [&] {
    store_words(emitter_, weights, std::vector(has_rows.size(), dsl::make_boolean(true)), tile);
  };
  const Extent rows = count_of(walk_.sweep.rows);
  const Expr is_whole = rows.varies()
                            ? in_range(points.tile.row_tile, floor_quotient(rows, walk_.layout.rows()))
                            : dsl::make_boolean(false);
  emitter_.when(is_whole, store_all, [&] { store_words(emitter_, weights, has_rows, tile); });
}

void Crosser::publish(bool has_posted) const {
  emitter_.call(Primitive::show_to_engines);
  emitter_.call(Primitive::meet_warp);
  if (has_posted) posting_.mark_filled();
}

RegisterTile Crosser::start(const Points& points, const PlacedTile& factor) const {
  const RegisterTile totals(emitter_, share_.strips, share_.columns);
  const PlacedTile left = weights_in(taking_.take()).from(first_row(points), integer(0));
  const PlacedTile right = PlacedTile{factor.shape.transposed(), factor.array, factor.start}.from(
      first_column(points), integer(0));
  cores_.begin({totals});
  cores_.multiply(totals, walk_.sweep.mixes[crossing_.mix].product.element, left, right,
                  dsl::make_boolean(false));
  cores_.commit();
  return totals;
}

Expr Crosser::warp() const {
  return floor_modulo(floor_divide(emitter_.thread(), kWarp), kGroupThreads / kWarp);
}

/// Each warp has a part to itself.
Expr Crosser::outbox_start(const Points& points, int64_t strip) const {
  return plus(times(points.group, share_.size()),
              times(plus(times(warp(), kSide), strip * kStripRows), share_.columns));
}

void Crosser::collect(const Points& points, const RegisterTile& totals) const {
  cores_.await(0, {totals});
  taking_.release();
  const Expr lane = floor_modulo(emitter_.thread(), kWarp);
  std::vector<Store> stores;
  for (int64_t r = 0; r < 2 * share_.strips; ++r) {
    for (int64_t q = 0; q < share_.columns / kQuadLanes; ++q) {
      const int64_t place = q / kRun * kSide * kSide + r % 2 * kWarp * kRun + q % kRun;
      stores.push_back({board_.outbox, plus(plus(outbox_start(points, r / 2), times(lane, kRun)), place),
                        totals.at(r, integer(q))});
    }
  }
  emitter_.call(Primitive::await_adding);
  emitter_.call(Primitive::meet_warp);
  emitter_.store(std::move(stores));
}

/// Threads would wait long for additions of their own.
void Crosser::send(const Points& points, const Expr& step) const {
  const Extents shape = shape_of_sums(walk_.sweep);
  const Expr columns =
      compute(Op::min, {minus(integer(shape[2] * kSide), first_column(points)), integer(share_.columns)});
  for (int64_t strip = 0; strip < share_.strips; ++strip) {
    const Expr row = plus(plus(times(step, walk_.layout.columns), first_row(points)), strip * kStripRows);
    const std::vector<Expr> square{position_of(points.tile.batch, walk_.sweep.batch),
                                   plus(floor_divide(row, kSide), warp()),
                                   floor_divide(first_column(points), kSide), integer(0), integer(0)};
    emitter_.when(all_of({in_range(floor_modulo(emitter_.thread(), kWarp), 1), in_range(square, shape)}),
                  [&] {
                    emitter_.call(Primitive::start_adding,
                                  {emitter_.address(board_.sums, emitter_.offset_of(board_.sums, square)),
                                   emitter_.address(board_.outbox, outbox_start(points, strip)),
                                   times(columns, kSide * sizeof(float))});
                  });
  }
}

}  // namespace tc::schedule::sweeps
