#include "polyhedral/products/recheck.h"

#include <cmath>
#include <numeric>

#include "dsl/bounds.h"
#include "polyhedral/algebra/linear.h"
#include "polyhedral/algebra/rewrite.h"
#include "polyhedral/algebra/simplify.h"
#include "polyhedral/cost/traffic.h"

namespace tc::polyhedral::products {

void store_or_recompute(Emitter& emitter, const std::vector<Expr>& totals, std::vector<Store> stores,
                        const Stage& written, const std::vector<Expr>& subscripts, const Variables& tile) {
  const Expr sum = fold(Op::add, totals);
  if (!dsl::is_floating(sum->type)) return emitter.store(std::move(stores));
  const auto recompute = [&](const Expr& point) {
    constexpr int64_t kBriefly = 4;
    const std::vector<Expr> place = substitute(subscripts, tile, unflatten(point, extents_of(tile)));
    emitter.set_unroll_limit(kBriefly);
    emitter.store({{written.tensor, emitter.offset_of(written.tensor, place),
                    substitute(written.value, written.indices, place)}});
  };
  emitter.when(
      compute(Op::less, {compute(Op::abs, {sum}), dsl::make_constant(sum->type, HUGE_VAL)}),
      [&] { emitter.store(std::move(stores)); }, [&] { emitter.loop(count_of(tile), 1, recompute); });
}

Part map_rechecked(const Context& context, const Stage& stage, const Product& product, const Expr& total) {
  constexpr int kThreads = 256;
  constexpr int64_t kVector = 4;
  const Variables order =
      in_memory_order(access_of(context.flow, stage.tensor, stage.indices), stage.indices);
  const int64_t vector = order.empty() ? 1 : std::gcd(kVector, order.back()->bounds.size());
  const int64_t threads = count_of(order) / vector;
  Emitter emitter(context.flow, dsl::ceil_quotient(threads, kThreads), kThreads);
  const Expr thread = plus(times(emitter.block(), kThreads), emitter.thread());
  emitter.when(in_range(thread, threads), [&] {
    Shape shape = extents_of(order);
    if (vector > 1) shape.back() /= vector;
    const Expr lane = emitter.placeholder(vector);
    std::vector<Expr> place = unflatten(emitter.declare(thread, {0, threads - 1}), shape);
    for (Expr& subscript : place) subscript = emitter.declare(subscript);
    if (vector > 1) place.back() = plus(times(place.back(), vector), lane);
    const std::vector<Expr> subscripts = substitute(stage.indices, order, place);
    const std::vector<Expr> totals = emitter.hold(instances(substitute(total, order, place), {lane}));
    const std::vector<Expr> offsets = instances(emitter.offset_of(stage.tensor, subscripts), {lane});
    std::vector<Store> stores;
    for (int64_t k = 0; k < vector; ++k) {
      stores.push_back({stage.tensor, offsets[k],
                        substitute(with_total(stage, product, totals[k]).value, order,
                                   substitute(place, {lane}, {integer(k)}))});
    }
    store_or_recompute(emitter, totals, std::move(stores), stage, subscripts, {lane});
  });
  Part part = std::move(emitter).finish();
  part.description =
      context.name_of(stage.tensor) + ": takes the finite totals, and sums the others directly";
  part.scopes = {context.scope_of(stage.tensor)};
  return part;
}

}  // namespace tc::polyhedral::products
