#include "polyhedral/products/factoring.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "polyhedral/algebra/rewrite.h"
#include "polyhedral/cost/traffic.h"

namespace tc::polyhedral::products {
namespace {

/// The search takes 3 to this power steps.
constexpr size_t kMostFactors = 10;

/// A bit per factor, or per variable.
using Set = uint64_t;

/// Finds the best order for each set of factors from those of its subsets.
class Search {
 public:
  Search(const Context& context, const Product& product, std::vector<Expr> factors)
      : context_(context),
        product_(product),
        variables_(joined(in_read_order(context.flow, factors, product.reduced), product.indices)),
        all_((Set{1} << factors.size()) - 1),
        nodes_(all_ + 1),
        result_{std::move(factors)} {
    for (Set set = 1; set <= all_; ++set) {
      const Expr& factor = result_.factors[std::countr_zero(set)];
      nodes_[set].used = nodes_[set & (set - 1)].used;
      for (size_t v = 0; v < variables_.size(); ++v)
        nodes_[set].used |= dsl::uses(factor, variables_[v]) ? Set{1} << v : 0;
    }
    for (Set set = 1; set <= all_; ++set) solve(set);
  }

  std::optional<Factoring> finish() && {
    const Node& root = nodes_[all_];
    if (root.used != (Set{1} << variables_.size()) - 1 || !std::isfinite(root.us) ||
        root.points >= product_.point_count() * (std::popcount(all_) - 1))
      return std::nullopt;
    add_steps(all_);
    result_.steps.back().kept = product_.indices;
    result_.estimate_us = root.us;
    return std::move(result_);
  }

 private:
  struct Node {
    Set used = 0;  ///< The variables of its factors.
    Set kept = 0;
    Set half = 0;  ///< One of the two subsets that it is best made from.
    double us = HUGE_VAL;
    double points = 0;
  };
  struct Operand {
    size_t position;
    Variables dimensions;
  };

  [[nodiscard]] Variables members(Set set) const {
    Variables found;
    for (; set != 0; set &= set - 1) found.push_back(variables_[std::countr_zero(set)]);
    return found;
  }

  [[nodiscard]] double points(Set set) const {
    double count = 1;
    for (; set != 0; set &= set - 1)
      count *= static_cast<double>(variables_[std::countr_zero(set)]->bounds.size());
    return count;
  }

  /// Of equal steps, the one that sums along the outer dimension wins: it keeps rows whole.
  [[nodiscard]] double step_us(Set left, Set right, Set kept) const {
    constexpr double kTieBreak = 1e-4;
    const double bytes = (points(left) + points(right) + points(kept)) * dsl::size_in_bytes(product_.type());
    return (generated_us(points(left | right), product_.type()) + bytes / kBytesPerMicrosecond) *
           (1 + kTieBreak * std::countr_zero((left | right) & ~kept));
  }

  void solve(Set set) {
    Node& node = nodes_[set];
    const Set indices = ~Set{0} << product_.reduced.size();
    node.kept = node.used & (indices | nodes_[all_ ^ set].used);
    if (std::has_single_bit(set) && node.kept == node.used) {
      node.us = 0;
      return;
    }
    const double bytes = points(node.kept) * dsl::size_in_bytes(product_.type());
    if (set != all_ && 2 * bytes > static_cast<double>(context_.target.scratch_bytes)) return;
    if (std::has_single_bit(set))
      node = {node.used, node.kept, 0, step_us(node.used, 0, node.kept), points(node.used)};
    for (Set half = (set - 1) & set; half > (set ^ half); half = (half - 1) & set) {
      const Node& left = nodes_[half];
      const Node& right = nodes_[set ^ half];
      const double us = left.us + right.us + step_us(left.kept, right.kept, node.kept);
      if (us < node.us)
        node = {node.used, node.kept, half, us, left.points + right.points + points(left.kept | right.kept)};
    }
  }

  Operand add_steps(Set set) {
    const Node& node = nodes_[set];
    if (node.half != 0) {
      Operand first = add_steps(node.half);
      return add_step({std::move(first), add_steps(set ^ node.half)}, node.kept);
    }
    const size_t position = std::countr_zero(set);
    Operand factor{position, in_read_order(context_.flow, {result_.factors[position]}, members(node.used))};
    return node.kept == node.used ? factor : add_step({factor}, node.kept);
  }

  /// The result is laid out as the larger operand, with the new dimensions in the place of a summed one.
  Operand add_step(std::vector<Operand> operands, Set kept_set) {
    std::ranges::stable_sort(operands, std::greater{},
                             [](const Operand& operand) { return points_of(operand.dimensions); });
    const Variables kept = members(kept_set);
    const auto is_kept = [&](const Expr& variable) { return std::ranges::count(kept, variable) > 0; };
    Variables all = operands.front().dimensions;
    for (const Expr& variable : operands.back().dimensions) {
      if (std::ranges::count(all, variable) == 0)
        all.insert(std::ranges::find_if_not(all, is_kept), variable);
    }
    Factoring::Step& step = result_.steps.emplace_back();
    for (const Operand& operand : operands) step.operands.push_back(operand.position);
    for (const Expr& variable : all) (is_kept(variable) ? step.kept : step.summed).push_back(variable);
    return {result_.factors.size() + result_.steps.size() - 1, step.kept};
  }

  const Context& context_;
  const Product& product_;
  Variables variables_;  ///< The reduced ones first.
  Set all_;
  std::vector<Node> nodes_;
  Factoring result_;
};

}  // namespace

std::optional<Factoring> find_factoring(const Context& context, const Product& product) {
  std::vector<Expr> factors = merge_factors(product.factors);
  const bool fits_sets = product.indices.size() + product.reduced.size() < std::numeric_limits<Set>::digits;
  if (factors.size() < 2 || factors.size() > kMostFactors || !fits_sets) return std::nullopt;
  return Search(context, product, std::move(factors)).finish();
}

}  // namespace tc::polyhedral::products
