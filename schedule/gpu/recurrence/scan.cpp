#include "schedule/gpu/recurrence/scan.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "dsl/algebra/floating.h"
#include "dsl/algebra/linear.h"
#include "dsl/algebra/rewrite.h"
#include "dsl/algebra/simplify.h"
#include "dsl/bounds.h"
#include "dsl/diagnostics.h"
#include "kernel/capacity.h"
#include "schedule/cost/occupancy.h"
#include "schedule/gpu/recurrence/followers.h"
#include "schedule/gpu/recurrence/look_back.h"
#include "transform/analysis/readers.h"
#include "transform/analysis/traffic.h"

namespace tc::schedule {
namespace {

using dsl::ceil_quotient;

/// A team takes one lane's tile of `team.size * run` steps at a time, and a block takes one chunk of tiles.
struct ScanLayout {
  Team team;
  int64_t seats = 1;  ///< Teams per block.
  int64_t run = 1;
  Extent tiles = 1;  ///< Per chunk.
  Extent chunks = 1;
  bool looks_back = false;  ///< A chunk stays in registers while its block waits for those before.
};

constexpr int64_t kThreads = 256;

/// A block waits about as long whatever its size, so as many steps as possible should be on the card at once.
/// A thread takes `most_steps` at most.
ScanLayout one_pass_layout(Context& context, const Chain& chain, const StepAlgebra& algebra, int64_t run,
                           int64_t most_steps) {
  constexpr int64_t kRoomBytes = 512;  // Of a thread's registers.
  constexpr int64_t kBusyBlocks = 3;   // Per multiprocessor.
  // Each group of chunks waits for the one before it. Memory takes as long to move so much.
  constexpr int64_t kGroupBytes = 1 << 23;
  const auto bytes_of = [](const std::vector<Expr>& values) {
    int64_t bytes = 0;
    for (const Expr& value : values) bytes += dsl::size_in_bytes(value->type);
    return bytes;
  };
  const Track& leader = chain.leader();
  const int64_t loaded = bytes_of(early_reads({leader.value}, chain.step, leader.tensor));
  const int64_t lanes = chain.lanes().typical();
  // For each tile, a thread keeps what it has loaded and the summaries before and after its run.
  const int64_t fitting = power_below(
      std::min(most_steps / run, kRoomBytes / (run * loaded + 2 * bytes_of(members_of(algebra.neutral())))));
  constexpr int64_t kFew = kThreads / 2;
  const bool keeps_up =
      kFew * kFew * fitting * run * (loaded + bytes_of({leader.value})) * lanes >= kGroupBytes;
  ScanLayout layout{.run = run, .looks_back = true};
  layout.team.size =
      context.pick(leader.tensor, "team", keeps_up ? kFew : kThreads, powers_of_two(kWarp, kMostThreads));
  const Extent all_tiles = ceil_quotient(chain.steps(), layout.team.size * run);
  const int64_t spread =
      power_below(all_tiles.typical() * lanes / (kBusyBlocks * context.target.multiprocessors));
  layout.tiles =
      context.pick(leader.tensor, "tile", std::min(fitting, spread), powers_of_two(1, most_steps / run));
  layout.chunks = ceil_quotient(all_tiles, layout.tiles);
  return layout;
}

ScanLayout choose_layout(Context& context, const Chain& chain, const StepAlgebra& algebra, bool may_chunk) {
  constexpr int64_t kLongChain = 1 << 20;  // Its chunks fill the card, and smaller teams wait less.
  const int64_t multiprocessors = context.target.multiprocessors;
  const int64_t longest = std::min<int64_t>(
      32, power_below(static_cast<int64_t>(1024 / (1 + instruction_estimate({chain.leader().value})))));
  const int64_t element_bytes = dsl::size_in_bytes(context.flow.tensors[chain.leader().tensor].type);
  // Longer runs make up for the longer joins of floating slopes.
  const int64_t run_bytes = algebra.has_floating_slope() ? 2 * kVectorBytes : kVectorBytes;
  const int64_t steps = chain.steps().typical();
  const int64_t lanes = chain.lanes().typical();
  ScanLayout layout;
  layout.run = context.pick(
      chain.leader().tensor, "run",
      std::min({longest, chain.runs_along_memory ? run_bytes / element_bytes : 8, power_above(steps)}),
      powers_of_two(1, longest));
  if (!chain.runs_along_memory) {
    // Narrower blocks, down to one sector of memory across, give every multiprocessor some lanes.
    const int64_t across = std::clamp<int64_t>(power_below(lanes / multiprocessors),
                                               std::min<int64_t>(32, 32 / element_bytes), 32);
    layout.team.stride = context.pick(chain.leader().tensor, "across", std::min(across, power_above(lanes)),
                                      powers_of_two(1, 32));
  }
  // Where a few long lanes leave the card idle, a block can keep a chunk of one of them in registers.
  const bool is_sparse = 2 * lanes < multiprocessors && steps > 8 * kThreads * layout.run;
  if (may_chunk && layout.team.stride == 1 && steps > kThreads * layout.run &&
      context.pick_flag(chain.leader().tensor, "relay",
                        is_sparse && longest >= 16 && !context.is_given(chain.leader().tensor, "chunks")))
    return one_pass_layout(context, chain, algebra, layout.run, 2 * longest);
  const int64_t most_members = 1024 / layout.team.stride;
  const int64_t busy = std::max(chain.runs_along_memory ? kThreads : 2 * kThreads / layout.team.stride,
                                power_below(busy_threads(context.target) / lanes));
  const int64_t useful = power_above(ceil_quotient(steps, layout.run));
  layout.team.size =
      context.pick(chain.leader().tensor, "team",
                   std::min({busy, useful, most_members / (may_chunk && steps > kLongChain ? 4 : 2)}),
                   powers_of_two(1, most_members));
  layout.seats = std::max(layout.team.stride, std::min(kThreads / layout.team.size,
                                                       std::max(32 / layout.team.size, power_above(lanes))));

  // Chunks cost a second reading of the inputs and two more launches.
  const Extent all_tiles = ceil_quotient(chain.steps(), layout.team.size * layout.run);
  const int64_t tiles = all_tiles.typical();
  const int64_t blocks = ceil_quotient(lanes, layout.seats);
  const int64_t wanted =
      tiles > 8 && 2 * blocks < multiprocessors ? power_below(16 * multiprocessors / blocks) : 1;
  const int64_t most = std::min<int64_t>(power_above(tiles), 4096);
  const int64_t chunks = may_chunk ? context.pick(chain.leader().tensor, "chunks", std::min(wanted, most),
                                                  powers_of_two(1, most))
                                   : 1;
  layout.tiles = chunks == 1 ? all_tiles : ceil_quotient(tiles, chunks);
  layout.chunks = ceil_quotient(all_tiles, layout.tiles);
  return layout;
}

class ScanKernel {
 public:
  ScanKernel(const Flow& flow, const Chain& chain, const StepAlgebra& algebra, const ScanLayout& layout,
             const LookBack* posts = nullptr)
      : flow_(flow),
        chain_(chain),
        algebra_(algebra),
        layout_(layout),
        posts_(posts),
        lane_blocks_(ceil_quotient(chain.lanes(), layout.seats)),
        emitter_(flow, lane_blocks_ * layout.chunks, static_cast<int>(layout.seats * layout.team.size)) {
    const Expr& thread = emitter_.thread();
    const Team& team = layout.team;
    member_ = floor_modulo(floor_divide(thread, team.stride), team.size);
    ticket_ = posts != nullptr ? draw_ticket(emitter_, flow, posts->counters, lane_blocks_ * layout.chunks)
                               : Ticket{emitter_.block()};
    chunk_ = floor_divide(ticket_.number, lane_blocks_);

    const Expr position =
        plus(times(floor_modulo(ticket_.number, lane_blocks_), layout.seats), seat_of(thread, team));
    has_lane_ = in_range(position, chain.lanes());
    lane_ = emitter_.declare(clamped(position, chain.lanes()).index);
  }

  /// Stores each chunk's summary, a member of it per tensor.
  Part write_summaries(const std::vector<TensorId>& tensors) && {
    const Summary total = walk(algebra_.neutral(), [&](const Expr& first) { return summarize(first); }, {});
    for (size_t k = 0; k < tensors.size(); ++k) store_for_chunk(tensors[k], members_of(total)[k]);
    return std::move(emitter_).finish();
  }

  /// For a chain whose steps are the chunks of another: stores the summary of all up to the end of each.
  Part write_exits(const std::vector<TensorId>& summaries, const std::vector<TensorId>& exits) && {
    const auto through_run = [&](const Expr& first, Summary joined, const std::vector<TensorId>& stored) {
      std::vector<Store> stores;
      for (int64_t k = 0; k < layout_.run; ++k) {
        const Expr step = plus(first, k);
        joined = hold(emitter_, algebra_.join(joined, summary_in(summaries, step)));
        for (size_t m = 0; m < stored.size(); ++m) {
          stores.push_back({stored[m], emitter_.offset_of(stored[m], {step, lane_}), members_of(joined)[m],
                            all_of({has_lane_, in_range(step, chain_.steps())})});
        }
      }
      emitter_.store(stores);
      return joined;
    };
    walk(
        algebra_.neutral(), [&](const Expr& first) { return through_run(first, algebra_.neutral(), {}); },
        [&](const Expr& first, const TeamScan& scan) { through_run(first, scan.before, exits); });
    return std::move(emitter_).finish();
  }

  /// `exits` is empty if there is one chunk, or the blocks look back. The two `doubts`, if any, are to tell
  /// the chunks in which the scan is not exact, and those in which it is not accurate. Only a lane that has
  /// both is wrong.
  Part write_results(const std::vector<TensorId>& exits, const std::vector<TensorId>& doubts) && {
    const std::vector<Expr> trust =
        emitter_.make_registers(std::vector(doubts.size(), dsl::make_boolean(true)));
    const auto compare = [&](const Summary& joined, const Expr& state, const Expr& peak,
                             const Expr& is_accurate) {
      const Expr is_right = all_of({is_finite(peak), algebra_.agrees(joined, state, peak)});
      emitter_.assign(trust, {all_of({trust[0], is_right, compute(Op::equal, {joined.at(kState), state})}),
                              all_of({trust[1], is_right, is_accurate})});
    };
    const Action finish = [&](const Expr& first, const TeamScan& scan) {
      const std::vector<Expr> states = repeat(first, scan.before.at(kState));
      if (doubts.empty()) return;
      std::vector<Expr> sizes(states.size());
      std::ranges::transform(states, sizes.begin(), size_of);
      const Expr peak = fold(Op::max, sizes);
      const Expr is_whole = in_range(plus(first, layout_.run - 1), chain_.steps());
      compare(scan.after, states.back(), peak,
              compute(Op::logical_or,
                      {algebra_.is_accurate(scan.after, peak), compute(Op::logical_not, {is_whole})}));
    };
    const auto [total, exit] = posts_ != nullptr ? walk_once(finish) : walk_from(exits, finish);
    if (!doubts.empty() && exit) compare(total, exit, size_of(total.at(kState)), dsl::make_boolean(true));
    const std::vector<Expr> of_team =
        reduce_across(emitter_, layout_.team, std::vector(trust.size(), Op::min), trust);
    for (size_t k = 0; k < doubts.size(); ++k)
      store_for_chunk(doubts[k], compute(Op::logical_not, {of_team[k]}));
    return std::move(emitter_).finish();
  }

 private:
  /// Takes the first step of this thread's run.
  using Action = std::function<void(const Expr&, const TeamScan&)>;
  /// All steps up to the end of the chunk, and the state from which the next chunk starts, if there is one.
  using End = std::pair<Summary, Expr>;

  [[nodiscard]] Expr first_step(const Expr& tile) const {
    const int64_t size = layout_.team.size;
    return times(dot({chunk_, tile, member_}, {layout_.tiles * size, size, 1}), layout_.run);
  }

  [[nodiscard]] Summary summary_in(const std::vector<TensorId>& tensors, const Expr& chunk) const {
    std::vector<Expr> summary;
    for (const TensorId tensor : tensors) summary.push_back(read_of(flow_, tensor, {chunk, lane_}));
    return with_members(algebra_.neutral(), summary);
  }

  /// Steps past the end only spoil what comes after them, but that is checked too if the algebra may fail.
  [[nodiscard]] Expr counts(const Expr& step) const {
    return algebra_.may_fail() ? in_range(step, chain_.steps()) : dsl::make_boolean(true);
  }

  Expr advance(const Expr& step, const Expr& state) {
    const Track& leader = chain_.leader();
    const Expr next = with_values(chain_.at(leader.value, step, lane_), {leader.states[1]}, {state});
    return emitter_.hold({select(counts(step), next, state)}).front();
  }

  void load_runs(const std::vector<Expr>& firsts) {
    std::vector<Expr> loads;
    for (const Expr& read : early_reads({chain_.leader().value}, chain_.step, chain_.leader().tensor)) {
      for (const Expr& first : firsts) {
        for (int64_t k = 0; k < layout_.run; ++k) loads.push_back(chain_.at(read, plus(first, k), lane_));
      }
    }
    emitter_.prepare(loads);
  }

  Summary summarize(const Expr& first) {
    load_runs({first});
    Summary summary = algebra_.neutral();
    for (int64_t k = 0; k < layout_.run; ++k) {
      const Expr step = plus(first, k);
      FloatPair gate = algebra_.gate;
      if (algebra_.kind != StepAlgebra::Gate::none) {
        for (Expr* part : {&gate.high, &gate.low}) *part = *part ? chain_.at(*part, step, lane_) : nullptr;
        gate = select(counts(step), gate, {algebra_.neutral()[kGate]});
      }
      summary = algebra_.extend(summary, gate, advance(step, summary[kState]));
    }
    return summary;
  }

  /// Stores a run, computed with the chain's own arithmetic. Gives `entry` and the states that follow it.
  std::vector<Expr> repeat(const Expr& first, const Expr& entry) {
    std::vector<Expr> states{entry};
    std::vector<Store> stores;
    for (int64_t k = 0; k < layout_.run; ++k) {
      states.push_back(advance(plus(first, k), states.back()));
      stores.push_back(chain_.store_at(chain_.leader(), plus(first, k), lane_, states.back(), has_lane_));
    }
    emitter_.store(stores);
    return states;
  }

  /// Gives `entry` joined with the whole chunk. `summary_of` takes the first step of this thread's run.
  Summary walk(const Summary& entry, const std::function<Summary(const Expr&)>& summary_of,
               const Action& action) {
    Summary carry = with_members(entry, emitter_.make_registers(members_of(entry)));
    emitter_.loop(layout_.tiles, 1, [&](const Expr& tile) {
      const Expr first = first_step(tile);
      const TeamScan scan =
          scan_across(emitter_, layout_.team, algebra_, carry, summary_of(first), floor_modulo(tile, 2));
      if (action) action(first, scan);
      emitter_.assign(members_of(carry), members_of(scan.total));
    });
    return carry;
  }

  End walk_from(const std::vector<TensorId>& exits, const Action& action) {
    Summary entry = algebra_.neutral();
    if (!exits.empty())
      entry = choose(at_most(integer(1), chunk_), summary_in(exits, plus(chunk_, -1)), entry);
    return {walk(
                entry, [&](const Expr& first) { return summarize(first); }, action),
            exits.empty() ? nullptr : summary_in(exits, chunk_)[kState]};
  }

  /// Scans the chunk as if it were the first, and joins what came before once that is known.
  End walk_once(const Action& action) {
    std::vector<Expr> firsts;
    for (int64_t tile = 0; tile < layout_.tiles.pinned(); ++tile) firsts.push_back(first_step(integer(tile)));
    load_runs(firsts);
    std::vector<TeamScan> scans;
    Summary own = algebra_.neutral();
    for (const Expr& first : firsts) {
      scans.push_back(scan_across(emitter_, layout_.team, algebra_, own, summarize(first), integer(0)));
      own = scans.back().total;
    }
    const ChunkEnds ends = look_back(emitter_, algebra_, *posts_, lane_, chunk_, ticket_.may_wait, own);
    for (size_t k = 0; k < firsts.size(); ++k)
      action(firsts[k],
             {algebra_.join(ends.entry, scans[k].before), algebra_.join(ends.entry, scans[k].after)});
    return {algebra_.join(ends.entry, own), ends.exit.at(kState)};
  }

  void store_for_chunk(TensorId tensor, const Expr& value) {
    emitter_.store({{tensor, emitter_.offset_of(tensor, {chunk_, lane_}), value,
                     all_of({has_lane_, at_most(member_, integer(0))})}});
  }

  const Flow& flow_;
  const Chain& chain_;
  const StepAlgebra& algebra_;
  ScanLayout layout_;
  const LookBack* posts_;  ///< Null unless the blocks look back.
  Extent lane_blocks_;
  Emitter emitter_;
  Ticket ticket_;
  Expr member_;
  Expr chunk_;
  Expr lane_;
  Expr has_lane_;
};

/// The chunks' summaries form a short chain of their own. Gives the tensors of its members.
std::vector<TensorId> add_chunk_exits(Context& context, const Chain& chain, const StepAlgebra& algebra,
                                      const ScanLayout& layout, Parts& parts) {
  const Extents shape{layout.chunks, chain.lanes()};
  const TensorId leader = chain.leader().tensor;
  const std::vector<TensorId> summaries = add_summaries(context, leader, "sums", algebra, shape);
  std::vector<TensorId> exits = add_summaries(context, leader, "exits", algebra, shape);
  parts.push_back(ScanKernel(context.flow, chain, algebra, layout).write_summaries(summaries));
  parts.back().description = context.name_of(leader) + ": a summary of each chunk";

  const std::vector<Expr> element = element_variables(shape);
  const Track track{.tensor = exits.front(), .value = read_of(context.flow, summaries.front(), element)};
  const Chain over_chunks{element[0], element[1], {track}, chain.lanes(), chain.lanes() == 1};
  parts.push_back(
      ScanKernel(context.flow, over_chunks, algebra, choose_layout(context, over_chunks, algebra, false))
          .write_exits(summaries, exits));
  parts.back().description = context.name_of(leader) + ": a scan of the summaries";
  parts.back().scopes = {context.scope_of(exits.front())};
  return exits;
}

/// Whether a lane has all of `doubts` in some chunks. Many chunks get a launch of their own, since the one
/// thread that a lane has in the last would take long to look through them.
Expr add_verdict(Context& context, const Chain& chain, const std::vector<TensorId>& doubts, Parts& parts) {
  constexpr int64_t kManyChunks = 128;
  const Extent chunks = context.flow.tensors[doubts.front()].shape.front();
  const Expr chunk =
      dsl::make_variable(unused_variable_id({chain.leader().value, chain.lane}), {0, chunks - 1});
  std::vector<Expr> signs;
  for (const TensorId doubt : doubts)
    signs.push_back(reduce_over(Op::max, {chunk}, read_of(context.flow, doubt, {chunk, chain.lane})));
  if (chunks.typical() <= kManyChunks) return all_of(signs);
  const TensorId verdict =
      context.derive_temporary(chain.leader().tensor, "verdict", Type::boolean, {chain.lanes()});
  const std::vector<Expr> lane = element_variables({chain.lanes()});
  const Stage stage{verdict, lane, name_bound_variables(substitute(all_of(signs), {chain.lane}, lane))};
  std::ranges::move(map_stage(context, stage), std::back_inserter(parts));
  return read_of(context.flow, verdict, {chain.lane});
}

/// Whether the chain hands its last state to its next chunk, where an error that no check has found yet may
/// grow.
bool may_amplify_later(const Context& context, const Chain& chain, const StepAlgebra& algebra) {
  const Flow& flow = context.flow;
  if (context.chunk_loops.empty() || !algebra.has_floating_slope()) return false;
  if (algebra.gate.high && std::abs(as_real(algebra.gate.high).value_or(2)) <= 1) return false;
  const Stage* const own = stage_of(flow, chain.leader().tensor);
  return own != nullptr && std::ranges::any_of(flow.stages, [&](const Stage& stage) {
           return !reads_of(stage, own->tensor).empty() && overwrites_source(flow, stage, *own);
         });
}

/// Nothing if a scan is likely to pay.
std::optional<std::string> why_no_scan_pays(const Context& context, const Chain& chain) {
  const int64_t least_steps = chain.runs_along_memory ? 9 : 256;
  if (chain.steps().typical() < least_steps)
    return fmt::format("it is too short: {} steps, where a scan pays from {}", chain.steps().typical(),
                       least_steps);
  if (!chain.runs_along_memory && chain.lanes().typical() >= int64_t{128} * context.target.multiprocessors)
    return fmt::format("its {} independent sequences keep the device busy already", chain.lanes());
  return std::nullopt;
}

}  // namespace

Mapped map_scan(Context& context, const Chain& chain) {
  if (chain.tracks.size() > 1) return Declined("later stages run in step with it, in its kernel");
  if (chain.leader().states.size() > 2) return Declined("it reads itself more than one step back");
  const OrDeclined<StepAlgebra> algebra =
      algebra_of(chain.leader().value, chain.leader().states[1], chain.step);
  if (!algebra) return algebra.declined();
  if (context.target.is_strict && algebra->has_floating_slope())
    return Declined("strict mode scans no floating product");
  if (may_amplify_later(context, chain, *algebra))
    return Declined("it is cut into chunks, from one to the next of which its errors could grow");
  const std::optional<std::string> objection = why_no_scan_pays(context, chain);
  if (!context.pick_flag(chain.leader().tensor, "scan", !objection))
    return turned_off(context, chain.leader().tensor, "scan", objection);
  const ScanLayout layout = choose_layout(context, chain, *algebra, true);
  Parts parts;
  std::vector<TensorId> exits;
  std::vector<TensorId> doubts;
  std::optional<LookBack> posts;
  if (layout.looks_back) {
    posts = add_look_back(context, chain.leader().tensor, *algebra, {chain.lanes(), layout.chunks}, parts);
  } else if (layout.chunks != 1) {
    exits = add_chunk_exits(context, chain, *algebra, layout, parts);
  }
  for (const char* role : {"inexact", "inaccurate"}) {
    if (algebra->may_fail())
      doubts.push_back(context.derive_temporary(chain.leader().tensor, role, Type::boolean,
                                                {layout.chunks, chain.lanes()}));
  }
  parts.push_back(ScanKernel(context.flow, chain, *algebra, layout, posts ? &*posts : nullptr)
                      .write_results(exits, doubts));
  parts.back().may_reverse = !posts;
  parts.back().description = fmt::format(
      "{}: a scan by teams of {} threads, {} each, in {} chunk{}", context.name_of(chain.leader().tensor),
      layout.team.size, dsl::count_of(layout.run, "step"), layout.chunks, layout.chunks == 1 ? "" : "s");
  if (posts) parts.back().description += ", in one pass";
  if (!doubts.empty()) {
    const Expr is_wrong = add_verdict(context, chain, doubts, parts);
    parts.push_back(map_chain(context, chain, is_wrong));
    parts.back().description =
        context.name_of(chain.leader().tensor) + ": step by step again, where the scan is in doubt";
  }
  for (Part& part : parts) part.scopes.push_back(context.scope_of(chain.leader().tensor));
  return parts;
}

}  // namespace tc::schedule
