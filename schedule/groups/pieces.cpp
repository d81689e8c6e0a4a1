#include "schedule/groups/pieces.h"

#include <algorithm>

#include "dsl/algebra/linear.h"
#include "dsl/algebra/rewrite.h"
#include "dsl/algebra/simplify.h"
#include "transform/analysis/traffic.h"

namespace tc::schedule {
namespace {

/// Aligned for vectors. One that divides `extent` spares every term a test, and may be a third longer for
/// that.
Extent piece_length(const Extent& extent, int64_t count) {
  constexpr int64_t kAlignedPoints = 16;
  constexpr int64_t kMostTries = 4096;
  Extent even = ceil_quotient(extent, count);
  if (even.typical() <= kAlignedPoints) return even;
  Extent aligned = ceil_quotient(extent, count * kAlignedPoints) * kAlignedPoints;
  if (aligned.varies()) return aligned;
  const int64_t least = aligned.typical();
  for (int64_t length = least; length <= least + std::min(least / 3, kMostTries * kAlignedPoints);
       length += kAlignedPoints) {
    if (extent.is_multiple_of(length)) return length;
  }
  return least;
}

constexpr int64_t kVectorPoints = 8;

/// How many points of the variable that is cut go to the pieces. If one long run of memory may end anywhere,
/// each load would need a test of its own, so the pieces take whole vectors alone.
Extent points_in_pieces(const Stage& stage, const Expr& reduction, const Extent& extent) {
  const bool is_one_run = count_of(stage.indices) == 1 && bound_variables(reduction).size() == 1 &&
                          dsl::collect({reduction}, Kind::reduce).size() == 1;
  return is_one_run && extent.varies() ? floor_quotient(extent, kVectorPoints) * kVectorPoints : extent;
}

/// `totals` with the points of `reduction` from number `first` on, which are fewer than a vector has.
Tuple with_last_points(const Tuple& totals, const Expr& reduction, const Extent& first) {
  const Expr variable = bound_variables(reduction).front();
  std::vector<Expr> points;
  for (int64_t k = 0; k + 1 < kVectorPoints; ++k) {
    const Expr point =
        substitute(reduction->operands.back(), {variable}, {integer(range_of(variable).min + first + k)});
    points.push_back(masked(reduction->op, point, in_range(integer(first + k), extent_of(variable))));
  }
  return merge(members_of(reduction), {totals}, points);
}

}  // namespace

Pieces make_pieces(Context& context, const Stage& stage, const std::string& role,
                   const std::vector<Member>& members, const Extent& count) {
  Extents shape = extents_of(stage.indices);
  shape.insert(shape.begin(), count);
  const Expr piece = dsl::make_variable(
      std::max(unused_variable_id({stage.value}), unused_variable_id(stage.indices)), {0, count - 1});
  std::vector<Expr> subscripts = stage.indices;
  subscripts.insert(subscripts.begin(), piece);
  Pieces pieces;
  Tuple stored;
  for (const Member& member : members) {
    const std::string suffix = stored.empty() ? "" : "_" + std::to_string(stored.size());
    pieces.tensors.push_back(context.derive_temporary(stage.tensor, role + suffix, member.term->type, shape));
    stored.push_back(simplify(read_of(context.flow, pieces.tensors.back(), subscripts)));
  }
  for (const Member& member : members) {
    pieces.totals.push_back(name_bound_variables(
        reduce_over(member.op, {piece}, with_members(member.repair, stored, pieces.totals))));
  }
  return pieces;
}

SplitReduction split_reduction(Context& context, const Stage& stage, const std::string& role,
                               const Expr& reduction, int64_t count) {
  std::vector<Expr> variables = walking_order(context.flow, {reduction}, bound_variables(reduction));
  // The outermost variable that is long enough, or else the longest. It must be half that at its shortest.
  const auto cut = std::ranges::max_element(variables, {}, [&](const Expr& v) {
    return std::min({count, extent_of(v).typical(), 2 * std::max<int64_t>(extent_of(v).least(), 1)});
  });
  const Expr whole = *cut;
  const Extent extent = extent_of(whole);
  const Extent length = piece_length(extent, count);

  Extents shape = extents_of(stage.indices);
  // Pieces that grow with the sizes keep their number, which fills the device. The last may then be empty.
  shape.insert(shape.begin(), length.varies() ? lesser(count, extent) : ceil_quotient(extent, length));
  const std::vector<Expr> indices = element_variables(shape);
  int id = std::max(unused_variable_id({reduction}), static_cast<int>(shape.size()));
  std::vector<Expr> old_variables = stage.indices;
  std::vector<Expr> values(indices.begin() + 1, indices.end());
  Expr position;
  for (Expr& variable : variables) {
    old_variables.push_back(variable);
    const bool is_cut = variable == whole;
    variable = dsl::make_variable(id++, is_cut ? IndexRange{0, length - 1} : range_of(variable));
    if (is_cut) position = plus(times(indices.front(), length), variable);
    values.push_back(is_cut ? plus(position, range_of(whole).min) : variable);
  }
  const Extent taken = points_in_pieces(stage, reduction, extent);
  const Expr body = masked(reduction->op, substitute(reduction->operands.back(), old_variables, values),
                           in_range(position, taken));
  const Pieces pieces = make_pieces(context, stage, role, members_of(reduction), shape.front());
  SplitReduction split{.totals = taken == extent ? pieces.totals
                                                 : with_last_points(pieces.totals, reduction, taken)};
  for (const Expr& value : reduce_all(reduction->op, variables, body))
    split.stages.push_back({pieces.tensors[split.stages.size()], indices, value});
  return split;
}

SplitReduction split_along(Context& context, const Stage& stage, const std::string& role,
                           const Expr& reduction, const Expr& variable) {
  const Pieces pieces = make_pieces(context, stage, role, members_of(reduction), extent_of(variable));
  const std::vector<Expr> indices = element_variables(context.flow.tensors[pieces.tensors.front()].shape);
  std::vector<Expr> others = bound_variables(reduction);
  std::erase(others, variable);
  std::vector<Expr> old_variables = stage.indices;
  old_variables.insert(old_variables.begin(), variable);
  std::vector<Expr> values = indices;
  values.front() = plus(indices.front(), range_of(variable).min);
  SplitReduction split{.totals = pieces.totals};
  for (const Expr& value : reduce_all(reduction->op, others, reduction->operands.back())) {
    split.stages.push_back({pieces.tensors[split.stages.size()], indices,
                            name_bound_variables(substitute(value, old_variables, values))});
  }
  return split;
}

}  // namespace tc::schedule
