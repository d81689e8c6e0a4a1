#include "schedule/gpu/recurrence/wavefront.h"

#include <fmt/core.h>

#include <algorithm>

#include "dsl/algebra/linear.h"
#include "dsl/algebra/rewrite.h"
#include "dsl/algebra/simplify.h"
#include "dsl/bounds.h"
#include "kernel/capacity.h"
#include "kernel/team_walk.h"
#include "schedule/gpu/recurrence/team_scan.h"
#include "schedule/gpu/recurrence/tickets.h"
#include "schedule/gpu/recurrence/wavefront_layout.h"
#include "transform/analysis/traffic.h"

namespace tc::schedule {
namespace {

using dsl::ceil_quotient;

Extent block_count(const Timeline& timeline, const WavefrontLayout& layout) {
  return count_of(layout.outer) * layout.pieces * (layout.pieces != 1 ? count_of(timeline.times) : 1);
}

class WavefrontKernel {
 public:
  WavefrontKernel(const Flow& flow, const Timeline& timeline, const WavefrontLayout& layout)
      : flow_(flow),
        timeline_(timeline),
        layout_(layout),
        tensor_(timeline.stage.tensor),
        emitter_(flow, block_count(timeline, layout), static_cast<int>(layout.seats * layout.team.size)),
        member_(floor_modulo(floor_divide(emitter_.thread(), layout.team.stride), layout.team.size)) {
    emitter_.will_write(tensor_);
    value_ = timeline.at_point(layout.kept_times > 0 ? read_from_shared() : read_from_memory());
    variables_ = timeline.times;
    for (const std::vector<Expr>& lanes : {layout.outer, layout.inner, {layout.tiled}})
      variables_.insert(variables_.end(), lanes.begin(), lanes.end());
  }

  Part write_in_one_block() && {
    group_ = emitter_.block();
    if (layout_.batch > 1) {
      walk_in_batches();
    } else {
      emitter_.loop(count_of(timeline_.times), 1, [&](const Expr& time) {
        run_time(time, integer(0));
        emitter_.barrier();
      });
    }
    return std::move(emitter_).finish();
  }

  /// Blocks draw tickets in the order of time, and wait until their group has finished the times before.
  /// `counters` has one for each group.
  Part write_relay(const Flow& flow, TensorId counters) && {
    const Expr leads = at_most(emitter_.thread(), integer(0));
    const Ticket ticket = draw_ticket(emitter_, flow, counters, block_count(timeline_, layout_));
    const std::vector<Expr> place =
        unflatten(ticket.number, {count_of(timeline_.times), count_of(layout_.outer), layout_.pieces});
    group_ = place[1];
    const ir::Address finished = emitter_.address(counters, group_);
    emitter_.when(all_of({leads, ticket.may_wait}), [&] {
      emitter_.call(Primitive::await_count, {finished, times(place[0], layout_.pieces)});
    });
    emitter_.barrier();
    run_time(place[0], place[2]);
    emitter_.barrier();
    emitter_.when(leads, [&] { emitter_.call(Primitive::arrive, {finished}); });
    return std::move(emitter_).finish();
  }

 private:
  /// Values for `variables_`, and whether they are a time and a lane.
  struct Point {
    std::vector<Expr> values;
    Expr is_valid;
  };

  /// Where shared memory keeps the element of `time` and `lanes`, and whether those lanes exist.
  [[nodiscard]] std::pair<Expr, Expr> shared_place(const Expr& time, const std::vector<Expr>& lanes) const {
    std::vector<Expr> own = layout_.inner;
    own.push_back(layout_.tiled);
    Extents shape = extents_of(own);
    own = substitute(own, timeline_.lanes, lanes);
    own.push_back(floor_modulo(time, layout_.kept_times));
    shape.push_back(layout_.kept_times);
    std::rotate(own.begin(), own.end() - 1, own.end());
    std::rotate(shape.begin(), shape.end() - 1, shape.end());
    return {dot(own, dense_strides(shape)), in_range(own, shape)};
  }

  [[nodiscard]] Expr read_from_memory() const {
    return rewrite(timeline_.stage.value, [&](const Expr& node) {
      const bool is_own = node->kind == Kind::read && node->id == tensor_;
      return is_own ? read_of(flow_, tensor_, stored_subscripts(flow_, timeline_.stage, node->operands))
                    : nullptr;
    });
  }

  /// A time's stores go to the place of one that no read reaches any more.
  Expr read_from_shared() {
    shared_ = emitter_.make_shared(timeline_.stage.value->type,
                                   layout_.kept_times * capacity_for(layout_.lanes_per_group()));
    std::vector<Expr> reads;
    std::vector<Expr> loads;
    for (const Timeline::OwnRead& own : timeline_.own_reads) reads.push_back(own.read);
    for (const Timeline::OwnRead& own : timeline_.own_reads) {
      const auto [offset, is_inside] = shared_place(own.times.front(), own.lanes);
      loads.push_back(emitter_.load(shared_, offset, is_inside));
    }
    return with_values(timeline_.stage.value, reads, loads);
  }

  /// The lanes that this thread's team takes in one round. Those past the end are clamped.
  std::vector<Point> tile_at(const Expr& time, const Expr& round) {
    const Expr position = plus(times(round, layout_.seats), seat_of(emitter_.thread(), layout_.team));
    const Expr own = clamped(position, layout_.tiles_per_group()).index;
    std::vector<Expr> values =
        timeline_.times.size() == 1 ? std::vector{time} : unflatten(time, extents_of(timeline_.times));
    std::ranges::copy(unflatten(group_, extents_of(layout_.outer)), std::back_inserter(values));
    std::ranges::copy(unflatten(floor_modulo(own, count_of(layout_.inner)), extents_of(layout_.inner)),
                      std::back_inserter(values));
    const Extent extent = extent_of(layout_.tiled);
    std::vector<Point> tile;
    for (int64_t k = 0; k < layout_.tile; ++k) {
      const Expr lane = plus(times(floor_divide(own, count_of(layout_.inner)), layout_.tile), k);
      tile.push_back({values, all_of({in_range(position, layout_.tiles_per_group()), in_range(lane, extent),
                                      in_range(time, count_of(timeline_.times))})});
      tile.back().values.push_back(clamped(lane, extent).index);
    }
    return tile;
  }

  [[nodiscard]] Expr at(const Expr& expr, const Point& point) const {
    return substitute(expr, variables_, point.values);
  }

  std::vector<Expr> values_of(const std::vector<Point>& tile) {
    std::vector<Expr> reductions = layout_.team.size > 1 ? shareable_reductions(value_) : std::vector<Expr>{};
    std::vector<Expr> symbols;
    std::vector<Expr> placed;
    int64_t vector = 4;
    for (const Expr& reduction : reductions) {
      symbols.push_back(dsl::make_symbol(fmt::format("total{}", symbols.size()), reduction->type));
      const Expr ordered = in_walking_order(flow_, reduction);
      for (const Point& point : tile) placed.push_back(at(ordered, point));
      vector = std::min(vector, power_below(point_count(reduction) / layout_.team.size));
    }
    const std::vector<Expr> totals = TeamWalk(emitter_, {layout_.team, vector}, member_).reduce(placed);
    const Expr rest = with_values(value_, reductions, symbols);
    std::vector<Expr> values;
    for (size_t k = 0; k < tile.size(); ++k) {
      std::vector<Expr> own;
      for (size_t r = 0; r < reductions.size(); ++r) own.push_back(totals[r * tile.size() + k]);
      values.push_back(with_values(at(rest, tile[k]), symbols, own));
    }
    return values;
  }

  void add_stores(const Point& point, const Expr& value, std::vector<Store>& stores) {
    const Expr guard = all_of({point.is_valid, at(timeline_.is_point, point), at_most(member_, integer(0))});
    stores.push_back(
        {tensor_,
         at(emitter_.offset_of(tensor_, stored_subscripts(flow_, timeline_.stage, timeline_.element)), point),
         value, guard});
    if (layout_.kept_times > 0)
      stores.push_back(
          {shared_, at(shared_place(timeline_.times.front(), timeline_.lanes).first, point), value, guard});
  }

  void run_time(const Expr& time, const Expr& piece) {
    const bool meets_in_shared = layout_.team.size > 1 && layout_.team.size * layout_.team.stride > 32;
    const int unroll = layout_.team.size == 1 && layout_.reductions.empty() ? 4 : 1;
    emitter_.loop(layout_.rounds, unroll, [&](const Expr& round) {
      const std::vector<Point> tile = tile_at(time, plus(times(piece, layout_.rounds), round));
      const std::vector<Expr> values = values_of(tile);
      std::vector<Store> stores;
      for (size_t k = 0; k < tile.size(); ++k) add_stores(tile[k], values[k], stores);
      emitter_.store(stores);
      if (meets_in_shared && layout_.rounds != 1) emitter_.barrier();
    });
  }

  /// Each thread has a few lanes to itself. It loads what a batch of times needs while it computes the last.
  void walk_in_batches() {
    const Extent batches = ceil_quotient(count_of(timeline_.times), layout_.batch);
    const std::vector<Expr> reads = early_reads({value_}, timeline_.times.front(), tensor_);
    std::vector<Expr> symbols;
    for (const Expr& read : reads)
      symbols.push_back(dsl::make_symbol(fmt::format("input{}", symbols.size()), read->type));
    const Expr rest = with_values(value_, reads, symbols);
    const auto points_at = [&](const Expr& batch, int64_t k) {
      std::vector<Point> points;
      for (int64_t round = 0; round < layout_.rounds.pinned(); ++round)
        std::ranges::copy(tile_at(plus(times(batch, layout_.batch), k), integer(round)),
                          std::back_inserter(points));
      return points;
    };
    const auto reads_of_batch = [&](const Expr& batch) {
      std::vector<Expr> loads;
      for (int64_t k = 0; k < layout_.batch; ++k) {
        for (const Point& point : points_at(batch, k))
          std::ranges::copy(substitute(reads, variables_, point.values), std::back_inserter(loads));
      }
      return loads;
    };
    const std::vector<Expr> loaded = emitter_.make_registers(reads_of_batch(integer(0)));
    emitter_.loop(batches, 1, [&](const Expr& batch) {
      const std::vector<Expr> ahead = emitter_.hold(reads_of_batch(clamped(plus(batch, 1), batches).index));
      auto input = loaded.begin();
      for (int64_t k = 0; k < layout_.batch; ++k) {
        std::vector<Store> stores;
        for (const Point& point : points_at(batch, k)) {
          add_stores(point, with_values(at(rest, point), symbols, {input, input + std::ssize(reads)}),
                     stores);
          input += std::ssize(reads);
        }
        emitter_.store(stores);
        emitter_.barrier();
      }
      emitter_.assign(loaded, ahead);
    });
  }

  const Flow& flow_;
  const Timeline& timeline_;
  const WavefrontLayout& layout_;
  TensorId tensor_;
  Emitter emitter_;
  Expr member_;
  Expr group_;
  Expr value_;
  std::vector<Expr> variables_;  ///< The times, then the outer, inner and tiled lanes.
  ArrayId shared_ = 0;
};

}  // namespace

Parts map_wavefront(Context& context, const Timeline& timeline) {
  const TensorId tensor = timeline.stage.tensor;
  const WavefrontLayout layout = choose_wavefront_layout(context, timeline);
  Parts parts;
  if (layout.pieces == 1) {
    parts.push_back(WavefrontKernel(context.flow, timeline, layout).write_in_one_block());
  } else {
    const TensorId counters = add_counters(context, tensor, count_of(layout.outer), parts);
    parts.push_back(WavefrontKernel(context.flow, timeline, layout).write_relay(context.flow, counters));
    // Only one time's blocks work. Told nothing, ptxas may save registers by waiting for each load in turn.
    parts.back().resident_blocks = static_cast<int>(std::min(
        ceil_quotient((count_of(layout.outer) * layout.pieces).typical(), context.target.multiprocessors),
        std::max<int64_t>(1, kMostThreads / parts.back().threads)));
  }
  parts.back().description = fmt::format(
      "{}: a wavefront over {} times, {} blocks each, with teams of {} threads", context.name_of(tensor),
      count_of(timeline.times), count_of(layout.outer) * layout.pieces, layout.team.size);
  parts.back().scopes = {context.scope_of(tensor)};
  return parts;
}

}  // namespace tc::schedule
