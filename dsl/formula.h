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

/// Refuses `value`, at `span`, if it is complex and `type` is not.
void check_keeps_parts(const Value& value, Type type, const Span& span);

/// `value` as the scalar `parameter` holds it. Refuses to make an integer of a floating value.
[[nodiscard]] Expr passed_as(const Value& value, const typed::Tensor& parameter, const Span& span);

}  // namespace tc::dsl
