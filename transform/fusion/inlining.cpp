#include "transform/fusion/inlining.h"

#include <algorithm>

#include "dsl/algebra/floating.h"
#include "dsl/algebra/rewrite.h"
#include "dsl/algebra/simplify.h"
#include "dsl/text.h"
#include "plan/cost.h"
#include "transform/analysis/readers.h"
#include "transform/analysis/rows.h"
#include "transform/analysis/traffic.h"
#include "transform/analysis/versions.h"
#include "transform/fusion/windows.h"
#include "transform/numerics/one_value.h"

namespace tc::transform {
namespace {

/// Keeps one kernel's text, and so its compile time, bounded however long a chain is.
constexpr int64_t kMostNodes = 800;
constexpr int64_t kShortIndex = 4;
constexpr double kShortFormula = 40;  // Instructions.

struct Use {
  const Stage* reader;
  Expr read;
};

/// The reason against inlining, if any. The tuner may overrule one that is not final.
struct Verdict {
  std::string objection;
  bool is_final = false;
};

int64_t node_count(const std::vector<Expr>& roots) {
  int64_t count = 0;
  dsl::visit(roots, [&](const Expr& node) { count += node->operands.empty() ? 0 : 1; });
  return count;
}

/// The reductions that the read sits in and moves along, the outermost last.
std::vector<Expr> enclosing_reductions(const Use& use) {
  std::vector<Expr> reductions = dsl::collect(expressions_of(*use.reader), Kind::reduce);
  const auto moves = [&](const Expr& variable) { return dsl::uses(use.read, variable); };
  std::erase_if(reductions, [&](const Expr& reduction) {
    return std::ranges::none_of(bound_variables(reduction), moves) ||
           std::ranges::count(dsl::collect({reduction}, Kind::read), use.read) == 0;
  });
  return reductions;
}

/// Reductions over the same variables stand side by side, and share one loop.
double enclosing_points(const Use& use) {
  double points = 1;
  std::vector<std::vector<Expr>> loops;
  for (const Expr& reduction : enclosing_reductions(use)) {
    if (std::ranges::count(loops, bound_variables(reduction)) > 0) continue;
    loops.push_back(bound_variables(reduction));
    points *= static_cast<double>(point_count(reduction));
  }
  return points;
}

double evaluations(const Use& use) { return points_of(use.reader->indices) * enclosing_points(use); }

/// As `evaluations`, but a reduction that a team of threads shares counts once for all its elements,
/// and so does a term that neighbouring windows share in a thread of a GPU.
double shared_evaluations(const Target& target, const Use& use) {
  const std::vector<Expr> reductions = enclosing_reductions(use);
  if (reductions.empty() || !is_map(*use.reader)) return evaluations(use);
  if (target.processor == nullptr && reductions.size() == 1 && sliding_index(*use.reader, use.read))
    return points_of(use.reader->indices) * (1 + (enclosing_points(use) - 1) / kSlidingTile);
  const double shared = points_of(used_by(reductions.back(), use.reader->indices)) * enclosing_points(use);
  const bool is_row = shared == points_of(use.reader->indices);
  if (point_count(reductions.back()) <= kShortReduction) return is_row ? shared : evaluations(use);
  // One thread takes all values of a short index, such as a coordinate.
  for (const Expr& index : unused_by(use.read, used_by(reductions.back(), use.reader->indices))) {
    if (extent_of(index).typical() <= kShortIndex) return shared / points_of({index});
  }
  return shared;
}

bool has_bare_subscripts(const Expr& read) {
  const auto is_variable = [](const Expr& subscript) { return subscript->kind == Kind::variable; };
  const auto is_bare = [&](const Expr& subscript) {
    return is_variable(subscript) || dsl::as_extent(subscript);
  };
  return std::ranges::all_of(read->operands, is_bare) &&
         std::ranges::count_if(read->operands, is_variable) == std::ssize(read->variables);
}

bool has_varying_sum(const Expr& value) {
  return std::ranges::any_of(dsl::collect({value}, Kind::reduce), [](const Expr& reduction) {
    return dsl::is_floating(reduction->type) && varies(extents_of(bound_variables(reduction)));
  });
}

class Inliner {
 public:
  Inliner(Context& context, const std::set<TensorId>& streamed)
      : context_(context), flow_(context.flow), streamed_(streamed), overwriters_(overwriters_of(flow_)) {}

  /// Goes from the last stage to the first, so that a stage's readers already have their final form.
  void run(bool is_elementwise_only) {
    std::vector<std::set<size_t>> readers = readers_of(flow_);
    for (size_t position = flow_.stages.size(); position-- > 0;) {
      const Stage& producer = flow_.stages[position];
      if (!is_map(producer) || streamed_.contains(producer.tensor)) continue;
      const std::vector<Use> uses = uses_of(producer, readers[producer.tensor]);
      if (uses.empty() || (is_elementwise_only && !is_elementwise_chain(producer, uses))) continue;
      if (!decide(producer, uses)) continue;
      copy_into(readers[producer.tensor], flow_.stages[position], uses);
      for (const TensorId source : tensors_read(producer)) {
        readers[source].insert(readers[producer.tensor].begin(), readers[producer.tensor].end());
        if (!flow_.tensors[producer.tensor].slot) readers[source].erase(position);
      }
    }
    drop_unread_stages(flow_);
  }

 private:
  /// Where an element is then computed more than once, all copies must round alike.
  void copy_into(const std::set<size_t>& readers, Stage& producer, const std::vector<Use>& uses) {
    const bool shares_sums = reduces(producer, uses);
    if (is_copied(producer, uses) || evaluations(uses.front()) > points_of(producer.indices))
      producer.value = settled(producer.value, shares_sums ? 0 : kShortReduction, context_.target.is_strict);
    // A sum inside another runs in order. Any other a mapping might reorder, unless it is written out.
    Stage written_out = producer;
    if (is_copied(producer, uses) && !shares_sums) written_out.value = with_sums_written_out(producer.value);
    for (const size_t position : readers) {
      Stage& reader = flow_.stages[position];
      const bool is_nested = std::ranges::all_of(
          uses, [&](const Use& use) { return use.reader != &reader || enclosing_points(use) > 1; });
      inline_into(reader, is_nested ? producer : written_out);
    }
    if (flow_.tensors[producer.tensor].slot) producer.value = written_out.value;
  }

  [[nodiscard]] bool reduces(const Stage& producer, const std::vector<Use>& uses) const {
    // A copy of a short sum is written out, which would pin its length.
    const bool cannot_be_copied = is_copied(producer, uses) && has_varying_sum(producer.value);
    return !long_reductions(producer).empty() || cannot_be_copied ||
           is_short_row(producer, principal_uses(uses));
  }

  [[nodiscard]] bool is_copied(const Stage& producer, const std::vector<Use>& uses) const {
    return uses.size() > 1 || flow_.tensors[producer.tensor].slot;
  }

  [[nodiscard]] std::vector<Use> uses_of(const Stage& producer, const std::set<size_t>& readers) const {
    std::vector<Use> uses;
    for (const size_t position : readers) {
      const Stage& reader = flow_.stages[position];

      for (const Expr& read : reads_of(reader, producer.tensor)) uses.push_back({&reader, read});
    }
    return uses;
  }

  /// Outputs of one shape share a kernel, where they share what was inlined into several of them.
  [[nodiscard]] bool is_elementwise_chain(const Stage& producer, const std::vector<Use>& uses) const {
    const bool is_alone = uses.size() == 1 && !flow_.tensors[producer.tensor].slot;
    return dsl::collect({producer.value}, Kind::reduce).empty() &&
           std::ranges::all_of(uses, [&](const Use& use) {
             return is_elementwise(flow_, *use.reader, use.read) &&
                    (is_alone || flow_.tensors[use.reader->tensor].slot);
           });
  }

  bool decide(const Stage& producer, const std::vector<Use>& uses) {
    const Verdict verdict = judge(producer, uses);
    const bool inlines =
        context_.pick(producer.tensor, "inline", !verdict.is_final && verdict.objection.empty() ? 1 : 0,
                      {0, verdict.is_final ? 0 : 1}) != 0;
    const std::string name = context_.name_of(producer.tensor);
    if (inlines) {
      context_.notes.push_back(fmt::format("{} is inlined into {}", name, reader_name(*uses.front().reader)));
    } else if (!flow_.tensors[producer.tensor].slot) {
      context_.notes.push_back(fmt::format(
          "{} is stored: {}", name, verdict.objection.empty() ? "an option says so" : verdict.objection));
    }
    return inlines;
  }

  [[nodiscard]] std::string reader_name(const Stage& reader) const {
    return reader.tensor == kNoTensor ? "a check" : context_.name_of(reader.tensor);
  }

  [[nodiscard]] Verdict judge(const Stage& producer, const std::vector<Use>& uses) const {
    if (flow_.tensors[producer.tensor].must_be_stored)
      return {"the steps that read it take it from memory", true};
    const auto last_reader = static_cast<size_t>(uses.back().reader - flow_.stages.data());
    for (const TensorId source : tensors_read(producer)) {
      if (overwriters_[source] < last_reader) return {"what it reads is overwritten before it is used", true};
    }
    const int64_t nodes = node_count({producer.value});
    for (const Use& use : uses) {
      const int64_t copies = std::ranges::count(uses, use.reader, &Use::reader);
      if (nodes * copies + node_count(expressions_of(*use.reader)) > kMostNodes)
        return {"its reader would grow too long", true};
    }
    if (is_elementwise_chain(producer, uses)) return {};
    const auto is_gather = [](const Expr& read) { return !dsl::collect(read->operands, Kind::read).empty(); };
    if (std::ranges::any_of(dsl::collect({producer.value}, Kind::read), is_gather) &&
        std::ranges::count_if(uses, is_gather, &Use::read) > 1)
      return {"each of several gathers from it would become a chain of loads"};
    if (flow_.tensors[producer.tensor].slot && !can_share_a_kernel(producer, uses))
      return {"it is an output", true};
    if (reduces(producer, uses)) return judge_reduction(producer, principal_uses(uses));
    if (flow_.tensors[producer.tensor].slot) return {};
    double repeats = -points_of(producer.indices);
    for (const Use& use : uses) repeats += shared_evaluations(context_.target, use);
    const double read_instructions = 2;
    const double extra_us = instructions_us(
        context_.target, repeats * (instruction_estimate({producer.value}) - read_instructions));
    std::set<const Stage*> readers;
    for (const Use& use : uses) readers.insert(use.reader);
    const double passes = is_vast(producer) ? 1 + static_cast<double>(readers.size()) : 2;
    const double saved_us =
        launches_us(context_.target, 0.5) + memory_us(context_.target, passes * bytes_of(producer));
    if (extra_us > saved_us)
      return {"recomputing it would cost more than storing it", extra_us > 16 * saved_us};
    const bool feeds_contraction = std::ranges::any_of(
        uses, [&](const Use& use) { return enclosing_points(use) > 1 && has_reuse(*use.reader); });
    const bool fits = bytes_of(producer) <= static_cast<double>(context_.target.scratch_bytes);
    const bool is_seldom_read = is_vast(producer) && repeats < kShortReduction * points_of(producer.indices);
    if (feeds_contraction && fits && !is_seldom_read && producer.value->kind != Kind::read)
      return {"a contraction reads each element many times"};
    return {};
  }

  /// Leaves out the uses in outputs that will share the kernel of another use: those of its shape that read
  /// the same, and those of the producer's shape beside a larger one.
  [[nodiscard]] std::vector<Use> principal_uses(std::vector<Use> uses) const {
    const Use largest =
        std::ranges::max(uses, {}, [](const Use& use) { return points_of(use.reader->indices); });
    if (evaluations(largest) == points_of(largest.reader->indices) &&
        !is_elementwise(flow_, *largest.reader, largest.read)) {
      std::erase_if(uses, [&](const Use& use) {
        const bool is_sibling = use.read == largest.read && use.reader->indices == largest.reader->indices;
        return use.reader != largest.reader && is_map(*use.reader) &&
               flow_.tensors[use.reader->tensor].slot &&
               (is_sibling || is_elementwise(flow_, *use.reader, use.read));
      });
    }
    return uses;
  }

  /// Whether `producer` reduces rows that its one reader then walks again.
  [[nodiscard]] bool is_short_row(const Stage& producer, const std::vector<Use>& uses) const {
    const std::vector<Expr> reductions = dsl::collect({producer.value}, Kind::reduce);
    const Use& use = uses.front();
    return !reductions.empty() && uses.size() == 1 && is_map(*use.reader) && has_bare_subscripts(use.read) &&
           !streamed_.contains(use.reader->tensor) && enclosing_points(use) == 1 &&
           count_of(use.reader->indices) ==
               count_of(producer.indices) * count_of(bound_variables(reductions.back()));
  }

  /// Whether the output `producer` is a statistic of its reader's rows, or the term of such statistics.
  [[nodiscard]] bool can_share_a_kernel(const Stage& producer, const std::vector<Use>& uses) const {
    const auto is_row_wise = [&](const Use& use) {
      return is_map(*use.reader) && flow_.tensors[use.reader->tensor].slot && has_bare_subscripts(use.read) &&
             !streamed_.contains(use.reader->tensor) && !has_reuse(*use.reader);
    };
    if (!std::ranges::all_of(uses, is_row_wise)) return false;
    const std::vector<Use> principal = principal_uses(uses);
    const Stage& reader = *principal.front().reader;
    if (principal.size() == 1 && points_of(reader.indices) > kShortReduction * points_of(producer.indices))
      return !long_reductions(producer).empty() || instruction_estimate({producer.value}) < kShortFormula;
    const auto is_same_shape = [&](const Use& use) { return is_elementwise(flow_, *use.reader, use.read); };
    return dsl::collect({producer.value}, Kind::reduce).empty() && std::ranges::any_of(uses, is_same_shape) &&
           std::ranges::all_of(
               uses, [&](const Use& use) { return is_same_shape(use) || enclosing_points(use) > 1; });
  }

  [[nodiscard]] Verdict judge_reduction(const Stage& producer, const std::vector<Use>& uses) const {
    if (uses.size() > 1) return {"it is a reduction that is read in several places", true};
    const Use& use = uses.front();
    if (!is_map(*use.reader) || streamed_.contains(use.reader->tensor) || !has_bare_subscripts(use.read))
      return {"it is a reduction whose reader has another form", true};
    const auto elements = points_of(producer.indices);
    const bool is_repeated = evaluations(use) > elements;
    if (const double points = enclosing_points(use); points > 1) {
      if (is_repeated) return {"it is a reduction that another would repeat", true};
      constexpr double kManyPoints = 256;
      return is_vast(producer) && points >= kManyPoints &&
                     instruction_estimate({producer.value}) < 8 * kManyPoints
                 ? Verdict{}
                 : Verdict{"it is faster as a reduction of its own"};
    }
    if (!long_reductions(*use.reader).empty() && (has_reuse(producer) || has_reuse(*use.reader))) {
      return {"a contraction is faster in a kernel without other reductions", is_repeated};
    }
    bool feeds_reduction = false;
    for (const Expr& other : long_reductions(*use.reader)) {
      if (other->variables != use.read->variables) return {"its reader reduces along other dimensions", true};
      feeds_reduction =
          feeds_reduction || std::ranges::count(dsl::collect({other}, Kind::read), use.read) > 0;
    }
    return is_repeated || feeds_reduction ? judge_row_reduction(producer, use) : Verdict{};
  }

  /// One team of threads would reduce a row and then write all that depends on it.
  [[nodiscard]] Verdict judge_row_reduction(const Stage& producer, const Use& use) const {
    const int64_t rows = count_of(producer.indices).typical();
    const int64_t points = point_count(dsl::collect({producer.value}, Kind::reduce).back());
    if (count_of(use.reader->indices).typical() / rows > std::max<int64_t>(4 * points, 64) ||
        has_reuse(producer)) {
      return {"each result is used far more widely than it is reduced", true};
    }
    if (has_too_few_rows(context_, producer)) return {"there are too few rows to give each to one block"};
    return {};
  }

  /// Whether a reduction visits the elements of even its largest operand many times.
  [[nodiscard]] bool has_reuse(const Stage& stage) const {
    return std::ranges::any_of(long_reductions(stage), [&](const Expr& reduction) {
      const double visits =
          static_cast<double>(point_count(reduction)) * points_of(used_by(reduction, stage.indices));
      const std::vector<Access> reads = reads_by_size(flow_, {reduction});
      return !reads.empty() && visits * reads.front().element_bytes >= 4 * reads.front().bytes;
    });
  }

  [[nodiscard]] bool is_vast(const Stage& stage) const {
    return bytes_of(stage) > static_cast<double>(context_.target.l2_bytes);
  }

  static double bytes_of(const Stage& stage) {
    return points_of(stage.indices) * dsl::size_in_bytes(stage.value->type);
  }

  Context& context_;
  Flow& flow_;
  const std::set<TensorId>& streamed_;
  std::vector<size_t> overwriters_;
};

}  // namespace

void inline_into(Stage& reader, const Stage& producer) {
  change_expressions(reader, [&](const Expr& expr) {
    return name_bound_variables(rewrite(expr, [&](const Expr& node) {
      return node->kind == Kind::read && node->id == producer.tensor
                 ? substitute(producer.value, producer.indices, node->operands)
                 : nullptr;
    }));
  });
}

void inline_elementwise(Context& context) { Inliner(context, {}).run(true); }

void inline_temporaries(Context& context, const std::set<TensorId>& streamed) {
  Inliner(context, streamed).run(false);
}

}  // namespace tc::transform
