#include "schedule/gpu/contraction/squares.h"

#include <algorithm>
#include <cmath>
#include <span>
#include <unordered_map>

#include "dsl/algebra/floating.h"
#include "dsl/algebra/simplify.h"

namespace tc::schedule::contraction {
namespace {

using Words = std::vector<Expr>;

/// Limbs are those of a word times this, so that tensor cores take the last digit of a subnormal number too.
constexpr double kLimbScale = 0x1p13;

Expr float_of(double value) { return real(Type::float32, value); }

void multiply(Emitter& emitter, Type element, const std::vector<Expr>& totals, const Words& rows,
              const Words& columns) {
  constexpr int kRowWords = 4;
  std::vector<Emitter::Argument> arguments(totals.begin(), totals.end());
  arguments.insert(arguments.end(), rows.begin(), rows.begin() + kRowWords);
  arguments.insert(arguments.end(), columns.begin() + kRowWords, columns.end());
  emitter.call(Primitive::multiply_tiles, arguments, {element});
}

/// Multiplies `float` words. Each is cut into two limbs, and three of the four products of limbs matter.
class LimbProducts {
 public:
  explicit LimbProducts(Emitter& emitter) : emitter_(emitter) {}

  /// The tensor cores start from 0, and take the small products first.
  void add(const std::vector<Expr>& totals, std::span<const Words> run) {
    std::vector<std::pair<Words, Words>> limbs;
    for (const Words& words : run) {
      auto& [highs, lows] = limbs.emplace_back();
      for (const Expr& word : words) {
        highs.push_back(limbs_of(word).front());
        lows.push_back(limbs_of(word).back());
      }
    }
    const std::vector<Expr> sums = emitter_.make_registers(std::vector(totals.size(), float_of(0)));
    for (const auto& [highs, lows] : limbs) {
      multiply(emitter_, Type::float32, sums, lows, highs);
      multiply(emitter_, Type::float32, sums, highs, lows);
    }
    for (const auto& [highs, lows] : limbs) multiply(emitter_, Type::float32, sums, highs, highs);
    std::vector<Expr> updated;
    for (size_t k = 0; k < totals.size(); ++k)
      updated.push_back(multiply_add(sums[k], float_of(1 / (kLimbScale * kLimbScale)), totals[k]));
    emitter_.assign(totals, updated);
  }

 private:
  /// The first 11 digits, rounded, and the rest. Neither is finite if the word is huge or not finite.
  const std::vector<Expr>& limbs_of(const Expr& word) {
    constexpr double kDropped = 0x1p13;
    std::vector<Expr>& limbs = limbs_[word];
    if (!limbs.empty()) return limbs;
    const Expr raised = rounded(compute(Op::multiply, {word, float_of(kLimbScale * (kDropped + 1))}));
    const Expr high = multiply_add(word, float_of(-kLimbScale * kDropped), raised);
    limbs = emitter_.hold({high, multiply_add(word, float_of(kLimbScale), compute(Op::negate, {high}))});
    return limbs;
  }

  Emitter& emitter_;
  std::unordered_map<Expr, std::vector<Expr>> limbs_;
};

/// All at once, so that neighbours are loaded as vectors.
void hold_words(Emitter& emitter, std::vector<Square>& squares) {
  std::vector<Expr*> places;
  for (size_t k = 0; k < squares.front().words.size(); ++k) {
    for (Square& square : squares) {
      for (Expr& word : square.words[k]) places.push_back(&word);
    }
  }
  Words all;
  for (const Expr* place : places) all.push_back(*place);
  all = emitter.hold(all);
  for (size_t k = 0; k < places.size(); ++k) *places[k] = all[k];
}

}  // namespace

int64_t limb_run(const Contraction& contraction, int64_t products) {
  constexpr int64_t kLongest = 5;  // The limbs of a run are in registers together.
  const double all_products = contraction.point_count() / contraction.output_count() / kDepthWords;
  const int64_t most = std::clamp<int64_t>(static_cast<int64_t>(std::sqrt(all_products)), 1, kLongest);
  int64_t run = std::min(most, products);
  while (products % run != 0) --run;
  return run;
}

void multiply_squares(Emitter& emitter, const Contraction& contraction, std::vector<Square> squares) {
  hold_words(emitter, squares);
  const int64_t products = std::ssize(squares.front().words);
  const int64_t run = contraction.has_limbs() ? limb_run(contraction, products) : 1;
  LimbProducts limbs(emitter);
  for (int64_t k = 0; k < products; k += run) {
    for (const Square& square : squares) {
      if (contraction.has_limbs()) {
        limbs.add(square.totals, std::span(square.words).subspan(k, run));
      } else {
        multiply(emitter, contraction.cores.value().element, square.totals, square.words[k], square.words[k]);
      }
    }
  }
}

}  // namespace tc::schedule::contraction
