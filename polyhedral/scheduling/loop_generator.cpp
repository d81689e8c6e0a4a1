#include "polyhedral/scheduling/loop_generator.h"

#include <isl/ast_build.h>
#include <isl/schedule_node.h>

#include <algorithm>
#include <utility>

#include "dsl/algebra/linear.h"
#include "dsl/algebra/rewrite.h"
#include "dsl/algebra/simplify.h"
#include "polyhedral/scheduling/stand_ins.h"
#include "polyhedral/sets/index_space.h"
#include "polyhedral/sets/watchdog.h"
#include "tc/error.h"

namespace tc::polyhedral {
namespace {

constexpr size_t kFirstIterator = 1 << 16;  ///< The ids before it are those of parameters.

std::vector<Expr> variables_of(const LoopNest& nest) {
  std::vector<Expr> variables;
  for (const Level& level : nest.levels) variables.push_back(level.variable);
  variables.insert(variables.end(), nest.hidden.begin(), nest.hidden.end());
  return variables;
}

/// Makes the schedule tree of a nest that is stated in stand-ins:
///
///     domain: the tiles
///       band: the levels before one with partial tiles
///         sequence
///           filter: whole tiles    - mark 0     - band: that level and the rest
///           filter: partial tiles  - mark width - band: the same
class TreeBuilder {
 public:
  TreeBuilder(const LoopNest& nest, const std::vector<Expr>& parameters)
      : nest_(nest), parameters_(parameters) {}

  /// Null if there is no point.
  [[nodiscard]] isl::ast_node generate() const {
    const isl::set points = points_of_levels();
    if (points.is_empty()) return {};
    isl_id_list* iterators = isl_id_list_alloc(isl_context().get(), 0);
    for (size_t k = 0; k < nest_.levels.size(); ++k)
      iterators = isl_id_list_add(iterators, numbered_id(kFirstIterator + k).release());
    isl::ast_build build = isl::ast_build::from_context(set_where({}, {}, parameters_).params());
    build = isl::manage(isl_ast_build_set_iterators(build.release(), iterators));
    return build.node_from(with_partial_tiles_apart(band_of_tiles(points), 0).schedule());
  }

 private:
  static isl::id tile_id() { return isl::id(isl_context(), "tile"); }

  /// The hidden variables go as if they were rational, since isl may take very long over the gaps that whole
  /// ones leave. The constraints without them stay exact.
  [[nodiscard]] isl::set points_of_levels() const {
    std::vector<Expr> exact = nest_.constraints;
    std::erase_if(exact, [&](const Expr& one) { return !used_by(one, nest_.hidden).empty(); });
    const isl::set points = set_where(exact, variables_of({nest_.levels}), parameters_);
    if (nest_.hidden.empty()) return points;
    isl_set* const all = set_where(nest_.constraints, variables_of(nest_), parameters_).release();
    return points.intersect(isl::manage(
        isl_set_remove_divs(isl_set_remove_dims(all, isl_dim_set, static_cast<unsigned>(nest_.levels.size()),
                                                static_cast<unsigned>(nest_.hidden.size())))));
  }

  /// Tiles the band of points. The points of each tile then become one instance of the statement.
  [[nodiscard]] isl::schedule_node band_of_tiles(const isl::set& domain) const {
    const std::vector<Expr> dimensions = variables_of({nest_.levels});
    std::vector<Expr> positions;
    isl::val_list steps(isl_context(), 0);
    for (const Level& level : nest_.levels) {
      positions.push_back(minus(level.variable, level.origin));
      steps = steps.add(isl::val(isl_context(), level.step));
    }
    const isl::multi_union_pw_aff order(map_to(positions, dimensions, parameters_).as_pw_multi_aff());
    isl_options_set_tile_scale_tile_loops(isl_context().get(), 0);
    const isl::schedule_node points = isl::schedule::from_domain(domain)
                                          .root()
                                          .child(0)
                                          .insert_partial_schedule(order)
                                          .as<isl::schedule_node_band>()
                                          .tile(isl::multi_val(order.space(), steps))
                                          .child(0);
    isl::schedule_node expansion =
        isl::manage(isl_schedule_node_group(points.copy(), tile_id().release())).parent();
    auto band =
        isl::manage(isl_schedule_node_cut(expansion.release())).parent().as<isl::schedule_node_band>();
    // Otherwise isl may write a statement once for each piece of its bounds, which the host's compiler pays
    // for.
    for (int k = 0; k < std::ssize(nest_.levels); ++k) band = band.member_set_ast_loop_atomic(k);
    return band;
  }

  /// The whole tiles of level `k`, and those of each partial width.
  [[nodiscard]] isl::union_set_list filters_of(size_t k) const {
    const Level& level = nest_.levels[k];
    const std::vector<Expr> tiles = variables_of({nest_.levels});
    const Expr left = minus(minus(level.end, level.origin), times(tiles[k], level.step));
    const auto with_more_than = [&](int64_t points) {
      return set_where({plus(left, -points - 1)}, tiles, parameters_);
    };
    const auto filter = [](isl::set set) {
      return isl::union_set(isl::manage(isl_set_set_tuple_id(set.release(), tile_id().release())));
    };
    isl::union_set_list filters(filter(with_more_than(level.step - 1)));
    int64_t fewer = 0;
    for (const int64_t width : level.partial_widths) {
      const Expr room = minus(integer(std::min(width, level.step - 1)), left);
      filters = filters.add(filter(with_more_than(fewer).intersect(set_where({room}, tiles, parameters_))));
      fewer = width;
    }
    return filters;
  }

  /// `band` has the levels from `first` on. Gives the node in its place.
  [[nodiscard]] isl::schedule_node with_partial_tiles_apart(isl::schedule_node band, size_t first,
                                                            size_t done = 0) const {
    size_t k = first + done;
    while (k < nest_.levels.size() && nest_.levels[k].partial_widths.empty()) ++k;
    if (k == nest_.levels.size()) return band;
    if (k > first) band = band.as<isl::schedule_node_band>().split(static_cast<int>(k - first)).child(0);
    isl::schedule_node sequence = band.insert_sequence(filters_of(k));
    for (int c = 0; c < static_cast<int>(sequence.n_children()); ++c) {
      sequence = with_partial_tiles_apart(sequence.child(c).child(0), k, 1)
                     .insert_mark(numbered_id(c == 0 ? 0 : nest_.levels[k].partial_widths[c - 1]))
                     .ancestor(2);
    }
    return k > first ? sequence.parent() : sequence;
  }

  const LoopNest& nest_;
  const std::vector<Expr>& parameters_;
};

/// Hands a syntax tree to a writer.
class TreeWalker {
 public:
  TreeWalker(const LoopNest& nest, const std::vector<Expr>& terms, const LoopWriter& writer)
      : nest_(nest), terms_(terms), writer_(writer), iterators_(nest.levels.size()) {}

  void walk(const isl::ast_node& node) {
    if (node.isa<isl::ast_node_for>()) return walk_loop(node.as<isl::ast_node_for>());
    if (node.isa<isl::ast_node_if>()) return walk_branch(node.as<isl::ast_node_if>());
    if (node.isa<isl::ast_node_user>())
      return write_statement(node.as<isl::ast_node_user>().expr().as<isl::ast_expr_op>());
    if (node.isa<isl::ast_node_mark>()) {
      widths_.push_back(static_cast<int64_t>(number_of(node.as<isl::ast_node_mark>().id())));
      walk(node.as<isl::ast_node_mark>().node());
      return widths_.pop_back();
    }
    const isl::ast_node_list children = node.as<isl::ast_node_block>().children();
    for (int k = 0; k < static_cast<int>(children.size()); ++k) walk(children.at(k));
  }

 private:
  /// isl tests the iterator against one bound, by `<` or `<=`.
  void walk_loop(const isl::ast_node_for& loop) {
    const size_t level = number_of(loop.iterator().as<isl::ast_expr_id>().id()) - kFirstIterator;
    const auto test = loop.cond().as<isl::ast_expr_op>();
    const Expr first = value_of(loop.init());
    const Expr last = plus(value_of(test.arg(1)), test.isa<isl::ast_expr_op_lt>() ? -1 : 0);
    const int64_t stride = as_integer(value_of(loop.inc())).value();
    writer_.loop({level, first, stride, plus(floor_divide(minus(last, first), stride), 1)},
                 [&](const Expr& number) {
                   iterators_[level] = number;
                   walk(loop.body());
                 });
  }

  void walk_branch(const isl::ast_node_if& branch) {
    const LoopWriter::Action otherwise = [&] { walk(branch.else_node()); };
    writer_.branch(
        value_of(branch.cond()), [&] { walk(branch.then_node()); },
        branch.has_else_node() ? otherwise : nullptr);
  }

  void write_statement(const isl::ast_expr_op& call) const {
    std::vector<LoopWriter::Tile> tiles;
    auto width = widths_.begin();
    for (const Level& level : nest_.levels)
      tiles.push_back({value_of(call.arg(static_cast<int>(tiles.size()) + 1)),
                       level.partial_widths.empty() ? 0 : *width++});
    writer_.statement(tiles);
  }

  [[nodiscard]] Expr value_of(const isl::ast_expr& expr) const {
    if (expr.isa<isl::ast_expr_int>()) return integer(saturated(expr.as<isl::ast_expr_int>().val()));
    if (expr.isa<isl::ast_expr_id>()) {
      const size_t number = number_of(expr.as<isl::ast_expr_id>().id());
      return number < kFirstIterator ? terms_.at(number) : iterators_.at(number - kFirstIterator);
    }
    const auto operation = expr.as<isl::ast_expr_op>();
    std::vector<Expr> operands(operation.n_arg());
    for (int k = 0; k < std::ssize(operands); ++k) operands[k] = value_of(operation.arg(k));
    switch (isl_ast_expr_op_get_type(expr.get())) {
      case isl_ast_expr_op_and:
      case isl_ast_expr_op_and_then:
        return all_of(operands);
      case isl_ast_expr_op_or:
      case isl_ast_expr_op_or_else:
        return fold(Op::logical_or, operands);
      case isl_ast_expr_op_max:
        return fold(Op::max, operands);
      case isl_ast_expr_op_min:
        return fold(Op::min, operands);
      case isl_ast_expr_op_minus:
        return times(operands[0], -1);
      case isl_ast_expr_op_add:
        return plus(operands[0], operands[1]);
      case isl_ast_expr_op_sub:
        return minus(operands[0], operands[1]);
      case isl_ast_expr_op_mul:
        return compute(Op::multiply, operands);
      case isl_ast_expr_op_div:
      case isl_ast_expr_op_fdiv_q:
      case isl_ast_expr_op_pdiv_q:
        return compute(Op::divide, operands);
      case isl_ast_expr_op_pdiv_r:
      case isl_ast_expr_op_zdiv_r:
        return compute(Op::modulo, operands);  // The second is only compared with 0.
      case isl_ast_expr_op_cond:
      case isl_ast_expr_op_select:
        return select(operands[0], operands[1], operands[2]);
      case isl_ast_expr_op_eq:
        return compute(Op::equal, operands);
      case isl_ast_expr_op_le:
        return at_most(operands[0], operands[1]);
      case isl_ast_expr_op_lt:
        return at_most(plus(operands[0], 1), operands[1]);
      case isl_ast_expr_op_ge:
        return at_most(operands[1], operands[0]);
      case isl_ast_expr_op_gt:
        return at_most(plus(operands[1], 1), operands[0]);
      default:
        throw InternalError("a loop's bound from isl is not arithmetic");
    }
  }

  const LoopNest& nest_;
  const std::vector<Expr>& terms_;  ///< What the parameters stand for.
  const LoopWriter& writer_;
  std::vector<Expr> iterators_;  ///< Per level.
  std::vector<int64_t> widths_;  ///< From the marks that are open.
};

}  // namespace

void LoopGenerator::write(LoopNest nest, const LoopWriter& writer) {
  if (nest.levels.empty()) return writer.statement({});
  const std::vector<Expr> variables = variables_of(nest);
  for (const Expr& variable : variables)
    std::ranges::copy(constraints_of(variable, whole_span(variable)), std::back_inserter(nest.constraints));
  std::erase_if(nest.constraints, [](const Expr& constraint) { return constraint->bounds.min >= 0; });

  StandIns stand_ins;
  const auto restate = [&](Expr& expr) { expr = stand_ins.restate(expr, variables); };
  std::ranges::for_each(nest.constraints, restate);
  const std::vector<Expr> dimensions = StandIns::dimensions_for(variables);
  auto dimension = dimensions.begin();
  for (Level& level : nest.levels) {
    level.variable = *dimension++;
    restate(level.origin);
    restate(level.end);
  }
  nest.hidden = {dimension, dimensions.end()};
  if (!trees_.contains(nest)) {
    trees_[nest] = ask_isl([&] {
      return std::shared_ptr<isl_ast_node>(TreeBuilder(nest, stand_ins.parameters()).generate().release(),
                                           isl_ast_node_free);
    });
  }
  if (isl_ast_node* const tree = trees_.at(nest).get())
    TreeWalker(nest, stand_ins.terms(), writer).walk(isl::manage_copy(tree));
}

}  // namespace tc::polyhedral
