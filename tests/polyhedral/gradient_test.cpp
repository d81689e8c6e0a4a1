// Derived definitions in the language and the C++ interface. tests/python/test_derived.py and the random
// programs compare their values with finite differences.
#include <fmt/core.h>
#include <gmock/gmock.h>

#include <algorithm>
#include <cstdint>
#include <limits>
#include <numeric>
#include <string>
#include <vector>

#include "api/definition.h"
#include "dsl/algebra/rewrite.h"
#include "tc/builder.h"
#include "tests/support/example.h"

namespace tc::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

TC_DEVICE_SUITE(Gradients);

const std::string kCube = "def cube<T>(T(N) X, T gain) -> (O) { O +=! gain * X(i) * X(i) * X(i) }\n";
const Tensor kX = Tensor::from<double>({1, 2}, {2});

Program interpreted(const std::string& source) { return define(source, {.device = Device::reference()}); }

TEST(DerivedDefinitions, NameTheirParametersAndOutputsAfterThePrimals) {
  const Program program = interpreted(kCube + R"(
    def pick<T, I>(T(N) X, I(M) Ids) -> (O, Count) { O(m) = X(Ids(m))  Count +=! Ids(m) })");
  EXPECT_THAT(program["grad(pick)"].parameter_names(), ElementsAre("X", "Ids", "dO"));
  EXPECT_THAT(program["grad(pick)"].output_names(), ElementsAre("dX"));
  EXPECT_THAT(program["jvp(cube, gain)"].parameter_names(), ElementsAre("X", "gain", "dgain"));
  EXPECT_THAT(program["grad(grad(cube, X))"].output_names(), ElementsAre("dX", "dgain", "ddO"));
  EXPECT_THAT(program["jvp(jvp(cube, X), X)"].parameter_names(), ElementsAre("X", "gain", "dX", "dX_"));
}

TEST(DerivedDefinitions, NestAndOutliveTheirProgram) {
  const Function third = interpreted(kCube)["grad(grad(grad(cube, X), X), X)"];
  EXPECT_THAT(values_of(third(kX, 2, 1, 1, kX)[0]), ElementsAre(12, 24));
}

TEST(DerivedDefinitions, TellTwoUsesOfOneArgumentApart) {
  const Program program = interpreted(R"(
    def product<T>(T(...) A, T(...) B) -> (O) { O(...) = A(...) * B(...) * B(...) }
    def f(double(N) X) -> (dA, dB, Inline, dc) {
      dA, dB = grad(product)(X, X, 1)
      Inline(i) = grad(product, A)(X(i), X(i), 1)
      dc = grad(product, B)(X, double(3), 1)
    })");
  const std::vector<Tensor> results = program["f"](kX);
  EXPECT_THAT(values_of(results[0]), ElementsAre(1, 4));
  EXPECT_THAT(values_of(results[1]), ElementsAre(2, 8));
  EXPECT_THAT(values_of(results[2]), ElementsAre(1, 4));
  EXPECT_THAT(values_of(results[3]), ElementsAre(18));
}

TEST(DerivedDefinitions, CanBeCalledByBuiltOnes) {
  build::Definition f("f");
  const build::Tensor x = f.input("X", Type::float64, {build::Size("N")});
  f.call({f.output("dX")}, "grad(cube, X)", {x, 2, 1});
  EXPECT_THAT(values_of(define({f}, interpreted(kCube), {.device = Device::reference()})["f"](kX)[0]),
              ElementsAre(6, 24));
}

TEST(DerivedDefinitions, RefuseWhatHasNoMeaning) {
  const auto refuses = [](const std::string& body, const std::string& message) {
    const std::string source = kCube + "def count(double(N) X) -> (C) { C +=! X(i) > 0 }\n" +
                               "def f(double(N) X) -> (O) { " + body + " }";
    EXPECT_THAT([&] { std::ignore = interpreted(source)["f"](kX); },
                ThrowsMessage<ProgramError>(HasSubstr(message)));
  };
  refuses("O = grad(f)(X, 1)", "recursion is not allowed");
  refuses("O = grad(cub)(X, 1, 1)", "did you mean `cube`?");
  refuses("O(i) = grad(tanh)(X(i), 1)", "call it in a definition");
  refuses("O = grad(cube, Y)(X, 1, 1)", "`Y` is no floating input or output of `cube`");
  refuses("O = grad(count)(X, 1)", "`count` has no floating output");
  refuses("O = grad(cube, X)(X, 1)", "takes 3 arguments, but is given 2");
  refuses("O = grad(cube)(X, 1, 1)", "has 2 outputs, but this call names 1");
  refuses("O = grad(cube, X)(X, 1, X)", "`dO` is double(2), but must be a number or have the shape of `O`");
  refuses("O(i) = grad(cube, X)(X(i), 1, 1)", "cannot be called inside an expression");
  refuses("O = grad(cube(X, 1))(1)", "expected the name of a definition");
  refuses("O = grad(X)", "takes arguments of its own");
  const Program program = interpreted(kCube);
  for (const char* name : {"grad(cube", "slope(cube)", "grad()", "forward(cube)", "grad(forward(cube, 0))"})
    EXPECT_THROW(std::ignore = program[name], ArgumentError) << name;
  EXPECT_THROW(std::ignore = program["grad(cube)"](kX, 1, kX), ArgumentError);
  EXPECT_THROW(std::ignore = program["forward(cube, 3)"](kX, 1), ArgumentError);
  EXPECT_THROW(std::ignore = program["backward(cube, 1)"](kX, 1, kX, 1), ArgumentError);
}

TEST_P(Gradients, FollowSizesThatChange) {
  const std::string source = R"(
    def scan(float(B,T) X, float(W) Taps) -> (O) {
      Mixed(b,t) +=! X(b,t+w) * Taps(w) / T
      State(b,t) = tanh(Mixed(b,t) + pad(State(b,t-1), 0))
      O(b) max=! State(b,t)
    }
    def f(float(B,T) X, float(W) Taps, float(B) dO) -> (dX, dTaps) { dX, dTaps = grad(scan)(X, Taps, dO) })";
  EXPECT_TRUE(matches_as_sizes_change(
      GetParam(), {source, {{3, 20}, {3}, {3}}},
      {{{5, 33}, {3}, {5}}, {{2, 17}, {3}, {2}}, {{16, 64}, {3}, {16}}, {{7, 40}, {3}, {7}}}));
}

TEST(DerivedDefinitions, CountTowardsTheLimitOnOperations) {
  std::string source = "def f0(double x) -> (y) { y = sin(x) * x }\n";
  for (int order = 1; order < 30; ++order)
    source += fmt::format("def f{}(double x) -> (y) {{ y = grad(f{})(x, x) }}\n", order, order - 1);
  EXPECT_THAT([&] { std::ignore = interpreted(source); }, ThrowsMessage<ProgramError>(HasSubstr("limit")));
}

TEST_P(Gradients, ReportABadSubscript) {
  const Example example{R"(def rows(float(E,D) X, int(N) Ids) -> (O) { O(n,d) = X(Ids(n),d) }
                           def f(float(E,D) X, int(N) Ids) -> (dX) { dX = grad(rows)(X, Ids, 1) })",
                        {{2, 3}, Tensor::from<int32_t>({1, 2}, {2})}};
  EXPECT_THROW(std::ignore = run(GetParam(), example), ArgumentError);
}

const std::string kAttention = R"(
  def attention<T>(T(H,N,D) Q, T(H,N,D) K, T(H,N,D) V, float(H) Slope) -> (O) {
    S(h,i,j) +=! Q(h,i,d) * K(h,j,d)
    Seen(h,i,j) = j <= i ? S(h,i,j) + Slope(h) * (j - i) : -INFINITY where exists S(h,i,j)
    Top(h,i) max=! Seen(h,i,j)
    Sum(h,i) +=! exp(Seen(h,i,j) - Top(h,i))
    O(h,i,d) +=! T(exp(Seen(h,i,j) - Top(h,i)) / Sum(h,i)) * V(h,j,d)
  }
  def f(float(H,N,D) Q, float(H,N,D) K, float(H,N,D) V, float(H) Slope, float(H,N,D) dO) -> (dQ, dK, dV, dSlope) {
    dQ, dK, dV, dSlope = grad(attention)(Q, K, V, Slope, dO)
  })";

Example attention(int64_t heads, int64_t length) {
  const Shape shape{heads, length, 8};
  return {kAttention, {shape, shape, shape, {heads}, shape}};
}

/// The maximum gets no gradient, and the row sum gets its own from the output.
TEST(DerivedAttention, ReducesOverPairsOnlyForItsProducts) {
  const Tensor q = Tensor::empty(Type::float32, {1, 64, 8});
  const Function function = interpreted(kAttention)["grad(attention, Q, K, V)"];
  const Tensor slope = Tensor::empty(Type::float32, {1});
  const std::vector<Argument> inputs{q, q, q, slope, q};
  const auto call = function.definition().specialize(function.definition().call_of(inputs, {}, nullptr));
  std::vector<std::string> names;
  for (const dsl::Statement& statement : call->problem().graph.statements) {
    if (statement.reduction && algebra::count_of(statement.indices).typical() >= 64 * 64)
      names.push_back(call->problem().graph.tensors[statement.target->id].name);
  }
  EXPECT_THAT(names, testing::UnorderedElementsAre("S", "Top", "Sum", "O", "dO_part", "dV", "dQ", "dK"));
}

const std::string kScan = R"(
  def scan(float(L,D) X, float(D,N) A, float(L,N) C) -> (O) {
    H(t,d,n) = exp(-X(t,d) * A(d,n)) * pad(H(t-1,d,n), 0) + X(t,d)
    O(t,d) +=! H(t,d,n) * C(t,n)
  }
  def f(float(L,D) X, float(D,N) A, float(L,N) C, float(L,D) dO) -> (dX, dA, dC) { dX, dA, dC = grad(scan)(X, A, C, dO) })";

Example myrtle(int64_t n, int64_t m, int64_t side) {
  return {
      "def f(float(N,H,W,3) X, float(M,H,W,3) Y, float(N,M) dG) -> (dX, dY) { dX, dY = grad(myrtle5)(X, Y, "
      "dG) }",
      {{n, side, side, 3}, {m, side, side, 3}, {n, m}}};
}

TEST(GradientPlans, StayWithinTwoGiB) {
  const Example scan{kScan, {{4096, 8192}, {8192, 32}, {4096, 32}, {4096, 8192}}};
  for (const Example& example :
       {attention(1, 100'000), attention(16, 20'000), scan, myrtle(128, 96, 32), myrtle(1000, 1000, 32)})
    EXPECT_LE(plan_of(example).temporary_bytes.typical(), int64_t{2} << 30) << example.source;
}

TEST_P(Gradients, AreTheSameInChunks) {
  for (Example example : {attention(2, 67), Example{kScan, {{40, 67}, {67, 8}, {40, 8}, {40, 67}}}}) {
    example.options = {{"plan.chunks", 4}};
    EXPECT_THAT(plan_of(example).chunk_loops, testing::Not(testing::IsEmpty())) << example.source;
    EXPECT_TRUE(matches_reference(GetParam(), example)) << example.source;
  }
}

/// Each gradient sums along one of the two dimensions, and that of `w` along both.
TEST_P(Gradients, AreTheSameInChunksOfChunks) {
  for (const int64_t m : {6, 7}) {
    const Example example{R"(
      def pairs(float(N,P) X, float(M,P) Y, float w) -> (O) {
        H(n,m,p) = sin(w * X(n,p) * Y(m,p) + pad(H(n,m,p-1), 0) / 2)
        O +=! H(n,m,p) * H(n,m,P-1-p)
      }
      def f(float(N,P) X, float(M,P) Y, float w) -> (dX, dY, dw) { dX, dY, dw = grad(pairs)(X, Y, w, 1) })",
                          {{7, 64}, {m, 64}, 0.5},
                          {{"plan.chunks", 16}}};
    const std::vector<plan::ChunkLoop> loops = plan_of(example).chunk_loops;
    EXPECT_NE(std::ranges::adjacent_find(loops, {}, &plan::ChunkLoop::first_step), loops.end());
    EXPECT_TRUE(matches_reference(GetParam(), example));
  }
}

TEST_P(Gradients, StayScansWhereStepsAreUnused) {
  constexpr int64_t kSteps = 3000;
  std::vector<float> gates(kSteps, 0.5F);
  gates[2500] = std::numeric_limits<float>::quiet_NaN();
  const Example example{R"(
    def scan(float(N) X, float(N) A, int(1) L) -> (O) {
      S(i) = A(i) * pad(S(i-1), 0) + X(i)
      O +=! i < L(0) ? S(i) : 0
    }
    def f(float(N) X, float(N) A, int(1) L) -> (dX) { dX = grad(scan, X)(X, A, L, 1) })",
                        {{kSteps}, Tensor::from<float>(gates, {kSteps}), Tensor::from<int32_t>({2000}, {1})}};
  EXPECT_THAT(
      plan_of(example).steps,
      testing::Contains(testing::Field(&plan::Step::description, testing::ContainsRegex("dX[^:]*: a scan"))));
  const std::vector<double> gradient = values_of(run(GetParam(), example)[0]);
  EXPECT_THAT(std::vector(gradient.begin() + 1997, gradient.begin() + 2001), ElementsAre(1.75, 1.5, 1, 0));
  EXPECT_NEAR(gradient.front(), 2, 1e-6);
  EXPECT_EQ(std::ranges::count(gradient, 0), 1000);
}

TEST_P(Gradients, VisitOnlyTheWinnersOfTopk) {
  for (const std::string score :
       {"S(n,m) +=! X(n,d) * Y(m,d)", "Q(n,m) +=! (X(n,d) - Y(m,d)) ** 2  S(n,m) = -Q(n,m)",
        "Q(n,m) +=! (X(n,d) - Y(m,d)) ** 2  S(n,m) = -sqrt(Q(n,m))"}) {
    const std::string source = "def best(float(N,D) X, float(M,D) Y) -> (O) { " + score + R"(
      O, Place = topk(S, 3) }
      def f(float(N,D) X, float(M,D) Y, float(N,3) dO) -> (dX, dY) { dX, dY = grad(best)(X, Y, dO) })";
    EXPECT_LE(plan_of({source, {{100'000, 3}, {100'000, 3}, {100'000, 3}}}).temporary_bytes.typical(),
              32 << 20)
        << score;
    EXPECT_TRUE(matches_reference(GetParam(), {source, {{5, 3}, {200, 3}, {5, 3}}})) << score;
  }
}

TEST_P(Gradients, FollowASizeThatScalesASubscript) {
  for (const std::string body :
       {"O(i) = X(i*N/7) where i in 0:7", "Y(n) = sqrt(X(n))  O(i) = Y((2*i+1)*N/14) where i in 0:7",
        "O(i) = X(N-1 - i*(N-1)/6) where i in 0:7",
        "O(i) +=! pad(X(i*N/7 + k), 0) * k where i in 0:7, k in -2:4",
        "O(i) = X(i*N/100) where i in 0:100"}) {
    const std::string source = "def resize(float(N) X) -> (O) { " + body + R"( }
      def loss(float(N) X) -> (L) { O = resize(X)  L +=! O(i) * (i + 1) }
      def f(float(N) X) -> (dX) { dX = grad(loss)(X, 1) })";
    EXPECT_TRUE(
        matches_as_sizes_change(GetParam(), {source, {{21}}}, {{{33}}, {{17}}, {{41}}, {{29}}, {{63}}}))
        << body;
  }
}

// The loss is quadratic, so its gradient is linear, and its own derivative in any direction.
TEST(DerivedDefinitions, NestThroughAWindowReadInAnIrregularOrder) {
  const Program program = interpreted(R"(
    def loss(double(43,9) X) -> (L) {
      Y(i,j) +=! X(i+a,j+b) where a in 0:3, b in 0:3
      L +=! X(i,j) * Y((2*i+1) % 41, (i+1) % 7)
    }
    def slope(double(43,9) X) -> (dX) { dX = grad(loss)(X, 1) })");
  std::vector<double> values(size_t{43} * 9);
  std::iota(values.begin(), values.end(), 0);
  const Tensor x = Tensor::from(values, {43, 9});
  const std::vector<double> slope = values_of(program["slope"](x)[0]);
  EXPECT_EQ(slope[10], 5400);
  EXPECT_EQ(values_of(program["jvp(slope)"](x, x).back()), slope);
}

}  // namespace
}  // namespace tc::test
