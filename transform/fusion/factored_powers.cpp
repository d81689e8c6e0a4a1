#include "transform/fusion/factored_powers.h"

#include <array>
#include <cmath>
#include <unordered_map>

#include "dsl/algebra/floating.h"
#include "dsl/algebra/linear.h"
#include "dsl/algebra/rewrite.h"
#include "dsl/algebra/simplify.h"
#include "transform/fusion/tables.h"
#include "transform/numerics/rare_cases.h"

namespace tc::transform {
namespace {

/// The rows of a factor's table.
enum Power : int64_t { kRoot, kInverseRoot, kInverse, kPowerCount };

Expr wide_constant(double value) { return real(Type::float64, value); }

/// In `double`, so that a table of `float` is rounded only once.
Expr power_of(const Expr& factor, const Expr& row) {
  const double limit = factor->type == Type::float64 ? 0x1p500 : 0x1p60;
  const Expr wide = cast(Type::float64, factor);
  const Expr size = compute(Op::abs, {wide});
  const Expr is_moderate =
      all_of({at_most(wide_constant(1 / limit), size), at_most(size, wide_constant(limit))});
  const Expr is_safe = compute(Op::logical_or, {is_moderate, compute(Op::equal, {wide, wide_constant(0)})});
  const Expr root = make_apply(Op::sqrt, {wide});
  const Expr base = select(at_most(row, integer(kInverseRoot)), root, wide);
  const Expr power =
      select(at_most(row, integer(kRoot)), root, compute(Op::divide, {wide_constant(1), base}));
  return cast(factor->type, select(is_safe, power, wide_constant(NAN)));
}

class PowerFactorer {
 public:
  PowerFactorer(Context& context, const Stage& stage, Tables& tables, bool is_streamed)
      : context_(context),
        stage_(stage),
        tables_(tables),
        is_streamed_(is_streamed),
        row_(
            dsl::make_variable(std::max(unused_variable_id({stage.value}), unused_variable_id(stage.indices)),
                               {0, kPowerCount - 1})) {}

  Expr operator()(const Expr& expr) {
    if (is_apply(expr, Op::sqrt) || is_apply(expr, Op::rsqrt)) {
      const Expr& product = expr->operands[0];
      if (!has_tables(product)) return nullptr;
      const Power power = expr->op == Op::sqrt ? kRoot : kInverseRoot;
      Expr factored = unless_rare(are_safe(product, power), from_tables(product, power), expr);
      if (power == kRoot) roots_[factored] = expr;
      return factored;
    }
    if (!dsl::is_apply(expr, Op::divide)) return nullptr;
    const Expr& dividend = expr->operands[0];
    const Expr& divisor = expr->operands[1];
    const auto times_power = [&](const Expr& product, Power power) {
      return compute(Op::multiply, {dividend, from_tables(product, power)});
    };
    if (const auto root = roots_.find(divisor); root != roots_.end()) {
      const Expr& product = root->second->operands[0];
      return unless_rare(are_safe(product, kRoot), times_power(product, kInverseRoot),
                         compute(Op::divide, {dividend, root->second}));
    }
    if (!has_tables(divisor)) return nullptr;
    return unless_rare(are_safe(divisor, kInverse), times_power(divisor, kInverse), expr);
  }

 private:
  /// Makes them if `product` is worth it.
  bool has_tables(const Expr& product) {
    if (!dsl::is_apply(product, Op::multiply) || table_indices(stage_, product)) return false;
    const std::array indices{table_indices(stage_, product->operands[0]),
                             table_indices(stage_, product->operands[1])};
    const bool pays =
        is_streamed_ || (product->type == Type::float64 && context_.target.processor == nullptr);
    if (!indices[0] || !indices[1] || !context_.pick_flag(stage_.tensor, "factor_powers", pays)) return false;
    for (size_t side = 0; side < indices.size(); ++side) {
      const Expr& factor = product->operands[side];
      if (reads_.contains(factor)) continue;
      std::vector<Expr> rows = *indices[side];
      rows.insert(rows.begin(), row_);
      reads_[factor] =
          tables_.add(tables_.next_role("powers"), rows, power_of(factor, row_), "the roots of a factor");
    }
    return true;
  }

  [[nodiscard]] Expr entry(const Expr& product, size_t side, Power power) const {
    return substitute(reads_.at(product->operands[side]), {row_}, {integer(power)});
  }

  [[nodiscard]] Expr from_tables(const Expr& product, Power power) const {
    return compute(Op::multiply, {entry(product, 0, power), entry(product, 1, power)});
  }

  [[nodiscard]] Expr are_safe(const Expr& product, Power power) const {
    const auto is_number = [&](size_t side) {
      return compute(Op::logical_not, {make_apply(Op::isnan, {entry(product, side, power)})});
    };
    return all_of({is_number(0), is_number(1)});
  }

  Context& context_;
  const Stage& stage_;
  Tables& tables_;
  bool is_streamed_;
  Expr row_;
  std::unordered_map<Expr, Expr> reads_;  ///< Per factor, of its table at `row_`.
  std::unordered_map<Expr, Expr> roots_;  ///< Per factored root, the root as it was written.
};

}  // namespace

void factor_powers(Context& context, const std::set<TensorId>& streamed) {
  tabulate_large_stages(context, [&](const Stage& stage, Tables& tables) {
    return rewrite(stage.value, PowerFactorer(context, stage, tables, streamed.contains(stage.tensor)));
  });
}

}  // namespace tc::transform
