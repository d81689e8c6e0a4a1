#include "schedule/gpu/contraction/map_contraction.h"

#include <limits>
#include <optional>
#include <span>

#include "dsl/algebra/floating.h"
#include "dsl/algebra/rewrite.h"
#include "dsl/algebra/simplify.h"
#include "dsl/assumptions.h"
#include "dsl/text.h"
#include "schedule/gpu/contraction/search.h"
#include "schedule/gpu/contraction/tensor_cores.h"
#include "schedule/gpu/contraction/tiled_kernel.h"
#include "schedule/groups/pieces.h"
#include "transform/numerics/rare_cases.h"
#include "transform/products/guards.h"
#include "transform/products/product.h"

namespace tc::schedule {
namespace {

using contraction::Choice;
using contraction::Contraction;
using contraction::Cut;
using contraction::Tiling;

/// Nothing if tiles are likely to pay.
std::optional<std::string> why_not_worth_tiling(const Contraction& found) {
  constexpr double kLeastReuse = 3.5;
  constexpr double kLeastLength = 8;
  constexpr double kLeastPoints = 1 << 16;
  constexpr double kSmallWindow = 16;  // The first cache serves one of these as well as shared memory would.
  const double length = found.point_count() / found.output_count();
  if (found.reuse() < kLeastReuse)
    return fmt::format("it uses each value of an operand only {:.1f} times", found.reuse());
  if (found.point_count() < kLeastPoints)
    return fmt::format("it is too small: {:.0f} terms, where tiles pay from {:.0f}", found.point_count(),
                       kLeastPoints);
  if (length < kLeastLength || std::max(length, found.reuse()) <= kSmallWindow)
    return fmt::format("its reduction is too short: {:.0f} terms for each result", length);
  return std::nullopt;
}

std::string describe(const Context& context, const Stage& stage, const Choice& choice) {
  const Contraction& found = *choice.form;
  const Tiling& tiling = choice.tiling;
  const std::span outputs(tiling.cuts.data(), found.output_rank);
  std::string text = fmt::format(
      "{}: tiled, {} points per block and {} per thread, {} operands in shared memory in {} chunks of {}",
      context.name_of(stage.tensor),
      dsl::join(outputs, "x", [](const Cut& cut) { return std::to_string(cut.span()); }),
      dsl::join(outputs, "x", [](const Cut& cut) { return std::to_string(cut.tile); }), found.sources.size(),
      tiling.trips, tiling.chunk_steps * tiling.step_points * tiling.slices);
  if (found.cores) text += ", on tensor cores";
  if (tiling.slices > 1) text += fmt::format(", shared by {} threads", tiling.slices);
  if (tiling.splits > 1) text += fmt::format(", split over {} blocks", tiling.splits);
  return text + fmt::format(", about {:.1f} us", choice.estimate_us);
}

Part write_part(const Context& context, const Stage& stage, const Choice& choice) {
  Part part = write_tiled_kernel(context.flow, stage, *choice.form, choice.tiling);
  part.resident_blocks = static_cast<int>(choice.resident_blocks);
  part.description = describe(context, stage, choice);
  part.estimate_us = choice.estimate_us;
  return part;
}

/// Stores the reduction's `splits` pieces alone, and leaves the rest of the stage to another launch.
Parts map_in_two(Context& context, Stage stage, const Choice& choice) {
  const Expr& reduction = choice.form->reductions.front();
  const Pieces pieces = make_pieces(context, stage, "pieces", members_of(reduction), choice.tiling.splits);
  Parts parts{write_part(context, {pieces.tensors.front(), stage.indices, reduction}, choice)};
  parts.front().scopes = {context.scope_of(stage.tensor)};
  stage.value = replace({stage.value}, {reduction}, pieces.totals).front();
  context.enter_phase(stage.tensor, "total");
  std::ranges::move(map_stage(context, stage), std::back_inserter(parts));
  return parts;
}

std::vector<Contraction> forms_of(const Contraction& plain,
                                  const OrDeclined<std::vector<Contraction>>& on_cores) {
  return on_cores ? joined(std::vector{plain}, *on_cores) : std::vector{plain};
}

}  // namespace

double tiled_us(const Context& context, const Stage& written) {
  const dsl::Attempt trial;
  const OrDeclined<Contraction> found =
      contraction::find_contraction(context.flow, with_short_product(context, written, nullptr));
  if (!found || why_not_worth_tiling(*found)) return std::numeric_limits<double>::infinity();
  return least_estimate_us(forms_of(*found, on_tensor_cores(context.flow, *found, context.target)),
                           context.target);
}

Mapped map_contraction(Context& context, const Stage& written) {
  Stage stage = with_short_product(context, written, &context.flow);
  const OrDeclined<Contraction> found = contraction::find_contraction(context.flow, stage);
  if (!found) return found.declined();
  if (found->reuse() < 1.5) {
    return found->sources.size() == 1
               ? Declined::unrelated()
               : Declined("it uses each value of an operand about once, so shared memory saves no loads");
  }
  const std::optional<std::string> objection = why_not_worth_tiling(*found);
  if (!context.pick_flag(stage.tensor, "tiled", !objection))
    return turned_off(context, stage.tensor, "tiled", objection);
  const OrDeclined<std::vector<Contraction>> on_cores = on_tensor_cores(context.flow, *found, context.target);
  if (!on_cores) note_declined(context, stage.tensor, contraction::kTensorCores, on_cores.declined());
  const std::vector<Contraction> forms = forms_of(*found, on_cores);
  const OrDeclined<Choice> choice = choose_tiling(context, stage.tensor, forms);
  if (!choice) return choice.declined();
  if (choice->form->has_limbs()) {
    const Expr& sum = found->reductions.front();
    stage.value =
        replace({stage.value}, {sum}, {with_fallback(context.flow, is_finite(sum), sum, sum)}).front();
  }
  if (choice->tiling.splits > 1) return map_in_two(context, stage, *choice);
  Parts parts{write_part(context, stage, *choice)};
  parts.front().scopes = {context.scope_of(stage.tensor)};
  return parts;
}

}  // namespace tc::schedule
