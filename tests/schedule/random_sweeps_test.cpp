#include <fmt/core.h>

#include <array>
#include <cmath>
#include <random>

#include "tests/schedule/sweep_examples.h"

namespace tc::test {
namespace {

TC_DEVICE_SUITE(RandomSweeps);

/// A product, a map of it and something that consumes that, on inputs of any layout.
class RandomProgram {
 public:
  explicit RandomProgram(uint64_t seed)
      : random_(seed), type_(one_of({Type::half, Type::bfloat16, Type::float32})) {}

  Example make() {
    const auto b = one_of<int64_t>({1, 2});
    const auto n = one_of<int64_t>({2, 8, 17, 70});
    const auto m = one_of<int64_t>({8, 33, 72});
    const auto d = one_of<int64_t>({5, 16, 24, 136});
    const std::string source = fmt::format(
        "def f<T>(T(B,N,D) Q, T(B,M,D) K, T(B,M,E) V, T(N,M) Bias, int(N) Y, float c) -> (float O) {{\n"
        "S(b,i,j) +=! {}\nZ(b,i,j) = {} where exists S(b,i,j)\n{} }}",
        one_of(kProducts), one_of(kMaps), one_of(kConsumers));
    return {source,
            {tensor({b, n, d}), tensor({b, m, d}), tensor({b, m, one_of<int64_t>({3, 8})}), tensor({n, m}),
             random_between(0, static_cast<double>(m), Type::int32, {n}, random_()), -0.7},
            {},
            false,
            type_ == Type::float32 ? std::nullopt : std::optional(kRounding)};
  }

  /// With a random value for some of its decisions.
  Example with_choices(Example example) {
    for (size_t k = 0; k < plan_of(example).decisions.size(); ++k) {
      const plan::Decision decision = plan_of(example).decisions[k];
      const auto is_it = [&](const char* knob) { return decision.name.ends_with(knob); };
      if (std::ranges::any_of(kKnobs, is_it) && random_() % 2 == 0)
        example.options.emplace(decision.name, decision.candidates[random_() % decision.candidates.size()]);
    }
    return example;
  }

 private:
  static constexpr std::array kKnobs = {".prologue", ".warpgroups",  ".groups", ".strips",
                                        ".columns",  ".overlap",     ".turns",  ".tma",
                                        ".runs",     ".stage_pairs", ".staged", ".quad_runs"};
  static constexpr std::array kProducts = {
      "Q(b,i,d) * K(b,j,d)",
      "Q(b,i,d) * K(b,j,d) / 3",
      "c * Q(b,i,d) * K(0,j,d)",
      "-0.5 * Q(b,i,d) * K(b,j,d) where d in 1:D",
      "T(Q(b,i,d) * c) * K(b,M-1-j,d) where j in 0:M",
      "K(b,Y(i),d) * K(b,j,d) / 4",
      "Q(b,i,d) * pad(K(b,j+r,d), 0) / 5 where r in -1:2, j in 0:M",
      "Q(b,i,d) * K(b,j,d)\nS(b,i,j) += T(abs(Q(b,i,d))) * K(b,j,d)",
      "Q(b,i,d) * K(b,j,d)\nU(b,j) +=! Q(b,0,d) * K(b,j,d)\nS(b,i,j) += U(b,j)"};
  static constexpr std::array kMaps = {"S(b,i,j)",
                                       "S(b,i,j) + S(b,i,j)",
                                       "S(b,i,j) * c + Bias(i,j)",
                                       "j <= i ? S(b,i,j) : -INFINITY",
                                       "j < i - 3 * b ? S(b,i,j) : -INFINITY",
                                       "j >= 2 * i - 9 && j < i + 40 ? S(b,i,j) : -INFINITY",
                                       "j + b > i ? S(b,i,j) : 0",
                                       "j <= Y(i) ? S(b,i,j) : -INFINITY",
                                       "S(b,i,j) + (i / 9 == j / 16 || j < 2 ? 0 : -INFINITY)",
                                       "j > Y(b) ? -INFINITY : tanh(S(b,i,j))",
                                       "i == 1 && j == 5 ? INFINITY : i == j + 3 ? NAN : S(b,i,j)"};
  static constexpr std::array kConsumers = {
      "O(b,j,i) = max(Z(b,i,j), -1)",
      "O(b,i) +=! Z(b,i,j) where j in 3:M",
      "O(j,b) max=! Z(b,i,j)",
      "O(i) min=! Z(b,i,j)",
      "O(b,i) +=! double(Z(b,i,j))",
      "C(b,i) +=! Z(b,i,j) > 0.123 ? 1 : 0\nO(b,i) = C(b,i)",
      "Top(b,i) max=! Z(b,i,j)\nC(b,i) max=! Z(b,i,j) == Top(b,i) ? 1 : 0\nO(b,i) = C(b,i)",
      "Mean(b,i) +=! Z(b,i,j) / M\nO(b,i) +=! (Z(b,i,j) - Mean(b,i)) * (Z(b,i,j) - Mean(b,i))",
      "Top(b,i) max=! Z(b,i,j)\nSum(b,i) +=! exp(Z(b,i,j) - Top(b,i))\nO(b,i) = log(Sum(b,i)) + Top(b,i) - "
      "Z(b,i,Y(i))",
      "O(b,e,i) +=! T(sigmoid(Z(b,i,j))) * V(b,j,e) where j in 1:M",
      "Top(b,i) max=! Z(b,i,j)\nSum(b,i) +=! exp(Z(b,i,j) - Top(b,i))\n"
      "O(b,i,e) +=! T(exp(Z(b,i,j) - Top(b,i)) / Sum(b,i)) * V(b,j,e)",
      "Top(b,i) max=! Z(b,i,j) where j in 2:M\n"
      "O(i,b,e) +=! T(exp(Z(b,i,j) - Top(b,i))) * T(V(0,j,e) * c) where j in 2:M"};

  template <class T, size_t Count>
  T one_of(const std::array<T, Count>& items) {
    return items[random_() % Count];
  }
  template <class T>
  T one_of(std::initializer_list<T> items) {
    return items.begin()[random_() % items.size()];
  }

  /// Perhaps transposed, reversed or unaligned.
  Tensor tensor(const Shape& shape) {
    Strides strides = dsl::row_major_strides(shape);
    const auto whole =
        std::make_shared<Tensor>(random_between(-1, 1, type_, {shape[0] * strides[0] + 1}, random_()));
    const size_t rows = shape.size() - 2;
    if (random_() % 3 == 0) {
      strides[rows] = 1;
      strides.back() = shape[rows];
    }
    int64_t first = random_() % 6 == 0 ? 1 : 0;
    if (random_() % 6 == 0) first += (shape[rows] - 1) * std::exchange(strides[rows], -strides[rows]);
    return {{static_cast<char*>(whole->data()) + first * dsl::size_in_bytes(type_), type_, shape, strides},
            Device::cpu(),
            whole};
  }

  std::mt19937_64 random_;
  Type type_;
};

/// `--gtest_random_seed` gives other programs.
TEST_P(RandomSweeps, MatchTheInterpreter) {
  constexpr int kCount = 40;
  int sweeps = 0;
  for (int k = 0; k < kCount; ++k) {
    RandomProgram program(testing::GTEST_FLAG(random_seed) * kCount + k);
    Example example = where_offered("sweep", program.make());
    sweeps += example.options.empty() ? 0 : 1;
    example = program.with_choices(std::move(example));
    EXPECT_TRUE(are_right(example, run(GetParam(), example))) << "\nprogram " << k << ": " << example.source;
  }
  EXPECT_GT(sweeps, kCount / 2);
}

}  // namespace
}  // namespace tc::test
