#include "schedule/gpu/recurrence/tickets.h"

#include "dsl/algebra/linear.h"
#include "dsl/algebra/simplify.h"
#include "transform/products/product.h"

namespace tc::schedule {
namespace {

/// A number that undefined memory is unlikely to hold.
constexpr int64_t kFirstTicket = -0x7E5A0000;

}  // namespace

TensorId add_counters(Context& context, TensorId parent, const Extent& count, Parts& parts) {
  const Extents shape{count + 1};
  const TensorId counters = context.derive_temporary(parent, "counters", Type::int32, shape);
  const std::vector<Expr> position = element_variables(shape);
  const Expr first = select(in_range(position[0], count), integer(0), integer(kFirstTicket));
  parts = joined(std::move(parts), map_stage(context, {counters, position, cast(Type::int32, first)}));
  return counters;
}

Ticket draw_ticket(Emitter& emitter, const Flow& flow, TensorId counters, const Extent& blocks) {
  emitter.will_write(counters);
  const ArrayId drawn = emitter.make_shared(Type::int32, 1);
  emitter.when(at_most(emitter.thread(), integer(0)), [&] {
    const ir::Address next = emitter.address(counters, integer(flow.tensors[counters].shape.front() - 1));
    emitter.store({{drawn, integer(0), emitter.call(Type::int32, Primitive::fetch_add, {next, integer(1)})}});
  });
  emitter.barrier();
  const Expr number =
      emitter.hold({plus(cast(Type::int64, emitter.load(drawn, integer(0))), -kFirstTicket)}).front();
  return {emitter.declare(floor_modulo(number, blocks)), in_range(number, blocks)};
}

}  // namespace tc::schedule
