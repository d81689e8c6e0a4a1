#include "schedule/gpu/recurrence/marks.h"

#include "dsl/algebra/linear.h"
#include "dsl/algebra/simplify.h"

namespace tc::schedule {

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
