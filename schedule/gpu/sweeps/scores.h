#pragma once

#include "schedule/gpu/sweeps/points.h"

namespace tc::schedule::sweeps {

/// The registers of a group's scores, which hold bare sums until they are scaled.
class Scores {
 public:
  /// Binds their symbols.
  Scores(const TileWalk& walk, Points& points);

  [[nodiscard]] const RegisterTile& operator[](size_t score) const { return tiles_[score]; }
  void scale(size_t score, const Span& span) const;
  /// After that, if the score has a guard, works out as written what is not finite.
  void guard(size_t score, const Span& span) const;
  /// The same only where `is_usual` fails, and then does `more`.
  void guard(size_t score, const Span& span, const Expr& is_usual, const std::function<void()>& more) const;
  /// Whether no score of this step needs its guard.
  [[nodiscard]] Expr are_usual() const;

  /// A swept score with a positive constant scale stays without it, since a maximum and an exponential can
  /// take that in for free. Its *unit* is that scale, or a register that holds it unless the guard has
  /// applied it.
  [[nodiscard]] const std::vector<Expr>& units() const { return units_; }
  /// `terms` with each such symbol times its unit.
  [[nodiscard]] std::vector<Expr> with_units(const std::vector<Expr>& terms) const;

 private:
  void compute_again(size_t score, const Span& span, const Expr& scale) const;

  const Sweep& sweep_;
  Emitter& emitter_;
  const Points& points_;
  std::vector<RegisterTile> tiles_;
  std::vector<Expr> units_;  ///< Per score. Null where it has none.
};

}  // namespace tc::schedule::sweeps
