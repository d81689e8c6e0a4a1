#pragma once

#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "dsl/syntax.h"
#include "tc/expression.h"

namespace tc::build {

/// What stands behind an `Expression`. Nodes are shared, and a variable is known by its node's address.
struct Node {
  enum class Kind : uint8_t {
    number,    ///< `value`, which is finite and not negative.
    constant,  ///< `name` is `INFINITY`, `NAN` or a type.
    index,     ///< This and the next three are variables, with `name` as their label.
    size,
    tensor,
    named,     ///< Stands for its one operand.
    element,   ///< `tensor`(operands).
    extent,    ///< `tensor`.`value`.
    ellipsis,  ///< `...`, or `tensor`...
    function,  ///< `name`(operands).
    prefix,    ///< This and the next two are as in `dsl::syntax::Form`.
    chain,
    choice,
    fault,  ///< Could not be made. `name` is the message.
  };

  Kind kind = Kind::number;
  std::string name;
  dsl::Scalar value;
  std::optional<Expression> tensor;
  std::vector<Expression> operands;
  std::vector<dsl::syntax::Operator> operators;
  int depth = 1;
  size_t written_size = 1;  ///< With every shared operand written out. Saturates.
};

/// The nodes that `roots` reach, each once, in the order in which they would first be written.
struct Census {
  explicit Census(std::span<const Expression> roots);

  std::vector<const Node*> nodes;
  std::unordered_map<const Node*, int> use_counts;
};

}  // namespace tc::build
