#include "dsl/algebra/tails.h"

#include "dsl/algebra/linear.h"
#include "dsl/algebra/simplify.h"

namespace tc::algebra {

Position valid(const Expr& index) { return {index, dsl::make_boolean(true)}; }

Position clamped(const Expr& index, const Extent& extent) {
  const Expr last = integer(extent - 1);
  return {compute(Op::min, {index, last}), at_most(index, last)};
}

}  // namespace tc::algebra
