#include <cmath>
#include <limits>

#include "tests/schedule/sweep_examples.h"

namespace tc::test {
namespace {

using testing::Contains;
using testing::ContainsRegex;
using testing::HasSubstr;

TC_DEVICE_SUITE(Limbs);

const std::string kProduct = "def f<T, U>(T(M,D) X, U(F,D) W) -> (float O) { O(m,f) +=! X(m,d) * W(f,d) }";

Example in_limbs(const Example& example) {
  Example chosen = swept(example);
  EXPECT_THAT(steps_of(chosen), Contains(HasSubstr("in limbs"))) << example.source;
  return chosen;
}

Example in_tiled_limbs(const Example& example) {
  Example chosen = with("tensor_cores", with("tiled", with("sweep", example, 0)));
  EXPECT_THAT(steps_of(chosen), Contains(ContainsRegex("tiled.*on tensor cores"))) << example.source;
  return chosen;
}

TEST_P(Limbs, AreNoLessAccurateThanAPlainSum) {
  constexpr int64_t kSide = 16;
  for (const int64_t depth : {32, 200, 4096}) {
    const Tensor x = random(Type::float32, {kSide, depth}, 1);
    const Tensor w = random(Type::float32, {kSide, depth}, 2);
    const std::vector<double> left = values_of(x);
    const std::vector<double> right = values_of(w);
    for (const Example& example :
         {where_offered("splits", in_limbs({kProduct, {x, w}})),
          with(in_tiled_limbs({kProduct, {x, w}}), {{"slices", 1}, {"pieces", 1}})}) {
      const std::vector<double> actual = values_of(run(GetParam(), example).front());
      double own_squares = 0;
      double plain_squares = 0;
      for (int64_t k = 0; k < kSide * kSide; ++k) {
        double exact = 0;
        float plain = 0;
        for (int64_t d = 0; d < depth; ++d) {
          const double term = left[k / kSide * depth + d] * right[k % kSide * depth + d];
          exact += term;
          plain = static_cast<float>(plain + term);
        }
        own_squares += std::pow(actual[k] - exact, 2);
        plain_squares += std::pow(plain - exact, 2);
      }
      EXPECT_LE(own_squares, plain_squares) << depth << ": " << steps_of(example).back();
    }
  }
}

TEST_P(Limbs, KeepTheEndsOfTheRangeAndWhatIsNotFinite) {
  constexpr float kLargest = std::numeric_limits<float>::max();
  constexpr int64_t kDepth = 32;
  const std::vector<float> values = {1.2345678F, -3e-44F,    1.2345678e-38F, 1.2345678e30F,
                                     kLargest,   -kLargest,  HUGE_VALF,      NAN,
                                     0,          0.7654321F, 7.654321e-41F,  7.654321e18F};
  std::vector<float> first(values.size() * kDepth);
  for (size_t k = 0; k < values.size(); ++k) first[k * kDepth + 3] = values[k];
  const Tensor x = Tensor::from(first, {std::ssize(values), kDepth});
  const Example example = in_limbs({kProduct, {x, x}});
  for (const int64_t prologue : {0, 1})
    EXPECT_TRUE(matches_for_each_choice(GetParam(), with("prologue", example, prologue), "warpgroups"));
  for (const int64_t pieces : {1, 2}) {
    EXPECT_TRUE(matches_reference(GetParam(), with(in_tiled_limbs({kProduct, {x, x}}),
                                                   {{"slices", 1}, {"pieces", pieces}, {"chunk", 1}})));
  }
}

TEST_P(Limbs, MultiplyAnyTwoTypesInAnyLayout) {
  for (const auto& [first, second] :
       {std::pair(Type::float32, Type::float32), std::pair(Type::half, Type::float32),
        std::pair(Type::float32, Type::bfloat16), std::pair(Type::bfloat16, Type::half)}) {
    const Example example = in_limbs(
        {kProduct, {random_between(-1, 1, first, {70, 150}), random_between(-1, 1, second, {90, 150}, 2)}});
    EXPECT_TRUE(matches_for_each_choice(GetParam(), example, "prologue warpgroups splits"));
  }
}

TEST_P(Limbs, ConvolveAndAttend) {
  const std::vector<Example> examples = {{R"(def f(float(N,C,H,W) X, float(K,C,3,3) F) -> (O) {
         O(n,k,h,w) +=! pad(X(n,c,h+r-1,w+s-1), 0) * F(k,c,r,s) where h in 0:H, w in 0:W })",
                                          inputs_of({{2, 16, 9, 7}, {12, 16, 3, 3}}, Type::float32)},
                                         {R"(def f(float(N,H,W,C) X, float(K,3,3,C) F, float(K) Bias) -> (O) {
         A(n,h,w,k) +=! X(n,h+r,2*w+s,c) * F(k,r,s,c)
         O(n,h,w,k) = max(A(n,h,w,k) + Bias(k), 0) })",
                                          inputs_of({{2, 9, 13, 32}, {24, 3, 3, 32}, {24}}, Type::float32)},
                                         {R"(def f(float(N,D) Q, float(M,D) K, float(M,E) V) -> (O) {
         S(i,j) +=! Q(i,d) * K(j,d) / sqrt(D)
         Seen(i,j) = j <= i + 30 ? S(i,j) : -INFINITY where exists S(i,j)
         Top(i) max=! Seen(i,j)
         Sum(i) +=! exp(Seen(i,j) - Top(i))
         O(i,e) +=! exp(Seen(i,j) - Top(i)) / Sum(i) * V(j,e) })",
                                          inputs_of({{70, 80}, {150, 80}, {150, 24}}, Type::float32)}};
  for (const Example& example : examples)
    EXPECT_TRUE(matches_for_each_choice(GetParam(), in_limbs(example), "prologue warpgroups"))
        << example.source;
}

TEST_P(Limbs, MixValuesThatAreHugeOrInfinite) {
  std::vector<float> values(size_t{40} * 8, 0.3F);
  values[9] = HUGE_VALF;
  values[18] = 3e38F;
  std::vector<Input> inputs = inputs_of({{20, 16}, {40, 16}}, Type::float32);
  inputs.emplace_back(Tensor::from(values, {40, 8}));
  EXPECT_TRUE(
      matches_reference(GetParam(), in_limbs({R"(def f(float(N,D) Q, float(M,D) K, float(M,E) V) -> (O) {
      S(i,j) +=! Q(i,d) * K(j,d)
      Top(i) max=! S(i,j)
      Sum(i) +=! exp(S(i,j) - Top(i))
      O(i,e) +=! exp(S(i,j) - Top(i)) / Sum(i) * V(j,e) })",
                                              inputs})));
}

}  // namespace
}  // namespace tc::test
