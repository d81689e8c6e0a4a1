#pragma once

#include <optional>
#include <string>
#include <vector>

#include "dsl/graph.h"
#include "dsl/syntax.h"
#include "dsl/value.h"

// How arguments meet parameters, in a call from outside and in one between definitions alike.
namespace tc::dsl {

/// What an argument says about a type variable and a `...`.
struct TypeHint {
  ValueType type;
  bool is_tensor = false;
  size_t rank = 0;
};

struct ParameterType {
  Type type = Type::float32;
  size_t rank = 0;
  auto operator<=>(const ParameterType&) const = default;
};

/// A type variable follows its first tensor, else the promotion of its scalars.
[[nodiscard]] std::vector<ParameterType> parameter_types(const syntax::Definition& definition,
                                                         const std::vector<TypeHint>& hints);

/// Whether `type` holds the number, or for a floating type rounds it.
[[nodiscard]] bool fits(const Scalar& value, Type type);

struct Mismatch {
  size_t argument = 0;
  std::string message;
};

/// The first argument whose type, shape or value does not fit its parameter.
[[nodiscard]] std::optional<Mismatch> find_mismatch(const syntax::Definition& definition,
                                                    const std::vector<ParameterType>& types,
                                                    const std::vector<ArgumentType>& arguments);

}  // namespace tc::dsl
