#include "transform/memory/chunks.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <tuple>
#include <utility>

#include "dsl/algebra/linear.h"
#include "dsl/algebra/rewrite.h"
#include "dsl/algebra/simplify.h"
#include "dsl/bounds.h"

namespace tc::transform {
namespace {

class Cutter {
 public:
  Cutter(Context& context, ChunkLoop loop)
      : context_(context),
        flow_(context.flow),
        whole_(context.flow),
        loop_(std::move(loop)),
        depth_(context.chunk_loops.size()) {}

  void cut(Stage& stage, const CutAxis& axis) {
    if (axis.picked_dimension) return pick(stage, *axis.picked_dimension);
    const Expr& variable = axis.variable;
    const Expr narrowed = dsl::make_variable(variable->id, {0, loop_.size - 1});
    const bool adds_up = accumulates(stage, axis);
    if (!adds_up && stage.tensor != kNoTensor) {
      dimensions_[stage.tensor] = variable->id;
      narrow(flow_.tensors[stage.tensor], {static_cast<size_t>(variable->id)});
    }
    if (auto* scatter = std::get_if<Scatter>(&stage.form)) scatter->initial = running_value(stage);
    if (adds_up && std::holds_alternative<Map>(stage.form)) {
      const Expr reduction = dsl::collect({stage.value}, Kind::reduce).back();
      std::vector<Expr> variables = bound_variables(reduction);
      std::ranges::replace(variables, variable, narrowed);
      const Expr part =
          reduce_over(reduction->op, variables, in_chunk(reduction->operands.back(), variable, narrowed));
      // Inside another cut, it may be adding to its running value already.
      stage.value = stage.value == reduction ? compute(reduction->op, {running_value(stage), part})
                                             : replace({stage.value}, {reduction}, {part}).front();
      return;
    }
    const Expr initial = adds_up ? std::get<Scatter>(stage.form).initial : nullptr;
    change_expressions(
        stage, [&](const Expr& expr) { return expr == initial ? expr : in_chunk(expr, variable, narrowed); });
    std::ranges::replace(stage.indices, variable, narrowed);
    if (auto* recurrence = std::get_if<Recurrence>(&stage.form))
      recurrence->times = substitute(recurrence->times, {variable}, {narrowed});
  }

  /// Lets a recurrence that has been cut along `d` find the steps before the chunk in `history`. Gives the
  /// stage that puts them there.
  Stage hand_over(Stage& stage, size_t d, TensorId history) {
    const TensorId earlier = view_of(history);
    const Extent length = flow_.tensors[history].shape[d];
    stage.value = rewrite(stage.value, [&](const Expr& node) -> Expr {
      if (node->kind != Kind::read || node->id != stage.tensor) return nullptr;
      std::vector<Expr> subscripts = node->operands;
      subscripts[d] = plus(subscripts[d], length);
      return select(at_most(integer(0), node->operands[d]), node, read_of(flow_, earlier, subscripts));
    });
    const std::vector<Expr> element = element_variables(flow_.tensors[history].shape);
    std::vector<Expr> subscripts = element;
    subscripts[d] = plus(subscripts[d], loop_.size - length);
    return {history, element, read_of(flow_, stage.tensor, subscripts)};
  }

 private:
  /// Another name for the memory of `tensor`.
  TensorId view_of(TensorId tensor) {
    const TensorId view = context_.derive_temporary(tensor, "chunk", Type::int32, {});
    flow_.tensors[view] = whole_.tensors[tensor];
    return view;
  }

  void pick(Stage& stage, size_t dimension) {
    std::vector<Expr> subscripts = stage.value->operands;
    subscripts[dimension] = minus(subscripts[dimension], start());
    stage.value = select(in_range(subscripts[dimension], loop_.size),
                         read_of(flow_, stage.value->id, subscripts), running_value(stage));
  }

  Expr running_value(const Stage& stage) {
    const TensorId view = view_of(stage.tensor);
    return read_of(flow_, view, element_variables(flow_.tensors[view].shape));
  }

  /// Makes `tensor` one chunk of itself along `dimensions`.
  void narrow(Tensor& tensor, const std::vector<size_t>& dimensions) const {
    tensor.chunk_stride_bytes.resize(depth_ + 1);
    for (const size_t d : dimensions) {
      tensor.shape[d] = loop_.size;
      tensor.chunk_stride_bytes[depth_] += tensor.strides[d] * dsl::size_in_bytes(tensor.type);
    }
    const int64_t least_move =
        tensor.chunk_stride_bytes[depth_].divisor() *
        std::gcd(std::gcd(loop_.size.divisor(), loop_.extent.divisor()), loop_.first.divisor());
    tensor.alignment_bytes = static_cast<int>(std::gcd<int64_t>(tensor.alignment_bytes, least_move));
    if (tensor.slot) return;
    tensor.strides = dense_strides(tensor.shape);
    tensor.alignment_bytes = kVectorBytes;
    tensor.chunk_stride_bytes.clear();
  }

  /// Where the chunk starts, which kernels take as a number.
  Expr start() {
    if (loop_.first + loop_.size == loop_.extent) return integer(loop_.first);
    if (start_) return start_;
    const TensorId scalar = context_.derive_temporary(0, "start", Type::int64, {});
    flow_.tensors[scalar].slot =
        context_.add_inner_slot({Operand::Space::chunk_start, static_cast<int>(depth_)});
    flow_.tensors[scalar].is_by_value = true;
    flow_.tensors[scalar].alignment_bytes = 1;
    const Expr above = compute(Op::max, {read_of(flow_, scalar, {}), integer(loop_.first)});
    return start_ = compute(Op::min, {above, integer(loop_.extent - loop_.size)});
  }

  /// A read along `variable` takes one chunk of its tensor. For any other use the chunk's start is added.
  Expr in_chunk(const Expr& expr, const Expr& variable, const Expr& narrowed) {
    const Expr local =
        dsl::make_variable(std::max(unused_variable_id({expr}), variable->id + 1), range_of(variable));
    Expr result = rewrite(expr, [&](const Expr& node) -> Expr {
      if (node->kind != Kind::read) return nullptr;
      const auto own = dimensions_.find(node->id);
      const std::vector<size_t> dimensions =
          own != dimensions_.end() ? std::vector{own->second} : dimensions_along(whole_, node, variable);
      if (dimensions.empty()) return nullptr;
      std::vector<Expr> subscripts = node->operands;
      for (const size_t d : dimensions) subscripts[d] = substitute(subscripts[d], {variable}, {local});
      if (own != dimensions_.end()) return read_of(flow_, node->id, subscripts);
      // One tensor may be read along the cut in one place and across it in another, so each way has a view.
      const auto [view, is_new] = views_.emplace(std::pair(node->id, dimensions), 0);
      if (is_new) {
        view->second = view_of(node->id);
        narrow(flow_.tensors[view->second], dimensions);
      }
      return read_of(flow_, view->second, subscripts);
    });
    const Expr absolute = dsl::uses(result, variable) ? plus(narrowed, start()) : narrowed;
    return substitute(result, {variable, local}, {absolute, narrowed});
  }

  Context& context_;
  Flow& flow_;
  Flow whole_;  ///< As it was before.
  ChunkLoop loop_;
  size_t depth_;
  Expr start_;
  std::map<TensorId, size_t> dimensions_;  ///< Of the tensors that are computed a chunk at a time.
  std::map<std::pair<TensorId, std::vector<size_t>>, TensorId> views_;
};

/// For `count` chunks, about as aligned as those of `loop`. A rest that would not be whole vectors is slow,
/// and so is kept short.
Extent even_size(const ChunkLoop& loop, const Extent& count, bool has_rest) {
  constexpr int64_t kVector = 8;
  constexpr int64_t kTile = 128;
  const int64_t size = loop.size.typical();
  const int64_t unit = std::clamp(power_below(size / 16), std::gcd(size, kVector), kTile);
  if (has_rest && !loop.extent.is_multiple_of(kVector))
    return unit * greater(1, floor_quotient(floor_quotient(loop.extent - 1, unit), count));
  return unit * ceil_quotient(ceil_quotient(loop.extent, unit), count);
}

}  // namespace

void apply_cut(Context& context, const std::vector<size_t>& positions, const Cut& cut,
               const ChunkLoop& loop) {
  Cutter cutter(context, loop);
  for (size_t k = 0; k < positions.size(); ++k) {
    if (const auto axis = cut.axes.find(positions[k]); axis != cut.axes.end())
      cutter.cut(context.flow.stages[k], axis->second);
    if (!cut.histories.contains(positions[k])) continue;
    const Stage saved = cutter.hand_over(context.flow.stages[k], cut.axes.at(positions[k]).variable->id,
                                         cut.histories.at(positions[k]));
    context.flow.stages.push_back(saved);
  }
  context.chunk_loops.push_back(loop);
}

int64_t chunk_size_near(int64_t most, int64_t extent) {
  constexpr int64_t kMostTried = 1 << 16;
  most = dsl::ceil_quotient(extent, dsl::ceil_quotient(extent, most));
  int64_t best = most;
  const auto covered = [&](int64_t size) { return dsl::round_up(extent, size); };
  for (int64_t size = most; covered(best) != extent && 4 * size >= 3 * most && most - size < kMostTried;
       --size) {
    if (covered(size) < covered(best)) best = size;
  }
  return best;
}

void adapt_to_sizes(std::vector<ChunkLoop>& loops, const Extent& elements, int64_t least_size,
                    bool has_rest) {
  // Shorter chunks stay as they are, since kernels are shaped by their very length.
  const int64_t shortest = std::max<int64_t>(16, 2 * least_size);
  std::vector<ChunkLoop*> cut;
  for (ChunkLoop& loop : loops) {
    if (loop.size != loop.extent) cut.push_back(&loop);
  }
  std::ranges::stable_sort(cut, {}, [](const ChunkLoop* loop) { return loop->size.typical(); });
  Extent left = elements;  // For the loops to come to divide.
  for (ChunkLoop* loop : cut) {
    const int64_t size = loop->size.typical();
    // An odd end is no chunk of its own.
    Extent count = dsl::ceil_quotient(loop->extent.typical() - size / 8, size);
    if (loop == cut.back() && left.varies())
      count = ceil_quotient(left, ceil_quotient(left.typical(), count));
    if (size >= shortest && (count.varies() || loop->extent.varies()) && decide_at_most(2, count)) {
      const Extent even = even_size(*loop, count, has_rest);
      if (decide_at_most(least_size, even)) loop->size = even;
    }
    std::ignore = decide_at_most(loop->size + 1, loop->extent);
    left = ceil_quotient(left, loop->size.varies() ? count : ceil_quotient(loop->extent, size));
  }
}

}  // namespace tc::transform
