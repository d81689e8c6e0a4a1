#include "polyhedral/gradient/transpose.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "dsl/algebra/floating.h"
#include "dsl/algebra/linear.h"
#include "dsl/algebra/rewrite.h"
#include "dsl/algebra/simplify.h"
#include "dsl/ends.h"
#include "dsl/statement.h"
#include "polyhedral/dataflow/flow.h"
#include "polyhedral/dataflow/preimage.h"
#include "polyhedral/gradient/gaps.h"

namespace tc::polyhedral {
namespace {

/// The conditions under which the reads in `value` are in range.
std::vector<Expr> range_conditions(const Writer& writer, const Expr& value) {
  std::vector<Expr> conditions;
  for (const Expr& read : dsl::collect({value}, Kind::read))
    conditions.push_back(in_range(read->operands, writer.shape_of(read->id)));
  return conjuncts(all_of(conditions));
}

/// Turns conditions that only keep one factor of a product in range into that factor's padding.
void pad_factors(const Writer& writer, dsl::Adjoint& terms) {
  const Factors factors = factors_of(terms.value);
  if (!std::ranges::all_of(factors.divisors, is_number)) return;
  std::vector<Expr> stray;
  for (const Expr& factor : factors.numerators) {
    const Expr& bare = rounding_of(factor) ? factor->operands[0]->operands[0] : factor;
    if (bare->kind != Kind::read && !is_number(bare)) return;
    if (!range_conditions(writer, factor).empty()) stray.push_back(factor);
  }
  if (stray.size() != 1) return;
  const std::vector<Expr> inside = range_conditions(writer, stray.front());
  const auto is_given = [&](const Expr& condition) {
    return std::ranges::count(terms.conditions, condition) > 0;
  };
  if (!std::ranges::all_of(inside, is_given)) return;
  for (const Expr& condition : inside) std::erase(terms.conditions, condition);
  terms.value = replace({terms.value}, stray, {dsl::Adjoint{inside, stray.front()}.or_zero()}).front();
}

/// Whether fewer indices than subscripts move `read`, so that it meets only a few of the elements.
bool is_diagonal(const Expr& read) {
  const auto moves = [](const Expr& subscript) { return !subscript->variables.empty(); };
  return dsl::has_affine_subscripts(read) &&
         std::ssize(read->variables) < std::ranges::count_if(read->operands, moves);
}

/// Whether a subscript in `value` divides a sum of several indices, as the inverse of `X(i % 3, i % 5)` does.
bool is_tangled(const Expr& value) {
  const auto divides_several = [](const Expr& node) {
    return node->variables.size() > 1 && (divisor_of(node, Op::divide) || divisor_of(node, Op::modulo));
  };
  return std::ranges::any_of(dsl::collect({value}, Kind::read), [&](const Expr& read) {
    return std::ranges::any_of(dsl::collect(read->operands, Kind::apply), divides_several);
  });
}

/// The terms of subscript `d` of `read` that walk a window beside a resampled place, as `k` in `i*N/7 + k`.
/// Without them, the subscript can be inverted for any `N`.
Expr taps_of(const Expr& read, size_t d) {
  const auto is_resampled = [](const Sum::Term& term) {
    return is_apply(term.atom, Op::divide) && dsl::scales_by_size(term.atom->operands[0]);
  };
  Sum taps{as_sum(read->operands[d]).terms};
  if (std::ranges::none_of(taps.terms, is_resampled)) return integer(0);
  std::erase_if(taps.terms, [&](const Sum::Term& term) {
    if (term.atom->kind != Kind::variable) return true;
    std::vector<Expr> rest = read->operands;
    rest[d] = minus(rest[d], times(term.atom, term.coefficient));
    return std::ranges::any_of(rest, [&](const Expr& subscript) { return dsl::uses(subscript, term.atom); });
  });
  return from_sum(taps);
}

TensorId scatter_to_elements(Writer& writer, std::string name, const std::vector<Expr>& points,
                             const Expr& read, const dsl::Adjoint& adjoint) {
  const TensorId tensor = writer.add_tensor(std::move(name), read->type, writer.shape_of(read->id));
  // A point without a gradient is sent out of range, where an unchecked target drops it.
  std::vector<Expr> subscripts = read->operands;
  Expr& from_data = *std::ranges::find_if_not(subscripts, dsl::is_affine);
  from_data = select(all_of(adjoint.conditions), from_data, integer(-1));
  writer.write({.indices = points,
                .target = dsl::make_read(tensor, read->type, subscripts, adjoint.conditions.empty()),
                .reduction = Op::add,
                .value = adjoint.value});
  return tensor;
}

}  // namespace

dsl::Adjoint simplified(const dsl::Adjoint& adjoint) {
  std::vector<Expr> conditions = adjoint.conditions;
  std::ranges::transform(conditions, conditions.begin(), simplify);
  return {conjuncts(all_of(conditions)), simplify(adjoint.value)};
}

std::optional<PendingSum> gather_at_element(const Writer& writer, const std::vector<Expr>& points,
                                            const Expr& read, const dsl::Adjoint& adjoint) {
  Extents shape = writer.shape_of(read->id);
  const std::vector<Expr> element = element_variables(shape);
  dsl::Region region{.condition = dsl::make_boolean(true), .subscripts = read->operands};
  std::vector<size_t> from_data;
  std::vector<Expr> shifts(shape.size(), integer(0));  // From an element to where its window's last tap is.
  for (size_t d = 0; d < shape.size(); ++d) {
    if (dsl::is_affine(region.subscripts[d])) {
      const Expr taps = taps_of(read, d);
      if (taps->variables.empty()) continue;
      shifts[d] = minus(integer(ends_of(taps).max), taps);
      region.subscripts[d] = plus(region.subscripts[d], shifts[d]);
      shape[d] += ends_of(taps).size() - 1;
      continue;
    }
    from_data.push_back(d);
    region.subscripts[d] = integer(0);
    shape[d] = 1;
  }
  const Expr affine_part = dsl::with_operands(read, region.subscripts);
  region.indices = used_by(affine_part, points);
  Preimage preimage = invert(region, shape);

  PendingSum sum{preimage.variables};
  std::vector<Expr> indices = region.indices;
  std::vector<Expr> values = preimage.indices;
  for (const Expr& index : unused_by(affine_part, points)) {
    if (extent_of(index) == 1) continue;
    const auto id = static_cast<int>(shape.size() + sum.summed.size());
    sum.summed.push_back(dsl::make_variable(id, {0, extent_of(index) - 1}));
    indices.push_back(index);
    values.push_back(plus(sum.summed.back(), range_of(index).min));
  }
  if (!from_data.empty() && !sum.summed.empty()) return std::nullopt;

  for (size_t d = 0; d < shape.size(); ++d) {
    if (shifts[d]->variables.empty()) continue;
    const std::vector<Expr> last{element_variables(shape)[d]};
    const std::vector<Expr> place{plus(simplify(element[d]), substitute(shifts[d], indices, values))};
    values = substitute(values, last, place);
    for (Expr* test : {&preimage.is_covered, &preimage.is_point}) *test = substitute(*test, last, place);
  }
  sum.terms = {substitute(adjoint.conditions, indices, values), substitute(adjoint.value, indices, values)};
  sum.terms.conditions.push_back(preimage.is_covered);
  for (const size_t d : from_data)
    sum.terms.conditions.push_back(
        compute(Op::equal, {element[d], substitute(read->operands[d], indices, values)}));
  sum.reach = reach_of(sum.terms.conditions);
  if (!used_by(sum.reach, sum.summed).empty()) sum.reach = dsl::make_boolean(false);
  sum.terms.conditions.push_back(preimage.is_point);
  sum.terms = simplified(sum.terms);
  return sum;
}

Part transpose(Writer& writer, std::string name, const std::vector<Expr>& points, const Expr& read,
               const dsl::Adjoint& adjoint) {
  // Each element off a diagonal would take the whole sum too.
  if (const std::vector<Expr> summed = unused_by(read, points);
      is_diagonal(read) && count_of(summed).typical() > 1) {
    const std::vector<Expr> along = used_by(read, points);
    const dsl::Adjoint total = add_up(writer, name + "_part", along, {summed, adjoint});
    Part part = transpose(writer, std::move(name), along, read, total);
    if (total.conditions != adjoint.conditions) part.reach = dsl::make_boolean(false);
    return part;
  }
  const std::optional<PendingSum> sum = gather_at_element(writer, points, read, adjoint);
  if (!sum) {
    return {{{}, writer.read(scatter_to_elements(writer, std::move(name), points, read, adjoint))},
            dsl::make_boolean(false)};
  }
  const std::vector<Expr> element = element_variables(writer.shape_of(read->id));
  dsl::Adjoint total = add_up(writer, name, element, *sum);
  // Put into further subscripts, it would be too hard to invert for a higher derivative.
  if (is_tangled(total.value) && !is_tangled(adjoint.value))
    total.value = writer.tabulate(std::move(name), element, simplify(total.or_zero()));
  return {total, sum->reach};
}

dsl::Adjoint add_up(Writer& writer, std::string name, const std::vector<Expr>& indices,
                    const PendingSum& sum) {
  if (count_of(sum.summed) == 1) return sum.terms;
  dsl::Adjoint total;
  dsl::Adjoint terms = sum.terms;
  // One that may keep a read in range stays inside as well, or the sum would hold unspecified values.
  const std::vector<Expr> straying = used_by(all_of(range_conditions(writer, terms.value)), indices);
  for (const Expr& condition : sum.terms.conditions) {
    if (!used_by(condition, sum.summed).empty()) continue;
    total.conditions.push_back(condition);
    if (used_by(condition, straying).empty()) std::erase(terms.conditions, condition);
  }
  pad_factors(writer, terms);
  total.value = writer.tabulate(std::move(name), indices, simplify(terms.or_zero()), sum.summed);
  return total;
}

}  // namespace tc::polyhedral
