#include "dsl/complex.h"

#include <fmt/core.h>

#include <utility>
#include <vector>

#include "dsl/derivative.h"
#include "dsl/op_table.h"
#include "dsl/rewriter.h"
#include "tc/error.h"

namespace tc::dsl {
namespace {

bool is_zero(const Expr& part) { return part->kind == Kind::constant && part->value == Scalar(0.0); }

// A part that is the constant 0, as a real number's imaginary one is, drops out. So it meets no infinity.
Expr sum(const Expr& a, const Expr& b) {
  return is_zero(a) ? b : is_zero(b) ? a : make_apply(Op::add, {a, b});
}
Expr negative(const Expr& a) { return is_zero(a) ? a : make_apply(Op::negate, {a}); }
Expr difference(const Expr& a, const Expr& b) {
  return is_zero(a) ? negative(b) : is_zero(b) ? a : make_apply(Op::subtract, {a, b});
}
Expr product(const Expr& a, const Expr& b) {
  return is_zero(a) ? a : is_zero(b) ? b : make_apply(Op::multiply, {a, b});
}
Expr divided(const Expr& a, const Expr& b) { return make_apply(Op::divide, {a, b}); }
Expr call(Op op, const Expr& a) { return fold(make_apply(op, {a})); }
Expr choice(const Expr& condition, const Expr& a, const Expr& b) {
  return a == b ? a : make_apply(Op::select, {condition, a, b});
}

}  // namespace

Expr ComplexLowering::real_value(const Expr& expr) {
  if (const auto known = reals_.find(expr); known != reals_.end()) return known->second;
  std::vector<Expr> operands = expr->operands;
  if (expr->kind != Kind::apply || operands.empty() || !is_complex(operands.front()->type)) {
    for (Expr& operand : operands) operand = real_value(operand);
    return reals_[expr] = with_operands(expr, std::move(operands));
  }
  const Parts a = parts(operands.front());
  if (expr->op == Op::real || expr->op == Op::imag)
    return reals_[expr] = expr->op == Op::real ? a.real : a.imaginary;
  const Parts b = parts(operands.back());
  return reals_[expr] = make_apply(
             expr->op == Op::equal ? Op::logical_and : Op::logical_or,
             {make_apply(expr->op, {a.real, b.real}), make_apply(expr->op, {a.imaginary, b.imaginary})});
}

Expr ComplexLowering::part(const Expr& expr, const Expr& which) {
  if (expr->kind == Kind::read) {
    std::vector<Expr> subscripts = expr->operands;
    for (Expr& subscript : subscripts) subscript = real_value(subscript);
    subscripts.push_back(which);
    return make_read(parts_of_(expr->id), part_type(expr->type), std::move(subscripts), expr->is_checked);
  }
  // A choice stays outermost, where it may be the mask of a reduction.
  if (is_apply(expr, Op::select) && expr->operands[2]->kind == Kind::apply &&
      expr->operands[2]->op == Op::complex) {
    return choice(real_value(expr->operands[0]), part(expr->operands[1], which),
                  part(expr->operands[2], which));
  }
  const Parts both = parts(expr);
  return choice(make_apply(Op::equal, {which, make_integer(0)}), both.real, both.imaginary);
}

ComplexLowering::Parts ComplexLowering::parts(const Expr& expr) {
  if (const auto known = parts_.find(expr); known != parts_.end()) return known->second;
  return parts_[expr] = find_parts(expr);
}

ComplexLowering::Parts ComplexLowering::find_parts(const Expr& expr) {
  if (expr->kind == Kind::read) return {part(expr, make_integer(0)), part(expr, make_integer(1))};
  const std::vector<Expr>& operands = expr->operands;
  if (expr->op == Op::complex) return {real_value(operands[0]), real_value(operands[1])};
  const Type type = part_type(expr->type);
  const auto [a, b] = parts(operands[expr->op == Op::select ? 1 : 0]);
  const auto [c, d] = parts(operands.back());
  switch (expr->op) {
    case Op::select:
      return {choice(real_value(operands[0]), a, c), choice(real_value(operands[0]), b, d)};
    case Op::cast:
      return {fold(make_cast(type, a)), fold(make_cast(type, b))};
    case Op::add:
      return {sum(a, c), sum(b, d)};
    case Op::subtract:
      return {difference(a, c), difference(b, d)};
    case Op::negate:
      return {negative(a), negative(b)};
    case Op::conj:
      return {a, negative(b)};
    case Op::multiply:
      return {difference(product(a, c), product(b, d)), sum(product(a, d), product(b, c))};
    case Op::divide: {
      if (is_zero(d)) return {divided(a, c), divided(b, c)};
      // The divisor is scaled, since its square may overflow or underflow.
      const Expr scale = make_apply(Op::max, {call(Op::abs, c), call(Op::abs, d)});
      const Expr x = divided(c, scale);
      const Expr y = divided(d, scale);
      const Expr norm = sum(product(c, x), product(d, y));
      return {divided(sum(product(a, x), product(b, y)), norm),
              divided(difference(product(b, x), product(a, y)), norm)};
    }
    case Op::exp:
      return {product(call(Op::exp, a), call(Op::cos, b)), product(call(Op::exp, a), call(Op::sin, b))};
    case Op::log:
      return {call(Op::log, make_apply(Op::hypot, {a, b})), make_apply(Op::atan2, {b, a})};
    case Op::pow: {
      const Expr power =
          make_apply(Op::exp, {make_apply(Op::multiply, {operands[1], make_apply(Op::log, {operands[0]})})});
      const Expr size = make_apply(Op::hypot, {a, b});
      const Expr is_origin = (Quantity(size) == 0).as(Type::boolean);
      return {choice(is_origin, make_apply(Op::pow, {size, c}), parts(power).real),
              choice(is_origin, size, parts(power).imaginary)};
    }
    case Op::sqrt: {
      // The larger part comes from a sum of two positive numbers, and the other from that, so nothing
      // cancels.
      const Quantity x(a);
      const Quantity y(b);
      const Quantity is_left = x < 0;
      const Quantity large(
          Op::sqrt, {0.5 * Quantity(Op::select, {is_left, -x, x}) + 0.5 * Quantity(Op::hypot, {x, y})});
      const Quantity turned(Op::select, {is_left, Quantity(Op::copysign, {large, y}), large});
      const Quantity small(Op::select, {large == 0, y, y / (2 * turned)});
      return {Quantity(Op::select, {is_left, small, turned}).as(type),
              Quantity(Op::select, {is_left, turned, small}).as(type)};
    }
    default:
      throw InternalError(fmt::format("`{}` has no complex form", info_of(expr->op).name));
  }
}

}  // namespace tc::dsl
