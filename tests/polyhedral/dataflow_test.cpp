#include <gmock/gmock.h>

#include "tests/support/example.h"

namespace tc::test {
namespace {

using testing::ElementsAre;

TC_DEVICE_SUITE(Dataflow);

TEST_P(Dataflow, InvertsPartialAndStridedTargets) {
  EXPECT_TRUE(matches_reference(
      GetParam(),
      {R"(def f(int(N) X, int(M) Y) -> (Joined, Woven, Mirror, Diagonal, Flat, Folded, Upper, Sheared) {
    Joined(i) = X(i)
    Joined(N + 2 + j) = Y(j)
    Woven(2*i) = X(i)
    Woven(3*j + 1) += Y(j)
    Mirror(N + 1 - i) = X(i)
    Diagonal(i,i) = X(i)
    Flat(M*i + j) = X(i) * Y(j)
    Folded(i / 3, i % 3) = X(i)
    Upper(i,j) = X(i) - X(j) where i in 0:N, j in i:N
    Sheared(i + j, j) = X(i) + Y(j) })",
       {{11}, {4}}}));
}

TEST_P(Dataflow, GathersReductionsWhoseTargetsCollide) {
  EXPECT_TRUE(matches_reference(
      GetParam(), {R"(def f(int(N) X, int(M) Y) -> (Full, Strided, Sparse, Pooled, Wrapped, Wedge, Lower) {
    Full(i + j) +=! X(i) * Y(j)
    Strided(2*i + j) +=! X(i) * Y(j)
    Sparse(4*i + 6*j) *=! X(i) + Y(j)
    Pooled(i / 4) max=! -X(i)
    Wrapped((i + j) % 4) +=! X(i) * Y(j)
    Wedge(i + j) min=! X(i) + X(j) where i in 0:N, j in 0:N-i
    Lower(i) *=! 1 + X(j) where i in 0:N, j in 0:i })",
                   {{11}, {5}}}));
}

TEST_P(Dataflow, ReadsEachVersionOfATensor) {
  EXPECT_TRUE(matches_reference(
      GetParam(), {R"(def f(int(N) X, int(M) Y, int(E) None) -> (O, Before, uint8 Narrow, Wide, Empty) {
    O(i) = X(i)
    Before(i) = O(i)
    O(i) += O(i) * Y(j)
    O(j) *=! None(e) where j in 1:3
    Narrow(i) = 100 * O(i)
    Wide(i) = int(Narrow(i)) + pad(None(i), 4)
    Empty(e,i) = None(e) + X(i) })",
                   {{11}, {5}, Shape{0}}}));
}

TEST_P(Dataflow, ChecksOnlyTheReadsThatAreEvaluated) {
  const std::string source = R"(def f(int(N) X, int(M) Ids, int limit) -> (O) {
    O(j) = Ids(j) < limit && X(Ids(j)) > 0 ? X(Ids(j)) : -1 })";
  const Tensor x = Tensor::from<int>({5, 0}, {2});
  const Tensor ids = Tensor::from<int>({0, 7, 1}, {3});
  EXPECT_THAT(values_of(run(GetParam(), {source, {x, ids, 2}}).front()), ElementsAre(5, -1, -1));
  EXPECT_THROW((void)run(GetParam(), {source, {x, ids, 8}}), ArgumentError);
}

TEST_P(Dataflow, AddsToAnOutputAndSkipsAnother) {
  const Program program =
      define("def f(int(N) X) -> (O, P) { O(i) = 2 * X(i)  P(i) = X(X(i)) }", {.device = GetParam()});
  const Tensor sums = Tensor::from<int>({10, 20}, {2}, GetParam());
  program["f"].run({Tensor::from<int>({3, 4}, {2}, GetParam())}, {Output::add_to(sums), Output::skip()});
  EXPECT_THAT(values_of(sums), ElementsAre(16, 28));
}

TEST(DataflowPlan, NeedsNoCopyOfAnOutput) {
  const Example copies{R"(def f(float(T,D) X) -> (O) {
    H(t,d) = X(t,d) + tanh(pad(H(t-1,d), 0))
    G(t,d) = H(t,d)
    O(t,d) = G(t,d) })",
                       {{9, 9}}};
  EXPECT_EQ(plan_of(copies).steps.size(), 1);
  EXPECT_EQ(plan_of(copies).temporary_bytes, 0);
}

}  // namespace
}  // namespace tc::test
