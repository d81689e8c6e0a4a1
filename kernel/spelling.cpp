#include "kernel/spelling.h"

#include <fmt/args.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "dsl/algebra/linear.h"
#include "dsl/bounds.h"
#include "dsl/op_table.h"
#include "dsl/text.h"
#include "kernel/ir.h"
#include "tc/error.h"

namespace tc::kernel {
namespace {

bool is_narrow(const Expr& expr) { return ir::local_type(expr) != expr->type; }

std::string spell_constant(const Expr& expr) {
  const Type held = dsl::held_type(expr->type);
  if (held != expr->type)
    return spell_cast(spell_constant(dsl::make_constant(held, expr->value)), held, expr->type);
  if (!dsl::is_floating(expr->type)) {
    const int64_t value = std::get<int64_t>(expr->value);
    if (expr->type == Type::boolean) return value != 0 ? "true" : "false";
    if (ir::local_type(expr) == Type::int32 && ir::kNarrowIndices.contains(expr->bounds))
      return fmt::format(fmt::runtime(value < 0 ? "({})" : "{}"), value);
    return fmt::format("(({}){}ull)", cuda_type(ir::local_type(expr)), static_cast<uint64_t>(value));
  }
  const double value = std::get<double>(expr->value);
  if (expr->type == Type::float64) {
    return std::isfinite(value) ? fmt::format("({:.16e})", value)
                                : fmt::format("tc_double({:#x}ull)", std::bit_cast<uint64_t>(value));
  }
  const auto single = static_cast<float>(value);
  return std::isfinite(value) ? fmt::format("({:.8e}f)", single)
                              : fmt::format("tc_float({:#x}u)", std::bit_cast<uint32_t>(single));
}

/// Sums in `int` where no partial sum can overflow it, and without a sign where even `int64` may wrap.
std::string spell_linear(const Expr& expr, const std::vector<std::string>& operands) {
  const int64_t offset = std::get<int64_t>(expr->value);
  double reach = std::abs(static_cast<double>(offset));
  for (size_t k = 0; k < operands.size(); ++k) {
    const Interval bounds = expr->operands[k]->bounds;
    reach += std::abs(static_cast<double>(expr->coefficients[k])) *
             std::max(std::abs(static_cast<double>(bounds.min)), std::abs(static_cast<double>(bounds.max)));
  }
  const std::string_view widen = reach < ir::kNarrowIndices.max               ? ""
                                 : reach < static_cast<double>(kLargestBound) ? "(long long)"
                                                                              : "(unsigned long long)";
  std::vector<std::string> terms;
  for (size_t k = 0; k < operands.size(); ++k) {
    terms.push_back(fmt::format("{}{}", widen, operands[k]));
    if (expr->coefficients[k] != 1) terms.back() += " * " + spell_constant(integer(expr->coefficients[k]));
  }
  if (offset != 0) terms.push_back(spell_constant(integer(offset)));
  return dsl::join(terms, " + ");
}

/// A dividend that is moved above zero needs no correction for its sign.
std::string spell_division(const Expr& expr, const std::string& dividend, int64_t divisor) {
  const Interval bounds = expr->operands[0]->bounds;
  const int64_t lift = std::max<int64_t>(0, -dsl::floor_quotient(bounds.min, divisor));
  const bool fits = ir::kNarrowIndices.contains({bounds.min, bounds.max + lift * divisor}) &&
                    (lift + 1) * divisor <= ir::kNarrowIndices.max;
  std::string text = fmt::format("({}){}", fits ? "unsigned" : "unsigned long long", dividend);
  if (lift != 0) text = fmt::format("({} + {}u)", text, lift * divisor);
  text = fmt::format("({})({} {} {}u)", fits ? "int" : "long long", text, expr->op == Op::divide ? '/' : '%',
                     divisor);
  return lift == 0 || expr->op == Op::modulo ? text : fmt::format("{} - {}", text, lift);
}

/// The type that the operands must be cast to first, if any.
std::string_view working_type(const Expr& expr) {
  const Type type = expr->operands.back()->type;
  const bool overflows = applies(expr, dsl::trait::kWraps);
  if (type == Type::int32) return overflows ? "unsigned" : "";
  if (type != Type::int64 || expr->op == Op::select) return "";
  if (std::ranges::all_of(expr->operands, is_narrow) && (expr->type == Type::boolean || is_narrow(expr)))
    return "";
  return overflows ? "unsigned long long" : "long long";
}

std::string spell_operator(const Expr& expr, std::vector<std::string> operands) {
  const Expr& first = expr->operands[0];
  if (expr->op == Op::cast) return spell_cast(operands[0], first->type, expr->type);
  if (expr->op == Op::bitcast)
    return fmt::format("tc_bit_cast<{}, {}>({})", cuda_type(expr->type), cuda_type(first->type), operands[0]);
  if (expr->op == Op::divide || expr->op == Op::modulo) {
    const std::optional<int64_t> divisor = divisor_of(expr, expr->op);
    if (divisor && *divisor < kLargestBound && is_bounded(first))
      return spell_division(expr, operands[0], *divisor);
  }
  if (const std::string_view type = working_type(expr); !type.empty()) {
    for (std::string& operand : operands) operand = fmt::format("({}){}", type, operand);
  }
  const auto is_constant = [](const Expr& operand) { return operand->kind == Kind::constant; };
  // A clamp is safe from the fault that the prelude's overloads for `int` pay to avoid.
  if ((expr->op == Op::min || expr->op == Op::max) && expr->type == Type::int64 &&
      std::ranges::any_of(expr->operands, is_constant))
    return fmt::format("tc_{}<>({}, {})", info_of(expr->op).name, operands[0], operands[1]);
  return spell_row(expr->op, operands);
}

}  // namespace

std::string_view cuda_type(Type type) {
  switch (type) {
    case Type::boolean:
      return "bool";
    case Type::int8:
      return "signed char";
    case Type::uint8:
      return "unsigned char";
    case Type::int16:
      return "short";
    case Type::uint16:
      return "unsigned short";
    case Type::int32:
      return "int";
    case Type::uint32:
      return "unsigned";
    case Type::int64:
      return "long long";
    case Type::uint64:
      return "unsigned long long";
    case Type::half:
      return "tc_half";
    case Type::bfloat16:
      return "tc_bfloat16";
    case Type::float32:
      return "float";
    case Type::float64:
      return "double";
    case Type::float8_e4m3:
      return "tc_float8_e4m3";
    case Type::float8_e5m2:
      return "tc_float8_e5m2";
    case Type::complex64:
    case Type::complex128:
      break;
  }
  throw InternalError("a value has no real type");
}

std::string spell_row(Op op, const std::vector<std::string>& operands) {
  const dsl::OpInfo& info = info_of(op);
  if (info.spelling.empty()) return fmt::format("tc_{}({})", info.name, dsl::join(operands, ", "));
  fmt::dynamic_format_arg_store<fmt::format_context> arguments;
  for (const std::string& operand : operands) arguments.push_back(operand);
  return fmt::vformat(info.spelling, arguments);
}

std::string spell(const Expr& expr, std::vector<std::string> operands) {
  if (expr->kind == Kind::constant) return spell_constant(expr);
  if (expr->kind == Kind::linear) return spell_linear(expr, operands);
  if (applies(expr, dsl::trait::kOperator)) return spell_operator(expr, std::move(operands));
  return spell_row(expr->op, operands);
}

std::string spell_cast(const std::string& text, Type from, Type to) {
  return from == to ? text : fmt::format("tc_convert<{}>({})", cuda_type(to), text);
}

}  // namespace tc::kernel
