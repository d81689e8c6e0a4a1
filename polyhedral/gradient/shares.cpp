#include "polyhedral/gradient/shares.h"

#include <cstdint>
#include <limits>
#include <string>
#include <vector>

#include "dsl/algebra/floating.h"
#include "dsl/algebra/linear.h"
#include "dsl/algebra/rewrite.h"
#include "dsl/algebra/simplify.h"
#include "dsl/op_table.h"
#include "polyhedral/dataflow/flow.h"
#include "polyhedral/dataflow/preimage.h"
#include "polyhedral/dataflow/slices.h"
#include "polyhedral/gradient/gaps.h"

namespace tc::polyhedral {
namespace {

Expr equal(const Expr& left, const Expr& right) { return compute(Op::equal, {left, right}); }
Expr product(const Expr& left, const Expr& right) { return compute(Op::multiply, {left, right}); }

class Sharer {
 public:
  Sharer(Writer& writer, const Version& version)
      : writer_(writer),
        version_(version),
        statement_(version.statement),
        info_(writer.info_of(version.tensor)),
        zero_(real(info_.type, 0)),
        one_(real(info_.type, 1)),
        count_type_(count_of(statement_.indices).most() < std::numeric_limits<int32_t>::max() ? Type::int32
                                                                                              : Type::int64),
        old_(dsl::continues(statement_) ? writer.read(*version.old) : nullptr) {}

  Shares run() {
    Shares shares{{conjuncts(statement_.condition), one_}, {{}, version_.old ? one_ : nullptr}};
    if (version_.old && !old_ && (statement_.restarts || dsl::has_affine_subscripts(statement_.target))) {
      dsl::Statement as_written = statement_;
      as_written.target = dsl::with_operands(statement_.target, version_.written);
      const Expr is_covered = invert(dsl::target_region(as_written, info_.shape), info_.shape).is_covered;
      shares.of_old.conditions.push_back(compute(Op::logical_not, {is_covered}));
    }
    if (count_of(statement_.indices) == 0) return shares;
    if (!dsl::has_affine_subscripts(statement_.target))
      shares.of_term.conditions.push_back(in_range(statement_.target->operands, info_.shape));
    if (statement_.reduction && info_of(*statement_.reduction).has(dsl::trait::kExtreme))
      share_among_ties(shares);
    if (statement_.reduction == Op::multiply) multiply_by_others(shares);
    if (!statement_.reduction && !dsl::has_affine_subscripts(statement_.target)) share_among_writers(shares);
    return shares;
  }

 private:
  /// `op` of `term` over the points that fall on each element, starting from `start` if there is one.
  TensorId combine(const std::string& role, Op op, const Expr& term, const Expr& start) {
    const std::string name = info_.name + "_" + role;
    dsl::Statement statement = statement_;
    statement.target = writer_.read(
        start ? writer_.define(name, info_.shape, start) : writer_.add_tensor(name, term->type, info_.shape),
        dsl::has_affine_subscripts(statement_.target) ? version_.written : statement_.target->operands);
    statement.reduction = op;
    statement.restarts = start == nullptr;
    statement.value =
        version_.is_ragged ? select(statement_.value->operands[0], term, identity(op, term->type)) : term;
    statement.times.clear();
    writer_.write(statement);
    return statement.target->id;
  }

  TensorId count(const std::string& role, const Expr& holds, const Expr& holds_at_start = nullptr) {
    return combine(role, Op::add, cast(count_type_, holds),
                   holds_at_start ? cast(count_type_, holds_at_start) : nullptr);
  }

  [[nodiscard]] Expr at_target(TensorId tensor) const {
    return writer_.read(tensor, statement_.target->operands);
  }

  /// One part in as many as `counts` says, which is finite where that is 0 too.
  TensorId share_for(TensorId counts) {
    const Expr parts = compute(Op::max, {writer_.read(counts), cast(count_type_, integer(1))});
    return writer_.define(info_.name + "_share", info_.shape,
                          compute(Op::divide, {one_, cast(info_.type, parts)}));
  }

  /// The statement's value, with the same bits wherever it is used: only a name promises that.
  Expr named_term() {
    const Expr& term = version_.is_ragged ? statement_.value->operands[1] : statement_.value;
    bool rounds = false;
    dsl::visit({term}, [&](const Expr& node) {
      rounds = rounds || (node->kind == Kind::apply && dsl::is_floating(node->type) &&
                          !dsl::applies(node, dsl::trait::kHandsOn));
    });
    return rounds ? writer_.tabulate(info_.name + "_term", statement_.indices, term) : term;
  }

  /// The extreme is found anew. One that another program saved might differ from every term in its last bit.
  void share_among_ties(Shares& shares) {
    const Expr term = named_term();
    const TensorId best = combine("best", *statement_.reduction, term, old_);
    const Expr wins = equal(term, at_target(best));
    const Expr old_wins = old_ ? equal(old_, writer_.read(best)) : nullptr;
    const TensorId ties = count("ties", wins, old_wins);
    const TensorId share = share_for(ties);
    shares.of_term.conditions.push_back(wins);
    shares.of_term.value = at_target(share);
    if (old_) shares.of_old = {{old_wins}, writer_.read(share)};
  }

  /// Where `=` hits an element several times, any of the values may have stayed.
  void share_among_writers(Shares& shares) {
    const TensorId hits = count("hits", dsl::make_boolean(true));
    shares.of_term.value = at_target(share_for(hits));
    shares.of_old.conditions.push_back(equal(writer_.read(hits), cast(count_type_, integer(0))));
  }

  void multiply_by_others(Shares& shares) {
    const std::vector<Expr>& subscripts = statement_.target->operands;
    const bool has_rows = !version_.is_ragged && dsl::has_affine_subscripts(statement_.target) &&
                          determine(subscripts, used_by(statement_.target, statement_.indices));
    shares.of_term.value = has_rows ? others_in_row() : others_in_any_order();
    if (!old_) return;
    shares.of_term.value = product(shares.of_term.value, at_target(*version_.old));
    shares.of_old.value = writer_.read(combine("factor", Op::multiply, statement_.value, one_));
  }

  /// The product of the factors before a point, times that of those after it.
  Expr others_in_row() {
    std::vector<Expr> point = used_by(statement_.target, statement_.indices);
    const std::vector<Expr> reduced = unused_by(statement_.target, statement_.indices);
    const Expr position =
        dsl::make_variable(unused_variable_id(statement_.indices), {0, count_of(reduced) - 1});
    const Expr factor =
        flattened({select(statement_.condition, statement_.value, one_)}, reduced, position).front();
    std::vector<Expr> indices = point;
    indices.push_back(position);
    std::vector<Expr> offsets = reduced;
    for (std::vector<Expr>* list : {&point, &offsets}) {
      for (Expr& index : *list) index = plus(index, -range_of(index).min);
    }
    const auto at = [&](TensorId tensor, const Expr& place) {
      std::vector<Expr> subscripts = point;
      subscripts.push_back(place);
      return writer_.read(tensor, subscripts);
    };
    Expr others = one_;
    for (const int64_t step : {-1, 1}) {
      const TensorId running =
          writer_.add_tensor(info_.name + (step < 0 ? "_before" : "_after"), info_.type, extents_of(indices));
      const Expr next = plus(position, step);
      const Expr longer = product(at(running, next), substitute(factor, {position}, {next}));
      writer_.write_recurrence({.indices = indices,
                                .target = at(running, position),
                                .value = select(in_range(next, extent_of(position)), longer, one_)});
      others = product(others, at(running, dot(offsets, dense_strides(extents_of(reduced)))));
    }
    return others;
  }

  /// The sum of `term` over the other points that fall on a point's element. `term` is finite.
  Expr sum_of_others(const std::string& role, const Expr& term) {
    return compute(Op::subtract, {at_target(combine(role, Op::add, term, nullptr)), term});
  }

  /// The product of `factor` over those points, as a `double`. `factor` is finite and not 0. The product of
  /// all may leave the range where that of the others does not, so a `float` is widened. A `double` has no
  /// wider type, and its logarithms are added too. They are less accurate, and serve only if the product has
  /// strayed.
  Expr product_of_others(const Expr& factor) {
    constexpr double kMostDrift = 0x1p-32;  // In log2. The roundings of a million terms stay below it.
    const Expr wide = cast(Type::float64, factor);
    const Expr all = at_target(combine("regular", Op::multiply, wide, nullptr));
    Expr quotient = compute(Op::divide, {all, wide});
    if (factor->type != Type::float64) return quotient;
    const auto log_of = [](const Expr& value) { return compute(Op::log2, {size_of(value)}); };
    const Expr logs = at_target(combine("logs", Op::add, log_of(factor), nullptr));
    const Expr sign = select(compute(Op::less, {factor, zero_}), real(factor->type, -1), one_);
    const Expr by_logs = product(product(at_target(combine("sign", Op::multiply, sign, nullptr)), sign),
                                 compute(Op::exp2, {compute(Op::subtract, {logs, log_of(factor)})}));
    const Expr drift = size_of(compute(Op::subtract, {log_of(all), logs}));
    return select(compute(Op::less, {drift, real(factor->type, kMostDrift)}), quotient, by_logs);
  }

  /// Points that collide have no order, so a factor is divided out. Zeros and infinities cannot be, and are
  /// counted instead, a NaN as one of each. Up to two other zeros stay factors, as polynomials in the sums of
  /// their powers, since the next two derivatives need their slopes.
  Expr others_in_any_order() {
    const Expr term = named_term();
    const Expr is_zero = equal(term, zero_);
    const Expr is_small = compute(Op::logical_not, {compute(Op::less, {zero_, size_of(term)})});
    const Expr is_large = compute(Op::logical_not, {is_finite(term)});
    const Expr sign = select(compute(Op::less, {term, zero_}), real(info_.type, -1), one_);
    const Expr rest = cast(
        info_.type, product_of_others(select(compute(Op::logical_or, {is_small, is_large}), sign, term)));
    const Expr zeros = sum_of_others("zeros", cast(count_type_, is_small));
    const Expr infinities = sum_of_others("infinities", cast(count_type_, is_large));
    const auto are = [&](const Expr& count, int64_t number) {
      return equal(count, cast(count_type_, integer(number)));
    };

    const Expr if_zero = select(is_zero, term, zero_);
    const Expr single = sum_of_others("zero", if_zero);
    const Expr squares = sum_of_others("zero_squared", product(if_zero, if_zero));
    const Expr pair =
        product(compute(Op::subtract, {product(single, single), squares}), real(info_.type, 0.5));
    const Expr small = select(are(zeros, 1), single, select(are(zeros, 2), pair, zero_));
    const Expr infinity =
        compute(Op::copysign, {real(info_.type, std::numeric_limits<double>::infinity()), rest});
    return select(
        are(infinities, 0), select(are(zeros, 0), rest, zero_in_gaps(product(rest, small), small)),
        select(are(zeros, 0), infinity, real(info_.type, std::numeric_limits<double>::quiet_NaN())));
  }

  Writer& writer_;
  const Version& version_;
  const dsl::Statement& statement_;
  dsl::TensorInfo info_;
  Expr zero_;
  Expr one_;
  Type count_type_;
  Expr old_;  ///< The element that the statement continues, or null.
};

}  // namespace

Shares shares_in(Writer& writer, const Version& version) { return Sharer(writer, version).run(); }

}  // namespace tc::polyhedral
