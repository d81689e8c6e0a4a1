// How the emitter branches around the rare arms of selects.
#include <algorithm>
#include <unordered_set>
#include <utility>

#include "dsl/algebra/floating.h"
#include "dsl/algebra/linear.h"
#include "dsl/algebra/rewrite.h"
#include "dsl/algebra/simplify.h"
#include "kernel/emitter.h"
#include "transform/numerics/rare_cases.h"

namespace tc::kernel {
namespace {

constexpr int64_t kFallbackUnrollLimit = 8;

Expr condition_of(const Expr& select) { return select->operands[0]->operands[0]; }

/// The loads of the usual arms, and what those arms have in common with the rare ones.
std::vector<Expr> needed_either_way(const std::vector<Expr>& usual, const std::vector<Expr>& rare) {
  std::unordered_set<Expr> in_rare;
  dsl::visit(rare, [&](const Expr& node) { in_rare.insert(node); });
  std::vector<Expr> needed;
  dsl::visit(usual, [&](const Expr& node) {
    if (node->kind == Kind::load || (in_rare.contains(node) && node->type != Type::int64))
      needed.push_back(node);
  });
  return needed;
}

/// Holds only if all `conditions` do. Where many `float` values must be finite it tests their sum, which
/// takes one instruction for each and keeps no flags. A sum that overflows only costs the exact tests.
Expr all_surely_hold(std::vector<Expr> conditions) {
  std::vector<Expr> values;
  std::erase_if(conditions, [&](const Expr& condition) {
    if (!is_apply(condition, Op::less) || !is_apply(condition->operands[0], Op::abs)) return false;
    const Expr& value = condition->operands[0]->operands[0];
    if (value->type != Type::float32 || condition != is_finite(value)) return false;
    values.push_back(condition->operands[0]);
    return true;
  });
  for (size_t k = 0; k + 1 < values.size(); k += 2)
    values.push_back(compute(Op::add, {values[k], values[k + 1]}));
  if (!values.empty()) conditions.push_back(is_finite(values.back()));
  return all_of(conditions);
}

}  // namespace

/// The entry at `position` of `values`, which differ by constants or else pass through local memory.
Expr Emitter::entry_of(const std::vector<Expr>& values, const Expr& position) {
  const Type type = values.front()->type;
  const bool are_close = type == Type::int64 && std::ranges::all_of(values, [&](const Expr& value) {
                           return as_integer(minus(value, values.front())).has_value();
                         });
  std::vector<Expr> entries = values;
  for (Expr& entry : entries) entry = are_close ? minus(entry, values.front()) : entry;
  if (are_close && std::ranges::count(entries, integer(0)) == std::ssize(entries)) return values.front();
  const Expr entry = load(make_local_array(entries, are_close), position);
  return are_close ? plus(values.front(), entry) : entry;
}

/// The same for conditions. Those that differ only in held values are tested again, since so many flags would
/// otherwise stay live in the usual case.
Expr Emitter::condition_at(const std::vector<Expr>& conditions, const Expr& position) {
  const std::vector<Expr> first = dsl::collect({conditions.front()}, Kind::symbol);
  std::vector<std::vector<Expr>> columns(first.size());
  for (const Expr& condition : conditions) {
    const std::vector<Expr> held = dsl::collect({condition}, Kind::symbol);
    const bool is_alike = std::ranges::equal(held, first, {}, &dsl::Node::type, &dsl::Node::type) &&
                          replace({condition}, held, first).front() == conditions.front();
    if (!is_alike) return entry_of(conditions, position);
    for (size_t k = 0; k < held.size(); ++k) columns[k].push_back(held[k]);
  }
  std::vector<Expr> entries;
  entries.reserve(columns.size());
  for (const std::vector<Expr>& column : columns) entries.push_back(entry_of(column, position));
  return replace({conditions.front()}, first, entries).front();
}

/// One loop serves all `selects`, which have the same fallback. Their results wait in local memory meanwhile,
/// so that its code takes no registers from the usual case. An element past an end is left as it is.
void Emitter::run_fallback(const std::vector<Expr>& selects, const std::vector<Expr>& results) {
  const Fallback& fallback = flow_.fallbacks[selects.front()->operands[2]->id];
  const Expr position = placeholder(std::ssize(selects));
  const auto column = [&](const std::function<Expr(const Expr&)>& of_select) {
    std::vector<Expr> values(selects.size());
    std::ranges::transform(selects, values.begin(), of_select);
    return values;
  };
  std::vector<Expr> conditions{compute(Op::logical_not, {condition_at(column(condition_of), position)})};
  std::vector<Expr> arguments;
  for (const Expr& variable : fallback.variables) {
    arguments.push_back(entry_of(
        column([&](const Expr& node) { return node->operands[2]->operands[arguments.size()]; }), position));
    conditions.push_back(at_most(integer(range_of(variable).min), arguments.back()));
    conditions.push_back(at_most(arguments.back(), integer(range_of(variable).max)));
  }
  const ArrayId waiting = make_local_array(results);
  const int64_t unroll_limit = std::exchange(unroll_limit_, kFallbackUnrollLimit);
  loop(std::ssize(selects), 1, [&](const Expr& turn) {
    when(substitute(all_of(conditions), {position}, {turn}), [&] {
      arguments = substitute(arguments, {position}, {turn});
      for (size_t d = 0; d < arguments.size(); ++d)
        arguments[d] = declare(arguments[d], range_of(fallback.variables[d]));
      const Expr value = substitute(fallback.value, fallback.variables, arguments);
      store({{waiting, turn, relocate_ ? relocate_(value) : value}});
    });
  });
  unroll_limit_ = unroll_limit;
  assign(results, instances(load(waiting, position), {position}));
}

/// One branch serves a whole tile: it computes all the selects in full if any needs its rare arm.
std::vector<Expr> Emitter::resolve_rare_cases(std::vector<Expr> values) {
  for (std::vector<Expr> selects; !(selects = innermost(values, has_rare_case)).empty();) {
    std::vector<Expr> conditions;
    std::vector<Expr> usual;
    std::vector<Expr> rare;
    std::vector<Expr> full;
    std::vector<Expr> blank;
    for (const Expr& node : selects) {
      const Expr condition = condition_of(node);
      for (const Expr& conjunct : conjuncts(condition)) {
        if (std::ranges::count(conditions, conjunct) == 0) conditions.push_back(conjunct);
      }
      usual.push_back(node->operands[1]);
      rare.push_back(is_apply(node->operands[2], Op::fallback) ? usual.back() : node->operands[2]);
      full.push_back(select(condition, usual.back(), rare.back()));
      blank.push_back(identity(Op::add, node->type));
    }
    emit(needed_either_way(usual, rare));
    const std::vector<Expr> results = make_registers(blank);
    std::map<int, std::pair<std::vector<Expr>, std::vector<Expr>>> by_fallback;
    for (size_t k = 0; k < selects.size(); ++k) {
      if (const Expr& arm = selects[k]->operands[2]; is_apply(arm, Op::fallback)) {
        by_fallback[arm->id].first.push_back(selects[k]);
        by_fallback[arm->id].second.push_back(results[k]);
      }
    }
    when(
        make_apply(Op::likely, {all_surely_hold(conditions)}), [&] { assign(results, usual); },
        [&] {
          assign(results, full);
          for (const auto& [id, users] : by_fallback) run_fallback(users.first, users.second);
        });
    values = replace(values, selects, hold(results));
  }
  return values;
}

}  // namespace tc::kernel
