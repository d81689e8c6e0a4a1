#include "schedule/cpu/shares.h"

#include <algorithm>
#include <optional>

#include "dsl/algebra/linear.h"
#include "dsl/algebra/rewrite.h"
#include "dsl/algebra/simplify.h"
#include "schedule/cpu/masks.h"
#include "transform/products/product.h"

namespace tc::schedule::cpu {
namespace {

using polyhedral::whole_span;

/// Widened until both ends are multiples of `unit`, or it ends with the range of `variable`.
Span aligned(const Span& span, int64_t unit, const Expr& variable) {
  const Span wide{times(floor_divide(span.first, unit), unit),
                  times(floor_divide(plus(span.end, unit - 1), unit), unit)};
  return intersection(wide, whole_span(variable));
}

/// Holds the values of `value` at the points of `share` where `condition` holds.
Span values_of(const Expr& value, const Share& share, const Expr& condition) {
  const std::vector<Expr> all = dsl::collect({value, condition}, Kind::variable);
  polyhedral::Allowance allowance(all);
  if (!allowance.admits(value)) return whole_span(value);
  std::vector<Expr> constraints;
  for (const Expr& conjunct : conjuncts(condition)) {
    const Expr constraint = polyhedral::as_constraint(conjunct);
    if (constraint && allowance.admits(constraint)) constraints.push_back(constraint);
  }
  const auto is_linked = [&](const Expr& constraint) {
    return !used_by(value, used_by(constraint, all)).empty();
  };
  if (std::ranges::none_of(constraints, is_linked)) constraints.clear();
  if (constraints.empty() && value->kind == Kind::variable) return share.span_of(value);
  const std::vector<Expr> variables = dsl::collect(joined(std::vector{value}, constraints), Kind::variable);
  for (const auto& [variable, span] : share.spans) {
    if (std::ranges::count(variables, variable) > 0)
      constraints = joined(std::move(constraints), polyhedral::constraints_of(variable, span));
  }
  return constraints.empty() ? whole_span(value) : polyhedral::project(value, variables, constraints).span;
}

/// Goes from the last nest to the first.
class ShareFinder {
 public:
  ShareFinder(const Flow& flow, const Tasks& tasks)
      : flow_(flow),
        tasks_(tasks),
        shares_(tasks.nests.size(), {dsl::make_variable(kTaskId, {0, tasks.count() - 1})}) {
    Extents counts;
    for (const Axis& axis : tasks.axes) counts.push_back(axis.tile_count());
    tile_numbers_ = unflatten(simplify(shares_.front().task), counts);
  }

  std::vector<Share> find() && {
    std::map<TensorId, Expr> origins;
    for (size_t n = shares_.size(); n-- > 0;) {
      const Nest& nest = *tasks_.nests[n];
      Share& share = shares_[n];
      add_tile(n);
      for (const Write& write : nest.writes) {
        if (!tasks_.local.contains(write.tensor)) continue;
        std::vector<Expr> corner;
        for (const Expr& subscript : write.subscripts) corner.push_back(share.span_of(subscript).first);
        origins[write.tensor] = dot(corner, flow_.tensors[write.tensor].strides);
      }
      add_needed_spans(nest, share);
      add_live_spans(nest, share);
      note_uses(nest, share);
    }
    for (Share& share : shares_) share.origins = origins;
    return std::move(shares_);
  }

 private:
  static constexpr int kTaskId = 1 << 22;

  /// A read of a local tensor, whose value matters where `condition` holds.
  struct Use {
    Expr read;
    Expr condition;
    const Share* share = nullptr;
  };

  void add_tile(size_t nest) {
    for (size_t a = 0; a < tasks_.axes.size(); ++a) {
      const Axis::Index& own = tasks_.axes[a].indices[nest];
      const Extent tile = tasks_.axes[a].tile_in(nest);
      const Expr first = times(tile_numbers_[a], tile);
      const Span span{plus(first, -own.before), plus(first, tile + own.after)};
      if (tile != extent_of(own.variable))
        shares_[nest].spans.emplace_back(own.variable, intersection(span, whole_span(own.variable)));
    }
  }

  [[nodiscard]] Span needed_span(const Nest& nest, const Expr& index) const {
    std::optional<Span> all;
    for (const Write& write : nest.writes) {
      for (const Use& use : uses_.at(write.tensor)) {
        const Expr& subscript = use.read->operands[index->id];
        if (!is_bounded(subscript) || !dsl::collect({subscript}, Kind::read).empty())
          return whole_span(index);
        Span own = intersection(values_of(subscript, *use.share, use.condition), whole_span(index));
        if (own == whole_span(index)) return own;
        all = hull(all.value_or(own), own);
      }
    }
    return all.value();
  }

  void add_needed_spans(const Nest& nest, Share& share) const {
    if (!std::ranges::all_of(nest.writes, [&](const Write& write) { return uses_.contains(write.tensor); }))
      return;
    const RegisterTile& tile = nest.tile;
    for (const Expr& index : nest.indices) {
      const bool is_along = std::ranges::count(tile.along, index) > 0;
      if (share.span_of(index) != whole_span(index) || (is_along && tile.along.size() > 1)) continue;
      const Span span = needed_span(nest, index);
      const int64_t unit = is_along ? tile.step() : tile.transposes && index == tile.row ? tile.rows : 1;
      if (span != whole_span(index)) share.spans.emplace_back(index, aligned(span, unit, index));
    }
  }

  /// A witness is a term just outside the live ones.
  static void add_live_spans(const Nest& nest, Share& share) {
    if (!nest.live) return;
    const Share of_indices = share;
    for (const Expr& variable : nest.reduced()) {
      const Span whole = whole_span(variable);
      Span span = intersection(values_of(variable, of_indices, nest.live->condition), whole);
      if (span == whole) continue;
      if (nest.live->needs_witness) {
        const Expr first = compute(Op::min, {span.first, whole.end});
        span = {plus(first, -1), fold(Op::max, {plus(span.end, 1), first, integer(1)})};
      }
      share.spans.emplace_back(
          variable, aligned(span, variable == nest.tile.lane_variable() ? nest.tile.step() : 1, variable));
    }
  }

  /// What a nest's own `select` passes over is not needed either.
  void note_uses(const Nest& nest, const Share& share) {
    if (tasks_.local.empty()) return;
    const bool is_simple = nest.writes.size() == 1 && !nest.reduction;
    const std::optional<Mask> mask = is_simple ? Masks().mask_of(nest.writes.front().value) : std::nullopt;
    const std::vector<Expr> outside = mask ? dsl::collect({mask->outside}, Kind::read) : std::vector<Expr>{};
    for (const Expr& read : reads_in(flow_, nest)) {
      const bool is_masked = mask && std::ranges::count(outside, read) == 0;
      if (tasks_.local.contains(read->id))
        uses_[read->id].push_back({read, is_masked ? mask->condition : dsl::make_boolean(true), &share});
    }
  }

  const Flow& flow_;
  const Tasks& tasks_;
  std::vector<Share> shares_;       ///< Per nest.
  std::vector<Expr> tile_numbers_;  ///< Per axis.
  std::map<TensorId, std::vector<Use>> uses_;
};

}  // namespace

Span Share::span_of(const Expr& variable) const {
  const auto found = std::ranges::find(spans, variable, &std::pair<Expr, Span>::first);
  return found != spans.end() ? found->second : whole_span(variable);
}

std::vector<Share> shares_of(const Flow& flow, const Tasks& tasks) { return ShareFinder(flow, tasks).find(); }

}  // namespace tc::schedule::cpu
