// The mappings of the `cpu` device. Sizes leave a tail after whole vectors, register tiles and tasks.
#include <gmock/gmock.h>

#include <cmath>
#include <string>
#include <vector>

#include "api/device.h"
#include "plan/processor.h"
#include "tests/support/example.h"

namespace tc::test {
namespace {

using testing::Each;
using testing::HasSubstr;
using testing::Not;

const Device kCpu = Device::cpu();

/// For a processor that is the same wherever the test runs.
plan::Plan plan_for_cpu(const Example& example) {
  static constexpr plan::Processor kProcessor{
      .vector_bytes = 64, .vector_registers = 32, .threads = 4, .l2_bytes = 1 << 20};
  return plan_of(example, plan::target_of(kProcessor, int64_t{16} << 30));
}

std::string steps_of(const Example& example) {
  std::string text;
  for (const plan::Step& step : plan_for_cpu(example).steps) text += step.description + "\n";
  return text;
}

Tensor signed_values(const Shape& shape, Type type = Type::float32) {
  return random_between(-2, 2, type, shape);
}

constexpr const char* kProduct = "def f<T>(T(M,K) A, T(N,K) B) -> (C) { C(m,n) +=! A(m,k) * B(n,k) }";

std::string attention(const std::string& condition) {
  return R"(def f<T>(T(H,N,D) Q, T(H,M,D) K, T(H,M,D) V) -> (O) {
    S(h,i,j) +=! Q(h,i,d) * K(h,j,d)
    Seen(h,i,j) = )" +
         condition + R"( ? S(h,i,j) / 4 : -INFINITY where exists S(h,i,j)
    Top(h,i) max=! Seen(h,i,j)
    Sum(h,i) +=! exp(Seen(h,i,j) - Top(h,i))
    P(h,i,j) = T(exp(Seen(h,i,j) - Top(h,i)) / Sum(h,i))
    O(h,i,d) +=! P(h,i,j) * V(h,j,d)
  })";
}

TEST(RegisterTiles, MultiplyAlongAnyVariable) {
  const Example product{kProduct, {{29, 37}, {83, 37}}};
  EXPECT_TRUE(matches_for_each_choice(kCpu, product, "s2.along"));
  for (const Options& options :
       std::vector<Options>{{{"s2.along", -1}},
                            {{"s2.along", 1}, {"s2.row_index", 0}, {"s2.unroll", 2}, {"s2.rows", 5}},
                            {{"s2.along", 1}, {"s2.table0", 0}},
                            {{"s2.along", 2}, {"s2.row_index", 1}, {"s2.unroll", 2}, {"s2.rows", 3}}})
    EXPECT_TRUE(matches_reference(kCpu, {kProduct, product.inputs, options}));
}

TEST(RegisterTiles, TakeAnyOperatorAndType) {
  EXPECT_TRUE(matches_reference(
      kCpu,
      {"def f(float(M,K) A, float(K,N) B) -> (C) { C(m,n) min=! A(m,k) + B(k,n) }", {{31, 40}, {40, 70}}}));
  for (const Type type : {Type::float64, Type::half, Type::int8, Type::int64})
    EXPECT_TRUE(matches_reference(kCpu, {kProduct, {random(type, {21, 35}), random(type, {45, 35})}}));
  EXPECT_TRUE(matches_reference(
      kCpu, {"def f(float(M,N) X) -> (Any, All) { Any(m) max=! X(m,n) > 0.99  All(n) min=! X(m,n) > 0.02 }",
             {{37, 53}}}));
}

TEST(RegisterTiles, MayBeAllTail) {
  EXPECT_TRUE(matches_reference(kCpu, {"def f(float(N) X) -> (O) { O(i) = X(i) + 1 }", {{3}}}));
}

TEST(RegisterTiles, LieAlongSeveralShortIndices) {
  const Example scaled{
      "def f(float(N,C,H,W) X, float(C) S) -> (O, Sum) { O(n,c,h,w) = X(n,c,h,w) * S(c)  Sum(c) +=! "
      "X(n,c,h,w) }",
      {{9, 5, 7, 3}, {5}}};
  EXPECT_THAT(steps_of(scaled), Not(HasSubstr("of 4")));
  EXPECT_TRUE(matches_reference(kCpu, scaled));
}

TEST(RegisterTiles, TransposeWhatLiesTheOtherWay) {
  for (const Type type : {Type::float32, Type::float64, Type::bfloat16}) {
    const Example turned{"def f<T>(T(M,N) X, T(N,M) Y) -> (O) { O(n,m) = 2 * X(m,n) + Y(n,m) }",
                         {random(type, {75, 53}), random(type, {53, 75})}};
    EXPECT_THAT(steps_of(turned), HasSubstr("transposed in registers"));
    EXPECT_TRUE(matches_reference(kCpu, turned));
  }
}

TEST(RegisterTiles, LoadWithAnyStrideAndGuard) {
  for (const Type type : {Type::float32, Type::uint8}) {
    EXPECT_TRUE(matches_reference(kCpu, {R"(def f<T>(T(N) X, int(M) Ids) -> (A, B, C, D) {
      A(i) = X(2 * i) + pad(X(2 * i + 3), 1)
      B(i) = X(N - 1 - i) + pad(X(N - 3 - i), 0) where i in 0:N
      C(i) = X(5 * i)
      D(i) = X(Ids(i)) + X(i / 3)
    })",
                                         {random(type, {203}), {77}}}));
  }
}

TEST(Tables, HoldPaddedAndDequantisedOperands) {
  const Example convolution{R"(def f(float(N,H,W,C) X, float(K,3,3,C) F, float(K) Bias) -> (O) {
    A(n,h,w,k) +=! pad(X(n,h+r-1,w+s-1,c), 0) * F(k,r,s,c) where h in 0:H, w in 0:W
    O(n,h,w,k) = a * sigmoid(a) where a = A(n,h,w,k) + Bias(k)
  })",
                            {signed_values({2, 7, 9, 5}), {37, 3, 3, 5}, {37}}};
  EXPECT_THAT(steps_of(convolution), HasSubstr("_table1]"));
  EXPECT_TRUE(matches_for_each_choice(kCpu, convolution, ".table"));
  for (const int64_t rows : {2, 40}) {
    EXPECT_TRUE(
        matches_reference(kCpu, {R"(def f(float(M,K) X, uint8(N,P) Packed, float(N,G) Scale) -> (O) {
      O(m,n) +=! X(m,k) * ((code - 8) * Scale(n,k/(K/G))) where code = k % 2 == 0 ? Packed(n,k/2) % 16 : Packed(n,k/2) / 16
    })",
                                 {{rows, 120}, random_between(0, 256, Type::uint8, {19, 60}), {19, 3}}}));
  }
}

TEST(Tables, PairTermsOfBfloat16) {
  if (api::backend_of(kCpu).properties().target.processor->multiplies_bfloat16 == 0)
    GTEST_SKIP() << "no such instruction";
  const std::vector<Input> matrices{signed_values({29, 38}, Type::bfloat16),
                                    signed_values({83, 38}, Type::bfloat16)};
  for (const int64_t along : {-1, 1, 2})
    EXPECT_TRUE(matches_reference(kCpu, {kProduct, matrices, {{"s2.pair_terms", 1}, {"s2.along", along}}}));
  const Tensor heads = signed_values({1, 150, 24}, Type::bfloat16);
  EXPECT_TRUE(matches_reference(kCpu, {attention("j <= i"),
                                       {heads, heads, heads},
                                       {{"s3.pair_terms", 1}, {"s8.pair_terms", 1}, {"s8.tile0", 32}},
                                       false,
                                       0x1p-6}));
}

TEST(Tasks, KeepTemporariesOutOfMemory) {
  EXPECT_LE(plan_for_cpu({attention("j <= i"), {{8, 1024, 64}, {8, 1024, 64}, {8, 1024, 64}}})
                .temporary_bytes.typical(),
            4 << 20);
  const Example layers{R"(def f(float(M,I) X, float(J,I) W1, float(K,J) W2) -> (O) {
    A(m,j) +=! X(m,i) * W1(j,i)
    O(m,k) +=! max(A(m,j), 0) * W2(k,j)
  })",
                       {{100'000, 64}, {128, 64}, {32, 128}}};
  EXPECT_LE(plan_for_cpu(layers).temporary_bytes.typical(), 1 << 20);
  EXPECT_TRUE(
      matches_for_each_choice(kCpu, {layers.source, {signed_values({203, 20}), {70, 20}, {19, 70}}}, "tile"));
}

TEST(Tasks, SumColumnsInThePassOverTheRows) {
  const Example both{"def f(float(M,N) X) -> (Rows, Columns) { Rows(m) +=! X(m,n)  Columns(n) +=! X(m,n) }",
                     {{2048, 1030}}};
  EXPECT_THAT(plan_for_cpu(both).steps.front().description,
              testing::AllOf(HasSubstr("Rows"), HasSubstr("Columns")));
  EXPECT_TRUE(matches_reference(kCpu, both));
}

TEST(Tasks, StoreLargeOutputsPastTheCaches) {
  EXPECT_TRUE(matches_reference(
      kCpu, {"def f(float(M,N) X) -> (O) { O(m,n) = X(m,n) + 1 }", {{1100, 1000}}, {{"s1.past_caches", 1}}}));
}

TEST(Tasks, CoverReadersOfDifferentLengths) {
  const Example spread{R"(def f(float(N,K) X) -> (Long, Short) {
    A(n) +=! X(n,k)
    Long(i) = A(i/4) where i in 0:4*N
    Short(i) = A(i/4) where i in 0:4*N-3
  })",
                       {{70, 20}},
                       {{"s1.fuse", 1}}};
  EXPECT_TRUE(matches_for_each_choice(kCpu, spread, "tile"));
}

TEST(Tasks, FollowIndicesThatAreScaled) {
  const Example pooled{R"(def f(float(H,W,C) X, float(C) S) -> (O, Wide) {
    A(h,w) +=! X(h,w,c) * S(c)
    O(h,w) max=! A(2*h+a,2*w+b) where a in 0:2, b in 0:2
    Wide(h,w) = exp(O(h/3,w)) where h in 0:3*(H/2)
  })",
                       {{46, 38, 17}, {17}}};
  EXPECT_TRUE(matches_for_each_choice(kCpu, pooled, "fuse"));
  EXPECT_TRUE(matches_for_each_choice(kCpu, pooled, "tile"));
}

constexpr const char* kTwoWindows = R"(def f(float(H,W) X) -> (O) {
  A(h,w) +=! X(h+r,w+s) where r in 0:5, s in 0:4
  B(h,w) +=! pad(A(h+r-3,w+s-1), 0) where r in 0:6, s in 0:3, h in 0:H-4, w in 0:W-4
  O(h,w) max=! B(2*h+a,2*w+b) where a in 0:5, b in 0:4
})";

TEST(Halos, KeepChainsOfWindowsOutOfMemory) {
  EXPECT_EQ(plan_for_cpu({kTwoWindows, {{4000, 1000}}}).temporary_bytes.typical(), 0);
}

TEST(Halos, HoldWhatWindowsReadPastATile) {
  Options tiles{{"s1.fuse", 1}, {"s2.fuse", 1}, {"s3.tile0", 3}, {"s3.tile1", 32}};
  for (const std::string scope : {"s1", "s2", "s3"})
    tiles.insert({{scope + ".along", 1}, {scope + ".unroll", 1}});
  const Example windows{kTwoWindows, {{70, 150}}, tiles};
  EXPECT_EQ(plan_for_cpu(windows).temporary_bytes.typical(), 0);
  EXPECT_TRUE(matches_as_sizes_change(kCpu, windows, {{{101, 150}}, {{66, 150}}}));
}

TEST(Halos, AreNotTakenFromAnOutput) {
  const Example both{R"(def f(float(H,W) X) -> (A, O) {
    A(h,w) +=! X(h,w+s) where s in 0:20
    O(h,w) +=! pad(A(h+r-9,w), 0) where r in 0:19, h in 0:H
  })",
                     {{70, 300}},
                     {{"s1.fuse", 1}}};
  EXPECT_TRUE(matches_for_each_choice(kCpu, both, "tile"));
}

TEST(Masks, SkipTermsAndTheirScores) {
  for (const std::string condition : {"j <= i", "!(j > i || i - j > 40)", "j >= i + 100"}) {
    const Example masked{attention(condition),
                         {signed_values({1, 150, 20}), signed_values({1, 170, 20}), {1, 170, 20}},
                         {{"s8.tile0", 17}}};
    EXPECT_THAT(steps_of(masked), HasSubstr("skipping masked terms")) << condition;
    EXPECT_TRUE(
        matches_reference(kCpu, masked));  // By the last condition, some rows see nothing and are NaN.
  }
}

TEST(Masks, BoundTheLoopsOfAReduction) {
  const Example sums{
      "def f(float(N,N) X, int(N) Ends) -> (O) { O(i) +=! j >= i / 2 && j < 9 * Ends(i) ? X(i,j) : 0 }",
      {{67, 67}, {67}}};
  for (const int64_t along : {-1, 0, 1})
    EXPECT_TRUE(matches_reference(kCpu, {sums.source, sums.inputs, {{"s2.along", along}}}));
}

// With all these bounds, isl would pass its limit of time.
TEST(Masks, GiveIslOnlyTheSimplestBounds) {
  const std::string source = R"(def f(float(I,J,K) X) -> (O) {
    O(i,j) +=! (44*i + 20*k) / 20 + 86*j < 63*m + 22*l + 73*j + 41 && (i + m + 61*j) % 21 + 115*k < l - 104*m + 199
        && (45*k - 14*l + i) / 2 < (-14*l - 117*m) / 20 + 23 ? X(i,j,k) * X(l,m,k) : 0 where l in 0:40, m in 0:50
  })";
  EXPECT_NO_THROW(plan_for_cpu({source, {{50, 60, 70}}}));
}

TEST(Invariants, LeaveLoopsThatMayHaveNoTrip) {
  const Example scaled{R"(def f(float(N,N) X, float(N) S) -> (O) {
    O(i) +=! j < i - 20 ? exp(X(i,j) * rsqrt(S(i) + 1)) : 0
  })",
                       {{67, 67}, {67}}};
  EXPECT_TRUE(matches_for_each_choice(kCpu, scaled, ".along"));
}

TEST(Additions, RunInVectors) {
  EXPECT_TRUE(matches_reference(
      kCpu, {R"(def f(float(M,N) X, int(M,N) I, float8_e4m3(M,N) E) -> (Place, Bits, Wide, Narrow, Noise) {
    Place(m) argmax=! X(m,n)
    Bits(m,n) = popcount((I(m,n) << n - 3) ^ (bitcast(int32, X(m,n)) >> I(m,n) * 5) | ~n & 6)
    Wide(m,n) = maximum(float(E(m,n)), sqrt(X(m,n)))
    Narrow(m,n) = float8_e5m2(X(m,n) * 99)
    Noise(m,n) = random(m, n) where exists X(m,n)
  })",
             {signed_values({19, 43}), {19, 43}, random_between(-300, 300, Type::float8_e4m3, {19, 43})}}));
  const Tensor waves = Tensor::random(Type::float32, {21, 35});
  EXPECT_TRUE(matches_reference(kCpu, {R"(def f(float(M,N) X) -> (Power, Near, Place, Last) {
    F(m,k) +=! X(m,n) * exp(complex(0, -k * n / 8.0)) where k in 0:19
    Power(m,k) = abs(F(m,k))
    Near, Place = topk(X, 3)
    Last(m,n) = X(m,n)
    for t in 0:5 { Last(m,n) = tanh(Last(m,n) + t) }
  })",
                                       {waves},
                                       {},
                                       false,
                                       1e-4}));
}

// A loop over the longest row that there could be would take hours.
TEST(Additions, StopAtTheEndOfEachRaggedRow) {
  constexpr int kRows = 1 << 20;
  std::vector<int> starts(kRows + 1);
  for (int r = 0; r < kRows; ++r) starts[r + 1] = starts[r] + r % 3 * 10;
  const Example sums{
      "def f(int(R) Start, float(P) X) -> (O) { O(r) +=! X(p) where p in Start(r):Start(r+1) }",
      {Tensor::from(starts, {kRows + 1}),
       Tensor::from(std::vector<float>(starts.back(), 1), {starts.back()})}};
  const std::vector<float> totals = run(kCpu, sums).front().to_vector<float>();
  for (int r = 0; r < kRows; ++r) ASSERT_EQ(totals[r], starts[r + 1] - starts[r]) << r;
}

TEST(Lookups, PrefetchNoSubscriptPastTheLast) {
  const Example bags{"def f(float(E,D) Table, int64(B,L) Ids) -> (O) { O(b,d) +=! Table(Ids(b,l),d) }",
                     {{40'000, 37}, random_between(0, 40'000, Type::int64, {5, 19})},
                     {{"s2.along", 1}, {"s2.prefetch", 1}}};
  EXPECT_TRUE(matches_reference(kCpu, bags));
}

TEST(VaryingSizes, LeaveTailsOfAnyLength) {
  const auto matrices = [](int64_t m, int64_t n, int64_t k) { return std::vector<Input>{{m, k}, {n, k}}; };
  for (const int64_t along : {1, 2}) {
    EXPECT_TRUE(matches_as_sizes_change(
        kCpu, {kProduct, matrices(20, 70, 71), {{"s2.along", along}, {"s2.unroll", 4}}},
        {matrices(29, 83, 85), matrices(17, 65, 128), matrices(64, 128, 65), matrices(18, 127, 255)}));
  }
}

TEST(VaryingSizes, FitTheWorkspaceOfFusedNests) {
  const auto heads = [](int64_t length) { return std::vector<Input>(3, signed_values({2, length, 20})); };
  EXPECT_TRUE(matches_as_sizes_change(kCpu, {attention("j <= i"), heads(70), {{"s8.tile0", 1}}},
                                      {heads(101), heads(65), heads(256)}));
}

TEST(VaryingSizes, SetTheRoundsAndTheirTasks) {
  const std::string sums = R"(def f(float(T,N) X) -> (U) {
    U(t,i) = X(t,i) + (pad(U(t-1,i-1), 0) + pad(U(t-1,i+1), 0)) / 4 })";
  EXPECT_TRUE(matches_as_sizes_change(kCpu, {sums, {{9, 300}}, {{"s1.rounds", 1}, {"s1.points1", 64}}},
                                      {{{5, 411}}, {{2, 257}}, {{16, 1024}}}));
}

TEST(Pieces, KeepALongSumAccurate) {
  constexpr int64_t kCount = (int64_t{1} << 31) + 11;
  const Example sum{"def f(float(1) X, int64 N) -> (O) { O +=! X(0) where i in 0:N }",
                    {Tensor::from<float>({1}, {1}), kCount}};
  EXPECT_NEAR(values_of(run(kCpu, sum).front()).front(), kCount, 1e-6 * kCount);
  for (const std::string value : {"O(n) +=! X(m,n)", "O(m) max=! X(m,n)"})
    EXPECT_TRUE(matches_reference(
        kCpu, {"def f(float(M,N) X) -> (O) { " + value + " }", {{131, 101}}, {{"s1.pieces", 3}}}));
}

// In one level, 60,000 such terms are wrong by 5e-4.
TEST(Pieces, AddInTwoLevels) {
  constexpr int64_t kRows = 60'000;
  const Tensor tenths = Tensor::from(std::vector<float>(kRows * 3, 0.1F), {kRows, 3});
  for (const int64_t along : {-1, 0}) {
    const Example sums{
        "def f(float(M,N) X) -> (O) { O(n) +=! X(m,n) }", {tenths}, {{"s1.pieces", 1}, {"s1.along", along}}};
    EXPECT_THAT(values_of(run(kCpu, sums).front()), Each(testing::DoubleNear(6000, 0.06)));
  }
}

TEST(Pieces, MergeTuples) {
  const Example variance{R"(def f(float(M,N) X) -> (Var) {
    Mean(m) +=! X(m,n) / N
    Var(m) +=! square(X(m,n) - Mean(m)) / N
  })",
                         {{19, 203}},
                         {{"s2.one_pass", 1}}};
  for (const Options::value_type& option : Options{{"s2.along", 0}, {"s2.pieces", 3}, {"s2.row_index", 0}}) {
    Example varied = variance;
    varied.options.insert(option);
    EXPECT_TRUE(matches_reference(kCpu, varied));
  }
}

TEST(Recurrences, RunAlongMemory) {
  const Example sums{"def f(float(B,T) X) -> (O) { O(b,t) = X(b,t) + pad(O(b,t+1), 0) / 2 }", {{21, 50}}};
  for (const Options& options :
       std::vector<Options>{{{"s1.along", -1}, {"s1.row_index", 0}, {"s1.rows", 4}}, {{"s1.along", 0}}})
    EXPECT_TRUE(matches_reference(kCpu, {sums.source, sums.inputs, options}));
  EXPECT_TRUE(matches_reference(kCpu, {R"(def f(int(M) A, int(N) B) -> (D) {
    D(i,j) = min(min(pad(D(i-1,j), j + 1), pad(D(i,j-1), i + 1)) + 1, pad(D(i-1,j-1), i + j) + (A(i) != B(j)))
  })",
                                       {{23}, {31}}}));
}

TEST(Recurrences, ShareEachStepAmongTheCores) {
  const Example heat{R"(def f(float(H,W) X) -> (U) {
    U(t,i,j) = t == 0 ? X(i,j) : (pad(U(t-1,i-1,j), 0) + pad(U(t-1,i+1,j), 0) + pad(U(t-1,i,j-1), 0) + pad(U(t-1,i,j+1), 0)) / 4 where t in 0:9
  })",
                     {{23, 37}},
                     {{"s1.rounds", 1}, {"s1.points1", 5}}};
  EXPECT_THAT(steps_of(heat), HasSubstr("in each of 9 rounds"));
  EXPECT_TRUE(matches_reference(kCpu, heat));
}

TEST(Scatters, GiveEachTaskItsOwnElements) {
  const Example rows{"def f(int(N) Ids, float(N,D) X) -> (float(8,D) O) { O(Ids(n),d) +=! X(n,d) }",
                     {{300}, {300, 150}},
                     {{"s2_scatter.unroll", 1}, {"s2_scatter.points0", 32}}};
  EXPECT_THAT(steps_of(rows), HasSubstr("5 tasks"));
  EXPECT_TRUE(matches_reference(kCpu, rows));
}

TEST(Fallbacks, RepairOnlyTheLanesThatNeedIt) {
  Tensor left = random(Type::float32, {40, 48});
  for (const int64_t k : {0, 1, 2}) static_cast<float*>(left.data())[48 * 17 + k] = 3e38F;
  const Example scaled{"def f(float(M,K) A, float(N,K) B) -> (C) { C(m,n) +=! A(m,k) * B(n,k) / 8 }",
                       {left, {53, 48}}};
  EXPECT_TRUE(matches_reference(kCpu, scaled));
  EXPECT_THAT(values_of(run(kCpu, scaled).front()), Each(testing::Lt(HUGE_VAL)));
}

}  // namespace
}  // namespace tc::test
