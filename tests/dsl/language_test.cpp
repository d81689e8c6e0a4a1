// The rules of docs/language.md, on the interpreter.
#include <fmt/core.h>
#include <gmock/gmock.h>

#include <array>
#include <functional>

#include "dsl/text.h"
#include "tests/support/example.h"

namespace tc {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::StartsWith;

/// The outputs' types, shapes and values, or the error.
std::string outcome_of_call(const std::string& source, const std::vector<test::Input>& inputs) try {
  return dsl::join(test::run(Device::reference(), {source, inputs}), "; ", [](const Tensor& output) {
    const auto show = [](double value) { return fmt::format("{}", value); };
    return describe(output.type(), output.shape()) + " " + dsl::join(test::values_of(output), " ", show);
  });
} catch (const ProgramError& error) {
  return error.what();
} catch (const ArgumentError& error) {
  return error.what();
}

/// `body` is line 2 of a definition with X = (1 2 4), A = (1 2 3; 4 5 6), K = (2 0 2) and two = 2.
std::string outcome_of(const std::string& body, const std::string& outputs = "O",
                       const std::string& more = "") {
  return outcome_of_call(
      fmt::format("{} def f(float(N) X, float(R,N) A, int(N) K, int two) -> ({}) {{\n{}\n}}", more, outputs,
                  body),
      {Tensor::from<float>({1, 2, 4}, {3}), Tensor::from<float>({1, 2, 3, 4, 5, 6}, {2, 3}),
       Tensor::from<int32_t>({2, 0, 2}, {3}), 2});
}

struct Case {
  std::string body;
  std::string expected;
  std::string outputs = "O";
  std::string more = {};  ///< Definitions, on one line.
};

void expect_outputs(const std::vector<Case>& cases) {
  for (const Case& one : cases)
    EXPECT_EQ(outcome_of(one.body, one.outputs, one.more), one.expected) << one.body;
}

/// An `@` in the body stands just before the place that the error must mark.
void expect_errors(std::vector<Case> cases) {
  for (Case& one : cases) {
    const size_t column = one.body.find('@');
    const std::string place =
        column == std::string::npos ? "<source>:1:" : fmt::format("<source>:2:{}: error: ", column + 1);
    std::erase(one.body, '@');
    EXPECT_THAT(outcome_of(one.body, one.outputs, one.more),
                AllOf(StartsWith(place), HasSubstr(one.expected), HasSubstr("\nhelp: ")))
        << one.body;
  }
}

TEST(Types, PromoteToTheNarrowestThatHoldsBoth) {
  const std::vector<std::array<std::string, 3>> rules{
      {"bool", "bool", "int32"},     {"bool", "uint8", "uint8"},    {"int8", "uint8", "int16"},
      {"int16", "uint8", "int16"},   {"int8", "uint16", "int32"},   {"int32", "uint32", "int64"},
      {"int8", "uint64", "int64"},   {"uint8", "uint32", "uint32"}, {"int64", "half", "half"},
      {"half", "bfloat16", "float"}, {"half", "float", "float"},    {"float", "double", "double"}};
  for (const auto& [a, b, sum] : rules) {
    EXPECT_EQ(outcome_of(fmt::format("O = {0}(1) + {1}(1)  P = {1}(1) + {0}(1)", a, b), "O, P"),
              fmt::format("{0}() 2; {0}() 2", sum));
  }
}

TEST(Types, OfLiteralsSizesAndIndicesYieldToTheOtherOperand) {
  expect_outputs({
      {"O = N / 2", "int32() 1"},
      {"O = 0.1", "float() 0.10000000149011612"},
      {"O = double(1) / sqrt(100)", "double() 0.1"},
      {"O = uint8(200) + N * 20", "uint8() 4"},
      {"O = int8(3) * 0.5", "float() 1.5"},
      {"O = 3000000000 / 1000000000", "int32() 3"},
      {"O(i) = half(1) * i where i in 0:2", "half(2) 0 1"},
  });
}

TEST(Types, UnderThirtyTwoBitsNarrowOnlyInACastOrAnOutput) {
  expect_outputs({
      {"T = uint8(200) + uint8(200)  O = T / 2  P = uint8(T) / 2", "uint8() 200; uint8() 72", "O, P"},
      {"T = half(512) * half(512)  O = T / 1024  P = T", "half() 256; half() inf", "O, P"},
      {"O +=! uint8(200) where i in 0:2", "int32() 400"},
      {"O max=! int8(1) where i in 0:0", "int8() -128"},
  });
}

TEST(Types, OfATensorCoverAllItsWritesUnlessDeclared) {
  expect_outputs({
      {"T(0) = 1  O = T(0) / 2  T(0) = double(1)", "double() 0.5"},
      {"O(i) = X(i) * 100 - 150", "uint8(3) 0 50 250", "uint8 O"},
  });
}

TEST(Arithmetic, OnIntegersRoundsDownWrapsAndNeverTraps) {
  expect_outputs({
      {"O(i) = -7 / K(i)  P(i) = 7 % -K(i)", "int32(3) -4 0 -4; int32(3) -1 0 -1", "O, P"},
      {"O = 2147483647 + two", "int32() -2147483647"},
      {"O = X(K(0) * 2147483648 / 2147483648)", "float() 4"},
      {"O = int(NAN)  P = int(-1e30)  Q = int(-2.9)", "int32() 0; int32() -2147483648; int32() -2",
       "O, P, Q"},
      {"O = max(NAN, X(0))  P = abs(-two)  Q = sqrt(two + 2)", "float() 1; int32() 2; float() 2", "O, P, Q"},
  });
}

TEST(Statements, ReduceRestartAndContinue) {
  expect_outputs({
      {"O(r) +=! A(r,n) * X(n)", "float(2) 17 38"},
      {"O(n) *= A(r,n)", "float(3) 4 10 18"},
      {"O(n) = X(n)  O(n) max= A(r,n) - 2", "float(3) 2 3 4"},
      {"O(n) = X(n)  O(r) min=! A(r,n)", "float(3) 1 4 4"},
      {"O(n) = X(n)  O(n) = O(n) * O(n)", "float(3) 1 4 16"},
      {"O(i,j) = 7  O(r,n) += A(r,n)", "float(2,3) 8 9 10 11 12 13"},
      {"O(n) = b where b = a * a, a = X(n) + 1", "float(3) 4 9 25"},
  });
}

TEST(Statements, WriteThroughAffineAndComputedSubscripts) {
  expect_outputs({
      {"O(n) = X(n)  O(N + r) = A(r,0)", "float(5) 1 2 4 1 4"},
      {"O(2*n + 1) = X(n)", "float(6) 0 1 0 2 0 4"},
      {"O(r*N + n) = A(r,n)", "float(6) 1 2 3 4 5 6"},
      {"O(K(n)) +=! X(n)", "float(4) 2 0 5 0", "float(N + 1) O"},
      {"O(n) = X(K(n))", "float(3) 4 1 4"},
      {"O(n) = K(n) == 0 ? X(K(n) + 2) : 0", "float(3) 0 4 0"},
  });
  EXPECT_THAT(outcome_of("O(n) = X(K(n) + 1)"),
              AllOf(StartsWith("<source>:2:1: "), HasSubstr("3 is out of range for X")));
}

TEST(Recurrences, RunInTheDirectionThatTheyNeed) {
  expect_outputs({
      {"O(n) = X(n) + pad(O(n-1), 0)", "float(3) 1 3 7"},
      {"O(n) = X(n) + pad(O(n+1), 0)", "float(3) 7 6 4"},
      {"O(r,n) = A(r,n) + max(pad(O(r-1,n), 0), pad(O(r,n-1), 0))", "float(2,3) 1 3 6 5 10 16"},
      {"O(r,n) = A(r,n) + (r + 1 < two ? pad(O(r,n-1), 0) : pad(O(r,n+1), 0))", "float(2,3) 1 3 6 15 11 6"},
  });
}

TEST(Calls, BindNamesToNewTensors) {
  const std::string steps =
      "def steps<T>(T(N) X, int gap) -> (O, Sum) { O(i) = X(i + gap) - X(i)  Sum +=! O(i) }";
  expect_outputs({
      {"O, S = steps(X, 1)  O, P = steps(O, two - 1)", "float(1) 1; float() 1", "O, P", steps},
      {"O, P = steps(K, N - 2)", "int32(2) -2 2; int32() 0", "O, P", steps},
      {"O = exp(X)  P = exp(0)", "float(3) 2 3 5; float() 1", "O, P",
       "def exp(float(N) X) -> (O) { O(i) = X(i) + exp(0) }"},
      {"O = square(X)", "int32() 3", "O", "def square(float(N) X) -> (O) { O = N }"},
  });
}

TEST(Ranges, AreInferredInRounds) {
  expect_outputs({
      {"O(i) +=! X(i + r) * A(r,0)", "float(2) 9 18"},
      {"O(i) = X(i - 1)", "float(4) 0 1 2 4"},
      {"O(i) = X(i / two)", "float(6) 1 1 2 2 4 4"},
      {"O(i) = X(i % 5)", "float(3) 1 2 4"},
      {"O(i) +=! X(j) where i in 0:N, j in 0:i+1", "float(3) 1 3 7"},
      {"O(i) = i < N ? X(i) : A(i - N, 0)", "float(5) 1 2 4 1 4"},
      {"O(i) = i * i < 3 ? X(i + 1) : 0 where i in 0:4", "float(4) 2 4 0 0"},
      {"O(i) = i where exists X(i + 1)", "int32(2) 0 1"},
      {"O(i) = i", "float(2) 0 1", "float(R) O"},
      {"O(i) +=! pad(X(i + w), 9) where i in 0:N, w in -1:1", "float(3) 10 3 6"},
      {"O(r,i) = A(r, i + 5)", "float(2,0) "},
  });
}

TEST(Ellipsis, BroadcastsFromTheLastDimension) {
  expect_outputs({
      {"O(...) = A(...) * X(...) + two(...)", "float(2,3) 3 6 14 6 12 26"},
      {"C(r,0) = A(r,0)  O(...) = C(...) * X(...)", "float(2,3) 1 2 4 4 8 16"},
      {"O(...) +=! A(..., n)  P(...) max=! A(r, ...)  Q +=! A(...)",
       "float(2) 6 15; float(3) 4 5 6; float() 21", "O, P, Q"},
      {"O(n, ...) = A(..., n)", "float(3,2) 1 4 2 5 3 6"},
      {"O(...) = X(...)", "float(2,3) 1 2 4 1 2 4", "float(A...) O"},
      {"O(...) +=! A(...)", "float(2,1) 6 15", "float(R,1) O"},
      {"O(...) = X(...)  O(...) += A(...)", "float(3) 6 9 13"},
      {"O(r, ...) = A(r, ...) + pad(O(r-1, ...), X(...))", "float(2,3) 2 4 7 6 9 13"},
      {"E(i,0) = X(i + 3)  O(...) = E(...) + X(...)", "float(0,3) "},
      {"O = last(A)  P = last(X)", "float(2) 3 6; float() 4", "O, P",
       "def last<T>(T(..., N) X) -> (T(X...) O) { O(...) = X(..., N-1) }"},
  });
}

TEST(Ellipsis, InAParameterTakesANumber) {
  const std::string source = "def f<T>(T(...) A, T(...) B) -> (O) { O(...) = A(...) - B(...) }";
  EXPECT_EQ(outcome_of_call(source, {0.1, Tensor::from<double>({0, 0.1}, {2})}), "double(2) 0.1 0");
  EXPECT_EQ(outcome_of_call(source, {5, 3}), "int32() 2");
  EXPECT_THAT(outcome_of_call("def f(float(..., 2) Z) -> (O) { O +=! Z(...) }", {test::Input{2, 3}}),
              HasSubstr("is declared `float(..., 2) Z`"));
}

TEST(Formulas, AreCalledInsideExpressions) {
  const std::string mix = "def mix<T>(T a, T b) -> (y) { d = square(b)  y = a + d  y = y / 2 }";
  expect_outputs({
      {"O(n) = mix(X(n), 2)  P(n) = mix(K(n), 1)", "float(3) 2.5 3 4; int32(3) 1 0 1", "O, P", mix},
      {"O = mix(X(0), mix(X(1), 0))  P = mix(c, 1) where c = 3", "float() 1; int32() 2", "O, P", mix},
      {"O(n) = X(clip(n - 1, 0, N - 1)) where n in 0:5", "float(5) 1 1 2 4 4"},
      {"O(n) = relu(X(n) - pad(O(n-1), 3))", "float(3) 0 2 2"},
      {"O = square(half(512)) / 1024", "half() 256"},
      {"O = double(1) * relu(0.1)  P = 1 * relu(0.5)  Q = half(1) * square(N)",
       "double() 0.1; float() 0.5; half() 9", "O, P, Q"},
      {"O = 1 * cast_like(0.5, double(0))  P = X(0) * wide(1)", "double() 0.5; double() 1", "O, P",
       "def wide<T>(T a) -> (b) { b = double(a) }"},
      {"O = X(square(two * 65536) / 8589934592)", "float() 4"},
  });
}

TEST(Conditions, RefuseArgumentsAndShowTheirValues) {
  const std::string source = "def f(float(N) X, int k) -> (O) where k > 0, N % k == 0 { O = N / k }";
  EXPECT_EQ(outcome_of_call(source, {test::Input{6}, 3}), "int32() 2");
  EXPECT_THAT(outcome_of_call(source, {test::Input{6}, 4}),
              AllOf(StartsWith("<source>:1:46: error: `f` needs `N % k == 0`"), HasSubstr("N = 6, k = 4")));
  EXPECT_THAT(outcome_of("O = slice_last(X, 0, 1, 0)"),
              AllOf(HasSubstr("`step != 0`"), HasSubstr("<source>:2:5: note: in this call")));
}

TEST(Errors, SuggestTheNearestName) {
  expect_errors({
      {"Total +=! X(n)  O = @Totla", "did you mean `Total`?"},
      {"O(n) = @sqtr(X(n))", "did you mean `sqrt`?"},
      {"O(n) = @x(n)", "did you mean `X`?"},
      {"O(n) = X(n) * @tow", "did you mean `two`?"},
      {"O(line) = A(line,0) + X(@lnie)", "did you mean `line`?"},
      {"O = @myrtel5(X, X)", "did you mean `myrtle5`?"},
      {"O, P = @cosine(X)", "did you mean `cosines`?"},
      {"Reslut = 1", "did you mean `Reslut`?", "Result"},
      {"O = 1", "did you mean `double`?", "doubel O"},
  });
}

TEST(Errors, InNamesAndTypesAreMarked) {
  expect_errors({
      {"O(r) = A(r,@n)", "help: sum over it with `+=!`"},
      {"O = @sum(X(n))", "`+=!`"},
      {"O(r) = @A(r)", "has rank 2, but is given 1 subscript"},
      {"O = @A.2", "no extent"},
      {"O(n) = X(@n / 2.0)", "must be an integer"},
      {"O = @max(1, 2, 3)", "takes 2 arguments"},
      {"O(n) = pad(@X(n) + 1, 0)", "must be a read"},
      {"O = 1  @X(n) = 1", "inputs are never written"},
      {"O = @T  T = 1", "read before it is written"},
      {"O(n) = X(n)  O(n) +=! @O(n)", "drop the `!`"},
      {"O = a where @a = b, b = a", "circle"},
      {"O = a where a = 1, @a = 2", "twice"},
      {"O +=! 1 where @N in 0:2", "already the name"},
      {"O(n) +=! 1 where j in 0:@X(n)", "integer"},
      {"O = 1 + @...", "is not a value"},
      {"O = 1", "already the name of a parameter", "O, K"},
      {"O(i) = 1", "does not name a parameter", "float(O...) O"},
      {"O = 1", "nothing settles it", "O", "def g<T>(float a) -> (b) { b = T(a) }"},
      {"O = 1", "only parameters", "O", "def g(int a) -> (int(a) B) where B.0 > 1 { B(i) = i }"},
  });
}

TEST(Errors, InCallsAreMarked) {
  const std::string same = "def same(float(N) P, float(N) Q, int k) -> (O) { O(i) = P(i) + Q(i) }";
  expect_errors({
      {"O = @same(X, X)", "takes 3 arguments", "O", same},
      {"@O, P = same(X, X, 1)", "has 1 output", "O", same},
      {"O = same(X, @A, 1)", "has rank 2", "O", same},
      {"O = same(X, @K, 1)", "`Q` is int32(3)", "O", same},
      {"Y(i) = X(i + 1)  O = same(X, @Y, 1)", "is 3 in `P`, a float(3), but 2 in `Q`", "O", same},
      {"O = same(X, X, @0.5)", "not an integer", "O", same},
      {"O(i) = @same(X(i), X(i), 1)", "inside an expression", "O", same},
      {"O = 1 + @g(2)", "holds a tensor", "O", "def g(int n) -> (O) { O(i) = i where i in 0:n }"},
      {"O = 1", "g -> h -> g", "O", "def g(int a) -> (b) { b = 1 + h(a) } def h(int a) -> (b) { b = g(a) }"},
  });
}

TEST(Errors, InRangesAndShapesAreMarked) {
  expect_errors({
      {"O(@i) = 1", "`where i in 0:N`"},
      {"O(i,j) = X(i) * X(j) * @A(0, i + j)",
       "reaches from 0 to 4 (for i in 0:3, j in 0:3), but the extent there is 3"},
      {"O(i) +=! @X(i + w - 1) * K(w) where i in 0:N", "pad"},
      {"@O(i) = 1 where i in -1:2", "a tensor starts at 0"},
      {"@O(i / 2) = X(i)", "twice"},
      {"@O(K(n)) = X(n)", "needs a declared shape"},
      {"T(n) = X(n)  O +=! T(n)  @T(N) = 1", "after it was read"},
      {"@O(n) = X(n) + pad(O(n-1), 0) + pad(O(n+1), 0)", "circle"},
      {"O(n) = X(n)  @O(n) = O(n-1) where n in 1:N", "second name"},
      {"O(...) = X(...) + @A(..., 0)", "has the extent 2 where `X(...)` has 3"},
      {"O +=! 1 where @i in 0:9223372036854775807 + N", "overflows"},
      {"@O(i,j) = 1 where i in 0:2000000000, j in 0:2000000000", "2^60"},
      {"O(i) = 1", "negative extent -1", "float(R - N) O"},
  });
}

TEST(Quotients, OfIntegersMayNotBecomeFloatingUnseen) {
  const std::string rounded = "is rounded down";
  const std::string scale = "def scale(float(N) X, float gain) -> (O) { O(i) = gain * X(i) }";
  expect_errors({
      {"O(i) = X(i) * (@1 / N)", "write `float(1 / N)`"},
      {"O(i) = @2 / 3 * X(i)", "`2 / 3` divides integers"},
      {"O(i) = X(i) * (1 - @R / X.0)", rounded},
      {"O(i) = pow(10000, @-i / N) where i in 0:N", rounded},
      {"O(i) = X(i) * (@i * i / 2)", rounded},
      {"O(i) = X(i) * (@N / (i + 1))", rounded},
      {"O(i) = X(i) < @1 / 2", rounded},
      {"O(i) = X(i) * (i > 0 ? @1 / N : 1)", rounded},
      {"O(i) = X(i) * s where s = @1 / N", rounded},
      {"S = @1 / N  O(i) = X(i) * S", rounded},
      {"O(i) = pad(X(i + 1), @1 / 2) where i in 0:N", rounded},
      {"O = ceil(@N / 2)", rounded},
      {"O(i) = X(i) * square(@1 / N)", rounded},
      {"O(i) = X(int(0.5 * (@i / 2))) where i in 0:N", rounded},
      {"O(i) = @i / N", rounded, "float(N) O"},
      {"O = scale(X, @1 / N)", rounded, "O", scale},
      {"O(i) = third(X(i))", rounded, "O", "def third<T>(T x) -> (y) { y = x * (1 / 3) }"},
  });
}

TEST(Quotients, StayLegalWhereExactOrCastOrIntegers) {
  expect_outputs({
      {"O(i) = X(i) * (R / 2) + 6 / N", "float(3) 3 4 6"},
      {"O(i) = X(i) * (1.0 / 2) + float(i / 2) + floor(N / 2)", "float(3) 1.5 2 4"},
      {"O(i) = X(i) * int(N / 2 + 1)", "float(3) 2 4 8"},
      {"O(i) = X(i) * ((4 * i + 2) / 2) + (i - i % 2) / 2", "float(3) 1 6 21"},
      {"O +=! 0.0 * (i * (i + 1) / 2) where i in 0:100000", "float() 0"},
      {"O(i) = i % 2 == 0 ? X(i) * (i / 2) : 9", "float(4) 0 9 4 9"},
      {"O = N % 2 == 0 ? 1.0 * (N / 2) : 1.0 * ((N - 1) / 2)", "float() 1"},
      {"O(i) = X(i / 2) * (i / 2 % 2) + (i < N / 2) where i in 0:N", "float(3) 1 0 2"},
      {"O(i) = X(i) * (K(i) / 4 + 3 / two)", "float(3) 1 2 4"},
      {"H = N / 2  O = X(H) + float(H)", "float() 3"},
  });
}

TEST(Outputs, NeedAWriteOrABufferBeforeTheyAreRead) {
  const std::string unwritten = "the output `O` is read before it is written";
  expect_errors({
      {"P(n) = pad(@O(n-1), 0) + X(n)  O(n) = P(n)", unwritten},
      {"O(n) = @O(n) * 2 + X(n)", unwritten},
      {"O(n) += @O(n) * X(n)", unwritten},
      {"P = @relu(O)  O(n) = P(n)", unwritten, "float(N) O"},
      {"P = g(X)  O = P(0)", unwritten, "O", "def g(float(N) X) -> (O) { O(i) = O(i) * X(i) }"},
  });
  expect_outputs({
      {"O(n) += X(n)", "float(3) 1 2 4"},
      {"O(n) = 1 + O(n) - X(n)", "float(3) 0 -1 -3"},
      {"O(n) = X(n) + O(n-1) where n in 1:N", "float(3) 0 2 6"},
      {"P(n) = n + O.0 where exists O(n)  O(n) = P(n)", "float(2) 2 3", "float(R) O"},
  });
}

std::string repeated(int count, const std::function<std::string(int)>& part) {
  std::string text;
  for (int k = 0; k < count; ++k) text += part(k);
  return text;
}

/// Definitions g0 to g`depth` of a number, in which `body` calls the next as `{0}`.
std::string chain_of_calls(int depth, const std::string& body) {
  return repeated(depth,
                  [&](int k) {
                    return fmt::format("def g{}(int a) -> (b) {{ {} }} ", k,
                                       fmt::format(fmt::runtime(body), fmt::format("g{}", k + 1)));
                  }) +
         fmt::format("def g{}(int a) -> (b) {{ b = a + 1 }}", depth);
}

TEST(Limits, AllowAllUpToThem) {
  const std::string ones = repeated(15, [](int) { return ",1"; });
  EXPECT_EQ(outcome_of("O(0" + repeated(15, [](int) { return ",0"; }) + ") = 5"), "int32(1" + ones + ") 5");
  EXPECT_EQ(outcome_of("O = g0(1)", "O", chain_of_calls(63, "b = {0}(a)")), "int32() 2");
  EXPECT_EQ(outcome_of("O = 0" + repeated(9'999, [](int) { return " O += 1"; })), "int32() 9999");
  EXPECT_EQ(outcome_of("O = 0" + repeated(10'000, [](int) { return "+two-1"; })), "int32() 10000");
}

TEST(Limits, AreNamedOncePassed) {
  const auto clause = [](int k) { return fmt::format(", a{} = -a{}", k + 1, k); };
  const std::string deep = repeated(150, [](int) { return "1+("; }) + "{0}(a)" + std::string(150, ')');
  const std::vector<Case> cases{
      {"O(0" + repeated(16, [](int) { return ",0"; }) + ") = 5", "limit of 16"},
      {"O = g0(1)", "limit of 64", "O", chain_of_calls(64, "b = {0}(a)")},
      {"O = g0(1)", "limit of 64", "O", chain_of_calls(64, "b = 1 + {0}(a)")},
      {"O = 0" + repeated(10'000, [](int) { return " O += 1"; }), "limit of 10000 statements"},
      {"O = g0(1)", "limit of 10000 statements", "O", chain_of_calls(40, "c = {0}(a)  b = {0}(c)")},
      {"O = g0(1)", "limit of 1000000 operations", "O", chain_of_calls(40, "b = {0}(a) + {0}(a)")},
      {"O = g0(1)", "limit of 2000", "O", chain_of_calls(60, "b = " + deep)},
      {"O = a3000 where a0 = two" + repeated(3000, clause), "limit of 2000"},
      {"O +=! 0" + repeated(129, [](int k) { return fmt::format("+X(i{})", k); }), "limit of 128 indices"},
  };
  for (const Case& one : cases)
    EXPECT_THAT(outcome_of(one.body, one.outputs, one.more), HasSubstr(one.expected));
}

}  // namespace
}  // namespace tc
