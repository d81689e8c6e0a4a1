#include "schedule/gpu/recurrence/kept_keys.h"

#include "dsl/algebra/linear.h"
#include "dsl/algebra/rewrite.h"
#include "dsl/algebra/simplify.h"
#include "polyhedral/orders/keys.h"
#include "transform/products/product.h"

namespace tc::schedule {

using polyhedral::high_half;

Expr no_key() { return identity(Op::min, Type::uint64); }
Expr no_step() { return identity(Op::add, Type::uint64); }

KeptKeys::KeptKeys(Emitter& emitter, const Selection& selection, const Expr& number)
    : emitter_(emitter),
      selection_(selection),
      row_(emitter.clamp(emitter.declare(number), count_of(selection.rows))),
      kept_(emitter.make_registers(std::vector(selection.count, no_key()))) {}

std::vector<Expr> KeptKeys::for_row(std::vector<Expr> formulas, const std::vector<Expr>& moving) const {
  formulas = flattened(formulas, selection_.rows, row_.index);
  std::vector<Expr> fixed = dsl::collect(formulas, Kind::read);
  std::erase_if(fixed, [&](const Expr& read) { return !used_by(read, moving).empty(); });
  if (dsl::collect(formulas, Kind::reduce).empty()) emitter_.prepare(fixed);
  return formulas;
}

void KeptKeys::insert(const Expr& key) const {
  // Most keys fail by their high half, so the device's compiler can move the low half into the branch.
  emitter_.when(compute(Op::less_equal, {high_half(key), high_half(largest())}), [&] {
    std::vector<Expr> differences = {compute(Op::not_equal, {key, no_step()})};
    for (const Expr& old : kept_) differences.push_back(compute(Op::not_equal, {key, old}));
    const Expr fresh = select(all_of(differences), key, no_key());
    std::vector<Expr> next;
    for (size_t k = 0; k < kept_.size(); ++k)
      next.push_back(compute(Op::min, {kept_[k], k == 0 ? fresh : compute(Op::max, {kept_[k - 1], fresh})}));
    emitter_.assign(kept_, next);
  });
}

std::vector<Store> KeptKeys::stores(TensorId target, const Expr& piece, int64_t pieces,
                                    const Expr& guard) const {
  const std::vector<Expr> place = unflatten(row_.index, extents_of(selection_.rows));
  std::vector<Store> all;
  for (int64_t k = 0; k < selection_.count; ++k) {
    const Expr last = plus(times(piece, selection_.count), k);
    const Expr has_place = pieces > 1 ? dsl::make_boolean(true) : in_range(integer(k), selection_.ranks);
    all.push_back({target, emitter_.offset_of(target, joined(place, std::vector{last})), kept_[k],
                   all_of({guard, row_.is_valid, has_place})});
  }
  return all;
}

}  // namespace tc::schedule
