#include <gmock/gmock.h>

#include "tests/support/programs.h"

// Each test makes a call with constants, one that compiles for a range of sizes, and more within that range.
namespace tc::test {
namespace {

TC_DEVICE_SUITE(VaryingSizes);

using Knobs = std::vector<std::pair<std::string, int64_t>>;

/// For a definition of one input, which takes each of `shapes` in turn.
testing::AssertionResult serves(Device device, const std::string& source, const std::vector<Shape>& shapes,
                                const Knobs& knobs = {}) {
  Example example{source, {shapes.front()}};
  for (const auto& [knob, value] : knobs) example = with(knob, example, value);
  std::vector<std::vector<Input>> later;
  for (size_t k = 1; k < shapes.size(); ++k) later.push_back({shapes[k]});
  return matches_as_sizes_change(device, example, later);
}

TEST_P(VaryingSizes, VectorsRunOnIntoTheNextRowAndStopAtTheEnd) {
  EXPECT_TRUE(serves(GetParam(), "def f(int(R,C) X) -> (O) { O(r,c) = X(r,c) * c + X(0,c) - r }",
                     {{4, 2000}, {3, 2001}, {2, 1025}, {5, 4095}, {16, 1026}}, {{"x_vector", 4}}));
}

TEST_P(VaryingSizes, RowsFillAnyPartOfTheirRegisters) {
  const char* const softmax = R"(def f(float(R,C) X) -> (O) {
    Top(r) max=! X(r,c)
    Sum(r) +=! exp(X(r,c) - Top(r))
    O(r,c) = exp(X(r,c) - Top(r)) / Sum(r) })";
  const std::vector<Shape> odd{{7, 200}, {5, 201}, {2, 129}, {16, 256}, {3, 160}};
  EXPECT_TRUE(serves(GetParam(), softmax, odd, {{"team", 8}}));
  EXPECT_TRUE(serves(GetParam(), softmax, odd, {{"team", 4}, {"unroll", 8}}));
  EXPECT_TRUE(serves(GetParam(), softmax, {{3, 800}, {3, 808}, {3, 520}, {3, 1024}}, {{"team", 32}}));
}

TEST_P(VaryingSizes, ReductionsTakeEveryRest) {
  std::vector<Shape> shapes{{40, 33}, {41, 33}};
  for (int64_t rows = 17; rows <= 64; ++rows) shapes.push_back({rows, 33});
  const char* const sums = "def f(int(R,C) X) -> (O) { O(c) +=! X(r,c) * (r + 1) }";
  EXPECT_TRUE(serves(GetParam(), sums, shapes, {{"team", 1}}));
  EXPECT_TRUE(serves(GetParam(), sums, shapes, {{"team", 32}, {"unroll", 1}}));
}

TEST_P(VaryingSizes, TransposesAndColumnSumsTakeAnyRowsAndColumns) {
  const std::vector<Shape> shapes{{100, 40}, {103, 41}, {65, 17}, {256, 64}};
  EXPECT_TRUE(serves(GetParam(), "def f(int(R,C) X) -> (O) { O(c,r) = X(r,c) }", shapes, {{"staged", 1}}));
  EXPECT_TRUE(serves(GetParam(), "def f(float(R,C) X) -> (O, S) { O(r,c) = exp(X(r,c))  S(c) +=! X(r,c) }",
                     shapes, {{"ride", 1}}));
}

TEST_P(VaryingSizes, ScattersTakeAnyPointsAndBins) {
  const char* const counts = "def f(int(R,C) X) -> (int(R,C) O) { O(r, X(r,c)) +=! c }";
  for (const int64_t has_bins : {0, 1})
    EXPECT_TRUE(serves(GetParam(), counts, {{3, 400}, {4, 401}, {2, 257}, {16, 512}}, {{"bins", has_bins}}));
}

TEST_P(VaryingSizes, ChainsAndScansTakeAnyStepsAndLanes) {
  const char* const sums = "def f(int(T,D) X) -> (O) { O(t,d) = X(t,d) + 3 * pad(O(t+1,d), 1) }";
  const std::vector<Shape> shapes{{600, 10}, {601, 11}, {257, 2}, {1024, 16}};
  EXPECT_TRUE(serves(GetParam(), sums, shapes, {{"scan", 0}}));
  EXPECT_TRUE(serves(GetParam(), sums, shapes, {{"team", 16}, {"chunks", 4}}));
  EXPECT_TRUE(serves(GetParam(), "def f(int(R,T) X) -> (O) { O(r,t) = X(r,t) + 3 * pad(O(r,t-1), 1) }",
                     {{2, 9000}, {2, 9001}, {2, 12288}},
                     {{"team", 256}, {"run", 1}, {"relay", 1}, {"tile", 2}}));
}

TEST_P(VaryingSizes, TablesTakeAnySides) {
  const char* const paths = R"(def f(int(N,M) X) -> (O) {
    O(i,j) = X(i,j) + min(pad(O(i-1,j), 9), pad(O(i,j+1), 9)) })";
  const std::vector<Shape> shapes{{40, 100}, {43, 101}, {17, 65}, {64, 128}};
  EXPECT_TRUE(serves(GetParam(), paths, shapes));
  EXPECT_TRUE(serves(GetParam(), paths, shapes, {{"staircase", 0}}));
  EXPECT_TRUE(serves(GetParam(), paths, shapes, {{"staircase", 0}, {"relay", 1}, {"seats", 32}}));
}

TEST_P(VaryingSizes, SelectionsTakeAnyRows) {
  EXPECT_TRUE(serves(GetParam(), "def f(float(R,C) X) -> (V, I) { V, I = topk(X, 3) }",
                     {{4, 600}, {5, 601}, {2, 257}, {16, 1024}}));
  const char* const nearest = R"(def f(int(N,D) X) -> (V, I) {
    Score(n,m) +=! (X(n,d) - X(m,d)) * (X(n,d) - d * X(m,d))
    V, I = topk(Score, 3) })";
  EXPECT_TRUE(serves(GetParam(), nearest, {{300, 6}, {301, 6}, {257, 6}, {513, 6}}, {{"staged", 1}}));
  const char* const screened = R"(def f(float(N,D) X) -> (I) {
    Score(n,m) +=! -(round(99 * X(n,d)) - round(99 * X(m,d))) ** 2
    V, I = topk(Score, 3) })";
  EXPECT_TRUE(serves(GetParam(), screened, {{300, 3}, {301, 3}, {513, 3}}, {{"tensor_cores", 1}}));
}

TEST_P(VaryingSizes, ReadoutsTakeAnyStepsAndLanes) {
  const char* const scan = R"(def scan(float(B,L,D) X) -> (Y) {
    H(b,t,d,n) = X(b,t,d) / (n + 1) * pad(H(b,t-1,d,n), 0) + X(b,t,d) where n in 0:8
    Y(b,t,d) +=! H(b,t,d,n) * n }
  def f(float(B,L,D) X) -> (dX) { dX = grad(scan)(X, X) })";
  const Example example = where_offered("readout", {scan, {{2, 30, 20}}});
  ASSERT_FALSE(example.options.empty());
  EXPECT_TRUE(matches_as_sizes_change(GetParam(), example,
                                      {{Shape{3, 33, 22}}, {Shape{2, 17, 17}}, {Shape{4, 64, 33}}}));
}

}  // namespace
}  // namespace tc::test
