#include "parser/parser.h"

#include <gmock/gmock.h>

#include <array>

#include "dsl/syntax.h"
#include "dsl/text.h"
#include "tc/error.h"

namespace tc::parser {
namespace {

using dsl::syntax::Form;
using dsl::syntax::Term;
using testing::AllOf;
using testing::HasSubstr;
using testing::StartsWith;

std::string with_value(const std::string& value) {
  return "def f(float(N) X) -> (O) { O(i) = " + value + " }";
}

std::string refusal_of(const std::string& text) try {
  (void)parse(text, "a.tc");
  return "no error";
} catch (const ProgramError& error) {
  return error.what();
}

/// The term's own text, with brackets around each operator's operands.
std::string grouped(const Term& term) {
  if (term.form == Form::application) return term.name + "(" + dsl::join(term.operands, ",", grouped) + ")";
  if (term.operands.empty()) return term.form == Form::name ? term.name : std::string(term.span.text());
  constexpr std::array kSpellings{"+", "-", "*", "/", "%", "<", "<=", ">", ">=", "==", "!=", "&&", "||", "!"};
  const auto spelling = [&](size_t k) { return kSpellings.at(static_cast<size_t>(term.operators.at(k))); };
  std::string text = (term.form == Form::prefix ? spelling(0) : "") + grouped(term.operands.front());
  for (size_t k = 1; k < term.operands.size(); ++k) {
    text += (term.form == Form::chain ? spelling(k - 1) : k % 2 == 1 ? "?" : ":") + grouped(term.operands[k]);
  }
  return "[" + text + "]";
}

std::string grouping_of(const std::string& value) {
  return grouped(parse(with_value(value), "a.tc")->definitions[0].statements[0].value);
}

dsl::Scalar number_in(const std::string& value) {
  return parse(with_value(value), "a.tc")->definitions[0].statements[0].value.value;
}

TEST(Parser, GroupsAsCDoes) {
  EXPECT_EQ(grouping_of("a || b && c == d < e + f * -g"), "[a||[b&&[c==[d<[e+[f*[-g]]]]]]]");
  EXPECT_EQ(grouping_of("!a % b - c >= d != e && f || g"), "[[[[[[[!a]%b]-c]>=d]!=e]&&f]||g]");
  EXPECT_EQ(grouping_of("a - (b - c) + d / e * f"), "[a-[b-c]+[d/e*f]]");
  EXPECT_EQ(grouping_of("a ? b ? c : d : e ? f : g"), "[a?[b?c:d]:e?f:g]");
  EXPECT_EQ(grouping_of("a--X (i + 1, ...) * X.0 + S()"), "[a-[[-X([i+1],...)]*X.0]+S()]");
}

TEST(Parser, ReadsNumbersExactly) {
  EXPECT_EQ(number_in("9223372036854775807"), dsl::Scalar(INT64_MAX));
  EXPECT_EQ(number_in("010"), dsl::Scalar(int64_t{10}));
  const std::map<std::string, double> reals{
      {".5", 0.5}, {"2.", 2}, {"25e-2", 0.25}, {"1E+3", 1000}, {"0.1f", 0.1}};
  for (const auto& [text, value] : reals) EXPECT_EQ(number_in(text), dsl::Scalar(value)) << text;
}

TEST(Parser, FindsWhereStatementsEndWithoutLineBreaks) {
  const auto module = parse(
      "def f(float a) -> (O) { O max=! a\n- 1 where k in -1:2, exists Q(k), v = 2 P, Q = g(a);; R *= 2 }",
      "a.tc");
  const std::vector<dsl::syntax::Statement>& statements = module->definitions[0].statements;
  ASSERT_EQ(statements.size(), 3);
  EXPECT_EQ(grouped(statements[0].value), "[a-1]");
  EXPECT_EQ(statements[0].clauses.size(), 3);
  EXPECT_TRUE(statements[0].reduction == dsl::Op::max && statements[0].restarts);
  EXPECT_TRUE(statements[1].targets.size() == 2 && !statements[1].reduction);
  EXPECT_TRUE(statements[2].reduction == dsl::Op::multiply && !statements[2].restarts);
}

TEST(Parser, TakesNamesThatOnlyStartWithAKeyword) {
  EXPECT_EQ(grouping_of("define + inner * wherever - exists_"), "[define+[inner*wherever]-exists_]");
}

TEST(Parser, KeepsTheCommentJustAboveADefinition) {
  const auto module = parse("# Not this.\r\n\r\n# One.\r\n  // Two.\r\n" + with_value("1"), "a.tc");
  EXPECT_EQ(module->definitions[0].comment, "One.\nTwo.");
}

TEST(Parser, MarksThePlaceInCharactersWhateverTheLineEndings) {
  for (const std::string end : {"\n", "\r\n", "\r"}) {
    EXPECT_EQ(
        refusal_of("\uFEFF# Größe" + end + "def f(float a) -> (O) {" + end + "\tO = a @ 2 # 倍" + end + "}"),
        "a.tc:3:8: error: expected a statement or `}`, found `@`\n"
        "   O = a @ 2 # 倍\n"
        "         ^\n"
        "help: a matrix product is a sum over an index: `O(i,j) +=! A(i,k) * B(k,j)`");
  }
}

TEST(Parser, ShowsOnlyTheNeighbourhoodInALongLineAndNoControlCharacters) {
  const std::string message =
      refusal_of(with_value(std::string(50'000, ' ') + "@ \x1B[2J" + std::string(50'000, 'x')));
  EXPECT_THAT(message, StartsWith("a.tc:1:50035: error: "));
  EXPECT_LT(message.size(), 500);
  EXPECT_EQ(message.find('\x1B'), std::string::npos);
}

TEST(Parser, SaysWhatToDoAboutAMistakeInAValue) {
  const std::map<std::string, std::string> mistakes{
      {"\u2212X(i)", "a Unicode minus sign (U+2212)"},
      {"2\u00A0* X(i)", "a non-breaking space (U+00A0)"},
      {"2 \u00D7 X(i)", "type `*`"},
      {"\u03B1", "the character `\u03B1` (U+03B1)"},
      {"\xE9", "the byte 0xE9, which is not UTF-8"},
      {"X[i]", "round brackets"},
      {"X(i) @ X(i)", "+=!"},
      {"X(i) /* twice */", "a comment starts with"},
      {"X(i) and X(i)", "`&&`"},
      {"not X(i) > 0", "is `!`"},
      {"\nnot X(i) > 0", "is `!`"},
      {"X(i) < 2 &&not X(i) > 0", "is `!`"},
      {"a where a = not X(i) > 0", "is `!`"},
      {"knot X(i) > 0", "`X(i)` starts a new statement"},
      {"X(i) * 1j", "`complex(0, 1)`"},
      {"2.5J * X(i)", "`complex(0, 2.5)`"},
      {"X(i) wher i in 0:N", "did you mean `where`?"},
      {"X(i) where i in 0:N j in 0:2", "`j` starts a new statement"},
      {"X(i) where i in 0..N", "`i in 0:N`"},
      {"2X(i)", "a product needs its `*`"},
      {"X(..., ...)", "only one `...`"},
      {"9223372036854775808", "out of the range of int64"},
      {"1e999", "out of the range of double"},
      {"(X(i)", "expected `)`"},
  };
  for (const auto& [value, advice] : mistakes)
    EXPECT_THAT(refusal_of(with_value(value)), HasSubstr(advice)) << value;
}

TEST(Parser, RefusesTwoOrderingsInARowUnlessBracketed) {
  EXPECT_THAT(refusal_of(with_value("0 < X(i) <= N + 1")),
              AllOf(StartsWith("a.tc:1:35: error: "), HasSubstr("write `0 < X(i) && X(i) <= N + 1`")));
  EXPECT_THAT(refusal_of(with_value("X(0 > i >= 2 ? 0 : 1)")), HasSubstr("do not chain"));
  EXPECT_EQ(grouping_of("(a < b) < c"), "[[a<b]<c]");
  EXPECT_EQ(grouping_of("a < b == c < d"), "[[a<b]==[c<d]]");
}

std::string with_line(const std::string& line, const std::string& end = "\n") {
  return "def f(float(N) X, int step) -> (O) {" + end + "Sum +=! X(i)  H = g(X)" + end + line + end + "}" +
         end + "def later(int a) -> (b) { b = a }";
}

TEST(Parser, RefusesACommentThatIsMeantToDivide) {
  for (const std::string line :
       {"O(i) = X(i) // 2", "O(i) = X(i)//step", "O(i) = X(i) // (N - 1) + i", "O(i) = X(i) // Sum * H(i)",
        "O(i) = X(i) // 2  # halves", "O(i) = X(i) // 2 // 3", "O(i) = X(i) // 2;",
        "O(...) = X(...) // X(...)", "O(i) = i // k where i in 0:N, k = 2", "O(i) = 1 where i in 0:N // 2",
        "O(i) = X(i) // max(X.0, later(2))", "O(i,j) = 1 where i in 0:N // 2, j in 0:N",
        "O(i) = (X(i) // 2\n + 1)", "O(i) = X(i) // 2  P = 1", "O(i) = X(i // 2)", "O(i // 2, j) = X(i)"}) {
    for (const std::string end : {"\n", "\r\n", "\r"}) {
      EXPECT_THAT(refusal_of(with_line(line, end)),
                  AllOf(StartsWith("a.tc:3:"), HasSubstr("reads like a division"), HasSubstr("floor(a / b)")))
          << line;
    }
  }
  EXPECT_THAT(refusal_of(with_value("X(i) // 2")), HasSubstr("reads like a division"));
}

TEST(Parser, LeavesRealCommentsAlone) {
  for (const std::string comment : {"",
                                    "/ 2",
                                    " 2 is the stride",
                                    " halved",
                                    " see(3)",
                                    " (N, step)",
                                    " N x N",
                                    " N, step = sizes",
                                    " 3x3",
                                    " 1. first",
                                    " 1) first",
                                    " i in 0:N",
                                    " O(i) = X(i) / 2",
                                    " X",
                                    " H",
                                    " j",
                                    " ...",
                                    " -----",
                                    " relu",
                                    " N: the size",
                                    " https://example.org",
                                    " [N]",
                                    " N?",
                                    " \u00E9t\u00E9",
                                    " }"}) {
    EXPECT_EQ(refusal_of(with_line("O(i) = X(i) //" + comment)), "no error") << comment;
  }
  for (const std::string line : {"O(i) = X(i)  # 2", "O(i) = X(i);  // 2", "O(i) = X(i) +  // 2\n 1",
                                 "O(i) = X(i)\n// 2", "H = g(X)  // X"})
    EXPECT_EQ(refusal_of(with_line(line)), "no error") << line;
}

TEST(Parser, RefusesWhatIsNotAProgram) {
  using namespace std::string_literals;
  EXPECT_THAT(refusal_of(""), HasSubstr("empty"));
  EXPECT_THAT(refusal_of("\uFEFF# Nothing."), HasSubstr("expected `def`"));
  EXPECT_THAT(refusal_of("\177ELF\2\1\1\0"s), HasSubstr("binary"));
  for (const std::string& text : {"\xFF\xFE"
                                  "d\0e\0"s,
                                  "d\0e\0f\0"s, "\0d\0e\0f"s})
    EXPECT_THAT(refusal_of(text), HasSubstr("UTF-16"));
  EXPECT_THAT(refusal_of(with_value("1") + "\n" + with_value("2")),
              StartsWith("a.tc:2:5: error: `f` is already defined, at a.tc:1:5"));
}

TEST(Parser, RefusesEveryProgramThatIsCutShort) {
  const std::string text =
      "def f<T>(T(..., 2) X, int k) -> (T(X...) O, P) where k > 0 { O(...) +=! k ? X(..., j) : -1.5 where j "
      "in 0:X.1 }";
  ASSERT_EQ(refusal_of(text), "no error");
  for (size_t length = 0; length < text.size(); ++length)
    EXPECT_THAT(refusal_of(text.substr(0, length)), StartsWith("a.tc:1:"));
}

TEST(Parser, TakesNestingUpToItsLimit) {
  using Wrapper = std::pair<std::string, std::string>;
  for (const Wrapper& wrapper : {Wrapper{"(", ")"}, {"-", ""}, {"!", ""}, {"exp(", ")"}, {"1 ? ", " : 0"}}) {
    const auto nested = [&](int depth) {
      std::string before;
      std::string after;
      for (int level = 0; level < depth; ++level) before += wrapper.first, after += wrapper.second;
      return refusal_of(with_value(before + "1" + after));
    };
    EXPECT_EQ(nested(200), "no error") << wrapper.first;
    for (const int depth : {201, 100'000})
      EXPECT_THAT(nested(depth), HasSubstr("limit of 200")) << wrapper.first;
  }
}

TEST(Parser, TakesASourceUpToItsLimit) {
  std::string text = with_value("1");
  text.resize(size_t{1} << 20, ' ');
  EXPECT_EQ(refusal_of(text), "no error");
  EXPECT_THAT(refusal_of(text + " "), HasSubstr("limit of 1 MiB"));
}

}  // namespace
}  // namespace tc::parser
