#include <gmock/gmock.h>

#include <cmath>

#include "tests/support/example.h"

namespace tc::test {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;

TC_DEVICE_SUITE(Recurrences);

/// The name of the plan's decision about `knob`, for the first stage that has one.
std::string option(const Example& example, const std::string& knob) {
  for (const plan::Decision& decision : plan_of(example).decisions) {
    if (decision.name.ends_with("." + knob)) return decision.name;
  }
  ADD_FAILURE() << "nothing decides " << knob << " in " << example.source;
  return knob;
}

Example with(Example example, const std::vector<std::pair<std::string, int64_t>>& knobs) {
  for (const auto& [knob, value] : knobs) example.options[option(example, knob)] = value;
  return example;
}

std::vector<double> interpreted(const std::string& body) {
  return values_of(run(Device::reference(), {"def f() -> (O) {" + body + "}"}).front());
}

TEST(RecurrenceOrder, FollowsTheDependencesInAnyDirection) {
  EXPECT_THAT(interpreted("O(i) = 1 + pad(O(i+2), 0) where i in 0:5"), ElementsAre(3, 2, 2, 1, 1));
  EXPECT_THAT(interpreted("O(i,j) = pad(O(i-1,j), 0) + pad(O(i,j+1), 0) + 1 where i in 0:2, j in 0:3"),
              ElementsAre(3, 2, 1, 9, 5, 2));
  EXPECT_THAT(interpreted("O(d,t) = 1 + pad(O(d, t-1+2*d), 0) where d in 0:2, t in 0:3"),
              ElementsAre(1, 2, 3, 3, 2, 1));
  EXPECT_THAT(interpreted("O(i) = i < 2 ? O(i+1) + 1 : i > 2 ? 2 * O(i-1) : 5 where i in 0:6"),
              ElementsAre(7, 6, 5, 10, 20, 40));
  EXPECT_THAT(interpreted("O(i) *=! 1 + O(j) where i in 0:4, j in 0:i"), ElementsAre(1, 2, 6, 42));
}

TEST(RecurrenceOrder, RefusesCircles) {
  for (const char* body : {"O(i) = 1 + O(3-i) where i in 0:4", "O(i) = 1 + O((i+1) % 5) where i in 0:5",
                           "O(i) = 1 + O(i/2) where i in 0:4",
                           "O(i,j) = 1 + pad(O(i-1,j+1), 0) + pad(O(i+1,j-1), 0) where i in 0:3, j in 0:3"}) {
    EXPECT_THROW((void)interpreted(body), ProgramError) << body;
  }
}

TEST_P(Recurrences, WalkColumnsWithLoadsAhead) {
  const Example gated{R"(def f(float(T,B,D) G, float(T,B,D) X, float(B,D) S) -> (H) {
    H(t,b,d) = G(t,b,d) * X(t,b,d) + (1 - G(t,b,d)) * tanh(pad(H(t-1,b,d), S(b,d))) })",
                      {{37, 3, 12}, {37, 3, 12}, {3, 12}}};
  EXPECT_TRUE(matches_reference(GetParam(), gated));
  EXPECT_TRUE(matches_reference(GetParam(), with(gated, {{"vector", 4}, {"batch", 4}})));
}

TEST_P(Recurrences, RunBackwardBothWaysAndOverSeveralSteps) {
  EXPECT_TRUE(matches_reference(GetParam(), {R"(def f(int(T,D) X, half(2,T,D) Y) -> (A, B, C, E, F) {
    A(t,d) = X(t,d) + pad(A(t+1,d), 1) % 7 - pad(A(t+3,d), 2)
    B(w,t,d) = Y(w,t,d) + 0.5 * (w == 0 ? pad(B(w,t-1,d), 0) : pad(B(w,t+1,d), 1))
    C(t,d) = X(t,d) + pad(C(t-3,d), 0)
    E(t,d) +=! X(k,d) * pad(E(t-k,d), 1) % 5 where k in 1:4, t in 0:T
    F(T-1,d) = X(0,d)
    F(t,d) = max(F(t+1,d), X(t,d)) + F(T-1,d) where t in 0:T-1 })",
                                             {{41, 5}, {2, 41, 5}}}));
}

TEST_P(Recurrences, ScanEveryAssociativeForm) {
  const std::string source = R"(def f(float(R,C) X, int64(R,C) K) -> (Sum, Top, Runs, Hash, Any, Mean) {
    Sum(r,c) = X(r,c) + pad(Sum(r,c-1), 3)
    Top(r,c) = max(X(r,c), pad(Top(r,c+1), 0))
    Runs(r,c) = K(r,c) == 0 ? 0 : K(r,c) + pad(Runs(r,c-1), 0)
    Hash(r,c) = K(r,c) - 31 * pad(Hash(r,c-1), 7)
    Any(r,c) = X(r,c) < 0.002 || pad(Any(r,c-1), 0 > 1)
    Mean(r,c) = m + X(r,c) * (K(r,c) - m) where m = pad(Mean(r,c-1), 1) })";
  for (const Shape& shape : {Shape{5, 77}, Shape{1, 70001}})
    EXPECT_TRUE(matches_reference(GetParam(), {source, {shape, shape}}));
}

TEST_P(Recurrences, ScanFewColumnsInChunks) {
  const Example sums{"def f(int(T,D) X) -> (O) { O(t,d) = X(t,d) + pad(O(t-1,d), 0) }", {{1500, 11}}};
  EXPECT_TRUE(matches_reference(GetParam(), sums));
  EXPECT_TRUE(matches_reference(GetParam(), with(sums, {{"team", 16}, {"chunks", 4}})));
}

TEST_P(Recurrences, ScanInOnePassOverSeveralGroupsOfChunks) {
  const Shape shape{2, 70001};
  for (const char* step : {"K(r,c) - 31 * pad(O(r,c-1), 7)", "X(r,c) + pad(O(r,c+1), 3)"}) {
    const Example scan{std::string("def f(float(R,C) X, int(R,C) K) -> (O) { O(r,c) = ") + step + "}",
                       {shape, shape}};
    EXPECT_TRUE(
        matches_reference(GetParam(), with(scan, {{"team", 256}, {"run", 1}, {"relay", 1}, {"tile", 1}})));
  }
}

TEST_P(Recurrences, ScanSurvivesSlopesWhoseProductOverflows) {
  const Example growth{"def f(float(N) X) -> (O) { O(i) = (X(i) + 1e9) * pad(O(i-1), 0) }", {{3000}}};
  EXPECT_THAT(values_of(run(GetParam(), with(growth, {{"scan", 1}})).front()), Each(0));
  const Example decay{"def f(float(N) X) -> (O) { O(i) = X(i) * 1e-9 * pad(O(i-1), INFINITY) }", {{3000}}};
  EXPECT_THAT(values_of(run(GetParam(), with(decay, {{"scan", 1}})).front()), Each(INFINITY));
}

TEST_P(Recurrences, SweepWavefronts) {
  const Example warping{R"(def f(float(B,N) X, float(B,M) Y) -> (D) {
    D(b,i,j) = abs(X(b,i) - Y(b,j)) + min(pad(D(b,i-1,j-1), 0), min(pad(D(b,i-1,j), 9), pad(D(b,i,j-1), 9))) })",
                        {{2, 45}, {2, 70}}};
  const Example sweep = with(warping, {{"staircase", 0}});
  EXPECT_TRUE(matches_reference(GetParam(), sweep));
  EXPECT_TRUE(matches_reference(GetParam(), with(sweep, {{"seats", 32}, {"shared", 0}})));
  EXPECT_TRUE(matches_reference(GetParam(), with(sweep, {{"relay", 1}, {"seats", 32}})));
}

TEST_P(Recurrences, ClimbStaircasesFromAnyCorner) {
  const Example tables{R"(def f(int(B,N,M) X) -> (Area, Back) {
    Area(b,i,j) = X(b,i,j) + pad(Area(b,i-1,j), 0) + pad(Area(b,i,j-1), 0) - pad(Area(b,i-1,j-1), 0)
    Back(b,i,j) = X(b,i,j) + 3 * pad(Back(b,i+2,j-1), 1) + pad(Back(b,i,j-3), 2) })",
                       {{2, 139, 21}}};
  EXPECT_THAT(plan_of(tables).steps.front().description, HasSubstr("staircase"));
  EXPECT_TRUE(matches_reference(GetParam(), tables));
}

TEST_P(Recurrences, HandTheirStatesToFollowers) {
  const Example backward{R"(def f(int(T,D) X, int(T,D) F) -> (Change, Second, First) {
    State(t,d) = X(t,d) + F(t,d) * pad(State(t+1,d), 1)
    Change(t,d) = State(t,d) - pad(State(t+2,d), F(t,d))
    Second(t,d) = Change(t,d) + pad(Second(t+1,d), 0) * pad(State(t+1,d), 5)
    First(d) = State(0,d) })",
                         {{11, 8448}, {11, 8448}}};
  EXPECT_EQ(plan_of(backward).steps.size(), 2);
  EXPECT_TRUE(matches_reference(GetParam(), backward));
}

TEST_P(Recurrences, FinishBeforeAReaderOfLaterSteps) {
  EXPECT_TRUE(matches_reference(GetParam(), {R"(def f(int(T,D) X) -> (O) {
    State(t,d) = X(t,d) + pad(State(t-1,d), 1)
    O(t,d) = State(t,d) * pad(State(t+1,d), 0) })",
                                             {{5, 8448}}}));
}

TEST_P(Recurrences, ReduceOverTheirOwnElements) {
  const Example network{R"(def f(float(J,J) W, float(T,B,J) X) -> (H) {
    H(t,b,j) +=! W(j,k) * tanh(pad(H(t-1,b,k), 0)) / J + X(t,b,j) / J })",
                        {{70, 70}, {6, 5, 70}}};
  EXPECT_TRUE(matches_reference(GetParam(), network));
  EXPECT_TRUE(matches_reference(GetParam(), with(network, {{"team", 64}})));
  EXPECT_TRUE(matches_reference(GetParam(), with(network, {{"relay", 1}, {"tile", 4}})));
}

TEST_P(Recurrences, TakeIrregularOrders) {
  EXPECT_TRUE(matches_reference(GetParam(), {R"(def f(int(N,N) X) -> (Solve, Spans, Tree, Outward, Rows) {
    Solve(i) +=! j == i ? X(i,i) : X(i,j) * Solve(j) where i in 0:N, j in 0:i+1
    Spans(i,j) min=! pad(Spans(i,k), 0) + pad(Spans(k+1,j), 0) + X(i,j) where i in 0:N, j in i+1:N, k in i:j
    Tree(i) = X(0,i) + pad(Tree(2*i+1), 0) + pad(Tree(2*i+2), 0)
    Outward(i) = X(1,i) + (i < 7 ? Outward(i+1) : i > 7 ? Outward(i-1) : 0)
    Rows(i,j) = X(i,j) + pad(Rows(i-1, N-1-j), 0) + pad(Rows(i,j-1), 0) })",
                                             {{19, 19}}}));
}

TEST_P(Recurrences, SelectAmongTiesZerosAndNan) {
  // Row 0 has only zeros of both signs and NaN. The last has only NaN.
  const Example ties{R"(def f(int(N) X, int(M) Y) -> (Place, Sign) {
    Score(n,m) = Y(m) == 7 || n == N - 1 ? NAN : float(n * X(n)) * (Y(m) - 3) * (m % 97)
    Best, Place = topk(Score, 5)
    Sign(n,i) = copysign(1.0, Best(n,i) == 0 ? Best(n,i) : 1) })",
                     {{9}, {1100}}};
  const Example staged = with(ties, {{"staged", 1}, {"pieces", 1}});
  EXPECT_TRUE(matches_reference(GetParam(), with(staged, {{"rows", 2}, {"batch", 16}, {"unroll", 1}})));
  EXPECT_TRUE(matches_reference(GetParam(), with(staged, {{"rows", 1}, {"batch", 1}, {"pieces", 2}})));
}

TEST_P(Recurrences, SelectForSeveralRowsInEachThread) {
  const Example nearest{R"(def f(int(N,D) X, int(M,D) Y) -> (Best, Place) {
    Score(n,m) +=! -(X(n,d) - Y(m,d)) * (X(n,d) - Y(m,d))
    Best, Place = topk(Score, 3) })",
                        {{261, 3}, {141, 3}}};
  EXPECT_TRUE(matches_reference(GetParam(), with(nearest, {{"staged", 1}, {"rows", 2}, {"batch", 4}})));
}

/// Points in tight clusters far from 0, so that the bound's roundings are as large as the gaps between keys.
/// Some are equal, huge, tiny, infinite or NaN.
Tensor awkward_points(int64_t count, int64_t dimensions, uint64_t seed) {
  const std::vector<double> noise = values_of(random(Type::float32, {count, dimensions}, seed));
  std::vector<float> values;
  for (int64_t k = 0; k < count * dimensions; ++k) {
    const int64_t point = k / dimensions;
    const double spread = std::pow(0.1, point % 4);
    values.push_back(
        static_cast<float>(point % 41 == 40 ? 1e-30 * noise[k] : 9 + point % 3 + spread * noise[k]));
    if (point % 13 == 12) values.back() = values[k - dimensions];
  }
  for (int64_t point = count - 1; const float odd : {NAN, INFINITY, -INFINITY, 1e30F, -1e15F})
    values[(point -= 2) * dimensions] = odd;
  return Tensor::from<float>(values, {count, dimensions});
}

TEST_P(Recurrences, SelectTheSameBitsBehindAScreenOfProducts) {
  struct Case {
    std::string score;
    int64_t dimensions;
    std::vector<std::pair<std::string, int64_t>> knobs;
  };
  const std::vector<Case> cases = {
      {"Score(n,m) +=! -(X(n,d) - Y(m,d)) ** 2", 3, {{"threads", 256}}},
      {"S(n,m) +=! (Y(m,d) - X(n,d)) ** 2 / 3\n Score(n,m) = -sqrt(S(n,m))",
       13,
       {{"limbs", 1}, {"pieces", 2}}},
      {"P(n,m) +=! X(n,d) * Y(m,d)\n Score(n,m) = 2 * P(n,m) - 50 * Y(m,0) + X(n,1)", 5, {}}};
  for (const auto& [score, dimensions, knobs] : cases) {
    const Example search{
        "def f(float(N,D) X, float(M,D) Y) -> (Best, Place) {" + score + "\n Best, Place = topk(Score, 3) }",
        {awkward_points(45, dimensions, 1), awkward_points(600, dimensions, 2)}};
    const std::vector<Tensor> plain = run(GetParam(), with(search, {{"tensor_cores", 0}}));
    const std::vector<Tensor> screened = run(GetParam(), with(with(search, {{"tensor_cores", 1}}), knobs));
    for (size_t k = 0; k < plain.size(); ++k) EXPECT_TRUE(is_close(screened[k], plain[k], 0)) << score;
  }
}

TEST_P(Recurrences, SelectAgainWhereAScreenOfProductsRulesOutTooLittle) {
  // Points from the 128th on lie in a cluster that is far smaller than the bound's margin there.
  const Example search{R"(def f(float(N,D) X, float(M,D) Y) -> (Best, Place) {
    Score(n,m) +=! -((X(n,d) + 1000 * (n >= 128)) - (Y(m,d) + 1000 * (m % 2 == 1))) ** 2
    Best, Place = topk(Score, 2) })",
                       {{131, 2}, {3500, 2}}};
  const std::vector<Tensor> plain = run(GetParam(), with(search, {{"tensor_cores", 0}}));
  for (const int64_t is_staged : {0, 1}) {
    const Example screened =
        with(search, {{"tensor_cores", 1}, {"pieces", 1 + is_staged}, {"staged", is_staged}});
    const std::vector<Tensor> found = run(GetParam(), screened);
    for (size_t k = 0; k < plain.size(); ++k) EXPECT_TRUE(is_close(found[k], plain[k], 0));
  }
}

TEST_P(Recurrences, CheckSubscriptsThatTheyComputeThemselves) {
  const std::string chase = "def f(int(N) Next) -> (O) { O(t) = Next(pad(O(t-1), 0)) where t in 0:4 }";
  EXPECT_THAT(values_of(run(GetParam(), {chase, {Tensor::from<int>({2, 0, 1}, {3})}}).front()),
              ElementsAre(2, 1, 0, 2));
  const auto stray = [&] { (void)run(GetParam(), {chase, {Tensor::from<int>({2, 0, 9}, {3})}}); };
  EXPECT_THAT(stray, testing::ThrowsMessage<ArgumentError>(HasSubstr("subscript 9")));
}

}  // namespace
}  // namespace tc::test
