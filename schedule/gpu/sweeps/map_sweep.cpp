#include "schedule/gpu/sweeps/map_sweep.h"

#include <fmt/core.h>

#include <algorithm>

#include "dsl/algebra/floating.h"
#include "dsl/algebra/linear.h"
#include "dsl/algebra/rewrite.h"
#include "dsl/algebra/simplify.h"
#include "dsl/text.h"
#include "schedule/gpu/sweeps/computing.h"
#include "schedule/gpu/sweeps/normal_form.h"
#include "schedule/groups/pieces.h"
#include "transform/numerics/rare_cases.h"
#include "transform/products/product.h"

namespace tc::schedule {
namespace {

using sweeps::Output;
using sweeps::Sweep;
using sweeps::SweepLayout;

std::string describe(const Context& context, const sweeps::TileWalk& walk) {
  const Sweep& sweep = walk.sweep;
  const SweepLayout& layout = walk.layout;
  std::string text = fmt::format(
      "{}: a sweep on tensor cores by {}, {}x{} per step, {} product{}",
      dsl::join(sweep.outputs, ", ", [&](const Output& output) { return context.name_of(output.tensor); }),
      layout.engine == Engine::groups ? "warpgroups" : "warps", layout.rows(), layout.columns,
      sweep.products.size(), sweep.products.size() > 1 ? "s" : "");
  if (sweep.has_leads()) text += " in a chain";
  if (sweep.products.front().left.is_computed) text += " with a prologue";
  if (!sweep.members.empty()) text += fmt::format(", {} running totals", sweep.members.size());
  if (sweep.mix) text += ", and a last product";
  if (sweep.has_limbs()) text += ", in limbs of bfloat16";
  if (layout.splits > 1) text += fmt::format(", split over {} blocks", layout.splits);
  if (walk.mask.skips()) text += ", skipping masked tiles";
  return text + fmt::format(", about {:.1f} us", layout.estimate_us);
}

void write_by_warps(const sweeps::TileWalk& walk, const sweeps::Feeds& feeds,
                    const sweeps::Results& results) {
  const Expr number = walk.emitter.declare(floor_divide(walk.emitter.thread(), kGroupThreads));
  write_computing({walk, feeds, *supply_by_all_threads(walk, feeds), number}, results);
}

void write_by_groups(const sweeps::TileWalk& walk, const sweeps::Feeds& feeds,
                     const sweeps::Results& results) {
  Emitter& emitter = walk.emitter;
  const SweepLayout& layout = walk.layout;
  const sweeps::Loader loader(walk, feeds);
  std::optional<Turns> turns;
  if (layout.takes_turns) {
    turns.emplace(emitter, layout.groups);
    emitter.when(in_range(emitter.thread(), 1), [&] { turns->set_up(kGroupThreads / kWarp); });
  }
  emitter.barrier();
  // The shuffle tells the compiler that a warp agrees on it, so that descriptors can stay in uniform
  // registers.
  const Expr agreed =
      emitter.call(Type::int32, Primitive::shuffle,
                   {cast(Type::int32, floor_divide(emitter.thread(), kGroupThreads)), integer(0)});
  const Expr group = emitter.declare(cast(Type::int64, agreed), {0, layout.groups});
  const auto computing = [&] {
    if (layout.computing_registers > 0)
      emitter.call(Primitive::claim_registers, {}, {layout.computing_registers});
    const Expr number = emitter.declare(group, {0, layout.groups - 1});
    write_computing({walk, feeds, *loader.supply(), number, turns ? &*turns : nullptr,
                     turns ? turns->join(number) : nullptr},
                    results);
  };
  const auto loading = [&] {
    if (layout.copying_registers > 0)
      emitter.call(Primitive::release_registers, {}, {layout.copying_registers});
    loader.write_loading();
  };
  emitter.when(in_range(group, layout.groups), computing, loading);
}

/// Stores each of `stored`, whose tensors have the split as their first subscript if there are several.
Part write_part(const Context& context, const Sweep& sweep, const SweepLayout& layout,
                const std::vector<Output>& stored) {
  Emitter emitter(context.flow, layout.blocks, static_cast<int>(layout.threads()));
  emitter.set_unroll_limit(1);  // Only rare cases have loops of their own, and should take few registers.
  sweeps::Results results{.split = emitter.placeholder(layout.splits)};
  for (const Output& output : stored) {
    const std::vector<Expr> subscripts =
        layout.splits > 1 ? joined(std::vector{results.split}, output.indices) : output.indices;
    results.stores.push_back({output.tensor, emitter.offset_of(output.tensor, subscripts), output.value});
  }
  const sweeps::TileWalk walk(emitter, sweep, layout, context.target);
  const sweeps::Feeds feeds(walk);
  (layout.engine == Engine::groups ? write_by_groups : write_by_warps)(walk, feeds, results);
  Part part = std::move(emitter).finish();
  part.resident_blocks = static_cast<int>(layout.resident_blocks);
  part.description = describe(context, walk);
  part.scopes = {context.scope_of(sweep.outputs.front().tensor)};
  return part;
}

void shorten_math_in(Sweep& sweep) {
  std::vector<Expr*> all;
  for (Member& member : sweep.members) all.push_back(&member.term);
  for (sweeps::Factor* factor : sweep.factors()) all.push_back(&factor->value);
  for (sweeps::Score& score : sweep.scores) all.insert(all.end(), {&score.scale, &score.written});
  for (Output& output : sweep.outputs) all.push_back(&output.value);
  for (Expr* expr : all) *expr = *expr ? sweeps::in_short_forms(*expr) : nullptr;
  if (sweep.mix && sweep.members.empty())
    sweep.mix->product.left.value = sweeps::with_short_exponents(sweep.mix->product.left.value);
}

/// What blocks add up apart: the members and the mix, or else the bare scores.
std::vector<Member> split_members(const Sweep& sweep) {
  std::vector<Member> members = sweep.members;
  if (sweep.mix) members.push_back({Op::add, sweep.mix->product.left.value, sweep.mix->repair});
  for (size_t k = 0; !sweep.is_swept && k < sweep.scores.size(); ++k)
    members.push_back({Op::add, sweep.scores[k].symbol, own_member(static_cast<int>(k), Type::float32)});
  return members;
}

/// The stage that finishes `output` from the merged `totals`, which are in terms of the first output's
/// indices.
Stage merging_stage(Flow& flow, const Sweep& sweep, const Output& output, const Tuple& totals) {
  std::vector<Expr> parts = {output.value, output.is_trusted};
  if (sweep.is_swept) {
    for (Expr& part : parts) part = with_members(part, totals, {});
  } else {
    std::vector<Expr> scores;
    for (const sweeps::Score& score : sweep.scores) {
      const Expr& total = totals[scores.size()];
      scores.push_back(rounded(compute(Op::multiply, {total, score.scale})));
      if (score.written) scores.back() = with_fallback(flow, is_finite(total), scores.back(), score.written);
    }
    parts = replace(parts, sweep.symbols(), scores);
  }
  const Expr value = is_true(parts[1]) ? parts[0] : with_fallback(flow, parts[1], parts[0], output.written);
  const std::vector<Expr> indices = element_variables(flow.tensors[output.tensor].shape);
  std::vector<Expr> places;
  for (const Expr& index : sweep.outputs.front().indices) {
    const size_t own = std::ranges::find(output.indices, index) - output.indices.begin();
    places.push_back(own < indices.size() ? indices[own] : integer(0));
  }
  return {output.tensor, indices,
          name_bound_variables(substitute(value, sweep.outputs.front().indices, places))};
}

}  // namespace

Parts map_sweep(Context& context, Sweep sweep) {
  shorten_math_in(sweep);
  const SweepLayout layout = choose_layout(context, sweep);
  if (layout.splits == 1) {
    std::vector<Output> stored = sweep.outputs;
    for (Output& output : stored) {
      if (!is_true(output.is_trusted))
        output.value = with_fallback(context.flow, output.is_trusted, output.value, output.written);
    }
    return {write_part(context, sweep, layout, stored)};
  }
  const Output& first = sweep.outputs.front();
  const std::vector<Member> members = split_members(sweep);
  const Pieces pieces =
      make_pieces(context, {first.tensor, first.indices, first.written}, "pieces", members, layout.splits);
  std::vector<Output> stored;
  for (const Member& member : members) {
    const auto k = static_cast<int>(stored.size());
    stored.push_back(
        {pieces.tensors[k], first.indices, sweep.is_swept ? own_member(k, member.term->type) : member.term});
  }
  Parts parts{write_part(context, sweep, layout, stored)};
  for (const Output& output : sweep.outputs) {
    context.enter_phase(output.tensor, "total");
    const Stage merging = merging_stage(context.flow, sweep, output, pieces.totals);
    parts = joined(std::move(parts), map_stage(context, merging));
  }
  return parts;
}

}  // namespace tc::schedule
