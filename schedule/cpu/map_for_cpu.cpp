#include "schedule/cpu/map_for_cpu.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "dsl/algebra/floating.h"
#include "dsl/algebra/rewrite.h"
#include "dsl/algebra/simplify.h"
#include "dsl/algebra/tuples.h"
#include "schedule/cpu/fusion.h"
#include "schedule/cpu/lower_stages.h"
#include "schedule/cpu/task_writer.h"
#include "schedule/groups/siblings.h"
#include "schedule/stages/in_place.h"
#include "transform/analysis/readers.h"
#include "transform/analysis/traffic.h"

namespace tc::schedule::cpu {
namespace {

/// A square or a cube by multiplying, which is at least as accurate as `pow`.
Expr as_product(const Expr& node) {
  const double exponent = is_apply(node, Op::pow) ? as_real(node->operands[1]).value_or(0) : 0;
  if (exponent != 2 && exponent != 3) return nullptr;
  return rounded(fold(Op::multiply, std::vector(static_cast<size_t>(exponent), node->operands[0])));
}

/// An output that nothing here reads, and that would fill the last cache, need not be fetched to be
/// overwritten.
void pick_streamed_outputs(Context& context, const std::vector<std::set<size_t>>& readers, Tasks& tasks) {
  const auto cache_bytes = static_cast<double>(context.target.l2_bytes);
  for (const Nest* nest : tasks.nests) {
    for (const Write& write : nest->writes) {
      if (!nest->is_map || !context.flow.tensors[write.tensor].slot || !readers[write.tensor].empty())
        continue;
      const double bytes = bytes_of(context.flow.tensors[write.tensor]);
      if (bytes > cache_bytes &&
          context.pick_flag(write.tensor, "past_caches", bytes >= kLastCacheShare * cache_bytes))
        tasks.streamed.insert(write.tensor);
    }
  }
}

/// Plain reductions share their data in the cache anyway.
bool gains_from_siblings(const Stage& stage) {
  return long_reductions(stage).empty() || has_tuples(stage.value);
}

}  // namespace

std::set<TensorId> better_kept(const Flow& flow) {
  constexpr double kShortFormula = 8;  // Instructions.
  const std::vector<std::set<size_t>> readers = readers_of(flow);
  std::set<TensorId> kept;
  for (const Stage& stage : flow.stages) {
    if (!is_map(stage)) continue;
    const bool reduces = !dsl::collect({stage.value}, Kind::reduce).empty();
    const auto would_suffer = [&](size_t position) {
      const Stage& reader = flow.stages[position];
      return std::ranges::any_of(reads_of(reader, stage.tensor), [&](const Expr& read) {
        const bool is_window = std::ranges::any_of(
            read->operands, [](const Expr& subscript) { return subscript->variables.size() > 1; });
        return reduces ? !is_elementwise(flow, reader, read)
                       : is_window && instruction_estimate({stage.value}) > kShortFormula;
      });
    };
    if (!long_reductions(stage).empty() || std::ranges::any_of(readers[stage.tensor], would_suffer))
      kept.insert(stage.tensor);
  }
  return kept;
}

std::set<TensorId> with_cached_rows(const Context& context) {
  std::set<TensorId> tensors;
  for (const Stage& stage : context.flow.stages) {
    const auto fits = [&](const Expr& reduction) {
      return point_count(reduction) <= context.target.l2_bytes;
    };
    if (is_map(stage) && context.is_given(stage.tensor, "one_pass")) {
      for (const TensorId source : tensors_read(stage)) tensors.erase(source);
    } else if (std::ranges::all_of(long_reductions(stage), fits)) {
      tensors.insert(stage.tensor);
    }
  }
  return tensors;
}

Parts map_for_cpu(Context& context) {
  std::vector<Group> groups;
  for (Stage& stage : context.flow.stages) {
    change_expressions(stage, [](const Expr& expr) { return rewrite(expr, as_product); });
    groups.push_back({{stage}});
  }
  const std::vector<Nest> nests = nests_of(
      context, update_in_place(context, join_siblings(context, std::move(groups), gains_from_siblings)));
  std::vector<Tasks> kernels = fuse_nests(context, nests);
  const std::vector<std::set<size_t>> readers = readers_of(context.flow);
  for (Tasks& tasks : kernels) {
    pick_tiles(context, tasks);
    pick_streamed_outputs(context, readers, tasks);
  }
  // The lanes make the vectors, so the emitter is to join no neighbouring accesses.
  for (Tensor& tensor : context.flow.tensors) tensor.alignment_bytes = 1;
  Parts parts;
  polyhedral::LoopGenerator generator;
  for (const Tasks& tasks : kernels) parts.push_back(write_tasks(context, tasks, generator));
  return parts;
}

}  // namespace tc::schedule::cpu
