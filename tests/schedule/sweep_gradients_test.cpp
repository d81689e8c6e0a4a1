#include <fmt/core.h>
#include <gmock/gmock.h>

#include "plan/prelude/prelude.h"
#include "runtime/compilers/nvrtc.h"
#include "tests/schedule/sweep_examples.h"

namespace tc::test {
namespace {

using testing::Contains;
using testing::HasSubstr;

TC_DEVICE_SUITE(SweepGradients);

/// A backward pass of attention as `grad` derives it, for any maxima and sums. `score` is in terms of
/// `S(b,i,j)`.
std::string backward(const std::string& score, const std::string& key_batch = "b") {
  return fmt::format(
      R"(def f<T>(T(B,N,D) Q, T(G,M,D) K, T(G,M,E) V, T(B,N,E) dO, float(B,N) Top, float(B,N) Sum)
      -> (dV, dK, dQ) {{
    S(b,i,j) +=! Q(b,i,d) * K({1},j,d) / sqrt(D)
    W(b,i,j) = exp(({0}) - Top(b,i)) where exists S(b,i,j)
    dP(b,i,j) +=! dO(b,i,e) * V({1},j,e)
    dS(b,i,j) = T((dP(b,i,j) / Sum(b,i) - Top(b,i)) * W(b,i,j))
    dV(g,j,e) +=! T(W({2},i,j) / Sum({2},i)) * dO({2},i,e) where g in 0:G{3}
    dK(g,j,d) +=! dS({2},i,j) * Q({2},i,d) / 4 where g in 0:G{3}
    dQ(b,i,d) +=! dS(b,i,j) * K({1},j,d) / 4 }})",
      score, key_batch, key_batch == "b" ? "g" : "2*g+r", key_batch == "b" ? "" : ", r in 0:2");
}

Example in_one_sweep(Example example) {
  example = where_offered("cross", where_offered("join", swept(std::move(example))));
  EXPECT_THAT(steps_of(example), Contains(HasSubstr("added to memory"))) << example.source;
  return example;
}

Example attending(const std::string& score, int64_t n, int64_t m, int64_t d, int64_t e, int64_t groups = 2) {
  std::vector<Input> inputs = inputs_of({{2, n, d}, {groups, m, d}, {groups, m, e}, {2, n, e}});
  inputs.emplace_back(random_between(1, 3, Type::float32, {2, n}));
  inputs.emplace_back(random_between(1, 9, Type::float32, {2, n}, 2));
  return {backward(score, groups == 2 ? "b" : "b/2"), inputs, {}, false, kRounding};
}

Example attention_and_gradient(int64_t width, const std::string& score) {
  const Shape heads{16, 4096, width};
  return {fmt::format(R"(def f<T>(T(B,N,D) Q, T(B,N,D) K, T(B,N,D) V) -> (O) {{
      S(b,i,j) +=! Q(b,i,d) * K(b,j,d)
      Seen(b,i,j) = {} where exists S(b,i,j)
      Top(b,i) max=! Seen(b,i,j)
      Sum(b,i) +=! exp(Seen(b,i,j) - Top(b,i))
      O(b,i,e) +=! T(exp(Seen(b,i,j) - Top(b,i)) / Sum(b,i)) * V(b,j,e) }}
    def g<T>(T(B,N,D) Q, T(B,N,D) K, T(B,N,D) V, T(B,N,D) dO) -> (dQ, dK, dV) {{
      dQ, dK, dV = grad(f)(Q, K, V, dO) }})",
                      score),
          std::vector<Input>(4, Tensor::empty(Type::bfloat16, heads))};
}

TEST(SweepPlans, TakeTheGradientOfAttentionInOneSweep) {
  // The first works out what a training step saves.
  EXPECT_THAT(steps_of(attention_and_gradient(64, "S(b,i,j)")), Contains(HasSubstr("a sweep")).Times(2));
}

/// Where it runs the products of warpgroups one by one, or ignores their share of registers, it only says so.
TEST(SweepPlans, LetTheAssemblerKeepProductsInFlight) {
  const auto remarks_on = [](const std::string& text) {
    std::string log;
    std::ignore = runtime::run_nvrtc(plan::device_prelude() + text, {.architecture = 90}, &log);
    return log;
  };
  std::string text;
  for (const Example& example : {attention_and_gradient(64, "S(b,i,j)"),
                                 attention_and_gradient(128, "j <= i ? S(b,i,j) / sqrt(D) : -INFINITY")}) {
    for (const plan::Kernel& kernel : plan_of(example).kernels) {
      if (kernel.text.find("tc_commit_products") == std::string::npos) continue;
      text = kernel.text;
      EXPECT_THAT(remarks_on(text), Not(HasSubstr("C75"))) << example.source;
    }
  }
  text.insert(text.find("tc_commit_products"), "outside(); ");
  EXPECT_THAT(remarks_on("__device__ __noinline__ void outside() { __nanosleep(1); }\n" + text),
              HasSubstr("C75"));
}

TEST_P(SweepGradients, TakeAllThreeInOneSweepWithAnySizes) {
  EXPECT_TRUE(matches_reference(GetParam(), in_one_sweep(attending("S(b,i,j)", 77, 150, 40, 24))));
  EXPECT_TRUE(matches_reference(GetParam(), in_one_sweep(attending("S(b,i,j)", 130, 70, 96, 96))));
  EXPECT_TRUE(matches_reference(
      GetParam(), in_one_sweep(with("prologue", swept(attending("S(b,i,j)", 20, 33, 13, 5)), 0))));
  EXPECT_TRUE(matches_reference(
      GetParam(),
      in_one_sweep(attending("j <= i && i - j < 70 ? S(b,i,j) : -INFINITY", 256, 256, 16, 16, 1))));
}

TEST_P(SweepGradients, TakeAMaskBesideItsOpposite) {
  Example example = attending("j > i ? -INFINITY : S(b,i,j)", 300, 300, 16, 16);
  const std::string weight = "* W(b,i,j))";
  example.source.replace(example.source.find(weight), weight.size(), "* (j <= i ? W(b,i,j) : 0))");
  EXPECT_TRUE(matches_reference(GetParam(), in_one_sweep(example)));
}

TEST_P(SweepGradients, TakeTheBoundsOfEachColumnFromData) {
  const std::string kept = hashed_bit("j", "i") + " ? S(b,i,j) : S(b,i,j) - 2";
  Example example = attending("j >= L(b,i) && j <= i ? (" + kept + ") : -INFINITY", 200, 200, 8, 8);
  example.source.insert(example.source.find(" Sum)") + 4, ", int(B,N) L");
  example.inputs.emplace_back(sequence_starts(2, 200));
  EXPECT_TRUE(matches_reference(GetParam(), with("share_flags", with("mask_tables", in_one_sweep(example)))));
}

TEST_P(SweepGradients, ServeAllLengthsOfARange) {
  for (const int64_t groups : {1, 2}) {
    const auto sized = [&](int64_t n) {
      return attending("j <= i ? S(b,i,j) : -INFINITY", n, n, 8, 8, groups);
    };
    EXPECT_TRUE(matches_as_sizes_change(GetParam(), in_one_sweep(sized(130)),
                                        {sized(131).inputs, sized(65).inputs, sized(192).inputs}));
  }
}

TEST_P(SweepGradients, HaveAnyLayoutOfBlocks) {
  const Example example = in_one_sweep(attending("j <= i + 20 ? S(b,i,j) : -INFINITY", 140, 150, 32, 8));
  const Example paired = with("groups", where_offered("splits", example), 2);
  EXPECT_TRUE(matches_for_each_choice(GetParam(), paired, "columns overlap staged tma"));
  EXPECT_TRUE(matches_for_each_choice(GetParam(), example, "splits"));
}

TEST_P(SweepGradients, TakeTwoSweepsWithoutAddingToMemory) {
  const Example example =
      with("cross", where_offered("join", swept(attending("S(b,i,j)", 70, 100, 32, 8))), 0);
  EXPECT_THAT(steps_of(example), Contains(HasSubstr("2 last products")));
  EXPECT_TRUE(matches_reference(GetParam(), example));
}

TEST_P(SweepGradients, StayRightWhereAColumnIsExtreme) {
  Example example =
      attending("i == 3 ? S(b,i,j) + 100000 : i == 70 ? S(b,i,j) - 80 : S(b,i,j)", 128, 64, 16, 16);
  std::vector<float> tops(256, 2);
  std::vector<float> sums(256, 3);
  tops[3] = tops[131] = 100002;
  sums[70] = sums[198] = 1e-39F;
  example.inputs[4] = Tensor::from(tops, {2, 128});
  example.inputs[5] = Tensor::from(sums, {2, 128});
  example.source.replace(example.source.find("dP(b,i,j) / Sum(b,i)"), 20, "dP(b,i,j)");
  EXPECT_TRUE(matches_reference(GetParam(), in_one_sweep(example)));
}

TEST_P(SweepGradients, SumOverABatchThatSharesABias) {
  const Example example = swept({R"(def f<T>(T(B,H,N,D) Q, T(B,H,M,D) K, T(H,N,M) Bias) -> (dBias) {
      S(b,h,i,j) +=! Q(b,h,i,d) * K(b,h,j,d) / 4
      dBias(h,i,j) +=! exp(S(b,h,i,j) + Bias(h,i,j)) * Q(b,h,i,0) })",
                                 inputs_of({{7, 2, 70, 16}, {7, 2, 40, 16}, {2, 70, 40}}),
                                 {},
                                 false,
                                 kRounding});
  EXPECT_THAT(steps_of(example), Contains(HasSubstr("summed over the batch")));
  EXPECT_TRUE(matches_for_each_choice(GetParam(), example, "splits"));
}

TEST_P(SweepGradients, ShareAnExtremeAmongItsTies) {
  const auto coarse = [](const Shape& shape) {
    std::vector<float> values;
    for (const double value : values_of(random(Type::int32, shape, shape.front())))
      values.push_back(value < 4 ? 0 : 1);
    return Tensor::from(values, shape);
  };
  const Example example = swept({R"(def gap(bfloat16(N,D) X, bfloat16(C,D) Y) -> (float Gap) {
      Dot(n,c) +=! X(n,d) * Y(c,d)
      Gap(n) min=! c % 3 - 2 * Dot(n,c) }
    def f(float(N,D) A, float(C,D) B) -> (dX, dY) {
      X(n,d) = bfloat16(A(n,d))
      Y(c,d) = bfloat16(B(c,d))
      dX, dY = grad(gap)(X, Y, 1) })",
                                 {coarse({150, 8}), coarse({70, 8})},
                                 {},
                                 false,
                                 kRounding});
  EXPECT_TRUE(matches_reference(GetParam(), with("columns", example, 32)));
}

}  // namespace
}  // namespace tc::test
