#include <gmock/gmock.h>

#include "tests/polyhedral/programs.h"

namespace tc::test {
namespace {

using testing::SizeIs;

TC_DEVICE_SUITE(Direct);

const char* const kSoftmax = R"(def f(float(R,C) X) -> (O) {
  Top(r) max=! X(r,c)
  Sum(r) +=! exp(X(r,c) - Top(r))
  O(r,c) = exp(X(r,c) - Top(r)) / Sum(r)
})";

TEST_P(Direct, NormalisesRowsInOneKernel) {
  for (const int64_t columns : {1, 5, 33, 4100}) {
    const Example example{kSoftmax, {{7, columns}}};
    EXPECT_THAT(plan_of(example).steps, SizeIs(1));
    EXPECT_TRUE(matches_reference(GetParam(), example));
  }
  EXPECT_TRUE(matches_reference(GetParam(), with({kSoftmax, {{7, 4100}}}, {{"team", 8}, {"unroll", 4}})));
}

TEST_P(Direct, SplitsALongReductionOverBlocks) {
  const Example example{R"(def f(float(N,C) X, int(M) Y) -> (Columns, Least) {
    Columns(c) +=! X(n,c)
    Least min=! Y(m) - m % 7
  })",
                        {{20011, 6}, {300007}}};
  EXPECT_GT(plan_of(example).temporary_bytes, 0);
  EXPECT_TRUE(matches_reference(GetParam(), example));
}

TEST_P(Direct, TransposesTilesThatAreNotFull) {
  const char* source = "def f<T>(T(A,B,C) X) -> (O) { O(c,b,a) = X(a,b,c) }";
  EXPECT_TRUE(matches_for_each_choice(GetParam(), {source, {{36, 3, 44}}}, "y_index"));
  const Example bytes{source, {random(Type::uint8, {67, 2, 131})}};
  EXPECT_TRUE(matches_for_each_choice(GetParam(), bytes, "staged"));
  EXPECT_TRUE(matches_for_each_choice(GetParam(), bytes, "span"));
  EXPECT_TRUE(matches_reference(
      GetParam(), {"def f(half(A,B) X, double(B,A) Y) -> (O) { O(a,b) = pad(Y(b-1,a), 2) * X(a,b) + Y(b,a) }",
                   {{70, 40}, {40, 70}}}));
}

TEST_P(Direct, ReducesAlongEitherAxisOfThreads) {
  const Example example{"def f(double(A,B,C) X) -> (O) { O(b) max=! X(a,b,c) * a }", {{9, 21, 14}}};
  EXPECT_TRUE(matches_for_each_choice(GetParam(), example, "lanes_reduce"));
}

}  // namespace
}  // namespace tc::test
