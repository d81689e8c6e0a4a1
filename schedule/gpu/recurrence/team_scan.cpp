#include "schedule/gpu/recurrence/team_scan.h"

#include <algorithm>

#include "dsl/algebra/linear.h"
#include "dsl/algebra/simplify.h"

namespace tc::schedule {
namespace {

Summary shuffled(Emitter& emitter, Primitive shuffle, Summary summary, const Expr& argument) {
  for (auto& [name, member] : summary) member = emitter.call(member->type, shuffle, {member, argument});
  return summary;
}

/// Each warp's last member publishes `of_warp`. Two sets of places take turns, so that one barrier is enough.
TeamScan scan_across_warps(Emitter& emitter, Team team, const StepAlgebra& algebra, const Summary& carry,
                           const Summary& of_warp, const Expr& parity) {
  const Expr& thread = emitter.thread();
  const int64_t warps = team.size * team.stride / kWarp;
  const int64_t seats = emitter.threads() / team.size;
  const Expr own_warp = floor_modulo(floor_divide(thread, kWarp), warps);
  const auto place = [&](const Expr& warp) {
    return dot({parity, seat_of(thread, team), warp},
               team.stride > 1 ? Extents{seats * warps, 1, seats} : Extents{seats * warps, warps, 1});
  };
  std::vector<Store> stores;
  for (const auto& [name, member] : of_warp) {
    stores.push_back({emitter.make_shared(member->type, 2 * seats * warps), place(own_warp), member,
                      at_most(integer(kWarp - team.stride), floor_modulo(thread, kWarp))});
  }
  emitter.store(stores);
  emitter.barrier();
  TeamScan scan{carry, {}, carry};
  for (int64_t warp = 0; warp < warps; ++warp) {
    std::vector<Expr> published;
    for (const Store& store : stores) published.push_back(emitter.load(store.array, place(integer(warp))));
    scan.total = hold(emitter, algebra.join(scan.total, with_members(of_warp, published)));
    scan.before = choose(at_most(integer(warp + 1), own_warp), scan.total, scan.before);
  }
  return scan;
}

}  // namespace

std::vector<Expr> members_of(const Summary& summary) {
  std::vector<Expr> values;
  for (const auto& [name, member] : summary) values.push_back(member);
  return values;
}

Summary with_members(Summary summary, const std::vector<Expr>& values) {
  auto value = values.begin();
  for (auto& [name, member] : summary) member = *value++;
  return summary;
}

Summary hold(Emitter& emitter, const Summary& summary) {
  return with_members(summary, emitter.hold(members_of(summary)));
}

Summary choose(const Expr& condition, Summary chosen, const Summary& otherwise) {
  for (auto& [name, member] : chosen) member = select(condition, member, otherwise.at(name));
  return chosen;
}

std::vector<TensorId> add_summaries(Context& context, TensorId parent, const std::string& role,
                                    const StepAlgebra& algebra, const Extents& shape) {
  std::vector<TensorId> tensors;
  for (const Expr& member : members_of(algebra.neutral())) {
    const std::string number = tensors.empty() ? "" : std::to_string(tensors.size());
    tensors.push_back(context.derive_temporary(parent, role + number, member->type, shape));
  }
  return tensors;
}

Expr seat_of(const Expr& thread, Team team) {
  return plus(times(floor_divide(thread, team.size * team.stride), team.stride),
              floor_modulo(thread, team.stride));
}

TeamScan scan_across(Emitter& emitter, Team team, const StepAlgebra& algebra, const Summary& carry,
                     Summary own, const Expr& parity) {
  const int64_t members = std::min(team.size, kWarp / team.stride);
  const Expr member = floor_modulo(floor_divide(emitter.thread(), team.stride), members);
  own = hold(emitter, own);
  for (int64_t distance = 1; distance < members; distance *= 2) {
    const Summary earlier = shuffled(emitter, Primitive::shuffle_up, own, integer(distance * team.stride));
    own = hold(emitter, choose(at_most(integer(distance), member), algebra.join(earlier, own), own));
  }
  TeamScan scan{carry, {}, {}};
  if (members < team.size) {
    scan = scan_across_warps(emitter, team, algebra, carry, own, parity);
  } else {
    const Expr last =
        plus(floor_modulo(emitter.thread(), kWarp), times(minus(integer(members - 1), member), team.stride));
    scan.total = algebra.join(carry, members > 1 ? shuffled(emitter, Primitive::shuffle, own, last) : own);
  }
  scan.after = algebra.join(scan.before, own);
  if (members > 1) {
    const Summary earlier = shuffled(emitter, Primitive::shuffle_up, own, integer(team.stride));
    scan.before = choose(at_most(integer(1), member), algebra.join(scan.before, earlier), scan.before);
  }
  return {hold(emitter, scan.before), hold(emitter, scan.after), hold(emitter, scan.total)};
}

}  // namespace tc::schedule
