#include "autotune/tuner.h"

#include <gmock/gmock.h>

#include <cmath>
#include <numeric>

#include "autotune/search.h"
#include "runtime/system/files.h"
#include "tc/tc.h"
#include "tests/runtime/hand_plans.h"

namespace tc::autotune {
namespace {

using plan::Choices;
using plan::Plan;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Pair;
using testing::ThrowsMessage;
using Outcome = Trial::Outcome;

/// Tunes among hand-written kernels that should set `y[i]` to `2 * x[i]`. The first is the default.
class Tuning : public testing::TestWithParam<const char*> {
 protected:
  static constexpr const char* kFast = "y[i] = 2 * x[i];";
  static constexpr const char* kSlow = "for (int k = -200000; k <= 2; ++k) y[i] = k * x[i];";
  static constexpr const char* kEndless = "while (x[i] != 0) y[i] = 0;";

  void SetUp() override {
    if (GetParam() != std::string("emulator") && runtime::cuda_device_count() == 0) GTEST_SKIP() << "no GPU";
    x_ = runtime::integers_on(device(), {1, 2, 3, 4});
  }

  static runtime::Device& device() { return runtime::device_named(GetParam()); }

  TuneResult tune_among(const std::vector<std::string>& bodies, const TuneSettings& settings = {}) {
    const std::string parameters =
        fmt::format("volatile {0}* x, volatile {0}* y", x_.view.type == dsl::Type::int32 ? "int" : "float");
    const auto lower = [&](const Options& options) {
      std::vector<int64_t> numbers(bodies.size());
      std::iota(numbers.begin(), numbers.end(), 0);
      Choices choices(options);
      const int64_t body = choices.pick("s0.body", 0, numbers);
      return Plan{.kernels = {runtime::kernel(fmt::format("k{}", body), parameters, bodies[body], 4)},
                  .steps = {{plan::Launch{}, {runtime::argument(0), runtime::argument(1)}}},
                  .decisions = choices.decisions()};
    };
    return tune({.lower = lower,
                 .device = &device(),
                 .arguments = {{SlotData::Role::input, x_.view}, {SlotData::Role::output, x_.view}},
                 .precision = dsl::Type::float32,
                 .key = {.program = "program"},
                 .cache = cache_},
                settings);
  }

  /// The outcome of each body but the first.
  std::vector<Outcome> outcomes_on(std::vector<float> x, const std::vector<std::string>& bodies) {
    x_ = runtime::upload(device(), {x.data(), dsl::Type::float32, {std::ssize(x)}, {1}});
    std::vector<Outcome> outcomes(bodies.size() - 1, Outcome::crashed);
    for (const Trial& trial : tune_among(bodies).trials)
      outcomes.at(trial.departures.at("s0.body") - 1) = trial.outcome;
    return outcomes;
  }

  runtime::Tensor x_;
  runtime::TemporaryFolder folder_;
  Cache cache_{folder_.path() / "cache"};
};

INSTANTIATE_TEST_SUITE_P(On, Tuning, testing::Values("emulator", "cuda:0"));

TEST_P(Tuning, EachBadCandidateCostsOnlyItself) {
  const TuneResult result =
      tune_among({kSlow, "y[-(1LL << 44)] = 0;", kEndless, "if (i > 0) y[i] = 2 * x[i];",
                  "x[i] = 0; y[i] = 0;", "not CUDA", kFast});
  std::map<int64_t, Outcome> outcomes;
  for (const Trial& trial : result.trials) outcomes[trial.departures.at("s0.body")] = trial.outcome;
  EXPECT_THAT(outcomes,
              ElementsAre(Pair(1, Outcome::crashed), Pair(2, Outcome::hung), Pair(3, Outcome::wrong),
                          Pair(4, Outcome::wrong), Pair(5, Outcome::crashed), Pair(6, Outcome::timed)));
  EXPECT_THAT(result.departures, ElementsAre(Pair("s0.body", 6)));
  EXPECT_EQ(cache_.find("program").at(0).options, result.options);
  EXPECT_THAT(runtime::values_of(device(), x_.view), ElementsAre(1, 2, 3, 4));
}

TEST_P(Tuning, ASmallWrongElementShowsBesideLargeOnes) {
  EXPECT_THAT(
      outcomes_on({1e6, 1e6, 1e-6, 0}, {kFast, "y[i] = 2 * x[i] + (i == 2 ? 1e-7f : 0);",
                                        "y[i] = 2 * x[i] + (i == 3 ? 1e-7f : 0);", "y[i] = 2.0001f * x[i];"}),
      ElementsAre(Outcome::wrong, Outcome::wrong, Outcome::timed));
}

TEST_P(Tuning, SumsThatCancelMayBeReordered) {
  const auto sums = [](const std::string& sum) {
    return fmt::format("float s = {}; y[i] = i == 0 ? s : i == 1 ? fmaxf(s, 0) : x[i];", sum);
  };
  // The first order gives 0, and the second the small term.
  EXPECT_THAT(outcomes_on({1e3, 1e-5, -1e3, 1e9},
                          {sums("x[0] + x[1] + x[2]"), sums("x[0] + x[2] + x[1]"), sums("x[0]")}),
              ElementsAre(Outcome::timed, Outcome::wrong));
}

TEST_P(Tuning, SumsOfNoInputMayBeReorderedToo) {
  EXPECT_THAT(outcomes_on({1, 2, 3, 4}, {"y[i] = i * 1e3f + 1e3f + 1e-5f - 1e3f;",
                                         "y[i] = i * 1e3f + 1e3f - 1e3f + 1e-5f;"}),
              ElementsAre(Outcome::timed));
}

TEST_P(Tuning, SavesAGainAtOnceAndResumesFromIt) {
  const auto stop_once_saved = [&](const TuneProgress& /*progress*/) {
    const std::vector<Entry> entries = cache_.find("program");
    if (!entries.empty() && !entries[0].departures.empty()) throw std::domain_error("stop");
    return true;
  };
  EXPECT_THROW(
      tune_among({kSlow, kFast, kEndless}, {.start = {{"s0.body", 1}}, .on_progress = stop_once_saved}),
      std::domain_error);
  const TuneResult resumed = tune_among({kSlow, kFast, kEndless}, {.generations = 0});
  EXPECT_THAT(resumed.departures, ElementsAre(Pair("s0.body", 1)));
  EXPECT_EQ(resumed.trials.size(), 1);
}

TEST_P(Tuning, TheDefaultReplacesAnEntryThatIsNowSlower) {
  const Options slow = {{"s0.body", 1}};
  cache_.merge(std::array{Entry{{.program = "program"}, "name", slow, slow, 1e-3, 1}});
  EXPECT_THAT(tune_among({kFast, kSlow}).options, ElementsAre(Pair("s0.body", 0)));
  EXPECT_THAT(cache_.find("program").at(0).options, ElementsAre(Pair("s0.body", 0)));
}

TEST_P(Tuning, RefusesSettingsOutOfRange) {
  EXPECT_THAT([&] { tune_among({kFast}, {.population = 0}); },
              ThrowsMessage<ArgumentError>(HasSubstr("population")));
  EXPECT_THAT([&] { tune_among({kFast}, {.budget = Seconds(NAN)}); },
              ThrowsMessage<ArgumentError>(HasSubstr("budget")));
}

/// Three steps with four decisions each, of which the heuristic gets every one wrong.
Plan lower_model(const Options& options) {
  Choices choices(options);
  Plan plan;
  for (const std::string scope : {"s0", "s1", "s2"}) {
    for (const char* knob : {".a", ".b", ".c", ".d"}) choices.pick(scope + knob, 3, {0, 1, 2, 4, 5, 6, 7});
    plan.steps.push_back({.scopes = {scope}});
  }
  plan.decisions = choices.decisions();
  return plan;
}

/// 12 at best, and 36 for the heuristic.
double model_us(const Plan& plan) {
  double us = 0;
  for (size_t d = 0; d < plan.decisions.size(); ++d)
    us += 1 + static_cast<double>(std::abs(plan.decisions[d].value - (d % 2 == 0 ? 1 : 5)));
  return us;
}

TEST(GeneticSearch, ComesCloserToTheOptimumThanRandomSearch) {
  for (uint64_t seed = 0; seed < 5; ++seed) {
    GeneticSearch search(lower_model({}), 36, std::vector{12.0, 12.0, 12.0}, {}, seed);
    double genetic_us = 36;
    double random_us = 36;
    for (int candidate = 0; candidate < 300; ++candidate) {
      const GeneticSearch::Proposal proposal = search.propose();
      const Plan plan = lower_model(proposal.options);
      search.report(proposal, plan, model_us(plan));
      genetic_us = std::min(genetic_us, model_us(plan));
      random_us =
          std::min(random_us, model_us(lower_model(random_options(lower_model, 1000 * seed + candidate))));
    }
    EXPECT_LE(genetic_us, 18) << seed;
    EXPECT_LT(genetic_us, random_us) << seed;
  }
}

TEST(FunctionTune, LeavesTheCallersBuffersAloneAndServesLaterCalls) {
  const Function sum = define("def sum(float(M,N) X, float scale) -> (O) { O(m) +=! scale * X(m,n) }")["sum"];
  std::vector<float> ones(size_t{2} * 8 * 300, 1);
  std::vector<float> totals(8, 5);
  const Tensor x({&ones[1], Type::float32, {8, 300}, {600, 2}}, Device::cpu());
  const Tensor o({totals.data(), Type::float32, {8}}, Device::cpu());
  const TuneResult result = sum.tune({x, 2.0}, {.generations = 1, .population = 2}, {Output::add_to(o)});
  EXPECT_THAT(result.trials,
              AllOf(testing::SizeIs(2), Each(testing::Field(&Trial::outcome, Outcome::timed))));
  EXPECT_LE(result.us, result.default_us);
  EXPECT_THAT(totals, Each(5));
  sum.run({x, 2.0}, {Output::add_to(o)});
  EXPECT_THAT(totals, Each(605));
}

TEST(FunctionTune, AcceptsCandidatesWhoseSumsCancelOrWhoseSubscriptsComeFromFloats) {
  const Function f = define(R"(def f(half(M,N) X, float(M) Rows) -> (Residue, Picked) {
    Mean(m) +=! X(m,n) / N
    Residue(m) +=! n == 0 ? X(m,n) + m - Mean(m) : X(m,n) - Mean(m)
    Picked(m) = Mean(int(ceil(Rows(m)))) })")["f"];
  const Tensor x = Tensor::random(Type::half, {4, 3000}, Device::best());
  const Tensor rows = Tensor::from<float>({3, 3, 0, 1}, {4}, Device::best());
  EXPECT_THAT(f.tune({x, rows}, {.generations = 1, .population = 4}).trials,
              AllOf(testing::SizeIs(4), Each(testing::Field(&Trial::outcome, Outcome::timed))));
}

}  // namespace
}  // namespace tc::autotune
