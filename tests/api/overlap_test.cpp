#include "api/overlap.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <random>
#include <set>

namespace tc::api {
namespace {

/// Each byte of each element, as often as it occurs.
std::multiset<const char*> bytes_of(const dsl::TensorView& view) {
  std::multiset<const char*> bytes;
  for (int64_t element = 0; element < dsl::element_count(view.shape); ++element) {
    int64_t offset = 0;
    int64_t rest = element;
    for (size_t d = 0; d < view.shape.size(); rest /= view.shape[d++]) {
      offset += rest % view.shape[d] * view.strides[d];
    }
    const int size = size_in_bytes(view.type);
    for (int byte = 0; byte < size; ++byte)
      bytes.insert(static_cast<char*>(view.data) + offset * size + byte);
  }
  return bytes;
}

TEST(Overlap, AgreesWithAListOfAllBytes) {
  std::mt19937 random(1);
  const auto between = [&](int low, int high) { return std::uniform_int_distribution(low, high)(random); };
  std::array<char, 2048> memory{};
  const auto random_view = [&] {
    dsl::TensorView view{&memory[between(1000, 1040)], between(0, 1) ? dsl::Type::int8 : dsl::Type::float32};
    for (int d = between(0, 3); d > 0; --d) {
      view.shape.push_back(between(0, 4));
      view.strides.push_back(between(-12, 12));
    }
    return view;
  };
  std::array<int, 2> outcomes{};
  for (int round = 0; round < 3000; ++round) {
    const dsl::TensorView left = random_view();
    const dsl::TensorView right = random_view();
    const std::multiset<const char*> taken = bytes_of(left);
    const bool overlaps =
        std::ranges::any_of(bytes_of(right), [&](auto byte) { return taken.contains(byte); });
    ASSERT_EQ(may_overlap(left, right), overlaps) << "round " << round;
    const bool repeats = std::ranges::adjacent_find(taken) != taken.end();
    ASSERT_TRUE(may_overlap_itself(left) || !repeats) << "round " << round;
    ++outcomes[overlaps ? 1 : 0];
  }
  EXPECT_GT(std::ranges::min(outcomes), 300);
}

}  // namespace
}  // namespace tc::api
