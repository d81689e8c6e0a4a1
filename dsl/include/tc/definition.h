#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "tc/expression.h"

namespace tc::build {

enum class Reduction : uint8_t { sum, product, min, max, minimum, maximum, argmin, argmax };

struct Parts;

/// A definition that is put together piece by piece, each in the order in which it would be written. The
/// names given here must be names of the language. Copies refer to the same definition.
class Definition {
 public:
  explicit Definition(std::string name);

  [[nodiscard]] ElementType type_variable(std::string name);
  /// A size is a `Size`, a whole number or `ellipsis()`. With none, this is a scalar.
  Tensor input(std::string name, ElementType type, std::vector<Expression> sizes = {});
  /// A scalar that a call may leave out, if it leaves out all later ones too.
  Tensor optional_input(std::string name, ElementType type, dsl::Scalar default_value);

  /// The statements decide what is not declared.
  [[nodiscard]] Tensor output(std::string name);
  [[nodiscard]] Tensor output(std::string name, ElementType type);
  [[nodiscard]] Tensor output(std::string name, ElementType type, std::vector<Expression> shape);
  /// A constant that must be true of every call.
  void require(Expression condition);

  /// `target = value`. A target is an element, or a tensor of rank 0.
  void assign(Expression target, Expression value, std::vector<Clause> where = {});
  /// `target +=! value` and its like, which start from the identity.
  void reduce(Reduction reduction, Expression target, Expression value, std::vector<Clause> where = {});
  /// `target += value` and its like, which continue from the values that are there.
  void accumulate(Reduction reduction, Expression target, Expression value, std::vector<Clause> where = {});
  /// `results = callee(arguments)`.
  void call(const std::vector<Tensor>& results, std::string callee, std::vector<Expression> arguments);

  /// `for variable in begin:end { ... }`, around the statements that `body` adds.
  void repeat(const Index& variable, Expression begin, Expression end, const std::function<void()>& body);

  /// The definition in the language's syntax, faults and all. Messages give their places in this text.
  [[nodiscard]] std::string text() const;

  /// For the library.
  [[nodiscard]] const Parts& parts() const { return *parts_; }

 private:
  std::shared_ptr<Parts> parts_;
};

}  // namespace tc::build
