#include <gmock/gmock.h>

#include "api/definition.h"
#include "autotune/cache.h"
#include "autotune/lookup.h"
#include "runtime/system/files.h"
#include "tc/tc.h"

namespace tc::autotune {
namespace {

/// A program, and a step that only its usual numerics allow.
struct Shortcut {
  const char* name;
  const char* source;
  const char* knob;  ///< Takes the step when it is 1.
  const char* step;  ///< Part of its description.
};

class StrictMode : public testing::TestWithParam<Shortcut> {
 protected:
  [[nodiscard]] Function function(Settings settings) const {
    settings.device = device_;
    return define(GetParam().source, settings)["f"];
  }

  [[nodiscard]] plan::Plan plan_of(const Function& f) const {
    (void)f.call(arguments_);
    return f.definition().specialize(f.definition().call_of(arguments_, {}, nullptr))->executable()->plan();
  }

  [[nodiscard]] bool takes_shortcut(const Function& f) const {
    return std::ranges::any_of(plan_of(f).steps, [](const plan::Step& step) {
      return step.description.find(GetParam().step) != std::string::npos;
    });
  }

  [[nodiscard]] Options shortcut() const {
    Options options;
    for (const auto& [name, value] : options_of(plan_of(function({})))) {
      if (name.ends_with(GetParam().knob)) options[name] = 1;
    }
    return options;
  }

  /// Tunes, then makes the entry one that takes the shortcut and gains much by it.
  void plant_entry(bool is_strict) const {
    (void)function({.cache = path_, .strict = is_strict}).tune({x_, w_}, {.generations = 0});
    const Cache cache(path_);
    Entry entry = cache.read().entries.at(0);
    entry.options = entry.departures = shortcut();
    entry.us /= 100;
    cache.merge(std::array{entry});
  }

  /// The `cpu` device has no such shortcuts.
  Device device_ = Device::best().is_cuda() ? Device::best() : Device::emulator();
  Tensor x_ = Tensor::random(Type::float32, {2, 2048}, device_);
  Tensor w_ = Tensor::random(Type::float32, {2048}, device_);
  std::vector<Argument> arguments_{x_, w_};
  runtime::TemporaryFolder folder_;
  std::string path_ = folder_.path() / "cache";
};

INSTANTIATE_TEST_SUITE_P(
    Against, StrictMode,
    testing::Values(
        Shortcut{"Transforms",
                 "def f(float(B,N) X, float(N) W) -> (O) { O(b,i) +=! X(b,i+k) * W(k) where k in 0:1024 }",
                 ".cufft", "cuFFT"},
        Shortcut{"Scans",
                 "def f(float(B,N) X, float(N) W) -> (O) { O(b,t) = X(b,t) + W(t) * pad(O(b,t-1), 0) }",
                 ".scan", "scan"}),
    [](const auto& info) { return info.param.name; });

// The first call also saves its plan, which the second must not find.
TEST_P(StrictMode, HoldsWhateverTheOptionsAndTheSavedPlans) {
  ASSERT_TRUE(takes_shortcut(function({.options = shortcut()})));
  EXPECT_FALSE(takes_shortcut(function({.strict = true, .options = shortcut()})));
}

TEST_P(StrictMode, TakesNoEntryThatWasTunedWithoutIt) {
  plant_entry(false);
  ASSERT_TRUE(takes_shortcut(function({.cache = path_})));
  EXPECT_FALSE(takes_shortcut(function({.cache = path_, .strict = true})));
}

TEST_P(StrictMode, PassesOverAStrictEntryThatBreaksItAndTunesItAway) {
  plant_entry(true);
  const Function f = function({.cache = path_, .strict = true});
  EXPECT_FALSE(takes_shortcut(f));
  const TuneResult result = f.tune({x_, w_}, {.generations = 0, .start = shortcut()});
  EXPECT_THAT(result.trials, testing::IsEmpty());
  EXPECT_THAT(Cache(path_).read().entries.at(0).departures, testing::IsEmpty());
  EXPECT_FALSE(takes_shortcut(f));
}

}  // namespace
}  // namespace tc::autotune
