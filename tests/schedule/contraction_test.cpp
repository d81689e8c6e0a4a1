#include <fmt/core.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <random>
#include <tuple>

#include "tests/support/example.h"

namespace tc::test {
namespace {

TC_DEVICE_SUITE(Contraction);

using Random = std::mt19937_64;

int64_t between(Random& random, int64_t least, int64_t most) {
  return least + static_cast<int64_t>(random() % static_cast<uint64_t>(most - least + 1));
}

/// As often a multiple of four, which allows wide copies, as not.
int64_t extent(Random& random, int64_t most) {
  return random() % 2 == 0 ? between(random, 3, most) : 4 * between(random, 1, (most + 3) / 4);
}

bool has_step(const Example& example, std::string_view words) {
  return std::ranges::any_of(plan_of(example).steps, [&](const plan::Step& step) {
    return step.description.find(words) != std::string::npos;
  });
}

bool is_tiled(const Example& example) { return has_step(example, ": tiled,"); }

Example with_option(Example example, std::string_view knob, int64_t value) {
  for (const plan::Decision& decision : plan_of(example).decisions) {
    if (decision.name.ends_with(knob)) example.options[decision.name] = value;
  }
  return example;
}

/// Asks for the tiled mapping even where the example is too small to gain from it.
Example tiled(Example example, bool on_tensor_cores = false) {
  for (const char* rival : {".cascade", ".cublas", ".factor"}) example = with_option(example, rival, 0);
  return with_option(with_option(example, ".tiled", 1), ".tensor_cores", on_tensor_cores ? 1 : 0);
}

/// Changes one decision after another, at random, since each bears on the candidates of the later ones.
Example with_random_options(Example example, Random& random) {
  std::vector<plan::Decision> decisions = plan_of(example).decisions;
  const auto is_first = [](const plan::Decision& decision) {
    return decision.name.ends_with(".core_rows") || decision.name.ends_with(".tile0");
  };
  for (size_t k = std::ranges::find_if(decisions, is_first) - decisions.begin(); k < decisions.size(); ++k) {
    if (random() % 3 != 0) continue;
    Example changed = example;
    changed.options[decisions[k].name] = decisions[k].candidates[random() % decisions[k].candidates.size()];
    try {
      decisions = plan_of(changed).decisions;
      example = changed;
    } catch (const std::runtime_error&) {  // Refused.
    }
  }
  return example;
}

/// Runs examples from `make` under random options. `--gtest_random_seed` gives others.
void expect_right(Device device, int count, const std::function<Example(Random&)>& make,
                  bool on_tensor_cores = false) {
  for (int round = 0; round < count; ++round) {
    const int seed = 100 * GTEST_FLAG_GET(random_seed) + round;
    Random random(seed);
    const Example example = with_random_options(tiled(make(random), on_tensor_cores), random);
    EXPECT_TRUE(has_step(example, on_tensor_cores ? "on tensor cores" : ": tiled,"))
        << "seed " << seed << ": " << example.source;
    EXPECT_TRUE(matches_reference(device, example)) << "seed " << seed;
  }
}

Tensor signed_values(Type type, const Shape& shape, Random& random) {
  return random_between(-3, 3, type, shape, random());
}

/// A matrix that lies in memory by rows or columns, forwards or backwards, with or without gaps.
Tensor strided_matrix(int64_t rows, int64_t columns, Random& random) {
  const int64_t step = between(random, 1, 2);
  const int64_t start = between(random, 0, 1);
  const bool by_rows = random() % 2 == 0;
  const int64_t line = (by_rows ? columns : rows) * step + 4 * between(random, 0, 1);
  const auto whole =
      std::make_shared<Tensor>(signed_values(Type::float32, {(by_rows ? rows : columns) * line + 1}, random));
  Strides strides = by_rows ? Strides{line, step} : Strides{step, line};
  float* first = static_cast<float*>(whole->data()) + start;
  if (random() % 3 == 0) first += (rows - 1) * std::exchange(strides[0], -strides[0]);
  return {{first, Type::float32, {rows, columns}, strides}, Device::cpu(), whole};
}

TEST_P(Contraction, ServesSizesThatChange) {
  const std::string source =
      "def f<T>(T(B,M,K) X, T(B,K,N) Y) -> (float Z) { Z(b,m,n) +=! X(b,m,k) * Y(b,k,n) }";
  for (const auto& kind :
       {std::pair(Type::float32, false), std::pair(Type::float32, true), std::pair(Type::half, true)}) {
    const Type type = kind.first;
    for (const int64_t pieces : {1, 3}) {
      const auto inputs = [&](int64_t b, int64_t m, int64_t n, int64_t k) {
        return std::vector<Input>{random_between(-1, 1, type, {b, m, k}),
                                  random_between(-1, 1, type, {b, k, n})};
      };
      const Example first = tiled({source, inputs(2, 20, 24, 130)}, kind.second);
      EXPECT_TRUE(
          matches_as_sizes_change(GetParam(), with_option(first, ".pieces", pieces),
                                  {inputs(3, 23, 40, 141), inputs(2, 17, 64, 65), inputs(2, 33, 24, 256)}));
    }
  }
}

TEST_P(Contraction, ServesImagesThatChange) {
  const auto inputs = [](int64_t n, int64_t c, int64_t h, int64_t w) {
    return std::vector<Input>{{n, c, h, w}, {6, c, 3, 3}};
  };
  const Example first = tiled({R"(def f(float(N,C,H,W) X, float(F,C,R,S) K) -> (O) {
      O(n,f,h,w) max=! pad(X(n,c,h+r-1,w+s-1), -1) * K(f,c,r,s) where h in 0:H, w in 0:W })",
                               inputs(2, 5, 7, 18)});
  EXPECT_TRUE(matches_as_sizes_change(GetParam(), first,
                                      {inputs(3, 10, 9, 21), inputs(2, 2, 16, 17), inputs(2, 11, 2, 43)}));
}

TEST_P(Contraction, MultipliesMatricesOfAnyLayout) {
  expect_right(GetParam(), 5, [](Random& random) -> Example {
    // A copy to a GPU has no gaps, and the options must be chosen for what arrives there.
    const auto matrix = [&](int64_t rows, int64_t columns) {
      return strided_matrix(rows, columns, random).to(GetParam()).to(Device::cpu());
    };
    const int64_t k = extent(random, 150);
    return {"def f(float(M,K) A, float(K,N) B) -> (C) { C(m,n) +=! A(m,k) * B(k,n) }",
            {matrix(extent(random, 70), k), matrix(k, extent(random, 70))}};
  });
}

TEST_P(Contraction, TakesAnyOperatorBodyAndType) {
  const std::vector<std::pair<const char*, Type>> statements{
      {"C(b,m,n) min=! A(b,m,k) + B(b,n,k)", Type::float32},
      {"C(b,m,n) +=! fabs(A(b,m,k) - B(b,n,k))", Type::float64},
      {"C(n,b,m) max=! A(b,m,k) * B(b,n,k) - 20 - k", Type::int32},
      {"C(b,m,n) *=! 1 + A(b,m,k) * B(b,n,k) / 64", Type::float32},
      {"C(b,m,n) +=! A(b,m,k) * B(b,n,k)", Type::half},
      {"C(m,n) +=! A(b,m,k) * B(b,n,k)", Type::int64},
      {"C(b,m,n) max=! A(b,m,k) > 1 && B(b,n,k) > 1", Type::int8},
      {"C(b,m,n) +=! k <= m ? exp(A(b,m,k)) * B(b,n,k) : 0", Type::float32},
  };
  size_t next = 0;
  expect_right(GetParam(), static_cast<int>(statements.size()), [&](Random& random) -> Example {
    const auto [statement, type] = statements[next++];
    const int64_t batch = between(random, 1, 3);
    const int64_t k = extent(random, 60);
    return {fmt::format("def f<T>(T(P,M,K) A, T(P,N,K) B) -> (C) {{ {} }}", statement),
            {signed_values(type, {batch, extent(random, 40), k}, random),
             signed_values(type, {batch, extent(random, 40), k}, random)}};
  });
}

TEST_P(Contraction, SlidesWindows) {
  const std::vector<const char*> statements{
      "O(n,f,h,w) +=! X(n,c,h+r,w+s) * F(f,c,r,s)",
      "O(n,h,w,f) +=! X(n,c,2*h+r,2*w+s) * F(f,c,r,s)",
      "O(n,f,h,w) +=! pad(X(n,c,h-r,w-s), 0) * F(f,c,r,s) where h in 0:H+R-1, w in 0:W+S-1",
      "O(n,f,h,w) +=! pad(X(n,c,h+2*r-2,w+2*s-4), 0) * F(f,c,r,s) where h in 0:H, w in 0:W",
      R"(O(n,f,h,w) max=! pad(X(n,c,h+r,w+s), -9) + F(f,c,r+1,s+1)
           where h in 0:H, w in 0:W, r in -1:R-1, s in -1:S-1)",
      "O(n,c,h,w) +=! X(n,c,h+r,w+s) * F(0,c,r,s)",
      "O(n,f,h,w) +=! X(n,c,min(h+r,H-1),w+s) * F(f,c,r,s) where h in 0:H",
  };
  size_t next = 0;
  expect_right(GetParam(), static_cast<int>(statements.size()), [&](Random& random) -> Example {
    const int64_t channels = between(random, 1, 9);
    return {fmt::format("def f(float(N,C,H,W) X, float(G,C,R,S) F) -> (O) {{ {} }}", statements[next++]),
            {{between(random, 1, 3), channels, 8 + extent(random, 12), 8 + extent(random, 28)},
             {extent(random, 12), channels, between(random, 2, 3), between(random, 3, 5)}}};
  });
}

TEST_P(Contraction, MultipliesOnTensorCores) {
  const std::vector<std::pair<const char*, Type>> statements{
      {"O(n,f,h,w) +=! X(n,c,h+r,w+s) * F(f,c,r,s)", Type::float32},
      {"O(n,h,w,f) +=! F(f,c,r,s) * X(n,c,2*h+r,2*w+s) / 3", Type::float64},
      {"O(n,f,h,w) +=! pad(X(n,c,h+r-1,w+s-1), 0) * F(f,c,r,s) where h in 0:H, w in 0:W", Type::half},
      {"O(f,w) +=! X(0,c,h,w) * F(f,c,0,0)", Type::bfloat16},
      {"O(n,w,f) +=! max(X(n,c,h,w/2), 0) * F(f,c,0,0) * F(0,c,1,1) where w in 0:W", Type::half},
  };
  size_t next = 0;
  const auto make = [&](Random& random) -> Example {
    const auto [statement, type] = statements[next++];
    const int64_t channels = between(random, 13, 24);
    return {fmt::format("def f<T>(T(N,C,H,W) X, T(G,C,R,S) F) -> (O) {{ {} }}", statement),
            {signed_values(type, {2, channels, 4, between(random, 30, 32)}, random),
             signed_values(type, {between(random, 29, 32), channels, 2, 2}, random)}};
  };
  expect_right(GetParam(), static_cast<int>(statements.size()), make, true);
}

TEST_P(Contraction, SharesASmallOperandAmongManyBlocks) {
  Example example =
      tiled({"def f(float(M,K) A, float(K,N) B) -> (O) { O(m,n) +=! A(m,k) * B(k,n) }", {{4096, 8}, {8, 8}}});
  example = with_option(with_option(example, ".tile0", 1), ".threads0", 4);
  EXPECT_TRUE(is_tiled(example));
  EXPECT_TRUE(matches_reference(GetParam(), example));
}

TEST_P(Contraction, ConvolvesWithALongFilter) {
  expect_right(GetParam(), 2, [](Random& random) -> Example {
    return {"def f(double(B,N) X, double(R) F) -> (O) { O(b,i) +=! X(b,i+r) * F(r) }",
            {{between(random, 1, 3), 200 + extent(random, 300)}, {30 + extent(random, 100)}}};
  });
}

TEST_P(Contraction, RunsSeveralReductionsAndTheirEpilogueTogether) {
  expect_right(GetParam(), 3, [](Random& random) -> Example {
    const int64_t k = extent(random, 90);
    const int64_t n = extent(random, 40);
    return {R"(def f(float(M,K) X, float(N,K) A, float(N,K) B, float(N) Bias) -> (O) {
                 Gate(m,n) +=! X(m,k) * A(n,k)
                 Top(m,n) max=! X(m,k) * B(n,k)
                 O(m,n) = sqrt(Gate(m,n)) * Top(m,n) + Bias(n) })",
            {{extent(random, 50), k}, {n, k}, {n, k}, {n}},
            {{"s4.inline", 1}}};
  });
}

TEST_P(Contraction, HoldsAReductionAtEachPoint) {
  const std::vector<std::pair<const char*, int64_t>> statements{
      {"Q(n,m) +=! e * e where e = X(n,d) - Y(m,d)  O(n) +=! exp(-Q(n,m)) * V(m)", 3},
      {"Q(n,m) +=! fabs(X(n,d) - Y(m,d))  O(m) min=! Q(n,m)", 14},
      {"P(n,m) +=! X(n,d) * Y(m,d)  Q(n,m) max=! sin(X(n,d)) + Y(m,d)  O(n) +=! P(n,m) * Q(n,m)", 8},
      {"Q(n,m) +=! X(n,0) * V(m+d) where d in 0:5  O(n) max=! Q(n,m) + m", 1},
  };
  size_t next = 0;
  expect_right(GetParam(), static_cast<int>(statements.size()), [&](Random& random) -> Example {
    const auto [statement, depth] = statements[next++];
    const int64_t m = 20 + extent(random, 200);
    return {fmt::format("def f(float(N,D) X, float(M,D) Y, float(M) V) -> (O) {{ {} }}", statement),
            {{20 + extent(random, 90), depth}, {m, depth}, {m}}};
  });
}

TEST_P(Contraction, SharesAnOperandThatIsCostlyInOnlyOneReduction) {
  const char* source = R"(def f(float(M,2) A, float(K,2) B, float(K,N) C) -> (O) {
      P(m,k) +=! A(m,d) * B(k,d)
      Q(m,n) +=! P(m,k) * C(k,n)
      O(m,n) = Q(m,n) * pad(Q(m,m-2), 0) })";
  EXPECT_TRUE(matches_reference(GetParam(), tiled({source, {{5, 2}, {3, 2}, {3, 4}}})));
}

TEST_P(Contraction, GathersItsOperand) {
  expect_right(GetParam(), 2, [](Random& random) -> Example {
    const int64_t k = extent(random, 50);
    return {
        "def f(float(E,K) Table, int32(M) Ids, float(N,K) B) -> (C) { C(m,n) +=! Table(Ids(m),k) * B(n,k) }",
        {{8, k}, {extent(random, 40)}, {extent(random, 40), k}}};
  });
}

TEST_P(Contraction, KeepsInfinitiesOutOfOtherOutputs) {
  std::vector<float> values(size_t{13} * 37, 1);
  values[35] = values[37 + 36] = INFINITY;
  values[values.size() - 2] = NAN;
  const Example example{
      "def f(float(M,K) A, float(N,K) B) -> (C) { C(m,n) +=! A(m,k) * B(n,k) where k in 0:K-1 }",
      {Tensor::from(values, {13, 37}), {31, 37}}};
  EXPECT_TRUE(matches_for_each_choice(GetParam(), tiled(example), "exchange"));
  EXPECT_TRUE(has_step(tiled(example, true), "on tensor cores"));
  EXPECT_TRUE(matches_reference(GetParam(), tiled(example, true)));
}

TEST_P(Contraction, SeesTheReuseWithinGroupsOfFilters) {
  const auto* const source = R"(def f(half(N,C,W) X, half(F,D,R) K, int shift) -> (O) {
      O(n,f,w) +=! pad(X(n, (f + shift) / 8 * D + d, w + r), 0) * K(f,d,r) where w in 0:W })";
  EXPECT_TRUE(is_tiled({source, {{16, 64, 64}, {64, 8, 5}, 0}}));
  for (const auto& [filters, shift] : {std::pair(24, 0), std::pair(21, 0), std::pair(24, 3)}) {
    const Example example{source, {{3, 12, 10}, {filters, 4, 3}, shift}};
    EXPECT_TRUE(matches_reference(GetParam(), tiled(with_option(example, ".split_indices", 1))));
  }
}

TEST_P(Contraction, AddsCountsOfBitsExactly) {
  const auto* const source = R"(def f<T>(T(N,W) A, T(M,W) B) -> (O) {
      O(n,m) +=! popcount(A(n,w) ^ B(m,w)) })";
  for (const auto& [type, most, words] :
       {std::tuple(Type::int64, 4e18, 19), std::tuple(Type::int32, 2e9, 7)}) {
    const Example example = tiled({source,
                                   {random_between(-most, most, type, {37, words}, 1),
                                    random_between(-most, most, type, {41, words}, 2)}});
    EXPECT_TRUE(is_tiled(example));
    EXPECT_TRUE(matches_reference(GetParam(), example));
  }
}

TEST(ContractionChoice, NeedsReuse) {
  const char* source = "def f(float(M,K) A, float(N,K) B) -> (C) { C(m,n) min=! A(m,k) + B(n,k) }";
  EXPECT_TRUE(is_tiled({source, {{257, 131}, {509, 131}}}));
  EXPECT_FALSE(is_tiled({source, {{2057, 131}, {1, 131}}}));
  EXPECT_FALSE(
      is_tiled({"def f(float(M,N) A) -> (C) { S(m) +=! A(m,n)  C(m,n) = A(m,n) / S(m) }", {{257, 131}}}));
}

}  // namespace
}  // namespace tc::test
