#include "schedule/gpu/sweeps/masks.h"

#include <algorithm>
#include <cmath>

#include "dsl/algebra/floating.h"
#include "dsl/algebra/linear.h"
#include "dsl/algebra/rewrite.h"
#include "kernel/tiles/cores.h"
#include "polyhedral/sets/tile_domain.h"
#include "schedule/gpu/sweeps/conditions.h"

namespace tc::schedule::sweeps {
namespace {

using dsl::is_apply;

// Above the ids of stages' variables and of matrices' axes, and below those of an emitter's.
constexpr int kRow = 1 << 23;
constexpr int kColumn = kRow + 1;
constexpr int kFirstParameter = kRow + 2;
/// isl may take exponential time in the number of these.
constexpr int64_t kMostComparisons = 8;
constexpr int64_t kMostDivisions = 4;

Expr negation(const Expr& condition) { return compute(Op::logical_not, {condition}); }
Expr either(const Expr& first, const Expr& second) { return compute(Op::logical_or, {first, second}); }

/// A condition under which `term` counts as `value`, which is 0 or infinite. A factor that is 0 makes a
/// product 0, and likewise an infinite term makes a sum infinite, whatever the other operand is.
Expr makes(const Expr& term, double value) {
  const auto operand = [&](size_t k, double wanted) { return makes(term->operands[k], wanted); };
  if (term->kind != Kind::apply) return dsl::make_boolean(as_real(term) == value);
  if (term->op == Op::select) {
    const Expr& condition = term->operands[0];
    return either(all_of({condition, operand(1, value)}), all_of({negation(condition), operand(2, value)}));
  }
  if (term->op == Op::cast && term->operands[0]->type == Type::boolean && value == 0)
    return negation(term->operands[0]);
  if (term->op == Op::cast) return operand(0, value);
  if (const Expr rest = without_scale(term).rest; rest != term) return makes(rest, value);
  if (value == 0) {
    if (term->op == Op::multiply) return either(operand(0, 0), operand(1, 0));
    if (is_quotient(term) || term->op == Op::negate) return operand(0, 0);
    if (term->op == Op::rough_inverse) return operand(0, HUGE_VAL);
    if (term->op == Op::exp || term->op == Op::exp2 || term->op == Op::approximate_exp2 ||
        term->op == Op::sigmoid)
      return operand(0, -HUGE_VAL);
  } else {
    if (term->op == Op::add) return either(operand(0, value), operand(1, value));
    if (term->op == Op::subtract) return either(operand(0, value), operand(1, -value));
    if (term->op == Op::negate || (term->op == Op::multiply && as_real(term->operands[1]).value_or(0) < 0))
      return operand(0, -value);
    if (term->op == Op::approximate_exp2 && value > 0) return operand(0, value);
  }
  return dsl::make_boolean(false);
}

Expr void_condition(const Sweep& sweep, const std::vector<Expr>& terms) {
  std::vector<Expr> conditions;
  for (size_t k = 0; k < terms.size(); ++k) {
    const Op op = k < sweep.members.size() ? sweep.members[k].op : Op::add;
    const std::optional<double> nothing = as_real(identity(op, terms[k]->type));
    conditions.push_back(nothing && op != Op::multiply ? makes(terms[k], *nothing)
                                                       : dsl::make_boolean(false));
  }
  return all_of(conditions);
}

bool is_division(const Expr& node) { return divisor_of(node, Op::divide) || divisor_of(node, Op::modulo); }

/// `abs` as isl takes it.
Expr with_selects(const Expr& node) {
  if (!is_apply(node, Op::abs) || node->type != Type::int64) return nullptr;
  const Expr& operand = node->operands[0];
  return select(at_most(integer(0), operand), operand, times(operand, -1));
}

bool is_simple(const Expr& condition) {
  const std::vector<Expr> nodes = dsl::collect({condition}, Kind::apply);
  return std::ranges::count_if(nodes, is_comparison) <= kMostComparisons &&
         std::ranges::count_if(nodes, is_division) <= kMostDivisions;
}

}  // namespace

bool is_surely_zero(const Expr& term) { return is_true(makes(term, 0)); }

Mask::Mask(const Sweep& sweep, Use use)
    : sweep_(sweep),
      use_(use),
      row_(dsl::make_variable(kRow, {0, count_of(sweep.rows).most() - 1})),
      column_(dsl::make_variable(kColumn, {0, count_of(sweep.columns).most() - 1})) {
  if (!sweep.is_swept || sweep.stored_column) return;
  const Expr is_void = void_condition(sweep, sweep.terms());
  whole_ = negation(is_void);
  const Expr live = negation(affine_part(is_void, false));
  if (!is_true(live) && !is_false(live) && is_simple(live)) live_ = live;
  const Extent rows = count_of(sweep.rows);
  has_row_ = at_most(plus(row_, 1), rows.varies() ? parameter_for(rows.value()) : rows.value());
  if (skips() || use == Use::with_tables) find_usual_values();
}

void Mask::find_usual_values() {
  const std::vector<Expr> terms = sweep_.terms();
  std::ignore = replace(terms, [&](const Expr& node) -> Expr {
    if (node->type != Type::boolean || !uses_any(node, sweep_.columns)) return nullptr;
    const Expr affine = skips() ? with_parameters(node) : nullptr;
    if (!affine && !(use_ == Use::with_tables && separated(sweep_, node))) return nullptr;
    for (const bool usual : {true, false}) {
      // A gradient may have the opposite comparison too.
      const std::vector<Expr> unusual =
          replace(terms, {node, negation(node)}, {dsl::make_boolean(!usual), dsl::make_boolean(usual)});
      if (!is_true(void_condition(sweep_, unusual))) continue;
      conditions_.push_back(node);
      usual_.push_back(dsl::make_boolean(usual));
      Expr& full = affine ? full_ : tabled_full_;
      const Expr& own = affine ? affine : node;
      full = all_of({full, usual ? own : negation(own)});
      return node;
    }
    return nullptr;
  });
}

Expr Mask::parameter_for(const Expr& value) {
  const size_t known = std::ranges::find(parameter_values_, value) - parameter_values_.begin();
  if (known == parameters_.size()) {
    parameter_values_.push_back(value);
    parameters_.push_back(
        dsl::make_variable(kFirstParameter + static_cast<int>(known), IndexRange::of(value->bounds)));
  }
  return parameters_[known];
}

Expr Mask::with_parameters(const Expr& condition) {
  const auto is_fixed = [&](const Expr& node) { return used_by(node, {row_, column_}).empty(); };
  // A bound that is far beyond all indices compares with them as any other that far.
  const Rule clamp_bounds = [&](const Expr& node) -> Expr {
    if (!is_comparison(node) || is_bounded(node->operands[0]) == is_bounded(node->operands[1]))
      return nullptr;
    std::vector<Expr> sides = node->operands;
    const size_t far = is_bounded(sides[0]) ? 1 : 0;
    const Interval near = sides[1 - far]->bounds;
    if (!is_fixed(sides[far])) return nullptr;
    sides[far] =
        compute(Op::max, {compute(Op::min, {sides[far], integer(near.max + 1)}), integer(near.min - 1)});
    return rebuild(node, sides);
  };
  Expr placed = walked_to(walked_to({condition}, sweep_.rows, row_), sweep_.columns, column_).front();
  if (use_ == Use::estimate)
    placed = rewrite(
        placed, [](const Expr& node) { return node->kind == Kind::size ? integer(node->typical) : nullptr; });
  bool is_affine = true;
  const Expr result =
      replace(rewrite(rewrite(widened(placed), with_selects), clamp_bounds), [&](const Expr& node) -> Expr {
        const bool is_index = node->type == Type::int64 && is_bounded(node);
        if (node->kind == Kind::constant || is_connective(node) || is_comparison(node) || node == row_ ||
            node == column_ || (is_index && node->kind == Kind::linear))
          return nullptr;
        if (is_index && is_fixed(node) && is_early(node)) return parameter_for(node);
        if (is_index && (is_division(node) || is_apply(node, Op::select))) return nullptr;
        is_affine = false;
        return node;
      });
  return is_affine ? result : nullptr;
}

/// `condition` with `otherwise` in place of what is not quasi-affine, so that it implies or follows from the
/// whole.
Expr Mask::affine_part(const Expr& condition, bool otherwise) {
  if (!is_connective(condition)) {
    const Expr affine = with_parameters(condition);
    gains_by_tables_ =
        gains_by_tables_ || (!affine && uses_any(condition, sweep_.columns) && separated(sweep_, condition));
    return affine ? affine : dsl::make_boolean(otherwise);
  }
  std::vector<Expr> operands;
  for (const Expr& operand : condition->operands)
    operands.push_back(affine_part(operand, otherwise != (condition->op == Op::logical_not)));
  return rebuild(condition, operands);
}

bool Mask::depends_on_data() const { return !dsl::collect(parameter_values_, Kind::read).empty(); }

/// What the terms read for such a column is 0, which might make them NaN.
bool Mask::covers_tail() const {
  const Expr& column = sweep_.columns.front();
  const auto is_by_column = [&](const Expr& read) { return dsl::uses(read, column); };
  if (sweep_.columns.size() > 1 || !extent_of(column).varies() ||
      std::ranges::any_of(dsl::collect(sweep_.terms(), Kind::read), is_by_column))
    return false;
  const Expr beyond = dsl::make_variable(kColumn, {1, kMostProductColumns});
  return is_false(substitute(whole_, {column}, {plus(beyond, range_of(column).max)}));
}

/// The samples lie on a lattice, so that no two have one distance from a diagonal.
double Mask::density() const {
  constexpr int64_t kSamples = 89;
  constexpr int64_t kSlope = 34;
  if (!skips()) return 1;
  const int64_t rows = count_of(sweep_.rows).typical();
  const int64_t columns = count_of(sweep_.columns).typical();
  double live = 0;
  for (int64_t k = 0; k < kSamples; ++k) {
    const Expr row = integer((2 * k + 1) * rows / (2 * kSamples));
    const Expr column = integer((2 * (k * kSlope % kSamples) + 1) * columns / (2 * kSamples));
    live += is_false(substitute(live_, {row_, column_}, {row, column})) ? 0 : 1;
  }
  return live / kSamples;
}

bool Mask::is_seldom_live() const {
  return gains_by_tables_ && is_false(replace(whole_, [](const Expr& node) {
           return is_apply(node, Op::likely) ? dsl::make_boolean(true) : nullptr;
         }));
}

Mask::Steps Mask::steps_of(const Expr& row_tile, int64_t rows, const Expr& step, int64_t columns) const {
  if (!skips()) return {integer(0), integer(step->bounds.max), live_};
  const TileRange range =
      tiles_meeting(all_of({live_, has_row_}), {row_, row_tile, rows}, {column_, step, columns});
  const std::vector<Expr> all =
      substitute({range.first, range.last, range.is_live}, parameters_, parameter_values_);
  return {all[0], all[1], all[2]};
}

Expr Mask::is_full(const Expr& row_tile, int64_t rows, const Expr& step, int64_t columns) const {
  if (is_true(full_)) return full_;
  return substitute(holds_in_whole_tile(full_, {row_, row_tile, rows}, {column_, step, columns}), parameters_,
                    parameter_values_);
}

std::vector<Expr> Mask::in_full_tile(const std::vector<Expr>& terms) const {
  return replace(terms, conditions_, usual_);
}

}  // namespace tc::schedule::sweeps
