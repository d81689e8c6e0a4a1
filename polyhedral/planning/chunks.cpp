#include "polyhedral/planning/chunks.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "dsl/bounds.h"
#include "polyhedral/algebra/linear.h"
#include "polyhedral/algebra/rewrite.h"
#include "polyhedral/fusion/readers.h"

namespace tc::polyhedral {
namespace {

/// Per tensor that a stage defines, the dimension that is cut.
using Cut = std::map<TensorId, size_t>;

double bytes_of(const Tensor& tensor) {
  return static_cast<double>(dsl::element_count(tensor.shape)) * dsl::size_in_bytes(tensor.type);
}

/// The most memory that the flow's temporaries take at one time.
double peak_bytes(const Flow& flow, const std::set<TensorId>& on_chip) {
  const std::vector<std::set<size_t>> readers = readers_of(flow);
  std::vector<double> changes(flow.stages.size() + 1);
  // A stage that stays on chip runs, and needs what it reads, until its last reader has run.
  std::vector<size_t> ends(flow.stages.size());
  for (size_t position = flow.stages.size(); position-- > 0;) {
    const TensorId id = flow.stages[position].tensor;
    ends[position] = position;
    if (id == kNoTensor || flow.tensors[id].slot || readers[id].empty()) continue;
    const size_t end = ends[std::ranges::max(readers[id], {}, [&](size_t reader) { return ends[reader]; })];
    if (on_chip.contains(id)) {
      ends[position] = end;
    } else {
      changes[position] += bytes_of(flow.tensors[id]);
      changes[end + 1] -= bytes_of(flow.tensors[id]);
    }
  }
  std::partial_sum(changes.begin(), changes.end(), changes.begin());
  return std::ranges::max(changes);
}

std::vector<size_t> dimensions_holding(const Expr& read, const Expr& index) {
  std::vector<size_t> dimensions;
  for (size_t d = 0; index && d < read->operands.size(); ++d) {
    if (read->operands[d] == index) dimensions.push_back(d);
  }
  return dimensions;
}

bool only_hands_on(const Stage& stage, const Expr& index) {
  bool is_bare = stage.value != index;
  dsl::visit(expressions_of(stage), [&](const Expr& node) {
    is_bare = is_bare && (node->kind == Kind::read || std::ranges::count(node->operands, index) == 0);
  });
  return is_bare;
}

/// Follows `dimension` of all the outputs back through the stages.
std::optional<Cut> trace_cut(const Flow& flow, size_t dimension, int64_t extent) {
  std::map<TensorId, std::vector<size_t>> wanted;
  std::set<TensorId> defined;
  for (const Stage& stage : flow.stages) {
    defined.insert(stage.tensor);
    if (stage.tensor != kNoTensor && flow.tensors[stage.tensor].slot) wanted[stage.tensor] = {dimension};
  }
  Cut cut;
  for (auto stage = flow.stages.rbegin(); stage != flow.stages.rend(); ++stage) {
    Expr index;
    if (const std::vector<size_t>& dimensions = wanted[stage->tensor]; !dimensions.empty()) {
      if (dimensions.size() > 1 || !is_map(*stage) || dimensions.front() >= stage->indices.size())
        return std::nullopt;
      index = stage->indices[dimensions.front()];
      if (index->bounds.size() != extent || !only_hands_on(*stage, index)) return std::nullopt;
      cut[stage->tensor] = dimensions.front();
    }
    for (const Expr& read : dsl::collect(expressions_of(*stage), Kind::read)) {
      const std::vector<size_t> dimensions = dimensions_holding(read, index);
      if (std::ranges::any_of(dimensions, [&](size_t d) { return flow.tensors[read->id].shape[d] < extent; }))
        return std::nullopt;
      if (defined.contains(read->id) && wanted.emplace(read->id, dimensions).first->second != dimensions)
        return std::nullopt;
    }
  }
  return cut;
}

/// Makes `tensor` one chunk of itself along `dimensions`.
void narrow(Tensor& tensor, const std::vector<size_t>& dimensions, const ChunkLoop& loop, size_t depth) {
  tensor.chunk_stride_bytes.resize(depth + 1);
  for (const size_t d : dimensions) {
    tensor.shape[d] = loop.size;
    tensor.chunk_stride_bytes[depth] += tensor.strides[d] * dsl::size_in_bytes(tensor.type);
  }
  const int64_t least_move = tensor.chunk_stride_bytes[depth] * std::gcd(loop.size, loop.extent);
  tensor.alignment_bytes = static_cast<int>(std::gcd<int64_t>(tensor.alignment_bytes, least_move));
  if (!tensor.slot)
    tensor = {tensor.name, tensor.type, tensor.shape, std::nullopt, dsl::row_major_strides(tensor.shape)};
}

void apply_cut(Context& context, const Cut& cut, const ChunkLoop& loop) {
  Flow& flow = context.flow;
  const size_t depth = context.chunk_loops.size();
  // One input may be read along the cut in one place and across it in another, so each way gets its own view.
  std::map<std::pair<TensorId, std::vector<size_t>>, TensorId> views;
  for (Stage& stage : flow.stages) {
    if (!cut.contains(stage.tensor)) continue;
    Expr& index = stage.indices[cut.at(stage.tensor)];
    stage.value = rewrite(stage.value, [&](const Expr& expr) -> Expr {
      if (expr->kind != Kind::read || cut.contains(expr->id)) return nullptr;
      const std::pair key{expr->id, dimensions_holding(expr, index)};
      if (key.second.empty()) return nullptr;
      if (!views.contains(key)) {
        const TensorId view = context.derive_temporary(expr->id, "chunk", Type::int32, {});
        narrow(flow.tensors[view] = flow.tensors[expr->id], key.second, loop, depth);
        views[key] = view;
      }
      return read_of(flow, views.at(key), expr->operands);
    });
    const Expr narrowed = dsl::make_variable(index->id, {0, loop.size - 1});
    stage.value = substitute(stage.value, {index}, {narrowed});
    index = narrowed;
    narrow(flow.tensors[stage.tensor], {cut.at(stage.tensor)}, loop, depth);
  }
  context.chunk_loops.push_back(loop);
}

/// The last chunk overlaps the one before, which wastes work and would add twice to an output that is added
/// to.
int64_t size_near(int64_t most, int64_t extent, bool must_divide) {
  most = dsl::ceil_quotient(extent, dsl::ceil_quotient(extent, most));
  int64_t best = most;
  const auto covered = [&](int64_t size) { return dsl::round_up(extent, size); };
  for (int64_t size = most; covered(best) != extent && (must_divide || 4 * size >= 3 * most); --size) {
    if (covered(size) < covered(best)) best = size;
  }
  return best;
}

bool adds_to_an_output(const Flow& flow) {
  std::set<int> slots;
  return std::ranges::any_of(
      flow.tensors, [&](const Tensor& tensor) { return tensor.slot && !slots.insert(*tensor.slot).second; });
}

/// Cuts the outputs' leading dimensions, as evenly as they allow, so that a chunk is about `share` of the
/// whole.
Context chunked(Context context, double share) {
  constexpr size_t kMostLoops = 2;
  const auto output = std::ranges::find_if(context.flow.stages, [&](const Stage& stage) {
    return stage.tensor != kNoTensor && context.flow.tensors[stage.tensor].slot;
  });
  if (output == context.flow.stages.end()) return context;
  const Shape shape = context.flow.tensors[output->tensor].shape;
  const bool must_divide = adds_to_an_output(context.flow);
  std::vector<std::pair<size_t, Cut>> cuts;
  double points = share;
  for (size_t d = 0; d < shape.size() && cuts.size() < kMostLoops; ++d) {
    if (const std::optional<Cut> cut = shape[d] > 1 ? trace_cut(context.flow, d, shape[d]) : std::nullopt) {
      cuts.emplace_back(d, *cut);
      points *= static_cast<double>(shape[d]);
    }
  }
  std::ranges::stable_sort(cuts, {}, [&](const auto& cut) { return shape[cut.first]; });
  for (size_t k = 0; k < cuts.size(); ++k) {
    const int64_t extent = shape[cuts[k].first];
    const double side = std::pow(points, 1.0 / static_cast<double>(cuts.size() - k));
    const int64_t size =
        size_near(std::clamp<int64_t>(static_cast<int64_t>(side), 1, extent), extent, must_divide);
    if (size < extent) apply_cut(context, cuts[k].second, {extent, size});
    points /= static_cast<double>(size);
  }
  return context;
}

}  // namespace

void cut_into_chunks(Context& context, const Fuse& fuse) {
  const auto stored_bytes = [&](Context trial) {
    const std::set<TensorId> on_chip = fuse(trial);
    return peak_bytes(trial.flow, on_chip);
  };
  const auto limit = static_cast<double>(context.target.scratch_bytes);
  const double unfused = peak_bytes(context.flow, {});
  const int64_t least_chunks = unfused > 0 ? context.pick_for_plan("chunks", 1, {1, 4, 16}) : 1;
  if (unfused <= limit && least_chunks == 1) return;
  const double whole = stored_bytes(context);
  const double budget = std::min(limit, whole / static_cast<double>(least_chunks));
  if (whole <= budget) return;
  // What does not shrink with the chunk makes the first guess too large.
  std::optional<Context> best;
  double least = 0.75 * whole;
  for (double share = budget / whole; least > budget || !best;) {
    Context trial = chunked(context, share);
    const double bytes = trial.chunk_loops.empty() ? whole : stored_bytes(trial);
    if (bytes > budget && bytes > 0.95 * least) break;
    best = std::move(trial);
    least = bytes;
    share *= 0.8 * budget / bytes;
  }
  if (best) context = std::move(*best);
}

}  // namespace tc::polyhedral
