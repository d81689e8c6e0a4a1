#pragma once

#include <array>
#include <compare>
#include <map>
#include <optional>
#include <vector>

#include "polyhedral/ir.h"

namespace tc::polyhedral {

/// An index of a statement, `grain` values of which belong to one iteration of a loop. A pooling's input has
/// twice the grain of its output.
struct GrainedIndex {
  Expr variable;
  int64_t grain = 1;
};

/// A parallel loop, with its index in each statement under it, by the statement's number.
using SharedLoop = std::map<size_t, GrainedIndex>;
/// Parallel loops around the same statements. They can be permuted and tiled at will.
using Band = std::vector<SharedLoop>;

/// Two accesses to one tensor. Points at which they name the same element are linked.
struct AccessPair {
  std::array<size_t, 2> statements{};
  std::array<std::vector<Expr>, 2> subscripts;
  bool is_dependence = true;  ///< The first writes it. Two reads only suggest which indices go together.
};

/// A subscript that follows an index: it is `index * times / per`, plus one of the `offsets`.
struct Pace {
  int64_t times = 1;
  int64_t per = 1;
  Interval offsets{0, 0};
};

/// For such as `i`, `i / 4`, or `2 * i + r - 1` with a short `r`.
[[nodiscard]] std::optional<Pace> pace_of(const Expr& subscript, const Expr& index);

/// Puts dependences to isl's scheduler, and keeps the answers for problems that come again.
///
/// The scheduler's time grows steeply with its problem, so it is given little. A loop is parallel if all
/// linked points share an iteration, and that depends only on the affine hull of a dependence, not on any
/// bound. And statements that are fused already count as one, whose points are the iterations of their band.
class Scheduler {
 public:
  /// Those of the `indices` of one statement along which no link runs.
  [[nodiscard]] std::vector<Expr> parallel_indices(const std::vector<Expr>& indices,
                                                   const std::vector<AccessPair>& links);

  /// The parallel loops that the statements of all `bands` can share, each along one index of every
  /// statement. A dependence runs from the write of a whole tensor, whose subscripts are indices. Suggestions
  /// count only between two bands that have no dependence, and the earlier ones win.
  ///
  /// The offsets of a `Pace` count for nothing here. Where they reach into other iterations, a loop is
  /// parallel only if each of its tiles computes those elements again.
  [[nodiscard]] Band fuse(const std::vector<Band>& bands, const std::vector<AccessPair>& links);

  /// Between the points of two statements at which the `values` agree. All are stand-ins (stand_ins.h).
  struct Edge {
    std::array<size_t, 2> statements{};
    std::array<std::vector<Expr>, 2> values;

    auto operator<=>(const Edge&) const = default;
  };
  struct Problem {
    std::vector<std::vector<Expr>> dimensions;  ///< Per statement.
    std::vector<Expr> parameters;
    std::vector<Edge> edges;

    auto operator<=>(const Problem&) const = default;
  };
  /// A member of a schedule's band is, for one statement, a dimension times a factor.
  struct Term {
    size_t dimension = 0;
    int64_t factor = 1;
  };
  using Member = std::vector<Term>;  ///< Per statement.

 private:
  const std::vector<Member>& solve(Problem problem);

  std::map<Problem, std::vector<Member>> answers_;
};

}  // namespace tc::polyhedral
