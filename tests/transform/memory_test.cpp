#include <gmock/gmock.h>

#include "tests/support/programs.h"

namespace tc::test {
namespace {

TC_DEVICE_SUITE(Memory);

/// A program whose temporaries grow with the product of two sizes, and its inputs for any two.
struct Growing {
  std::string source;
  std::function<std::vector<Input>(int64_t n, int64_t m)> inputs;
  int64_t n = 0;  ///< Sizes at which those would fill any GPU.
  int64_t m = 0;
};

const std::vector<Growing> kGrowing = {
    {R"(def cross_entropy(float(N,D) H, float(V,D) W, int(N) Y) -> (Loss) {
       L(n,v) +=! H(n,d) * W(v,d)
       Top(n) max=! L(n,v)
       Sum(n) +=! exp(L(n,v) - Top(n))
       Loss +=! (log(Sum(n)) + Top(n) - L(n,Y(n))) / N })",
     [](int64_t n, int64_t m) {
       return std::vector<Input>{{n, 24}, {m, 24}, {n}};
     },
     81'920, 128'000},
    {R"(def contrastive(float(N,D) A, float(N,D) B) -> (half Loss) {
       P(i,j) +=! A(i,d) * B(j,d)
       S(i,j) = P(i,j) * 0.3 + (i == j)
       Row(i) max=! S(i,j)
       Column(j) max=! S(i,j)
       Rows(i) +=! exp(S(i,j) - Row(i))
       Columns(j) +=! exp(S(i,j) - Column(j))
       Loss +=! (log(Rows(i) * Columns(i)) + Row(i) + Column(i) - 2 * S(i,i)) / N })",
     [](int64_t n, int64_t /*m*/) {
       return std::vector<Input>{{n, 24}, {n, 24}};
     },
     200'003, 0},
    {R"(def mutual_neighbours(float(N,D) X, float(M,D) Y) -> (Count) {
       Distance(n,m) +=! square(X(n,d) - Y(m,d))
       Row(n) min=! Distance(n,m)
       Column(m) min=! Distance(n,m)
       Count +=! Distance(n,m) == Row(n) && Distance(n,m) == Column(m) })",
     [](int64_t n, int64_t m) {
       return std::vector<Input>{{n, 24}, {m, 24}};
     },
     200'000, 200'000},
    {R"(def k_means(float(N,D) X, float(K,D) C) -> (float(K,D) Sum, Count) {
       Distance(n,k) +=! square(X(n,d) - C(k,d))
       Best(n) min=! Distance(n,k)
       Label(n) min=! Distance(n,k) == Best(n) ? k : K
       Sum(Label(n),d) +=! X(n,d)
       Count(k) +=! Distance(n,k) == Best(n) })",
     [](int64_t n, int64_t m) {
       return std::vector<Input>{{n, 24}, {m, 24}};
     },
     10'000'000, 4096},
    {R"(def messages(float(N,D) X, float(D,F) W, int(E) From, int(E) To) -> (float(N,F) O) {
       Message(e,f) +=! X(From(e),d) * W(d,f)
       O(To(e),f) +=! max(Message(e,f) - 6, 0) })",
     [](int64_t n, int64_t m) {
       return std::vector<Input>{{8, 24}, {24, m}, {n}, {n}};
     },
     100'000'000, 128},
    {R"(def gradients(float(N,D) X, float(M,D) Y, float(M) V, float(N) G) -> (dX, dY) {
       Distance(n,m) +=! square(X(n,d) - Y(m,d))
       Weight(n,m) = G(n) * exp(-Distance(n,m) / 9) * V(m)
       dX(n,d) +=! Weight(n,m) * (Y(m,d) - X(n,d))
       dY(m,d) +=! Weight(n,m) * (X(n,d) - Y(m,d)) })",
     [](int64_t n, int64_t m) {
       return std::vector<Input>{{n, 24}, {m, 24}, {m}, {n}};
     },
     1'000'000, 1'000'000},
    {R"(def states(float(T,D) X, float(T,N) B) -> (Y) {
       H(t,d,n) = 0.5 * pad(H(t-1,d,n), 0) + X(t,d) * B(t,n)
       Y(t,d) +=! H(t,d,n) * B(t,n) })",
     [](int64_t n, int64_t m) {
       return std::vector<Input>{{m, n}, {m, 32}};
     },
     65'536, 16'384}};

TEST(MemoryPlans, StayWithinTwoGiB) {
  for (const Growing& program : kGrowing) {
    EXPECT_LE(plan_of({program.source, program.inputs(program.n, program.m)}).temporary_bytes.typical(),
              int64_t{2} << 30)
        << program.source;
  }
}

TEST_P(Memory, ChunksGiveTheWholeResult) {
  for (const Growing& program : kGrowing) {
    for (const int64_t n : {256, 257}) {
      const Example example{program.source, program.inputs(n, 300), {{"plan.chunks", 4}}};
      EXPECT_THAT(plan_of(example).chunk_loops, testing::Not(testing::IsEmpty())) << program.source;
      EXPECT_TRUE(matches_reference(GetParam(), example)) << n << program.source;
    }
  }
}

TEST_P(Memory, ChunksFollowSizesThatChange) {
  for (const Growing& program : {kGrowing[0], kGrowing[5]}) {
    EXPECT_TRUE(matches_as_sizes_change(
        GetParam(), {program.source, program.inputs(270, 300), {{"plan.chunks", 4}}},
        {program.inputs(301, 290), program.inputs(257, 311), program.inputs(400, 400)}))
        << program.source;
  }
}

const std::string kTwoWays = R"(def f<T>(T(N,D) X, T(M,D) W) -> (float(N,D) dX, float(M,D) dW) {
    Narrow(n,d) = T(X(n,d) * 3 + 1)
    L(n,m) +=! Narrow(n,d) * W(m,d)
    dL(n,m) = T(L(n,m) / 64)
    dW(m,d) +=! dL(n,m) * Narrow(n,d)
    dX(n,d) +=! dL(n,m) * W(m,d) })";

TEST(MemoryPlans, LetTensorCoresTakeChunksAsTheyLie) {
  const plan::Plan plan =
      plan_of({kTwoWays,
               {Tensor::empty(Type::bfloat16, {20'011, 768}), Tensor::empty(Type::bfloat16, {50'257, 768})}});
  ASSERT_THAT(plan.chunk_loops, testing::Not(testing::IsEmpty()));
  EXPECT_TRUE(plan.chunk_loops.front().size.is_multiple_of(8));
  for (const plan::Step& step : plan.steps)
    EXPECT_THAT(step.description, testing::Not(testing::HasSubstr("limbs")));
}

TEST(MemoryPlans, RepeatNoLargeProductThatOneSectionCanServe) {
  const plan::Plan plan =
      plan_of({R"(def f<T>(T(N,D) X, T(M,D) W) -> (dW, dX) {
      L(n,m) +=! X(n,d) * W(m,d)
      Sum(n) +=! exp(L(n,m))
      dL(n,m) = T(exp(L(n,m)) / Sum(n))
      dW(m,d) +=! dL(n,m) * X(n,d)
      dX(n,d) +=! dL(n,m) * W(m,d) })",
               {Tensor::empty(Type::bfloat16, {16'384, 768}), Tensor::empty(Type::bfloat16, {65'536, 768})}});
  ASSERT_THAT(plan.chunk_loops, testing::Not(testing::IsEmpty()));
  for (const auto& loop : plan.chunk_loops) EXPECT_GT(loop.extent.typical(), 768);
  EXPECT_EQ(plan.chunk_loops.front().first, 0);
  for (size_t k = 1; k < plan.chunk_loops.size(); ++k) EXPECT_NE(plan.chunk_loops[k].first, 0);
}

TEST_P(Memory, ChunksShareANarrowValue) {
  const Example example{kTwoWays,
                        {random(Type::bfloat16, {300, 4}), random(Type::bfloat16, {9'001, 4}, 2)},
                        {{"plan.chunks", 4}},
                        false,
                        1e-3};
  EXPECT_THAT(plan_of(example).chunk_loops, testing::Not(testing::IsEmpty()));
  EXPECT_TRUE(matches_reference(GetParam(), example));
}

std::string heat(const std::string& result) {
  return R"(def f(float(H,W) Start, int T) -> (O) {
    U(0,y,x) = Start(y,x)
    U(t,y,x) = 0.5 * U(t-1,y,x) + 0.25 * (pad(U(t-1,y-1,x), 0) + pad(U(t-1,y,x+1), 0))
        where t in 1:T+1, y in 0:H, x in 0:W
    )" + result +
         "}";
}

TEST(MemoryPlans, KeepOnlyTheLiveStepsOfARecurrence) {
  for (const std::string result : {"O(y,x) = U(T,y,x)", "O(y,x) = U(T/2,y,x) - U(T/2-3,y,x)"})
    EXPECT_LE(plan_of({heat(result), {{2048, 2048}, 10'000}}).temporary_bytes.typical(), int64_t{70} << 20)
        << result;
}

TEST_P(Memory, ARingHoldsTheStepsThatAreRead) {
  const std::vector<Example> examples = {{heat("O(y,x) = U(T,y,x)"), {{9, 40}, 21}},
                                         {heat("O(y,x) = U(T/2,y,x) - U(T/2-3,y,x)"), {{9, 40}, 21}},
                                         {"def f(float(B,N) X) -> (O) { S(b,i) = 0.5 * pad(S(b,i+1), 0) + "
                                          "X(b,i)  O(b,k) = S(b,k+1) where k in 0:3 }",
                                          {{5, 700}}},
                                         {"def f(float(N,B) X) -> (O) { S(i,b) = pad(S(i-2,b), 0) - 0.5 * "
                                          "pad(S(i-1,b), 1) * X(i,b)  O(b) = S(N-1,b) }",
                                          {{30, 70}}},
                                         {"def f(float(T,N) X, float(N,N) W) -> (O) { H(t,n) +=! "
                                          "tanh(pad(H(t-1,m), 0) * W(m,n) + X(t,n))  O(n) = H(T-1,n) }",
                                          {{11, 40}, {40, 40}}}};
  for (const Example& example : examples) {
    const Example ring = with("ring", example);
    EXPECT_TRUE(matches_reference(GetParam(), ring)) << example.source;
    for (const plan::Decision& decision : plan_of(ring).decisions) {
      if (decision.candidates != std::vector<int64_t>{0, 1}) continue;
      Example other = ring;
      other.options[decision.name] = 1 - decision.value;
      EXPECT_TRUE(matches_reference(GetParam(), other)) << decision.name << example.source;
    }
  }
}

const std::vector<std::string> kGlimpses = {"O(y,x) = U(T,y,x) - U(0,y,x)", "O(s,y,x) = U(T/10*s,y,x)",
                                            "O(t) = U(t,5,5)", "O(t) +=! square(U(t,y,x))",
                                            "O(y,x) max=! U(t,y,x)"};
const std::string kWarping = R"(def f(float(N) A, float(M) B) -> (O) {
    D(i,j) = abs(A(i) - B(j)) + (i + j == 0 ? 0 : min(pad(D(i-1,j), INFINITY), pad(D(i,j-1), INFINITY)))
    O = D(N-1,M-1) })";

TEST(MemoryPlans, CutARecurrenceAlongItsSteps) {
  for (const std::string& result : kGlimpses)
    EXPECT_LE(plan_of({heat(result), {{2048, 2048}, 10'000}}).temporary_bytes.typical(), int64_t{2} << 30)
        << result;
  EXPECT_LE(plan_of({kWarping, {{100'000}, {100'000}}}).temporary_bytes.typical(), int64_t{2} << 30);
}

TEST_P(Memory, ARecurrenceGoesOnFromChunkToChunk) {
  std::vector<Example> examples = {
      {kWarping, {{201}, {190}}, {{"plan.chunks", 4}}},
      {heat("O(t) +=! U(t,y,x) * U(T-t,y,x)"), {{203, 9}, 12}, {{"plan.chunks", 4}}}};
  for (const std::string& result : kGlimpses)
    examples.push_back({heat(result), {{7, 9}, 402}, {{"plan.chunks", 4}}});
  for (const Example& example : examples) {
    EXPECT_THAT(plan_of(example).chunk_loops, testing::Not(testing::IsEmpty())) << example.source;
    EXPECT_TRUE(matches_reference(GetParam(), example)) << example.source;
  }
}

TEST_P(Memory, AChunkKeepsTheDirectionOfEachLane) {
  const Example example{R"(def f(float(N,M) X) -> (O) {
    S(i,j) = X(i,j) + (j < 1 ? pad(S(i-1,j), 0) : pad(S(i+1,j), 0))
    O(i,j) = S(i,j) + pad(O(i-1,j), 0) })",
                        {{6, 8}},
                        {{"plan.chunks", 4}}};
  EXPECT_TRUE(are_right(example, run(GetParam(), example)));
}

TEST_P(Memory, AChunkOfOneStepReadsItsHistoryBeforeItIsReplaced) {
  Example example{R"(def f(float(N,M) X) -> (O) {
    S(i,j) +=! X(i,j) + tanh(pad(S(i-1,k), 0)) / M where k in 0:M
    O(i,j) = S(i,j) + pad(O(i,j-1), 0) })",
                  {{9, 33}},
                  {{"plan.chunks", 16}}};
  for (const plan::Decision& decision : plan_of(example).decisions) {
    if (decision.name.ends_with(".follow")) example.options[decision.name] = 1;
  }
  EXPECT_TRUE(are_right(example, run(GetParam(), example)));
}

TEST_P(Memory, AnUnstableRecurrenceStaysExactFromChunkToChunk) {
  std::vector<float> values(1024);
  for (size_t k = 0; k < values.size(); ++k) values[k] = static_cast<float>(k * 37 % 11) / 4 - 1;
  const Example example{R"(def f(float(N) X) -> (O) {
    Change(i) = X(i) - 1.0625 * pad(X(i-1), 0)
    S(i) = 1.0625 * pad(S(i-1), 0) + Change(i)
    O(i) = S(i) - X(i) })",
                        {Tensor::from(values, {1024})},
                        {{"plan.chunks", 16}}};
  EXPECT_THAT(plan_of(example).chunk_loops, testing::Not(testing::IsEmpty()));
  EXPECT_THAT(values_of(run(GetParam(), example).front()), testing::Each(0));
}

TEST_P(Memory, ASumThatIsComputedAgainKeepsItsBits) {
  const Example example{R"(def f(float(N,D) A, float(M,D) B) -> (Rows, Columns) {
    S(i,j) +=! A(i,d) * B(j,d)
    Row(i) max=! S(i,j)
    Column(j) max=! S(i,j)
    Rows(i) max=! S(i,j) - Row(i)
    Columns(j) max=! S(i,j) - Column(j) })",
                        {{67, 40}, {131, 40}},
                        {{"plan.chunks", 4}}};
  for (const Tensor& output : run(GetParam(), example)) EXPECT_THAT(values_of(output), testing::Each(0));
}

TEST_P(Memory, RingsAndHistoriesServeAnyNumberOfSteps) {
  const Example ring = with("ring", {heat("O(y,x) = U(T,y,x)"), {{9, 40}, 21}});
  EXPECT_TRUE(matches_as_sizes_change(GetParam(), ring, {{{9, 40}, 30}, {{9, 40}, 17}, {{9, 40}, 63}}));
  EXPECT_TRUE(matches_as_sizes_change(GetParam(), {heat(kGlimpses[3]), {{7, 9}, 402}, {{"plan.chunks", 4}}},
                                      {{{7, 9}, 411}, {{7, 9}, 333}, {{7, 9}, 700}}));
}

TEST_P(Memory, ALoopLeavesItsResultInPlaceAfterAnyNumberOfPasses) {
  const std::string smooth = R"(def f(float(N) X, int T) -> (U) {
    U(i) = X(i)
    for t in 0:T {
      V(i) = 0.5 * pad(U(i-1), 1) + 0.4 * pad(U(i+1), 0) where i in 0:N
      U(i) = V(i)
    } })";
  EXPECT_TRUE(matches_as_sizes_change(GetParam(), {smooth, {{50}, 18}},
                                      {{{50}, 21}, {{50}, 20}, {{50}, 26}, {{50}, 27}}));
}

const std::string kTransport = R"(def transport(float(N,D) X, float(M,D) Y) -> (F) {
    C(n,m) +=! (X(n,d) - Y(m,d)) ** 2
    G(m) = 0.0 where m in 0:M
    for t in 0:3 {
      A(n) +=! exp(G(m) - C(n,m))
      F(n) = -log(A(n))
      B(m) +=! exp(F(n) - C(n,m))
      G(m) = -log(B(m))
    } })";
const std::string kTransportGradient = kTransport + R"(
  def f(float(N,D) X, float(M,D) Y) -> (dX, dY) {
    Seed(n) = X(n,0)
    dX, dY = grad(transport)(X, Y, Seed) })";
/// What the pairs are made of changes while they are still read, and they are made anew in an outer loop.
const std::string kDrift = R"(def f(float(N,D) X, float(M,D) Y) -> (P) {
    P(n,d) = X(n,d)
    for s in 0:2 {
      C(n,m) +=! (P(n,d) - Y(m,d)) ** 2
      K(n,m) = exp(-C(n,m) / (D + s))
      for t in 0:3 {
        Pull(n) +=! K(n,m) * P(n,0) / (M + C(n,m))
        P(n,d) = P(n,d) / 2 + Pull(n)
      }
    } })";

TEST(MemoryPlans, KeepNoPairsForALoop) {
  for (const std::string& source : {kTransport, kTransportGradient, kDrift}) {
    for (const int64_t depth : {16, 64}) {
      EXPECT_LE(plan_of({source, {{100'000, depth}, {100'000, depth}}}).temporary_bytes.typical(),
                int64_t{2} << 30)
          << depth << source;
    }
  }
}

TEST(MemoryPlans, CutTheCopiesOfALongSumWhereEveryPhaseCan) {
  const std::string source = R"(def f(float(N,D) A, float(M,D) B) -> (O) {
    S(i,j) +=! A(i,d) * B(j,d)
    Top(j) max=! S(i,j)
    O(i) = A(i,0)
    for t in 0:2 {
      Running(i,j) = tanh(S(i,j) - Top(j) + O(i) * pad(Running(i,j/2-1), 0))
      O(i) +=! Running(i,j)
    } })";
  for (const int64_t m : {400'000, 600'000})
    EXPECT_LE(plan_of({source, {{500'000, 32}, {m, 32}}}).temporary_bytes.typical(), int64_t{2} << 30) << m;
}

TEST_P(Memory, ARecurrenceInALoopKeepsNothingForTheNextPass) {
  const std::string source = R"(def f(float(N) A, float(M) B) -> (O) {
    O(i) = A(i)
    for t in 0:3 {
      Running(i,j) = O(i) * B(j) + 0.5 * pad(Running(i,j-1), 0)
      O(i) +=! Running(i,j) / M
    } })";
  EXPECT_LE(plan_of({source, {{100'000}, {100'000}}}).temporary_bytes.typical(), int64_t{2} << 30);
  EXPECT_TRUE(matches_reference(GetParam(), {source, {{9}, {40}}}));
}

TEST_P(Memory, ALoopComputesItsPairsAgain) {
  for (const std::string& source : {kTransport, kTransportGradient, kDrift}) {
    const Example example{source, {{130, 3}, {150, 3}}, {{"plan.chunks", 4}}};
    EXPECT_LT(plan_of(example).temporary_bytes.typical(), 4 * 130 * 150) << source;
    EXPECT_TRUE(are_right(example, run(GetParam(), example))) << source;
  }
}

TEST_P(Memory, ALoopComputesItsPairsAgainAsSizesChange) {
  EXPECT_TRUE(matches_as_sizes_change(GetParam(), {kTransport, {{130, 3}, {150, 3}}, {{"plan.chunks", 4}}},
                                      {{{141, 3}, {153, 3}}, {{99, 3}, {201, 3}}}));
}

TEST_P(Memory, ASumThatALoopComputesAgainKeepsItsBits) {
  const std::string source = R"(def f(float(N,D) A, float(M,D) B) -> (Gap) {
    S(i,j) +=! A(i,d) * B(j,d)
    Top(j) max=! S(i,j)
    Gap(j) = 0.0 where j in 0:M
    for t in 0:2 {
      Nearest(j) max=! S(i,j) - Top(j)
      Gap(j) = Gap(j) + abs(Nearest(j))
    } })";
  for (const int64_t depth : {7, 24}) {
    const Example example{source, {{301, depth}, {290, depth}}, {{"plan.chunks", 16}}};
    EXPECT_LT(plan_of(example).temporary_bytes.typical(), 4 * 301 * 290) << depth;
    EXPECT_THAT(values_of(run(GetParam(), example).front()), testing::Each(0)) << depth;
  }
}

TEST(MemoryPlans, NameATemporaryThatMustStayWhole) {
  EXPECT_THAT(
      [] {
        std::ignore = plan_of({R"(def f(float(N) Start, int T) -> (O) {
          U(0,x) = Start(x)
          U(t,x) = pad(U(t-1,x-1), 0) - pad(U(t-1,x+1), 0) where t in 1:T+1, x in 0:N
          O(t) +=! U(t,x) * U(T-t,x) })",
                               {{4'000'000}, 10'000}});
      },
      testing::ThrowsMessage<DeviceError>(testing::HasSubstr("`U`, a float(10001,4000000)")));
}

}  // namespace
}  // namespace tc::test
