#include "dsl/notation.h"

#include <algorithm>
#include <array>

namespace tc::dsl {
namespace {

using syntax::Operator;

struct OperatorRow {
  Operator op;
  std::string_view spelling;
  Precedence precedence;
};

constexpr auto kOperators = std::to_array<OperatorRow>({
    {Operator::times, "*", Precedence::product},
    {Operator::over, "/", Precedence::product},
    {Operator::modulo, "%", Precedence::product},
    {Operator::plus, "+", Precedence::sum},
    {Operator::minus, "-", Precedence::sum},
    {Operator::less, "<", Precedence::ordering},
    {Operator::less_equal, "<=", Precedence::ordering},
    {Operator::greater, ">", Precedence::ordering},
    {Operator::greater_equal, ">=", Precedence::ordering},
    {Operator::equal, "==", Precedence::equality},
    {Operator::not_equal, "!=", Precedence::equality},
    {Operator::logical_and, "&&", Precedence::conjunction},
    {Operator::logical_or, "||", Precedence::disjunction},
    {Operator::logical_not, "!", Precedence::prefix},
    {Operator::bit_and, "&", Precedence::bit_and},
    {Operator::bit_or, "|", Precedence::bit_or},
    {Operator::bit_xor, "^", Precedence::bit_xor},
    {Operator::bit_not, "~", Precedence::prefix},
    {Operator::shift_left, "<<", Precedence::shift},
    {Operator::shift_right, ">>", Precedence::shift},
    {Operator::power, "**", Precedence::prefix},
});

struct AssignmentRow {
  std::optional<Op> reduction;
  std::string_view spelling;
};

constexpr auto kAssignments = std::to_array<AssignmentRow>({{std::nullopt, "="},
                                                            {Op::add, "+="},
                                                            {Op::multiply, "*="},
                                                            {Op::min, "min="},
                                                            {Op::max, "max="},
                                                            {Op::minimum, "minimum="},
                                                            {Op::maximum, "maximum="},
                                                            {Op::argmin, "argmin="},
                                                            {Op::argmax, "argmax="}});

bool starts_a_name(char letter) {
  return (letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z') || letter == '_';
}

}  // namespace

std::string_view spelling_of(Operator op) {
  return std::ranges::find(kOperators, op, &OperatorRow::op)->spelling;
}

Operator operator_spelt(std::string_view spelling) {
  return std::ranges::find(kOperators, spelling, &OperatorRow::spelling)->op;
}

Precedence precedence_of(Operator op) {
  return std::ranges::find(kOperators, op, &OperatorRow::op)->precedence;
}

Precedence tighter_than(Precedence precedence) {
  return precedence == Precedence::prefix ? precedence
                                          : static_cast<Precedence>(static_cast<int>(precedence) + 1);
}

std::string_view assignment_spelling(std::optional<Op> reduction) {
  return std::ranges::find(kAssignments, reduction, &AssignmentRow::reduction)->spelling;
}

std::optional<Op> reduction_spelt(std::string_view spelling) {
  if (spelling.ends_with('!')) spelling.remove_suffix(1);
  return std::ranges::find(kAssignments, spelling, &AssignmentRow::spelling)->reduction;
}

bool is_name(std::string_view text) {
  const auto continues_a_name = [](char letter) {
    return starts_a_name(letter) || (letter >= '0' && letter <= '9');
  };
  const bool is_reserved = text == "def" || text == "where" || text == "in" || text == "exists";
  return !text.empty() && starts_a_name(text.front()) && std::ranges::all_of(text, continues_a_name) &&
         !is_reserved;
}

}  // namespace tc::dsl
