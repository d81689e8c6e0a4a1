#include <gmock/gmock.h>

#include <cmath>

#include "plan/target.h"
#include "tests/support/programs.h"

namespace tc::test {
namespace {

using testing::SizeIs;

TC_DEVICE_SUITE(Fusion);

TEST_P(Fusion, MakesOneKernelOfAPointwiseChainWithBroadcasts) {
  const Example example{R"(def f(half(R,C) X, float(C) Bias, int(R) Shift) -> (O, Sign) {
    A(r,c) = X(r,c) + Bias(c)
    B(r,c) = tanh(A(r,c)) * Shift(r)
    O(r,c) = B(r,c) - A(r,c)
    Sign(r,c) = A(r,c) > 1
  })",
                        {{13, 24}, {24}, {13}}};
  EXPECT_THAT(plan_of(example).steps, SizeIs(1));
  EXPECT_TRUE(matches_for_each_choice(GetParam(), example, "inline"));
}

TEST_P(Fusion, StoresStatisticsFromTheKernelThatNormalises) {
  const char* const rows = R"(def f(float(B,R,C) X, float(B,R,C) Skip) -> (Sum, Mean, Scale, O, Energy) {
    Sum(b,r,c) = X(b,r,c) + Skip(b,r,c)
    Mean(b,r) +=! Sum(b,r,c) / C
    Var(b,r) +=! e * e / C where e = Sum(b,r,c) - Mean(b,r)
    Scale(b,r) = rsqrt(Var(b,r) + 1e-5)
    O(b,r,c) = (Sum(b,r,c) - Mean(b,r)) * Scale(b,r)
    Energy(b,r) = Var(b,r) + Mean(b,r) * Mean(b,r)
  })";
  const char* const channels = R"(def f(float(N,C,W) X) -> (O, Top) {
    Top(c) max=! X(n,c,w)
    O(n,c,w) = X(n,c,w) / Top(c)
  })";
  for (const Example& example :
       {Example{rows, {{1, 9, 300}, {1, 9, 300}}}, Example{channels, {{5, 7, 12}}}}) {
    EXPECT_THAT(plan_of(example).steps, SizeIs(1));
    EXPECT_TRUE(matches_for_each_choice(GetParam(), example, "lanes_reduce"));
  }
}

TEST_P(Fusion, ComputesOnlyTheBandThatIsRead) {
  const char* source = R"(def f(float(N,D) X) -> (O) {
    All(i,j) +=! X(i,d) * X(j,d)
    O(i) = All(i,i+1) * All(i,i) + All(i+2,i)
  })";
  EXPECT_LT(plan_of({source, {{100000, 40}}}).temporary_bytes.typical(), 100000 * 4 * 8);
  EXPECT_TRUE(matches_reference(GetParam(), {source, {{57, 40}}}));
}

TEST_P(Fusion, ServesSizesThatVary) {
  for (const std::string body :
       {"All(i,j) +=! X(i,d) * X(j,d)  O(i) = All(i,i+1) * All(i,i) + All(i+2,i)",
        "E(i,d) = exp(X(i,d))  S(i) +=! E(i,d)  O(d) = E(N-1,d) / S(N-1)",
        "S(i) +=! X(i,d)  O(i) = S(i) * S(i+1)",
        "A(d) +=! X(i,d)  B(i) +=! X(i,d) * A(d)  C(d) max=! X(i,d) * B(i)  O(i) +=! X(i,d) * C(d) + A(d)"}) {
    EXPECT_TRUE(matches_as_sizes_change(GetParam(), {"def f(float(N,D) X) -> (O) {" + body + "}", {{70, 5}}},
                                        {{{101, 6}}, {{67, 16}}, {{255, 2}}}))
        << body;
  }
}

TEST_P(Fusion, TabulatesWhatDependsOnFewIndices) {
  const Example example{"def f(float(N,N) A, int M) -> (O) { O(m,i) = m * exp(sin(A(i,i))) where m in 0:M }",
                        {{256, 256}, 8192}};
  EXPECT_THAT(plan_of(example).steps, SizeIs(2));
  EXPECT_TRUE(matches_reference(GetParam(), example));
}

/// Each element must be as close as its own root and division allow, whatever the sizes of the others.
/// They are doubled, since a root or a quotient that is itself an output is rounded exactly.
TEST_P(Fusion, FactorsPowersOfProductsOnlyWhereNoValueChanges) {
  const std::vector<float> odd{0, -0.0F, -3, 1e-30F, 1e-42F, 1e25F, 3e38F, INFINITY, -INFINITY, NAN, 0x1p60F};
  const Tensor a = random_between(0.1, 9, Type::float32, {1024});
  const Tensor b = random_between(0.1, 9, Type::float32, {2048});
  for (size_t k = 0; k < odd.size(); ++k)
    static_cast<float*>(a.data())[31 * k] = static_cast<float*>(b.data())[67 * k] = odd[k];
  Example example{R"(def f(float(N) A, float(M) B) -> (Root, Quotient, Inverse) {
    Root(i,j) = 2 * sqrt(A(i) * B(j))
    Quotient(i,j) = 2 * (j / sqrt(A(i) * B(j)))
    Inverse(i,j) = 2 * (i / (A(i) * B(j)))
  })",
                  {a, b}};
  for (const plan::Decision& decision : plan_of(example).decisions) {
    if (decision.name.ends_with("factor_powers")) example.options[decision.name] = 1;
  }
  ASSERT_THAT(example.options, SizeIs(3));
  const std::vector<Tensor> outputs = run(GetParam(), example);
  const std::vector<float> left = a.to_vector<float>();
  const std::vector<float> right = b.to_vector<float>();
  for (size_t o = 0; o < outputs.size(); ++o) {
    const std::vector<float> found = outputs[o].to_vector<float>();
    for (size_t e = 0; e < found.size(); ++e) {
      const size_t i = e / right.size();
      const size_t j = e % right.size();
      const float product = left[i] * right[j];
      const float wanted = 2 * (o == 0   ? std::sqrt(product)
                                : o == 1 ? static_cast<float>(j) / std::sqrt(product)
                                         : static_cast<float>(i) / product);
      const bool is_right =
          found[e] == wanted || (std::isnan(found[e]) && std::isnan(wanted)) ||
          (std::isfinite(wanted) && std::abs(found[e] - wanted) <= 5e-7F * std::abs(wanted));
      ASSERT_TRUE(is_right) << "output " << o << " of " << left[i] << " and " << right[j] << " is "
                            << found[e];
    }
  }
}

TEST_P(Fusion, SharesALaunchBetweenSmallIndependentStatements) {
  const Example example{R"(def f(float(N) A, double(M,K) B) -> (Twice, Sums, Top) {
    Twice(i) = 2 * A(i)
    Sums(m) +=! B(m,k)
    Top(k) max=! B(m,k)
  })",
                        {{700}, {5, 7}}};
  EXPECT_THAT(plan_of(example).steps, SizeIs(1));
  EXPECT_TRUE(matches_for_each_choice(GetParam(), example, "share_launches"));
}

TEST_P(Fusion, SelectsAmongRaggedSums) {
  const char* const source = R"(def f(int(R) S, int(P,D) X) -> (V, I) {
    Total(d,r) +=! X(p,d) where p in S(r):S(r+1)
    V, I = topk(Total, 2) })";
  EXPECT_LT(plan_of({source, {{1001}, {30'000, 32}}}).temporary_bytes.typical(), 1 << 20);
  const Tensor starts = Tensor::from(std::vector<int>{0, 3, 40, 41, 90, 100}, {6});
  EXPECT_TRUE(matches_reference(GetParam(), {source, {starts, {100, 3}}}));
}

TEST(Chunks, BoundTheTemporariesOfAnyBatch) {
  for (const int64_t images : {64, 2000, 50021}) {
    const Shape shape{images, 32, 32, 3};
    const plan::Plan plan = plan_of({network("crcrcrpcrcrcrpcrcrcr"), {shape, shape}});
    EXPECT_LE(plan.temporary_bytes.typical(), int64_t{2} << 30) << images;
    EXPECT_THAT(plan.chunk_loops, SizeIs(2));
  }
}

TEST(Chunks, CountBothTheInputAndTheOutputOfAStream) {
  const Shape shape{16, 32, 32, 3};
  EXPECT_LE(plan_of({network(std::string(20, 'c')), {shape, shape}}).temporary_bytes.typical(),
            plan::Target{}.scratch_bytes);
}

TEST(Chunks, OverlapByLittle) {
  for (const int64_t images : {40, 47, 48, 67, 80}) {
    const Shape shape{images, 32, 32, 3};
    for (const plan::ChunkLoop& loop : plan_of({network("crcrcrpcrcrcr"), {shape, shape}}).chunk_loops)
      EXPECT_LE((round_up(loop.extent, loop.size) - loop.extent).typical(), loop.extent.typical() / 20)
          << images;
  }
}

TEST_P(Fusion, RunsInChunksThatDoNotDivideTheBatch) {
  const Example example = with({network("crcp"), {{5, 4, 6, 2}, {7, 4, 6, 2}}}, {{"chunks", 4}});
  EXPECT_THAT(plan_of(example).chunk_loops, SizeIs(2));
  EXPECT_TRUE(matches_reference(GetParam(), example));
}

}  // namespace
}  // namespace tc::test
