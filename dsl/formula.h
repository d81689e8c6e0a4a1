#pragma once

#include <vector>

#include "dsl/scope.h"

// A formula is a definition that takes numbers and gives one, with no index. An expression may call it.
namespace tc::dsl {

/// Whether the header allows it.
[[nodiscard]] bool may_be_formula(const syntax::Definition& definition);

/// The value of `call`, with the callee's statements written out in it.
[[nodiscard]] Value apply_formula(const syntax::Term& call, const typed::Definition& callee,
                                  const std::vector<Value>& arguments);

/// `value` as the scalar `parameter` holds it. Refuses to make an integer of a floating value.
[[nodiscard]] Expr passed_as(const Value& value, const typed::Tensor& parameter, const Span& span);

}  // namespace tc::dsl
