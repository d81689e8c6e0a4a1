#include "schedule/cpu/nest.h"

#include <algorithm>
#include <utility>

#include "dsl/algebra/linear.h"
#include "dsl/algebra/monomials.h"
#include "dsl/algebra/rewrite.h"
#include "dsl/algebra/simplify.h"
#include "dsl/algebra/tuples.h"
#include "schedule/cpu/reductions.h"
#include "schedule/stages/timeline.h"
#include "transform/analysis/traffic.h"
#include "transform/products/product.h"

namespace tc::schedule::cpu {
namespace {

std::vector<Expr> simplified(std::vector<Expr> expressions) {
  std::ranges::transform(expressions, expressions.begin(), simplify);
  return expressions;
}

std::vector<Expr> with_several_values(std::vector<Expr> variables) {
  std::erase_if(variables, [](const Expr& variable) { return extent_of(variable) == 1; });
  return variables;
}

/// Gives `nest` the loops over `indices`, in the order of the memory that it writes.
Nest finished(const Flow& flow, Nest nest, const std::vector<Expr>& indices,
              const std::function<Order(const Expr&)>& order_of) {
  const Write& first = nest.writes.front();
  nest.owner = first.tensor;
  nest.indices = in_read_order(flow, nest.expressions(), with_several_values(indices));
  if (first.tensor != kNoTensor)
    nest.indices = in_memory_order(access_of(flow, first.tensor, first.subscripts), nest.indices);
  for (const Expr& index : nest.indices) nest.orders.push_back(order_of(index));
  choose_reduction(flow, nest);
  return nest;
}

Order always_independent(const Expr& /*index*/) { return Order::independent; }

/// Times that run along diagonals suit a GPU. If every element that the stage reads of itself also comes
/// earlier in the order of memory, each index running one way, those indices are the better times.
std::vector<Expr> times_along_memory(const Flow& flow, const Timeline& timeline) {
  const Stage& stage = timeline.stage;
  const std::vector<Expr>& given = std::get<Recurrence>(stage.form).times;
  if (std::ranges::all_of(given, [](const Expr& time) { return time->variables.size() <= 1; })) return given;
  std::vector<Timeline::OwnRead> waiting = timeline.own_reads;
  std::vector<Expr> in_order;
  for (const Expr& index :
       in_memory_order(access_of(flow, stage.tensor, stage.indices), with_several_values(stage.indices))) {
    const auto distance = [&](const Timeline::OwnRead& own) {
      return minus(index, own.read->operands[index->id])->bounds;
    };
    const auto stays = [&](const Timeline::OwnRead& own) { return distance(own) == Interval{0, 0}; };
    if (std::ranges::all_of(timeline.own_reads, stays)) continue;
    const bool rises = std::ranges::all_of(waiting, [&](const auto& own) { return distance(own).min >= 0; });
    if (!rises && !std::ranges::all_of(waiting, [&](const auto& own) { return distance(own).max <= 0; }))
      return given;
    std::erase_if(waiting, [&](const auto& own) { return !distance(own).contains({0, 0}); });
    in_order.push_back(times(index, rises ? 1 : -1));
  }
  return waiting.empty() && !in_order.empty() ? in_order : given;
}

}  // namespace

std::vector<Expr> Nest::reduced() const {
  return reduction ? bound_variables(reduction) : std::vector<Expr>{};
}

Order Nest::order_of(const Expr& index) const {
  return orders.at(std::ranges::find(indices, index) - indices.begin());
}

bool Nest::reduces_lanes() const {
  return !tile.along.empty() && std::ranges::count(indices, tile.along.back()) == 0;
}

std::vector<Expr> Nest::expressions() const {
  std::vector<Expr> all{condition};
  for (const Write& write : writes) {
    all.insert(all.end(), write.subscripts.begin(), write.subscripts.end());
    all.push_back(write.value);
  }
  return all;
}

void Nest::change_expressions(const std::function<std::vector<Expr>(const std::vector<Expr>&)>& change) {
  std::vector<Expr> all = expressions();
  if (reduction) all.push_back(reduction);
  all = change(all);
  auto next = all.begin();
  condition = *next++;
  for (Write& write : writes) {
    for (Expr& subscript : write.subscripts) subscript = *next++;
    write.value = *next++;
  }
  if (reduction) reduction = *next;
}

Nest nest_of_maps(const Flow& flow, const std::vector<Stage>& stages) {
  Nest nest{.condition = dsl::make_boolean(true), .is_map = true};
  for (const Stage& stage : stages)
    nest.writes.push_back({stage.tensor, simplified(stage.indices), stage.value});
  return finished(flow, std::move(nest), stages.front().indices, always_independent);
}

Nest nest_of_scatters(const Flow& flow, const std::vector<Stage>& stages, polyhedral::Scheduler& scheduler) {
  const Scatter& first = std::get<Scatter>(stages.front().form);
  Nest nest{.condition = first.condition};
  for (const Stage& stage : stages) {
    const Scatter& scatter = std::get<Scatter>(stage.form);
    Write& write = nest.writes.emplace_back(Write{stage.tensor, scatter.subscripts, stage.value});
    if (scatter.reduction) write.value = compute(*scatter.reduction, {target_of(flow, write), stage.value});
  }
  std::vector<polyhedral::AccessPair> links;
  if (!first.is_injective) links.push_back({.subscripts = {first.subscripts, first.subscripts}});
  const std::vector<Expr> indices = with_several_values(stages.front().indices);
  const std::vector<Expr> parallel = scheduler.parallel_indices(indices, links);
  return finished(flow, std::move(nest), indices, [&](const Expr& index) {
    return std::ranges::count(parallel, index) > 0 ? Order::independent : Order::in_turn;
  });
}

Nest nest_of_recurrence(const Flow& flow, const Stage& stage, polyhedral::Scheduler& scheduler) {
  Stage retimed = stage;
  std::get<Recurrence>(retimed.form).times = times_along_memory(flow, timeline_of(stage));
  const Timeline timeline = timeline_of(retimed);
  const Expr value = rewrite(timeline.at_point(timeline.stage.value), [&](const Expr& node) {
    return node->kind == Kind::read && node->id == stage.tensor
               ? read_of(flow, stage.tensor, stored_subscripts(flow, stage, node->operands))
               : nullptr;
  });
  const std::vector<Expr> indices = with_several_values(joined(timeline.times, timeline.lanes));
  std::vector<polyhedral::AccessPair> links;
  for (const Timeline::OwnRead& own : timeline.own_reads)
    links.push_back({.subscripts = {simplified(timeline.element),
                                    substitute(own.read->operands, stage.indices, timeline.element)}});
  const std::vector<Expr> parallel = scheduler.parallel_indices(indices, links);
  const auto order_of = [&](const Expr& index) {
    if (std::ranges::count(timeline.lanes, index) == 0) return Order::in_turn;
    return std::ranges::count(parallel, index) > 0 ? Order::independent : Order::lockstep;
  };
  const Write write{stage.tensor, stored_subscripts(flow, stage, simplified(timeline.element)), value};
  Nest nest = finished(flow, {.condition = timeline.is_point, .writes = {write}}, indices, order_of);

  // The places of the indices that are not independent go first to the times, in their order.
  std::vector<Expr> dependent = with_several_values(timeline.times);
  std::ranges::copy_if(nest.indices, std::back_inserter(dependent),
                       [&](const Expr& index) { return order_of(index) == Order::lockstep; });
  auto next = dependent.begin();
  for (size_t k = 0; k < nest.indices.size(); ++k) {
    if (nest.orders[k] != Order::independent) nest.indices[k] = *next++;
    nest.orders[k] = order_of(nest.indices[k]);
  }
  return nest;
}

Nest nest_of_check(Context& context, const Stage& stage) {
  const Check& check = std::get<Check>(stage.form);
  context.fault_messages.push_back(check.message);
  return finished(context.flow,
                  {.condition = check.condition,
                   .writes = {{.value = stage.value}},
                   .fault_site = static_cast<int>(context.fault_messages.size()) - 1,
                   .fault_extent = check.extent},
                  stage.indices, always_independent);
}

bool is_short(const Expr& reduction) {
  return point_count(reduction) <= kShortReduction && !varies(extents_of(bound_variables(reduction)));
}

std::vector<Expr> long_tuples(const std::vector<Expr>& values) {
  std::vector<Expr> found;
  for (const Expr& reduction : free_reductions(values)) {
    const Expr first = whole_tuple(reduction).front();
    if (!is_short(reduction) && std::ranges::count(found, first) == 0) found.push_back(first);
  }
  return found;
}

std::vector<Expr> reads_in(const Flow& flow, const Nest& nest) {
  std::vector<Expr> roots = nest.expressions();
  for (size_t k = 0; k < roots.size(); ++k) {
    for (const Expr& node : dsl::collect({roots[k]}, Kind::apply)) {
      if (node->op != Op::fallback) continue;
      const Fallback& fallback = flow.fallbacks[node->id];
      roots.push_back(substitute(fallback.value, fallback.variables, node->operands));
    }
  }
  return dsl::collect(roots, Kind::read);
}

std::optional<Extent> exact_stride(const Flow& flow, const Expr& read, const Expr& variable) {
  const Expr offset = dot(read->operands, flow.tensors[read->id].strides);
  const auto is_irregular = [&](const Sum::Term& term) {
    return dsl::uses(term.atom, variable) && monomial_of(term.atom).rest != variable;
  };
  if (std::ranges::any_of(as_sum(offset).terms, is_irregular)) return std::nullopt;
  return slope_of(offset, variable);
}

bool is_dense_along(const Flow& flow, const Expr& read, const Expr& variable) {
  const Extent stride = exact_stride(flow, read, variable).value_or(-1);
  return stride == 0 || stride == 1;
}

bool is_plain_number(const Expr& part) {
  const bool is_value = part->kind == Kind::read || part->kind == Kind::apply || part->kind == Kind::reduce;
  const bool is_number =
      part->type == dsl::held_type(part->type) && part->type != Type::boolean && part->type != Type::int64;
  return is_value && is_number && !is_apply(part, Op::roots) && !depends_on_members(part) &&
         !has_fallback({part});
}

bool has_fallback(const std::vector<Expr>& roots) {
  return std::ranges::count(dsl::collect(roots, Kind::apply), Op::fallback, &dsl::Node::op) > 0;
}

Expr target_of(const Flow& flow, const Write& write) { return read_of(flow, write.tensor, write.subscripts); }

}  // namespace tc::schedule::cpu
