#include <gmock/gmock.h>

#include <cmath>

#include "tests/support/example.h"

namespace tc::test {
namespace {

TC_DEVICE_SUITE(Operands);

/// `statements` give `O(i,j)` from `X` and from `One`, which is the identity matrix.
std::vector<double> results_of(Device device, Type type, const std::string& statements,
                               bool is_strict = false) {
  const std::string source =
      "def narrow<T>(T(1) Like, float(I,K) X) -> (Y) { Y(i,k) = T(X(i,k)) }\n"
      "def f<T>(T(1) Like, float(I,K) Wide) -> (float O) {\nX = narrow(Like, Wide)\n"
      "One(k,j) = T(k == j) where k in 0:K, j in 0:K\n" +
      statements + "}";
  return values_of(
      run(device, {source,
                   {random(type, {1}), Tensor::from(std::vector<float>{1, 2, 60000, 60000}, {2, 2})},
                   {},
                   is_strict})
          .front());
}

const std::string kThirds = "Third(i,k) = X(i,k) / 3\nO(i,j) +=! Third(i,k) * One(k,j)";

TEST_P(Operands, OfBfloat16AreRounded) {
  for (const Device device : {GetParam(), Device::reference()}) {
    EXPECT_EQ(results_of(device, Type::bfloat16, kThirds).front(), 0.333984375);
    EXPECT_EQ(results_of(device, Type::bfloat16, "O(i,j) +=! 1 / (X(i,k) + 2) * One(k,j) * 2").front(),
              2 * 0.333984375);
  }
}

TEST_P(Operands, StayWideInStrictModeUnderACastAndOutsideMatrixProducts) {
  EXPECT_FLOAT_EQ(results_of(GetParam(), Type::bfloat16, kThirds, true).front(), 1.0F / 3);
  for (const std::string statements :
       {"O(i,j) +=! float(X(i,k) / 3) * One(k,j)", "O(i,j) +=! X(i,k) / 3 * One(k,j)",
        "Third(i,k) = X(i,k) / 3\nO(i) +=! Third(i,k) * One(k,0)"})
    EXPECT_FLOAT_EQ(results_of(GetParam(), Type::bfloat16, statements).front(), 1.0F / 3) << statements;
}

TEST_P(Operands, OfHalfAreRoundedOnlyIfTheyCannotOverflow) {
  EXPECT_EQ(results_of(GetParam(), Type::half, kThirds).front(), 0.333251953125);
  EXPECT_EQ(results_of(GetParam(), Type::half, "O(i,j) +=! (X(i,k) + X(i,k)) * One(k,j)").back(), 120000);
  const std::string statistics = "Top(i) max=! X(i,k)\nSum(i) +=! exp(X(i,k) - Top(i))\n";
  for (const std::string weight :
       {"exp(X(i,k) - Top(i)) / Sum(i)", "exp(X(i,k) - (Top(i) + log(Sum(i))))", "sigmoid(-X(i,k))"})
    EXPECT_EQ(results_of(GetParam(), Type::half, statistics + "O(i,j) +=! " + weight + " * One(k,j)").front(),
              0.26904296875)
        << weight;
  // The maximum is of another row, or of a part of this one.
  for (const auto& [top, gap] :
       {std::pair("Top(i) max=! X(0,k) where i in 0:I", 59998), std::pair("Top(i) max=! -X(i,k)", 120000)}) {
    const std::string statements = top + std::string("\nO(i,j) +=! exp((X(i,k) - Top(i)) / 4096) * One(k,j)");
    EXPECT_NEAR(std::log(results_of(GetParam(), Type::half, statements).back()), gap / 4096.0, 1e-5) << top;
  }
  const std::string part = "Top(i) max=! X(i,k) where k in 0:1\nO(i,j) +=! exp(X(i,k) - Top(i)) * One(k,j)";
  EXPECT_FLOAT_EQ(results_of(GetParam(), Type::half, part)[1], std::exp(1.0F));
}

}  // namespace
}  // namespace tc::test
