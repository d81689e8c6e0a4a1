#pragma once

#include <optional>
#include <string>
#include <vector>

#include "dsl/expr.h"
#include "tc/expression.h"

namespace tc::build {

/// What a `Definition` has been given, unchecked. The members mean what they do in dsl/syntax.h.
struct Parts {
  struct Declaration {
    Tensor tensor;
    std::optional<ElementType> type;
    std::optional<std::vector<Expression>> sizes;
    std::optional<dsl::Scalar> default_value;
  };

  struct Statement {
    std::vector<Expression> targets;
    std::optional<dsl::Op> reduction;
    bool restarts = false;
    Expression value;
    std::vector<Clause> clauses;
    bool is_call = false;

    [[nodiscard]] std::vector<Expression> expressions() const;
  };

  struct Loop {
    Clause range;
    size_t first = 0;
    size_t end = 0;
  };

  std::string name;
  std::vector<std::string> type_variables;
  std::vector<Declaration> parameters;
  std::vector<Declaration> outputs;
  std::vector<Expression> conditions;
  std::vector<Statement> statements;
  std::vector<Loop> loops;

  [[nodiscard]] std::vector<Expression> expressions() const;
};

}  // namespace tc::build
