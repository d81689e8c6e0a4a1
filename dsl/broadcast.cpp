#include "dsl/broadcast.h"

#include <fmt/core.h>

#include <span>

#include "dsl/diagnostics.h"

namespace tc::dsl {
namespace {

using syntax::Term;

struct Dimensions {
  size_t first = 0;
  size_t count = 0;
};

/// Those for which the `...` of `access` stands. Too many subscripts are refused elsewhere.
Dimensions left_by(const Term& access, size_t rank) {
  const std::vector<Term>& subscripts = access.operands;
  return {static_cast<size_t>(find_ellipsis(subscripts) - subscripts.data()),
          nearest_rank(subscripts, rank) + 1 - subscripts.size()};
}

Expr where_equal(const Expr& left, const Expr& right, const Expr& chosen, const Expr& otherwise) {
  return make_apply(Op::select, {make_apply(Op::equal, {left, right}), chosen, otherwise});
}

/// The first of `extents` that is not 1, in a balanced tree.
Expr common_extent(std::span<const typed::Constant> extents) {
  if (extents.size() == 1) return extents.front().value;
  const Expr first = common_extent(extents.first(extents.size() / 2));
  return where_equal(first, make_integer(1), common_extent(extents.subspan(extents.size() / 2)), first);
}

}  // namespace

Broadcast::Broadcast(const syntax::Statement& statement, Scope& scope) {
  const Term& target = statement.targets.front();
  is_target_open_ = !scope.has_shape(target.name);
  const std::string_view unmeasured = is_target_open_ ? std::string_view(target.name) : "";
  for (const Term& subscript : target.operands) add_reads(subscript, unmeasured, scope);
  add_reads(statement.value, unmeasured, scope);
  for (const syntax::Clause& clause : statement.clauses) {
    for (const Term& term : clause.terms) add_reads(term, unmeasured, scope);
  }
  const bool has_ellipsis = find_ellipsis(target.operands) != nullptr;
  target_ = scope.assign(target, target.operands.size() + (has_ellipsis ? indices_.size() - 1 : 0));
  if (has_ellipsis && !is_target_open_) add_access(target, target_, scope.tensor(target_).rank);
  for (typed::Index& index : indices_) index.upper = common_extent(index.broadcast);
}

void Broadcast::add_reads(const Term& term, std::string_view unmeasured, Scope& scope) {
  for (const Term& operand : term.operands) add_reads(operand, unmeasured, scope);
  if (term.form != syntax::Form::application || find_ellipsis(term.operands) == nullptr) return;
  if (!scope.holds(term.name) || term.name == unmeasured) return;
  const TensorId tensor = scope.use(term);
  add_access(term, tensor, scope.tensor(tensor).rank);
}

void Broadcast::add_access(const Term& access, TensorId tensor, size_t rank) {
  const auto [first, count] = left_by(access, rank);
  const typed::Index fresh{{"...", find_ellipsis(access.operands)->span}, make_integer(0)};
  if (count > indices_.size()) indices_.insert(indices_.begin(), count - indices_.size(), fresh);
  for (size_t k = 0; k < count; ++k) {
    indices_[indices_.size() - count + k].broadcast.push_back({make_extent(tensor, first + k), access.span});
  }
  if (count > 0) measured_.push_back(tensor);
}

std::vector<Expr> Broadcast::subscripts_of(const Term& access, TensorId tensor, size_t rank) const {
  const auto [first, count] = left_by(access, rank);
  if (count > indices_.size()) {
    fail(access.span, fmt::format("nothing gives {} its extents here", quote(access.span)),
         "give one subscript for each dimension");
  }
  std::vector<Expr> subscripts;
  for (size_t k = 0; k < count; ++k) {
    const size_t id = indices_.size() - count + k;
    const Expr index = make_variable(static_cast<int>(id), {});
    subscripts.push_back(
        tensor == target_ && is_target_open_
            ? index
            : where_equal(make_extent(tensor, first + k), indices_[id].upper, index, make_integer(0)));
  }
  return subscripts;
}

}  // namespace tc::dsl
