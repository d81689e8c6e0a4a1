#include "polyhedral/gradient/gaps.h"

#include <algorithm>

#include "dsl/algebra/floating.h"
#include "dsl/algebra/simplify.h"
#include "dsl/algebra/uniform.h"
#include "dsl/guard.h"
#include "dsl/statement.h"
#include "polyhedral/sets/index_space.h"
#include "polyhedral/sets/questions.h"
#include "polyhedral/sets/watchdog.h"

namespace tc::polyhedral {

Expr reach_of(const std::vector<Expr>& conditions) {
  const Expr all = simplify(all_of(conditions));
  // isl would pin a size that scales an index.
  const bool is_affine =
      dsl::collect({all}, Kind::read).empty() && !dsl::guard_of(all).is_opaque && !dsl::scales_by_size(all);
  return is_affine ? all : dsl::make_boolean(false);
}

Expr either_reach(const Expr& first, const Expr& second) {
  constexpr size_t kMostOperations = 100;  // Keeps isl quick.
  const Expr both = compute(Op::logical_or, {first, second});
  return dsl::collect({both}, Kind::apply).size() <= kMostOperations ? both : first;
}

bool is_reached(const std::vector<Expr>& indices, const Expr& reach) {
  const Expr affine = reach_of({reach});
  if (is_true(affine) || is_false(affine)) return is_true(affine);
  return ask_isl([&] {
    const IndexSpace space(indices);
    return is_surely_empty(space.box().subtract(space.to_set(affine)));
  });
}

bool is_number(const Expr& factor) { return factor->kind == Kind::constant || moderate_magnitudes(factor); }

Expr zero_in_gaps(const Expr& value, const Expr& gradient) {
  Factors factors = factors_of(value);
  std::erase(factors.numerators, gradient);
  if (std::ranges::all_of(factors.numerators, is_number) && std::ranges::all_of(factors.divisors, is_number))
    return value;
  return make_apply(Op::unless_gap, {cast(value->type, gradient), value});
}

}  // namespace tc::polyhedral
