#include "schedule/gpu/sweeps/find_sweep.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <unordered_map>

#include "dsl/algebra/floating.h"
#include "dsl/algebra/rewrite.h"
#include "dsl/algebra/simplify.h"
#include "schedule/gpu/sweeps/axes.h"
#include "schedule/gpu/sweeps/matrix_products.h"
#include "schedule/gpu/sweeps/normal_form.h"
#include "schedule/gpu/sweeps/quick_functions.h"
#include "transform/analysis/traffic.h"
#include "transform/products/product.h"

namespace tc::schedule::sweeps {
namespace {

constexpr size_t kMostProducts = 4;  ///< In one layer.
constexpr int kMostLeadLayers = 3;

bool has(Kind kind, const Expr& expr) { return !dsl::collect({expr}, kind).empty(); }

/// Each step gives why it failed, or nothing.
class Finder {
 public:
  using Failure = std::optional<Declined>;

  Finder(const Flow& flow, const Stage& stage, const NormalForm& form) : flow_(flow) {
    indices_ = in_memory_order(access_of(flow, stage.tensor, stage.indices), stage.indices);
    std::erase_if(indices_, [](const Expr& index) { return extent_of(index) == 1; });
    sweep_.outputs = {{stage.tensor, stage.indices, form.value, form.is_trusted, stage.value}};
    sweep_.whole = form.value;
  }

  OrDeclined<Sweep> find(int lead_layers) && {
    for (int layer = 0; layer <= lead_layers; ++layer) {
      if (const Failure failure = take_products(layer < lead_layers)) return *failure;
    }
    share_scores();
    if (const Failure failure = find_members()) return *failure;
    take_quick_functions(flow_, sweep_);
    if (const Failure failure = assign_axes(flow_, sweep_, indices_)) return *failure;
    return std::move(sweep_);
  }

 private:
  Output& output() { return sweep_.outputs.front(); }

  [[nodiscard]] Expr with_leads(const Expr& expr) const {
    return replace({expr}, lead_symbols_, leads_).front();
  }

  void change_output(const std::vector<Expr>& nodes, const std::vector<Expr>& values) {
    const std::vector<Expr> changed = replace({output().value, output().is_trusted}, nodes, values);
    output().value = changed[0];
    output().is_trusted = changed[1];
  }

  /// Takes the innermost products. One that an index of the stage reads along a swept column is the same
  /// score.
  Failure take_products(bool are_leads) {
    std::vector<Expr> nodes = dsl::collect({output().value}, Kind::reduce);
    const std::vector<Expr> outer = free_reductions({output().value});
    std::erase_if(nodes, [&](const Expr& node) {
      return has(Kind::reduce, node->operands.back()) || !as_matrix_sum(flow_, with_leads(node));
    });
    if (nodes.empty()) return Declined::unrelated();
    if (nodes.size() > 2 * kMostProducts) return Declined("it has too many products");
    std::stable_partition(nodes.begin(), nodes.end(),
                          [&](const Expr& node) { return std::ranges::count(outer, node) == 0; });
    std::vector<Expr> symbols;
    for (const Expr& node : nodes) {
      const auto is_twin = [&](const Expr& swept) { return is_stored_twin(node, swept); };
      const auto twin =
          std::find_if(nodes.begin(), nodes.begin() + std::ssize(symbols), is_twin) - nodes.begin();
      symbols.push_back(twin < std::ssize(symbols) ? symbols[twin] : add_product(node, are_leads));
    }
    if (sweep_.products.size() - leads_.size() > kMostProducts) return Declined("it has too many products");
    change_output(nodes, symbols);
    if (!are_leads) return std::nullopt;
    leads_ = joined(leads_, replace(nodes, lead_symbols_, leads_));
    lead_symbols_ = joined(lead_symbols_, symbols);
    return std::nullopt;
  }

  bool is_stored_twin(const Expr& node, const Expr& swept) {
    const Variables index = unused_by(swept, used_by(node, indices_));
    const Variables column = unused_by(node, used_by(swept, dsl::collect({swept}, Kind::variable)));
    if (index.size() != 1 || column.size() != 1 || !have_equal_ranges(index, column) ||
        std::ranges::count(indices_, column[0]) > 0 || substitute(swept, column, index) != node)
      return false;
    if (!sweep_.stored_column) sweep_.stored_column = index[0];
    return sweep_.stored_column == index[0];
  }

  Expr add_product(const Expr& node, bool is_lead) {
    const Expr whole = with_leads(node);
    auto [first, second, scale, precision, is_trusted] = as_matrix_sum(flow_, whole).value();
    for (Expr* factor : {&first, &second}) *factor = replace({*factor}, leads_, lead_symbols_).front();
    const Variables depth = bound_variables(node);
    const TileProduct& product =
        sweep_.products.emplace_back(TileProduct{precision.element,
                                                 {first, {}, depth, precision.first_limbs},
                                                 {second, {}, depth, precision.second_limbs},
                                                 sweep_.scores.size()});
    // Products of `half` values are far from the ends of the range.
    if (product.element != Type::half) output().is_trusted = all_of({output().is_trusted, is_trusted});
    const bool may_overflow = product.has_limbs() ||
                              (product.element == Type::bfloat16 && std::abs(as_real(scale).value_or(0)) < 1);
    const Expr unit = real(Type::float32, 1 / (product.left.scale() * product.right.scale()));
    Expr symbol = dsl::make_symbol(fmt::format("score{}", sweep_.scores.size()), Type::float32);
    sweep_.scores.push_back(
        {symbol, compute(Op::multiply, {scale, unit}), may_overflow ? whole : nullptr, is_lead});
    return symbol;
  }

  /// Products that are only added to each other take one accumulator.
  void share_scores() {
    std::unordered_map<Expr, int> users;
    std::vector<Expr> sums;
    dsl::visit({output().value, output().is_trusted}, [&](const Expr& node) {
      for (const Expr& operand : node->operands) ++users[operand];
      if (dsl::is_apply(node, Op::add)) sums.push_back(node);
    });
    const auto bare_score = [&](const Expr& expr) -> std::optional<size_t> {
      const auto score = std::ranges::find(sweep_.scores, expr, &Score::symbol);
      const bool is_bare = score != sweep_.scores.end() && as_real(score->scale) == 1.0 && !score->written &&
                           !score->is_lead && users[expr] == 1;
      return is_bare ? std::optional(score - sweep_.scores.begin()) : std::nullopt;
    };
    for (const Expr& sum : sums) {
      const std::optional<size_t> kept = bare_score(sum->operands[0]);
      const std::optional<size_t> gone = bare_score(sum->operands[1]);
      if (!kept || !gone) continue;
      change_output({sum}, {sum->operands[0]});
      for (TileProduct& product : sweep_.products) {
        if (product.score == *gone) product.score = *kept;
        if (product.score > *gone) --product.score;
      }
      sweep_.scores.erase(sweep_.scores.begin() + static_cast<ptrdiff_t>(*gone));
      return share_scores();
    }
  }

  Failure find_members() {
    const std::vector<Expr> reductions = dsl::collect({output().value, output().is_trusted}, Kind::reduce);
    if (reductions.size() == 1 && is_sum_over_batch(reductions.front())) {
      sweep_.summed = bound_variables(reductions.front());
      change_output(reductions, {add_members(reductions.front())});
      return std::nullopt;
    }
    sweep_.is_swept = !reductions.empty();
    if (reductions.empty()) return std::nullopt;
    sweep_.columns = bound_variables(reductions.front());
    std::vector<Expr> totals;
    for (const Expr& reduction : reductions) {
      if (has(Kind::reduce, reduction->operands.back()))
        return Declined("one of its reductions needs the result of another");
      if (bound_variables(reduction) != sweep_.columns)
        return Declined("its reductions run over different ranges");
      totals.push_back(add_members(reduction));
    }
    change_output(reductions, totals);
    const auto is_by_column = [&](const Member& member) {
      return dsl::uses(member.term, sweep_.stored_column);
    };
    if (sweep_.stored_column && std::ranges::any_of(sweep_.members, is_by_column))
      return Declined("it stores its scores beside a last product");
    std::erase(indices_, sweep_.stored_column);
    return take_mix();
  }

  /// Whether both factors of each product change along all that `reduction` sums over, as in the gradient of
  /// a bias that a batch shares.
  bool is_sum_over_batch(const Expr& reduction) {
    const auto is_batched = [&](const Factor* factor) {
      return unused_by(factor->value, bound_variables(reduction)).empty();
    };
    const Expr rest = replace({output().value}, {reduction}, {own_member(0, reduction->type)}).front();
    return reduction->op == Op::add && reduction->type == Type::float32 && !has_tuples(reduction) &&
           !has(Kind::symbol, rest) && !sweep_.has_leads() &&
           std::ranges::all_of(sweep_.factors(), is_batched);
  }

  /// Gives what stands for `reduction` in the result.
  Expr add_members(const Expr& reduction) {
    Tuple own;
    Tuple merged;
    for (const Member& member : members_of(reduction)) {
      Expr term = with_members(member.term, {}, merged);
      if (dsl::is_apply(term, Op::rounded) && member.op != Op::add) term = term->operands[0];
      const auto known = std::ranges::find_if(
          sweep_.members, [&](const Member& other) { return other.op == member.op && other.term == term; });
      const auto position = static_cast<int>(known - sweep_.members.begin());
      own.push_back(own_member(position, term->type));
      if (known == sweep_.members.end())
        sweep_.members.push_back({member.op, term, with_members(member.repair, own, merged)});
      merged.push_back(merged_member(position, term->type));
    }
    return own[position_in_tuple(reduction->operands.back())];
  }

  /// Moves the member that has indices of its own to the end, and out of the list.
  Failure take_mix() {
    std::vector<Member>& members = sweep_.members;
    Variables mixed = indices_;
    for (const Factor* factor : sweep_.factors()) mixed = unused_by(factor->value, mixed);
    const auto is_mix = [&](const Member& member) { return uses_any(member.term, mixed); };
    const auto found = std::ranges::find_if(members, is_mix);
    if (found == members.end()) return std::nullopt;
    if (sweep_.stored_column || std::ranges::count_if(members, is_mix) > 1)
      return Declined("it has more than one last product");
    std::vector<int> numbers(members.size() - 1);
    std::iota(numbers.begin(), numbers.end(), 0);
    numbers.insert(numbers.begin() + (found - members.begin()), static_cast<int>(numbers.size()));
    sweep_.renumber_members(numbers);
    const Member mix = *found;
    members.erase(found);
    if (mix.op != Op::add || mix.term->type != Type::float32 || !dsl::is_apply(mix.term, Op::multiply))
      return Declined("its last reduction is no product");
    std::vector<Expr> pair = mix.term->operands;
    if (uses_any(pair[0], mixed)) std::swap(pair[0], pair[1]);
    if (uses_any(pair[0], mixed) || depends_on_members(pair[1]) || has(Kind::symbol, pair[1]))
      return Declined("its last reduction is no product of matrices");
    const Precision precision = precision_of(flow_, pair[0], pair[1]);
    sweep_.mixes = {{{precision.element,
                      {pair[0], {}, sweep_.columns, precision.first_limbs, true},
                      {pair[1], mixed, sweep_.columns, precision.second_limbs}},
                     mix.repair}};
    if (precision.has_limbs()) guard_limbs(sweep_.mixes.front().product);
    return std::nullopt;
  }

  /// A member that is NaN shows that a weight was, which no other way of summing would mend.
  void guard_limbs(const TileProduct& mix) {
    const Expr total = own_member(static_cast<int>(sweep_.members.size()), Type::float32);
    const Expr unit = real(total->type, 1 / (mix.left.scale() * mix.right.scale()));
    change_output({total}, {rounded(compute(Op::multiply, {total, unit}))});
    Expr stands = is_finite(total);
    for (int k = 0; k < std::ssize(sweep_.members); ++k) {
      const Member& member = sweep_.members[k];
      const Expr own = own_member(k, member.term->type);
      if (member.op == Op::add && member.term == mix.left.value)
        stands = compute(Op::logical_or, {stands, compute(Op::not_equal, {own, own})});
    }
    output().is_trusted = all_of({output().is_trusted, stands});
  }

  const Flow& flow_;
  Variables indices_;        ///< In the order of the result's memory.
  std::vector<Expr> leads_;  ///< Per lead, its sum as written.
  std::vector<Expr> lead_symbols_;
  Sweep sweep_;
};

}  // namespace

/// Of the ways to see a chain of products, that with the fewest leads repeats least work.
OrDeclined<Sweep> find_sweep(const Flow& flow, const Stage& stage) {
  if (!has_matrix_sum(flow, stage.value)) return Declined::unrelated();
  const NormalForm form = to_normal_form(stage.value);
  OrDeclined<Sweep> plain = Finder(flow, stage, form).find(0);
  for (int layers = 1; !plain && layers <= kMostLeadLayers; ++layers) {
    OrDeclined<Sweep> longer = Finder(flow, stage, form).find(layers);
    if (longer) return longer;
    if (longer.declined().is_unrelated()) break;
  }
  return plain;
}

std::optional<Sweep> find_storing_sweep(const Flow& flow, const Stage& stage) {
  const NormalForm form{stage.value, dsl::make_boolean(true)};
  for (int layers = 0; layers <= kMostLeadLayers; ++layers) {
    OrDeclined<Sweep> sweep = Finder(flow, stage, form).find(layers);
    if (sweep && !sweep->reduces()) return std::move(*sweep);
  }
  return std::nullopt;
}

}  // namespace tc::schedule::sweeps
