#include "dsl/value.h"

#include <fmt/core.h>

#include <algorithm>
#include <span>
#include <string_view>
#include <vector>

#include "dsl/diagnostics.h"

namespace tc::dsl {
namespace {

using syntax::Operator;

int kind_of(Type type) { return type == Type::boolean ? 0 : is_whole(type) ? 1 : is_floating(type) ? 2 : 3; }

Type promote_types(Type a, Type b) {
  if (is_complex(a) || is_complex(b)) return complex_type(promote_types(part_type(a), part_type(b)));
  if (kind_of(a) != kind_of(b)) return kind_of(a) > kind_of(b) ? a : b;
  if (size_in_bytes(a) < size_in_bytes(b)) std::swap(a, b);
  if (a == b) return a;
  if (is_floating(a) && size_in_bytes(a) > size_in_bytes(b)) return a;
  if (is_floating(a)) return size_in_bytes(a) == 1 ? Type::half : Type::float32;
  if (size_in_bytes(a) > size_in_bytes(b) && (!is_unsigned(a) || is_unsigned(b))) return a;
  return size_in_bytes(a) == 1 ? Type::int16 : size_in_bytes(a) == 2 ? Type::int32 : Type::int64;
}

ValueType for_arithmetic(ValueType type) {
  if (type.type != Type::boolean) return type;
  return {type.is_weak ? Type::int64 : Type::int32, type.is_weak};
}

/// A choice between constants converts its arms, so that none is computed in `double` at run time.
Expr cast_to(Type type, const Expr& expr) {
  if (expr->type == type) return expr;
  if (is_complex(type) && !is_complex(expr->type)) {
    const Type part = part_type(type);
    return make_apply(Op::complex, type, {cast_to(part, expr), make_constant(part, 0.0)});
  }
  if (is_apply(expr, Op::select) &&
      (expr->operands[1]->operands.empty() || expr->operands[2]->operands.empty())) {
    return make_apply(
        Op::select, {expr->operands[0], cast_to(type, expr->operands[1]), cast_to(type, expr->operands[2])});
  }
  return make_cast(type, expr);
}

Value combine(Op op, ValueType type, const std::vector<Value>& operands) {
  std::vector<Expr> exprs;
  std::vector<Expr> wides;
  bool is_static = true;
  int depth = 0;
  for (const Value& operand : operands) {
    exprs.push_back(operand.expr);
    if (operand.wide) wides.push_back(operand.wide);
    is_static = is_static && operand.is_static;
    depth = std::max(depth, operand.depth + 1);
  }
  if (wides.size() < operands.size()) return make_value(type, make_apply(op, exprs), is_static, depth);
  return {type, make_apply(op, exprs), make_apply(op, wides), is_static, depth};
}

Value compare(Op op, const Value& left, const Value& right) {
  const ValueType common = promote(left.type, right.type);
  Value result = combine(op, {Type::boolean, common.is_weak},
                         {promote_value(left, common), promote_value(right, common)});
  // An index is compared with an integer scalar in `int64`, which keeps the condition affine.
  if (result.is_static && !result.expr->variables.empty() && !is_unsigned(common.type))
    result.expr = result.wide;
  return result;
}

Value truth_of(const Value& value) {
  if (value.type.type == Type::boolean) return value;
  return compare(Op::not_equal, value, make_value({Type::int64}, make_integer(0), true));
}

Value calculate(Op op, const Value& left, const Value& right) {
  const ValueType type = for_arithmetic(promote(left.type, right.type));
  return combine(op, type, {promote_value(left, type), promote_value(right, type)});
}

Value connect(Op op, const Value& left, const Value& right) {
  return combine(op, {Type::boolean, left.type.is_weak && right.type.is_weak},
                 {truth_of(left), truth_of(right)});
}

/// What is made of bits has its own type's width in a subscript too.
Value on_bits(Op op, ValueType type, const std::vector<Value>& operands) {
  const Value result = combine(op, type, operands);
  return type.is_weak ? result : make_value(type, result.expr, result.is_static, result.depth);
}

Value integer_value(int64_t number) { return make_value({Type::int64}, make_integer(number), true); }

/// On `bool`, these are the logical operators.
Value merge_bits(Op op, const Value& left, const Value& right) {
  const ValueType type = promote(left.type, right.type);
  if (type.type != Type::boolean)
    return on_bits(op, type, {promote_value(left, type), promote_value(right, type)});
  if (op == Op::bit_xor) return compare(Op::not_equal, left, right);
  return connect(op == Op::bit_and ? Op::logical_and : Op::logical_or, left, right);
}

/// The result has the type of `value`, unless that is weak. No count may wrap into range as it takes that
/// type.
Value shift(Op op, const Value& value, Value count) {
  const ValueType type = for_arithmetic(value.type.is_weak ? promote(value.type, count.type) : value.type);
  if (size_in_bytes(count.type.type) > size_in_bytes(held_type(type.type))) {
    const Value is_small =
        compare(Op::equal, merge_bits(Op::bit_and, count, integer_value(-64)), integer_value(0));
    count = apply_choice(is_small, count, integer_value(-1));
  }
  return on_bits(op, type, {promote_value(value, type), promote_value(count, type)});
}

/// All the bits of `type` that its values can have.
Value all_bits(Type type) {
  const bool is_narrow = is_unsigned(type) && held_type(type) != type;
  return integer_value(is_narrow ? (1 << (8 * size_in_bytes(type))) - 1 : -1);
}

Value count_bits(const Value& value) {
  const Type type = value.type.is_weak ? Type::int64 : value.type.type;
  const int bytes = size_in_bytes(type);
  const Value own = bytes < 4 ? cast_value(value, bytes == 1 ? Type::uint8 : Type::uint16) : value;
  const Expr word = cast_to(bytes == 8 ? Type::uint64 : Type::uint32, own.expr);
  return make_value({Type::int32, false}, make_apply(Op::popcount, {word}), value.is_static, own.depth + 2);
}

Value apply_infix(Operator op, const Value& a, const Value& b) {
  switch (op) {
    case Operator::plus:
      return calculate(Op::add, a, b);
    case Operator::minus:
      return calculate(Op::subtract, a, b);
    case Operator::times:
      return calculate(Op::multiply, a, b);
    case Operator::over:
      return calculate(Op::divide, a, b);
    case Operator::modulo:
      return calculate(Op::modulo, a, b);
    case Operator::less:
      return compare(Op::less, a, b);
    case Operator::less_equal:
      return compare(Op::less_equal, a, b);
    case Operator::greater:
      return compare(Op::less, b, a);
    case Operator::greater_equal:
      return compare(Op::less_equal, b, a);
    case Operator::equal:
      return compare(Op::equal, a, b);
    case Operator::not_equal:
      return compare(Op::not_equal, a, b);
    case Operator::bit_and:
      return merge_bits(Op::bit_and, a, b);
    case Operator::bit_or:
      return merge_bits(Op::bit_or, a, b);
    case Operator::bit_xor:
      return merge_bits(Op::bit_xor, a, b);
    case Operator::shift_left:
      return shift(Op::shift_left, a, b);
    case Operator::shift_right:
      return shift(Op::shift_right, a, b);
    case Operator::power:
      return apply_function(info_of(Op::pow), {a, b});
    case Operator::logical_and:
      return connect(Op::logical_and, a, b);
    default:
      return connect(Op::logical_or, a, b);
  }
}

/// A balanced tree of `operands`. `ops` has the operator before each; that of the first is left to the
/// caller.
Value regroup(std::span<const Operator> ops, std::span<const Value> operands) {
  if (operands.size() == 1) return operands.front();
  const size_t half = operands.size() / 2;
  const bool subtracts = ops.front() != ops[half];
  const Operator op = subtracts                        ? Operator::minus
                      : ops.front() == Operator::minus ? Operator::plus
                                                       : ops.front();
  return apply_infix(op, regroup(ops.first(half), operands.first(half)),
                     regroup(ops.subspan(half), operands.subspan(half)));
}

bool is_associative(Operator op) {
  return op == Operator::plus || op == Operator::minus || op == Operator::times ||
         op == Operator::logical_and || op == Operator::logical_or;
}

}  // namespace

ValueType promote(ValueType a, ValueType b) {
  if (a.is_weak == b.is_weak) return {promote_types(a.type, b.type), a.is_weak};
  if (a.is_weak) std::swap(a, b);
  if (is_complex(b.type)) return {complex_type(a.type), false};
  return kind_of(a.type) >= kind_of(b.type) ? a : ValueType{settle(b), false};
}

Type settle(ValueType type) {
  if (!type.is_weak || type.type == Type::boolean) return type.type;
  if (is_complex(type.type)) return Type::complex64;
  return is_floating(type.type) ? Type::float32 : Type::int32;
}

Value make_value(ValueType type, const Expr& expr, bool is_static, int depth) {
  const Expr wide = !is_whole(type.type)         ? nullptr
                    : type.type == Type::boolean ? expr
                                                 : cast_to(Type::int64, expr);
  return {type, expr, wide, is_static, depth};
}

Value promote_value(const Value& value, ValueType to) {
  Value result = to.type == Type::boolean ? truth_of(value) : value;
  const Expr expr = cast_to(held_type(to.type), result.expr);
  result.depth += expr == result.expr ? 0 : 1;
  if (!result.wide || !is_whole(to.type)) return make_value(to, expr, result.is_static, result.depth);
  return {to, expr, to.type == Type::boolean ? result.wide : cast_to(Type::int64, result.wide),
          result.is_static, result.depth};
}

Value cast_value(const Value& value, Type to) {
  const Expr expr = held_type(to) == to ? promote_value(value, {to, false}).expr
                                        : make_cast(held_type(to), make_cast(to, value.expr));
  return make_value({to, false}, expr, value.is_static, value.depth + 2);
}

// Saturation happens as a floating value becomes an integer, so it cannot wait until the tensor leaves.
Expr stored_as(const Value& value, Type to) {
  return (is_floating(value.type.type) && is_whole(to) ? cast_value(value, to)
                                                       : promote_value(value, {to, false}))
      .expr;
}

Value apply_prefix(Operator op, const Value& operand) {
  if (op == Operator::bit_not && operand.type.type != Type::boolean)
    return merge_bits(Op::bit_xor, operand, all_bits(operand.type.type));
  if (op != Operator::minus)
    return combine(Op::logical_not, {Type::boolean, operand.type.is_weak}, {truth_of(operand)});
  const ValueType type = for_arithmetic(operand.type);
  return combine(Op::negate, type, {promote_value(operand, type)});
}

Value apply_chain(const std::vector<Operator>& ops, std::vector<Value> operands) {
  constexpr size_t kLongestInOrder = 64;
  Value result = operands.front();
  for (size_t next = 0; next < ops.size() && result.depth <= kMaxDepth;) {
    // The operands up to `end` join the result without changing its type.
    size_t end = next + 1;
    const bool regroups = next >= kLongestInOrder && is_associative(ops[next]);
    const auto keeps_type = [&](size_t k) {
      return is_associative(ops[k]) &&
             (ops[k] > Operator::times || promote(result.type, operands[k + 1].type) == result.type);
    };
    if (regroups && keeps_type(next)) {
      while (end < ops.size() && keeps_type(end)) ++end;
      for (size_t k = next; k < end; ++k) operands[k + 1] = promote_value(operands[k + 1], result.type);
    }
    const Value group =
        regroup(std::span(ops).subspan(next, end - next), std::span(operands).subspan(next + 1, end - next));
    result = apply_infix(ops[next], result, group);
    next = end;
  }
  return result;
}

Value apply_choice(const Value& condition, const Value& chosen, const Value& otherwise) {
  const ValueType type = promote(chosen.type, otherwise.type);
  return combine(Op::select, type,
                 {truth_of(condition), promote_value(chosen, type), promote_value(otherwise, type)});
}

Value apply_function(const OpInfo& function, const std::vector<Value>& arguments) {
  if (function.op == Op::popcount) return count_bits(arguments.front());
  if (function.op == Op::abs && is_complex(arguments.front().type.type)) {
    return apply_function(info_of(Op::hypot), {apply_complex_function("real", arguments),
                                               apply_complex_function("imag", arguments)});
  }
  ValueType type;
  for (size_t k = 0; k < arguments.size(); ++k) {
    if (!function.operands[k].type) type = promote(type, arguments[k].type);
  }
  if (!function.has(trait::kOperator)) type = promote(type, {Type::float64, true});
  const Op op = in_type(function.stands_for.value_or(function.op), type.type);
  if (op == Op::abs) type = for_arithmetic(type);

  std::vector<Value> operands;
  for (size_t k = 0; k < arguments.size(); ++k) {
    const std::optional<Type> fixed = function.operands[k].type;
    operands.push_back(promote_value(arguments[k], fixed ? ValueType{*fixed, false} : type));
  }
  if (info_of(op).has(trait::kOperator)) return combine(op, type, operands);

  type.type = function.result.value_or(type.type);
  std::vector<Expr> exprs(operands.size());
  std::ranges::transform(operands, exprs.begin(), &Value::expr);
  return make_value(type, make_apply(op, held_type(type.type), std::move(exprs)),
                    std::ranges::all_of(operands, &Value::is_static),
                    std::ranges::max(operands, {}, &Value::depth).depth + 1);
}

Value apply_power(const Value& base, int64_t exponent) {
  if (exponent == 0) return apply_choice(integer_value(1), integer_value(1), base);
  if (exponent == 1) return promote_value(base, for_arithmetic(base.type));
  const Value root = apply_power(base, exponent / 2);
  const Value square = calculate(Op::multiply, root, root);
  return exponent % 2 == 0 ? square : calculate(Op::multiply, square, base);
}

Value apply_complex_function(std::string_view name, const std::vector<Value>& arguments) {
  const Value& first = arguments.front();
  if (name == "conj" && !is_complex(first.type.type)) return first;
  if (name == "angle") {
    return apply_function(info_of(Op::atan2), {apply_complex_function("imag", arguments),
                                               apply_complex_function("real", arguments)});
  }
  const ValueType type = promote(promote(first.type, arguments.back().type), {Type::complex128, true});
  const ValueType part{part_type(type.type), type.is_weak};
  const int depth = std::max(first.depth, arguments.back().depth) + 2;
  if (name == "complex") {
    const std::vector<Expr> parts{promote_value(first, part).expr,
                                  promote_value(arguments.back(), part).expr};
    return make_value(type, make_apply(Op::complex, type.type, parts), false, depth);
  }
  const Expr whole = promote_value(first, type).expr;
  if (name == "conj") return make_value(type, make_apply(Op::conj, {whole}), false, depth);
  return make_value(part, make_apply(name == "real" ? Op::real : Op::imag, part.type, {whole}), false, depth);
}

Value apply_bitcast(const Value& value, Type from, Type to) {
  const Expr bits = make_apply(Op::bitcast, to, {cast_to(from, value.expr)});
  return make_value({to, false}, to == held_type(to) ? bits : make_cast(held_type(to), bits), value.is_static,
                    value.depth + 3);
}

Op in_type(Op op, Type type) {
  if (type == Type::boolean && (op == Op::add || op == Op::multiply))
    return op == Op::add ? Op::max : Op::min;
  if (is_floating(type) || (op != Op::minimum && op != Op::maximum)) return op;
  return op == Op::minimum ? Op::min : Op::max;
}

void check_depth(int depth, const Span& span) {
  if (depth <= kMaxDepth) return;
  fail(span, fmt::format("the nesting of this expression's operations passes the limit of {}", kMaxDepth),
       "split it into several statements");
}

}  // namespace tc::dsl
