#include "schedule/gpu/sweeps/form_sweeps.h"

#include <fmt/core.h>

#include <algorithm>

#include "dsl/algebra/floating.h"
#include "dsl/algebra/linear.h"
#include "dsl/algebra/rewrite.h"
#include "dsl/algebra/simplify.h"
#include "dsl/assumptions.h"
#include "dsl/op_table.h"
#include "schedule/gpu/sweeps/factors.h"
#include "schedule/gpu/sweeps/few_rows.h"
#include "schedule/gpu/sweeps/join_sweeps.h"
#include "schedule/gpu/sweeps/joining.h"
#include "schedule/gpu/sweeps/matrix_products.h"
#include "schedule/gpu/sweeps/weighing.h"
#include "transform/analysis/readers.h"
#include "transform/analysis/traffic.h"
#include "transform/analysis/versions.h"
#include "transform/numerics/one_value.h"
#include "transform/numerics/rare_cases.h"
#include "transform/products/product.h"

namespace tc::schedule {
namespace {

using sweeps::Cone;
using sweeps::Sweep;

/// Whether the bits of `stage` depend on the order in which tiles are swept.
bool has_ordered_sum(const Flow& flow, const Stage& stage) {
  return std::ranges::any_of(dsl::collect({stage.value}, Kind::reduce), [&](const Expr& node) {
    return dsl::is_floating(node->type) && !info_of(node->op).has(dsl::trait::kExtreme) &&
           !sweeps::as_matrix_sum(flow, node);
  });
}

/// Puts a stage before that at `position` which takes `reduction` along `columns` alone. With none, that
/// stage holds its terms.
bool add_row_sums(Context& context, size_t position, const Expr& reduction, const Variables& columns) {
  Flow& flow = context.flow;
  const Stage whole = flow.stages[position];
  const std::vector<Access> reads = reads_by_size(flow, {reduction});
  Variables outer = bound_variables(reduction);
  for (const Expr& column : columns) std::erase(outer, column);
  Variables kept = joined(used_by(reduction, whole.indices), outer);
  const auto starts_at_0 = [](const Expr& variable) { return range_of(variable).min == 0; };
  if (reads.empty() || !std::ranges::all_of(kept, starts_at_0)) return false;
  kept = in_memory_order(reads.front(), kept);
  const Stage rows = tabulate(context, whole.tensor, "rows", kept,
                              reduce_over(reduction->op, columns, reduction->operands.back()));
  const Expr total = reduce_over(reduction->op, outer, read_of(flow, rows.tensor, kept));
  flow.stages[position].value = name_bound_variables(replace({whole.value}, {reduction}, {total}).front());
  flow.stages.insert(flow.stages.begin() + static_cast<ptrdiff_t>(position), rows);
  return true;
}

/// One `float` term in a score is enough to make the weights `float`, which few who write it expect.
void note_mixed_types(Context& context, const Sweep& sweep) {
  for (const sweeps::TileProduct* product : sweep.all_products()) {
    const std::optional<Type> left = sweeps::narrow_type(context.flow, product->left.value);
    const std::optional<Type> right = sweeps::narrow_type(context.flow, product->right.value);
    if (!product->has_limbs() || left.has_value() == right.has_value()) continue;
    context.notes.push_back(
        fmt::format("{0} multiplies float by {1}, which takes {2} products of limbs; with {1}(...) around "
                    "the float operand "
                    "it takes one",
                    context.name_of(sweep.outputs.front().tensor), dsl::name_of(left ? *left : *right),
                    product->limb_pairs().size()));
  }
}

/// The value of the stage that stands for `sweep`, which must read all that its kernel loads. A factor that
/// was regrouped is no part of the written formula, so its packed form or its sources may be missing there.
Expr value_for(const Flow& flow, const Sweep& sweep) {
  const sweeps::Output& output = sweep.outputs.front();
  Expr value = is_true(output.is_trusted) ? sweep.whole
                                          : unless_rare(is_finite(sweep.whole), sweep.whole, output.written);
  std::set<TensorId> loaded;
  for (const sweeps::Factor* factor : sweep.factors()) {
    for (const GlobalMatrix& matrix : factor->matrices) loaded.insert(matrix.tensor);
    if (factor->is_computed) loaded.merge(tensors_read({.value = factor->value}));
  }
  for (const TensorId tensor : tensors_read({.value = value})) loaded.erase(tensor);
  for (const TensorId tensor : loaded) {
    const Expr first = read_of(flow, tensor, std::vector(flow.tensors[tensor].shape.size(), integer(0)));
    value = compute(Op::add, {value, cast(value->type, first)});
  }
  return value;
}

/// One attempt, from the last stage to the first.
class Former {
 public:
  Former(Context context, const std::set<TensorId>& streamed, const std::set<TensorId>& stored)
      : context_(std::move(context)), flow_(context_.flow), stages_(flow_.stages), stored_(stored) {
    for (size_t position = stages_.size(); position-- > 0;) {
      const TensorId tensor = stages_[position].tensor;
      if (!is_needed(tensor)) continue;
      if (is_map(stages_[position]) && !streamed.contains(tensor)) position += try_to_form(position);
      needed_.merge(tensors_read(stages_[position]));
    }
    hosts_ = sweeps::join_sweeps(context_, sweeps_, needed_);
  }

  /// The tensors that stay on chip in one kernel, and that another stores or might compute to other bits.
  [[nodiscard]] std::set<TensorId> conflicts() const {
    std::set<TensorId> found;
    for (const auto& [tensor, users] : users_) {
      std::set<TensorId> kernels;
      for (const TensorId user : users) kernels.insert(host_of(user));
      if (is_needed(tensor)) kernels.insert(host_of(tensor));
      const auto sweep = sweeps_.find(host_of(tensor));
      const bool is_swept = sweep != sweeps_.end() && sweep->second.is_swept;
      if (is_needed(tensor) ? !is_swept || kernels.size() > 1
                            : kernels.size() > 1 && with_ordered_sums_.contains(tensor))
        found.insert(tensor);
    }
    return found;
  }

  Sweeps finish(Context& context) && {
    context = std::move(context_);
    drop_unread_stages(context.flow);
    return std::move(sweeps_);
  }

 private:
  [[nodiscard]] bool is_needed(TensorId tensor) const {
    return tensor == kNoTensor || flow_.tensors[tensor].slot || needed_.contains(tensor);
  }

  [[nodiscard]] TensorId host_of(TensorId tensor) const {
    return hosts_.contains(tensor) ? hosts_.at(tensor) : tensor;
  }

  size_t insert(size_t position, const std::vector<Stage>& earlier) {
    stages_.insert(stages_.begin() + static_cast<ptrdiff_t>(position), earlier.begin(), earlier.end());
    return earlier.size();
  }

  /// A sweep keeps its own expressions, so its reads cannot be sent to a copy from before a scatter.
  [[nodiscard]] bool reads_overwritten(const Sweep& sweep, size_t position) const {
    const std::vector<size_t> overwriters = overwriters_of(flow_);
    return std::ranges::any_of(dsl::collect({sweep.outputs.front().written}, Kind::read),
                               [&](const Expr& read) { return overwriters[read->id] < position; });
  }

  /// Whether a sweep has `tensor` as a matrix, whose offsets hold its strides.
  [[nodiscard]] bool are_strides_taken(TensorId tensor) const {
    const auto has_it = [&](const sweeps::Factor* factor) {
      return std::ranges::count(factor->matrices, tensor, &GlobalMatrix::tensor) > 0;
    };
    return std::ranges::any_of(
        sweeps_, [&](const auto& entry) { return std::ranges::any_of(entry.second.factors(), has_it); });
  }

  void pad_sources(const Sweep& sweep) {
    if (context_.target.architecture != 90 || sweep.has_limbs()) return;
    for (const sweeps::Factor* factor : sweep.factors()) {
      if (factor->is_computed || factor->value->kind != Kind::read || are_strides_taken(factor->value->id))
        continue;
      sweeps::pad_source(flow_, factor->value->id);
    }
  }

  /// Gives how many stages it has put before this one.
  size_t try_to_form(size_t position) {
    const TensorId tensor = stages_[position].tensor;
    OrDeclined<Cone> cone = sweeps::largest_cone(flow_, position, stored_, context_.target);
    if (cone) pad_sources(cone->sweep);
    if (cone && reads_overwritten(cone->sweep, position)) return 0;
    if (cone) count_sharers(*cone);
    if (const std::optional<Declined> declined = cone ? weigh(context_, *cone) : cone.declined()) {
      if (!cone && (take_terms_first(position) || sum_rows_first(position))) return 1;
      note_declined(context_, tensor, "a sweep", *declined);
      return detach_factors(position);
    }
    Sweep& sweep = sweeps_[tensor] = std::move(cone->sweep);
    latest_ = &sweep;
    note_mixed_types(context_, sweep);
    const std::vector<Stage> packs = place_factors(context_, sweep);
    stages_[position].value = value_for(flow_, sweep);
    stages_[position].form = Swept{};
    for (const TensorId source : tensors_read(stages_[position])) flow_.tensors[source].must_be_stored = true;
    for (const TensorId kept : cone->inlined) {
      context_.notes.push_back(
          fmt::format("{} stays on chip in {}", context_.name_of(kept), context_.name_of(tensor)));
      users_[kept].insert(tensor);
      if (has_ordered_sum(flow_, *stage_of(flow_, kept))) with_ordered_sums_.insert(kept);
    }
    return insert(position, packs);
  }

  /// Counts the stages outside the cone that read one of its products, and so would compute it too.
  void count_sharers(Cone& cone) const {
    const TensorId own = cone.sweep.outputs.front().tensor;
    cone.sweep.is_shared = users_.contains(own);
    for (const Stage& stage : stages_) {
      if (cone.inlined.contains(stage.tensor)) {
        cone.sweep.is_shared =
            cone.sweep.is_shared || users_.contains(stage.tensor) || flow_.tensors[stage.tensor].slot;
      } else if (stage.tensor != own) {
        std::set<TensorId> read = tensors_read(stage);
        std::erase_if(read, [&](TensorId source) { return !cone.inlined.contains(source); });
        cone.sweep.is_shared = cone.sweep.is_shared || !read.empty();
        const auto is_product = [&](TensorId source) {
          return sweeps::has_matrix_sum(flow_, stage_of(flow_, source)->value);
        };
        if (std::ranges::none_of(read, is_product)) continue;
        cone.has_host = (cone.has_host || cone.sharers == 1) && !cone.sweep.reduces() &&
                        stage.indices == cone.sweep.outputs.front().indices &&
                        dsl::collect({stage.value}, Kind::reduce).empty();
        ++cone.sharers;
      }
    }
  }

  /// The terms of a reduction get a stage of their own, if they pick elements of a tensor that a sweep over
  /// its rows then keeps on chip, as in the mean of a loss.
  bool take_terms_first(size_t position) {
    for (const Expr& reduction : free_reductions({stages_[position].value})) {
      const double terms =
          points_of(used_by(reduction, stages_[position].indices)) * points_of(bound_variables(reduction));
      std::set<TensorId> picked = tensors_read({kNoTensor, {}, reduction});
      std::erase_if(picked, [&](TensorId source) {
        const Stage* const stage = stage_of(flow_, source);
        return stage == nullptr || points_of(stage->indices) <= terms;
      });
      if (picked.empty() || has_tuples(reduction)) continue;
      Context trial = context_;
      if (!add_row_sums(trial, position, reduction, {})) continue;
      const OrDeclined<Cone> cone = sweeps::largest_cone(trial.flow, position, stored_, trial.target);
      if (!cone || !cone->sweep.is_swept || !std::ranges::includes(cone->inlined, picked)) continue;
      context_ = std::move(trial);
      return true;
    }
    return false;
  }

  /// A reduction over both the rows and the columns of a large product becomes one over each, if the first is
  /// then a sweep. Its columns are those with which it can join the latest sweep, if there are such.
  bool sum_rows_first(size_t position) {
    constexpr double kLeastPairs = 1 << 20;
    const Stage whole = stages_[position];
    const std::vector<Expr> reductions = dsl::collect({whole.value}, Kind::reduce);
    const auto is_wide = [](const Expr& node) { return bound_variables(node).size() > 1; };
    const auto wide = std::ranges::find_if(reductions, is_wide);
    if (wide == reductions.end() || has_tuples(*wide) || sweeps::as_matrix_sum(flow_, *wide) ||
        std::ranges::count(free_reductions({whole.value}), *wide) == 0)
      return false;
    const Expr& reduction = *wide;
    if (points_of(used_by(reduction, whole.indices)) * points_of(bound_variables(reduction)) < kLeastPairs)
      return false;
    const Variables summed = walking_order(flow_, {reduction}, bound_variables(reduction));
    std::optional<Context> chosen;
    for (const Expr& column : {summed.back(), summed[summed.size() - 2]}) {
      Context trial = context_;
      if (!add_row_sums(trial, position, reduction, {column})) continue;
      const OrDeclined<Cone> cone = sweeps::largest_cone(trial.flow, position, stored_, trial.target);
      const bool can_join = cone && latest_ != nullptr && sweeps::with_guest(*latest_, cone->sweep);
      if (can_join || (cone && !chosen)) chosen = std::move(trial);
      if (can_join || (chosen && latest_ == nullptr)) break;
    }
    if (chosen) context_ = std::move(*chosen);
    return chosen.has_value();
  }

  /// Gives a stage of its own to each 16-bit factor that is computed from another product. That one can then
  /// be a sweep which stores the factor alone. If it does not become one, it may be inlined again. A
  /// factor that has a stage already is stored in 16 bits.
  size_t detach_factors(size_t position) {
    Stage& stage = stages_[position];
    std::vector<Stage> detached;
    const auto is_product = [&](const Expr& read) {
      const Stage* const source = stage_of(flow_, read->id);
      return source != nullptr && !stored_.contains(read->id) && sweeps::has_matrix_sum(flow_, source->value);
    };
    for (const Expr& node : free_reductions({stage.value})) {
      const std::optional<sweeps::MatrixSum> sum = sweeps::as_matrix_sum(flow_, node);
      if (!sum || sum->precision.has_limbs()) continue;
      for (const Expr& factor : {sum->first, sum->second}) {
        sweeps::narrow_source(flow_, factor, sum->precision.element);
        if (!rounding_of(factor) || std::ranges::none_of(dsl::collect({factor}, Kind::read), is_product))
          continue;
        const Access read = reads_by_size(flow_, {factor}).front();
        const Variables own = in_memory_order(read, used_by(factor, dsl::collect({factor}, Kind::variable)));
        const bool starts_at_0 = std::ranges::all_of(own, [](const Expr& v) { return range_of(v).min == 0; });
        if (!starts_at_0 || points_of(own) * read.element_bytes > read.bytes) continue;
        detached.push_back(
            tabulate(context_, stage.tensor, fmt::format("factor{}", detached.size()), own, factor));
        flow_.tensors[detached.back().tensor].type = sum->precision.element;
        stage.value = replace({stage.value}, {factor}, {read_of(flow_, detached.back().tensor, own)}).front();
      }
    }
    return insert(position, detached);
  }

  Context context_;
  Flow& flow_;
  std::vector<Stage>& stages_;
  const std::set<TensorId>& stored_;
  std::set<TensorId> needed_;
  std::map<TensorId, std::set<TensorId>>
      users_;  ///< Per tensor that stays on chip, the sweeps in which it does.
  std::set<TensorId> with_ordered_sums_;
  std::map<TensorId, TensorId> hosts_;  ///< Per output of a sweep, the first.
  Sweeps sweeps_;
  const Sweep* latest_ = nullptr;
};

}  // namespace

Sweeps form_sweeps(Context& context, const std::set<TensorId>& streamed) {
  sweeps::find_few_rows(context, streamed);
  const auto has_product = [&](const Stage& stage) {
    return !streamed.contains(stage.tensor) && sweeps::has_matrix_sum(context.flow, stage.value);
  };
  if (std::ranges::none_of(context.flow.stages, has_product)) return {};
  // A sweep keeps its expressions from here on, so it misses the later pass that does this.
  round_shared_products(context.flow);
  for (std::set<TensorId> stored = streamed;;) {
    dsl::Attempt attempt;
    Former former(context, streamed, stored);
    std::set<TensorId> conflicts = former.conflicts();
    if (conflicts.empty()) {
      attempt.keep();
      return std::move(former).finish(context);
    }
    stored.merge(conflicts);
  }
}

}  // namespace tc::schedule
