#include "schedule/gpu/sweeps/points.h"

#include <algorithm>
#include <utility>

#include "dsl/algebra/floating.h"
#include "dsl/algebra/linear.h"
#include "dsl/algebra/rewrite.h"
#include "dsl/algebra/simplify.h"
#include "schedule/gpu/sweeps/conditions.h"

namespace tc::schedule::sweeps {
namespace {

bool is_index_as_real(const Expr& node) {
  return dsl::is_apply(node, Op::cast) && dsl::is_floating(node->type) &&
         node->operands[0]->kind == Kind::linear && dsl::collect({node}, Kind::read).empty();
}

/// The distances of a thread's points differ by constants, so that one conversion serves them all.
Expr with_offset_outside(const Expr& node) {
  constexpr Interval kExact{-(1 << 23), 1 << 23};
  if (!is_index_as_real(node) || node->type != Type::float32) return nullptr;
  const Expr& index = node->operands[0];
  const int64_t offset = as_sum(index).offset;
  const Expr rest = plus(index, -offset);
  if (offset == 0 || !kExact.contains(index->bounds) || !kExact.contains(rest->bounds)) return node;
  return rounded(compute(Op::add, {cast(node->type, rest), real(node->type, static_cast<double>(offset))}));
}

/// Whether `node` asks if an index is the one that data picks.
bool is_pick(const Expr& node) {
  return dsl::is_apply(node, Op::equal) && node->operands[0]->type == Type::int64 && is_early(node) &&
         is_bounded(node->operands[0]) != is_bounded(node->operands[1]);
}

/// Likewise, one subtraction in 64 bits serves a thread's columns.
Expr with_short_comparison(const Expr& node) {
  constexpr int64_t kFarthest = 2 * kMostProductColumns;
  if (!is_pick(node)) return nullptr;
  const Expr gap = minus(node->operands[0], node->operands[1]);
  const int64_t offset = as_sum(gap).offset;
  if (offset <= -kFarthest || offset >= kFarthest) return nullptr;
  const Expr near =
      compute(Op::max, {compute(Op::min, {plus(gap, -offset), integer(kFarthest)}), integer(-kFarthest)});
  return compute(Op::equal, {rounded(cast(Type::int32, near)), cast(Type::int32, integer(-offset))});
}

}  // namespace

Points::Points(const TileWalk& walk, const Tile& owned, Expr own_group)
    : tile(owned),
      group(std::move(own_group)),
      row_place(walk.emitter.placeholder(walk.layout.rows())),
      place(walk.emitter.placeholder(kMostProductColumns)),
      own_row(walk.emitter.placeholder(2 * walk.layout.strips)),
      own_column(walk.emitter.placeholder(kMostProductColumns / kQuadLanes)),
      walk_(walk) {
  for (int64_t r = 0; r < 2 * walk.layout.strips; ++r)
    rows_.push_back(walk.emitter.clamp(row(integer(r)), count_of(walk.sweep.rows)));
}

Expr Points::row(const Expr& r) const {
  return dot({tile.row_tile, group, RegisterTile::row(walk_.emitter.thread(), r)},
             {walk_.layout.rows(), walk_.layout.group_rows(), 1});
}

Expr Points::column(const Span& span, const Expr& q) const {
  const bool is_in_run = as_integer(q).value_or(0) < span.width / (kQuadLanes * span.run) * span.run;
  return plus(span.first, RegisterTile::in_runs(RegisterTile::column(walk_.emitter.thread(), q),
                                                is_in_run ? span.run : kPlainRun));
}

Span Points::span_of(const Expr& step) const {
  const SweepLayout& layout = walk_.layout;
  return {walk_.sweep.columns, layout.columns, times(step, layout.columns),
          layout.has_runs ? kTileVector : kPlainRun, !layout.has_tail()};
}

std::vector<Expr> Points::has_columns(const Span& span) const {
  std::vector<Expr> conditions;
  for (int64_t q = 0; q < span.width / kQuadLanes; ++q)
    conditions.push_back(span.is_whole ? dsl::make_boolean(true)
                                       : in_range(column(span, integer(q)), count_of(span.variables)));
  return conditions;
}

Span Points::span_to_store(Span span) const {
  if (walk_.layout.exchanges && span.width >= kQuadLanes * kTileVector) span.run = kTileVector;
  return span;
}

Span Points::bind_to_store(const Expr& symbol, const RegisterTile& values, const Span& span) {
  Span stored = span_to_store(span);
  bind(symbol, stored.run != span.run ? values.exchanged() : values);
  return stored;
}

void Points::bind(const Expr& symbol, const RegisterTile& scores) {
  bind_to(symbol, [scores](int64_t r, int64_t q) { return scores.at(r, integer(q)); });
}

void Points::bind(const Expr& symbol, TileValues values) {
  bind_to(symbol, [all = std::move(values)](int64_t r, int64_t q) { return all[r][q]; });
}

void Points::bind_to(const Expr& symbol, std::function<Expr(int64_t, int64_t)> values) {
  if (const auto known = std::ranges::find(symbols_, symbol); known != symbols_.end()) {
    values_[known - symbols_.begin()] = std::move(values);
    return;
  }
  symbols_.push_back(symbol);
  values_.push_back(std::move(values));
}

std::vector<Expr> Points::in_row(const std::vector<Expr>& roots, const Expr& position) const {
  return flattened(substitute(roots, walk_.sweep.batch, tile.batch), walk_.sweep.rows, position);
}

std::vector<Expr> Points::in_own_row(const std::vector<Expr>& roots, int64_t r) const {
  // Rows share the work on their distances from columns only if those are not clamped.
  const Rule unclamped = [&](const Expr& node) -> Expr {
    const bool is_distance = is_index_as_real(node) && uses_any(node, walk_.sweep.columns);
    return is_distance ? walked_to({node}, walk_.sweep.rows, row(integer(r))).front() : nullptr;
  };
  return in_row(replace(roots, unclamped), rows_[r].index);
}

TileValues Points::along_row(const std::vector<Expr>& roots, int64_t r, const Span& span) const {
  const std::vector<Expr> own = substitute(
      in_own_row(roots, r), {row_place}, {minus(row(integer(r)), times(tile.row_tile, walk_.layout.rows()))});
  const std::vector<Expr> used = dsl::collect(roots, Kind::symbol);
  // A column past a constant end wraps round, which spares loads their guards. A tile that is only stored,
  // and has no such loads, does without, since every tile would pay.
  const auto is_along = [&](const Expr& read) { return uses_any(read, span.variables); };
  const bool wraps =
      !count_of(span.variables).varies() && (walk_.sweep.is_swept || span.variables.size() != 1 ||
                                             std::ranges::any_of(dsl::collect(roots, Kind::read), is_along));
  const auto place_at = wraps ? flattened : walked_to;
  const bool has_distances = !innermost(own, is_index_as_real).empty();
  const bool has_picks =
      !innermost(roots, [&](const Expr& node) {
         return is_pick(node) &&
                !uses_any(node->operands[is_bounded(node->operands[0]) ? 1 : 0], span.variables);
       }).empty();
  TileValues all(roots.size());
  for (int64_t q = 0; q < span.width / kQuadLanes; ++q) {
    const Expr at = column(span, integer(q));
    std::vector<Expr> nodes{place};
    std::vector<Expr> values{minus(at, span.first)};
    for (size_t k = 0; k < symbols_.size(); ++k) {
      if (std::ranges::count(used, symbols_[k]) == 0) continue;
      nodes.push_back(symbols_[k]);
      values.push_back(values_[k](r, q));
    }
    std::vector<Expr> point = place_at(own, span.variables, at);
    if (has_distances) point = replace(point, with_offset_outside);
    if (has_picks) point = replace(point, with_short_comparison);
    point = replace(substitute(point, {own_row, own_column}, {integer(r), integer(q)}), nodes, values);
    for (size_t k = 0; k < point.size(); ++k) all[k].push_back(point[k]);
  }
  return all;
}

TileValues Points::everywhere(const Expr& root, const Span& span) const {
  TileValues all;
  for (int64_t r = 0; r < row_count(); ++r) all.push_back(along_row({root}, r, span).front());
  return all;
}

}  // namespace tc::schedule::sweeps
