#include "dsl/term_typer.h"

#include <fmt/core.h>

#include <algorithm>
#include <limits>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "dsl/derived.h"
#include "dsl/diagnostics.h"
#include "dsl/formula.h"
#include "dsl/habits.h"
#include "dsl/notation.h"
#include "dsl/typer.h"

namespace tc::dsl {
namespace {

using syntax::Form;
using syntax::Term;

Value literal(Scalar number) {
  const Type type = std::holds_alternative<double>(number) ? Type::float64 : Type::int64;
  return make_value({type}, make_constant(type, number), true);
}

void refuse_complex(const Value& value, const Term& term, std::string_view what) {
  if (!is_complex(value.type.type)) return;
  fail(term.span, fmt::format("`{}` takes no complex number, such as {}", what, quote(term.span)),
       "take `real`, `imag` or `abs` of it");
}

void check_operand(syntax::Operator op, const Value& value, const Term& term) {
  using syntax::Operator;
  const Precedence precedence = precedence_of(op);
  if (precedence == Precedence::ordering || op == Operator::modulo)
    refuse_complex(value, term, spelling_of(op));
  const bool takes_bits =
      op == Operator::bit_not || (precedence >= Precedence::bit_or && precedence <= Precedence::shift);
  if (!takes_bits || value.wide) return;
  fail(term.span,
       fmt::format("`{}` takes integers, but {} is {}", spelling_of(op), quote(term.span),
                   name_of(settle(value.type))),
       op == Operator::bit_xor
           ? "write a power as `x ** y`; for the bits of a number, use `bitcast`"
           : "join conditions with `&&` and `||`; for the bits of a number, use `bitcast`");
}

void expect_arguments(const Term& term, size_t count) {
  if (term.operands.size() == count) return;
  fail(term.span,
       fmt::format("`{}` takes {}, but is given {}", term.name, count_of(count, "argument"),
                   term.operands.size()),
       help_for_name(term.name));
}

/// A cast would count the bits of the truncated value, which is seldom what is meant.
void refuse_floating_bits(const Value& value, const Term& term) {
  if (value.wide) return;
  const Type type = settle(value.type);
  fail(term.span, fmt::format("`popcount` takes an integer, but {} is {}", quote(term.span), name_of(type)),
       fmt::format("to count the bits that store it, write `popcount(bitcast(uint{}, ...))`",
                   8 * size_in_bytes(type)));
}

}  // namespace

TermTyper::TermTyper(Scope& scope, Broadcast broadcast)
    : scope_(scope),
      broadcast_(std::move(broadcast)),
      uses_{.indices = broadcast_.indices(), .measured = broadcast_.measured()} {
  for (const Scope::Loop& loop : scope.open_loops()) {
    add_index(loop.index.name, loop.index.name.text);
    uses_.indices.back() = loop.index;
    uses_.measured.insert(uses_.measured.end(), loop.measured.begin(), loop.measured.end());
  }
}

Value TermTyper::value_of(const Term& term) {
  int& nesting = scope_.typer().nesting();
  check_depth(++nesting, term.span);
  Value value = evaluate(term);
  --nesting;
  ++uses_.size.operations;
  uses_.size.depth = std::max(uses_.size.depth, value.depth + 2);
  check_depth(value.depth, term.span);
  return value;
}

Value TermTyper::evaluate(const Term& term) {
  switch (term.form) {
    case Form::number:
      return literal(term.value);
    case Form::name:
      return named(term);
    case Form::extent:
      return extent(term);
    case Form::ellipsis:
      fail(term.span, fmt::format("{} is not a value", quote(term.span)),
           "`...` stands among subscripts, as in `X(..., i)`, and `X...` in a declared shape");
    case Form::application:
      return application(term);
    case Form::prefix: {
      const Value operand = value_of(term.operands.front());
      check_operand(term.operators.front(), operand, term.operands.front());
      return apply_prefix(term.operators.front(), operand);
    }
    case Form::chain:
      return chain(term);
    case Form::choice:
      break;
  }
  return choice(term);
}

std::vector<Value> TermTyper::operands_of(const Term& term) {
  std::vector<Value> values;
  values.reserve(term.operands.size());
  for (const Term& operand : term.operands) values.push_back(value_of(operand));
  return values;
}

Expr TermTyper::integer_in(const Value& value, const Term& term, std::string_view role) {
  if (!value.wide) {
    fail(term.span,
         fmt::format("{} must be an integer, but {} is {}", role, quote(term.span),
                     name_of(settle(value.type))),
         "convert it with `int(...)`");
  }
  return promote_value(value, {Type::int64}).wide;
}

Expr TermTyper::static_integer(const Term& term, std::string_view role) {
  const Value value = value_of(term);
  Expr integer = integer_in(value, term, role);
  if (value.is_static) return integer;
  fail(term.span, fmt::format("{} cannot depend on {}, which is not a constant", role, quote(term.span)),
       "use literals, sizes, extents and integer scalars; to depend on data, choose in the value, as in `i < "
       "Count(b) ? X(b,i) : 0`");
}

void TermTyper::declare_index(const Term& name) {
  if (!locals_.contains(name.name) && !scope_.holds(name.name)) add_index({name.name, name.span}, name.name);
}

void TermTyper::refuse_indices(std::string_view help) const {
  const auto index = std::ranges::find(uses_.indices, false, &typed::Index::is_loop);
  if (index != uses_.indices.end()) refuse_unknown(index->name, help);
}

Value TermTyper::add_index(const syntax::Name& name, std::string_view key) {
  if (uses_.indices.size() == kMaxIndices) {
    fail(name.span, fmt::format("this statement passes the limit of {} indices", kMaxIndices),
         "split it into several statements");
  }
  const Expr variable = make_variable(static_cast<int>(uses_.indices.size()), {});
  uses_.indices.push_back({name});
  return locals_[key] = make_value({Type::int64}, variable, true);
}

void TermTyper::add_clause(const syntax::Clause& clause) {
  const syntax::Name& name = clause.name;
  if (scope_.holds(name.text)) {
    fail(name.span, fmt::format("`{}` is already the name of a size, a scalar or a tensor", name.text),
         "choose another name for the clause");
  }
  if (scope_.is_loop_variable(name.text))
    fail(name.span, fmt::format("`{}` is already the variable of a loop", name.text), "choose another name");
  if (clause.kind == syntax::Clause::Kind::value) {
    locals_[name.text] = value_of(clause.terms.front());
    return;
  }
  const Expr lower = integer_in(value_of(clause.terms.front()), clause.terms.front(), "a range's bound");
  const Expr upper = integer_in(value_of(clause.terms.back()), clause.terms.back(), "a range's bound");
  add_index(name, name.text);
  uses_.indices.back() = {name, lower, upper};
}

Value TermTyper::named(const Term& term) {
  if (const auto local = locals_.find(term.name); local != locals_.end()) return local->second;
  if (const Expr size = scope_.size_named(term.name)) return make_value({Type::int64}, size, true);
  if (scope_.holds(term.name)) return element_of(term, scope_.use(term));
  if (const std::optional<double> constant = constant_named(term.name)) return literal(*constant);
  return add_index({term.name, term.span}, term.name);
}

Value TermTyper::extent(const Term& term) {
  const TensorId tensor = scope_.use(term);
  const auto dimension = static_cast<size_t>(std::get<int64_t>(term.value));
  const size_t rank = scope_.tensor(tensor).rank;
  if (dimension >= rank) {
    fail(term.span,
         fmt::format("`{}` has rank {}, so it has no extent {}", term.name, rank, quote(term.span)),
         "dimensions count from 0");
  }
  uses_.measured.push_back(tensor);
  return make_value({Type::int64}, make_extent(tensor, dimension), true);
}

Value TermTyper::chain(const Term& term) {
  std::vector<Value> operands = operands_of(term);
  for (size_t k = 0; k < operands.size(); ++k) {
    if (k > 0) check_operand(term.operators[k - 1], operands[k], term.operands[k]);
    if (k < term.operators.size()) check_operand(term.operators[k], operands[k], term.operands[k]);
  }
  const auto* exponent = std::get_if<int64_t>(&term.operands.back().value);
  if (term.operators.front() == syntax::Operator::power && term.operands.back().form == Form::number &&
      exponent != nullptr) {
    // Each product of floating values rounds, so `pow` takes the higher powers.
    constexpr int64_t kMostFloating = 4;
    if (*exponent >= 0 && (*exponent <= kMostFloating || !is_floating(operands.front().type.type)))
      return apply_power(operands.front(), *exponent);
  }
  Value result = apply_chain(term.operators, std::move(operands));
  quotients_.add_chain(term, result.expr);
  return result;
}

Value TermTyper::choice(const Term& term) {
  const std::vector<Value> parts = operands_of(term);
  Value result = parts.back();
  for (size_t k = parts.size() - 1; k > 0; k -= 2) {
    result = apply_choice(parts[k - 2], parts[k - 1], result);
    check_depth(result.depth, term.span);
  }
  return result;
}

TermTyper::Subscripts TermTyper::subscripts_of(const Term& term, TensorId tensor) {
  const size_t rank = scope_.tensor(tensor).rank;
  if (nearest_rank(term.operands, rank) != rank) {
    fail(term.span,
         fmt::format("`{}` has rank {}, but is given {}", term.name, rank,
                     count_of(term.operands.size(), "subscript")),
         rank == 0 ? "write its name alone"
                   : "give one subscript for each dimension, or `...` for all that are left");
  }
  Subscripts subscripts;
  for (const Term& operand : term.operands) {
    if (operand.form == Form::ellipsis && operand.name.empty()) {
      std::ranges::copy(broadcast_.subscripts_of(term, tensor, rank), std::back_inserter(subscripts.exprs));
      continue;
    }
    const Value subscript = value_of(operand);
    subscripts.exprs.push_back(integer_in(subscript, operand, "a subscript"));
    subscripts.depth = std::max(subscripts.depth, subscript.depth + 1);
  }
  return subscripts;
}

Value TermTyper::element_of(const Term& term, TensorId tensor, bool is_padded) {
  Subscripts subscripts = subscripts_of(term, tensor);
  const ValueType type = scope_.type_of(tensor);
  const Expr read = intern({.kind = Kind::read,
                            .type = held_type(type.type),
                            .is_padded = is_padded,
                            .id = tensor,
                            .operands = std::move(subscripts.exprs)});
  uses_.accesses.push_back({read, term.span});
  quotients_.add_read(read, scope_.quotients_in(tensor));
  const bool is_static = read->operands.empty() && scope_.is_parameter(tensor) && is_whole(type.type);
  return make_value(type, read, is_static, subscripts.depth + 1);
}

Value TermTyper::application(const Term& term) {
  if (scope_.holds(term.name)) return element_of(term, scope_.use(term));
  if (const std::optional<Type> type = scope_.find_type(term.name)) {
    expect_arguments(term, 1);
    const Value operand = value_of(term.operands.front());
    check_keeps_parts(operand, *type, term.operands.front().span);
    quotients_.add_cast(operand.expr);
    return cast_value(operand, *type);
  }
  if (term.name == typed::kPad) return padded(term);
  const std::optional<Callee> callee = scope_.typer().find(scope_.module(), term);
  const OpInfo* known = find_function(term.name);
  if (known != nullptr && !(callee && yields_to_a_definition(*known))) return function(term, *known);
  if (callee && may_be_formula(*callee->definition) && !locals_.contains(term.name))
    return formula(term, *callee);
  if (!callee && typed::is_special_form(term.name) && !locals_.contains(term.name))
    return term.name == "bitcast" ? bitcast(term) : complex_function(term);
  refuse_application(term);
}

// A type variable cannot be weak, nor `int64` only in a subscript. So a second call on the widest types gives
// those values, and shows whether the result's type follows the arguments'.
Value TermTyper::formula(const Term& term, const Callee& callee) {
  check_argument_count(term, *callee.definition);
  std::vector<Value> arguments;
  for (size_t k = 0; k < callee.definition->parameters.size(); ++k) {
    arguments.push_back(value_of(argument_of(term, *callee.definition, k)));
    const std::optional<Type> declared = declared_type(callee.definition->parameters[k]);
    if (declared && is_whole(*declared)) quotients_.add_cast(arguments[k].expr);
  }
  Value result = expand(term, callee, arguments);
  const bool are_weak = std::ranges::all_of(arguments, [](const Value& one) { return one.type.is_weak; });
  if (!are_weak && !result.wide) return result;

  for (Value& argument : arguments) {
    if (argument.wide) argument = make_value({argument.wide->type}, argument.wide, false, argument.depth);
    argument.type.is_weak = false;
  }
  const typed::Size counted = uses_.size;
  Value widest = expand(term, callee, arguments);
  uses_.size = counted;
  if (widest.type == result.type || size_in_bytes(part_type(widest.type.type)) < 8) return result;
  if (are_weak) {
    widest.type.is_weak = true;
    return widest;
  }
  if (widest.wide) result.wide = widest.wide;
  return result;
}

Value TermTyper::expand(const Term& term, const Callee& callee, const std::vector<Value>& arguments) {
  std::vector<TypeHint> hints;
  for (const Value& argument : arguments) hints.push_back({argument.type});
  const typed::Definition& typed = scope_.typer().type_callee(term, callee, hints);
  scope_.typer().count_expansion(typed, term.span);
  uses_.size.operations += typed.size.operations;
  uses_.size.call_depth = std::max(uses_.size.call_depth, typed.size.call_depth + 1);
  return apply_formula(term, typed, arguments);
}

Value TermTyper::padded(const Term& term) {
  expect_arguments(term, 2);
  const Term& read = term.operands.front();
  if ((read.form != Form::application && read.form != Form::name) || !scope_.holds(read.name)) {
    fail(read.span, fmt::format("the first argument of `pad` must be a read, not {}", quote(read.span)),
         suggest(read.name, read.name.empty() ? std::vector<std::string_view>{} : scope_.names(),
                 "write it as in `pad(X(i-1), 0)`"));
  }
  const Value inside = element_of(read, scope_.use(read), /*is_padded=*/true);
  const Value fill = value_of(term.operands.back());
  const ValueType type = promote(inside.type, fill.type);
  const Expr call = make_apply(Op::pad, {promote_value(inside, type).expr, promote_value(fill, type).expr});
  return make_value(type, call, false, std::max(inside.depth, fill.depth) + 2);
}

// A number has no width of its own, so it takes the one that is needed.
Value TermTyper::bitcast(const Term& term) {
  expect_arguments(term, 2);
  const Term& named = term.operands.front();
  const std::optional<Type> to = named.form == Form::name ? scope_.find_type(named.name) : std::nullopt;
  if (!to) fail(named.span, fmt::format("{} is not a type", quote(named.span)), help_for_name(term.name));
  const Value value = value_of(term.operands.back());
  Type from = settle(value.type);
  for (const Type type : all_types()) {
    const bool is_alike = value.wide ? is_unsigned(type) : held_type(type) == type && is_floating(type);
    if (value.type.is_weak && is_alike && size_in_bytes(type) == size_in_bytes(*to)) from = type;
  }
  const auto has_bits = [](Type type) { return type != Type::boolean && !is_complex(type); };
  if (size_in_bytes(from) != size_in_bytes(*to) || !has_bits(from) || !has_bits(*to)) {
    fail(term.span,
         fmt::format("`bitcast` needs integer or floating types of one width, not {} and {}", name_of(from),
                     name_of(*to)),
         "cast the value to a type of that width first");
  }
  return apply_bitcast(value, from, *to);
}

Value TermTyper::complex_function(const Term& term) {
  expect_arguments(term, term.name == "complex" ? 2 : 1);
  const std::vector<Value> arguments = operands_of(term);
  for (size_t k = 0; arguments.size() == 2 && k < 2; ++k)
    refuse_complex(arguments[k], term.operands[k], term.name);
  return apply_complex_function(term.name, arguments);
}

Value TermTyper::function(const Term& term, const OpInfo& function) {
  expect_arguments(term, function.operands.size());
  const std::vector<Value> arguments = operands_of(term);
  for (size_t k = 0; k < arguments.size(); ++k) {
    if (!function.has(trait::kOnComplex)) refuse_complex(arguments[k], term.operands[k], term.name);
    if (!function.operands[k].type && !function.has(trait::kOnBits)) continue;
    if (function.op == Op::popcount) refuse_floating_bits(arguments[k], term.operands[k]);
    integer_in(arguments[k], term.operands[k], fmt::format("argument {} of `{}`", k + 1, term.name));
  }
  if (function.op == Op::with_slope && !is_floating(arguments.front().type.type)) return arguments.front();
  if (function.op == Op::floor) quotients_.add_cast(arguments.front().expr);
  return apply_function(function, arguments);
}

std::vector<std::string_view> TermTyper::known_names() const {
  std::vector<std::string_view> names = scope_.names();
  for (const auto& local : locals_) names.push_back(local.first);
  names.insert(names.end(), {"INFINITY", "NAN", "pi"});
  return names;
}

void TermTyper::refuse_unknown(const syntax::Name& name, std::string_view otherwise) const {
  fail(name.span, fmt::format("unknown name `{}`", name.text),
       help_for_name(name.text, suggest(name.text, known_names(), otherwise)));
}

void TermTyper::refuse_application(const Term& term) const {
  if (locals_.contains(term.name)) {
    fail(term.span, fmt::format("`{}` is an index or a named value, and takes no subscripts", term.name),
         "a product needs its `*`");
  }
  std::vector<std::string_view> names = callable_names(scope_.module());
  if (is_derived(term.name) || std::ranges::find(names, term.name) != names.end()) {
    fail(term.span,
         fmt::format(
             "`{}` takes whole tensors or has several outputs, so it cannot be called inside an expression",
             term.name),
         fmt::format("call it on whole tensors, in a statement of its own: `A = {}(X)`", term.name));
  }
  // Of equally near names, the first wins.
  std::vector<std::string_view> nearer = scope_.names();
  for (const OpInfo& known : all_ops()) {
    if (known.has(trait::kCallable)) nearer.push_back(known.name);
  }
  std::ranges::copy(type_spellings(), std::back_inserter(nearer));
  nearer.push_back(typed::kPad);
  names.insert(names.begin(), nearer.begin(), nearer.end());
  fail(term.span, fmt::format("`{}` is not a tensor, a function or a definition", term.name),
       help_for_name(term.name, suggest(term.name, names,
                                        "declare it as a parameter, or write it in an earlier statement")));
}

}  // namespace tc::dsl
