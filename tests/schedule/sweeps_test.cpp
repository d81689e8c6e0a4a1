#include <fmt/core.h>
#include <gmock/gmock.h>

#include <array>
#include <cmath>

#include "dsl/evaluate.h"
#include "tests/schedule/sweep_examples.h"

namespace tc::test {
namespace {

using testing::Contains;
using testing::Each;
using testing::HasSubstr;

TC_DEVICE_SUITE(Sweeps);

/// `score` is in terms of `S(b,i,j)`.
std::string attention(const std::string& score, const std::string& more = "") {
  return fmt::format(R"(def f<T>(T(B,N,D) Q, T(B,M,D) K, T(B,M,E) V{}) -> (O) {{
    S(b,i,j) +=! Q(b,i,d) * K(b,j,d) / sqrt(D)
    Seen(b,i,j) = {} where exists S(b,i,j)
    Top(b,i) max=! Seen(b,i,j)
    Sum(b,i) +=! exp(Seen(b,i,j) - Top(b,i))
    O(b,i,e) +=! T(exp(Seen(b,i,j) - Top(b,i)) / Sum(b,i)) * V(b,j,e) }})",
                     more, score);
}

Example attending(const std::string& score, int64_t n, int64_t m, int64_t d, int64_t e,
                  Type type = Type::bfloat16) {
  return swept({attention(score), inputs_of({{2, n, d}, {2, m, d}, {2, m, e}}, type), {}, false, kRounding});
}

TEST(SweepPlans, KeepAttentionInOneKernelAndNoMemory) {
  for (const std::string score : {"S(b,i,j)", "j <= i ? 30 * tanh(S(b,i,j) / 30) : -INFINITY"}) {
    const plan::Plan plan =
        plan_of({attention(score), inputs_of({{8, 3000, 40}, {8, 3000, 40}, {8, 3000, 96}})});
    EXPECT_EQ(plan.steps.size(), 1) << score;
    EXPECT_EQ(plan.temporary_bytes, 0) << score;
  }
}

TEST(SweepPlans, AreForAllCardsWithTensorCoresButNotForStrictMode) {
  Example example{attention("S(b,i,j)"), inputs_of({{4, 1024, 64}, {4, 1024, 64}, {4, 1024, 64}})};
  EXPECT_THAT(steps_of(example), Contains(HasSubstr("a sweep")));
  EXPECT_THAT(steps_of(example, plan::typical_target(75)), Each(Not(HasSubstr("a sweep"))));
  for (const int architecture : {80, 86, 120})
    EXPECT_THAT(steps_of(example, plan::typical_target(architecture)), Contains(HasSubstr("by warps")));
  example.is_strict = true;
  EXPECT_THAT(steps_of(example), Each(Not(HasSubstr("a sweep"))));
}

TEST_P(Sweeps, AttendWithAnySizes) {
  EXPECT_TRUE(matches_reference(GetParam(), attending("S(b,i,j)", 77, 150, 40, 24)));
  EXPECT_TRUE(matches_reference(GetParam(), attending("S(b,i,j)", 20, 128, 128, 96, Type::half)));
  EXPECT_TRUE(matches_reference(GetParam(), attending("S(b,i,j)", 3, 77, 256, 256)));
  EXPECT_TRUE(matches_reference(GetParam(), attending("S(b,i,j)", 65, 131, 37, 21)));
}

TEST_P(Sweeps, AttendWithAnyLayoutOfBlocks) {
  const Example example = attending("j <= i + 20 ? S(b,i,j) : -INFINITY", 140, 150, 16, 8);
  for (const int64_t warpgroups : {0, 1}) {
    const Example by_engine = where_offered("splits", with("warpgroups", example, warpgroups));
    EXPECT_TRUE(matches_for_each_choice(GetParam(), by_engine, ".groups columns"));
    const Example narrow = with("columns", with("groups", by_engine, 2), 32);
    EXPECT_TRUE(matches_for_each_choice(GetParam(), narrow,
                                        warpgroups == 0 ? "strips slots" : "strips overlap turns tma"));
  }
}

TEST_P(Sweeps, TakeManyTilesInOneBlock) {
  for (const std::string score : {"S(b,i,j)", "j <= i ? S(b,i,j) : -INFINITY"}) {
    const Example example = swept(
        {attention(score), inputs_of({{140, 70, 8}, {140, 40, 8}, {140, 40, 8}}), {}, false, kRounding});
    const Example persistent = with("persistent", with("groups", with("warpgroups", example, 1), 1), 1);
    EXPECT_TRUE(matches_reference(GetParam(), persistent)) << score;
  }
}

TEST_P(Sweeps, SkipTheTilesThatAMaskEmpties) {
  for (const std::string score :
       {"j <= i && i - j < 50 ? S(b,i,j) : -INFINITY", "2 * j < i || j > 200 + 40 * b ? -INFINITY : S(b,i,j)",
        "i / 50 == j / 50 ? S(b,i,j) : -INFINITY", "S(b,i,j) + (abs(i - j) < 40 ? 0 : -INFINITY)",
        "j < 4 || (j <= i && i - j < 30) ? S(b,i,j) : -INFINITY"}) {
    const Example example = with("columns", attending(score, 260, 260, 8, 8), 32);
    EXPECT_THAT(steps_of(example), Contains(HasSubstr("skipping"))) << score;
    EXPECT_TRUE(matches_reference(GetParam(), example)) << score;
  }
  // A low score is not an empty one, and data may say anything.
  for (const std::string score : {"j <= i ? S(b,i,j) : -1", "j <= i || K(b,j,0) > 0 ? S(b,i,j) : -INFINITY"})
    EXPECT_TRUE(matches_reference(GetParam(), with("columns", attending(score, 150, 150, 8, 8), 32)))
        << score;
}

TEST_P(Sweeps, ShareTheColumnsOfFewRowsAmongBlocks) {
  for (const std::string score : {"S(b,i,j)", "j > 700 + i && j < 1500 ? S(b,i,j) : -INFINITY"}) {
    const Example example = attending(score, 2, 6000, 16, 8);
    EXPECT_THAT(steps_of(example), Contains(HasSubstr("split over"))) << score;
    EXPECT_TRUE(matches_reference(GetParam(), example)) << score;
  }
}

TEST_P(Sweeps, TakeHeadsThatShareTheirKeysAsRows) {
  const std::string source = R"(def f<T>(T(B,H,D) Q, T(B,M,G,D) K, T(B,M,G,D) V, int(B) Last) -> (O) {
    S(b,h,j) +=! Q(b,h,d) * K(b,j,h/(H/G),d) / sqrt(D)
    Seen(b,h,j) = j <= Last(b) ? S(b,h,j) : -INFINITY where exists S(b,h,j)
    Top(b,h) max=! Seen(b,h,j)
    Sum(b,h) +=! exp(Seen(b,h,j) - Top(b,h))
    O(b,h,d) +=! exp(Seen(b,h,j) - Top(b,h)) / Sum(b,h) * V(b,j,h/(H/G),d) })";
  std::vector<Input> inputs = inputs_of({{3, 6, 24}, {3, 150, 2, 24}, {3, 150, 2, 24}});
  inputs.emplace_back(Tensor::from(std::vector<int>{0, 70, 149}, {3}));
  const Example example = swept({source, inputs, {}, false, kRounding});
  EXPECT_THAT(steps_of(example), Contains(HasSubstr("a last product")));
  EXPECT_TRUE(matches_reference(GetParam(), example));
}

TEST_P(Sweeps, SkipTheEndOfACacheForALoneQuery) {
  const std::string source = R"(def f<T>(T(B,D) Q, T(B,M,D) K, T(B,M,D) V, int(B) Last) -> (O) {
    S(b,j) +=! Q(b,d) * K(b,j,d) / sqrt(D)
    Seen(b,j) = j <= Last(b) ? S(b,j) : -INFINITY where exists S(b,j)
    Top(b) max=! Seen(b,j)
    Sum(b) +=! exp(Seen(b,j) - Top(b))
    O(b,d) +=! exp(Seen(b,j) - Top(b)) / Sum(b) * V(b,j,d) })";
  const auto sized = [](int64_t b, int64_t m) {
    std::vector<Input> inputs = inputs_of({{b, 24}, {b, m, 24}, {b, m, 24}});
    inputs.emplace_back(random_between(0, static_cast<double>(m), Type::int32, {b}));
    return inputs;
  };
  const Example example = swept(with("lone_row", {source, sized(3, 150), {}, false, kRounding}));
  EXPECT_THAT(steps_of(example), Contains(HasSubstr("skipping")));
  EXPECT_TRUE(matches_as_sizes_change(GetParam(), example, {sized(3, 201)}));
}

TEST(SweepPlans, TakeOneQueryOnlyOverALargeCache) {
  const auto has_sweep = [](int64_t batch) {
    const Tensor cache = Tensor::empty(Type::bfloat16, {batch, 4096, 128});
    const Example example{attention("j <= Last ? S(b,i,j) : -INFINITY", ", int Last"),
                          {Tensor::empty(Type::bfloat16, {batch, 1, 128}), cache, cache, 1000}};
    return testing::Value(steps_of(example), Contains(HasSubstr("a sweep")));
  };
  EXPECT_FALSE(has_sweep(24));
  EXPECT_TRUE(has_sweep(160));
}

TEST_P(Sweeps, KeepSubnormalPowersThatAreAllOfTheirSum) {
  const auto filled = [](double value, const Shape& shape) {
    return random_between(value, value, Type::bfloat16, shape);
  };
  for (const std::string power : {"exp(S(i,j))", "exp2(1.4375 * S(i,j))", "exp(S(i,j) - V(j,0) / 4)",
                                  "exp(S(i,j) - Q(i,0) - K(j,0))", "exp(S(i,j)) + exp(2 * S(i,j))"}) {
    const Example example =
        swept({fmt::format(R"(def f<T>(T(N,D) Q, T(M,D) K, T(M,E) V) -> (float O) {{
        S(i,j) +=! Q(i,d) * K(j,d)
        O(i,e) +=! ({}) * V(j,e) }})",
                           power),
               {filled(-2.5, {20, 16}), filled(2.203125, {150, 16}), filled(1, {150, 8})}});
    const double expected =
        values_of(run(Device::reference(), {example.source, example.inputs}).front()).front();
    ASSERT_GT(expected, 0x1p-126) << power;
    EXPECT_THAT(values_of(run(GetParam(), example).front()),
                Each(testing::DoubleNear(expected, expected / 32)))
        << power;
  }
}

TEST_P(Sweeps, KeepSubnormalFactorsOfAResult) {
  const auto filled = [](double value, const Shape& shape) {
    return random_between(value, value, Type::bfloat16, shape);
  };
  for (const std::string factor : {"sigmoid(S(i,j))", "exp(S(i,j))", "log1p(exp(S(i,j)))"}) {
    for (const double term : {-5.75, -0.25, 0.0, 2.0}) {
      const Example example =
          swept({"def f<T>(T(N,D) Q, T(M,D) K) -> (O) { S(i,j) +=! Q(i,d) * K(j,d)  O(i,j) = " + factor +
                     " * 1e9 }",
                 {filled(term, {20, 16}), filled(1, {40, 16})}});
      const double expected =
          values_of(run(Device::reference(), {example.source, example.inputs}).front()).front();
      ASSERT_GT(expected, 0) << factor;
      EXPECT_THAT(values_of(run(GetParam(), example).front()),
                  Each(testing::DoubleNear(expected, expected / 128)))
          << factor << term;
    }
  }
}

TEST_P(Sweeps, StoreThePowerWhoseMaximumTheySubtract) {
  constexpr int64_t kColumns = 64;
  for (const std::string gap : {"E(i,j) - Top(i)", "E(i,j) / Top(i) - 1"}) {
    const Example example =
        swept({"def f(half(N,D) Q, half(M,D) K) -> (bfloat16 O) { S(i,j) +=! Q(i,d) * K(j,d)"
               "  E(i,j) = exp(S(i,j))  Top(i) max=! E(i,j)  O(i,j) = " +
                   gap + " }",
               {{48, 16}, {kColumns, 16}}});
    const std::vector<double> values = values_of(run(GetParam(), example).front());
    for (auto row = values.begin(); row != values.end(); row += kColumns)
      EXPECT_EQ(*std::max_element(row, row + kColumns), 0) << gap;
  }
}

TEST_P(Sweeps, LoadFactorsThatTheyHaveRegrouped) {
  for (const std::string sum :
       {"O(i,j) +=! (A(i,k) * B(k,j)) * G(i,k)", "O(i,j) +=! A(i,k) / 8 * G(i,k) * B(k,j)",
        "O(i,j) +=! A(i,k) * (B(k,j) / 8 * G(0,k))",
        "H(i,k) = tanh(G(i,k))  O(i,j) +=! H(i,k) * B(k,j) * A(i,k)",
        "S(i,j) +=! A(i,k) * B(k,j)  O(i,k) +=! B(k,j) * tanh(S(i,j)) * G(k,j)"}) {
    const Example example = swept({"def f(float(N,D) A, float(D,M) B, float(N,P) G) -> (O) { " + sum + " }",
                                   {{96, 33}, {33, 79}, {96, 80}}});
    EXPECT_TRUE(matches_reference(GetParam(), example)) << sum;
  }
}

TEST_P(Sweeps, ApplyScalarsLateOnlyWhereThatIsHarmless) {
  const auto filled = [](double value, const Shape& shape) {
    return random_between(value, value, Type::float32, shape);
  };
  // The size of the products and of the values, then the two scalars.
  for (const auto& [score, value, first, second] :
       {std::array{1.0, 0x1p90, 0x1p50, 0x1p-50}, {0x1p-80, 0x1p-80, 0x1p100, 1.0}}) {
    const Example example =
        swept({R"(def f(float(N,D) Q, float(M,D) K, float(M,E) V, float a, float b) -> (O) {
        S(i,j) +=! Q(i,d) * K(j,d)
        O(i,e) +=! S(i,j) * a * b * V(j,e) })",
               {filled(score, {20, 16}), filled(1, {40, 16}), filled(value, {40, 16}), first, second}});
    const double expected = 16 * 40 * score * first * second * value;
    EXPECT_THAT(values_of(run(GetParam(), example).front()),
                Each(testing::DoubleNear(expected, expected / 1e5)));
  }
}

TEST_P(Sweeps, AddATransposedMatrixToANarrowResult) {
  const Example example = swept({R"(def f<T>(T(N,D) A, T(D,M) B, T(M,N) C) -> (O) {
      S(i,j) +=! A(i,k) * B(k,j)
      O(i,j) = S(i,j) + C(j,i) })",
                                 inputs_of({{128, 64}, {64, 128}, {128, 128}}),
                                 {},
                                 false,
                                 kRounding});
  EXPECT_TRUE(matches_reference(GetParam(), with("stage_pairs", example)));
}

TEST_P(Sweeps, KeepAnInfinityInALogSumExp) {
  constexpr int64_t kColumns = 700;
  const Tensor bias = random_between(-2, 2, Type::float32, {5, kColumns});
  const auto row = [&](int64_t number) { return static_cast<float*>(bias.data()) + number * kColumns; };
  row(0)[3] = row(1)[300] = row(1)[690] = row(2)[9] = INFINITY;
  row(1)[301] = -INFINITY;
  row(2)[400] = NAN;
  std::fill_n(row(3), kColumns, -INFINITY);
  const std::string chosen = "isinf(Top(i)) ? 0 : Top(i)";
  const std::vector<std::pair<std::string, std::string>> forms{
      {"S(i,j) + Bias(i,j)", chosen},
      {"j < 695 - i ? (S(i,j) + Bias(i,j)) / 4 : -INFINITY", chosen},
      {"S(i,j) + Bias(i,j)", "max(min(Top(i), 1e30), -1e30)"},
      {"S(i,j) + Bias(i,j)", "100 * tanh(Top(i) / 100)"}};
  for (const auto& [score, shift] : forms) {
    std::vector<Input> inputs = inputs_of({{5, 16}, {kColumns, 16}});
    inputs.emplace_back(bias);
    const Example example =
        swept({fmt::format(R"(def f<T>(T(N,D) Q, T(M,D) K, float(N,M) Bias) -> (float O) {{
        S(i,j) +=! Q(i,d) * K(j,d)
        Z(i,j) = {}
        Top(i) max=! Z(i,j)
        Shift(i) = {}
        Sum(i) +=! exp(Z(i,j) - Shift(i))
        O(i) = Shift(i) + log(Sum(i)) }})",
                           score, shift),
               inputs});
    const double finite = values_of(run(Device::reference(), {example.source, inputs}).front()).back();
    for (const Example& way : {example, with("splits", example)})
      EXPECT_THAT(values_of(run(GetParam(), way).front()),
                  testing::ElementsAre(HUGE_VAL, HUGE_VAL, testing::IsNan(), -HUGE_VAL,
                                       testing::DoubleNear(finite, 1e-4)))
          << score;
  }
}

/// Only the emulator's quick power is correctly rounded, so only there does a second rounding show.
TEST(EmulatedSweeps, KeepTheLastDigitOfAPowerThatAConstantCancels) {
  const Example example = swept({R"(def f<T>(T(N,D) Q, T(M,D) K, T(M,E) V) -> (float O) {
      S(i,j) +=! Q(i,d) * K(j,d)
      O(i,e) +=! T(exp(S(i,j) / 4e6) - 1) * V(j,e) })",
                                 inputs_of({{20, 16}, {150, 16}, {150, 8}})});
  const std::vector<double> expected =
      values_of(run(Device::reference(), {example.source, example.inputs}).front());
  EXPECT_THAT(values_of(run(Device::emulator(), example).front()),
              testing::Pointwise(testing::DoubleNear(5e-7), expected));
}

TEST_P(Sweeps, AddVeryManyColumnsInTwoLevels) {
  constexpr int64_t kColumns = 1 << 16;
  constexpr double kHuge = 1 << 30;
  const std::string source = R"(def f<T>(T(N,D) Q, T(M,D) K, T(M,E) V) -> (float O) {
    Dot(i,j) +=! Q(i,d) * K(j,d)
    S(i,j) = Dot(i,j) * j / 32768
    Top(i) max=! S(i,j)
    Sum(i) +=! exp(S(i,j) - Top(i))
    O(i,e) +=! T(exp(S(i,j) - Top(i)) / Sum(i)) * V(j,e) })";
  Example example = swept({source, inputs_of({{2, 2}, {kColumns, 2}, {kColumns, 2}}), {}, false, kRounding});
  example = with("columns", with("splits", example), 64);
  EXPECT_TRUE(matches_reference(GetParam(), example));

  // With equal weights, one total would lose all that follows the first value.
  example.inputs[0] = random_between(0, 0, Type::bfloat16, {2, 2});
  const Tensor values = random_between(1, 1, Type::bfloat16, {kColumns, 2});
  dsl::store_scalar(values.data(), Type::bfloat16, kHuge);
  example.inputs[2] = values;
  EXPECT_NEAR(values_of(run(GetParam(), example).front()).front(), kHuge / kColumns + 1, 0.125);
}

TEST_P(Sweeps, KeepTheDigitsOfASoftplus) {
  std::vector<double> exponents{-87, 88.5, 89, HUGE_VAL, -HUGE_VAL, NAN};
  for (int k = -100; k < 100; ++k) exponents.push_back(k / 8.0);
  const Tensor x = random_between(0, 0, Type::half, {std::ssize(exponents), 16});
  for (size_t k = 0; k < exponents.size(); ++k)
    dsl::store_scalar(static_cast<uint16_t*>(x.data()) + 16 * k, Type::half, exponents[k]);
  const Example example = swept({R"(def f<T>(T(N,D) X, T(M,D) Y) -> (float O) {
      S(i,j) +=! X(i,d) * Y(j,d)
      O(i,j) = log1p(exp(S(i,j))) })",
                                 {x, random_between(1, 1, Type::half, {8, 16})}});
  EXPECT_TRUE(is_close(run(GetParam(), example).front(),
                       run(Device::reference(), {example.source, example.inputs}).front(), 0x1p-21));
}

TEST_P(Sweeps, KeepTheLogitsOfAMeanLossOnChip) {
  const std::string source = R"(def f<T>(T(N,D) X, T(C,D) W, int(N) Target) -> (float Loss) {
    S(n,c) +=! X(n,d) * W(c,d)
    Top(n) max=! S(n,c)
    Sum(n) +=! exp(S(n,c) - Top(n))
    Loss +=! (Top(n) + log(Sum(n)) - S(n, Target(n))) / N })";
  const auto example = [&](int rows, int64_t columns) {
    std::vector<Input> inputs = inputs_of({{rows, 16}, {columns, 16}});
    std::vector<int> targets(rows);
    for (int n = 0; n < rows; ++n) targets[n] = 37 * n % 150;
    inputs.emplace_back(Tensor::from(targets, {rows}));
    return Example{source, inputs, {}, false, kRounding};
  };
  EXPECT_LT(plan_of(example(2048, 4096)).temporary_bytes.typical(), 1 << 20);
  EXPECT_TRUE(matches_reference(GetParam(), swept(example(70, 150))));
}

TEST_P(Sweeps, WeighByQuotientsOfScores) {
  for (const std::string weight : {"s / (1 + exp(-s))", "s > 0.25 ? s : 0"}) {
    const std::string source = fmt::format(R"(def f<T>(T(N,D) Q, T(M,D) K, T(M,D) V) -> (O) {{
      S(i,j) +=! Q(i,d) * K(j,d)
      O(i,d) +=! T({}) * V(j,d) where s = S(i,j) / sqrt(D) }})",
                                           weight);
    const std::vector<Input> inputs = inputs_of({{70, 24}, {90, 24}, {90, 24}});
    EXPECT_TRUE(matches_reference(GetParam(), swept({source, inputs, {}, false, kRounding}))) << weight;
  }
}

TEST(SweepPlans, SayHowToSpareTheLimbsOfAFloatWeight) {
  const auto notes_with = [](const std::string& cast) {
    const std::string source = fmt::format(R"(def f<T>(T(N,D) Q, T(N,D) K, T(N,D) V) -> (O) {{
      S(i,j) +=! Q(i,d) * K(j,d)
      O(i,d) +=! {}(sigmoid(S(i,j))) * V(j,d) }})",
                                           cast);
    return plan_of({source, inputs_of({{4096, 64}, {4096, 64}, {4096, 64}})}).notes;
  };
  EXPECT_THAT(notes_with("float"), Contains(HasSubstr("bfloat16(...) around")));
  EXPECT_THAT(notes_with("bfloat16"), Each(Not(HasSubstr("limbs"))));
}

TEST_P(Sweeps, TakeAMaskFromData) {
  std::vector<Input> inputs = inputs_of({{4, 70, 16}, {4, 200, 16}, {4, 200, 16}});
  inputs.emplace_back(Tensor::from(std::vector<int>{1, 0, 133, 900}, {4}));
  const Example example =
      swept({attention("j < L(b) ? S(b,i,j) : -INFINITY", ", int(B) L"), inputs, {}, false, kRounding});
  EXPECT_THAT(steps_of(example), Contains(HasSubstr("skipping")));
  EXPECT_TRUE(matches_reference(GetParam(), with("columns", example, 32)));
}

TEST_P(Sweeps, TakeTheBoundsOfEachRowFromData) {
  std::vector<Input> inputs = inputs_of({{2, 100, 8}, {2, 100, 8}, {2, 100, 8}});
  inputs.emplace_back(sequence_starts(2, 100));
  for (const std::string condition :
       {"j >= L(b,i) && j <= i", "L(b,i) == L(b,j)", "j < 3 || (j >= L(b,i) && j <= i)",
        "abs(i - j) < 1 || i - j > L(b,i) / 2", "L(b,j) != 0", "L(b,j) > L(b,i) - 10"}) {
    const Example example = swept(
        {attention(condition + " ? S(b,i,j) : -INFINITY", ", int(B,N) L"), inputs, {}, false, kRounding});
    EXPECT_TRUE(matches_reference(GetParam(), with("columns", with("mask_tables", example), 32)))
        << condition;
  }
}

TEST_P(Sweeps, ShareTheWorkOfACostlyConditionAmongNeighbours) {
  for (const auto& [along, across] : {std::pair{"i", "j"}, std::pair{"j", "i"}}) {
    const std::string score = hashed_bit(along, across) + " ? S(b,i,j) : S(b,i,j) - 2";
    const Example example = with("share_flags", attending(score, 20, 70, 8, 8));
    EXPECT_TRUE(matches_for_each_choice(GetParam(), with("columns", example, 32), "strips"));
  }
}

TEST_P(Sweeps, ServeAllLengthsOfARange) {
  const auto sized = [](int64_t b, int64_t n, int64_t m) {
    return inputs_of({{b, n, 8}, {b, m, 8}, {b, m, 8}});
  };
  for (const std::string score :
       {"S(b,i,j)", "j <= i + M - N && i + M - N - j < 50 ? S(b,i,j) : -INFINITY"}) {
    const Example example = swept({attention(score), sized(2, 70, 100), {}, false, kRounding});
    EXPECT_TRUE(matches_as_sizes_change(GetParam(), example,
                                        {sized(3, 67, 131), sized(2, 65, 65), sized(2, 70, 256)}));
  }
}

TEST_P(Sweeps, WalkTilesInRunsThatDoNotDivideTheirCount) {
  const auto batched = [](int64_t b) { return inputs_of({{b, 4, 8}, {b, 20, 8}, {b, 20, 8}}); };
  const Example masked =
      swept({attention("j <= i + 9 ? S(b,i,j) : -INFINITY"), batched(500), {}, false, kRounding});
  EXPECT_TRUE(matches_as_sizes_change(GetParam(), masked, {batched(501)}));
  const auto tall = [](int64_t m) { return inputs_of({{m, 8}, {40, 8}}); };
  const Example stored =
      swept({"def f<T>(T(M,K) X, T(N,K) Y) -> (O) { S(m,n) +=! X(m,k) * Y(n,k)  O(m,n) = tanh(S(m,n)) }",
             tall(1100),
             {},
             false,
             kRounding});
  EXPECT_TRUE(matches_as_sizes_change(GetParam(), stored, {tall(1027), tall(2100)}));
}

TEST_P(Sweeps, SplitColumnsOfAnyLength) {
  const auto sized = [](int64_t m) { return inputs_of({{2, 2, 16}, {2, m, 16}, {2, m, 8}}); };
  const Example example = swept({attention("S(b,i,j)"), sized(3000), {}, false, kRounding});
  EXPECT_THAT(steps_of(example), Contains(HasSubstr("split over")));
  EXPECT_TRUE(matches_as_sizes_change(GetParam(), example, {sized(3001), sized(1025), sized(4096)}));
}

TEST_P(Sweeps, StoreProductsOfAnyShapeAndDepth) {
  const auto sized = [](int64_t k, int64_t m, int64_t n) { return inputs_of({{k, m}, {k, n}}); };
  const Example example =
      swept({"def f<T>(T(K,M) X, T(K,N) Y) -> (O) { S(m,n) +=! X(k,m) * Y(k,n)  O(m,n) = tanh(S(m,n) / 16) }",
             sized(70, 136, 144),
             {},
             false,
             kRounding});
  EXPECT_TRUE(matches_as_sizes_change(GetParam(), example,
                                      {sized(65, 200, 168), sized(256, 136, 256), sized(129, 256, 136)}));
}

TEST_P(Sweeps, GiveAllTheWeightToAHugeScore) {
  std::vector<Input> inputs = inputs_of({{1, 70, 16}, {1, 200, 16}, {1, 200, 16}});
  const Example example =
      swept({attention("S(b,i,j) * 4096"),
             {random_between(-1e6, 1e6, Type::bfloat16, {1, 70, 16}), inputs[1], inputs[2]},
             {},
             false,
             0});
  EXPECT_TRUE(matches_reference(GetParam(), with("columns", example, 32)));
}

TEST_P(Sweeps, ReadABiasThroughSharedMemory) {
  for (const auto& [bias, shape] :
       {std::pair("Bias(i,j)", Shape{72, 152}), std::pair("Bias(j,i)", Shape{152, 72})}) {
    std::vector<Input> inputs = inputs_of({{2, 72, 16}, {2, 152, 16}, {2, 152, 8}, shape});
    const Example example = with(
        "stage_pairs",
        swept(
            {attention(fmt::format("S(b,i,j) + {}", bias), ", T(X,Y) Bias"), inputs, {}, false, kRounding}));
    EXPECT_TRUE(matches_for_each_choice(GetParam(), example, "tma")) << bias;
  }
  const Example gated = swept({R"(def f<T>(T(M,D) X, T(F,D) W, T(M,F) Gate, T(F,M) Rest) -> (O) {
      A(m,f) +=! X(m,d) * W(f,d)
      O(m,f) = A(m,f) * tanh(Gate(m,f)) + Rest(f,m) })",
                               inputs_of({{200, 80}, {136, 80}, {200, 136}, {136, 200}}, Type::half)});
  EXPECT_TRUE(matches_for_each_choice(GetParam(), with("stage_pairs", with("warpgroups", gated)), ".groups"));
}

TEST_P(Sweeps, PadTheRowsOfAFactorThatTwoProductsShare) {
  const std::string source = R"(def f<T>(T(N,D) X, T(C,D) W, int64(N) Y) -> (dX, dW, Last) {
    L(n,c) +=! X(n,d) * W(c,d)
    dL(n,c) = T(exp(L(n,c) / 64) - (c == Y(n) ? 9 : 0))
    dX(n,d) +=! dL(n,c) * W(c,d)
    dW(c,d) +=! dL(n,c) * X(n,d)
    Last(n) = dL(n,C-1) })";
  const auto sized = [](int64_t n, int64_t c) {
    std::vector<Input> inputs = inputs_of({{n, 264}, {c, 264}});
    inputs.emplace_back(random_between(-9, 90, Type::int64, {n}));
    return inputs;
  };
  const Example example = swept({source, sized(20, 77), {}, false, kRounding});
  EXPECT_THAT(steps_of(example), Each(Not(HasSubstr("prologue"))));
  EXPECT_TRUE(matches_as_sizes_change(GetParam(), example, {sized(23, 83)}));
}

TEST_P(Sweeps, PadNoRowsThatAnotherProductTakesAsTheyAre) {
  const std::string source = R"(def f<T>(T(N,D) X, T(C,D) W, T(J,D) U) -> (dX, Even) {
    L(n,c) +=! X(n,d) * W(c,d)
    dL(n,c) = T(exp(L(n,c) / 64))
    dX(n,d) +=! dL(n,c) * W(c,d)
    Even(n,d) +=! pad(dL(2*n,j), 0) * U(j,d) where n in 0:N })";
  const Example example = swept({source, inputs_of({{20, 264}, {68, 264}, {64, 264}}), {}, false, kRounding});
  EXPECT_TRUE(matches_reference(GetParam(), example));
}

TEST_P(Sweeps, KeepTheBiasThatABatchShares) {
  const auto sized = [](int64_t b, int64_t m) {
    return inputs_of({{b, 5, 3, 8}, {b, 5, m, 8}, {b, 5, m, 8}, {5, 3, m}});
  };
  const std::string source = R"(def f<T>(T(B,H,N,D) Q, T(B,H,M,D) K, T(B,H,M,E) V, T(H,N,M) Bias) -> (O) {
    S(b,h,i,j) +=! Q(b,h,i,d) * K(b,h,j,d)
    O(b,h,i,e) +=! T(sigmoid(S(b,h,i,j) + Bias(h,i,j))) * V(b,h,j,e) })";
  Example example = swept({source, sized(56, 80), {}, false, kRounding});
  example = with("columns", with("keep_pairs", with("stage_pairs", with("warpgroups", example))), 32);
  EXPECT_TRUE(matches_for_each_choice(GetParam(), example, "tma"));
  EXPECT_TRUE(matches_as_sizes_change(GetParam(), example, {sized(55, 72), sized(58, 104)}));
}

TEST_P(Sweeps, CopyAKeptBiasAgainOnceASizeMasksSomeSteps) {
  const auto sized = [](int64_t p) {
    return inputs_of({{56, 5, 3, 8}, {56, 5, 96, 8}, {56, 5, 96, 8}, {5, 3, 96}, {p}});
  };
  const std::string source = R"(
    def f<T>(T(B,H,N,D) Q, T(B,H,M,D) K, T(B,H,M,E) V, T(H,N,M) Bias, T(P) Seen) -> (O) {
      S(b,h,i,j) +=! Q(b,h,i,d) * K(b,h,j,d)
      O(b,h,i,e) +=! T(j + 40 < P ? sigmoid(S(b,h,i,j) + Bias(h,i,j)) : 0) * V(b,h,j,e) })";
  Example example = swept({source, sized(141), {}, false, kRounding});
  example = with("columns", with("keep_pairs", with("stage_pairs", with("warpgroups", example))), 32);
  EXPECT_TRUE(matches_as_sizes_change(GetParam(), example, {sized(251), sized(70)}));
}

TEST_P(Sweeps, StoreAHiddenLayerOnTheWay) {
  const Example example =
      with("ride", swept({R"(def f<T>(T(M,I) X, T(J,I) W1, T(K,J) W2, T(L,K) W3) -> (O, Kept) {
      A(m,j) +=! X(m,i) * W1(j,i) / 4
      B(m,k) +=! T(max(A(m,j), 0)) * W2(k,j)
      O(m,l) +=! T(max(B(m,k), 0)) * W3(l,k)
      Kept(m,k) = B(m,k) })",
                          inputs_of({{150, 24}, {40, 24}, {104, 40}, {32, 104}}),
                          {},
                          false,
                          kRounding}));
  EXPECT_THAT(steps_of(example), Contains(HasSubstr("a sweep")).Times(1));
  EXPECT_TRUE(matches_for_each_choice(GetParam(), with("columns", example, 64), "quad_runs"));
}

TEST_P(Sweeps, ReadATensorAsItWasBeforeAScatter) {
  Example example{R"(def f(half(N,D) Q, half(M,D) K, int32(C) J, float(M) X) -> (float P, float O) {
      T(j) = X(j)
      T(J(k)) += 1
      S(i,j) +=! Q(i,d) * K(j,d) / 4
      U(i,j) = tanh(S(i,j) - T(j) / 8)
      T(J(k)) += 100
      O(i) +=! U(i,j)
      P +=! T(j) })",
                  {{512, 16}, {512, 16}, {2}, {512}}};
  example.tolerance = kRounding;
  EXPECT_TRUE(matches_reference(GetParam(), example));
}

TEST_P(Sweeps, LoseNothingByMovingAHugeScalar) {
  for (const Type type : {Type::float32, Type::bfloat16}) {
    const Tensor tiny = random_between(1e-28, 1e-27, type, {40, 48});
    const Example example{
        "def f<T>(T(M,K) A, T(N,K) B, float s) -> (float O) { O(m,n) +=! (A(m,k) * s) * B(n,k) }",
        {tiny, tiny, 1e30}};
    EXPECT_TRUE(matches_reference(GetParam(), swept(example)));
  }
}

TEST_P(Sweeps, MixByOtherWeightsAndLayouts) {
  const std::vector<Example> examples = {
      {R"(def f<T>(T(B,N,H,D) Q, T(B,N,G,D) K, T(B,N,G,D) V, T(H,N,N) Bias) -> (O) {
         S(b,h,i,j) +=! Q(b,i,h,d) * K(b,j,h/2,d) * 0.25
         Biased(b,h,i,j) = S(b,h,i,j) + Bias(h,i,j)
         Top(b,h,i) max=! Biased(b,h,i,j)
         E(b,h,i,j) = exp(Biased(b,h,i,j) - Top(b,h,i))
         Sum(b,h,i) +=! E(b,h,i,j)
         Mixed(b,i,h,d) +=! T(E(b,h,i,j)) * V(b,j,h/2,d)
         O(b,i,h,d) = Mixed(b,i,h,d) / Sum(b,h,i) * sigmoid(Q(b,i,h,d)) })",
       inputs_of({{2, 96, 4, 16}, {2, 96, 2, 16}, {2, 96, 2, 16}, {4, 96, 96}})},
      {R"(def f<T>(T(D,N) Q, T(D,M) K, T(E,M) V) -> (O) {
         S(i,j) +=! Q(d,i) * K(d,j)
         O(e,i) +=! T(j <= i ? sigmoid(S(i,j) - 3) * exp(0.01 * (j - i)) : 0) * V(e,j) where exists S(i,j) })",
       inputs_of({{48, 200}, {48, 328}, {72, 328}})},
      {R"(def f<T>(T(M,I) X, T(J,I) W1, T(K,J) W2, T(L,K) W3) -> (O) {
         A(m,j) +=! X(m,i) * W1(j,i)
         B(m,k) +=! T(max(A(m,j), 0)) * W2(k,j)
         O(m,l) +=! T(max(B(m,k), 0)) * W3(l,k) })",
       inputs_of({{150, 24}, {44, 24}, {300, 44}, {5, 300}})}};
  for (Example example : examples) {
    example.tolerance = kRounding;
    EXPECT_TRUE(matches_reference(GetParam(), swept(example))) << example.source;
  }
}

const std::string kCrossEntropy = R"(def f<T>(T(N,D) X, T(C,D) W, int(N) Y) -> (float Loss) {
    L(n,c) +=! X(n,d) * W(c,d)
    Top(n) max=! L(n,c)
    Sum(n) +=! exp(L(n,c) - Top(n))
    Loss(n) = log(Sum(n)) + Top(n) - L(n,Y(n)) })";

TEST_P(Sweeps, ReduceOverAllPairs) {
  std::vector<Input> classified = inputs_of({{70, 200}, {530, 200}});
  classified.emplace_back(random_between(0, 530, Type::int32, {70}));
  const std::vector<Example> examples = {{kCrossEntropy, classified},
                                         {R"(def f<T>(T(N,D) X, T(N,D) Y) -> (float Loss) {
         S(i,j) +=! X(i,d) * Y(j,d) / 7
         Row(i) max=! S(i,j)
         Column(j) max=! S(i,j)
         Rows(i) +=! exp(S(i,j) - Row(i))
         Columns(j) +=! exp(S(i,j) - Column(j))
         Loss(i) = log(Rows(i) * Columns(i)) + Row(i) + Column(i) - 2 * S(i,i) })",
                                          inputs_of({{170, 72}, {170, 72}})},
                                         {R"(def f<T>(T(A,I,D) Q, T(B,J,D) P, T(J) Shift) -> (float Best) {
         S(a,b,i,j) +=! Q(a,i,d) * P(b,j,d)
         Best(a,b,i) min=! Shift(j) - 2 * S(a,b,i,j) })",
                                          inputs_of({{5, 19, 32}, {140, 64, 32}, {64}})}};
  for (const Example& example : examples) {
    EXPECT_EQ(plan_of(where_offered("splits", swept(example))).temporary_bytes, 0) << example.source;
    EXPECT_TRUE(matches_reference(GetParam(), swept(example))) << example.source;
  }
}

TEST_P(Sweeps, APickedScoreHasTheBitsOfItsRow) {
  const Tensor x = random_between(-20, 20, Type::bfloat16, {100, 136});
  const Example example{R"(def f<T>(T(N,D) X) -> (float O) {
      S(i,j) +=! X(i,d) * X(j,d) / 3
      Top(i) max=! S(i,j)
      O(i) = Top(i) - S(i,i) })",
                        {x}};
  EXPECT_THAT(values_of(run(GetParam(), swept(example)).front()), Each(0));
}

TEST(SweepPlans, LeaveInMemoryWhatAnotherStageNeedsThere) {
  const Example example{R"(def f<T>(T(N,D) X, T(M,D) Y) -> (Top, Share) {
      S(i,j) +=! X(i,d) * Y(j,d)
      Top(i) max=! S(i,j)
      Share(i,j) = S(i,j) - Top(i) })",
                        inputs_of({{4096, 64}, {4096, 64}})};
  // Either all that reads the product computes it by the same instructions, or it is computed once.
  const std::vector<std::string> steps = steps_of(example);
  EXPECT_THAT(steps, testing::AnyOf(Each(Not(HasSubstr("a sweep"))), Each(Not(HasSubstr(": tiled")))));
}

TEST_P(Sweeps, StoreAFunctionOfProducts) {
  const std::vector<Example> examples = {
      {R"(def f<T>(T(M,D) X, T(F,D) Gate, T(F,D) Up) -> (O) {
         G(m,f) +=! X(m,d) * Gate(f,d)
         U(m,f) +=! X(m,d) * Up(f,d)
         O(m,f) = G(m,f) * sigmoid(G(m,f)) * U(m,f) })",
       inputs_of({{70, 200}, {300, 200}, {300, 200}})},
      {R"(def f<T>(T(M,D) X, T(D,F) W, T(M,R) Low, T(F,R) Up) -> (float O) {
         O(m,f) +=! X(m,d) * W(d,f)
         O(m,f) += Low(m,r) * Up(f,r) })",
       inputs_of({{130, 136}, {136, 104}, {130, 4}, {104, 4}}, Type::half)},
      {R"(def f<T>(T(N,H,W,C) X, T(K,3,3,C) F, T(K) Bias) -> (O) {
         A(n,h,w,k) +=! pad(X(n,2*h+r-1,w+s-1,c), 0) * F(k,r,s,c) where h in 0:H/2, w in 0:W
         O(n,h,w,k) = tanh(A(n,h,w,k) / 9 + Bias(k)) })",
       inputs_of({{2, 14, 9, 24}, {37, 3, 3, 24}, {37}})},
      {R"(def f<T>(T(B,M,D) X, T(B,F,D) W) -> (float O) { O(b,f,m) +=! X(b,m,d) * W(b,f,d) })",
       inputs_of({{150, 24, 16}, {150, 3, 16}})}};
  for (const Example& example : examples)
    EXPECT_TRUE(matches_reference(GetParam(), swept(example))) << example.source;
}

TEST_P(Sweeps, AScaledScoreEqualsItsStoredMaximum) {
  const Example example{R"(def f<T>(T(N,D) X, T(M,D) Y) -> (float Top, float Gap) {
      P(i,j) +=! X(i,d) * Y(j,d)
      S(i,j) = P(i,j) / 3
      Top(i) max=! S(i,j)
      Gap(i) min=! abs(S(i,j) - Top(i)) })",
                        inputs_of({{70, 24}, {40, 24}})};
  EXPECT_THAT(values_of(run(GetParam(), swept(example)).back()), Each(0));
}

TEST_P(Sweeps, AStoredProductKeepsTheCheckOfItsScale) {
  const Tensor x = random_between(4e18, 5e18, Type::bfloat16, {64, 64});
  Example example{
      "def f<T>(T(N,D) X, T(M,D) Y) -> (float O) { S(i,j) +=! X(i,d) * Y(j,d) / D  O(i,j) = log(S(i,j)) }",
      {x, x}};
  for (const plan::Decision& decision : plan_of(example).decisions) {
    if (decision.name.ends_with(".sweep")) example.options[decision.name] = 1;
  }
  EXPECT_THAT(values_of(run(GetParam(), example).front()), Each(testing::DoubleNear(85.9, 0.3)));
}

TEST_P(Sweeps, AReducedProductKeepsTheCheckOfItsScale) {
  const Tensor large = random_between(4e18, 5e18, Type::bfloat16, {2, 70, 64});
  for (const double sign : {1, -1}) {
    const Tensor other = random_between(sign * 4e18, sign * 5e18, Type::bfloat16, {2, 70, 64}, 2);
    const Example example{
        "def f<T>(T(B,N,D) X, T(B,M,D) Y) -> (float O) { S(b,i,j) +=! X(b,i,d) * Y(b,j,d) / D  O(b,i) max=! "
        "S(b,i,j) }",
        {large, other}};
    EXPECT_THAT(values_of(run(GetParam(), swept(example)).front()),
                Each(testing::DoubleNear(sign * 2e37, 3e36)));
    EXPECT_TRUE(matches_reference(GetParam(), swept(example)));
  }
}

TEST_P(Sweeps, TwoOutputsShareOneSum) {
  const Example example =
      swept({R"(def f<T>(T(N,D) Q, T(M,D) K, T(M,E) V) -> (float O, float L, float Total) {
      S(i,j) +=! Q(i,d) * K(j,d)
      Top(i) max=! S(i,j)
      Total(i) +=! exp(S(i,j) - Top(i))
      Again(i,e) +=! T(exp(S(i,j) - Top(i))) * V(j,e)
      O(i,e) = Again(i,e) * 0 + Total(i)
      L(i) = Top(i) + log(Total(i)) })",
             inputs_of({{70, 16}, {300, 16}, {300, 8}})});
  for (const int64_t splits : {1, 5}) {
    const Example chosen = with("splits", with("columns", with("warpgroups", example, 1), 64), splits);
    EXPECT_TRUE(matches_reference(GetParam(), chosen));
  }
  const std::vector<Tensor> outputs = run(GetParam(), example);
  const std::vector<double> repeated = values_of(outputs.front());
  const std::vector<double> totals = values_of(outputs.back());
  for (size_t k = 0; k < repeated.size(); ++k) ASSERT_EQ(repeated[k], totals[k / 8]) << k;
}

TEST_P(Sweeps, ReduceAndStoreARowAtOnce) {
  for (const std::string rest :
       {"Mean(m) +=! A(m,f) / F\nVar(m) +=! (A(m,f) - Mean(m)) * (A(m,f) - Mean(m)) / F\n"
        "O(m,f) = (A(m,f) - Mean(m)) * rsqrt(Var(m) + 1e-5) * W(f,0)",
        "Top(m) max=! A(m,f)\nSum(m) +=! exp(A(m,f) - Top(m))\nO(m,f) = exp(A(m,f) - Top(m)) / Sum(m)"}) {
    const Example example =
        swept({"def f<T>(T(M,D) X, T(F,D) W) -> (O) { A(m,f) +=! X(m,d) * W(f,d)\n" + rest + " }",
               inputs_of({{100, 40}, {72, 40}})});
    EXPECT_EQ(steps_of(example).size(), 1) << rest;
    EXPECT_TRUE(matches_reference(GetParam(), example)) << rest;
  }
}

TEST_P(Sweeps, ReduceOverRowsAndColumns) {
  const Example example = swept({R"(def f<T>(T(N,D) X, T(N,D) Y) -> (float Loss) {
      S(i,j) +=! X(i,d) * Y(j,d)
      Loss +=! log1p(exp(i == j ? -S(i,j) : S(i,j) - 3)) / N })",
                                 inputs_of({{1024, 8}, {1024, 8}})});
  EXPECT_LT(plan_of(example).temporary_bytes.typical(), 1024 * 1024);
  EXPECT_TRUE(matches_reference(GetParam(), example));
}

TEST_P(Sweeps, KeepAChainOfLayersInRegisters) {
  const std::string source =
      R"(def f<T>(T(M,I) X, T(J,I) W1, T(J,I) Gate, T(K,J) W2, T(K) Bias, T(K,L) W3, T(P,L) W4) -> (O) {
      A(m,j) +=! X(m,i) * W1(j,i)
      G(m,j) +=! X(m,i) * Gate(j,i)
      B(m,k) +=! tanh(A(m,j)) * sigmoid(G(m,j)) * W2(k,j)
      C(m,l) +=! max(B(m,k) + Bias(k), 0) * W3(k,l)
      O(m,p) +=! sigmoid(C(m,l) / 64) * W4(p,l) })";
  for (const int64_t width : {5, 300}) {
    const Example example =
        swept({source,
               inputs_of({{150, 72}, {40, 72}, {40, 72}, {48, 40}, {48}, {48, 24}, {width, 24}}),
               {},
               false,
               kRounding});
    EXPECT_THAT(steps_of(example), Contains(HasSubstr("in a chain"))) << width;
    EXPECT_TRUE(matches_for_each_choice(GetParam(), example, "warpgroups")) << width;
  }
}

TEST_P(Sweeps, ComputeAFactorOnTheWay) {
  std::vector<Input> packed = inputs_of({{3, 512}, {70, 4}});
  packed.emplace_back(random_between(0, 256, Type::uint8, {70, 256}));
  const std::vector<Example> examples = {{R"(def f<T>(T(M,K) X, T(N,G) Scale, uint8(N,P) Packed) -> (O) {
         W(n,k) = (code - 8) * Scale(n,k/(K/G)) where code = k % 2 == 0 ? Packed(n,k/2) % 16 : Packed(n,k/2) / 16, k in 0:K
         O(m,n) +=! X(m,k) * W(n,k) })",
                                          packed},
                                         {R"(def f<T>(T(M,D) X, T(D) Gain, T(F,D) W) -> (O) {
         Power(m) +=! X(m,d) * X(m,d) / D
         O(m,f) +=! X(m,d) * rsqrt(Power(m)) * Gain(d) * W(f,d) })",
                                          inputs_of({{150, 520}, {520}, {24, 520}}),
                                          {},
                                          false,
                                          kRounding},
                                         {R"(def f<T>(T(N,D) Q, T(M,D) K, T(M,E) V) -> (O) {
         S(i,j) +=! tanh(Q(i,d)) * K(j,d)
         O(i,e) +=! sigmoid(S(i,j)) * V(j,e) })",
                                          inputs_of({{70, 40}, {200, 40}, {200, 8}}),
                                          {},
                                          false,
                                          kRounding}};
  for (const Example& written : examples) {
    const Example example = with("prologue", swept(written), &written == examples.data() ? 2 : 1);
    EXPECT_THAT(steps_of(example), Contains(HasSubstr("with a prologue"))) << example.source;
    EXPECT_TRUE(matches_for_each_choice(GetParam(), example, "warpgroups splits")) << example.source;
  }
}

TEST_P(Sweeps, NormaliseWeightsThatHaveNoMaximum) {
  const std::string source = R"(def f<T>(T(N,D) Q, T(M,D) K, T(M,E) V, float shift) -> (O) {
      S(i,j) +=! Q(i,d) * K(j,d)
      Weight(i,j) = T(exp(S(i,j) / 8 + shift))
      Sum(i) +=! Weight(i,j)
      O(i,e) +=! T(Weight(i,j) / Sum(i)) * T(V(j,e) * 1000) })";
  for (const double shift : {0, 80, -90}) {
    std::vector<Input> inputs = inputs_of({{20, 16}, {40, 16}, {40, 8}});
    inputs.emplace_back(shift);
    const Example example = swept({source, inputs, {}, false, kRounding});
    EXPECT_THAT(steps_of(example), Contains(HasSubstr("a last product")));
    EXPECT_TRUE(matches_reference(GetParam(), example)) << shift;
  }
}

TEST_P(Sweeps, FuseOtherSpellingsOfSoftmax) {
  for (const std::string weight :
       {"exp(S(i,j) - (Top(i) + log(Sum(i))))", "exp(S(i,j) - Top(i) - log(Sum(i)))",
        "exp(S(i,j) - Top(i)) * (1 / Sum(i))"}) {
    std::vector<Input> inputs = inputs_of({{20, 16}, {40, 16}, {40, 8}});
    inputs.emplace_back(-0.3);
    const Example example = swept({fmt::format(R"(def f<T>(T(N,D) Q, T(M,D) K, T(M,E) V, float c) -> (O) {{
        S(i,j) +=! Q(i,d) * K(j,d) * c
        Top(i) max=! S(i,j)
        Sum(i) +=! exp(S(i,j) - Top(i))
        O(i,e) +=! T({}) * V(j,e) }})",
                                               weight),
                                   inputs,
                                   {},
                                   false,
                                   kRounding});
    EXPECT_EQ(steps_of(example).size(), 1) << weight;
    EXPECT_TRUE(matches_reference(GetParam(), example)) << weight;
  }
}

TEST_P(Sweeps, StoreSeveralResultsOfTheSameProducts) {
  for (const std::string source : {R"(def f<T>(T(N,D) Q, T(M,D) K, T(M,E) V) -> (O, Top, Sum, Copy) {
      S(i,j) +=! Q(i,d) * K(j,d)
      Top(i) max=! S(i,j)
      Sum(i) +=! exp(S(i,j) - Top(i))
      Weight(i,j) = exp(S(i,j) - Top(i)) / Sum(i)
      Mixed(i,e) +=! Weight(i,j) * V(j,e)
      O(i,e) = tanh(Mixed(i,e))
      Copy(i,e) = Mixed(i,e) })",
                                   R"(def f<T>(T(N,D) Q, T(M,D) K, T(M,E) V) -> (O, Copy) {
      S(i,j) +=! Q(i,d) * K(j,d)
      O(i,j) = tanh(S(i,j)) * V(j,0)
      Copy(i,j) = S(i,j) })"}) {
    const Example example =
        swept_like({source, inputs_of({{70, 16}, {90, 16}, {90, 8}}), {}, false, kRounding},
                   {{32768, 64}, {4096, 64}, {4096, 64}});
    EXPECT_THAT(steps_of(example), Contains(HasSubstr("a sweep")).Times(1)) << source;
    EXPECT_TRUE(matches_for_each_choice(GetParam(), example, "columns")) << source;
  }
}

TEST_P(Sweeps, JoinResultsThatHaveADimensionOfOne) {
  const Example example = swept_like({R"(def f<T>(T(B,M,D) Q, T(N,D) K) -> (A, C, E) {
      S(b,i,j) +=! Q(b,i,d) * K(j,d)
      A(i,b,j) = sin(S(b,i,j))
      C(b,i,j) = tanh(S(b,i,j))
      E(b,i,j) = sigmoid(S(b,i,j)) })",
                                      inputs_of({{1, 70, 16}, {40, 16}}),
                                      {},
                                      false,
                                      kRounding},
                                     {{1, 4096, 64}, {4096, 64}});
  EXPECT_THAT(steps_of(example), Contains(HasSubstr("a sweep")));
  EXPECT_TRUE(matches_reference(GetParam(), example));
}

TEST_P(Sweeps, AddAProductToTheNextOneOfTheSameWidth) {
  EXPECT_TRUE(matches_reference(GetParam(), swept_like({R"(def f<T>(T(M,D) Q, T(N,D) K, T(N,N) V) -> (O) {
      S(i,j) +=! Q(i,d) * K(j,d)
      P(i,k) +=! tanh(S(i,j)) * V(j,k)
      O(i,k) = S(i,k) + P(i,k) })",
                                                        inputs_of({{70, 32}, {32, 32}, {32, 32}}),
                                                        {},
                                                        false,
                                                        kRounding},
                                                       {{8192, 64}, {64, 64}, {64, 64}})));
}

TEST_P(Sweeps, GiveANamedProductOneValue) {
  const std::string after = R"(def f<T>(T(M,D) X, T(N,D) W) -> (O) {
      S(i,j) +=! X(i,d) * W(j,d)
      Huge(i,j) = S(i,j) * 1.3e12
      O(i,j) = exp(Huge(i,j) - max(Huge(i,j), -1e30)) })";
  const std::string before = R"(def f<T>(T(M,D) X, T(N,D) W) -> (O) {
      Huge(i,d) = X(i,d) * 1.3e12
      One(i,d) = exp(Huge(i,d) - max(Huge(i,d), -1e30))
      O(i,j) +=! One(i,d) * W(j,d) })";
  for (const Type type : {Type::bfloat16, Type::float32}) {
    const std::vector<Input> inputs = inputs_of({{70, 32}, {40, 32}}, type);
    EXPECT_TRUE(matches_reference(GetParam(), swept({after, inputs})));
    EXPECT_TRUE(matches_for_each_choice(GetParam(), swept({before, inputs}), "prologue"));
  }
}

/// The sums are exact, so only the quotient's last bit, which is worth 8 and more, can spoil a weight.
TEST_P(Sweeps, DivideHugeScoresExactlyWithoutARunningMaximum) {
  for (const int depth : {8, 24, 40, 128}) {
    std::vector<Input> inputs = inputs_of({{40, 8}});
    inputs.emplace_back(random_between(1, 100, Type::int32, {70, depth}));
    inputs.emplace_back(random_between(1, 100, Type::int32, {40, depth}, 2));
    const Example example = swept({R"(def f<T>(T(M,E) V, int(N,D) Q, int(M,D) K) -> (O) {
        S(i,j) +=! T(Q(i,d) * 1024) * T(K(j,d) * 1024)
        Seen(i,j) = S(i,j) / sqrt(D)
        Whole(i,j) +=! Q(i,d) * K(j,d)
        Most(i) max=! Whole(i,j)
        Top(i) = float(Most(i)) * 1048576 / sqrt(D)
        O(j,d) +=! T(exp(Seen(i,j) - Top(i))) * T(Q(i,d)) })",
                                   inputs,
                                   {},
                                   false,
                                   kRounding});
    EXPECT_THAT(steps_of(example), Contains(AllOf(HasSubstr("a last product"), Not(HasSubstr("running")))))
        << depth;
    EXPECT_TRUE(matches_reference(GetParam(), example)) << depth;
  }
}

TEST_P(Sweeps, WeighByTheSlopeOfASigmoid) {
  for (const int gain : {1, 30}) {
    std::vector<Input> inputs = inputs_of({{20, 16}, {140, 16}, {140, 8}});
    inputs.emplace_back(gain);
    const Example example = swept({R"(def f<T>(T(N,D) Q, T(M,D) K, T(M,E) V, float gain) -> (O) {
        S(i,j) +=! Q(i,d) * K(j,d)
        O(i,e) +=! (s * (1 - s)) * V(j,e) where s = sigmoid(S(i,j) * gain - 1) })",
                                   inputs,
                                   {},
                                   false,
                                   kRounding});
    EXPECT_THAT(steps_of(example), Contains(HasSubstr("a last product")));
    EXPECT_TRUE(matches_reference(GetParam(), example)) << gain;
  }
}

TEST_P(Sweeps, CopyAFactorThatIsPartOfAnother) {
  EXPECT_TRUE(matches_reference(GetParam(), swept({R"(def f<T>(T(M,D) X, T(F,D) W, T(F,D) U) -> (O) {
      A(m,f) +=! X(m,d) * W(f,d)
      B(m,f) +=! T(X(m,d) * X(m,d)) * U(f,d)
      O(m,f) = A(m,f) * B(m,f) })",
                                                   inputs_of({{20, 13}, {9, 13}, {9, 13}})})));
}

TEST_P(Sweeps, CopyAnImageAndNotItsWindows) {
  const std::string source = R"(def f<T>(T(N,C,H,W) X, T(K,C,5,5) F) -> (O) {
      O(n,k,h,w) +=! pad(X(n,c,h+r-2,w+s-2), 0) * F(k,c,r,s) where h in 0:H, w in 0:W })";
  const Example example =
      where_offered("splits", swept({source, inputs_of({{2, 16, 13, 11}, {3, 16, 5, 5}})}));
  EXPECT_LT(plan_of(example).temporary_bytes.typical(), 2 * 2 * (2 * 16 * 13 * 11));
  EXPECT_TRUE(matches_reference(GetParam(), example));
}

TEST_P(Sweeps, AddToAStridedBufferAndOverwriteAnInput) {
  const Example example{R"(def f<T>(T(N,N) X, T(N,N) W) -> (O) {
      A(i,j) +=! X(i,d) * W(j,d)
      O(i,j) = tanh(A(i,j) / 16) })",
                        inputs_of({{264, 264}, {264, 264}})};
  ASSERT_THAT(steps_of(example), Contains(HasSubstr("a sweep")));
  const Function f = define(example.source, {.device = GetParam()})["f"];
  const Tensor x = example.inputs[0].tensor.to(GetParam());
  const Tensor w = example.inputs[1].tensor.to(GetParam());
  const std::vector<double> alone = values_of(f.call({x, w}).front());

  const auto whole = std::make_shared<Tensor>(random(Type::bfloat16, {264, 528}).to(GetParam()));
  const Tensor buffer({whole->data(), Type::bfloat16, {264, 264}, {2, 528}}, GetParam(), whole);
  std::vector<double> sums = values_of(buffer);
  for (size_t k = 0; k < sums.size(); ++k) sums[k] += alone[k];
  f.run({x, w}, {Output::add_to(buffer)});
  EXPECT_THAT(values_of(buffer), testing::Pointwise(testing::DoubleNear(kRounding), sums));

  f.run({x, w}, {Output::overwrite(x)});
  EXPECT_EQ(values_of(x), alone);
}

TEST(SweepPlans, StoreProjectionsButNotScores) {
  const Example example{R"(def f<T>(T(N,C) X, T(3,D,C) W) -> (O) {
      Q(i,d) +=! X(i,c) * W(0,d,c)
      K(i,d) +=! X(i,c) * W(1,d,c)
      V(i,d) +=! X(i,c) * W(2,d,c)
      S(i,j) +=! T(Q(i,d)) * T(K(j,d))
      Top(i) max=! S(i,j)
      Sum(i) +=! exp(S(i,j) - Top(i))
      O(i,d) +=! T(exp(S(i,j) - Top(i)) / Sum(i)) * T(V(j,d)) })",
                        inputs_of({{8192, 64}, {3, 64, 64}})};
  EXPECT_THAT(steps_of(example), Contains(HasSubstr("a last product")));
  EXPECT_LT(plan_of(example).temporary_bytes.typical(), 8192 * 8192);
}

TEST(SweepPlans, StoreAWideHiddenLayerIn16Bits) {
  const Example example{R"(def f<T>(T(M,D) X, T(F,D) W, T(D,F) U) -> (O) {
      A(m,f) +=! X(m,d) * W(f,d)
      G(m,f) = T(tanh(A(m,f)))
      O(m,d) +=! G(m,f) * U(d,f) })",
                        inputs_of({{4096, 512}, {1024, 512}, {512, 1024}})};
  EXPECT_EQ(plan_of(example).temporary_bytes, 2 * 4096 * 1024);
}

}  // namespace
}  // namespace tc::test
