#include "schedule/gpu/sweeps/early_loads.h"

#include <algorithm>
#include <functional>
#include <tuple>

#include "dsl/algebra/rewrite.h"
#include "dsl/algebra/simplify.h"
#include "schedule/gpu/sweeps/conditions.h"
#include "transform/numerics/rare_cases.h"
#include "transform/products/product.h"

namespace tc::schedule::sweeps {

std::vector<Expr> early_reads(const std::vector<Expr>& roots) {
  std::vector<Expr> reads = dsl::collect(roots, Kind::read);
  std::erase_if(reads, std::not_fn(is_early));
  return reads;
}

void load_ahead(const TileWalk& walk, const Points& points, const Expr& step) {
  constexpr int64_t kMostLoads = 64;
  const Sweep& sweep = walk.sweep;
  const SweepLayout& layout = walk.layout;
  if (!sweep.reduces() && layout.is_split()) return;
  const bool may_be_cut =
      count_of(sweep.columns).typical() % layout.columns != 0 || (sweep.is_swept && !layout.has_whole_step());
  std::vector<Expr> reads = early_reads(sweep.terms());
  std::erase_if(reads, [&](const Expr& read) {
    return (may_be_cut && uses_any(read, sweep.columns)) ||
           (layout.stages_columns && !uses_any(read, sweep.rows)) ||
           (layout.stages_pairs && std::ranges::count(sweep.pair_reads, read, &Factor::value) > 0);
  });
  std::vector<Expr> wanted;
  for (int64_t r = 0; r < points.row_count(); ++r) {
    for (const std::vector<Expr>& values : points.along_row(reads, r, points.span_of(step)))
      wanted.insert(wanted.end(), values.begin(), values.end());
  }
  const int64_t room =
      std::max(kMostLoads, layout.stages_columns ? 0 : sweep.column_reads() * layout.columns / kQuadLanes);
  if (std::ssize(dsl::collect(wanted, Kind::read)) <= room) walk.emitter.prepare(wanted);
}

std::vector<Expr> early_parts(const Points& points, const std::vector<Expr>& roots, const Span& span,
                              const Variables& changing) {
  constexpr int64_t kMostRegisters = 32;
  std::vector<Expr> parts;
  std::ignore = replace(roots, [&](const Expr& node) -> Expr {
    if (node->kind == Kind::reduce || has_rare_case(node) || is_apply(node, Op::fallback)) return node;
    const bool is_part = node->type == Type::float32 && uses_any(node, span.variables) &&
                         !uses_any(node, changing) && is_early(node) &&
                         !dsl::collect({node}, Kind::read).empty() &&
                         dsl::collect({node}, Kind::reduce).empty();
    return is_part ? parts.emplace_back(node) : nullptr;
  });
  if (std::ssize(parts) * points.row_count() * span.width / kQuadLanes > kMostRegisters) parts.clear();
  return parts;
}

}  // namespace tc::schedule::sweeps
