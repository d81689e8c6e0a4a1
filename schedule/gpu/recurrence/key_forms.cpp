#include "schedule/gpu/recurrence/key_forms.h"

#include <algorithm>

#include "dsl/algebra/ragged.h"
#include "dsl/algebra/rewrite.h"
#include "dsl/algebra/simplify.h"
#include "transform/analysis/traffic.h"

namespace tc::schedule {

using polyhedral::high_half;

bool has_short_reductions(const Expr& expr) {
  constexpr int64_t kMostTerms = 64;  // Tiles do better with more.
  if (has_ragged_reduction(expr)) return false;
  return std::ranges::all_of(dsl::collect({expr}, Kind::reduce), [](const Expr& one) {
    return point_count(one) <= kMostTerms && one->operands.back()->kind != Kind::tuple &&
           dsl::collect({one}, Kind::reduce).size() == 1;
  });
}

Expr written_out(const Expr& key) {
  return rewrite(key, [](const Expr& node) {
    const bool is_fixed = node->kind == Kind::reduce && !count_of(bound_variables(node)).varies();
    return is_fixed && has_short_reductions(node) ? unroll(node) : nullptr;
  });
}

Expr Screen::bar_of(const Expr& key) const {
  return direction ? simplify(polyhedral::value_of_key(high_half(key), value->type, *direction))
                   : high_half(key);
}

Expr Screen::rejects(const Expr& own, const Expr& bar) const {
  return direction == polyhedral::Direction::descending ? compute(Op::less, {own, bar})
                                                        : compute(Op::less, {bar, own});
}

Screen screen_of(const Expr& key) {
  using enum polyhedral::Direction;
  const bool has_halves = is_apply(key, Op::bit_or) && is_apply(key->operands[1], Op::cast) &&
                          key->operands[1]->operands[0]->type == Type::uint32;
  for (const Expr& node : dsl::collect({key}, Kind::apply)) {
    if (!has_halves || node->op != Op::isnan || node->operands[0]->type != Type::float32) continue;
    for (const polyhedral::Direction direction : {ascending, descending}) {
      const Expr high = polyhedral::key_of(node->operands[0], direction);
      if (key == simplify(polyhedral::joined_halves(high, key->operands[1]->operands[0])))
        return {node->operands[0], direction};
    }
  }
  return {high_half(key), std::nullopt};
}

}  // namespace tc::schedule
