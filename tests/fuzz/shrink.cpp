#include "tests/fuzz/shrink.h"

#include <set>

#include "dsl/text.h"
#include "tests/fuzz/trial.h"

namespace tc::fuzz {
namespace {

class Shrinker {
 public:
  Shrinker(Rolls rolls, const std::function<bool(const Rolls&)>& fails, int attempts)
      : best_(std::move(rolls)), fails_(fails), attempts_(attempts) {}

  Rolls run() && {
    for (Rolls before; before != best_ && attempts_ > 0;) {
      before = best_;
      drop_steps();
      for (const size_t width : {64, 8, 1}) lower(width, [](int64_t) { return 0; });
      lower(1, [](int64_t roll) { return roll / 2; });
    }
    return std::move(best_);
  }

 private:
  void drop_steps() {
    constexpr size_t kFirstStep = 2;
    for (size_t group = best_.size(); group-- > kFirstStep;) {
      Rolls fewer = best_;
      fewer.erase(fewer.begin() + static_cast<ptrdiff_t>(group));
      attempt(fewer);
    }
  }

  /// Changes each run of `width` rolls in turn.
  void lower(size_t width, const std::function<int64_t(int64_t)>& change) {
    for (size_t group = 0; group < best_.size(); ++group) {
      for (size_t first = 0; first < best_[group].size(); first += width) {
        Rolls lowered = best_;
        for (size_t k = first; k < std::min(first + width, lowered[group].size()); ++k)
          lowered[group][k] = change(lowered[group][k]);
        attempt(lowered);
      }
    }
  }

  void attempt(const Rolls& rolls) {
    if (attempts_ <= 0 || rolls == best_) return;
    Dice dice(rolls);
    const Sample sample = generate(dice);
    Dice best_dice(best_);
    if (sample.source.size() > generate(best_dice).source.size()) return;
    const std::string key =
        fmt::format("{}{} {}", describe(sample), dsl::join(sample.knobs, ","), sample.raised_flags);
    if (!tried_.insert(key).second) return;
    --attempts_;
    if (fails_(rolls)) best_ = dice.rolls();
  }

  Rolls best_;
  const std::function<bool(const Rolls&)>& fails_;
  int attempts_;
  std::set<std::string> tried_;
};

}  // namespace

Rolls shrink(Rolls rolls, const std::function<bool(const Rolls&)>& fails, int attempts) {
  return Shrinker(std::move(rolls), fails, attempts).run();
}

}  // namespace tc::fuzz
