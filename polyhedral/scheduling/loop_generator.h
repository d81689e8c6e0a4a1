#pragma once

#include <compare>
#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "polyhedral/scheduling/constraints.h"

struct isl_ast_node;

namespace tc::polyhedral {

/// One loop of a nest. It runs over the tiles of a variable, which are numbered from `origin`.
struct Level {
  Expr variable;
  int64_t step = 1;  ///< The points of a tile.
  Expr origin = dsl::make_integer(0);
  /// If there are any, a tile that `end` cuts short is a statement of its own for each of these, which
  /// ascend. It takes the first that is at least its number of points.
  std::vector<int64_t> partial_widths;
  Expr end = dsl::make_integer(0);

  auto operator<=>(const Level&) const = default;
};

/// Runs a statement on each tile that holds a point which meets the constraints.
struct LoopNest {
  std::vector<Level> levels;  ///< The outermost first.
  std::vector<Expr> hidden;   ///< Variables without a loop. It is enough that some rational values fit.
  /// Quasi-affine in all those variables, which also stay in their ranges. Any other term is a parameter.
  std::vector<Expr> constraints;

  auto operator<=>(const LoopNest&) const = default;
};

/// Takes the nodes of a syntax tree, and writes them as code.
struct LoopWriter {
  struct Loop {
    size_t level = 0;
    Expr first;  ///< A tile's number.
    int64_t stride = 1;
    Expr count;  ///< May be negative.
  };
  struct Tile {
    Expr number;
    int64_t partial_width = 0;  ///< 0 unless it is partial and set apart.
  };
  using Action = std::function<void()>;

  /// `body` takes the number of a tile.
  std::function<void(const Loop&, const std::function<void(const Expr&)>& body)> loop;
  /// `otherwise` may be empty.
  std::function<void(const Expr& condition, const Action& then, const Action& otherwise)> branch;
  std::function<void(const std::vector<Tile>&)> statement;  ///< Gets a tile per level.
};

/// Tiles a nest as a schedule tree, and has isl generate its loops. Nests that differ only in what their
/// parameters stand for share a syntax tree. It stays on the thread that made it.
class LoopGenerator {
 public:
  /// `writer` may use the generator again, for the loops inside a statement.
  void write(LoopNest nest, const LoopWriter& writer);

 private:
  std::map<LoopNest, std::shared_ptr<isl_ast_node>> trees_;
};

}  // namespace tc::polyhedral
