#include "tc/expression.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <string>
#include <utility>

#include "dsl/builder/node.h"
#include "dsl/notation.h"
#include "dsl/typed.h"
#include "dsl/value.h"

namespace tc::build {
namespace {

using dsl::syntax::Operator;
using Kind = Node::Kind;

void add_operand(Node& node, Expression operand) {
  node.depth = std::max(node.depth, operand.node().depth + 1);
  node.written_size = std::min(node.written_size + operand.node().written_size, dsl::kMaxOperations + 1);
  node.operands.push_back(std::move(operand));
}

// Freeing an expression recurses, so one that the typer is sure to refuse is dropped before it grows further.
// A name for each operation can double the depth.
Expression make(Node node, std::vector<Expression> more_operands) {
  for (Expression& operand : more_operands) add_operand(node, std::move(operand));
  if (node.depth <= 2 * dsl::kMaxDepth) return Expression(std::move(node));
  return Expression(Node{
      Kind::fault,
      fmt::format("the nesting of this expression's operations passes the limit of {}", dsl::kMaxDepth)});
}

Expression prefix(Operator op, Expression operand) {
  return make({.kind = Kind::prefix, .operators = {op}}, {std::move(operand)});
}

/// Extends the chain on the left wherever text would need no brackets, so that both give one tree.
Expression infix(Operator op, Expression left, Expression right) {
  const Node& first = left.node();
  const dsl::Precedence precedence = dsl::precedence_of(op);
  const bool extends = first.kind == Kind::chain &&
                       dsl::precedence_of(first.operators.front()) == precedence &&
                       precedence != dsl::Precedence::ordering;
  if (!extends) return make({.kind = Kind::chain, .operators = {op}}, {std::move(left), std::move(right)});
  Node chain = std::move(left).take_node();
  chain.operators.push_back(op);
  return make(std::move(chain), {std::move(right)});
}

/// Text has no negative numbers, only signs.
Expression real(double number) {
  if (std::isnan(number)) return Expression(Node{Kind::constant, "NAN"});
  if (std::signbit(number)) return -real(-number);
  return Expression(std::isinf(number) ? Node{Kind::constant, "INFINITY"} : Node{.value = number});
}

}  // namespace

Expression::Expression(Node node) : node_(std::make_shared<Node>(std::move(node))) {}
Expression::Expression(double number) : Expression(real(number)) {}

Node Expression::take_node() && {
  const std::shared_ptr<Node> node = std::move(node_);
  if (node.use_count() > 1) return *node;
  return std::move(*node);
}

Expression Expression::integer(int64_t bits, bool is_signed) {
  if (bits >= 0) return Expression(Node{.value = bits});
  if (!is_signed) {
    return Expression(Node{
        Kind::fault, fmt::format("the number {} is out of the range of int64", static_cast<uint64_t>(bits))});
  }
  return bits == std::numeric_limits<int64_t>::min() ? Expression(bits + 1) - 1 : -Expression(-bits);
}

Expression Expression::boolean(bool truth) { return cast(Type::boolean, truth ? 1 : 0); }

Index::Index(std::string label) : Expression(Node{Kind::index, std::move(label)}) {}
Size::Size(std::string label) : Expression(Node{Kind::size, std::move(label)}) {}
Tensor::Tensor(std::string label) : Expression(Node{Kind::tensor, std::move(label)}) {}
Named::Named(std::string label, Expression value)
    : Expression(make({Kind::named, std::move(label)}, {std::move(value)})) {}

Clause Index::in(Expression begin, Expression end) const {
  return {Clause::Kind::range, *this, {std::move(begin), std::move(end)}};
}

Expression Tensor::operator()(std::vector<Expression> subscripts) const {
  return make({.kind = Kind::element, .tensor = *this}, std::move(subscripts));
}

Expression Tensor::extent(size_t dimension) const {
  return Expression(Node{.kind = Kind::extent, .value = static_cast<int64_t>(dimension), .tensor = *this});
}

Expression Tensor::extents() const { return Expression(Node{.kind = Kind::ellipsis, .tensor = *this}); }

Clause exists(Expression read) { return {Clause::Kind::exists, std::move(read)}; }
Expression ellipsis() { return Expression(Node{Kind::ellipsis}); }

Expression operator-(Expression operand) { return prefix(Operator::minus, std::move(operand)); }
Expression operator!(Expression operand) { return prefix(Operator::logical_not, std::move(operand)); }

Expression operator~(Expression operand) { return prefix(Operator::bit_not, std::move(operand)); }
Expression operator<<(Expression left, Expression right) {
  return infix(Operator::shift_left, std::move(left), std::move(right));
}
Expression operator>>(Expression left, Expression right) {
  return infix(Operator::shift_right, std::move(left), std::move(right));
}
Expression operator&(Expression left, Expression right) {
  return infix(Operator::bit_and, std::move(left), std::move(right));
}
Expression operator^(Expression left, Expression right) {
  return infix(Operator::bit_xor, std::move(left), std::move(right));
}
Expression operator|(Expression left, Expression right) {
  return infix(Operator::bit_or, std::move(left), std::move(right));
}
Expression operator*(Expression left, Expression right) {
  return infix(Operator::times, std::move(left), std::move(right));
}
Expression operator/(Expression left, Expression right) {
  return infix(Operator::over, std::move(left), std::move(right));
}
Expression operator%(Expression left, Expression right) {
  return infix(Operator::modulo, std::move(left), std::move(right));
}
Expression operator+(Expression left, Expression right) {
  return infix(Operator::plus, std::move(left), std::move(right));
}
Expression operator-(Expression left, Expression right) {
  return infix(Operator::minus, std::move(left), std::move(right));
}
Expression operator<(Expression left, Expression right) {
  return infix(Operator::less, std::move(left), std::move(right));
}
Expression operator<=(Expression left, Expression right) {
  return infix(Operator::less_equal, std::move(left), std::move(right));
}
Expression operator>(Expression left, Expression right) {
  return infix(Operator::greater, std::move(left), std::move(right));
}
Expression operator>=(Expression left, Expression right) {
  return infix(Operator::greater_equal, std::move(left), std::move(right));
}
Expression operator==(Expression left, Expression right) {
  return infix(Operator::equal, std::move(left), std::move(right));
}
Expression operator!=(Expression left, Expression right) {
  return infix(Operator::not_equal, std::move(left), std::move(right));
}
Expression operator&&(Expression left, Expression right) {
  return infix(Operator::logical_and, std::move(left), std::move(right));
}
Expression operator||(Expression left, Expression right) {
  return infix(Operator::logical_or, std::move(left), std::move(right));
}

Expression& operator+=(Expression& sum, Expression term) { return sum = std::move(sum) + std::move(term); }
Expression& operator*=(Expression& product, Expression factor) {
  return product = std::move(product) * std::move(factor);
}

Expression select(Expression condition, Expression chosen, Expression otherwise) {
  std::vector<Expression> parts{std::move(condition), std::move(chosen)};
  if (otherwise.node().kind == Kind::choice) {
    parts.insert(parts.end(), otherwise.node().operands.begin(), otherwise.node().operands.end());
  } else {
    parts.push_back(std::move(otherwise));
  }
  return make({Kind::choice}, std::move(parts));
}

Expression cast(const ElementType& type, Expression operand) { return call(type.name, {std::move(operand)}); }

Expression pad(Expression read, Expression fill) {
  return call(std::string(dsl::typed::kPad), {std::move(read), std::move(fill)});
}

Expression pad(Expression target) { return call(std::string(dsl::typed::kPad), {std::move(target)}); }

Expression bitcast(const ElementType& type, Expression operand) {
  return call("bitcast", {Expression(Node{Kind::constant, type.name}), std::move(operand)});
}

Expression call(std::string function, std::vector<Expression> arguments) {
  return make({Kind::function, std::move(function)}, std::move(arguments));
}

}  // namespace tc::build
