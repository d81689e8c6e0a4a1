#include <gmock/gmock.h>

#include <cmath>

#include "tests/schedule/sweep_examples.h"

namespace tc::test {
namespace {

using testing::Contains;
using testing::Each;
using testing::HasSubstr;
using testing::Not;

TC_DEVICE_SUITE(Winners);

constexpr const char* kGap = R"(def gap<T>(T(N,D) X, T(C,D) Y) -> (Gap) {
    Dot(n,c) +=! X(n,d) * Y(c,d)
    Length(c) +=! square(Y(c,d))
    Gap(n) min=! Length(c) - 2 * Dot(n,c) }
  def f<T>(T(N,D) X, T(C,D) Y, T(N) G) -> (dX, dY) { dX, dY = grad(gap)(X, Y, G) })";
std::vector<Shape> large_gap() { return {{400000, 64}, {1024, 64}, {400000}}; }

constexpr const char* kSimilarity = R"(def score<T>(T(A,I,D) Q, T(B,J,D) K) -> (Score) {
    S(a,b,i,j) +=! Q(a,i,d) * K(b,j,d)
    Best(a,b,i) max=! S(a,b,i,j)
    Score(a,b) +=! Best(a,b,i) }
  def f<T>(T(A,I,D) Q, T(B,J,D) K, T(A,B) G) -> (dQ, dK) { dQ, dK = grad(score)(Q, K, G) })";

std::vector<Input> unfilled(const std::vector<Shape>& shapes) {
  std::vector<Input> inputs;
  inputs.reserve(shapes.size());
  for (const Shape& shape : shapes) inputs.emplace_back(Tensor::empty(Type::bfloat16, shape));
  return inputs;
}

/// Eighths, whose products add up exactly in any order, so that all devices see the same ties.
std::vector<double> eighths(const Shape& shape) {
  std::vector<double> values = values_of(random_between(-2, 2, Type::float32, shape, shape.front()));
  for (double& value : values) value = std::round(8 * value) / 8;
  return values;
}

Tensor narrow(const std::vector<double>& values, const Shape& shape) {
  const std::string source =
      fmt::format("def f(double({0}) X) -> (bfloat16 O) {{ O({1}) = X({1}) }}",
                  std::string("A,B,C", 2 * shape.size() - 1), std::string("a,b,c", 2 * shape.size() - 1));
  return run(Device::reference(), {source, {Tensor::from(values, shape)}}).front();
}

/// Item 3 is all zeros, and item 5 repeats item 4.
Tensor with_ties(const Shape& shape) {
  std::vector<double> values = eighths(shape);
  const int64_t width = shape.back();
  std::fill_n(values.begin() + 3 * width, width, 0);
  std::copy_n(values.begin() + 4 * width, width, values.begin() + 5 * width);
  return narrow(values, shape);
}

/// Small examples would not choose the sweeps that a `large` call has with this value of `winners`.
Example divided(const char* source, std::vector<Input> inputs, const std::vector<Shape>& large, int reach) {
  const Example model = with("winners", {source, unfilled(large)}, reach);
  Example example{source, std::move(inputs), model.options, false, 2 * kRounding};
  for (const plan::Decision& decision : plan_of(model).decisions) {
    if (decision.name.ends_with(".sweep")) example.options[decision.name] = 1;
  }
  return example;
}

std::vector<Input> gap_inputs(int64_t rows, int64_t centres) {
  return {with_ties({rows, 16}), with_ties({centres, 16}), narrow(eighths({rows}), {rows})};
}

Example gap(int64_t rows, int64_t centres, int reach) {
  return divided(kGap, gap_inputs(rows, centres), large_gap(), reach);
}

TEST(WinnersPlans, ScatterOnlyWhereThatIsEstimatedFaster) {
  Example example{kGap, unfilled(large_gap())};
  EXPECT_THAT(steps_of(example), Contains(HasSubstr("a scatter")));
  EXPECT_THAT(steps_of({kGap, unfilled({{400000, 128}, {64, 128}, {400000}})}),
              Each(Not(HasSubstr("a scatter"))));
  example.is_strict = true;
  EXPECT_THAT(steps_of(example), Each(Not(HasSubstr("a scatter"))));
}

TEST_P(Winners, TakeLoneTermsAndShareAmongTies) {
  EXPECT_TRUE(matches_reference(GetParam(), gap(520, 150, 2)));
  EXPECT_TRUE(matches_reference(GetParam(), gap(200, 150, 1)));
}

TEST_P(Winners, AreNoneInARowOfNaNs) {
  Example example = gap(300, 150, 2);
  std::vector<double> values = eighths({300, 16});
  values[4567] = NAN;
  example.inputs.front() = narrow(values, {300, 16});
  const std::vector<double> gradient = values_of(run(GetParam(), example).front());
  const std::vector<double> expected = values_of(run(Device::reference(), example).front());
  EXPECT_THAT(gradient, testing::Pointwise(testing::DoubleNear(0.125), expected));
  EXPECT_EQ(gradient[4567], 0);
}

TEST_P(Winners, AreSummedOverOtherIndices) {
  const std::vector<Input> inputs{with_ties({3, 8, 16}), with_ties({4, 140, 16}),
                                  narrow(eighths({3, 4}), {3, 4})};
  EXPECT_TRUE(matches_reference(GetParam(),
                                divided(kSimilarity, inputs, {{64, 32, 64}, {256, 1024, 64}, {64, 256}}, 2)));
}

TEST_P(Winners, NeedAnEarlierCountThatCannotWrap) {
  const std::string sum = "O(n,d) +=! T(S(n,c) == Best(n) ? 1 : 0) * Y(c,d) ";
  const std::string count = "Count(n) +=! int(S(n,c) == Best(n)) ";
  for (const auto& [type, body] : {std::pair{"int", sum + count}, std::pair{"int8", count + sum}}) {
    const std::string source = fmt::format(R"(def f<T>(T(N,D) X, T(C,D) Y) -> (O, {} Count) {{
      S(n,c) +=! X(n,d) * Y(c,d)
      Best(n) max=! S(n,c)
      {} }})",
                                           type, body);
    Example example{source, {with_ties({70, 16}), with_ties({257, 16})}, {}, false, 2 * kRounding};
    const Example large = where_offered("winners", {source, unfilled({{100000, 64}, {1024, 64}})});
    example.options = large.options;
    for (const plan::Decision& decision : plan_of(large).decisions) {
      if (decision.name.ends_with(".sweep")) example.options[decision.name] = 1;
    }
    EXPECT_TRUE(matches_reference(GetParam(), example)) << source;
  }
}

TEST_P(Winners, AreFoundByAnExtremeThatKeepsNaN) {
  std::string source = kGap;
  source.replace(source.find("min=!"), 3, "minimum");
  const Example example = divided(source.c_str(), gap_inputs(520, 150), large_gap(), 2);
  EXPECT_THAT(steps_of(example), Contains(HasSubstr("a scatter")));
  EXPECT_TRUE(matches_reference(GetParam(), example));
}

TEST_P(Winners, ThatDataNamesAreGatheredAndScattered) {
  const std::string source =
      R"(def f(float(N,D) X, float(C,D) Y, int64(N) Ids, int32(N) Next) -> (Rows, Sums, Bins) {
    Hot(n,c) = c == Ids(n) ? X(n,0) : 0 where c in 0:C
    Rows(n,d) +=! Hot(n,c) * Y(c,d)
    Sums(c,d) +=! 2 * Hot(n,c) * X(n,d) * Y(c,d)
    Bins(c) +=! (Next(n) == c) * X(n,1) where c in 0:C })";
  const auto inputs = [](int rows, int columns) {
    std::vector<int64_t> ids{-1, columns, (int64_t{1} << 32) + 1};  // These pick nothing.
    for (int n = 3; n < rows; ++n) ids.push_back(n * n % columns);
    std::vector<Input> all = inputs_of({{rows, 5}, {columns, 5}}, Type::float32);
    all.emplace_back(Tensor::from(ids, {rows}));
    all.emplace_back(Tensor::from(std::vector<int>(ids.rbegin(), ids.rend()), {rows}));
    return all;
  };
  const Example example{source, inputs(70, 300)};
  EXPECT_THAT(plan_of(example).notes, Contains(HasSubstr("that data picks")).Times(3));
  EXPECT_TRUE(matches_as_sizes_change(GetParam(), example, {inputs(91, 277)}));
}

TEST_P(Winners, ServeSizesThatChange) {
  EXPECT_TRUE(
      matches_as_sizes_change(GetParam(), gap(300, 150, 2), {gap_inputs(301, 141), gap_inputs(413, 171)}));
}

}  // namespace
}  // namespace tc::test
