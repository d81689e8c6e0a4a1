#include "transform/analysis/rows.h"

#include <algorithm>

#include "dsl/algebra/ragged.h"
#include "dsl/algebra/rewrite.h"
#include "transform/analysis/traffic.h"

namespace tc::transform {

bool has_too_few_rows(const Context& context, const Stage& stage) {
  constexpr int64_t kShortWork = 32768;  // Points that one block gets through in the time of a few launches.
  return std::ranges::any_of(free_reductions({stage.value}), [&](const Expr& reduction) {
    if (context.target.processor == nullptr && interleaved_variable(context.flow, reduction)) return true;
    const std::vector<Access> reads = reads_by_size(context.flow, {reduction});
    // Rows that lie side by side in memory share a block.
    const int64_t together = reads.empty()
                                 ? 1
                                 : std::min(std::max(kWarp, kLineBytes / reads.front().element_bytes),
                                            contiguous_run(reads.front(), stage.indices));
    return count_of(stage.indices).typical() / together < context.target.multiprocessors * 3 / 4 &&
           point_count(reduction) > kShortWork / together;
  });
}

Expr interleaved_variable(const Flow& flow, const Expr& reduction) {
  constexpr double kLeastRuns = 64;
  constexpr double kLeastTerms = 1 << 18;
  const std::vector<Access> reads = reads_by_size(flow, {reduction});
  if (reads.empty() || has_ragged_reduction(reduction)) return nullptr;
  const Access& read = reads.front();
  const std::vector<Expr> summed = in_memory_order(read, bound_variables(reduction));
  const std::vector<Expr> all = used_by(read.offset, dsl::collect({reduction}, Kind::variable));
  const int64_t run = extent_of(summed.back()).typical();
  const int64_t bytes = run * read.element_bytes;
  const auto continues = [&](const Expr& index) {
    return dsl::uses(reduction, index) && stride_along(read, index) == run;
  };
  const bool is_interleaved = stride_along(read, summed.back()) == 1 && bytes < 2 * kSectorBytes &&
                              std::ranges::any_of(all, continues);
  return is_interleaved && points_of({summed.begin(), summed.end() - 1}) >= kLeastRuns &&
                 points_of(all) >= kLeastTerms && points_of(all) * read.element_bytes <= read.bytes
             ? summed.back()
             : nullptr;
}

}  // namespace tc::transform
