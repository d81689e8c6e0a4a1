#include <gmock/gmock.h>

#include <regex>

#include "tests/support/programs.h"

namespace tc::test {
namespace {

TC_DEVICE_SUITE(Streams);

const char* const kStencils = R"(def f(float(B,H,W) X) -> (Middle, O) {
  Blur(b,i,j) +=! pad(X(b,i+p,j+q), 0) where exists X(b,i,j), p in -1:2, q in -1:2
  Middle(b,i,j) max=! pad(Blur(b,i+p,j+q), -1) where exists X(b,i,j), p in -2:1, q in 0:2
  O(b,i,j) = Middle(b,i,j+2) - 2 * Middle(b,i+1,j) + Blur(b,i+2,j+1)
})";

TEST_P(Streams, KeepLayersOutOfMemory) {
  const Example large{network("crcrcr"), {{8, 32, 32, 3}, {8, 32, 32, 3}}};
  constexpr int64_t kLayerBytes = int64_t{4} * 8 * 8 * 32 * 32 * 32 * 32;
  EXPECT_LT(plan_of(large).temporary_bytes.typical(), kLayerBytes / 10);
  EXPECT_TRUE(matches_reference(GetParam(), {network("crcrpcrcr"), {{2, 8, 6, 3}, {3, 8, 6, 3}}}));
}

TEST_P(Streams, ServeAnyNumberOfImages) {
  const auto images = [](int64_t n, int64_t m) { return std::vector<Input>{{n, 4, 6, 2}, {m, 4, 6, 2}}; };
  EXPECT_TRUE(matches_as_sizes_change(GetParam(), {network("crcrp"), images(2, 3)},
                                      {images(3, 5), images(7, 2), images(2, 2)}));
}

TEST_P(Streams, LeaveRaggedReductionsAlone) {
  const std::string largest =
      "def top(int(R) S, float(P) V) -> (O) { O(r) max=! V(p) where p in S(r):S(r+1) }\n";
  const std::string head = "def f(int(R) S, float(P) V) -> (O) {";
  const Tensor starts = Tensor::from(std::vector<int>{0, 3, 40, 41, 90, 100}, {6});
  for (const std::string body :
       {"M(r) +=! V(p) where p in S(r):S(r+1)  O(r) +=! V(p) * M(r) where p in S(r):S(r+1) }",
        "M = top(S, V)  O(r) +=! exp(V(p) - M(r)) where p in S(r):S(r+1) }",
        "M = top(S, V)  O = grad(top)(S, V, M) }"}) {
    const std::string source = fmt::format("{}{}{}", largest, head, body);
    EXPECT_LT(plan_of({source, {{1001}, {30'000}}}).temporary_bytes.typical(), 1 << 20) << body;
    EXPECT_TRUE(matches_reference(GetParam(), {source, {starts, {100}}})) << body;
  }
}

TEST_P(Streams, ServeAnyLength) {
  const char* const heat = R"(def f(float(N) X) -> (U) {
  U(i) = X(i)
  for t in 0:3 {
    V(i) = U(i) + 0.1 * (pad(U(i-1), 0) - 2 * U(i) + pad(U(i+1), 0)) where i in 0:N
    U(i) = V(i) where i in 1:N-1
  } })";
  EXPECT_TRUE(
      matches_as_sizes_change(GetParam(), {heat, {{5000}}}, {{{5001}}, {{5002}}, {{4097}}, {{16'384}}}));
  EXPECT_TRUE(matches_as_sizes_change(GetParam(), {heat, {{100}}}, {{{101}}, {{65}}, {{102}}, {{256}}}));
}

TEST_P(Streams, ServeAnyHeightAndWidth) {
  const auto image = [](int64_t height, int64_t width) { return std::vector<Input>{{2, height, width}}; };
  for (const int64_t segments : {1, 2}) {
    EXPECT_TRUE(matches_as_sizes_change(GetParam(),
                                        with({kStencils, image(40, 100)}, {{"segments", segments}}),
                                        {image(41, 105), image(17, 65), image(64, 255), image(43, 102)}));
  }
}

TEST_P(Streams, FollowAWindowWhoseSlantChanges) {
  const char* const source = R"(def f(float(H,W) X, int slant) -> (O) {
  Blur(i,j) +=! pad(X(i+p,j+q), 0) where exists X(i,j), p in -1:2, q in -1:2
  O(i,j) +=! pad(Blur(i+k, j+slant*k), 0) where exists X(i,j), k in -2:1
})";
  EXPECT_TRUE(
      matches_as_sizes_change(GetParam(), {source, {{12, 32}, 2}}, {{{12, 32}, 0}, {{12, 32}, 1}}, 3));
}

TEST_P(Streams, MixWindowsOfOtherSizesAndPadding) {
  const Tensor x = random_between(-1, 1, Type::float64, {2, 7, 9, 1});
  EXPECT_TRUE(matches_reference(GetParam(), {network("wrvrc"), {x, x}}));
}

TEST_P(Streams, GiveZerosForBlackImages) {
  const Tensor black = random_between(0, 0, Type::float32, {2, 6, 6, 3});
  const std::vector<Tensor> outputs = run(GetParam(), {network("crcrp"), {black, {2, 6, 6, 3}}});
  EXPECT_THAT(values_of(outputs.front()), testing::Each(0.0));
}

TEST_P(Streams, OverlapByAHaloWhereAPlaneOutgrowsABlock) {
  const Example example{network("cc"), {{1, 3, 21, 1}, {2, 3, 21, 1}}};
  EXPECT_TRUE(
      matches_reference(GetParam(), with(example, {{"tile3", 2}, {"tile5", 3}, {"plane_threads", 32}})));
}

TEST_P(Streams, SplitWhereTheHalosWouldFillABlock) {
  const char* const source = R"(
    def wide(float(I,J,K,L) X) -> (O) {
      O(i,j,k,l) +=! pad(X(i+a,j+b,k+c,l+d), 0) where exists X(i,j,k,l), a in 0:2, b in -R:R, c in -R:R, d in -R:R
    }
    def f(float(I,J,K,L) X) -> (O) { A = wide(X)  B = wide(A)  C = wide(B)  O = wide(C) })";
  const auto with_reach = [&](const char* reach) {
    return std::regex_replace(source, std::regex("R"), reach);
  };
  EXPECT_THAT(plan_of({with_reach("4"), {{2, 99, 99, 99}}}).notes,
              testing::Contains(testing::HasSubstr("halo")));
  EXPECT_TRUE(matches_reference(GetParam(), {with_reach("2"), {{1, 20, 22, 45}}}));
}

TEST_P(Streams, CutALongWalkIntoSegments) {
  const Example example{kStencils, {{2, 83, 37}}};
  EXPECT_TRUE(matches_for_each_choice(GetParam(), example, "segments"));
  EXPECT_TRUE(matches_reference(GetParam(), with(example, {{"tile2", 1}, {"plane_threads", 32}})));
}

TEST_P(Streams, FuseLessWhenAnOptionSaysSo) {
  const Example example{network("cccp"), {{1, 6, 4, 2}, {2, 6, 4, 2}}};
  EXPECT_TRUE(matches_reference(GetParam(), with(example, {{"fuse", 0}})));
  EXPECT_TRUE(matches_reference(GetParam(), with(example, {{"pool_ahead", 0}})));
  EXPECT_TRUE(matches_reference(GetParam(), with(example, {{"stream", 0}})));
}

}  // namespace
}  // namespace tc::test
