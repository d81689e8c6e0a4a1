#include "schedule/gpu/sweeps/joining.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "dsl/algebra/linear.h"
#include "dsl/algebra/rewrite.h"
#include "schedule/gpu/sweeps/sweep_layout.h"
#include "transform/products/product.h"

namespace tc::schedule::sweeps {
namespace {

Variables mixed_of(const Sweep& sweep) { return sweep.mix ? sweep.mix->product.right.own : Variables{}; }

bool are_alike(const Variables& first, const Variables& second) {
  return std::ranges::equal(first, second, {}, &dsl::Node::bounds, &dsl::Node::bounds);
}

bool has_same_axes(const Sweep& host, const Sweep& guest) {
  return host.is_swept == guest.is_swept && !host.stored_column && !guest.stored_column &&
         are_alike(host.batch, guest.batch) && are_alike(host.rows, guest.rows) &&
         are_alike(host.columns, guest.columns) && (!guest.mix || are_alike(mixed_of(host), mixed_of(guest)));
}

}  // namespace

std::optional<Sweep> with_guest(const Sweep& host, Sweep guest, const Target& target) {
  if (!has_same_axes(host, guest) || (guest.mix && !host.mix)) return std::nullopt;
  const Variables own = joined(guest.batch, guest.rows, guest.columns, mixed_of(guest));
  const Variables taken =
      joined(host.batch, host.rows, host.columns, guest.mix ? mixed_of(host) : Variables{});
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
  std::vector<int> numbers(guest.members.size() + 1, 0);
  for (size_t k = 0; k < guest.members.size(); ++k) {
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
  numbers.back() = static_cast<int>(members.size());
  guest.renumber_members(numbers);

  Sweep both = host;
  std::vector<int> kept(host.members.size());
  std::iota(kept.begin(), kept.end(), 0);
  kept.push_back(static_cast<int>(members.size()));
  both.renumber_members(kept);
  both.members = std::move(members);
  both.is_shared = host.is_shared || guest.is_shared;
  const auto parts_of = [](const Mix& mix) {
    return std::array{mix.product.left.value, mix.product.right.value, mix.repair};
  };
  if (guest.mix && both.mix && !std::ranges::equal(parts_of(*guest.mix), parts_of(*both.mix), {}, renamed))
    return std::nullopt;
  for (Output& output : guest.outputs) {
    // An index with one value is no axis, and might be taken for one of the host's.
    for (Expr& index : output.indices) index = index->bounds.size() == 1 ? integer(0) : renamed(index);
    for (Expr* expr : {&output.value, &output.is_trusted, &output.written}) *expr = renamed(*expr);
    both.outputs.push_back(std::move(output));
  }
  return best_layout(both, target) ? std::optional(std::move(both)) : std::nullopt;
}

}  // namespace tc::schedule::sweeps
