#include <gmock/gmock.h>

#include "tests/support/programs.h"

namespace tc::test {
namespace {

using testing::SizeIs;

TC_DEVICE_SUITE(Direct);

const char* const kSoftmax = R"(def f(float(R,C) X) -> (O) {
  Top(r) max=! X(r,c)
  E(r,c) = exp(X(r,c) - Top(r))
  Sum(r) +=! E(r,c)
  O(r,c) = E(r,c) / Sum(r)
})";

TEST_P(Direct, NormalisesRowsInOneKernel) {
  EXPECT_THAT(plan_of({kSoftmax, {{4096, 4096}}}).steps, SizeIs(1));
  for (const int64_t columns : {1, 5, 33, 4100}) {
    const Example example{kSoftmax, {{7, columns}}};
    EXPECT_THAT(plan_of(example).steps, SizeIs(1));
    EXPECT_TRUE(matches_reference(GetParam(), example));
  }
  EXPECT_TRUE(matches_reference(GetParam(), with({kSoftmax, {{7, 4100}}}, {{"team", 8}, {"unroll", 4}})));
}

TEST_P(Direct, SplitsALongReductionOverBlocks) {
  const Example example{R"(def f(float(N,C) X, int(M) Y) -> (Columns, Least) {
    Columns(c) +=! X(n,c)
    Least min=! Y(m) - m % 7
  })",
                        {{20011, 6}, {300007}}};
  EXPECT_GT(plan_of(example).temporary_bytes.typical(), 0);
  EXPECT_TRUE(matches_reference(GetParam(), example));
}

TEST_P(Direct, LeavesNoLongReductionToAFewBlocks) {
  for (const char* body :
       {"A min=! X(r,c)  B max=! X(r,c)", "Mean +=! X(r,c) / (R*C)  A +=! square(X(r,c) - Mean)  B = A",
        "Mean(c) +=! X(r,c) / R  A(c) +=! square(X(r,c) - Mean(c))  B(r,c) = X(r,c) / A(c)",
        "A(c) +=! X(r,c)  B(c) max=! abs(X(r,c) - A(c) / R)"}) {
    const std::string source = fmt::format("def f(float(R,C) X) -> (A, B) {{ {} }}", body);
    for (const plan::Step& step : plan_of({source, {{40000, 200}}}).steps) {
      const auto reads_x = [](const plan::Operand& operand) {
        return operand.space == plan::Operand::Space::argument && operand.slot == 0;
      };
      const int64_t least = std::ranges::any_of(step.operands, reads_x) ? 100 : 1;
      EXPECT_GE(std::get<plan::Launch>(step.action).blocks.typical(), least) << body;
    }
    EXPECT_TRUE(matches_reference(GetParam(), {source, {{9001, 6}}}));
  }
}

TEST_P(Direct, ReducesEachRowOnceBesideATinyReductionOfColumns) {
  const Example example{R"(def f(int(R,C) X) -> (O) {
    Column(c) +=! X(r,c)
    Y(r,c) = X(r,c) + Column(c)
    Row(r) +=! Y(r,c)
    O(r,c) = Row(r) - Y(r,c)
  })",
                        {{5, 6000}}};
  const plan::Plan plan = plan_of(example);
  ASSERT_THAT(plan.steps, SizeIs(1));
  EXPECT_LE(std::get<plan::Launch>(plan.steps.front().action).blocks.typical(), 5);
  EXPECT_TRUE(matches_reference(GetParam(), example));
}

TEST_P(Direct, GoesOverALargeTensorInEitherDirection) {
  const Example example{R"(def f(double(N) X) -> (O, Running) {
    Top max=! X(i)
    O(i) = X(i) / Top
    Running(i) = O(i) + pad(Running(i-1), 0) / 2
  })",
                        {{4'000'001}}};  // Over half of an H200's second cache.
  EXPECT_TRUE(matches_reference(GetParam(), with(example, {{"alternate", 1}})));
}

TEST_P(Direct, TakesTwoStatisticsOfARowInOneKernel) {
  const Example example{R"(def f(float(R,C) X) -> (Mean, Spread) {
    Mean(r) +=! X(r,c) / C
    Spread(r) +=! square(X(r,c) - Mean(r))
  })",
                        {{9, 700}}};
  EXPECT_THAT(plan_of(example).steps, SizeIs(1));
  EXPECT_TRUE(matches_for_each_choice(GetParam(), example, "lanes_reduce"));
}

TEST_P(Direct, SumsColumnsInThePassOverTheRows) {
  const char* norm = R"(def f<T>(T(B,R,C) X, T(B,R,C) dO, T(C) Gain) -> (dGain, dBias, dX) {
    dGain(c) +=! dO(b,r,c) * X(b,r,c)
    dBias(c) +=! dO(b,r,c) / 2
    Along(b,r) +=! dO(b,r,c) * Gain(c) * X(b,r,c)
    dX(b,r,c) = dO(b,r,c) * Gain(c) - Along(b,r) * X(b,r,c) })";
  const char* filter = R"(def f(double(R,C) X, double(R,C) dO) -> (dA, dF) {
    dA(r,c) = dO(r,c) * tanh(X(r,c))
    dF(w,c) +=! dA(r,c) * pad(X(r+w-2,c), 0) where w in 0:3 })";
  for (const Example& written :
       {Example{norm, {{3, 701, 20}, {3, 701, 20}, {20}}},
        Example{norm, {{2, 70, 2100}, {2, 70, 2100}, {2100}}}, Example{filter, {{333, 17}, {333, 17}}}}) {
    const Example example = with("ride", written);
    EXPECT_THAT(plan_of(example).steps.front().description, testing::HasSubstr("column sums"));
    EXPECT_TRUE(matches_for_each_choice(GetParam(), example, written.inputs.size() == 2 ? "team" : "ride"));
  }
}

TEST_P(Direct, SharesTheCostlyTermsOfSlidingWindows) {
  const char* source = R"(def f(float(B,N,C) X, float(W,C) F, float(B,N,C) dO) -> (dX, dF) {
    A(b,n,c) +=! pad(X(b,n+w-2,c), 0) * F(w,c) where n in 0:N
    dA(b,n,c) = dO(b,n,c) * tanh(A(b,n,c))
    dX(b,n,c) +=! pad(dA(b,n-w+2,c), 0) * F(w,c) where n in 0:N
    dF(w,c) +=! dA(b,n,c) * pad(X(b,n+w-2,c), 0) where w in 0:W })";
  const auto inputs = [](const Shape& shape) { return std::vector<Input>{shape, {3, shape.back()}, shape}; };
  const auto tiled = [&](const Shape& shape) {
    Example example = with("ride", with("inline", with("stream", {source, inputs(shape)}, 0)));
    EXPECT_THAT(plan_of(example).steps.front().description,
                testing::HasSubstr("tiled along dimension 1, with"));
    return example;
  };
  EXPECT_TRUE(matches_reference(GetParam(), tiled({1, 48, 301})));
  EXPECT_TRUE(matches_as_sizes_change(GetParam(), tiled({3, 77, 18}), {inputs({2, 69, 18})}));
}

TEST_P(Direct, SumsTheColumnsOfEachHeadInThePassOverItsRows) {
  const char* source = R"(def f(float(R,H,C) X, float(R,H,C) dO) -> (dGain, dX) {
    dGain(h,c) +=! dO(r,h,c) * X(r,h,c)
    Along(r,h) +=! dO(r,h,c) * X(r,h,c)
    dX(r,h,c) = dO(r,h,c) - Along(r,h) * X(r,h,c) })";
  const auto inputs = [](int64_t rows) { return std::vector<Input>(2, Shape{rows, 3, 20}); };
  const Example example = with("ride", {source, inputs(2901)});
  EXPECT_THAT(plan_of(example).steps.front().description, testing::HasSubstr("column sums"));
  EXPECT_TRUE(matches_as_sizes_change(GetParam(), example, {inputs(2750), inputs(3333)}));
}

TEST_P(Direct, SumsTheColumnsOfEachItemInThePassOverItsRows) {
  const char* source = R"(def f(float(B,R,C) X, float(B,R,C) dO, float(B,C) Gain) -> (dGain, dX) {
    dGain(b,c) +=! dO(b,r,c) * X(b,r,c)
    Along(b,r) +=! dO(b,r,c) * X(b,r,c)
    dX(b,r,c) = dO(b,r,c) * Gain(b,c) - Along(b,r) * X(b,r,c) })";
  const auto inputs = [](int64_t batch, int64_t rows, int64_t columns) {
    return std::vector<Input>{{batch, rows, columns}, {batch, rows, columns}, {batch, columns}};
  };
  const Example example = with("ride", {source, inputs(5, 401, 68)});
  EXPECT_THAT(plan_of(example).steps.front().description, testing::HasSubstr("column sums"));
  EXPECT_TRUE(matches_as_sizes_change(GetParam(), example, {inputs(7, 333, 68), inputs(4, 290, 68)}));
  EXPECT_TRUE(matches_for_each_choice(GetParam(), with("ride", {source, inputs(3, 70, 580)}), "team"));
}

TEST_P(Direct, ReducesShortRunsThatLieBetweenThoseOfOtherResults) {
  const char* source = R"(def f(float(N,S,G,C) X) -> (O) {
    Mean(n,g) +=! X(n,s,g,c) / (S * C)
    Variance(n,g) +=! square(X(n,s,g,c) - Mean(n,g)) / (S * C)
    O(n,s,g,c) = (X(n,s,g,c) - Mean(n,g)) * rsqrt(Variance(n,g)) })";
  const Example example{source, {{2, 1300, 17, 6}}};
  EXPECT_TRUE(matches_for_each_choice(GetParam(), example, "split_runs"));
  EXPECT_TRUE(matches_as_sizes_change(GetParam(), example, {{{3, 1100, 17, 6}}}));
}

TEST_P(Direct, ReducesRowsInThePassThatScalesThem) {
  const char* source = R"(def f(half(R,C) X, float(R,C) Y, float(R) Scale) -> (half Z, Next) {
    Z(r,c) = X(r,c) / Scale(r)
    Along(r) +=! Z(r,c) * Y(r,c)
    Next(r) = Along(r) - pad(Along(r-1), 0) + pad(Along(r+1), 0) })";
  const Example example = with("ride", with("inline", {source, {{70, 36}, {70, 36}, {70}}}, 0));
  EXPECT_THAT(plan_of(example).steps, SizeIs(2));
  EXPECT_TRUE(matches_reference(GetParam(), example));
}

TEST_P(Direct, ReducesShortRowsBesideColumnSumsWhileItOverwritesThem) {
  for (const std::string term : {"Z(r,h,c)", "Z(r,h,c) * pad(Z(r-1,h,c), 0)"}) {
    const std::string source = R"(def f(float(R,H,C) X) -> (Z, Along, Down) {
      Z(r,h,c) = 2 * X(r,h,c) + 1
      Along(r,h) +=! )" + term +
                               R"(
      Down(h,c) +=! Z(r,h,c) })";
    const Shape shape{70, 3, 16};
    const Example example = with("ride", {source, {random(Type::float32, shape)}});
    const Tensor buffer = random(Type::float32, shape).to(GetParam());
    const Function function = define(source, {.device = GetParam(), .options = example.options})["f"];
    std::vector<Tensor> outputs = function.call({buffer}, {buffer, {}, {}});
    outputs.front() = buffer;
    for (Tensor& output : outputs) output = output.to(Device::cpu());
    EXPECT_TRUE(are_right(example, outputs)) << term;
  }
}

TEST_P(Direct, StoresAShortSumOfEachColumnInThePassOverTheRows) {
  const char* source = R"(def f(float(R,C) X, float(C,K) W) -> (Z, Bias) {
    Own(c) +=! W(c,k)
    Along(r) +=! X(r,c)
    Z(r,c) = X(r,c) - Along(r) + Own(c)
    Bias(c) +=! W(c,k) })";
  const Example example = with("inline", {source, {{70, 50}, {50, 3}}});
  EXPECT_THAT(plan_of(example).steps, SizeIs(1));
  EXPECT_TRUE(matches_as_sizes_change(GetParam(), example, {{{70, 41}, {41, 3}}}));
}

TEST_P(Direct, TotalsWeightsInThePassThatAppliesThem) {
  const char* source = R"(def f(float(N) X, float(M) Y, float(M,D) V) -> (Mass, Mixed) {
    Mass(i) +=! exp(tanh(X(i) * Y(j)))
    Mixed(i,d) +=! exp(tanh(X(i) * Y(j))) * V(j,d) })";
  const Example example{source, {{37}, {150}, {150, 3}}};
  EXPECT_THAT(plan_of(example).steps.front().description, testing::ContainsRegex("Mixed[^ ]*, Mass"));
  EXPECT_TRUE(matches_for_each_choice(GetParam(), example, "y_index"));
}

TEST_P(Direct, FinishesAColumnSumBeforeAnotherReadsIt) {
  const Example example{R"(def f(float(N,D) X) -> (Y, Mean, Deviation) {
    Y(n,d) = tanh(X(n,d))
    Mean(d) +=! X(n,d) / N
    Deviation(d) +=! abs(X(n,d) - Mean(d)) })",
                        {{4096, 1024}}};
  EXPECT_TRUE(matches_reference(GetParam(), example));
}

TEST_P(Direct, TakesVectorsAcrossTheEndsOfLongOddRows) {
  const Example example{
      "def f(half(A,B,C) X, float(A,B) Top, float(B,C) Gain) -> (O) { O(a,b,c) = (X(a,b,c) - Top(a,b)) * "
      "Gain(b,c) + a + c }",
      {{2, 4, 2051}, {2, 4}, {4, 2051}}};
  EXPECT_TRUE(matches_for_each_choice(GetParam(), example, "x_vector"));
}

TEST_P(Direct, SharesArithmeticAlongAShortLastIndex) {
  const Example example{R"(def f(float(N,D) X, float(M,D) Y) -> (Force) {
    Force(i,d) +=! exp(tanh(X(i,0) * Y(j,1))) * (X(i,d) - Y(j,d)) })",
                        {{37, 3}, {150, 3}}};
  EXPECT_TRUE(matches_for_each_choice(GetParam(), with("tiled", example, 0), "y_index"));
}

TEST_P(Direct, TransposesTilesThatAreNotFull) {
  const char* source = "def f<T>(T(A,B,C) X) -> (O) { O(c,b,a) = X(a,b,c) }";
  EXPECT_TRUE(matches_for_each_choice(GetParam(), {source, {{36, 3, 44}}}, "y_index"));
  const Example bytes{source, {random(Type::uint8, {67, 2, 131})}};
  EXPECT_TRUE(matches_for_each_choice(GetParam(), bytes, "staged"));
  EXPECT_TRUE(matches_for_each_choice(GetParam(), bytes, "span"));
  EXPECT_TRUE(matches_reference(GetParam(), with("x_first", bytes)));
  EXPECT_TRUE(matches_reference(GetParam(), with("load_onward", {source, {{37, 3, 45}}})));
  EXPECT_TRUE(matches_reference(
      GetParam(), {"def f(half(A,B) X, double(B,A) Y) -> (O) { O(a,b) = pad(Y(b-1,a), 2) * X(a,b) + Y(b,a) }",
                   {{70, 40}, {40, 70}}}));
}

TEST_P(Direct, ReducesAlongEitherAxisOfThreads) {
  const Example example{"def f(double(A,B,C) X) -> (O) { O(b) max=! X(a,b,c) * a }", {{9, 21, 14}}};
  EXPECT_TRUE(matches_for_each_choice(GetParam(), example, "lanes_reduce"));
}

}  // namespace
}  // namespace tc::test
