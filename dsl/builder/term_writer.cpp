#include "dsl/builder/term_writer.h"

#include <fmt/core.h>

#include <unordered_set>
#include <utility>

#include "dsl/derived.h"
#include "dsl/diagnostics.h"
#include "dsl/typed.h"

namespace tc::build {
namespace {

namespace syntax = dsl::syntax;
using dsl::Precedence;
using syntax::Form;
using syntax::Term;
using Kind = Node::Kind;

Precedence precedence_of(const Node& node) {
  if (node.kind == Kind::chain) return dsl::precedence_of(node.operators.front());
  return node.kind == Kind::choice ? Precedence::choice : Precedence::prefix;
}

std::string number_text(const dsl::Scalar& value) {
  const std::string text = std::visit([](auto number) { return fmt::format("{}", number); }, value);
  const bool needs_point =
      std::holds_alternative<double>(value) && text.find_first_of(".e") == std::string::npos;
  return needs_point ? text + ".0" : text;
}

const Node& without_names(const Node& node) {
  const Node* inner = &node;
  while (inner->kind == Kind::named) inner = &inner->operands.front().node();
  return *inner;
}

}  // namespace

void TermWriter::refuse(const dsl::Span& span, std::string message, std::string help) {
  if (!listing_.fault) listing_.fault = {span, std::move(message), std::move(help)};
}

Term TermWriter::placeholder(std::string message, std::string help) {
  const size_t begin = position();
  write("<fault>");
  refuse(span_from(begin), std::move(message), std::move(help));
  return {.span = span_from(begin)};
}

syntax::Name TermWriter::name(const std::string& text) {
  const size_t begin = position();
  write(text);
  if (!dsl::is_name(text)) {
    const dsl::Source alone(text, "");
    refuse(span_from(begin), fmt::format("{} is not a name", dsl::quote({&alone, 0, alone.text().size()})),
           "a name is made of letters, digits and `_`, starts with no digit, and is not a reserved word");
  }
  return {text, span_from(begin)};
}

// In text, a name that nothing defines would be taken for an index or a function.
std::string TermWriter::variable(const Node& node) {
  const syntax::Name written = name(names_.of(node));
  if (node.kind == Kind::size && !names_.is_defined(node)) {
    refuse(written.span, fmt::format("no input of this definition has the size `{}`", written.text),
           "declare an input with this very `Size`");
  } else if (node.kind == Kind::tensor && !names_.is_defined(node)) {
    refuse(written.span,
           fmt::format("`{}` is no input of this definition, and no statement writes it", written.text),
           "a tensor of another definition must be passed as an argument");
  }
  return written.text;
}

std::string TermWriter::built_in(const std::string& text) {
  if (dsl::is_derived(text)) {
    write(text);
    return text;
  }
  const syntax::Name written = name(text);
  if (names_.is_declared(text)) {
    refuse(written.span, fmt::format("this `{}` is hidden by the input or output of that name", text),
           "rename the input or output");
  }
  return text;
}

bool TermWriter::gets_a_name(const Node& node) const {
  constexpr size_t kLargestRepeated = 64;  // About two lines of text.
  if (!census_ || node.operands.empty()) return false;
  // The spare level is for the read in a `pad`, which no name can stand for.
  return node.kind == Kind::named || depth_ >= dsl::kMaxNesting - 2 ||
         (node.written_size > kLargestRepeated && census_->use_counts.at(&node) > 1);
}

Term TermWriter::operand(const Node& node, Precedence loosest) {
  if (!gets_a_name(node)) return written_out(without_names(node), loosest);
  named_.push_back(&node);
  const syntax::Name written = name(names_.of(node));
  return {.form = Form::name, .span = written.span, .name = written.text};
}

Term TermWriter::written_out(const Node& node, Precedence loosest) {
  if (++operations_ > dsl::kMaxOperations)
    return placeholder(fmt::format("the definition passes the limit of {} operations", dsl::kMaxOperations));
  if (depth_ >= dsl::kMaxNesting)
    return placeholder(
        fmt::format("this expression passes the limit of {} levels of nesting", dsl::kMaxNesting));
  const size_t begin = position();
  const bool needs_brackets = precedence_of(node) < loosest;
  ++depth_;
  write(needs_brackets ? "(" : "");
  Term term = unbracketed(node);
  write(needs_brackets ? ")" : "");
  --depth_;
  term.span = span_from(begin);
  return term;
}

Term TermWriter::unbracketed(const Node& node) {
  const std::string tensor = node.tensor ? variable(node.tensor->node()) : "";
  switch (node.kind) {
    case Kind::number:
      write(number_text(node.value));
      return {.value = node.value};
    case Kind::constant:
      return {.form = Form::name, .name = built_in(node.name)};
    case Kind::index:
    case Kind::size:
    case Kind::tensor:
    case Kind::named:
      return {.form = Form::name, .name = variable(node)};
    case Kind::element:
      return {.form = Form::application, .name = tensor, .operands = bracketed(node.operands)};
    case Kind::extent:
      write("." + number_text(node.value));
      return {.form = Form::extent, .name = tensor, .value = node.value};
    case Kind::ellipsis:
      write("...");
      return {.form = Form::ellipsis, .name = tensor};
    case Kind::function:
      return {.form = Form::application,
              .name = built_in(node.name),
              .operands = bracketed(node.operands, node.name == dsl::typed::kPad)};
    case Kind::prefix:
      write(dsl::spelling_of(node.operators.front()));
      return joined(node);
    case Kind::chain:
    case Kind::choice:
      return joined(node);
    case Kind::fault:
      break;
  }
  return placeholder(node.name);
}

Term TermWriter::joined(const Node& node) {
  const bool is_choice = node.kind == Kind::choice;
  Term term{.form = is_choice                  ? Form::choice
                    : node.kind == Kind::chain ? Form::chain
                                               : Form::prefix,
            .operators = node.operators};
  for (size_t k = 0; k < node.operands.size(); ++k) {
    if (k > 0)
      write(fmt::format(" {} ", !is_choice   ? dsl::spelling_of(node.operators[k - 1])
                                : k % 2 == 1 ? "?"
                                             : ":"));
    term.operands.push_back(operand(node.operands[k].node(), dsl::tighter_than(precedence_of(node))));
  }
  return term;
}

std::vector<Term> TermWriter::bracketed(const std::vector<Expression>& items, bool starts_with_read) {
  std::vector<Term> terms;
  bool has_ellipsis = false;
  write("(");
  for (const Expression& item : items) {
    write(terms.empty() ? "" : ", ");
    terms.push_back(starts_with_read && terms.empty() ? reference(item, "the first argument of `pad`")
                                                      : value(item));
    if (terms.back().form == Form::ellipsis && std::exchange(has_ellipsis, true))
      refuse(terms.back().span, "a list may hold only one `...`", "name the other dimensions one by one");
  }
  write(")");
  return terms;
}

Term TermWriter::reference(const Expression& expression, std::string_view role) {
  const Node& node = expression.node();
  Term term = written_out(node, Precedence::choice);
  if (node.kind != Kind::tensor && node.kind != Kind::element)
    refuse(term.span, fmt::format("{} must be a tensor or an element of one", role));
  return term;
}

syntax::Clause TermWriter::named_value(const Node& node) {
  syntax::Clause result{syntax::Clause::Kind::value, name(names_.of(node))};
  write(" = ");
  result.terms.push_back(node.kind == Kind::named ? value(node.operands.front())
                                                  : written_out(node, Precedence::choice));
  return result;
}

syntax::Clause TermWriter::clause(const Clause& given) {
  const Node& subject = given.subject.node();
  if (given.kind == Clause::Kind::value) return named_value(subject);
  if (given.kind == Clause::Kind::exists) {
    write("exists ");
    return {.kind = syntax::Clause::Kind::exists,
            .terms = {reference(given.subject, "what follows `exists`")}};
  }
  syntax::Clause range{syntax::Clause::Kind::range, name(names_.of(subject))};
  write(" in ");
  range.terms.push_back(value(given.bounds.front()));
  write(":");
  range.terms.push_back(value(given.bounds.back()));
  return range;
}

std::vector<syntax::Clause> TermWriter::where(const std::vector<Clause>& given) {
  std::vector<syntax::Clause> clauses;
  std::unordered_set<const Node*> done;
  for (const Clause& one : given) {
    write(clauses.empty() ? " where " : ", ");
    clauses.push_back(clause(one));
    if (one.kind == Clause::Kind::value) done.insert(&one.subject.node());
  }
  for (size_t k = 0; k < named_.size(); ++k) {  // NOLINT(modernize-loop-convert): each clause may add more
    if (!done.insert(named_[k]).second) continue;
    write(clauses.empty() ? " where " : ", ");
    clauses.push_back(named_value(*named_[k]));
  }
  named_.clear();
  census_.reset();
  return clauses;
}

}  // namespace tc::build
