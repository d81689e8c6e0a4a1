#include "schedule/gpu/sweeps/weighing.h"

#include <algorithm>
#include <map>

#include "dsl/algebra/linear.h"
#include "dsl/algebra/rewrite.h"
#include "dsl/bounds.h"
#include "plan/cost.h"
#include "schedule/gpu/products/map_by_fourier.h"
#include "schedule/gpu/sweeps/axes.h"
#include "schedule/gpu/sweeps/factors.h"
#include "schedule/gpu/sweeps/masks.h"
#include "schedule/gpu/sweeps/prologue.h"
#include "schedule/gpu/sweeps/sweep_layout.h"
#include "transform/analysis/readers.h"
#include "transform/analysis/traffic.h"

namespace tc::schedule::sweeps {
namespace {

/// Whether the library takes its terms as they lie. Several variables must run through memory as one, and
/// leave it enough results to fill the card.
bool has_one_depth(const TileProduct& product) {
  constexpr double kLeastResults = 1 << 20;
  const auto is_even = [](const Factor& factor) {
    if (factor.matrices.empty()) return false;
    const GlobalMatrix& matrix = factor.matrices.front();
    const Expr rest = minus(matrix.offset, times(matrix.depth, slope_of(matrix.offset, matrix.depth)));
    return is_true(matrix.guard) && !dsl::uses(rest, matrix.depth);
  };
  return product.left.depth.size() == 1 ||
         (is_even(product.left) && is_even(product.right) &&
          points_of(product.left.own) * points_of(product.right.own) >= kLeastResults);
}

/// Whether a library call does all of it in one pass: one product, scaled, with an addend or a rectifier.
bool is_plain_product(const Sweep& sweep) {
  const TileProduct& product = sweep.products.front();
  const std::vector<Expr> operations = dsl::collect(sweep.terms(), Kind::apply);
  return !sweep.reduces() && sweep.products.size() == 1 && has_one_depth(product) && !product.has_limbs() &&
         !product.left.is_computed && !sweep.has_ragged_factor() &&
         std::ranges::all_of(operations, [](const Expr& node) {
           return node->op == Op::add || node->op == Op::max || node->op == Op::multiply ||
                  node->op == Op::rounded;
         });
}

double bytes_read(const Flow& flow, const Expr& value) {
  double bytes = 0;
  for (const TensorId source : tensors_read({kNoTensor, {}, value})) bytes += bytes_of(flow.tensors[source]);
  return bytes;
}

/// How long a kernel takes that stores `limbs` copies of `count` elements of `value`.
double storing_us(const Context& context, const Expr& value, double count, int64_t limbs) {
  const double written_bytes = count * static_cast<double>(limbs * kNarrowBytes);
  return launches_us(context.target, 1) +
         std::max(memory_us(context.target, bytes_read(context.flow, value) + written_bytes),
                  instructions_us(context.target, count * instruction_estimate({value})));
}

/// A sweep with all that must come before it.
struct Option {
  Sweep sweep;
  double us = 0;
  double packed_bytes = 0;
  double moved_bytes = 0;  ///< The least that any mapping reads and writes.
};

OrDeclined<Option> estimate(const Context& context, Sweep sweep) {
  const Flow& flow = context.flow;
  Option option;
  std::set<Expr> seen;
  for (TileProduct* product : sweep.all_products()) {
    for (Factor* factor : {&product->left, &product->right}) {
      if (factor->is_computed) continue;
      const std::optional<GlobalMatrix> matrix = as_matrix(flow, *product, *factor);
      if (matrix) factor->matrices = {*matrix};
      const Expr value = with_own_sources(flow, factor->value);
      if ((matrix && is_stored(value)) || !seen.insert(value).second) continue;
      const double count = packed_count(flow, sweep, *product, *factor);
      option.us += storing_us(context, value, count, factor->limbs);
      option.packed_bytes += count * static_cast<double>(factor->limbs * kNarrowBytes);
    }
  }
  const OrDeclined<SweepLayout> layout = best_layout(sweep, context.target);
  if (!layout) return layout.declined();
  const Output& output = sweep.outputs.front();
  option.moved_bytes = bytes_of(flow.tensors[output.tensor]) + bytes_read(flow, sweep.whole);
  // Other mappings read a cache to its end.
  const double share = Mask(sweep, Mask::Use::estimate).has_open_lengths() ? 0.5 : 1;
  option.us += share * std::max(layout->estimate_us,
                                memory_us(context.target, std::max(option.moved_bytes, option.packed_bytes)));
  option.sweep = std::move(sweep);
  return option;
}

double product_us(const Context& context, const Sweep& sweep, const TileProduct& product, bool is_mix) {
  const Rates::Library& library = context.target.rates.library;
  const double rows = product.has_limbs()
                          ? points_of(sweep.rows)
                          : static_cast<double>(dsl::round_up(count_of(sweep.rows).typical(), kStripRows));
  const double terms =
      points_of(sweep.batch) * rows * points_of(product.right.own) * points_of(product.right.depth);
  const bool is_unaligned =
      (product.right.depth.size() > 1 && !is_mix) || product.left.is_ragged() || product.right.is_ragged();
  const double speed = product.has_limbs() ? 1
                       : is_unaligned      ? library.unaligned_narrow_speed
                                           : library.narrow_speed;
  return launches_us(context.target, 1) + instructions_us(context.target, terms / speed);
}

/// For a share of another mapping for each product, and a pass over each tensor in between.
double apart_us(const Context& context, const Cone& cone, double moved_bytes) {
  const Flow& flow = context.flow;
  const Sweep& sweep = cone.sweep;
  double us = 0;
  for (const TileProduct& product : sweep.products) us += product_us(context, sweep, product, false);
  const Output& output = sweep.outputs.front();
  if (const std::optional<Product> plain =
          find_product(context, {output.tensor, output.indices, sweep.whole}))
    us = std::min(us, fourier_us(*plain, context.target));
  if (!cone.has_host) us /= static_cast<double>(cone.sharers);
  for (const Mix& mix : sweep.mixes) us += product_us(context, sweep, mix.product, true);
  for (const TileProduct* product : sweep.all_products()) {
    for (const Factor* factor : {&product->left, &product->right}) {
      const Expr value = with_own_sources(flow, factor->value);
      if (!factor->is_computed && !is_stored(value))
        us += storing_us(context, value, packed_count(flow, sweep, *product, *factor), 1);
    }
  }
  const double passes_us = memory_us(context.target, moved_bytes);
  // The tiled mapping takes in a map of one product too.
  if (sweep.has_limbs() && !sweep.reduces() && sweep.products.size() == 1) return std::max(us, passes_us);
  // Sharers store a tensor once between them.
  const double share = cone.has_host ? 1 : 1 / static_cast<double>(cone.sharers);
  for (const TensorId tensor : cone.inlined)
    us += launches_us(context.target, 1) +
          memory_us(context.target, (1 + share) * bytes_of(flow.tensors[tensor]));
  return us + passes_us;
}

std::optional<std::string> objection_to(const Option& option, bool has_host, double other_us) {
  constexpr double kLeastTerms = 1 << 24;
  constexpr double kFreeBytes = 1 << 28;
  const Sweep& sweep = option.sweep;
  if (is_plain_product(sweep) && !has_host) return "it is a plain product";
  if (points_of(sweep.batch) * points_of(sweep.rows) * points_of(sweep.columns) *
          points_of(sweep.products.front().left.depth) <
      kLeastTerms)
    return "it is too small";
  if (option.packed_bytes > std::max(kFreeBytes, 4 * option.moved_bytes))
    return "copies of its factors would take too much memory";
  return option.us > other_us ? std::optional(estimated_slower(option.us, other_us)) : std::nullopt;
}

}  // namespace

std::optional<Declined> weigh(Context& context, Cone& cone) {
  const TensorId tensor = cone.sweep.outputs.front().tensor;
  // By the value of the knob `prologue`.
  std::vector<std::optional<Sweep>> ways{cone.sweep, with_prologue(context.flow, cone.sweep)};
  if (!cone.sweep.is_swept && !cone.sweep.has_leads())
    ways.push_back(with_prologue(context.flow, transposed(cone.sweep)));
  std::map<int64_t, Option> options;
  std::optional<Declined> reason;
  for (int64_t k = 0; k < std::ssize(ways); ++k) {
    OrDeclined<Option> option = ways[k] ? estimate(context, std::move(*ways[k])) : Declined::unrelated();
    if (option) options.emplace(k, std::move(*option));
    if (!option && !reason) reason = option.declined();
  }
  if (options.empty()) return reason;
  const auto& [suggested, best] =
      *std::ranges::min_element(options, {}, [](const auto& entry) { return entry.second.us; });
  Cone placed = cone;
  if (best.sweep.has_ragged_factor()) placed.sweep = best.sweep;
  const std::optional<std::string> objection =
      objection_to(best, cone.has_host, apart_us(context, placed, best.moved_bytes));
  if (!context.pick_flag(tensor, "sweep", !objection)) return turned_off(context, tensor, "sweep", objection);
  std::vector<int64_t> candidates;
  for (const auto& entry : options) candidates.push_back(entry.first);
  cone.sweep = std::move(options.at(context.pick(tensor, "prologue", suggested, candidates)).sweep);
  return std::nullopt;
}

}  // namespace tc::schedule::sweeps
