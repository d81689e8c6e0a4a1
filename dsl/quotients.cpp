#include "dsl/quotients.h"

#include <fmt/core.h>

#include <algorithm>

#include "dsl/diagnostics.h"
#include "dsl/guard.h"
#include "dsl/op_table.h"
#include "dsl/rewriter.h"
#include "dsl/statement.h"

namespace tc::dsl {
namespace {

bool is_integer(const Expr& expr) { return is_whole(expr->type) && expr->type != Type::boolean; }

/// Whether a rounding in an operand of `node` shows in its value.
bool passes_on_rounding(const Expr& node) {
  return applies(node, trait::kOperator) && !applies(node, trait::kOnBits) && is_integer(node) &&
         node->op != Op::modulo;
}

}  // namespace

void QuotientTracker::add_chain(const syntax::Term& chain, const Expr& result) {
  if (std::ranges::count(chain.operators, syntax::Operator::over) == 0) return;
  // A chain is evaluated from the left, so its earlier results lie along the first operands.
  size_t left = chain.operators.size();
  for (Expr node = result; left > 0 && applies(node, trait::kOperator); node = node->operands.front()) {
    if (node->op != Op::cast) --left;
    if (node->op != Op::divide || node->type != Type::int64 || quotients_.contains(node)) continue;
    if (!collect({node}, Kind::read).empty()) continue;
    const Span span{chain.span.source, chain.operands.front().span.begin, chain.operands[left + 1].span.end};
    quotients_[node] = {{node->operands[0], node->operands[1], make_boolean(true), span}};
  }
}

void QuotientTracker::add_read(const Expr& read, const std::vector<typed::Quotient>& quotients) {
  if (!quotients.empty()) quotients_[read] = quotients;
}

void QuotientTracker::add_cast(const Expr& integer) {
  std::vector<Expr> keys;
  if (!quotients_.empty()) find_keys(integer, meant_, keys);
}

void QuotientTracker::find_keys(const Expr& integer, std::unordered_set<Expr>& seen,
                                std::vector<Expr>& keys) const {
  if (!is_integer(integer) || meant_.contains(integer) || !seen.insert(integer).second) return;
  if (quotients_.contains(integer)) keys.push_back(integer);
  if (!passes_on_rounding(integer)) return;
  for (const Expr& operand : integer->operands) find_keys(operand, seen, keys);
}

std::vector<typed::Quotient> QuotientTracker::within(const Expr& integer) const {
  std::unordered_set<Expr> seen;
  std::vector<Expr> keys;
  if (!quotients_.empty()) find_keys(integer, seen, keys);
  std::vector<typed::Quotient> found;
  for (const Expr& key : keys) {
    for (const typed::Quotient& quotient : quotients_.at(key)) {
      const auto is_same = [&](const typed::Quotient& other) {
        return other.dividend == quotient.dividend && other.divisor == quotient.divisor;
      };
      if (std::ranges::none_of(found, is_same)) found.push_back(quotient);
    }
  }
  return found;
}

std::vector<typed::Quotient> QuotientTracker::floating_in(const std::vector<Expr>& roots) const {
  if (quotients_.empty()) return {};
  std::vector<typed::Quotient> found;
  const std::unordered_map<Expr, Expr> paths = evaluation_paths(roots, make_boolean(true));
  Rewriter folded(fold);
  visit(roots, [&](const Expr& node) {
    if (!is_apply(node, Op::cast) || !is_floating(node->type)) return;
    std::unordered_set<Expr> seen;
    std::vector<Expr> keys;
    find_keys(node->operands.front(), seen, keys);
    for (const Expr& key : keys) {
      for (typed::Quotient quotient : quotients_.at(key)) {
        const Expr remainder = folded(make_apply(Op::modulo, {quotient.dividend, quotient.divisor}));
        if (remainder == make_integer(0)) continue;
        if (remainder->kind == Kind::constant) refuse_quotient(quotient);
        quotient.condition = make_both(quotient.condition, make_both(paths.at(node), paths.at(key)));
        found.push_back(std::move(quotient));
      }
    }
  });
  return found;
}

void refuse_quotient(const typed::Quotient& quotient) {
  const std::string text = quote(quotient.span);
  fail(quotient.span,
       fmt::format("{} divides integers, so it is rounded down before it becomes floating", text),
       fmt::format(
           "for the true quotient make one side floating, as in `1.0 / N` or `float(i) / N`; where the "
           "rounding is meant, write `float({})`",
           std::string_view(text).substr(1, text.size() - 2)));
}

}  // namespace tc::dsl
