// How the emitter turns `reduce` nodes into loops.
#include <algorithm>
#include <vector>

#include "dsl/algebra/floating.h"
#include "dsl/algebra/linear.h"
#include "dsl/algebra/ragged.h"
#include "dsl/algebra/rewrite.h"
#include "dsl/algebra/simplify.h"
#include "kernel/blocked_sums.h"
#include "kernel/emitter.h"
#include "kernel/strips.h"
#include "plan/options.h"

namespace tc::kernel {

namespace {

/// Where the first variable of a ragged reduction ends. Null for any other.
Expr outer_end(const Expr& reduction) {
  const std::vector<Expr> variables = bound_variables(reduction);
  return end_of(reduction->op, reduction->operands.back(), variables.front(),
                {variables.begin() + 1, variables.end()});
}

}  // namespace

/// Whether the kernel holds all the free variables.
bool Emitter::is_closed(const Expr& expr) const {
  return std::ranges::all_of(expr->variables, [&](int id) { return held_variables_.contains(id); });
}

/// How many points of a reduction to write out: fewer than the limit where the body is long, or is a loop
/// itself.
int64_t Emitter::points_to_unroll(const Expr& reduction) const {
  constexpr int64_t kUsualBodyNodes = 32;
  int64_t nodes = 1;
  bool has_loop = false;
  dsl::visit({reduction->operands.back()}, [&](const Expr& node) {
    if (is_closed(node)) return;
    has_loop = has_loop || node->kind == Kind::reduce;
    if (node->type == Type::int64) return;
    // A load holds its registers from the start of the body.
    nodes += (node->kind == Kind::load ? 4 : 1) * (node->type == Type::float64 ? 2 : 1);
  });
  // The last trip of a ragged loop runs past the end.
  constexpr int64_t kMostRagged = 8;
  const int64_t most = has_ragged_reduction(reduction) ? std::min(unroll_limit_, kMostRagged) : unroll_limit_;
  return has_loop ? 1 : std::clamp<int64_t>(unroll_limit_ * kUsualBodyNodes / nodes, 1, most);
}

/// Such loads are quick, so they need not be written out to be in flight with others.
bool Emitter::is_from_shared_memory(const Expr& expr) const {
  const std::vector<Expr> loads = dsl::collect({expr}, Kind::load);
  return !loads.empty() &&
         std::ranges::all_of(loads, [&](const Expr& load) { return space_of(load->id) == Space::shared; });
}

/// The largest closed parts of the bodies.
std::vector<Expr> Emitter::invariants_of(const std::vector<Expr>& bodies) const {
  std::vector<Expr> invariants;
  dsl::visit(bodies, [&](const Expr& node) {
    if (is_closed(node)) return;
    std::ranges::copy_if(node->operands, std::back_inserter(invariants),
                         [&](const Expr& e) { return is_closed(e); });
  });
  std::erase_if(invariants, [](const Expr& invariant) {
    return is_apply(invariant, Op::fallback) || depends_on_members(invariant);
  });
  return invariants;
}

std::vector<Expr> Emitter::resolve_reductions(std::vector<Expr> values) {
  values = rewrite(values, [&](const Expr& expr) -> Expr {
    if (expr->kind != Kind::reduce || (is_closed(expr) && is_from_shared_memory(expr))) return nullptr;
    const std::optional<int64_t> points = count_of(bound_variables(expr)).constant();
    return points && *points <= points_to_unroll(expr) ? unroll(expr) : nullptr;
  });
  const auto is_closed_reduction = [&](const Expr& expr) {
    return expr->kind == Kind::reduce && is_closed(expr);
  };
  for (std::vector<Expr> ready; !(ready = innermost(values, is_closed_reduction)).empty();) {
    const Extents extents = extents_of(bound_variables(ready.front()));
    const Expr end = outer_end(ready.front());
    std::erase_if(ready, [&](const Expr& other) {
      return extents_of(bound_variables(other)) != extents || outer_end(other) != end;
    });
    values = replace(values, ready, run_together(ready));
  }
  return values;
}

std::vector<Expr> Emitter::run_together(const std::vector<Expr>& reductions) {
  std::vector<Expr> variables;
  for (const Extent& extent : extents_of(bound_variables(reductions.front())))
    variables.push_back(placeholder(extent));
  std::vector<Expr> members;
  std::vector<Expr> bodies;
  std::vector<Totals> totals;
  for (const Expr& reduction : reductions) {
    if (std::ranges::count(members, reduction) > 0) continue;
    std::ranges::copy(whole_tuple(reduction), std::back_inserter(members));
    const std::vector<Expr> own = bound_variables(reduction);
    std::vector<Expr> shifted;
    for (size_t d = 0; d < own.size(); ++d) shifted.push_back(plus(variables[d], range_of(own[d]).min));
    bodies.push_back(substitute(reduction->operands.back(), own, shifted));
    totals.push_back({members_of(reduction), {}, reduction->op});
  }
  emit(invariants_of(bodies));
  std::vector<Expr> registers;
  for (Totals& tuple : totals) {
    for (const Member& member : tuple.members) {
      registers.push_back(make_registers({identity(member.op, member.term->type)}).front());
      tuple.registers.push_back(registers.back());
    }
  }
  accumulate(totals, bodies, variables, points_to_unroll(reductions.front()));
  return replace(reductions, members, hold(registers));
}

/// All totals take one point before the next, so that few loaded values are live.
void Emitter::add_points(const std::vector<Totals>& totals, const std::vector<Expr>& bodies,
                         const std::vector<Expr>& variables) {
  std::vector<Expr> registers;
  std::vector<std::vector<Expr>> steps;
  for (size_t k = 0; k < totals.size(); ++k) {
    std::ranges::copy(totals[k].registers, std::back_inserter(registers));
    std::ranges::move(
        running_totals(totals[k].members, {totals[k].registers}, instances(bodies[k], variables)),
        std::back_inserter(steps));
  }
  std::vector<Expr> in_order;
  for (size_t point = 1; point < steps.front().size(); ++point) {
    for (const std::vector<Expr>& of_member : steps) in_order.push_back(of_member[point]);
  }
  in_order = hold(in_order);
  assign(registers, {in_order.end() - std::ssize(registers), in_order.end()});
}

void Emitter::accumulate(const std::vector<Totals>& totals, const std::vector<Expr>& bodies,
                         std::vector<Expr> variables, int64_t limit) {
  std::erase_if(variables, [](const Expr& variable) { return extent_of(variable) == 1; });
  const std::optional<int64_t> points = count_of(variables).constant();
  if (points && *points <= limit) return add_points(totals, bodies, variables);
  // The outermost variable runs in strips that, with the inner variables, stay within the limit.
  const Expr outer = variables.front();
  const std::vector<Expr> inner(variables.begin() + 1, variables.end());
  const Extent extent = extent_of(outer);
  const int64_t width =
      power_below(std::min(limit / count_of(inner).constant().value_or(limit), extent.most()));
  const Expr end = end_of(totals.front().op, bodies.front(), outer, inner);
  std::vector<BlockedSums::Total> blocked;
  for (const Totals& tuple : totals) blocked.push_back({tuple.members, tuple.registers});
  // A ragged range says nothing of the length of its rows.
  BlockedSums sums(*this, blocked, end ? 0 : points_of({outer}) / static_cast<double>(width),
                   points_of(inner) * static_cast<double>(width));
  const auto run_strip = [&](const Expr& start, int64_t size) {
    if (size == width) sums.start_trip(floor_divide(start, width));
    variables.front() = placeholder(size);
    accumulate(totals, substitute(bodies, {outer}, {plus(start, variables.front())}), variables, limit);
  };
  for_each_strip(*this, extent, width, run_strip, end && is_closed(end) ? end : nullptr);
  sums.finish();
}

}  // namespace tc::kernel
