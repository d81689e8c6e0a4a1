#include "parser/builder.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "dsl/derived.h"
#include "dsl/diagnostics.h"
#include "dsl/notation.h"
#include "dsl/text.h"
#include "dsl/typed.h"
#include "parser/characters.h"

namespace tc::parser {
namespace {

using dsl::fail;
using dsl::syntax::Clause;
using dsl::syntax::Declaration;
using dsl::syntax::Form;
using dsl::syntax::Name;
using dsl::syntax::Term;

template <class Item>
std::vector<Item> take_from(std::vector<Item>& stack, size_t first) {
  std::vector<Item> items(std::make_move_iterator(stack.begin() + static_cast<std::ptrdiff_t>(first)),
                          std::make_move_iterator(stack.end()));
  stack.resize(first);
  return items;
}

/// For a token that starts as a `number`, and goes on with a `rest` that is no part of one.
std::string help_for_number(std::string_view number, std::string_view rest) {
  if (rest.starts_with('.') && (number.ends_with('.') || rest.starts_with("..")))
    return "a range is written `i in 0:N`";
  if (!number.empty() && (rest == "j" || rest == "J"))
    return fmt::format("an imaginary number is written `complex(0, {})`; a product needs its `*`", number);
  return "numbers look like 2, .5, 1e-8, 1.0f or 0xff, and a product needs its `*`";
}

template <class Number>
Number parse_number(const dsl::Span& span, std::string_view digits, auto... base) {
  Number value{};
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value, base...);
  if (digits.empty() || end != digits.data() + digits.size()) {
    const std::string_view number(digits.data(), end);
    fail(span, fmt::format("{} is not a number", quote(span)),
         help_for_number(number, digits.substr(number.size())));
  }
  if (error != std::errc{}) {
    fail(span,
         fmt::format("the number {} is out of the range of {}", quote(span),
                     std::is_integral_v<Number> ? "int64" : "double"),
         std::is_integral_v<Number> ? "for a floating value, add `.0`" : "write `INFINITY` or 0");
  }
  return value;
}

Name name_in(const Term& term) {
  if (term.form != Form::name)
    fail(term.span, fmt::format("expected a plain name, found {}", quote(term.span)),
         "a shape follows a type, as in `float(N) O`, and a clause starts with a name");
  return {term.name, term.span};
}

/// The innermost term that a statement ends with.
const Term& last_term_of(const dsl::syntax::Statement& statement) {
  const Term* term = statement.clauses.empty() ? &statement.value : &statement.clauses.back().terms.back();
  while (!term->operands.empty() && term->operands.back().span.end == term->span.end)
    term = &term->operands.back();
  return *term;
}

/// The comment lines that end on the line before `offset`, if only blanks precede it on its own.
std::string comment_above(const dsl::Source& source, size_t offset) {
  const std::string_view text = source.text();
  std::vector<std::string_view> lines;
  if (text.find_first_not_of(" \t", source.line_start(offset)) != offset) return {};
  for (size_t end = source.line_start(offset); end > 0; end = source.line_start(end - 1)) {
    std::string_view line = text.substr(0, end).substr(source.line_start(end - 1));
    line = line.substr(0, line.find_first_of("\r\n"));
    line.remove_prefix(std::min(line.find_first_not_of(" \t"), line.size()));
    if (!line.starts_with('#') && !line.starts_with("//")) break;
    line.remove_prefix(std::min(line.find_first_not_of(line.front()), line.size()));
    lines.push_back(line.substr(line.starts_with(' ') ? 1 : 0));
  }
  std::ranges::reverse(lines);
  return dsl::join(lines, "\n");
}

/// The value of a number or a named constant, with any signs before it.
std::optional<dsl::Scalar> number_in(const Term& term) {
  if (term.form == Form::number) return term.value;
  if (term.form == Form::name) return dsl::constant_named(term.name);
  if (term.form != Form::prefix || term.operators.front() != dsl::syntax::Operator::minus)
    return std::nullopt;
  const std::optional<dsl::Scalar> size = number_in(term.operands.front());
  if (!size || size == dsl::Scalar(std::numeric_limits<int64_t>::min())) return std::nullopt;
  return std::visit([](auto number) { return dsl::Scalar(-number); }, *size);
}

/// A definition's name, such as `f` or `grad(f, X)`, whatever blanks and comments lie in it.
std::string callee_in(const Term& term) {
  if (term.form == Form::name) return term.name;
  if (term.form != Form::application || !dsl::names_a_derivative(term.name) || term.operands.empty()) {
    fail(term.span, fmt::format("expected the name of a definition, found {}", quote(term.span)),
         "the arguments follow in brackets of their own: `grad(f)(X, dO)`");
  }
  return fmt::format("{}({})", term.name, dsl::join(term.operands, ", ", callee_in));
}

}  // namespace

void Builder::set_token(const char* begin, const char* end) {
  token_.begin = static_cast<size_t>(begin - token_.source->text().data());
  token_.end = token_.begin + static_cast<size_t>(end - begin);
}

void Builder::expected(std::string_view what, const char* position, std::string_view help) const {
  for (size_t k = settled_comments_; k < comments_.size(); ++k) refuse_swallowed_bracket(comments_[k]);
  const std::string& text = token_.source->text();
  const auto offset = static_cast<size_t>(position - text.data());
  if (offset == text.size()) {
    fail({token_.source, token_.end, token_.end},
         fmt::format("expected {}, found the end of the file", what));
  }
  Found found = describe_found(std::string_view(text).substr(offset), token_.text(), what);
  if (std::ranges::count(terms_, "range", &Term::name) > 0)
    found.help = "a range has no `range`, and a loop's statements stand in braces: `for t in 0:N { ... }`";
  fail({token_.source, offset, offset + found.bytes},
       fmt::format("expected {}, found {}", what, found.description), found.help.empty() ? help : found.help);
}

// Since line breaks mean nothing, a stray word in one statement looks like the target of the next.
void Builder::expected_assignment(const char* position) const {
  const Term& target = terms_.front();
  const bool follows_a_statement = !definitions_.back().statements.empty();
  std::string help = help_for_stray_word(target.name);
  if (follows_a_statement && last_term_of(definitions_.back().statements.back()).span.text() == "not")
    help = help_for_stray_word("not");
  if (help.empty() && follows_a_statement) {
    help = fmt::format("{} starts a new statement, since no operator or comma joins it to the one before",
                       quote(target.span));
  }
  expected("`=`, `+=`, `*=`, `min=` or `max=`", position, help);
}

void Builder::open() { groups_.push_back({terms_.size(), operators_.size(), token_.begin}); }

void Builder::nest() {
  if (++depth_ > dsl::kMaxNesting) {
    fail(token_, fmt::format("this expression passes the limit of {} levels of nesting", dsl::kMaxNesting),
         "name its parts with `where`, or give them statements of their own");
  }
  open();
}

void Builder::unnest() {
  --depth_;
  groups_.pop_back();
}

Name Builder::token_name() const { return {std::string(token_.text()), token_}; }

Term Builder::pop() { return std::move(take_from(terms_, terms_.size() - 1).front()); }

Term Builder::close(Form form) {
  const Group group = groups_.back();
  return {.form = form,
          .span = {token_.source, group.token_begin, token_.end},
          .operands = take_from(terms_, group.terms),
          .operators = take_from(operators_, group.operators)};
}

void Builder::push_number() {
  std::string_view digits = token_.text();
  Term number{.span = token_};
  if (digits.starts_with("0x") || digits.starts_with("0X")) {
    number.value = static_cast<int64_t>(parse_number<uint64_t>(token_, digits.substr(2), 16));
  } else if (digits.find_first_not_of("0123456789") == std::string_view::npos) {
    number.value = parse_number<int64_t>(token_, digits);
  } else {
    if (digits.ends_with('f') || digits.ends_with('F')) digits.remove_suffix(1);
    number.value = parse_number<double>(token_, digits);
  }
  terms_.push_back(std::move(number));
}

void Builder::push_name() {
  terms_.push_back({.form = Form::name, .span = token_, .name = std::string(token_.text())});
}

void Builder::push_ellipsis() { terms_.push_back({.form = Form::ellipsis, .span = token_}); }

void Builder::push_operator() { operators_.push_back(dsl::operator_spelt(token_.text())); }

void Builder::make_extent() {
  Term& extent = terms_.back();
  extent.form = Form::extent;
  extent.value = parse_number<int64_t>(token_, token_.text().substr(1));
  extent.span.end = token_.end;
}

void Builder::make_ellipsis() {
  terms_.back().form = Form::ellipsis;
  terms_.back().span.end = token_.end;
}

void Builder::make_application() {
  std::vector<Term> operands = close(Form::application).operands;
  if (std::ranges::count(operands, Form::ellipsis, &Term::form) > 1) {
    fail(dsl::find_ellipsis(operands)->span, "a list may hold only one `...`",
         "name the other dimensions one by one");
  }
  Term& application = terms_.back();
  application.form = Form::application;
  application.operands = std::move(operands);
  application.span.end = token_.end;
  unnest();
}

bool Builder::name_derivative() {
  Term& term = terms_.back();
  if (!dsl::names_a_derivative(term.name)) return false;
  term = {.form = Form::name, .span = term.span, .name = callee_in(term)};
  return true;
}

void Builder::make_parenthesis() {
  terms_.back().span = {token_.source, groups_.back().token_begin, token_.end};
  unnest();
}

void Builder::make_prefix() {
  terms_.push_back(close(Form::prefix));
  unnest();
}

void Builder::make_power() {
  unnest();
  std::vector<Term> operands = take_from(terms_, terms_.size() - 2);
  const dsl::Span span{token_.source, operands.front().span.begin, token_.end};
  terms_.push_back({.form = Form::chain,
                    .span = span,
                    .operands = std::move(operands),
                    .operators = {dsl::syntax::Operator::power}});
}

void Builder::close_unless_single(Form form) {
  if (terms_.size() > groups_.back().terms + 1) {
    Term term = close(form);
    term.span.begin = term.operands.front().span.begin;
    terms_.push_back(std::move(term));
  }
  groups_.pop_back();
}

void Builder::end_operand() {
  const std::string_view text = token_.source->text();
  const size_t begin = std::min(text.find_first_not_of(" \t", token_.end), text.size());
  if (!text.substr(begin).starts_with("//")) return;
  const size_t end = std::min(text.find_first_of("\r\n", begin), text.size());
  comments_.push_back({{token_.source, begin, end}, definitions_.size() - 1});
}

void Builder::make_chain() { close_unless_single(Form::chain); }

void Builder::make_ordering() {
  const size_t first = groups_.back().terms;
  if (terms_.size() > first + 2) {
    const auto part = [&](size_t k) {
      const std::string text = dsl::quote({token_.source, terms_[k].span.begin, terms_[k + 1].span.end});
      return text.substr(1, text.size() - 2);
    };
    fail({token_.source, terms_[first].span.begin, terms_.back().span.end},
         "comparisons do not chain: the second comparison would take the truth of the first as 0 or 1",
         fmt::format("write `{} && {}`, or put brackets around the first", part(first), part(first + 1)));
  }
  make_chain();
}

void Builder::make_choice() { close_unless_single(Form::choice); }

void Builder::start_definition() {
  definitions_.push_back(
      {.comment = comment_above(*token_.source, token_.begin), .header = token_, .span = token_});
}

void Builder::name_definition() { definitions_.back().name = token_name(); }
void Builder::add_type_variable() { definitions_.back().type_variables.push_back(token_name()); }

/// The stack holds a name, or a type with any sizes and then a name.
Declaration Builder::close_declaration() {
  const size_t begin = terms_.front().span.begin;
  Declaration declaration{.name = name_in(pop()), .span = {token_.source, begin, token_.end}};
  if (terms_.empty()) return declaration;
  Term type = pop();
  declaration.type = {type.name, {token_.source, begin, begin + type.name.size()}};
  if (type.form == Form::application) declaration.sizes = std::move(type.operands);
  return declaration;
}

void Builder::add_parameter() {
  Declaration parameter = close_declaration();
  if (!parameter.sizes) parameter.sizes.emplace();
  definitions_.back().parameters.push_back(std::move(parameter));
}

void Builder::set_default() {
  const Term given = pop();
  const std::optional<dsl::Scalar> number = number_in(given);
  if (!number) {
    fail(given.span, fmt::format("a default is a number, not {}", quote(given.span)),
         "write it out, as in `float eps = 1e-5`; a `bool` takes 0 or 1");
  }
  Declaration& parameter = definitions_.back().parameters.back();
  parameter.default_value = Term{.span = given.span, .value = *number};
}

void Builder::add_output() { definitions_.back().outputs.push_back(close_declaration()); }
void Builder::add_condition() { definitions_.back().conditions.push_back(pop()); }

void Builder::end_header() {
  definitions_.back().header.end = token_.end;
  settled_comments_ = comments_.size();
}

void Builder::end_definition() { definitions_.back().span.end = token_.end; }

void Builder::start_loop() {
  dsl::syntax::Definition& definition = definitions_.back();
  const size_t position = definition.statements.size();
  definition.loops.push_back({close_clause(Clause::Kind::range, 2), position, position});
  open_loops_.push_back(definition.loops.size() - 1);
  if (open_loops_.size() > dsl::kMaxLoopDepth) {
    fail(definition.loops.back().range.name.span,
         fmt::format("loops pass the limit of {} deep", dsl::kMaxLoopDepth),
         "let one loop count for several");
  }
}

void Builder::end_loop() {
  definitions_.back().loops[open_loops_.back()].end = definitions_.back().statements.size();
  open_loops_.pop_back();
}

// A tensor may be called `pad` too, so this one must stand around a tensor that can be written.
void Builder::unwrap_padded_target(dsl::syntax::Statement& statement) const {
  const Term& outer = statement.targets.front();
  if (outer.name != dsl::typed::kPad || outer.operands.empty() ||
      outer.operands.front().form != Form::application)
    return;
  const dsl::syntax::Definition& definition = definitions_.back();
  const auto is_writable = [&](const std::string& name) {
    return std::ranges::any_of(definition.outputs,
                               [&](const Declaration& one) { return one.name.text == name; }) ||
           std::ranges::any_of(definition.statements, [&](const auto& one) {
             return std::ranges::count(one.targets, name, &Term::name) > 0;
           });
  };
  if (is_writable(outer.name) || !is_writable(outer.operands.front().name)) return;
  if (outer.operands.size() > 1) {
    fail(outer.operands[1].span, "around a target, `pad` takes no value",
         "write it as in `pad(O(I(n))) +=! G(n)`");
  }
  statement.targets.front() = Term(outer.operands.front());
  statement.is_padded = true;
}

void Builder::start_statement() {
  dsl::syntax::Statement statement{.targets = take_from(terms_, 0),
                                   .reduction = dsl::reduction_spelt(token_.text()),
                                   .restarts = token_.text().ends_with('!')};
  statement.span = statement.targets.front().span;
  unwrap_padded_target(statement);
  settled_comments_ = comments_.size();
  definitions_.back().statements.push_back(std::move(statement));
}

void Builder::set_value() {
  dsl::syntax::Statement& statement = definitions_.back().statements.back();
  statement.value = pop();
  statement.span.end = token_.end;
}

Clause Builder::close_clause(Clause::Kind kind, size_t term_count) {
  Clause clause{.kind = kind, .terms = take_from(terms_, terms_.size() - term_count)};
  if (kind != Clause::Kind::exists) clause.name = name_in(pop());
  return clause;
}

void Builder::add_clause(Clause::Kind kind, size_t term_count) {
  definitions_.back().statements.back().clauses.push_back(close_clause(kind, term_count));
}

void Builder::add_range() { add_clause(Clause::Kind::range, 2); }
void Builder::add_named_value() { add_clause(Clause::Kind::value, 1); }
void Builder::add_exists() { add_clause(Clause::Kind::exists, 1); }

}  // namespace tc::parser
