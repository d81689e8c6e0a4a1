#include "schedule/gpu/direct/map_check.h"

#include <utility>

#include "dsl/algebra/linear.h"
#include "dsl/algebra/rewrite.h"
#include "dsl/algebra/simplify.h"
#include "kernel/emitter.h"

namespace tc::schedule {

Parts map_check(Context& context, const Stage& stage) {
  constexpr int64_t kThreads = 256;
  constexpr int64_t kMostBlocks = int64_t{1} << 20;
  const Check& check = std::get<Check>(stage.form);
  const Extent count = count_of(stage.indices);
  const int64_t run = count.typical() >= kMostBlocks ? 4 : 1;
  const Extent blocks = lesser(kMostBlocks, ceil_quotient(count, kThreads * run));
  const int site = static_cast<int>(context.fault_messages.size());
  context.fault_messages.push_back(check.message);
  Emitter emitter(context.flow, blocks, kThreads);
  emitter.loop(ceil_quotient(count, kMostBlocks * kThreads * run), 1, [&](const Expr& round) {
    const Expr position = dot({round, emitter.block(), emitter.thread()}, {blocks * kThreads, kThreads, 1});
    std::vector<Expr> points;
    for (int64_t k = 0; k < run; ++k) {
      const std::vector<Expr> indices = unflatten(plus(times(position, run), k), extents_of(stage.indices));
      points.push_back(all_of({in_range(plus(times(position, run), k), count),
                               substitute(check.condition, stage.indices, indices)}));
      points.push_back(substitute(stage.value, stage.indices, indices));
    }
    points = emitter.hold(points);
    for (int64_t k = 0; k < run; ++k)
      emitter.when(points[2 * k], [&] { emitter.report(site, points[2 * k + 1], check.extent); });
  });
  Part part = std::move(emitter).finish();
  part.description = "a check of subscripts";
  return {std::move(part)};
}

}  // namespace tc::schedule
