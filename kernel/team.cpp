#include "kernel/team.h"

#include <algorithm>

#include "dsl/algebra/linear.h"
#include "dsl/algebra/rewrite.h"
#include "dsl/algebra/simplify.h"
#include "dsl/bounds.h"

namespace tc::kernel {
namespace {

/// Up to so many partial results, each thread reads all those of its team, which saves a barrier.
constexpr int64_t kMostPartialsPerThread = 64;

/// The positions of the values that share an array. With `joins`, those of one type and operation do.
std::vector<std::vector<size_t>> groups_of(const std::vector<Op>& ops, const std::vector<Expr>& values,
                                           bool joins) {
  std::vector<std::vector<size_t>> groups;
  for (size_t k = 0; k < values.size(); ++k) {
    const auto alike = std::ranges::find_if(groups, [&](const std::vector<size_t>& group) {
      return joins && ops[group[0]] == ops[k] && values[group[0]]->type == values[k]->type;
    });
    (alike != groups.end() ? *alike : groups.emplace_back()).push_back(k);
  }
  return groups;
}

/// `partials` has `columns` elements for each of the `warps`. One thread folds each column into its first
/// row.
void fold_columns(Emitter& emitter, Op op, ArrayId partials, int64_t warps, int64_t columns) {
  for (int64_t first = 0; first < columns; first += emitter.threads()) {
    const Position column = emitter.clamp(plus(emitter.thread(), integer(first)), columns);
    const Expr warp = emitter.placeholder(warps);
    const Expr partial = emitter.load(partials, plus(column.index, times(warp, columns)));
    emitter.when(column.is_valid, [&] {
      emitter.store({{partials, column.index, fold(op, instances(partial, {warp}))}});
    });
  }
}

std::vector<Expr> reduce_across_warps(Emitter& emitter, Team team, const std::vector<Op>& ops,
                                      const std::vector<Expr>& values) {
  const int64_t warp_stride = std::max(kWarp, team.stride);
  const int64_t warps = team.size * team.stride / warp_stride;
  const int64_t teams = emitter.threads() / team.size;
  const Expr& thread = emitter.thread();
  const Expr own_team = plus(times(floor_divide(thread, team.size * team.stride), team.stride),
                             floor_modulo(thread, team.stride));
  const Expr own_warp = floor_modulo(floor_divide(thread, warp_stride), warps);
  const Expr speaks = at_most(floor_modulo(thread, warp_stride), integer(team.stride - 1));
  const bool folds_once = warps > 2 && std::ssize(values) * warps > kMostPartialsPerThread;
  const std::vector<std::vector<size_t>> groups = groups_of(ops, values, folds_once);
  std::vector<ArrayId> arrays;
  std::vector<Store> stores;
  std::vector<Expr> totals(values.size());
  for (const std::vector<size_t>& group : groups) {
    const int64_t count = std::ssize(group);
    const ArrayId partials =
        arrays.emplace_back(emitter.make_shared(values[group[0]]->type, count * teams * warps));
    // Teams that share a warp keep their partial results in different banks; others keep them side by side.
    const Extents strides =
        team.stride > 1 || folds_once ? Extents{count, count * teams, 1} : Extents{warps, 1, 1};
    for (int64_t place = 0; const size_t k : group) {
      const auto offset = [&](const Expr& warp) { return dot({own_team, warp, integer(place)}, strides); };
      stores.push_back({partials, offset(own_warp), values[k], speaks});
      const Expr warp = emitter.placeholder(warps);
      totals[k] = folds_once ? emitter.load(partials, offset(integer(0)))
                             : fold(ops[k], instances(emitter.load(partials, offset(warp)), {warp}));
      ++place;
    }
  }
  emitter.store(stores);
  emitter.barrier();
  if (folds_once) {
    for (size_t g = 0; g < groups.size(); ++g)
      fold_columns(emitter, ops[groups[g][0]], arrays[g], warps, std::ssize(groups[g]) * teams);
    emitter.barrier();
  }
  return emitter.hold(totals);
}

}  // namespace

std::vector<Expr> reduce_across(Emitter& emitter, Team team, const std::vector<Op>& ops,
                                std::vector<Expr> values) {
  values = emitter.hold(values);
  const int64_t reach = team.size * team.stride;
  for (int64_t mask = team.stride; mask < std::min(kWarp, reach); mask *= 2) {
    for (size_t k = 0; k < values.size(); ++k) {
      const Expr other = emitter.call(values[k]->type, Primitive::shuffle_xor, {values[k], integer(mask)});
      values[k] = compute(ops[k], {values[k], other});
    }
    values = emitter.hold(values);
  }
  return team.size > 1 && reach > kWarp ? reduce_across_warps(emitter, team, ops, values) : values;
}

int64_t shared_bytes_to_reduce(Team team, int64_t threads, const std::vector<Expr>& values, int64_t copies) {
  if (team.size == 1 || team.size * team.stride <= kWarp) return 0;
  const int64_t partials = threads * team.stride / std::max(kWarp, team.stride);
  int64_t bytes = 0;
  for (const Expr& value : values)
    bytes += dsl::round_up(partials * dsl::size_in_bytes(value->type), kVectorBytes);
  return copies * bytes;
}

}  // namespace tc::kernel
