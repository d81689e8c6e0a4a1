#pragma once

#include <concepts>
#include <memory>
#include <string>
#include <vector>

#include "dsl/type.h"

// The expressions of a program that is made without text. Nothing here throws for a faulty expression:
// `tc::define` reports it, at its place.
namespace tc::build {

using dsl::Type;

struct Node;

/// An immutable expression of the language, and cheap to copy. Its operators are the language's: integer `/`
/// rounds down, and `&&` and `||` evaluate only what they need.
class Expression {
 public:
  /// A number is weak, as in text: it takes the type of the other operand. `true` stands for `bool(1)`.
  template <std::integral Integer>
  Expression(Integer number)
      : Expression(std::same_as<Integer, bool>
                       ? boolean(number != 0)
                       : integer(static_cast<int64_t>(number), std::is_signed_v<Integer>)) {}
  Expression(double number);

  /// For the library.
  explicit Expression(Node node);
  [[nodiscard]] const Node& node() const { return *node_; }
  /// For the library: a copy of the node, or the node itself if no other expression shares it.
  [[nodiscard]] Node take_node() &&;

 private:
  static Expression integer(int64_t bits, bool is_signed);
  static Expression boolean(bool truth);

  std::shared_ptr<Node> node_;
};

/// A `Type`, or a definition's type variable.
struct ElementType {
  ElementType(Type type) : name(dsl::name_of(type)) {}
  explicit ElementType(std::string variable) : name(std::move(variable)) {}

  std::string name;
};

struct Clause;

// Each `Index`, `Size`, `Tensor` and `Named` that is constructed differs from all others, and its copies are
// the same as it. Its label may be any text, and serves only to name it in messages.

/// Each statement gives it a range of its own.
class Index : public Expression {
 public:
  Index() : Index("i") {}
  explicit Index(std::string label);

  /// `where i in begin:end`.
  [[nodiscard]] Clause in(Expression begin, Expression end) const;
};

/// Takes its value from the inputs that are declared with it.
class Size : public Expression {
 public:
  Size() : Size("N") {}
  explicit Size(std::string label);
};

/// As an expression, the whole tensor: an argument of a call, or the value of a tensor of rank 0.
class Tensor : public Expression {
 public:
  /// A temporary. Inputs and outputs come from their `Definition`.
  Tensor() : Tensor("Temporary") {}
  explicit Tensor(std::string label);

  /// An element, to read or as the target of a statement.
  [[nodiscard]] Expression operator()(std::vector<Expression> subscripts) const;
  template <std::convertible_to<Expression>... Subscripts>
  [[nodiscard]] Expression operator()(const Subscripts&... subscripts) const {
    return (*this)(std::vector<Expression>{Expression(subscripts)...});
  }

  /// `X.0`.
  [[nodiscard]] Expression extent(size_t dimension) const;
  /// `X...`, in an output's shape.
  [[nodiscard]] Expression extents() const;
};

/// `where label = value`. Each statement that uses it gets that clause.
class Named : public Expression {
 public:
  Named(std::string label, Expression value);
};

/// An item of a `where`: from `Index::in` or `exists`, or a named value, which fixes that one's position.
struct Clause {
  enum class Kind : uint8_t { range, value, exists };

  Clause(const Named& value) : Clause(Kind::value, value) {}

  Kind kind;
  Expression subject;              ///< The index, the named value or the read.
  std::vector<Expression> bounds;  ///< Of a range.

 private:
  friend class Index;
  friend Clause exists(Expression read);
  Clause(Kind own, Expression about, std::vector<Expression> range = {})
      : kind(own), subject(std::move(about)), bounds(std::move(range)) {}
};

/// `where exists read`.
[[nodiscard]] Clause exists(Expression read);
/// `...`, among sizes or subscripts.
[[nodiscard]] Expression ellipsis();

[[nodiscard]] Expression operator-(Expression operand);
[[nodiscard]] Expression operator!(Expression operand);
[[nodiscard]] Expression operator~(Expression operand);
[[nodiscard]] Expression operator*(Expression left, Expression right);
[[nodiscard]] Expression operator/(Expression left, Expression right);
[[nodiscard]] Expression operator%(Expression left, Expression right);
[[nodiscard]] Expression operator+(Expression left, Expression right);
[[nodiscard]] Expression operator-(Expression left, Expression right);
[[nodiscard]] Expression operator<<(Expression left, Expression right);
[[nodiscard]] Expression operator>>(Expression left, Expression right);
[[nodiscard]] Expression operator&(Expression left, Expression right);
[[nodiscard]] Expression operator^(Expression left, Expression right);
[[nodiscard]] Expression operator|(Expression left, Expression right);
[[nodiscard]] Expression operator<(Expression left, Expression right);
[[nodiscard]] Expression operator<=(Expression left, Expression right);
[[nodiscard]] Expression operator>(Expression left, Expression right);
[[nodiscard]] Expression operator>=(Expression left, Expression right);
[[nodiscard]] Expression operator==(Expression left, Expression right);
[[nodiscard]] Expression operator!=(Expression left, Expression right);
[[nodiscard]] Expression operator&&(Expression left, Expression right);
[[nodiscard]] Expression operator||(Expression left, Expression right);

/// These two take constant time, where `sum = sum + term` copies the list of all earlier terms.
Expression& operator+=(Expression& sum, Expression term);
Expression& operator*=(Expression& product, Expression factor);

/// `condition ? chosen : otherwise`.
[[nodiscard]] Expression select(Expression condition, Expression chosen, Expression otherwise);
[[nodiscard]] Expression cast(const ElementType& type, Expression operand);
/// The element, or `fill` where a subscript is out of range.
[[nodiscard]] Expression pad(Expression read, Expression fill);
/// As a target: points whose subscripts are out of range are dropped.
[[nodiscard]] Expression pad(Expression target);
[[nodiscard]] Expression bitcast(const ElementType& type, Expression operand);
/// Any built-in function or formula.
[[nodiscard]] Expression call(std::string function, std::vector<Expression> arguments);

// The commonest functions.
[[nodiscard]] inline Expression abs(const Expression& x) { return call("abs", {x}); }
[[nodiscard]] inline Expression sqrt(const Expression& x) { return call("sqrt", {x}); }
[[nodiscard]] inline Expression rsqrt(const Expression& x) { return call("rsqrt", {x}); }
[[nodiscard]] inline Expression exp(const Expression& x) { return call("exp", {x}); }
[[nodiscard]] inline Expression log(const Expression& x) { return call("log", {x}); }
[[nodiscard]] inline Expression sigmoid(const Expression& x) { return call("sigmoid", {x}); }
[[nodiscard]] inline Expression sin(const Expression& x) { return call("sin", {x}); }
[[nodiscard]] inline Expression cos(const Expression& x) { return call("cos", {x}); }
[[nodiscard]] inline Expression tanh(const Expression& x) { return call("tanh", {x}); }
[[nodiscard]] inline Expression floor(const Expression& x) { return call("floor", {x}); }
[[nodiscard]] inline Expression min(const Expression& x, const Expression& y) { return call("min", {x, y}); }
[[nodiscard]] inline Expression max(const Expression& x, const Expression& y) { return call("max", {x, y}); }
[[nodiscard]] inline Expression pow(const Expression& x, const Expression& y) { return call("pow", {x, y}); }

}  // namespace tc::build
