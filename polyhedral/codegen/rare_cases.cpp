#include "polyhedral/codegen/rare_cases.h"

#include <algorithm>
#include <unordered_set>

#include "polyhedral/algebra/rewrite.h"
#include "polyhedral/algebra/simplify.h"
#include "polyhedral/codegen/emitter.h"

namespace tc::polyhedral {
namespace {

constexpr const char* kLikely = "likely";

/// The loads of the usual arms, and what those arms have in common with the rare ones.
std::vector<Expr> needed_either_way(const std::vector<Expr>& usual, const std::vector<Expr>& rare) {
  std::unordered_set<Expr> in_rare;
  dsl::visit(rare, [&](const Expr& node) { in_rare.insert(node); });
  std::vector<Expr> needed;
  dsl::visit(usual, [&](const Expr& node) {
    if (node->kind == Kind::load || (in_rare.contains(node) && node->type != Type::int64))
      needed.push_back(node);
  });
  return needed;
}

}  // namespace

Expr unless_rare(const Expr& condition, const Expr& usual, const Expr& rare) {
  return select(dsl::make_call(kLikely, Type::boolean, {condition}), usual, rare);
}

bool has_rare_case(const Expr& expr) {
  return dsl::is_apply(expr, Op::select) && expr->operands[0]->kind == Kind::call &&
         expr->operands[0]->name == kLikely;
}

/// One branch serves a whole tile: it computes all the selects in full if any needs its rare arm.
std::vector<Expr> Emitter::resolve_rare_cases(std::vector<Expr> values) {
  for (std::vector<Expr> selects; !(selects = innermost(values, has_rare_case)).empty();) {
    std::vector<Expr> conditions;
    std::vector<Expr> usual;
    std::vector<Expr> rare;
    std::vector<Expr> full;
    std::vector<Expr> blank;
    for (const Expr& node : selects) {
      const Expr& condition = node->operands[0]->operands[0];
      for (const Expr& conjunct : conjuncts(condition)) {
        if (std::ranges::count(conditions, conjunct) == 0) conditions.push_back(conjunct);
      }
      usual.push_back(node->operands[1]);
      rare.push_back(node->operands[2]);
      full.push_back(select(condition, usual.back(), rare.back()));
      blank.push_back(identity(Op::add, node->type));
    }
    emit(needed_either_way(usual, rare));
    const std::vector<Expr> results = make_registers(blank);
    when(
        dsl::make_call(kLikely, Type::boolean, {all_of(conditions)}), [&] { assign(results, usual); },
        [&] { assign(results, full); });
    values = replace(values, selects, hold(results));
  }
  return values;
}

}  // namespace tc::polyhedral
