#include "tc/definition.h"

#include <functional>
#include <string>
#include <utility>

#include "dsl/builder/listing.h"

namespace tc::build {
namespace {

dsl::Op op_of(Reduction reduction) {
  switch (reduction) {
    case Reduction::sum:
      return dsl::Op::add;
    case Reduction::product:
      return dsl::Op::multiply;
    case Reduction::min:
      return dsl::Op::min;
    case Reduction::minimum:
      return dsl::Op::minimum;
    case Reduction::maximum:
      return dsl::Op::maximum;
    case Reduction::argmin:
      return dsl::Op::argmin;
    case Reduction::argmax:
      return dsl::Op::argmax;
    case Reduction::max:
      break;
  }
  return dsl::Op::max;
}

Tensor declare(std::vector<Parts::Declaration>& list, std::string name, std::optional<ElementType> type = {},
               std::optional<std::vector<Expression>> sizes = {}) {
  list.push_back({Tensor(std::move(name)), std::move(type), std::move(sizes)});
  return list.back().tensor;
}

}  // namespace

Definition::Definition(std::string name) : parts_(std::make_shared<Parts>(Parts{std::move(name)})) {}

ElementType Definition::type_variable(std::string name) {
  return ElementType(parts_->type_variables.emplace_back(std::move(name)));
}

Tensor Definition::input(std::string name, ElementType type, std::vector<Expression> sizes) {
  return declare(parts_->parameters, std::move(name), std::move(type), std::move(sizes));
}

Tensor Definition::optional_input(std::string name, ElementType type, dsl::Scalar default_value) {
  Tensor scalar = input(std::move(name), std::move(type));
  parts_->parameters.back().default_value = default_value;
  return scalar;
}

Tensor Definition::output(std::string name) { return declare(parts_->outputs, std::move(name)); }

Tensor Definition::output(std::string name, ElementType type) {
  return declare(parts_->outputs, std::move(name), std::move(type));
}

Tensor Definition::output(std::string name, ElementType type, std::vector<Expression> shape) {
  return declare(parts_->outputs, std::move(name), std::move(type), std::move(shape));
}

void Definition::require(Expression condition) { parts_->conditions.push_back(std::move(condition)); }

void Definition::assign(Expression target, Expression value, std::vector<Clause> where) {
  parts_->statements.push_back(
      {.targets = {std::move(target)}, .value = std::move(value), .clauses = std::move(where)});
}

void Definition::reduce(Reduction reduction, Expression target, Expression value, std::vector<Clause> where) {
  accumulate(reduction, std::move(target), std::move(value), std::move(where));
  parts_->statements.back().restarts = true;
}

void Definition::accumulate(Reduction reduction, Expression target, Expression value,
                            std::vector<Clause> where) {
  assign(std::move(target), std::move(value), std::move(where));
  parts_->statements.back().reduction = op_of(reduction);
}

void Definition::call(const std::vector<Tensor>& results, std::string callee,
                      std::vector<Expression> arguments) {
  parts_->statements.push_back({.targets = {results.begin(), results.end()},
                                .value = build::call(std::move(callee), std::move(arguments)),
                                .is_call = true});
}

void Definition::repeat(const Index& variable, Expression begin, Expression end,
                        const std::function<void()>& body) {
  const size_t position = parts_->loops.size();
  const size_t first = parts_->statements.size();
  parts_->loops.push_back({variable.in(std::move(begin), std::move(end)), first, first});
  body();
  parts_->loops[position].end = parts_->statements.size();
}

std::string Definition::text() const { return list(*parts_).source->text(); }

}  // namespace tc::build
