#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "dsl/expr.h"

namespace tc::dsl {

/// One of the language's built-in math functions.
struct Function {
  enum class Result : uint8_t {
    real,      ///< The promotion of the real arguments, or `float` where that is no floating type.
    promoted,  ///< The promotion of the arguments, integer or not.
    boolean,
  };

  /// What a `call` node holds. Except for `sigmoid`, it is CUDA's name for the form in `double`.
  std::string_view name;
  /// A letter per argument: `r` for one of the floating type that the function works in, `i` for an `int32`.
  std::string_view parameters;
  /// The value in `double`. Null where there is an `op`.
  double (*evaluate)(const double* arguments) = nullptr;
  Result result = Result::real;
  /// The operation that stands for this function. No `call` node then names it.
  std::optional<Op> op;
};

[[nodiscard]] std::span<const Function> all_functions();
/// The function called `name`, with or without an `f` suffix, or null.
[[nodiscard]] const Function* find_function(std::string_view name);

}  // namespace tc::dsl
