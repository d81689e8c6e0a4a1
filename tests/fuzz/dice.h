#pragma once

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <random>
#include <utility>
#include <vector>

namespace tc::fuzz {

/// All that was random in a program: two groups for its settings and its first tensor, then one per step.
/// Any numbers give a valid program, and smaller or fewer ones a simpler one.
using Rolls = std::vector<std::vector<int64_t>>;

/// The generator's source of chance, which either records its rolls or replays them.
class Dice {
 public:
  /// The seeds below this keep their programs, which tests name, when a theme is added.
  static constexpr uint64_t kFirstOpenSeed = 10'000;

  explicit Dice(uint64_t seed)
      : engine_(seed), groups_(3 + (*engine_)() % 6), is_open_(seed >= kFirstOpenSeed) {}
  explicit Dice(Rolls rolls) : groups_(rolls.size()), given_(std::move(rolls)) {}

  /// False once the program is long enough.
  bool start_group() {
    rolled_.emplace_back();
    return rolled_.size() <= groups_;
  }

  int64_t below(int64_t count) {
    return roll(count, [&] { return (*engine_)() % count; });
  }
  /// As `below(count)`, but a seed that is not open stays below `fixed`.
  int64_t below_if_open(int64_t count, int64_t fixed) {
    return roll(count, [&] { return (*engine_)() % (is_open_ ? count : fixed); });
  }
  int64_t between(int64_t least, int64_t most) { return least + below(most - least + 1); }
  bool chance(int64_t percent) {
    return roll(2, [&] { return std::cmp_less((*engine_)() % 100, percent); }) != 0;
  }
  /// Zero, or with a chance of `percent` any number below `count`.
  int64_t seldom_below(int64_t count, int64_t percent) {
    return roll(count, [&] { return std::cmp_less((*engine_)() % 100, percent) ? (*engine_)() % count : 0; });
  }

  template <class Items>
  auto one_of(const Items& items) {
    return std::data(items)[below(std::ssize(items))];
  }
  template <class T>
  T one_of(std::initializer_list<T> items) {
    return items.begin()[below(std::ssize(items))];
  }

  template <class T>
  void shuffle(std::vector<T>& items) {
    for (size_t k = 0; k + 1 < items.size(); ++k) std::swap(items[k], items[k + below(items.size() - k)]);
  }

  /// Without the zeros at a group's end, which a replay supplies.
  [[nodiscard]] Rolls rolls() const {
    Rolls rolls(rolled_.begin(), rolled_.begin() + std::min(groups_, rolled_.size()));
    for (std::vector<int64_t>& group : rolls) {
      while (!group.empty() && group.back() == 0) group.pop_back();
    }
    return rolls;
  }

 private:
  template <class Draw>
  int64_t roll(int64_t count, Draw draw) {
    const size_t group = rolled_.size() - 1;
    const size_t position = rolled_.back().size();
    const bool is_given = group < given_.size() && position < given_[group].size();
    const int64_t replayed = is_given ? std::clamp<int64_t>(given_[group][position], 0, count - 1) : 0;
    return rolled_.back().emplace_back(engine_ ? static_cast<int64_t>(draw()) : replayed);
  }

  std::optional<std::mt19937_64> engine_;
  size_t groups_;
  bool is_open_ = true;
  Rolls given_;
  Rolls rolled_;
};

}  // namespace tc::fuzz
