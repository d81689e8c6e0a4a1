#include "kernel/tiles/ring.h"

#include <tuple>

#include "dsl/algebra/linear.h"
#include "dsl/algebra/simplify.h"

namespace tc::kernel {
namespace {

void arrive_once_per_warp(Emitter& emitter, const ir::Address& barrier) {
  emitter.when(in_range(floor_modulo(emitter.thread(), kWarp), 1),
               [&] { emitter.call(Primitive::end_phase, {barrier}); });
}

}  // namespace

Ring::Ring(Emitter& emitter, int64_t slots)
    : emitter_(emitter), slots_(slots), barriers_(emitter.make_shared(Type::uint64, 2 * slots)) {}

void Ring::set_up(int64_t fillers, int64_t using_warps) const {
  for (int64_t k = 0; k < 2 * slots_; ++k) {
    emitter_.call(Primitive::start_phases,
                  {emitter_.address(barriers_, integer(k)), integer(k < slots_ ? fillers : using_warps)});
  }
}

Ring::Cursor::Cursor(const Ring& ring)
    : ring_(ring),
      emitter_(ring.emitter_),
      turn_(emitter_.make_registers({identity(Op::add, Type::int32)}).front()) {}

Expr Ring::Cursor::turn() const {
  return emitter_.declare(cast(Type::int64, turn_), {0, 2 * ring_.slots_ - 1});
}

Expr Ring::Cursor::advance() const {
  Expr current = turn();
  const Expr is_last = at_most(integer(2 * ring_.slots_ - 1), current);
  emitter_.assign({turn_}, {cast(Type::int32, select(is_last, integer(0), plus(current, 1)))});
  return current;
}

Ring::Cursor::Claim Ring::Cursor::claim() const {
  const Expr current = advance();
  const Expr slot = emitter_.declare(floor_modulo(current, ring_.slots_));
  // A new barrier counts as having ended an odd round, so the first round waits for nothing.
  emitter_.call(Primitive::await_phase, {emitter_.address(ring_.barriers_, plus(slot, ring_.slots_)),
                                         minus(integer(1), floor_divide(current, ring_.slots_))});
  return {slot, emitter_.address(ring_.barriers_, slot)};
}

void Ring::Cursor::when_next_is(const Expr& own, const std::function<void()>& fill) const {
  emitter_.when(compute(Op::equal, {floor_modulo(turn(), ring_.slots_), own}), fill,
                [&] { std::ignore = advance(); });
}

Expr Ring::Cursor::take() const {
  const Expr current = advance();
  Expr slot = emitter_.declare(floor_modulo(current, ring_.slots_));
  emitter_.call(Primitive::await_phase,
                {emitter_.address(ring_.barriers_, slot), floor_divide(current, ring_.slots_)});
  return slot;
}

void Ring::Cursor::take_again() const {
  const Expr last = floor_modulo(plus(turn(), 2 * ring_.slots_ - 1), 2 * ring_.slots_);
  emitter_.call(Primitive::await_phase, {emitter_.address(ring_.barriers_, floor_modulo(last, ring_.slots_)),
                                         floor_divide(last, ring_.slots_)});
}

Expr Ring::Cursor::last_slot(int64_t earlier) const {
  return floor_modulo(plus(turn(), 2 * ring_.slots_ - 1 - earlier), ring_.slots_);
}

void Ring::Cursor::mark_filled() const {
  arrive_once_per_warp(emitter_, emitter_.address(ring_.barriers_, last_slot(0)));
}

void Ring::Cursor::release(int64_t earlier) const {
  arrive_once_per_warp(emitter_, emitter_.address(ring_.barriers_, plus(last_slot(earlier), ring_.slots_)));
}

Turns::Turns(Emitter& emitter, int64_t groups)
    : emitter_(emitter), groups_(groups), barriers_(emitter.make_shared(Type::uint64, groups)) {}

void Turns::set_up(int64_t warps_per_group) const {
  for (int64_t k = 0; k < groups_; ++k)
    emitter_.call(Primitive::start_phases,
                  {emitter_.address(barriers_, integer(k)), integer(warps_per_group)});
}

/// The first group starts with the odd round that a new barrier counts as having ended.
Expr Turns::join(const Expr& group) const {
  return emitter_.make_registers({cast(Type::int32, in_range(group, 1))}).front();
}

void Turns::await(const Expr& group, const Expr& count) const {
  emitter_.call(Primitive::await_phase, {emitter_.address(barriers_, group), count});
  emitter_.assign({count}, {compute(Op::subtract, {cast(Type::int32, integer(1)), count})});
}

void Turns::pass_on(const Expr& group) const {
  arrive_once_per_warp(emitter_, emitter_.address(barriers_, floor_modulo(plus(group, 1), groups_)));
}

}  // namespace tc::kernel
