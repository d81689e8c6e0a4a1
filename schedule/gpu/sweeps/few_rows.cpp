#include "schedule/gpu/sweeps/few_rows.h"

#include <algorithm>
#include <map>

#include "dsl/algebra/linear.h"
#include "dsl/algebra/rewrite.h"
#include "dsl/algebra/simplify.h"
#include "dsl/assumptions.h"
#include "plan/cost.h"
#include "schedule/gpu/sweeps/masks.h"
#include "schedule/gpu/sweeps/matrix_products.h"
#include "schedule/gpu/sweeps/weighing.h"
#include "schedule/stages/divided.h"
#include "transform/analysis/readers.h"
#include "transform/analysis/traffic.h"
#include "transform/products/product.h"

namespace tc::schedule::sweeps {
namespace {

bool lacks_rows(const Flow& flow, const Stage& stage, const std::set<TensorId>& streamed) {
  return is_map(stage) && !streamed.contains(stage.tensor) && !long_reductions(stage).empty() &&
         !has_matrix_sum(flow, stage.value);
}

void find_rows_in_groups(Context& context, const std::set<TensorId>& streamed) {
  dsl::Attempt attempt;
  Context trial = context;
  bool has_gained = false;
  for (size_t position = 0; position < trial.flow.stages.size(); ++position) {
    if (!lacks_rows(trial.flow, trial.flow.stages[position], streamed) || !split_in_flow(trial, position))
      continue;
    const OrDeclined<Cone> cone = largest_cone(trial.flow, position++, streamed, trial.target);
    has_gained = has_gained || (cone && !cone->sweep.mixes.empty());
  }
  if (!has_gained) return;
  attempt.keep();
  context = std::move(trial);
}

/// The 16-bit read that `stage` has for each of its points and terms, if it sums over one.
Expr matrix_in(const Flow& flow, const Stage& stage) {
  for (const Expr& sum : free_reductions({stage.value})) {
    const Variables all = joined(used_by(sum, stage.indices), bound_variables(sum));
    for (const Expr& read : dsl::collect({sum}, Kind::read)) {
      if (sum->op == Op::add && narrow_type(flow, read) && unused_by(read, all).empty()) return read;
    }
  }
  return nullptr;
}

/// The 16-bit read by which `stage` multiplies such a matrix, or null.
Expr vector_in(const Flow& flow, const Stage& stage) {
  const Expr matrix = matrix_in(flow, stage);
  if (!matrix) return nullptr;
  for (const Expr& sum : free_reductions({stage.value})) {
    for (const Expr& read : dsl::collect({sum}, Kind::read)) {
      if (narrow_type(flow, read) == narrow_type(flow, matrix) &&
          unused_by(read, bound_variables(sum)).empty() &&
          !unused_by(read, used_by(matrix, stage.indices)).empty())
        return read;
    }
  }
  return nullptr;
}

/// Gives a first dimension of two equal rows to a stage, and to those before it back to their vectors.
class RowDoubler {
 public:
  RowDoubler(Context& context, const std::set<TensorId>& streamed)
      : context_(context), flow_(context.flow), streamed_(streamed) {}

  /// Gives the new tensor, or `kNoTensor` if there is no such vector. The old stage takes its first row.
  TensorId twin_of(TensorId tensor, int depth = 0) {
    constexpr int kDeepest = 8;
    if (const auto known = twins_.find(tensor); known != twins_.end()) return known->second;
    const Stage* const found = stage_of(flow_, tensor);
    if (found == nullptr || depth > kDeepest || !is_map(*found) || streamed_.contains(tensor) ||
        has_matrix_sum(flow_, found->value))
      return kNoTensor;
    const Stage stage = *found;
    const Expr row =
        dsl::make_variable(unused_variable_id(joined(stage.indices, std::vector{stage.value})), {0, 1});
    const Expr vector = depth > 0 ? vector_in(flow_, stage) : nullptr;
    const Expr value = replace(stage.value, [&](const Expr& node) -> Expr {
      if (node->kind != Kind::read || (vector && node != vector)) return nullptr;
      const TensorId source = vector ? copy_of(vector->id, tensor) : twin_of(node->id, depth + 1);
      return source == kNoTensor ? node : read_of(flow_, source, joined(std::vector{row}, node->operands));
    });
    if (value == stage.value) return twins_[tensor] = kNoTensor;
    const TensorId twin = add(tensor, "twice", tensor, joined(std::vector{row}, stage.indices), value);
    stage_of(flow_, tensor)->value = read_of(flow_, twin, joined(std::vector{integer(0)}, stage.indices));
    return twins_[tensor] = twin;
  }

 private:
  /// Puts a stage with the type of `like` before that of `parent`.
  TensorId add(TensorId parent, const char* role, TensorId like, const Variables& indices,
               const Expr& value) {
    const Stage stage = tabulate(context_, parent, role, indices, value);
    flow_.tensors[stage.tensor].type = flow_.tensors[like].type;
    flow_.stages.insert(std::ranges::find(flow_.stages, parent, &Stage::tensor), stage);
    return stage.tensor;
  }

  TensorId copy_of(TensorId vector, TensorId reader) {
    const Variables indices = element_variables(joined(Extents{2}, flow_.tensors[vector].shape));
    const TensorId copy =
        add(reader, "rows", vector, indices, read_of(flow_, vector, {indices.begin() + 1, indices.end()}));
    flow_.tensors[copy].must_be_stored = true;
    return copy;
  }

  Context& context_;
  Flow& flow_;
  const std::set<TensorId>& streamed_;
  std::map<TensorId, TensorId> twins_;
};

/// Plain kernels read the matrices as fast, so it pays only where a mask spares some of that, and limbs do
/// not take longer still. A small `matrix` is not worth two more kernels and three times the compiling.
void double_lone_row(Context& context, TensorId tensor, TensorId matrix, const std::set<TensorId>& streamed) {
  constexpr double kLeastUs = 25;
  dsl::Attempt attempt;
  Context trial = context;
  const TensorId twin = RowDoubler(trial, streamed).twin_of(tensor);
  if (twin == kNoTensor) return;
  const auto position = static_cast<size_t>(stage_of(trial.flow, twin) - trial.flow.stages.data());
  OrDeclined<Cone> cone = largest_cone(trial.flow, position, streamed, trial.target);
  if (!cone || cone->sweep.mixes.empty()) return;
  Context weighed = trial;
  const bool pays = memory_us(context.target, bytes_of(context.flow.tensors[matrix])) >= kLeastUs &&
                    !cone->sweep.has_limbs() && Mask(cone->sweep, Mask::Use::estimate).skips() &&
                    !weigh(weighed, *cone);
  if (!context.pick_flag(tensor, "lone_row", pays)) return;
  std::ignore = trial.pick_flag(tensor, "lone_row", pays);
  attempt.keep();
  context = std::move(trial);
  drop_unread_stages(context.flow);
}

}  // namespace

void find_few_rows(Context& context, const std::set<TensorId>& streamed) {
  const auto may_gain = [&](const Stage& stage) { return lacks_rows(context.flow, stage, streamed); };
  if (std::ranges::count_if(context.flow.stages, may_gain) < 2) return;
  find_rows_in_groups(context, streamed);
  bool has_vector = false;
  for (const Stage& stage : std::vector(context.flow.stages)) {
    const Expr matrix = may_gain(stage) ? matrix_in(context.flow, stage) : nullptr;
    if (!matrix) continue;
    if (has_vector) double_lone_row(context, stage.tensor, matrix->id, streamed);
    has_vector = has_vector || vector_in(context.flow, stage);
  }
}

}  // namespace tc::schedule::sweeps
