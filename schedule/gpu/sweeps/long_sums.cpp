#include "schedule/gpu/sweeps/long_sums.h"

#include <algorithm>
#include <cmath>

#include "dsl/algebra/floating.h"
#include "dsl/algebra/linear.h"
#include "dsl/algebra/rewrite.h"
#include "dsl/algebra/simplify.h"
#include "transform/products/product.h"

namespace tc::schedule::sweeps {
namespace {

constexpr int64_t kLongSweep = 1 << 16;

bool speaks_of(const std::vector<Expr>& roots, size_t member) {
  const std::vector<Expr> all =
      joined(dsl::collect(roots, Kind::own_member), dsl::collect(roots, Kind::merged_member));
  return std::ranges::count(all, static_cast<int>(member), &dsl::Node::id) > 0;
}

Expr repair_of(const Sweep& sweep, size_t member) {
  return member < sweep.members.size() ? sweep.members[member].repair
                                       : sweep.mixes[member - sweep.members.size()].repair;
}

/// Whether `member` is a `float` sum that nothing else needs on the way, and that needs no other sum.
bool can_start_anew(const Sweep& sweep, size_t member) {
  const size_t count = sweep.members.size();
  const auto is_sum = [&](size_t k) { return k >= count || sweep.members[k].op == Op::add; };
  if (!is_sum(member) || repair_of(sweep, member)->type != Type::float32 || speaks_of(sweep.terms(), member))
    return false;
  for (size_t other = 0; other < count + sweep.mixes.size(); ++other) {
    if (other != member && (speaks_of({repair_of(sweep, other)}, member) ||
                            (is_sum(other) && speaks_of({repair_of(sweep, member)}, other))))
      return false;
  }
  return true;
}

}  // namespace

LongSums::LongSums(const TileWalk& walk, const Totals& totals, const std::vector<RegisterTile>& mixes)
    : emitter_(walk.emitter), sweep_(walk.sweep), totals_(totals.registers()), mixes_(mixes) {
  const int64_t steps = walk.layout.steps_per_split().typical();
  if (steps * walk.layout.columns < kLongSweep) return;
  period_ = 2 * power_above(static_cast<int64_t>(std::sqrt(steps)));
  for (size_t member = 0; member < sweep_.members.size() + mixes.size(); ++member) {
    if (!can_start_anew(sweep_, member)) continue;
    const std::vector zeros(totals_.size() * sums_of(member, 0).size(), real(Type::float32, 0));
    arrays_[member] = emitter_.make_local_array(zeros);
  }
  for (const Tuple& row : totals_) earlier_.push_back(emitter_.make_registers(row));
}

std::vector<Expr> LongSums::sums_of(size_t member, int64_t r) const {
  return member < sweep_.members.size() ? std::vector{totals_[r][member]}
                                        : mixes_[member - sweep_.members.size()].values()[r];
}

void LongSums::set_sums(size_t member, const TileValues& values) const {
  if (member >= sweep_.members.size()) return mixes_[member - sweep_.members.size()].set(values);
  for (size_t r = 0; r < values.size(); ++r) emitter_.assign({totals_[r][member]}, values[r]);
}

Expr LongSums::repaired(size_t member, int64_t r, const Expr& sum) const {
  Tuple own = earlier_[r];
  own.resize(own.size() + mixes_.size(), sum);
  own[member] = sum;
  return with_members(repair_of(sweep_, member), own, totals_[r]);
}

/// A loop keeps the arrays out of the registers.
void LongSums::put_aside(const Expr& step) const {
  if (arrays_.empty()) return;
  emitter_.when(at_most(floor_modulo(step, period_), integer(0)), [&] {
    for (const auto& entry : arrays_) {
      const size_t member = entry.first;
      const ArrayId aside = entry.second;
      TileValues zeros;
      for (int64_t r = 0; r < std::ssize(totals_); ++r) {
        const std::vector<Expr> sums = sums_of(member, r);
        const ArrayId latest = emitter_.make_local_array(sums);
        emitter_.loop(std::ssize(sums), 1, [&](const Expr& q) {
          const Expr place = plus(q, r * std::ssize(sums));
          const Expr before = rounded(repaired(member, r, emitter_.load(aside, place)));
          emitter_.store({{aside, place, compute(Op::add, {before, emitter_.load(latest, q)})}});
        });
        zeros.emplace_back(sums.size(), real(Type::float32, 0));
      }
      set_sums(member, zeros);
    }
    for (size_t r = 0; r < totals_.size(); ++r) emitter_.assign(earlier_[r], totals_[r]);
  });
}

void LongSums::finish() const {
  for (const auto& [member, aside] : arrays_) {
    TileValues whole;
    int64_t place = 0;
    for (int64_t r = 0; r < std::ssize(totals_); ++r) {
      for (Expr& sum : whole.emplace_back(sums_of(member, r)))
        sum = compute(Op::add, {repaired(member, r, emitter_.load(aside, integer(place++))), sum});
    }
    set_sums(member, whole);
  }
}

}  // namespace tc::schedule::sweeps
