#include "schedule/gpu/recurrence/kept_keys.h"

#include <algorithm>

#include "dsl/algebra/linear.h"
#include "dsl/algebra/rewrite.h"
#include "dsl/algebra/simplify.h"
#include "dsl/bounds.h"
#include "transform/analysis/traffic.h"
#include "transform/products/product.h"

namespace tc::schedule {

using polyhedral::high_half;

Expr no_key() { return identity(Op::min, Type::uint64); }
Expr no_step() { return identity(Op::add, Type::uint64); }

bool has_short_reductions(const Expr& expr) {
  constexpr int64_t kMostTerms = 64;  // Tiles do better with more.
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

Expr word(const Expr& number) { return cast(Type::uint32, number); }
Expr word(int64_t number) { return word(integer(number)); }

void for_each_mark(Emitter& emitter, const std::vector<Expr>& marks, int64_t count,
                   const std::function<void(const Expr&)>& body) {
  emitter.loop(count, 1, [&](const Expr&) {
    // The first word that has a mark, and the place of its lowest bit.
    Expr own = marks.back();
    Expr start = word(kMarks * (std::ssize(marks) - 1));
    for (int64_t k = std::ssize(marks) - 1; k-- > 0;) {
      const Expr has_mark = compute(Op::not_equal, {marks[k], word(0)});
      own = select(has_mark, marks[k], own);
      start = select(has_mark, word(kMarks * k), start);
    }
    emitter.leave_unless(compute(Op::not_equal, {own, word(0)}));
    const Expr lower = compute(Op::subtract, {own, word(1)});
    const Expr rest = compute(Op::bit_and, {own, lower});
    const Expr zeros = compute(Op::popcount, {compute(Op::bit_xor, {lower, rest})});
    const Expr place =
        emitter.declare(cast(Type::int64, compute(Op::add, {start, word(zeros)})), {0, count - 1});
    std::vector<Expr> next;
    for (int64_t k = 0; k < std::ssize(marks); ++k)
      next.push_back(select(compute(Op::equal, {start, word(kMarks * k)}), rest, marks[k]));
    emitter.assign(marks, next);
    body(place);
  });
}

}  // namespace tc::schedule
