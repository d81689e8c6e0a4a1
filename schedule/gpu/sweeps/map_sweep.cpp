#include "schedule/gpu/sweeps/map_sweep.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "dsl/algebra/floating.h"
#include "dsl/algebra/linear.h"
#include "dsl/algebra/rewrite.h"
#include "dsl/algebra/simplify.h"
#include "dsl/text.h"
#include "schedule/gpu/sweeps/computing.h"
#include "schedule/gpu/sweeps/factors.h"
#include "schedule/gpu/sweeps/quick_functions.h"
#include "schedule/groups/pieces.h"
#include "transform/memory/padding.h"
#include "transform/numerics/rare_cases.h"
#include "transform/products/product.h"

namespace tc::schedule {
namespace {

using sweeps::Output;
using sweeps::Sweep;
using sweeps::SweepLayout;
using sweeps::Variables;

std::string describe(const Context& context, const sweeps::TileWalk& walk) {
  const Sweep& sweep = walk.sweep;
  const SweepLayout& layout = walk.layout;
  std::string text =
      fmt::format("{}: a sweep on tensor cores by {}, {}x{} per step, {} product{}",
                  dsl::join(sweep.tensors(), ", ", [&](TensorId tensor) { return context.name_of(tensor); }),
                  layout.engine == Engine::groups ? "warpgroups" : "warps", layout.rows(), layout.columns,
                  sweep.products.size(), sweep.products.size() > 1 ? "s" : "");
  if (sweep.has_leads()) text += " in a chain";
  if (sweep.products.front().left.is_computed) text += " with a prologue";
  if (!sweep.summed.empty()) text += ", summed over the batch";
  if (sweep.is_swept && !sweep.members.empty())
    text += fmt::format(", {} running totals", sweep.members.size());
  if (sweep.mixes.size() == 1) text += ", and a last product";
  if (sweep.mixes.size() > 1) text += fmt::format(", and {} last products", sweep.mixes.size());
  if (sweep.crossing) text += ", with one more that is added to memory";
  if (sweep.has_limbs()) text += ", in limbs of bfloat16";
  if (layout.is_split()) text += fmt::format(", split over {} blocks", layout.splits.typical());
  if (walk.skips()) text += ", skipping masked tiles";
  if (layout.has_tables) text += " by tables";
  return text + fmt::format(", about {:.1f} us", layout.estimate_us);
}

void write_by_warps(const sweeps::TileWalk& walk, const sweeps::Feeds& feeds,
                    const sweeps::Results& results) {
  const Expr number = walk.emitter.declare(floor_divide(walk.emitter.thread(), kGroupThreads));
  write_computing({walk, feeds, *supply_by_all_threads(walk, feeds), number}, results);
}

void write_by_groups(const sweeps::TileWalk& walk, const sweeps::Feeds& feeds, const sweeps::Results& results,
                     TensorId sums) {
  Emitter& emitter = walk.emitter;
  const SweepLayout& layout = walk.layout;
  std::optional<sweeps::Board> board;
  if (layout.crossing) board.emplace(walk, sums);
  std::optional<sweeps::ColumnFeed> columns;
  if (!walk.column_values.values.empty()) columns.emplace(walk);
  const sweeps::Loader loader(walk, feeds, columns);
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
    std::optional<Ring::Cursor> cursor;
    if (columns) cursor.emplace(columns->ring());
    std::optional<sweeps::Crosser> crosser;
    if (board) crosser.emplace(walk, *board);
    const auto pointer = [](const auto& optional) { return optional ? &*optional : nullptr; };
    write_computing(
        {walk, feeds, *loader.supply(), number, pointer(turns), turns ? turns->join(number) : nullptr,
         pointer(columns), pointer(cursor), pointer(crosser)},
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
/// `sums` are those of a crossing.
Parts write_parts(Context& context, const Sweep& sweep, const SweepLayout& layout,
                  const std::vector<Output>& stored, TensorId sums) {
  const sweeps::MaskTables tables = sweeps::MaskTables::of(context, sweep, layout);
  Parts parts;
  for (const Stage& stage : tables.stages) parts = joined(std::move(parts), map_stage(context, stage));
  Emitter emitter(context.flow, layout.blocks, static_cast<int>(layout.threads()));
  emitter.set_unroll_limit(1);  // Only rare cases have loops of their own, and should take few registers.
  sweeps::Results results{.split = emitter.placeholder(layout.splits)};
  for (const Output& output : stored) {
    const std::vector<Expr> subscripts =
        layout.is_split() ? joined(std::vector{results.split}, output.indices) : output.indices;
    results.stores.push_back({output.tensor, emitter.offset_of(output.tensor, subscripts), output.value});
  }
  for (const TensorId tensor : sweep.tensors()) {
    if (has_padded_rows(context.flow.tensors[tensor])) results.padded.insert(tensor);
  }
  for (const Output& output : sweep.pair_outputs)
    results.pair_stores.push_back({output.tensor, emitter.offset_of(output.tensor, output.indices),
                                   sweeps::in_short_forms(output.value)});
  const sweeps::TileWalk walk(emitter, sweep, layout, tables, context.target);
  const sweeps::Feeds feeds(context.flow, walk);
  layout.engine == Engine::groups ? write_by_groups(walk, feeds, results, sums)
                                  : write_by_warps(walk, feeds, results);
  Part& part = parts.emplace_back(std::move(emitter).finish());
  part.resident_blocks = static_cast<int>(layout.resident_blocks);
  part.description = describe(context, walk);
  part.estimate_us = layout.estimate_us;
  part.scopes = {context.scope_of(sweep.outputs.front().tensor)};
  return parts;
}

void shorten_math_in(Sweep& sweep) {
  std::vector<Expr*> all;
  for (Member& member : sweep.members) member.term = term_in_short_forms(sweep, member);
  for (sweeps::Factor* factor : sweep.factors()) all.push_back(&factor->value);
  for (sweeps::Score& score : sweep.scores) all.insert(all.end(), {&score.scale, &score.written});
  for (Output& output : sweep.outputs) all.push_back(&output.value);
  for (Expr* expr : all) *expr = *expr ? sweeps::in_short_forms(*expr) : nullptr;
  for (sweeps::Mix& mix : sweep.mixes) {
    if (sweep.members.empty()) mix.product.left.value = sweeps::with_short_exponents(mix.product.left.value);
  }
  if (!sweep.summed.empty())
    sweep.members.front().term = sweeps::with_short_exponents(sweep.members.front().term);
}

Expr trusted_value(Flow& flow, const Output& output) {
  return is_true(output.is_trusted) ? output.value
                                    : with_fallback(flow, output.is_trusted, output.value, output.written);
}

/// Maps the stage that gives `output` its `value`, which is in terms of `indices`. Those include its own.
Parts finish_output(Context& context, const Output& output, const Variables& indices, const Expr& value) {
  const std::vector<Expr> elements = element_variables(context.flow.tensors[output.tensor].shape);
  std::vector<Expr> places;
  for (const Expr& index : indices) {
    const size_t own = std::ranges::find(output.indices, index) - output.indices.begin();
    places.push_back(own < elements.size() ? elements[own] : integer(0));
  }
  context.enter_phase(output.tensor, "total");
  return map_stage(context,
                   {output.tensor, elements, name_bound_variables(substitute(value, indices, places))});
}

/// What blocks add up apart for the outputs of one mix: the members and that mix, or else the bare scores.
std::vector<Member> split_members(const Sweep& sweep, size_t mix) {
  std::vector<Member> members = sweep.members;
  if (!sweep.mixes.empty()) {
    const Expr total = own_member(static_cast<int>(members.size() + mix), Type::float32);
    const Expr last = own_member(static_cast<int>(members.size()), Type::float32);
    members.push_back({Op::add, total, replace({sweep.mixes[mix].repair}, {total}, {last}).front()});
  }
  for (size_t k = 0; k < sweep.members.size(); ++k)
    members[k].term = own_member(static_cast<int>(k), members[k].term->type);
  for (size_t k = 0; !sweep.reduces() && k < sweep.scores.size(); ++k)
    members.push_back({Op::add, sweep.scores[k].symbol, own_member(static_cast<int>(k), Type::float32)});
  return members;
}

/// The value of `output` from the merged `totals` of its `split_members`.
Expr merged_value(Flow& flow, const Sweep& sweep, Output output, Tuple totals) {
  std::vector<Expr> scores;
  for (size_t k = 0; !sweep.reduces() && k < sweep.scores.size(); ++k) {
    const sweeps::Score& score = sweep.scores[k];
    scores.push_back(rounded(compute(Op::multiply, {totals[k], score.scale})));
    if (score.written)
      scores.back() = with_fallback(flow, is_finite(totals[k]), scores.back(), score.written);
  }
  totals.resize(totals.size() + sweep.mixes.size(), Expr(totals.back()));
  for (Expr* part : {&output.value, &output.is_trusted})
    *part =
        sweep.reduces() ? with_members(*part, totals, {}) : replace({*part}, sweep.symbols(), scores).front();
  return trusted_value(flow, output);
}

/// Their merge runs over the most `splits` of any call, and leaves out those that this call lacks. So its
/// mapping need assume nothing of the sizes.
Pieces pieces_of(Context& context, const Output& output, const std::vector<Member>& members,
                 const Extent& splits) {
  Pieces pieces =
      make_pieces(context, {output.tensor, output.indices, output.written}, "pieces", members, splits.most());
  pieces.totals = rewrite(pieces.totals, [&](const Expr& node) -> Expr {
    const size_t k = std::ranges::find(pieces.tensors, node->id) - pieces.tensors.begin();
    if (node->kind != Kind::read || k == members.size()) return nullptr;
    return masked(members[k].op, node, in_range(node->operands.front(), splits));
  });
  return pieces;
}

/// The sweep stores pieces, which later stages merge.
Parts map_split(Context& context, const Sweep& sweep, const SweepLayout& layout, TensorId sums) {
  std::map<size_t, std::pair<Variables, Tuple>> merged;  // By mix, the indices of its totals, and those.
  std::vector<Output> stored;
  for (const Output& output : sweep.outputs) {
    const size_t mix = sweep.mix_of(output.value);
    if (merged.contains(mix)) continue;
    const std::vector<Member> members = split_members(sweep, mix);
    const Pieces pieces = pieces_of(context, output, members, layout.splits);
    for (size_t k = 0; k < members.size(); ++k)
      stored.push_back({pieces.tensors[k], output.indices, members[k].term});
    merged[mix] = {output.indices, pieces.totals};
  }
  Parts parts = write_parts(context, sweep, layout, stored, sums);
  for (const Output& output : sweep.outputs) {
    const auto& [indices, totals] = merged.at(sweep.mix_of(output.value));
    parts = joined(std::move(parts), finish_output(context, output, indices,
                                                   merged_value(context.flow, sweep, output, totals)));
  }
  return parts;
}

Parts map_own_outputs(Context& context, const Sweep& sweep, const SweepLayout& layout, TensorId sums) {
  if (layout.is_split()) return map_split(context, sweep, layout, sums);
  std::vector<Output> stored = sweep.outputs;
  for (Output& output : stored) output.value = trusted_value(context.flow, output);
  return write_parts(context, sweep, layout, stored, sums);
}

}  // namespace

Parts map_sweep(Context& context, Sweep sweep) {
  sweep.pin_widths();
  shorten_math_in(sweep);
  sweep.pair_reads = find_pair_reads(context.flow, sweep);
  const SweepLayout layout = choose_layout(context, sweep);
  if (!sweep.crossing) return map_own_outputs(context, sweep, layout, kNoTensor);
  Output output = sweep.crossing->output;
  const Extents shape = shape_of_sums(sweep);
  const TensorId sums = context.derive_temporary(output.tensor, "sums", Type::float32, shape);
  Parts parts = map_stage(context, {sums, element_variables(shape), real(Type::float32, 0)});
  parts = joined(std::move(parts), map_own_outputs(context, sweep, layout, sums));
  for (Expr* part : {&output.value, &output.is_trusted})
    *part = with_members(sweeps::in_short_forms(*part), {total_in_sums(context.flow, sweep, sums)}, {});
  return joined(std::move(parts),
                finish_output(context, output, output.indices, trusted_value(context.flow, output)));
}

}  // namespace tc::schedule
