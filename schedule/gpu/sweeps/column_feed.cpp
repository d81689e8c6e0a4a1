#include "schedule/gpu/sweeps/column_feed.h"

#include <algorithm>

#include "dsl/algebra/linear.h"
#include "dsl/algebra/rewrite.h"
#include "kernel/team.h"

namespace tc::schedule::sweeps {

static_assert((kColumnSlots + 1) * kWarp == kGroupThreads);

ColumnFeed::ColumnFeed(const TileWalk& walk)
    : walk_(walk),
      values_(walk.column_values),
      array_(walk.emitter.make_shared(Type::float32,
                                      kColumnSlots * std::ssize(values_.values) * walk.layout.columns)),
      verdicts_(walk.emitter.make_shared(Type::int32, kColumnSlots)),
      ring_(walk.emitter, kColumnSlots) {}

void ColumnFeed::set_up() const { ring_.set_up(kWarp, walk_.layout.computing_warps()); }

Expr ColumnFeed::offset_of(const Expr& slot, int64_t value, const Expr& place) const {
  return plus(times(plus(times(slot, std::ssize(values_.values)), value), walk_.layout.columns), place);
}

void ColumnFeed::fill(const Ring::Cursor& cursor, const Tile& tile, const Expr& step,
                      const Expr& thread) const {
  Emitter& emitter = walk_.emitter;
  const int64_t width = walk_.layout.columns;
  cursor.when_next_is(plus(floor_divide(thread, kWarp), -1), [&] {
    const Expr seat = emitter.declare(floor_modulo(thread, kWarp));
    std::vector<Expr> roots = values_.values;
    roots.push_back(cast(Type::int32, values_.is_moderate));
    roots = substitute(roots, walk_.sweep.batch, tile.batch);
    std::vector<Expr> all;
    for (int64_t first = 0; first < width; first += kWarp) {
      const Expr place = clamped(plus(seat, first), width).index;
      std::ranges::copy(flattened(roots, walk_.sweep.columns, plus(times(step, width), place)),
                        std::back_inserter(all));
    }
    all = emitter.hold(all);
    const Ring::Cursor::Claim claim = cursor.claim();
    std::vector<Store> stores;
    std::vector<Expr> verdicts;
    auto next = all.begin();
    for (int64_t first = 0; first < width; first += kWarp) {
      const Expr place = plus(seat, first);
      for (int64_t k = 0; k < std::ssize(values_.values); ++k)
        stores.push_back({array_, offset_of(claim.slot, k, place), *next++, in_range(place, width)});
      verdicts.push_back(*next++);
    }
    if (!is_true(values_.is_moderate)) {
      stores.push_back({verdicts_, claim.slot,
                        reduce_across(emitter, {kWarp}, {Op::min}, {fold(Op::min, verdicts)}).front(),
                        in_range(seat, 1)});
    }
    emitter.store(std::move(stores));
    emitter.call(Primitive::end_phase, {claim.filled});
  });
}

std::vector<Expr> ColumnFeed::values(const Expr& slot, const Expr& place) const {
  std::vector<Expr> all;
  for (int64_t k = 0; k < std::ssize(values_.values); ++k)
    all.push_back(walk_.emitter.load(array_, offset_of(slot, k, place)));
  return all;
}

Expr ColumnFeed::is_moderate(const Expr& slot) const {
  return is_true(values_.is_moderate) ? values_.is_moderate
                                      : cast(Type::boolean, walk_.emitter.load(verdicts_, slot));
}

}  // namespace tc::schedule::sweeps
