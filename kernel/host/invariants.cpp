#include "kernel/host/invariants.h"

#include <algorithm>
#include <optional>
#include <set>
#include <type_traits>
#include <utility>
#include <vector>

#include "kernel/host/spread.h"

namespace tc::kernel {
namespace {

struct Definition {
  std::optional<ir::LocalId> result;
  bool is_pure = false;  ///< The same operands always give the same result.
  std::vector<ir::Value> operands;
};

Definition definition_in(const ir::Statement& statement) {
  return statement.visit([]<class One>(const One& one) -> Definition {
    if constexpr (std::is_same_v<One, ir::Copy>) {
      return {one.result, true, {one.value}};
    } else if constexpr (std::is_same_v<One, ir::Compute>) {
      return {one.result, !is_apply(one.operation, Op::likely), one.operands};
    } else if constexpr (std::is_same_v<One, ir::Offset>) {
      return {one.result, true, {one.base, one.index}};
    } else if constexpr (std::is_same_v<One, ir::Load>) {
      return {one.result,
              one.path != ir::Load::Path::plain,
              {one.address.base, one.guard.value_or(one.address.base)}};
    } else if constexpr (requires { one.result; }) {
      return {one.result};
    } else {
      return {};
    }
  });
}

class Hoister {
 public:
  Hoister(ir::Function& function, int lanes) : function_(function), spreads_(function, lanes) {}

  /// Inner loops come first, so a value rises as far as it can.
  void hoist_in(ir::Block& block) {
    for (ir::Statement& statement : std::exchange(block, {})) {
      if (auto* branch = std::get_if<ir::Branch>(&statement)) {
        hoist_in(branch->then);
        hoist_in(branch->otherwise);
      }
      if (auto* loop = std::get_if<ir::Loop>(&statement)) {
        hoist_in(loop->body);
        add_loop(std::move(*loop), block);
      } else {
        block.push_back(std::move(statement));
      }
    }
  }

 private:
  void add_loop(ir::Loop loop, ir::Block& block) {
    ir::Block moved = loop.counter && !spreads_.diverges(loop) ? take_invariants(loop) : ir::Block{};
    const ir::Value count = loop.count;
    const bool is_safe = moved.empty() || (count.constant && count.constant->bounds.min > 0);
    moved.emplace_back(std::move(loop));
    if (is_safe) {
      std::ranges::move(moved, std::back_inserter(block));
    } else {
      const ir::Value runs = add_test_of(count, block);
      block.emplace_back(ir::Branch{runs, std::move(moved)});
    }
  }

  /// Whether `count` is positive.
  ir::Value add_test_of(const ir::Value& count, ir::Block& block) {
    const bool is_narrow = count.source == ir::Value::Source::local
                               ? function_.locals[count.number].type == Type::int32
                               : !count.constant || ir::local_type(count.constant) == Type::int32;
    const Expr zero = dsl::make_integer(0);
    const Expr any = dsl::make_variable(0, IndexRange::of(is_narrow ? ir::kNarrowIndices : Interval{}));
    const auto test = static_cast<ir::LocalId>(function_.locals.size());
    function_.locals.push_back({.type = Type::boolean});
    block.emplace_back(ir::Compute{test, make_apply(Op::less, {zero, any}), {ir::constant(zero), count}});
    return ir::local(test);
  }

  ir::Block take_invariants(ir::Loop& loop) const {
    std::set<ir::LocalId> changing{*loop.counter};
    const auto changes = [&](const ir::Value& value) {
      return value.source == ir::Value::Source::local &&
             (changing.contains(value.number) ||
              function_.locals[value.number].role == ir::Local::Role::variable);
    };
    std::vector<const ir::Statement*> invariants;
    for (const ir::Statement& statement : loop.body) {
      if (std::holds_alternative<ir::Leave>(statement)) break;
      const Definition own = definition_in(statement);
      if (own.is_pure && !changes(ir::local(*own.result)) && std::ranges::none_of(own.operands, changes)) {
        invariants.push_back(&statement);
      } else if (own.result) {
        changing.insert(*own.result);
      }
    }
    const std::set<ir::LocalId> wanted = needed_by_floating(invariants);
    ir::Block moved;
    for (ir::Statement& statement : std::exchange(loop.body, {})) {
      const std::optional<ir::LocalId> result = definition_in(statement).result;
      (result && wanted.contains(*result) ? moved : loop.body).push_back(std::move(statement));
    }
    return moved;
  }

  /// The results of the floating operations among `statements`, and the locals that they come from.
  [[nodiscard]] std::set<ir::LocalId> needed_by_floating(
      const std::vector<const ir::Statement*>& statements) const {
    std::set<ir::LocalId> needed;
    for (size_t k = statements.size(); k-- > 0;) {
      const Definition own = definition_in(*statements[k]);
      if (std::holds_alternative<ir::Compute>(*statements[k]) &&
          !is_whole(function_.locals[*own.result].type))
        needed.insert(*own.result);
      for (const ir::Value& operand : own.operands) {
        if (needed.contains(*own.result) && operand.source == ir::Value::Source::local)
          needed.insert(operand.number);
      }
    }
    return needed;
  }

  ir::Function& function_;
  Spreads spreads_;
};

}  // namespace

ir::Function hoist_loop_invariants(ir::Function function, int lanes) {
  Hoister(function, lanes).hoist_in(function.body);
  return function;
}

}  // namespace tc::kernel
