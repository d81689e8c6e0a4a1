#include <gmock/gmock.h>

#include <cmath>

#include "tests/support/example.h"

namespace tc::test {
namespace {

using testing::AnyOf;
using testing::ElementsAre;
using testing::IsNan;

TC_DEVICE_SUITE(Scatters);

const char* const kEveryReduction = R"(def f(int(N) Ids, float(N) X, double(N) Y, int Bins)
    -> (float(Bins) Sum, double(Bins) Wide, float(Bins) Low, int64(Bins) Count, double(Bins) Product, bool(Bins) Any, half(Bins) Short) {
  Sum(Ids(i)) +=! X(i)
  Wide(Ids(i)) +=! Y(i) - 0.25
  Low(Ids(i)) min=! X(i)
  Count(Ids(i)) +=! 1
  Product(Ids(i)) *=! 1 + Y(i) / N
  Any(Ids(i)) max=! X(i) < 0.001
  Short(Ids(i)) +=! X(i)
})";

TEST_P(Scatters, ReduceIntoFewBinsAndIntoMany) {
  for (const int bins : {7, 3000}) {
    const Tensor ids = random_between(0, bins, Type::int32, {5004});
    EXPECT_TRUE(matches_reference(GetParam(), {kEveryReduction, {ids, {5004}, {5004}, bins}}));
  }
}

TEST_P(Scatters, ReduceInStrictMode) {
  EXPECT_TRUE(matches_reference(GetParam(), {kEveryReduction, {{1203}, {1203}, {1203}, 9}, {}, true}));
}

TEST_P(Scatters, MergeNeighboursThatHitOneElement) {
  const Example counts{"def f(int(N) Ids) -> (int(8) O) { O(Ids(i) / 4) +=! i }", {{4104}}};
  EXPECT_TRUE(matches_for_each_choice(GetParam(), counts, "scatter.vector"));
  EXPECT_TRUE(matches_for_each_choice(GetParam(), counts, "bins"));
}

TEST_P(Scatters, KeepAffineSubscriptsApart) {
  EXPECT_TRUE(matches_reference(
      GetParam(),
      {R"(def f(int(B,N) Ids, float(N,D) X) -> (int(B,8) Counts, float(8,D) Rows, float(3,8) Part) {
    Counts(b, Ids(b,i)) +=! 1
    Rows(Ids(0,i), d) +=! X(i,d)
    Part(r,c) = 5
    Part(1, Ids(1,i) / 2) max=! X(i,0) })",
       {{3, 2050}, {2050, 6}}}));
}

TEST_P(Scatters, AssignOneOfTheValuesAndInStrictModeTheLast) {
  Example example{"def f(int(N) Ids) -> (int(4) O) { O(Ids(i)) = i + 1 }",
                  {Tensor::from<int>({3, 0, 3, 1}, {4})}};
  EXPECT_THAT(values_of(run(GetParam(), example).front()), ElementsAre(2, 4, 0, AnyOf(1, 3)));
  example.is_strict = true;
  EXPECT_THAT(values_of(run(GetParam(), example).front()), ElementsAre(2, 4, 0, 3));
}

TEST_P(Scatters, StrictSumsKeepTinyHugeAndInfiniteTerms) {
  const Tensor ids = Tensor::from<int>({0, 0, 0, 1, 1, 2, 2, 3, 3, 4, 4}, {11});
  const Tensor terms = Tensor::from<float>(
      {0x1p30F, 1, -0x1p30F, 0x1p-149F, 0x1p-149F, -INFINITY, 1, INFINITY, -INFINITY, NAN, 1}, {11});
  const Example sums{
      "def f(int(N) Ids, float(N) X) -> (float(6) O) { O(Ids(i)) +=! X(i) }", {ids, terms}, {}, true};
  EXPECT_THAT(values_of(run(GetParam(), sums).front()),
              ElementsAre(1, 0x1p-148, -INFINITY, IsNan(), IsNan(), 0));
}

TEST_P(Scatters, SumsKeepSubnormalTermsAndTotals) {
  const Tensor ids = Tensor::from<int>({0, 1, 2, 3, 4, 0, 1, 2, 3, 4}, {10});
  const Tensor terms = Tensor::from<float>(
      {0x1p-149F, 0x1p-140F, 0x1.8p-126F, 0x1p-120F, NAN, 0x1p-149F, 0, -0x1p-126F, 0x1p-130F, 0x1p-140F},
      {10});
  for (const int bins : {5, 100000}) {
    const Example sums{"def f(int(N) Ids, float(N) X, int Bins) -> (float(Bins) O) { O(Ids(i)) +=! X(i) }",
                       {ids, terms, bins}};
    std::vector<double> totals = values_of(run(GetParam(), sums).front());
    totals.resize(5);
    EXPECT_THAT(totals, ElementsAre(0x1p-148, 0x1p-140, 0x1p-127, 0x1.004p-120, IsNan())) << bins;
  }
}

TEST_P(Scatters, ReportATargetOutOfRange) {
  const Example stray{"def f(int(N) Ids) -> (int(4) O) { O(Ids(i)) +=! 1 }",
                      {Tensor::from<int>({1, -5}, {2})}};
  EXPECT_THAT([&] { (void)run(GetParam(), stray); },
              testing::ThrowsMessage<ArgumentError>(testing::HasSubstr("subscript -5")));
}

TEST_P(Scatters, ReportTheLastOfManySubscriptsAsAGatherDoes) {
  std::vector<int> ids((1 << 20) + 3);
  ids.back() = 4;
  const Tensor tensor = Tensor::from(ids, {std::ssize(ids)});
  for (const char* body : {"O(Ids(i)) +=! X(0)", "O(j) +=! X(Ids(i)) where j in 0:4"}) {
    const Example stray{std::string("def f(int(N) Ids, int(4) X) -> (int(4) O) {") + body + "}",
                        {tensor, {4}}};
    EXPECT_THAT([&] { (void)run(GetParam(), stray); },
                testing::ThrowsMessage<ArgumentError>(testing::HasSubstr("subscript 4")));
  }
}

}  // namespace
}  // namespace tc::test
