#pragma once

#include <optional>
#include <string_view>

#include "dsl/syntax.h"

// How syntax is spelt, for those who read text and those who write it.
namespace tc::dsl {

/// From the loosest.
enum class Precedence : uint8_t {
  choice,
  disjunction,
  conjunction,
  equality,
  ordering,
  bit_or,
  bit_xor,
  bit_and,
  shift,
  sum,
  product,
  prefix
};

[[nodiscard]] std::string_view spelling_of(syntax::Operator op);
/// `spelling` must be that of an operator.
[[nodiscard]] syntax::Operator operator_spelt(std::string_view spelling);
/// Of `op` between two operands.
[[nodiscard]] Precedence precedence_of(syntax::Operator op);
/// What an operand must have to need no brackets. Signs may follow each other.
[[nodiscard]] Precedence tighter_than(Precedence precedence);

/// `=`, `+=`, `min=` and so on.
[[nodiscard]] std::string_view assignment_spelling(std::optional<Op> reduction);
/// The reduction of an assignment's operator, which may end in `!`.
[[nodiscard]] std::optional<Op> reduction_spelt(std::string_view spelling);

/// Whether a definition, a tensor or an index may be called so.
[[nodiscard]] bool is_name(std::string_view text);

}  // namespace tc::dsl
