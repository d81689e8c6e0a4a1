#pragma once

#include <functional>
#include <utility>
#include <vector>

#include "kernel/blocked_sums.h"
#include "kernel/emitter.h"
#include "polyhedral/scheduling/loop_generator.h"
#include "schedule/cpu/shares.h"

namespace tc::schedule::cpu {

/// The loops of a nest's share. It states their points and tiles to isl, and hands the syntax tree that comes
/// back to the emitter. The statements of that tree are register tiles, which the caller writes.
class TileLoops {
 public:
  using Action = std::function<void()>;

  /// Where the loops that are open stand.
  struct Place {
    std::vector<Expr> variables;  ///< Those with one value.
    std::vector<Expr> values;
    std::vector<Position> rows{valid(nullptr)};
    std::vector<Position> vectors{valid(nullptr)};
    std::vector<std::pair<Expr, Span>> spans;  ///< Of the variables of the rows and the vectors.
  };

  TileLoops(const Nest& nest, const Share& share, Emitter& emitter, polyhedral::LoopGenerator& generator);

  [[nodiscard]] const Place& place() const { return place_; }
  /// The task's, in terms of the emitter's block.
  [[nodiscard]] Span span_of(const Expr& variable) const;

  /// The outermost first. Any one of the variables along the vectors stands for them all.
  void over_indices(const std::vector<Expr>& indices, const Action& body);
  /// Over the terms of the reduction at which `condition` may hold somewhere in the register tile. `body`
  /// gets those of its conjuncts that the loops make certain. Long loops add `totals` in two levels.
  void over_terms(const Expr& condition, std::vector<kernel::BlockedSums::Total> totals,
                  const std::function<void(const std::vector<Expr>&)>& body);

 private:
  using Level = polyhedral::Level;
  using Tile = polyhedral::LoopWriter::Tile;

  /// A conjunct of a reduction's condition, and the same for isl.
  struct Bound {
    Expr conjunct;
    Expr constraint;
  };

  [[nodiscard]] bool is_along(const Expr& variable) const;
  [[nodiscard]] Level level_of(const Expr& variable) const;
  [[nodiscard]] Level level_of_lanes(const Span& span) const;
  [[nodiscard]] std::vector<Expr> constraints_of(const Level& level) const;
  [[nodiscard]] bool is_exact_for_lanes(const Bound& bound) const;
  [[nodiscard]] size_t count_together(const std::vector<Expr>& variables,
                                      const std::vector<Bound>& bounds) const;
  void over_terms(std::vector<Expr> variables, std::vector<Bound> bounds, std::vector<Expr> certain,
                  const std::function<void(const std::vector<Expr>&)>& body);

  void write(polyhedral::LoopNest loops, const Action& body);
  void write_loop(const Level& level, const polyhedral::LoopWriter::Loop& loop,
                  const std::function<void(const Expr&)>& body);
  void enter_rows(const Level& level, const Tile& tile);
  void enter_vectors(const Level& level, const Tile& tile);

  const Nest& nest_;
  const RegisterTile& tile_;
  const Share& share_;
  Emitter& emitter_;
  polyhedral::LoopGenerator& generator_;
  Expr lane_;                ///< Runs over all the variables along the vectors. Null without vectors.
  std::vector<Expr> terms_;  ///< The variables of the reduction's loops.
  std::vector<kernel::BlockedSums::Total> totals_;
  Place place_;
};

}  // namespace tc::schedule::cpu
