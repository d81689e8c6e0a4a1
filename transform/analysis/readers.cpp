#include "transform/analysis/readers.h"

#include <algorithm>
#include <utility>

#include "dsl/algebra/simplify.h"

namespace tc::transform {

const Stage* stage_of(const Flow& flow, TensorId tensor) {
  const auto stage = std::ranges::find(flow.stages, tensor, &Stage::tensor);
  return stage != flow.stages.end() ? &*stage : nullptr;
}

Stage* stage_of(Flow& flow, TensorId tensor) {
  return const_cast<Stage*>(stage_of(std::as_const(flow), tensor));
}

std::vector<Expr> reads_of(const Stage& stage, TensorId tensor) {
  std::vector<Expr> reads = dsl::collect(expressions_of(stage), Kind::read);
  std::erase_if(reads, [&](const Expr& read) { return read->id != tensor; });
  return reads;
}

std::set<TensorId> tensors_read(const Stage& stage) {
  std::set<TensorId> tensors;
  for (const Expr& read : dsl::collect(expressions_of(stage), Kind::read)) tensors.insert(read->id);
  return tensors;
}

std::vector<std::set<size_t>> readers_of(const Flow& flow) {
  std::vector<std::set<size_t>> readers(flow.tensors.size());
  for (size_t position = 0; position < flow.stages.size(); ++position) {
    for (const TensorId tensor : tensors_read(flow.stages[position])) readers[tensor].insert(position);
  }
  return readers;
}

bool is_elementwise(const Flow& flow, const Stage& stage, const Expr& read) {
  return is_map(stage) && flow.tensors[read->id].shape == flow.tensors[stage.tensor].shape &&
         std::ranges::equal(read->operands, stage.indices, {}, {}, simplify);
}

bool has_free_type(const Flow& flow, TensorId id) {
  const Tensor& tensor = flow.tensors[id];
  return !tensor.slot && !tensor.home &&
         std::ranges::count(flow.tensors, std::optional(id), &Tensor::home) == 0;
}

void drop_unread_stages(Flow& flow) {
  std::set<TensorId> read;
  std::vector<Stage> kept;
  for (auto stage = flow.stages.rbegin(); stage != flow.stages.rend(); ++stage) {
    if (stage->tensor != kNoTensor && !flow.tensors[stage->tensor].slot && !read.contains(stage->tensor))
      continue;
    read.merge(tensors_read(*stage));
    kept.push_back(std::move(*stage));
  }
  std::ranges::reverse(kept);
  flow.stages = std::move(kept);
}

}  // namespace tc::transform
