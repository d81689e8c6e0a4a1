#include "schedule/gpu/sweeps/joining.h"

#include <algorithm>
#include <numeric>

#include "dsl/algebra/rewrite.h"
#include "schedule/gpu/sweeps/sweep_layout.h"
#include "transform/products/product.h"

namespace tc::schedule::sweeps {
namespace {

Variables variables_of(const Sweep& sweep) { return joined(sweep.batch, sweep.rows, sweep.columns); }

bool has_same_axes(const Sweep& host, const Sweep& guest) {
  const auto are_alike = [&](Variables Sweep::*axis) {
    return std::ranges::equal(host.*axis, guest.*axis, {}, &dsl::Node::bounds, &dsl::Node::bounds);
  };
  return host.is_swept && guest.is_swept && !host.stored_column && !guest.stored_column &&
         are_alike(&Sweep::batch) && are_alike(&Sweep::rows) && are_alike(&Sweep::columns);
}

}  // namespace

std::optional<Sweep> with_guest(const Sweep& host, Sweep guest, const Target& target) {
  if (guest.mix || guest.outputs.size() > 1 || !has_same_axes(host, guest)) return std::nullopt;
  const Variables own = variables_of(guest);
  const Variables taken = variables_of(host);
  const auto renamed = [&](const Expr& expr) { return name_bound_variables(substitute(expr, own, taken)); };
  const auto is_same_product = [&](const TileProduct& known, const TileProduct& product) {
    return known.left.value == renamed(product.left.value) &&
           known.right.value == renamed(product.right.value) && known.left.depth == product.left.depth &&
           known.score == product.score &&
           host.scores[known.score].symbol == guest.scores[product.score].symbol &&
           host.scores[known.score].scale == renamed(guest.scores[product.score].scale);
  };
  if (!std::ranges::equal(host.products, guest.products, is_same_product)) return std::nullopt;

  // A member speaks only of earlier ones, so each can be looked up in its turn.
  std::vector<Member> members = host.members;
  std::vector<int> numbers(guest.members.size(), 0);
  for (size_t k = 0; k < numbers.size(); ++k) {
    numbers[k] = static_cast<int>(members.size());
    Sweep trial = guest;
    trial.renumber_members(numbers);
    const Member member{trial.members[k].op, renamed(trial.members[k].term),
                        renamed(trial.members[k].repair)};
    const auto known = std::ranges::find_if(
        members, [&](const Member& other) { return other.op == member.op && other.term == member.term; });
    numbers[k] = static_cast<int>(known - members.begin());
    if (known == members.end()) members.push_back(member);
  }
  guest.renumber_members(numbers);

  Sweep both = host;
  std::vector<int> kept(host.members.size());
  std::iota(kept.begin(), kept.end(), 0);
  kept.push_back(static_cast<int>(members.size()));
  both.renumber_members(kept);
  both.members = std::move(members);
  Output& output = both.outputs.emplace_back(guest.outputs.front());
  for (Expr& index : output.indices) index = renamed(index);
  for (Expr* expr : {&output.value, &output.is_trusted, &output.written}) *expr = renamed(*expr);
  return best_layout(both, target) ? std::optional(std::move(both)) : std::nullopt;
}

}  // namespace tc::schedule::sweeps
