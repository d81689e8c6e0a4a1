#include "schedule/gpu/sweeps/cone.h"

#include <algorithm>
#include <array>
#include <map>

#include "dsl/algebra/floating.h"
#include "dsl/algebra/linear.h"
#include "dsl/algebra/rewrite.h"
#include "dsl/algebra/simplify.h"
#include "schedule/gpu/sweeps/find_sweep.h"
#include "schedule/gpu/sweeps/matrix_products.h"
#include "schedule/gpu/sweeps/sweep_layout.h"
#include "transform/analysis/readers.h"
#include "transform/numerics/one_value.h"

namespace tc::schedule::sweeps {
namespace {

/// How many stages may lie between a sweep and one of its products.
constexpr int kFarthest = 8;

/// How much to inline at once.
struct Reach {
  int products = 1;              ///< To go back through.
  bool takes_reductions = true;  ///< Or else, of those that are no products, their stored results.
};
constexpr auto kReaches = std::to_array<Reach>({{2, true}, {1, true}, {1, false}});

/// The dimension along which `read` picks one element for each of its other subscripts, if it does.
std::optional<size_t> picked_dimension(const Stage& producer, const Expr& read) {
  const auto dimensions =
      std::ranges::count_if(producer.indices, [](const Expr& index) { return extent_of(index) != 1; });
  if (std::ssize(read->variables) + 1 != dimensions || producer.value->type == Type::boolean)
    return std::nullopt;
  // A reshape takes them all.
  if (points_of(used_by(read, dsl::collect({read}, Kind::variable))) >= points_of(producer.indices))
    return std::nullopt;
  for (size_t d = read->operands.size(); d-- > 0;) {
    const Expr& subscript = read->operands[d];
    const bool is_free =
        subscript->kind == Kind::variable && std::ranges::count(read->operands, subscript) == 1;
    if (!is_free && extent_of(producer.indices[d]) != 1) return d;
  }
  return std::nullopt;
}

/// A picked element is taken from the sweep over its row, so that it has the bits that the row's reductions
/// saw.
Expr value_of(const Stage& producer, const Expr& read) {
  const std::optional<size_t> picked = picked_dimension(producer, read);
  if (!picked) return substitute(unfused(producer.value), producer.indices, read->operands);
  std::vector<Expr> subscripts = read->operands;
  const Expr column =
      dsl::make_variable(unused_variable_id({read, producer.value}), range_of(producer.indices[*picked]));
  const Expr is_picked = compute(Op::equal, {column, std::exchange(subscripts[*picked], column)});
  const Expr value = substitute(unfused(producer.value), producer.indices, subscripts);
  return reduce_over(Op::add, {column}, select(is_picked, value, identity(Op::add, value->type)));
}

class ConeFinder {
 public:
  ConeFinder(const Flow& flow, size_t position, const std::set<TensorId>& stored, const Target& target)
      : flow_(flow), target_(target), stage_(flow.stages[position]) {
    for (size_t k = 0; k < position; ++k) {
      const Stage& stage = flow.stages[k];
      if (!is_map(stage) || stored.contains(stage.tensor)) continue;
      const Tensor& tensor = flow.tensors[stage.tensor];
      // What reduces rows and must be stored can share its kernel with the sweep that needs it.
      if ((!(tensor.slot || tensor.must_be_stored) || is_statistic(stage)) && !tensor.home)
        producers_.emplace(stage.tensor, &stage);
    }
  }

  OrDeclined<Cone> find() && {
    OrDeclined<Sweep> best = find_sweep(flow_, stage_);
    for (bool has_grown = true; std::exchange(has_grown, false);) {
      // The first to be inlined decides which are the rows, and the largest gains most from staying on chip.
      std::vector<Expr> reads = dsl::collect({stage_.value}, Kind::read);
      std::ranges::stable_sort(reads, std::greater(), [&](const Expr& read) {
        return std::pair(bytes_of(flow_.tensors[read->id]), depth_of(read->id));
      });
      for (const Expr& read : reads) {
        if (can_inline(read, 0) &&
            std::ranges::any_of(kReaches, [&](Reach reach) { return try_to_inline(read, reach, best); }))
          has_grown = true;
      }
    }
    if (!best) return best.declined();
    return Cone{std::move(*best), std::move(inlined_)};
  }

 private:
  [[nodiscard]] bool is_statistic(const Stage& stage) const {
    return !dsl::collect({stage.value}, Kind::reduce).empty() && !has_matrix_sum(flow_, stage.value);
  }

  /// The length of the sum, if `tensor` is a product that can be inlined.
  double depth_of(TensorId tensor) {
    if (distance_of(tensor) != 0) return 0;
    return points_of(bound_variables(dsl::collect({producers_.at(tensor)->value}, Kind::reduce).front()));
  }

  /// How many stages before that of `tensor` the nearest product is, through those that can be inlined.
  int distance_of(TensorId tensor) {
    if (!producers_.contains(tensor)) return kFarthest + 1;
    if (const auto known = distances_.find(tensor); known != distances_.end()) return known->second;
    const Stage& stage = *producers_.at(tensor);
    int distance = has_matrix_sum(flow_, stage.value) ? 0 : kFarthest + 1;
    for (const TensorId source : distance == 0 ? std::set<TensorId>{} : tensors_read(stage))
      distance = std::min(distance, distance_of(source) + 1);
    return distances_[tensor] = distance;
  }

  /// Windows that overlap would compute an element several times.
  bool can_inline(const Expr& read, int depth) {
    return depth + distance_of(read->id) <= kFarthest &&
           points_of(used_by(read, dsl::collect({read}, Kind::variable))) <=
               points_of(producers_.at(read->id)->indices);
  }

  /// The stage of `tensor` with the stages before it inlined.
  Stage expanded(TensorId tensor, Reach reach, int depth, std::set<TensorId>& inlined) {
    Stage stage = *producers_.at(tensor);
    inlined.insert(tensor);
    if (distance_of(tensor) == 0 && --reach.products == 0) return stage;
    stage.value = replace(stage.value, [&](const Expr& node) -> Expr {
      if (node->kind != Kind::read || !can_inline(node, depth + 1)) return nullptr;
      if (!reach.takes_reductions && is_statistic(*producers_.at(node->id))) return nullptr;
      return value_of(expanded(node->id, reach, depth + 1, inlined), node);
    });
    return stage;
  }

  bool try_to_inline(const Expr& read, Reach reach, OrDeclined<Sweep>& best) {
    if (reads_reductions_ && is_statistic(*producers_.at(read->id))) return false;
    std::set<TensorId> inlined = inlined_;
    Stage trial = stage_;
    const Expr value = value_of(expanded(read->id, reach, 0, inlined), read);
    trial.value = name_bound_variables(replace({trial.value}, {read}, {value}).front());
    if (trial.value == stage_.value || leaves_more_than_it_keeps(value, inlined)) return false;
    OrDeclined<Sweep> sweep = find_sweep(flow_, trial);
    if (!sweep) {
      if (!best && best.declined().is_unrelated() && reach.products == 1) best = sweep;
      return false;
    }
    if (best && !best_layout(*sweep, target_)) return false;
    reads_reductions_ = reads_reductions_ || !reach.takes_reductions;
    best = std::move(sweep);
    stage_ = std::move(trial);
    inlined_ = std::move(inlined);
    return true;
  }

  /// Such a cone would take the end of a chain from the sweep that keeps its large middle on chip.
  bool leaves_more_than_it_keeps(const Expr& value, const std::set<TensorId>& inlined) {
    double kept = 0;
    for (const TensorId tensor : inlined) kept = std::max(kept, bytes_of(flow_.tensors[tensor]));
    return std::ranges::any_of(dsl::collect({value}, Kind::read), [&](const Expr& read) {
      return distance_of(read->id) <= kFarthest && bytes_of(flow_.tensors[read->id]) > 2 * kept;
    });
  }

  const Flow& flow_;
  const Target& target_;
  Stage stage_;
  std::map<TensorId, const Stage*> producers_;
  std::map<TensorId, int> distances_;
  std::set<TensorId> inlined_;
  bool reads_reductions_ = false;  ///< Some must be stored first, so the others had better share that sweep.
};

}  // namespace

OrDeclined<Cone> largest_cone(const Flow& flow, size_t position, const std::set<TensorId>& stored,
                              const Target& target) {
  return ConeFinder(flow, position, stored, target).find();
}

}  // namespace tc::schedule::sweeps
