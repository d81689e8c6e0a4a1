#include "kernel/host/spread.h"

#include <algorithm>
#include <cmath>
#include <type_traits>

#include "dsl/algebra/floating.h"

namespace tc::kernel {
namespace {

Spread unruly(bool is_uniform) { return {is_uniform ? std::optional<int64_t>(0) : std::nullopt, true}; }

/// `base + factor * step`, unless that is unknown or might overflow.
std::optional<int64_t> plus_multiple(std::optional<int64_t> base, std::optional<int64_t> step,
                                     int64_t factor) {
  constexpr double kLongestStride = 0x1p55;
  if (!base || !step) return std::nullopt;
  const double size = std::abs(static_cast<double>(*base)) +
                      std::abs(static_cast<double>(*step) * static_cast<double>(factor));
  return size < kLongestStride ? std::optional(*base + *step * factor) : std::nullopt;
}

}  // namespace

// A variable starts out uniform, and each walk can only widen it.
Spreads::Spreads(const ir::Function& function, int lanes)
    : function_(function),
      lanes_(lanes),
      locals_(function.locals.size()),
      is_private_(function.locals.size()) {
  for (std::vector<Spread> before; before != locals_;) {
    before = locals_;
    walk(function.body, 0);
  }
}

Spread Spreads::of(const ir::Value& value) const {
  if (value.source == ir::Value::Source::local) return locals_[value.number];
  if (value.source == ir::Value::Source::thread) return {lanes_ > 1 ? 1 : 0};
  return {0, value.constant != nullptr && std::isnan(as_real(value.constant).value_or(0))};
}

bool Spreads::diverges(const ir::Loop& loop) const {
  return !is_uniform(loop.count) || std::ranges::any_of(loop.body, [&](const ir::Statement& statement) {
    const auto* leave = std::get_if<ir::Leave>(&statement);
    return leave != nullptr && !is_uniform(leave->condition);
  });
}

bool Spreads::is_private(const ir::Value& address) const {
  return address.source == ir::Value::Source::local && is_private_[address.number];
}

void Spreads::walk(const ir::Block& block, int depth) {
  const auto define = [&](ir::LocalId id, Spread spread) {
    if (function_.locals[id].role == ir::Local::Role::variable) {
      widen(id, spread, false);
    } else {
      locals_[id] = spread;
    }
    locals_[id].depth = depth;
  };
  for (const ir::Statement& statement : block) {
    statement.visit([&]<class One>(const One& one) {
      if constexpr (std::is_same_v<One, ir::Copy>) {
        define(one.result, of(one.value));
      } else if constexpr (std::is_same_v<One, ir::Compute> || std::is_same_v<One, ir::Offset>) {
        define(one.result, result_of(one));
      } else if constexpr (std::is_same_v<One, ir::Call>) {
        if (one.result) define(*one.result, result_of(one));
      } else if constexpr (std::is_same_v<One, ir::Assign>) {
        widen(one.variable, of(one.value), depth > locals_[one.variable].depth);
      } else if constexpr (std::is_same_v<One, ir::LocalArray>) {
        is_private_[one.result] = !one.is_constant && lanes_ > 1;
        define(one.result, {is_private_[one.result] ? 1 : 0});
      } else if constexpr (std::is_same_v<One, ir::Load>) {
        define(one.result, unruly(is_uniform(one.address.base) && (!one.guard || is_uniform(*one.guard))));
      } else if constexpr (std::is_same_v<One, ir::Loop>) {
        walk(one.body, depth + (diverges(one) ? 1 : 0));
      } else if constexpr (std::is_same_v<One, ir::Branch>) {
        for (const ir::Block* arm : {&one.then, &one.otherwise})
          walk(*arm, depth + (is_uniform(one.condition) ? 0 : 1));
      }
    });
  }
}

Spread Spreads::result_of(const ir::Compute& compute) const {
  const Expr& operation = compute.operation;
  // The arm for the rare case is right for every lane, so all take it if one must.
  if (is_apply(operation, Op::likely)) return {};
  if (operation->kind == Kind::linear) {
    Spread sum;
    for (size_t k = 0; k < compute.operands.size(); ++k)
      sum.stride = plus_multiple(sum.stride, of(compute.operands[k]).stride, operation->coefficients[k]);
    return sum;
  }
  Spread result =
      unruly(std::ranges::all_of(compute.operands, [&](const ir::Value& one) { return is_uniform(one); }));
  if (is_apply(operation, Op::min) || is_apply(operation, Op::max))
    result.may_be_nan = of(compute.operands[0]).may_be_nan && of(compute.operands[1]).may_be_nan;
  return result;
}

Spread Spreads::result_of(const ir::Offset& offset) {
  is_private_[offset.result] = is_private(offset.base);
  return {
      plus_multiple(of(offset.base).stride, of(offset.index).stride, is_private(offset.base) ? lanes_ : 1)};
}

Spread Spreads::result_of(const ir::Call& call) const {
  Spread result = unruly(call.primitive == Primitive::shuffle);
  if (call.primitive != Primitive::interleave)
    result.may_be_nan = of(std::get<ir::Value>(call.arguments.front())).may_be_nan;
  return result;
}

void Spreads::widen(ir::LocalId variable, const Spread& spread, bool is_masked) {
  Spread& own = locals_[variable];
  if (is_masked || !spread.is_uniform()) own.stride.reset();
  own.may_be_nan = own.may_be_nan || spread.may_be_nan;
}

}  // namespace tc::kernel
