#include <fmt/core.h>
#include <gmock/gmock.h>

#include <cmath>
#include <functional>

#include "tests/support/programs.h"

// Programs that are accurate as written, and that a rewrite could spoil.
namespace tc::test {
namespace {

using testing::Each;
using testing::ElementsAreArray;

TC_DEVICE_SUITE(OneValue);
TC_DEVICE_SUITE(ExactRounding);
TC_DEVICE_SUITE(IndexArithmetic);
TC_DEVICE_SUITE(RegroupedProducts);
TC_DEVICE_SUITE(Transforms);
TC_DEVICE_SUITE(Scans);

template <class T = float>
Tensor tabulated(const Shape& shape, const std::function<double(int64_t)>& value_at) {
  std::vector<T> values(dsl::element_count(shape));
  for (int64_t k = 0; k < std::ssize(values); ++k) values[k] = static_cast<T>(value_at(k));
  return Tensor::from(values, shape);
}

template <class T = float>
Tensor full(const Shape& shape, double value) {
  return tabulated<T>(shape, [=](int64_t) { return value; });
}

std::vector<double> result(Device device, const Example& example) {
  return values_of(run(device, example).front());
}

auto is_near(double value, double share) { return testing::DoubleNear(value, std::abs(value) * share); }

TEST_P(OneValue, TheLargestScaledValueIsItsOwnMaximum) {
  for (const std::string body :
       {"S(b,i) = X(b,i) * a  T(b) max=! S(b,i)  O(b) max=! S(b,i) - T(b)",
        "S(b,i) = X(b,i) * a  O(b) max=! abs(S(b,i) - S(b,i))",
        "S(b,i) = X(b,i) * a  M(b,i) max=! S(b,i)  O(b) max=! abs(S(b,i) - M(b,i))",
        "T(b) max=! X(b,i)  O(b) max=! a * X(b,i) - a * T(b)",
        ("S(b,i) +=! X(b,d) * Y(d,i) where d in 0:4  T(b) max=! S(b,i)  I(b) max=! S(b,i) == T(b) ? i : 0  "
         "O(b) = S(b,I(b)) - T(b)"),
        "T(b) max=! X(b,i) * a  O(b) max=! a * X(b,i) - T(b)",
        "S(b,i) = X(b,i) * a + X(b,i) / 3  T(b) max=! S(b,i)  O(b) max=! -T(b) + S(b,i)",
        "S(b,i) = (i > 0 ? Y(b,i) * a : 0) + X(b,i)  R(b) +=! i == 7 ? S(b,i) : 0  O(b) = S(b,7) - R(b)",
        "S(b,i) = exp(X(b,i) * 1e-9) * a  T(b) max=! S(b,i)  O(b) max=! S(b,i) - T(b)",
        "S(b,i) +=! X(b,i+k) * X(b,i) where k in 0:12  T(b) max=! S(b,i)  O(b) max=! S(b,i) - T(b)",
        "O(b) max=! abs(s - max(s, X(b,i) * 0)) where s = X(b,i) * a"}) {
    const Tensor x = random_between(1e9, 1e10, Type::float32, {40, 300});
    const auto source = fmt::format("def f(float(B,N) X, float(B,N) Y, float a) -> (O) {{ {} }}", body);
    EXPECT_THAT(result(GetParam(), {source, {x, x, 0.3}}), Each(0)) << body;
  }
}

TEST_P(OneValue, AScaledValueCancelsAMaximumThatAnEarlierPassSaved) {
  const Example example{
      "def f(float(N) X, float(1) Top, float a) -> (O) { S(i) = X(i) * a  O(i) = exp(S(i) - Top(0)) }",
      {full({5}, 1e30), full({1}, 1e30F * 0.1F), 0.1}};
  EXPECT_THAT(result(GetParam(), example), Each(1));
}

TEST_P(OneValue, AFunctionOfIndicesIsTheSameAtAConstantSubscript) {
  const Example example{R"(def f(float(N) X) -> (O) {
    T(i) = exp(float(i) * 0.37) + X(i) / float(i + 1)
    O(i) = T(i) - T(77) })",
                        {{100}}};
  EXPECT_EQ(result(GetParam(), example)[77], 0);
}

TEST_P(OneValue, AProductWithOneUseFusesOnEveryDevice) {
  const Example example{"def f(float(N) X) -> (O) { O(i) = X(i) * X(i) - 1 }", {full({5}, 1 + 0x1p-13)}};
  EXPECT_THAT(result(GetParam(), example), Each(0x1p-12 + 0x1p-26));
}

TEST_P(ExactRounding, QuotientsAndRootsThatAreWholeComeOutWhole) {
  const auto count = [](int64_t k) { return static_cast<double>(k + 1); };
  std::vector<double> counts;
  for (int64_t k = 0; k < 250; ++k) counts.push_back(count(k));
  for (const std::string value :
       {"floor(X(i) * 41 / 41)", "ceil(X(i) * 49 / 49)", "X(i) * X(i) / X(i)",
        "int32(min(X(i) / X(i) * X(i), 999))", "X(i) / X(i) == 1 ? X(i) : 0",
        "X(i) + 1e9 * (X(i) / X(i) - 1)", "floor(sqrt(X(i) * X(i)))", "X(i) + acos(X(i) / sqrt(X(i) * X(i)))",
        "floor(cbrt(X(i) * X(i) * X(i)))", "X(i) + 1e9 * sqrt(1 - X(i) / X(i) * 1 * X(i) / X(i))",
        "X(i) + 1e9 * ((X(i) * 7 / 7) % 1)", "trunc(Q(i))",
        "X(i) + 1e9 * sqrt(min(max(X(i) / X(i), 0), 10) - 1)", "max(Q(i), 0)"}) {
    const auto source = fmt::format("def f<T>(T(N) X) -> (O) {{ Q(i) = X(i) * 47 / 47  O(i) = {} }}", value);
    for (const Tensor& x : {tabulated({250}, count), tabulated<double>({250}, count)})
      EXPECT_THAT(result(GetParam(), {source, {x}}), ElementsAreArray(counts)) << value;
  }
}

TEST_P(ExactRounding, TheMeanOfAConstantRowIsItsValue) {
  const Example example{"def f(float(B,N) X) -> (O) { M(b) +=! X(b,i) / N  O(b,i) = X(b,i) - M(b) }",
                        {full({3, 41}, 41984)}};
  EXPECT_THAT(result(GetParam(), example), Each(0));
}

TEST_P(ExactRounding, AMeanThatIsRoundedKeepsItsExactTerms) {
  const Example example{"def f(float(B,N) X) -> (O) { M(b) +=! X(b,i) / N  O(b) = floor(M(b)) }",
                        {full({3, 1001}, 17017)}};
  EXPECT_THAT(result(GetParam(), example), Each(17017));
}

TEST_P(ExactRounding, AMeanOfHugeValuesStaysFinite) {
  const Example example{"def f(float(B,N) X) -> (O) { M(b) +=! X(b,i) / N  O(b,i) = X(b,i) - M(b) }",
                        {full({3, 96}, 0x1.8p127)}};
  EXPECT_THAT(result(GetParam(), example), Each(0));
}

TEST_P(ExactRounding, ARecurrenceHandsItsNeedBackToItself) {
  const Example example{R"(def f(float(N) X) -> (O) {
    S(i) = pad(S(i-1), 1) * X(i) / X(i) * 2 - 1
    O(i) = floor(S(i)) })",
                        {tabulated({200}, [](int64_t k) { return k + 3; })}};
  EXPECT_THAT(result(GetParam(), example), Each(1));
}

TEST_P(IndexArithmetic, KeepsTheAccuracyOfDouble) {
  const std::vector<std::pair<std::string, double>> formulas = {
      {"exp(-0.01*(i-j)*(i-j))", 3e-7},  {"exp(0.7*(i-j)) / 1e9", 3e-7},    {"i / (N - 1.0)", 0},
      {"(i - 3.5) * 0.1 / (j + 1)", 0},  {"sqrt(0.3*i + 0.1*j*j)", 0},      {"1 - i / (N - 1.0)", 0},
      {"abs(0.1*(i-j)) + 1e-3", 0},      {"1e-30*i*1e-30*j*1e40 + 0.0", 0}, {"1.0 / (i - j)", 0},
      {"exp2(-8.0*(i+1)/N) * (i-j)", 0}, {"j * pow(10000.0, -1.0*i/N)", 0}};
  for (const auto& [formula, tolerance] : formulas) {
    const Example example{fmt::format("def f(float(N,N) X) -> (O) {{ O(i,j) = X(i,j) * ({}) }}", formula),
                          {full({90, 90}, 1)}};
    EXPECT_TRUE(
        is_close(run(GetParam(), example).front(), run(Device::reference(), example).front(), tolerance))
        << formula;
  }
}

TC_DEVICE_SUITE(LongSums);

/// In one level, the error is 2e-3.
TEST_P(LongSums, KeepTheirDigitsInOneThread) {
  constexpr int64_t kTerms = 300'001;
  const Tensor x = tabulated({kTerms}, [](int64_t k) { return k == 0 ? 0 : -2.3; });
  const double sum = 1 + (kTerms - 1) * std::exp(double{-2.3F});
  using Knobs = std::vector<std::pair<std::string, int64_t>>;
  const Knobs direct{{".tiled", 0}, {".team", 1}, {".splits", 1}};
  const std::string plain = "O(i) +=! exp(X(j) * Y(i))";
  for (const auto& [body, knobs] : std::vector<std::pair<std::string, Knobs>>{
           {plain, direct},
           {plain, {{".tiled", 1}, {".slices", 1}, {".pieces", 1}}},
           {"M(i) max=! X(j) * Y(i)  O(i) +=! exp(X(j) * Y(i) - M(i))", direct}}) {
    Example example{"def f(float(N) X, float(R) Y) -> (O) {" + body + "}", {x, full({32}, 1)}};
    for (const auto& [knob, value] : knobs) {
      for (const plan::Decision& decision : plan_of(example).decisions) {
        if (decision.name.ends_with(knob)) example.options[decision.name] = value;
      }
    }
    ASSERT_THAT(plan_of(example).steps, testing::SizeIs(1)) << body;
    EXPECT_THAT(result(GetParam(), example), Each(is_near(sum, 2e-5))) << body;
  }
}

TEST_P(RegroupedProducts, AScaleInsideASumKeepsItFinite) {
  const Tensor large = full({64, 256}, 1e19);
  const Example example{"def f(float(M,K) A, float(N,K) B) -> (O) { O(m,n) +=! A(m,k) * B(n,k) / K }",
                        {large, large}};
  for (const Example& route : {with("tiled", example), with("cublas", example)})
    EXPECT_THAT(result(GetParam(), route), Each(is_near(1e38, 1e-5)));
}

TEST_P(RegroupedProducts, FactorsThatMeetAnewNeitherOverflowNorUnderflow) {
  const std::string source =
      "def f(float(M,K) A, float(N,K) B, float(K) W) -> (O) { O(m,n) +=! A(m,k) * B(n,k) * W(k) }";
  for (const double size : {1e25, 1e-25}) {
    for (const double other : {1.0, -1.0}) {
      const Example example{
          source,
          {full({64, 64}, std::pow(size, other)), full({64, 64}, std::pow(size, -other)), full({64}, size)}};
      for (const Example& route : {with("tiled", example), with("cublas", example)})
        EXPECT_THAT(result(GetParam(), route), Each(is_near(64 * size, 1e-5)));
    }
  }
}

/// The sizes take the sum as written, the wide numbers with it, and those alone.
TEST_P(RegroupedProducts, StepsOfAChainNeitherOverflowNorUnderflow) {
  const std::string source = R"(def f<T>(T(N,N) A, T(N,N) B, T(N,N) C, T(N) V) -> (O) {
    O(i) +=! A(i,j) * B(j,k) * C(k,l) * V(l) })";
  for (const int64_t n : {16, 64, 200}) {
    const double terms = std::pow(n, 3);
    for (const double sign : {1, -1}) {
      const auto chain = [&]<class T>(T size) {
        const double outer = std::pow(size, sign);
        const double inner = std::pow(size, -0.8 * sign);
        const Example example{
            source,
            {full<T>({n, n}, outer), full<T>({n, n}, 1), full<T>({n, n}, inner), full<T>({n}, inner)}};
        EXPECT_THAT(result(GetParam(), example), Each(is_near(terms * outer * inner * inner, 2e-3))) << n;
      };
      chain(1e30F);
      chain(1e250);
    }
  }
}

TEST_P(RegroupedProducts, ZerosStayZeros) {
  const Example example{
      "def f(float(N,N) A, float(N,N) B, float(N) V) -> (O) { O(i) +=! A(i,j) * B(j,k) * V(k) }",
      {{300, 300}, tabulated({300, 300}, [](int64_t k) { return k % 7 == 0 && k < 9000; }), {300}}};
  EXPECT_TRUE(matches_reference(GetParam(), example));
}

std::string walk_of(int steps, const std::string& op) {
  std::string term = "A(i0,i1)";
  for (int k = 1; k < steps; ++k) term += fmt::format(" * A(i{},i{})", k, k + 1);
  return fmt::format("def f(float(N,N) A) -> (O) {{ O(i0) {} {} }}", op, term);
}

TEST_P(RegroupedProducts, ManyOperandsArePairedGreedily) {
  for (const int steps : {11, 30})
    EXPECT_THAT(result(GetParam(), {walk_of(steps, "+=!"), {full({32, 32}, 1.0 / 32)}}),
                Each(is_near(1, 1e-5)));
}

TEST_P(RegroupedProducts, SignsDivisorsAndConditionsDoNotStopFactoring) {
  const std::string walk = walk_of(12, "+=!");
  const size_t start = walk.find("A(i0,i1)");
  const std::string term = walk.substr(start, walk.size() - start - 1);
  for (const auto& [value, expected] : std::vector<std::pair<std::string, double>>{
           {"-(" + term + ")", -1}, {term + "/ A(i0,i0)", 32}, {"i0 != i1 ? " + term + ": 0", 31.0 / 32}}) {
    EXPECT_THAT(result(GetParam(), {walk.substr(0, start) + value + "}", {full({32, 32}, 1.0 / 32)}}),
                Each(is_near(expected, 1e-5)));
  }
}

TEST(Interpreter, SumsAnEndlessProductOneIndexAtATime) {
  const Example example{walk_of(12, "+=!"),
                        {tabulated({32, 32}, [](int64_t k) { return k % 33 == 1 || k == 31 * 32 ? 2 : 0; })}};
  EXPECT_THAT(result(Device::reference(), example), Each(4096));
}

TEST(EndlessReductions, AreRefused) {
  EXPECT_THAT(
      [] {
        std::ignore = plan_of({walk_of(12, "max=!"), {{96, 96}}});
      },
      testing::ThrowsMessage<ArgumentError>(testing::HasSubstr("2^60")));
}

TEST_P(Transforms, QuietWindowsKeepTheirDigits) {
  const std::string source =
      "def f<T>(T(B,N) X, T(R) W) -> (O) { O(b,i) +=! pad(X(b,i-r), 0) * W(r) where i in 0:N }";
  const std::vector<std::function<double(int64_t)>> signals = {
      [](int64_t k) { return k % 700 == 5 ? 1e8 : 1e-3; },
      [](int64_t k) { return k % 700 < 200 ? 1e3 + static_cast<double>(k % 7) : 0; },
      [](int64_t k) { return std::exp(static_cast<double>(-k % 700) / 10); }};
  const Tensor filter = tabulated({65}, [](int64_t k) { return k % 3; });
  for (const auto& signal : signals) {
    const Example example{source, {tabulated({2, 700}, signal), filter}};
    for (const int64_t segment : {0, 2}) {
      EXPECT_TRUE(is_close(run(GetParam(), with("segment", with("cufft", example), segment)).front(),
                           run(Device::reference(), example).front(), 1e-4));
    }
  }
}

TEST(StrictMode, TakesNoTransformAndScansNoFloatingProduct) {
  for (Example example :
       {with("cufft", {"def f(float(N) X, float(R) W) -> (O) { O(i) +=! X(i+r) * W(r) }", {{900}, {65}}}),
        with("scan", {"def f(float(N) X) -> (S) { S(i) = pad(S(i-1), 1) * X(i) }", {{900}}})}) {
    example.is_strict = true;
    EXPECT_EQ(plan_of(example).steps.size(), 1);
  }
}

TEST_P(Scans, AFixedPointStaysPut) {
  const std::string loan = "def f(float(N) X, float rate) -> (S) { S(i) = pad(S(i-1), 1024) * rate - X(i) }";
  const std::string average =
      "def f(float(N) X, float rate) -> (S) { S(i) = s + rate * (X(i) - s) where s = pad(S(i-1), 1024) }";
  for (const Example& example : std::vector<Example>{{loan, {full({9001}, 64), 1.0625}},
                                                     {loan, {full({30001}, 0.5), 1 + 0x1p-11}},
                                                     {loan, {full({30001}, -0x1p-6), 1 - 0x1p-16}},
                                                     {average, {full({30001}, 1024), 1e-5}}}) {
    const Example scan = with("scan", example);
    const Example two_passes = with("relay", scan, 0);
    for (const Example& one :
         {with("chunks", two_passes, 1), with("chunks", two_passes, 8), with("relay", scan)})
      EXPECT_THAT(result(GetParam(), one), Each(is_near(1024, 2e-5)));
  }
}

TEST_P(Scans, WhatCancelsAsWrittenLeavesNothing) {
  const Tensor spikes =
      tabulated({4096}, [](int64_t k) { return k % 100 == 0 ? std::sin(k) * std::exp(k % 7) : 0; });
  for (const std::string before : {"pad(S(i-1), 0)", "One(i) * pad(S(i-1), 0)"}) {
    const auto source = fmt::format(
        "def f(float(N) X, float(N) One) -> (S) {{ S(i) = {} + X(i) - pad(X(i-50), 0) }}", before);
    const Example example{source, {spikes, full({4096}, 1)}};
    EXPECT_TRUE(is_close(run(GetParam(), with("scan", example)).front(),
                         run(Device::reference(), example).front(), 1e-6));
  }
}

TEST_P(Scans, ProductsAndSumsMayPassThroughExtremes) {
  for (const int64_t place : {3, 7, 126, 2047}) {
    const auto among = [&](double usual, const std::vector<double>& values) {
      return tabulated({5000}, [=](int64_t k) {
        return k >= place && k < place + std::ssize(values) ? values[k - place] : usual;
      });
    };
    const std::string product = "def f(float(N) X) -> (S) { S(i) = pad(S(i-1), 1) * X(i) }";
    for (const Example& example :
         std::vector<Example>{{product, {among(1, {1e30, 1e-25, 1e-25, 1e10, 1e10})}},
                              {product, {among(1, {1e-30, 1e25, 1e25, 1e-10, 1e-10})}},
                              {"def f(float(N) X) -> (S) { S(i) = pad(S(i-1), 0) + X(i) }",
                               {among(0, {-3e38, 3e38, 3e38, -3e38})}}}) {
      EXPECT_TRUE(is_close(run(GetParam(), with("scan", example)).front(),
                           run(Device::reference(), example).front(), 1e-6));
    }
  }
}

}  // namespace
}  // namespace tc::test
