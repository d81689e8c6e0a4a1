#include <fmt/core.h>
#include <gmock/gmock.h>

#include <cmath>
#include <limits>

#include "tests/support/programs.h"

namespace tc::test {
namespace {

TC_DEVICE_SUITE(OnePass);

const std::string kVariance = "Mean(r) +=! X(r,c) / C  O(r) +=! square(X(r,c) - Mean(r)) / C";
const std::string kExponentials = "Top(r) max=! X(r,c)  O(r) +=! exp(X(r,c) - Top(r))";

std::string over_rows(const std::string& body) { return "def f<T>(T(R,C) X) -> (O) { " + body + " }"; }

int64_t launches_reading_the_input(const Example& example) {
  return std::ranges::count_if(plan_of(example).steps, [](const plan::Step& step) {
    return std::ranges::any_of(step.operands, [](const plan::Operand& operand) {
      return operand.space == plan::Operand::Space::argument && operand.slot == 0;
    });
  });
}

TEST(OnePassPlans, ReadALongReductionOnce) {
  for (const std::string& body : {kVariance, kExponentials}) {
    const Example example{over_rows(body), {{3, 3'000'000}}};
    EXPECT_EQ(launches_reading_the_input(example), 1) << body;
    EXPECT_EQ(launches_reading_the_input(with("one_pass", example, 0)), 2) << body;
  }
}

TEST_P(OnePass, AnySpellingGivesTheSameValues) {
  for (const std::string body :
       {"S(r) +=! X(r,c)  V(r) +=! pow(S(r) / C - X(r,c), 2)  O(r,c) = (X(r,c) - S(r) / C) * rsqrt(V(r) / (C "
        "- 1))",
        "M(c) +=! X(r,c) / R  V(c) +=! 0.5 * square(X(r,c) - M(c))  O(r,c) = X(r,c) / V(c)",
        "M +=! X(r,c) / (R*C)  O +=! square(X(r,c) - M)",
        "M(r) max=! 3 * X(r,c)  O(r) +=! c % 3 == 0 && X(r,c) > -2 ? square(3 * X(r,c) - M(r)) : 0 where c "
        "in 0:C",
        "M(r) max=! X(r,c) * 4  S(r) +=! exp(X(r,c) * 4 - M(r))  O(r,c) = exp(X(r,c) * 4 - M(r)) / S(r)",
        "M(r) min=! X(r,c)  S(r) +=! exp2((M(r) - X(r,c)) / 0.3)  O(r) = M(r) - 0.3 * log2(S(r))",
        "M(c) max=! X(r,c)  S(c) +=! exp(X(r,c) - M(c))  W(c) +=! r * exp(X(r,c) - M(c))  O(c) = W(c) / S(c)",
        "D(r,c) +=! square(X(r,d) - X(d,c)) where d in 0:3  M(r) min=! D(r,c)  O(r) +=! exp(M(r) - D(r,c))",
        "M(r) max=! c < r ? X(r,c) : -INFINITY  O(r) +=! c < r ? exp(X(r,c) - M(r)) : 0"}) {
    for (const auto& [type, shape] :
         {std::pair(Type::float32, Shape{67, 333}), std::pair(Type::float64, Shape{40, 64})})
      EXPECT_TRUE(matches_reference(
          GetParam(), with("one_pass", {over_rows(body), {random_between(-3, 5, type, shape)}})))
          << body;
  }
}

TEST_P(OnePass, ThreadsAndBlocksMergeTheirParts) {
  for (const std::string& body : {kVariance, kExponentials}) {
    const Example example =
        with("one_pass", {over_rows(body), {random_between(-30, 50, Type::float32, {3, 4099})}});
    EXPECT_TRUE(matches_for_each_choice(GetParam(), example, "team")) << body;
    Example split = example;
    split.options[decision_about(example, "team")] = 32;
    EXPECT_TRUE(matches_reference(GetParam(), with("splits", split, 8))) << body;
  }
}

TEST_P(OnePass, ServesRowsWhoseLengthVaries) {
  for (const std::string& body :
       {kVariance, kExponentials,
        std::string("M(r) +=! X(r,c) / C  O(r) +=! square(X(r,c) - M(r)) * (1.0 / (C - 1))"),
        std::string("M(r) max=! X(r,c)  O(r) +=! exp((X(r,c) - M(r)) / sqrt(C))")}) {
    const auto rows = [](int64_t length) { return random_between(-3, 5, Type::float32, {3, length}); };
    EXPECT_TRUE(matches_as_sizes_change(GetParam(), {over_rows(body), {rows(17'001)}},
                                        {{rows(20'003)}, {rows(16'385)}, {rows(32'000)}}))
        << body;
  }
}

TEST_P(OnePass, ServesOneRunThatEndsAnywhere) {
  const auto run = [](int64_t length) { return random_between(-3, 5, Type::float32, {length}); };
  const std::string source = R"(def f(float(N) X) -> (Variance, Weights, Last) {
    Mean +=! X(i) / N
    Variance +=! square(X(i) - Mean) / N
    Top max=! X(i)
    Weights +=! exp(X(i) - Top)
    Last max=! X(i) + i })";
  EXPECT_TRUE(matches_as_sizes_change(GetParam(), {source, {run(70'001)}},
                                      {{run(200'003)}, {run(200'000)}, {run(262'143)}}));
}

Tensor rows_of(const std::vector<std::function<double(int)>>& rows, int length) {
  std::vector<float> values;
  for (const auto& row : rows) {
    for (int c = 0; c < length; ++c) values.push_back(static_cast<float>(row(c)));
  }
  return Tensor::from(values, {std::ssize(rows), length});
}

double noise(int c) { return std::sin(c * 12.9898 + c * (c * 0.001)); }

/// Rows on which a sum of squares less the squared mean fails, or a shift by the first element does.
TEST_P(OnePass, IsAsAccurateAsTwo) {
  for (const int length : {5'003, 300'001}) {
    const Tensor x =
        rows_of({noise, [](int c) { return 1e4 + noise(c); }, [](int c) { return 1e6 + noise(c); },
                 [](int c) { return c == 0 ? 1e3 : noise(c); }, [](int c) { return 1e-5 * c; },
                 [](int c) { return 1e3 + 0.01 * c; }, [](int c) { return 1e17 * noise(c); }},
                length);
    for (const std::string& body : {kVariance, kExponentials}) {
      const Example example{over_rows(body), {x}};
      const std::vector<double> exact = values_of(
          run(Device::reference(), {example.source, {Tensor::from(values_of(x), x.shape())}}).front());
      const std::vector<double> one = values_of(run(GetParam(), with("one_pass", example)).front());
      const std::vector<double> two = values_of(run(GetParam(), with("one_pass", example, 0)).front());
      for (size_t r = 0; r < exact.size(); ++r)
        EXPECT_LE(std::abs(one[r] - exact[r]), 1.1 * std::abs(two[r] - exact[r]) + 3e-7 * exact[r])
            << body << " row " << r << " of " << length;
    }
  }
}

TEST_P(OnePass, ALogSumExpKeepsAnInfinity) {
  const Tensor x = rows_of({[](int c) { return c == 200 ? HUGE_VAL : c; }, [](int) { return -HUGE_VAL; },
                            [](int c) { return c == 9     ? HUGE_VAL
                                               : c == 200 ? NAN
                                                          : 1; }},
                           256);
  for (const std::string shift : {"isinf(Top(r)) ? 0 : Top(r)", "max(min(Top(r), 1e30), -1e30)",
                                  "min(max(Top(r), -1e30), 1e30)", "100 * tanh(Top(r) / 100)"}) {
    const Example example{over_rows("Top(r) max=! X(r,c)  Shift(r) = " + shift +
                                    "  S(r) +=! exp(X(r,c) - Shift(r))  O(r) = Shift(r) + log(S(r))"),
                          {x}};
    EXPECT_THAT(values_of(run(GetParam(), with("one_pass", example)).front()),
                testing::ElementsAre(HUGE_VAL, -HUGE_VAL, testing::IsNan()))
        << shift;
  }
}

TEST_P(OnePass, KeepsZerosInfinitiesAndNaNs) {
  constexpr double kLowest = std::numeric_limits<float>::lowest();
  for (const int length : {256, 65'536}) {
    const Tensor x =
        rows_of({[](int) { return 7; }, [](int) { return -HUGE_VAL; }, [](int) { return kLowest; },
                 [](int c) { return c == 200 ? 5 : -HUGE_VAL; },
                 [](int c) { return c == 200 ? HUGE_VAL : 1; }, [](int c) { return c == 200 ? NAN : 1; },
                 [](int c) { return c == 9 ? 1e30 : 0; }, [](int c) { return 1e37 * (2 + noise(c)); }},
                length);
    for (const std::string& body : {kVariance, kExponentials}) {
      const Example example{over_rows(body), {x}};
      EXPECT_TRUE(is_close(run(GetParam(), with("one_pass", example)).front(),
                           run(GetParam(), with("one_pass", example, 0)).front(), 0))
          << body << length;
    }
  }
}

}  // namespace
}  // namespace tc::test
