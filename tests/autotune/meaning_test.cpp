// A stored choice means the same under any cost model.
#include <gmock/gmock.h>

#include <algorithm>
#include <set>

#include "autotune/lookup.h"
#include "autotune/protocol.h"
#include "autotune/search.h"
#include "tests/support/programs.h"

namespace tc::test {
namespace {

using autotune::departures_of;
using autotune::fingerprint_of;
using autotune::options_of;
using plan::Plan;
using plan::Target;

/// Planning never touches the elements.
Tensor blank(const Shape& shape, Type type = Type::float32) { return Tensor::empty(type, shape); }

Example product(Type type, int64_t side, int64_t depth) {
  return {"def f<T>(T(M,K) A, T(K,N) B) -> (O) { O(m,n) +=! A(m,k) * B(k,n) }",
          {blank({side, depth}, type), blank({depth, side}, type)}};
}

Example two_layers() {
  return {R"(def f(float(B,I) X, float(J,I) U, float(L,J) W) -> (O) {
      H(b,j) +=! X(b,i) * U(j,i)  O(b,l) +=! tanh(H(b,j)) * W(l,j) })",
          {blank({128, 64}), blank({32, 64}), blank({8, 32})}};
}

Example three_matrices(int64_t side) {
  return {"def f(float(M,I) A, float(I,J) B, float(J,N) C) -> (O) { O(m,n) +=! A(m,i) * B(i,j) * C(j,n) }",
          {{side, side + 8}, {side + 8, side + 4}, {side + 4, side}}};
}

/// The same limits, with very different rates.
Target other_model(Target target = {}) {
  target.multiprocessors = 20;
  target.rates = plan::rates_of(20, {1000, 4000, 8192});
  target.rates.memory_latency_cycles = 200;
  target.rates.barrier_cycles = 500;
  return target;
}

Plan plan_under(Example example, const Options& options, const Target& target = {}) {
  example.options = options;
  return plan_of(example, target);
}

std::vector<Options> presets_of(const Plan& plan) {
  std::vector<Options> presets;
  for (const plan::Decision& decision : plan.decisions)
    std::ranges::copy(decision.presets, std::back_inserter(presets));
  return presets;
}

/// Whether the entry that tuning would write for `tuned` gives the very same steps on `target`.
testing::AssertionResult is_reproduced(const Plan& tuned, const Example& example, const Target& target) {
  const autotune::Entry entry{.options = options_of(tuned), .departures = departures_of(tuned)};
  if (const auto reason = obsolescence_of(entry)) return testing::AssertionFailure() << *reason;
  const autotune::Match match = match_of(
      entry, entry.key, [&](const Options& options) { return plan_under(example, options, target); });
  if (!match.plan) return testing::AssertionFailure() << match.objection << " in " << example.source;
  if (fingerprint_of(*match.plan) == fingerprint_of(tuned)) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "other steps for " << example.source;
}

TEST(StoredChoices, GiveTheSameKernelsUnderAnotherCostModel) {
  for (const Example& example :
       {product(Type::float32, 200, 300), product(Type::half, 96, 20000), two_layers()}) {
    const Plan usual = plan_of(example, {});
    ASSERT_NE(fingerprint_of(usual), fingerprint_of(plan_of(example, other_model()))) << example.source;
    EXPECT_TRUE(is_reproduced(usual, example, other_model()));
    const std::vector<Options> presets = presets_of(usual);
    ASSERT_GT(presets.size(), 4);
    for (const Options& preset : {presets[3], presets.back()})
      EXPECT_TRUE(is_reproduced(plan_under(example, preset), example, other_model()));
  }
}

TEST(StoredChoices, AreStaleWhereTheCardLacksWhatTheyNeed) {
  for (const auto& [side, lacking] : {std::pair{256, "core"}, {512, "shared memory"}}) {
    const Example example = product(Type::half, side, side);
    const testing::AssertionResult result =
        is_reproduced(plan_of(example, {}), example, plan::typical_target(75));
    EXPECT_FALSE(result);
    EXPECT_THAT(result.message(), testing::HasSubstr(lacking));
  }
}

TEST(StoredChoices, HoldTheOrderOfFactors) {
  const Example example = with("factor", three_matrices(40));
  const Plan usual = plan_of(example);
  Options options = example.options;
  const std::string first = decision_about(example, "first_factor0");
  const std::string second = decision_about(example, "second_factor0");
  const bool starts_left = options_of(usual).at(first) + options_of(usual).at(second) == 1;
  options[first] = 1;
  options[second] = starts_left ? 2 : 0;
  const Plan other = plan_under(example, options);
  EXPECT_NE(fingerprint_of(other), fingerprint_of(usual));
  EXPECT_TRUE(is_reproduced(other, example, other_model()));
  EXPECT_TRUE(matches_reference(Device::best(), {example.source, example.inputs, options}));
}

/// A library whose algorithms differ in their first attribute, and need that many KiB.
struct RankedLibraries final : plan::Libraries {
  std::vector<int64_t> ranking;
  size_t few = 3;

  [[nodiscard]] std::vector<plan::ProductAlgorithm> algorithms(const plan::MatrixProduct& /*product*/,
                                                               Selection selection) const override {
    std::vector<plan::ProductAlgorithm> found;
    for (const int64_t id : ranking) found.push_back({{id, id % 2, 1, 0, 0, 0, 0, 0, 0}, id << 10});
    if (selection == Selection::best_few) found.resize(few);
    return found;
  }
  [[nodiscard]] std::optional<int64_t> workspace_bytes(
      const plan::FourierTransform& /*transform*/) const override {
    return std::nullopt;
  }
};

TEST(StoredChoices, NameALibrarysAlgorithmWhateverItsRank) {
  RankedLibraries libraries;
  const Target target{.libraries = &libraries};
  const Example example = product(Type::half, 2048, 2048);
  libraries.ranking = {5, 6, 7, 8, 9};
  const Plan tuned = plan_under(example, {{"s2.algorithm_id", 6}}, target);
  EXPECT_EQ(tuned.temporary_bytes, 6 << 10);
  libraries.ranking = {9, 8, 7, 5, 6};
  EXPECT_TRUE(is_reproduced(tuned, example, other_model(target)));
  libraries.ranking = {9, 8, 7, 5};
  EXPECT_THAT(is_reproduced(tuned, example, target).message(), testing::HasSubstr("algorithm"));
}

TEST(StoredChoices, NameTheFormOfALibraryCall) {
  const Target target{.libraries = &plan::assumed_libraries()};
  const Example example = product(Type::half, 2047, 2047);
  std::set<std::string> forms;
  for (const Options& preset : presets_of(plan_of(example, target))) {
    const Plan tuned = plan_under(example, preset, target);
    EXPECT_TRUE(is_reproduced(tuned, example, other_model(target)));
    forms.insert(fingerprint_of(tuned));
  }
  EXPECT_EQ(forms.size(), 4);
}

TEST(Presets, AreFollowedWholeAndKeptByTheirDepartures) {
  for (const Example& example : {product(Type::float32, 48, 64), two_layers()}) {
    for (const Options& preset : presets_of(plan_of(example))) {
      const Plan plan = plan_under(example, preset);
      EXPECT_TRUE(std::ranges::includes(options_of(plan), preset));
      EXPECT_EQ(fingerprint_of(plan_under(example, departures_of(plan))), fingerprint_of(plan));
    }
  }
}

TEST(Presets, LeadTheSearchToWhatNoSingleChangeHintsAt) {
  const Options hidden = {{"s0.a", 7}, {"s0.b", 2}, {"s0.c", 5}, {"s0.d", 6}};
  const auto lower = [&](const Options& options) {
    plan::Choices choices(options);
    for (const auto& [name, value] : hidden) choices.pick(name, 0, plan::integers_below(10));
    choices.offer("s0.a", {hidden});
    return Plan{.decisions = choices.decisions()};
  };
  autotune::GeneticSearch search(lower({}), 10, {}, {}, 1);
  bool is_found = false;
  for (int tries = 0; tries < 200 && !is_found; ++tries) {
    const autotune::GeneticSearch::Proposal proposal = search.propose();
    const Plan plan = lower(proposal.options);
    is_found = options_of(plan) == hidden;
    search.report(proposal, plan, 11);
  }
  EXPECT_TRUE(is_found);
}

}  // namespace
}  // namespace tc::test
