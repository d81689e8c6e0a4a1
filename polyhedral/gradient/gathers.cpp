#include "polyhedral/gradient/gathers.h"

#include <algorithm>
#include <cstddef>
#include <vector>

#include "dsl/algebra/floating.h"
#include "dsl/algebra/rewrite.h"
#include "dsl/algebra/simplify.h"
#include "dsl/statement.h"
#include "polyhedral/gradient/transpose.h"

namespace tc::polyhedral {

bool Gathers::is_sparse(const std::vector<Expr>& points, const Expr& read) const {
  // An estimate of how many terms of a dense product take as long as one that is scattered.
  constexpr double kLeastElementsPerPoint = 64;
  const Version* const version = versions_.find(read->id);
  if (version == nullptr || !dsl::is_floating(read->type) || dsl::has_affine_subscripts(read) ||
      !version->is_plain() || version->is_ragged || !version->looped.empty() ||
      version->statement.reduction.value_or(Op::add) != Op::add || count_of(version->statement.indices) == 0)
    return false;
  const auto position = static_cast<size_t>(version - versions_.all().data());
  const auto holds_it = [&](const Cycle& cycle) { return cycle.first <= position && position < cycle.end; };
  // Where each row has one such element, its gradient is a test of the column, which the schedule can use.
  return kLeastElementsPerPoint * points_of(points) <= points_of(version->written) &&
         std::ranges::none_of(versions_.cycles(), holds_it) &&
         !gather_at_element(writer_, points, read, {{}, real(read->type, 1)});
}

Gathered Gathers::terms_of(const std::vector<Expr>& points, const Expr& read) const {
  const Version& version = *versions_.find(read->id);
  const dsl::Statement& statement = version.statement;
  Gathered terms;
  std::vector<Expr> indices = version.written;
  std::vector<Expr> values = read->operands;
  int id = unused_variable_id(points);
  for (const Expr& index : statement.indices) {
    if (std::ranges::count(version.written, index) > 0) continue;
    indices.push_back(index);
    values.push_back(simplify(terms.summed.emplace_back(dsl::make_variable(id++, range_of(index)))));
  }
  terms.condition = all_of({in_range(read->operands, writer_.shape_of(read->id)),
                            substitute(statement.condition, indices, values)});
  terms.value = substitute(statement.value, indices, values);
  return terms;
}

Expr Gathers::recomputed(const std::vector<Expr>& points, const Expr& expr) {
  const auto is_wanted = [&](const Expr& node) {
    return node->kind == Kind::read && is_sparse(points, node);
  };
  if (std::ranges::none_of(dsl::collect({expr}, Kind::read), is_wanted)) return expr;
  return replace(expr, [&](const Expr& read) -> Expr {
    if (!is_wanted(read)) return nullptr;
    if (tables_.contains(read)) return tables_.at(read);
    const Gathered terms = terms_of(points, read);
    std::vector<Expr> all = points;
    all.insert(all.end(), terms.summed.begin(), terms.summed.end());
    const Expr term = recomputed(all, select(terms.condition, terms.value, real(read->type, 0)));
    return tables_[read] = simplify(
               writer_.tabulate(writer_.info_of(read->id).name, used_by(read, points), term, terms.summed));
  });
}

}  // namespace tc::polyhedral
