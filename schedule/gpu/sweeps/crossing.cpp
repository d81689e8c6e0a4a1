#include "schedule/gpu/sweeps/crossing.h"

#include "dsl/algebra/linear.h"
#include "dsl/algebra/rewrite.h"
#include "dsl/bounds.h"

namespace tc::schedule::sweeps {
namespace {

/// The last dimension of the sums is shuffled, so that a thread adds vectors of this length.
constexpr int64_t kRun = kVectorBytes / sizeof(float);

/// `values` of `variables` as subscripts from 0.
std::vector<Expr> from_zero(std::vector<Expr> values, const Variables& variables) {
  for (size_t k = 0; k < values.size(); ++k) values[k] = plus(values[k], -variables[k]->bounds.min);
  return values;
}

}  // namespace

Shape shape_of_sums(const Crossing& crossing) {
  Shape shape = extents_of(crossing.others);
  shape.push_back(dsl::round_up(count_of(crossing.mixed), kQuadLanes * kRun));
  return shape;
}

Expr total_in_sums(const Flow& flow, const Crossing& crossing, TensorId sums) {
  std::vector<Expr> subscripts = from_zero(crossing.others, crossing.others);
  const Expr column =
      dot(from_zero(crossing.mixed, crossing.mixed), dsl::row_major_strides(extents_of(crossing.mixed)));
  subscripts.push_back(RegisterTile::in_runs(column, kRun));
  return simplify(read_of(flow, sums, subscripts));
}

Board::Board(const TileWalk& walk, TensorId target)
    : sums(target),
      weights(walk.emitter.make_shared(Type::uint16, kCrossingSlots * walk.layout.crossed_weights().size(),
                                       kTileAlignmentBytes)),
      ring(walk.emitter, kCrossingSlots) {
  walk.emitter.will_write(sums);
  walk.emitter.when(in_range(walk.emitter.thread(), 1),
                    [&] { ring.set_up(walk.layout.groups * kGroupThreads, walk.layout.computing_warps()); });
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
  store_words(emitter_, weights, has_rows,
              weights_in(claim.slot).from(integer(0), times(points.group, walk_.layout.group_rows())));
  emitter_.call(Primitive::show_to_engines);
  emitter_.call(Primitive::end_phase, {claim.filled});
}

RegisterTile Crosser::start(const Points& points, const PlacedTile& factor) const {
  const RegisterTile totals(emitter_, share_.strips, share_.columns);
  const PlacedTile left = weights_in(taking_.take()).from(first_row(points), integer(0));
  const PlacedTile right = PlacedTile{factor.shape.transposed(), factor.array, factor.start}.from(
      first_column(points), integer(0));
  cores_.begin({});
  cores_.multiply(totals, walk_.sweep.mixes[crossing_.mix].product.element, left, right,
                  dsl::make_boolean(false));
  cores_.commit();
  return totals;
}

void Crosser::finish(const Points& points, const Expr& step, const RegisterTile& totals) const {
  cores_.await(0, {totals});
  taking_.release();
  const Sweep& sweep = walk_.sweep;
  const int64_t width = shape_of_sums(crossing_).back();
  const std::vector<Expr> places =
      substitute(from_zero(crossing_.places, crossing_.others), sweep.batch, points.tile.batch);
  for (int64_t r = 0; r < 2 * totals.strips(); ++r) {
    const Expr row = plus(plus(times(step, walk_.layout.columns), first_row(points)),
                          RegisterTile::row(emitter_.thread(), integer(r)));
    emitter_.when(in_range(row, count_of(sweep.columns)), [&] {
      std::vector<Expr> subscripts =
          flattened(places, sweep.columns, emitter_.declare(row, {0, count_of(sweep.columns) - 1}));
      subscripts.emplace_back();
      for (int64_t q = 0; q < totals.columns() / kQuadLanes; q += kRun) {
        subscripts.back() =
            plus(first_column(points),
                 RegisterTile::in_runs(RegisterTile::column(emitter_.thread(), integer(q)), kRun));
        emitter_.when(in_range(subscripts.back(), width), [&] {
          std::vector<Emitter::Argument> arguments{
              emitter_.address(board_.sums, emitter_.offset_of(board_.sums, subscripts))};
          for (int64_t k = 0; k < kRun; ++k) arguments.emplace_back(totals.at(r, integer(q + k)));
          emitter_.call(Primitive::atomic_add_vector, arguments);
        });
      }
    });
  }
}

}  // namespace tc::schedule::sweeps
