#include "transform/fusion/running_reductions.h"

#include <fmt/core.h>

#include <algorithm>
#include <numbers>
#include <optional>

#include "dsl/algebra/floating.h"
#include "dsl/algebra/ragged.h"
#include "dsl/algebra/rewrite.h"
#include "dsl/algebra/simplify.h"
#include "dsl/algebra/tuples.h"
#include "transform/analysis/readers.h"
#include "transform/analysis/traffic.h"
#include "transform/fusion/inlining.h"
#include "transform/fusion/shifted_sums.h"

namespace tc::transform {
namespace {

/// Shorter reductions are not even offered to the tuner.
constexpr int64_t kLeastPoints = 32;
/// About how many values a block keeps in registers from one pass to the next.
constexpr int64_t kPointsInRegisters = kRegisters * 4 / 5;
/// A row that nothing else reads is better streamed than kept, from about this length on.
constexpr int64_t kLongRow = 8192;
/// An inner reduction up to this length, such as a distance in space, is just arithmetic.
constexpr int64_t kLongestWrittenOut = 8;
/// How many reductions a block takes side by side where each strides through memory.
constexpr int64_t kNeighbours = 16;

/// A sum of bare powers that are measured from their maximum is at least 1. What the short form of `exp`
/// loses of a small one is less than that sum's last digit.
Expr with_quick_powers(const Expr& member) {
  if (member->kind != Kind::member || member->op != Op::add || member->type != Type::float32) return nullptr;
  const Expr& term = member->operands[0];
  if (!is_apply(term, Op::exp) || !depends_on_members(term)) return nullptr;
  const Expr exponent =
      compute(Op::multiply, {rounded(term->operands[0]), real(term->type, std::numbers::log2e)});
  return dsl::with_operands(member, {dsl::make_apply(Op::approximate_exp2, {exponent}), member->operands[1]});
}

class Merger {
 public:
  Merger(Context& context, const std::set<TensorId>& streamed)
      : context_(context), flow_(context.flow), streamed_(streamed) {}

  void run() {
    for (Stage& stage : flow_.stages) {
      if (!is_map(stage) || streamed_.contains(stage.tensor) || has_ragged_reduction(stage.value)) continue;
      std::optional<bool> is_wanted;
      while (merge_one(stage, is_wanted)) {
      }
      if (is_wanted.value_or(false))
        context_.notes.push_back(
            fmt::format("{} takes its dependent reductions in one pass", context_.name_of(stage.tensor)));
      producers_.emplace(stage.tensor, &stage);
    }
    drop_unread_stages(flow_);
  }

 private:
  /// The largest read along `reduction` of `values`, unless those repeat from one result to the next: the
  /// reduction is then a contraction.
  [[nodiscard]] std::optional<Access> walked_read(const Stage& stage, const Expr& reduction,
                                                  const Expr& values) const {
    if (used_by(values, stage.indices) != used_by(reduction, stage.indices)) return std::nullopt;
    for (const Access& read : reads_by_size(flow_, {values})) {
      if (!used_by(read.offset, bound_variables(reduction)).empty()) return read;
    }
    return std::nullopt;
  }

  /// Such a stage is for the mappings of contractions.
  static bool has_inner_loop(const Expr& reduction) {
    return std::ranges::any_of(dsl::collect({reduction->operands.back()}, Kind::reduce),
                               [&](const Expr& inner) {
                                 return point_count(inner) > kLongestWrittenOut &&
                                        !used_by(inner, bound_variables(reduction)).empty();
                               });
  }

  /// Whether `expr` holds a reduction like `reduction` that reads `tensor`.
  static bool has_pass_over(const Expr& expr, const Expr& reduction, TensorId tensor) {
    return std::ranges::any_of(free_reductions({expr}), [&](const Expr& earlier) {
      return point_count(earlier) == point_count(reduction) && earlier->variables == reduction->variables &&
             std::ranges::count(dsl::collect({earlier}, Kind::read), tensor, &dsl::Node::id) > 0;
    });
  }

  /// The stages that `origin` reads and that make such a pass, if `stage` can compute them along with its
  /// own.
  [[nodiscard]] std::vector<const Stage*> earlier_passes(const Stage& stage, const Expr& origin,
                                                         const Expr& reduction, TensorId tensor) const {
    std::vector<const Stage*> found;
    for (const Expr& read : dsl::collect({origin}, Kind::read)) {
      const auto producer = producers_.find(read->id);
      if (producer != producers_.end() && is_elementwise(flow_, stage, read) &&
          has_pass_over(producer->second->value, reduction, tensor) && reads_of(stage, read->id).size() == 1)
        found.push_back(producer->second);
    }
    return found;
  }

  bool merge_one(Stage& stage, std::optional<bool>& is_wanted) {
    const Rule definition_of = [&](const Expr& node) -> Expr {
      if (node->kind != Kind::read || !producers_.contains(node->id)) return nullptr;
      const Stage& producer = *producers_.at(node->id);
      return producer.value->kind == Kind::reduce
                 ? substitute(producer.value, producer.indices, node->operands)
                 : node;
    };
    for (const Expr& reduction : free_reductions({stage.value})) {
      const std::optional<ShiftedSum> sum = point_count(reduction) >= kLeastPoints
                                                ? as_shifted_sum(reduction, false, definition_of)
                                                : std::nullopt;
      const std::optional<Access> read = sum ? walked_read(stage, reduction, sum->value) : std::nullopt;
      if (!sum || !read || has_inner_loop(reduction)) continue;
      const std::vector<const Stage*> earlier = earlier_passes(stage, sum->origin, reduction, read->tensor);
      if (earlier.empty() && !has_pass_over(sum->origin, reduction, read->tensor)) continue;
      const bool is_row =
          contiguous_run(*read, bound_variables(reduction)) * read->element_bytes >= kSectorBytes;
      const bool is_revisited =
          used_by(reduction, stage.indices).size() < used_by(stage.value, stage.indices).size();
      // Values of pairs are computed, not loaded, so a second pass would double the work.
      const bool is_of_pairs = read->bytes < points_of(used_by(reduction, stage.indices)) *
                                                 points_of(bound_variables(reduction)) * read->element_bytes;
      const bool pays = (is_of_pairs && !is_revisited) || !earlier.empty() ||
                        point_count(reduction) * (is_row ? 1 : kNeighbours) >
                            (is_revisited ? kPointsInRegisters : kLongRow);
      if (!is_wanted) is_wanted = context_.pick_flag(stage.tensor, "one_pass", pays);
      if (!*is_wanted) return false;
      Expr total = sum->total;
      if (context_.target.processor == nullptr) total = rewrite(total, with_quick_powers);
      stage.value = name_bound_variables(replace({stage.value}, {reduction}, {total}).front());
      for (const Stage* producer : earlier)
        inline_into(stage, {producer->tensor, producer->indices, rounded(producer->value)});
      return true;
    }
    return false;
  }

  Context& context_;
  Flow& flow_;
  const std::set<TensorId>& streamed_;
  std::map<TensorId, const Stage*> producers_;
};

}  // namespace

void merge_dependent_reductions(Context& context, const std::set<TensorId>& streamed) {
  Merger(context, streamed).run();
}

}  // namespace tc::transform
