// The only file that includes Spirit. The rules have no attributes: they send events to a `Builder`, which
// keeps this file quick to compile. One token decides each alternative, so parsing takes linear time.
#include "parser/grammar.h"

#include <boost/spirit/home/x3/auxiliary.hpp>
#include <boost/spirit/home/x3/char.hpp>
#include <boost/spirit/home/x3/core.hpp>
#include <boost/spirit/home/x3/directive/raw.hpp>
#include <boost/spirit/home/x3/directive/with.hpp>
#include <boost/spirit/home/x3/nonterminal.hpp>
#include <boost/spirit/home/x3/operator.hpp>
#include <boost/spirit/home/x3/string.hpp>

#include "parser/builder.h"
#include "tc/error.h"

namespace tc::parser {
namespace {

namespace x3 = boost::spirit::x3;
using x3::char_;
using x3::eps;
using x3::lit;

auto send(void (Builder::*event)()) {
  return eps[([event](auto& context) { (x3::get<Builder>(context).*event)(); })];
}

auto expected(const char* what) {
  return eps[(
      [what](auto& context) { x3::get<Builder>(context).expected(what, x3::_where(context).begin()); })];
}

const auto expected_assignment =
    eps[([](auto& context) { x3::get<Builder>(context).expected_assignment(x3::_where(context).begin()); })];

const auto digit = char_('0', '9');
const auto letter = char_('a', 'z') | char_('A', 'Z') | '_';
const auto word_end = !(letter | digit);
const auto blanks_def = *(char_('\t', '\r') | ' ' | (lit('#') | "//") >> *(char_ - x3::eol));
const x3::rule<class BlanksRule> blanks;

/// Blanks are skipped after a token, so that a failure is always placed at the start of one.
auto token(const auto& characters) {
  const auto record = [](auto& context) {
    x3::get<Builder>(context).set_token(x3::_attr(context).begin(), x3::_attr(context).end());
  };
  return x3::raw[characters][record] >> blanks;
}

auto mark(const char* text) { return token(lit(text)); }
auto word(const char* text) { return token(lit(text) >> word_end); }
auto need(const char* text, const char* what) { return mark(text) | expected(what); }

/// An operator of one character, which may not be the start of one of two.
auto single(char character) { return lit(character) >> !lit(character); }

auto chain_of(const auto& operand, const auto& operators, void (Builder::*close)() = &Builder::make_chain) {
  return send(&Builder::open) >> operand % (token(operators) >> send(&Builder::push_operator)) >> send(close);
}

const x3::rule<class IdentifierRule> identifier;
const x3::rule<class NameRule> name;
const x3::rule<class ArgumentsRule> arguments;
const x3::rule<class UnaryRule> unary;
const x3::rule<class SumRule> sum;
const x3::rule<class BitsRule> bits;
const x3::rule<class ExpressionRule> expression;
const x3::rule<class StatementRule> statement;
const x3::rule<class BlockRule> block;
const x3::rule<class HeaderRule> header;

const auto keyword = (lit("def") | "where" | "in" | "exists") >> word_end;
const auto identifier_def = token(!keyword >> letter >> *(letter | digit));
const auto name_def = identifier >> send(&Builder::push_name);

// As in C, a number runs on through letters and points. `Builder` then refuses `2x` and `1.2.3`.
const auto number =
    token((lit("0x") | "0X") >> *(letter | digit) |
          -lit('.') >> digit >> *((lit('e') | 'E') >> (lit('+') | '-') | letter | digit | '.'));

const auto arguments_def = mark("(") >> send(&Builder::nest) >> (&lit(')') | expression % mark(",")) >>
                           need(")", "`,` or `)`") >> send(&Builder::make_application);
const auto reference = name >> -arguments;

// In `grad(f)(X, 1)`, what was read as a call turns out to be the name of a definition.
const auto names_a_derivative =
    eps[([](auto& context) { x3::_pass(context) = x3::get<Builder>(context).name_derivative(); })];
const auto application = arguments >> -(&lit('(') >> names_a_derivative >> arguments);

const auto primary = number >> send(&Builder::push_number) |
                     name >> -(application | token('.' >> +digit) >> send(&Builder::make_extent) |
                               mark("...") >> send(&Builder::make_ellipsis)) |
                     mark("...") >> send(&Builder::push_ellipsis) |
                     mark("(") >> send(&Builder::nest) >> expression >> need(")", "`)`") >>
                         send(&Builder::make_parenthesis) |
                     expected("a value");
const auto exponent = mark("**") >> send(&Builder::nest) >> unary >> send(&Builder::make_power);
const auto unary_def = token(lit('-') | '!' | '~') >> send(&Builder::nest) >>
                           send(&Builder::push_operator) >> unary >> send(&Builder::make_prefix) |
                       primary >> -exponent;

const auto product = chain_of(unary >> send(&Builder::end_operand), lit('*') | '/' | '%');
const auto sum_def = chain_of(product, lit('+') | '-');
const auto shift = chain_of(sum, lit("<<") | ">>");
const auto bits_def = chain_of(chain_of(chain_of(shift, single('&')), lit('^')), single('|'));
const auto ordering = chain_of(bits, lit("<=") | ">=" | '<' | '>', &Builder::make_ordering);
const auto equality = chain_of(ordering, lit("==") | "!=");
const auto conjunction = chain_of(equality, lit("&&"));
const auto disjunction = chain_of(conjunction, lit("||"));
const auto first_arm = mark("?") >> send(&Builder::nest) >> expression >> need(":", "`:`") >>
                       send(&Builder::unnest);
const auto expression_def = send(&Builder::open) >> disjunction % first_arm >> send(&Builder::make_choice);

const auto bounds = expression >> need(":", "`:` and the end of the range") >> expression;
const auto clause = word("exists") >> (reference | expected("a read")) >> send(&Builder::add_exists) |
                    name >> (word("in") >> bounds >> send(&Builder::add_range) |
                             token(single('=')) >> expression >> send(&Builder::add_named_value) |
                             expected("`in` or `=`")) |
                    expected("a clause, such as `i in 0:N`");

const auto assignment = token(
    (lit("+=") | "*=" | -lit("arg") >> (lit("min=") | "max=") | "minimum=" | "maximum=") >> -lit('!') | '=');
const auto statement_def = reference >> *(mark(",") >> (reference | expected("a name"))) >>
                           (assignment | expected_assignment) >> send(&Builder::start_statement) >> expression
                           >> send(&Builder::set_value) >> -(word("where") >> clause % mark(","));

// Only what follows tells a loop from a statement whose target is called `for`.
const auto starts_a_loop =
    &(lit("for") >> word_end >> blanks >> letter >> *(letter | digit) >> blanks >> "in" >> word_end);
const auto loop = starts_a_loop >> word("for") >> (name | expected("a name")) >> word("in") >> bounds >>
                  send(&Builder::start_loop) >> block >> send(&Builder::end_loop);
const auto block_def = need("{", "`{`") >> *(loop | statement | mark(";")) >> need("}", "a statement or `}`");

const auto type_variable = (identifier | expected("a type variable")) >> send(&Builder::add_type_variable);
const auto parameter = (reference | expected("a parameter, such as `float(N) X`")) >>
                       (name | expected("a name after the type, as in `float(N) X`")) >>
                       send(&Builder::add_parameter) >>
                       -(mark("=") >> expression >> send(&Builder::set_default));
const auto output = (reference | expected("an output's name")) >> -name >> send(&Builder::add_output);

const auto header_def = word("def") >> send(&Builder::start_definition) >>
                        (identifier | expected("the definition's name")) >> send(&Builder::name_definition) >>
                        -(mark("<") >> type_variable % mark(",") >> need(">", "`,` or `>`")) >>
                        need("(", "`(` and the parameters") >> (&lit(')') | parameter % mark(",")) >>
                        need(")", "`,` or `)`") >> need("->", "`->` and the outputs") >>
                        need("(", "`(` and the outputs") >> output % mark(",") >> need(")", "`,` or `)`") >>
                        -(word("where") >> (expression >> send(&Builder::add_condition)) % mark(",")) >>
                        send(&Builder::end_header);

const auto definition = header >> block >> send(&Builder::end_definition);
const auto file = blanks >> (definition | expected("`def`")) % !x3::eoi;

BOOST_SPIRIT_DEFINE(blanks, identifier, name, arguments, unary, sum, bits, expression, statement, block,
                    header)

Builder build(const dsl::Source& source) {
  Builder builder(source);
  const char* position = source.text().data();
  x3::parse(position, position + source.text().size(), x3::with<Builder>(builder)[file]);
  return builder;
}

}  // namespace

std::vector<dsl::syntax::Definition> parse_definitions(const dsl::Source& source,
                                                       const dsl::Module* library) {
  Builder builder = build(source);
  std::vector<dsl::syntax::Definition> definitions = builder.take_definitions();
  refuse_divisors(builder.comments(), definitions, library);
  return definitions;
}

std::optional<dsl::syntax::Statement> first_statement_of(const dsl::Source& source) try {
  std::vector<dsl::syntax::Statement> statements = build(source).take_definitions().front().statements;
  return statements.empty() ? std::nullopt : std::optional(std::move(statements.front()));
} catch (const ProgramError&) {
  return std::nullopt;
}

}  // namespace tc::parser
