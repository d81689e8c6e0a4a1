#include "schedule/gpu/recurrence/look_back.h"

#include "dsl/algebra/linear.h"
#include "dsl/algebra/simplify.h"

namespace tc::schedule {

LookBack add_look_back(Context& context, TensorId parent, const StepAlgebra& algebra, const Extents& shape,
                       Parts& parts) {
  return {add_counters(context, parent, shape[0] * shape[1], parts),
          add_summaries(context, parent, "sums", algebra, shape),
          add_summaries(context, parent, "exits", algebra, shape)};
}

ChunkEnds look_back(Emitter& emitter, const StepAlgebra& algebra, const LookBack& posts, const Expr& lane,
                    const Expr& chunk, const Expr& may_wait, const Summary& own) {
  const int64_t group = emitter.threads();
  const Expr& thread = emitter.thread();
  const Expr seat = floor_modulo(chunk, group);
  const Expr first = emitter.declare(times(floor_divide(chunk, group), group));
  const auto place_of = [&](const Expr& one) {
    return emitter.offset_of(posts.summaries.front(), {lane, one});
  };
  const auto post = [&](const std::vector<TensorId>& tensors, const Summary& summary) {
    std::vector<Store> stores;
    for (const Expr& member : members_of(summary))
      stores.push_back({tensors[stores.size()], place_of(chunk), member});
    emitter.store(std::move(stores));
    emitter.call(Primitive::arrive, {emitter.address(posts.counters, place_of(chunk))});
  };
  const auto posted = [&](const std::vector<TensorId>& tensors, const Expr& one, const Expr& is_there) {
    std::vector<Expr> members;
    for (const TensorId tensor : tensors) members.push_back(emitter.load(tensor, place_of(one), is_there));
    return choose(is_there, with_members(own, members), algebra.neutral());
  };
  for (const std::vector<TensorId>& tensors : {posts.summaries, posts.exits}) {
    for (const TensorId tensor : tensors) emitter.will_write(tensor);
  }

  // The thread in the chunk's own seat has no summary to wait for, and waits for the last group's exit.
  const Expr is_earlier = compute(Op::less, {thread, seat});
  const Expr is_own = compute(Op::equal, {thread, seat});
  const Expr has_carry = at_most(integer(1), first);
  emitter.when(is_own, [&] { post(posts.summaries, own); });
  emitter.when(all_of({may_wait, compute(Op::logical_or, {is_earlier, all_of({is_own, has_carry})})}), [&] {
    const Expr awaited = plus(first, select(is_earlier, thread, integer(-1)));
    emitter.call(Primitive::await_count, {emitter.address(posts.counters, place_of(awaited)),
                                          select(is_earlier, integer(1), integer(2))});
  });
  emitter.barrier();
  const Summary carry = posted(posts.exits, plus(first, -1), has_carry);
  const Summary member = choose(is_own, own, posted(posts.summaries, plus(first, thread), is_earlier));
  const TeamScan scan = scan_across(emitter, {group, 1}, algebra, hold(emitter, carry), member, integer(0));

  std::vector<Store> stores;
  const auto shared = [&](Summary summary) {
    for (auto& [name, value] : summary) {
      stores.push_back({emitter.make_shared(value->type, 1), integer(0), value, is_own});
      value = emitter.load(stores.back().array, integer(0));
    }
    return summary;
  };
  const ChunkEnds ends{shared(scan.before), shared(scan.after)};
  emitter.store(std::move(stores));
  emitter.when(all_of({is_own, at_most(integer(group - 1), seat)}), [&] { post(posts.exits, scan.after); });
  emitter.barrier();
  return {hold(emitter, ends.entry), hold(emitter, ends.exit)};
}

}  // namespace tc::schedule
