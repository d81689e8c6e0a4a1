#include "polyhedral/ranges/solver.h"

#include <algorithm>

#include "dsl/diagnostics.h"
#include "dsl/guard.h"
#include "dsl/statement.h"
#include "polyhedral/sets/index_space.h"
#include "polyhedral/sets/watchdog.h"

namespace tc::polyhedral {
namespace {

using dsl::Expr;
using dsl::Interval;

constexpr std::chrono::milliseconds kTimePerStatement{1};

/// The values that `exprs` take together where `condition` holds.
isl::set image_of(const std::vector<Expr>& exprs, const Expr& condition) {
  std::vector<Expr> roots = exprs;
  roots.push_back(condition);
  const IndexSpace space(dsl::collect(roots, dsl::Kind::variable));
  return space.box().intersect(space.to_set(condition)).apply(space.to_map(exprs));
}

isl::set elements_written(const dsl::Statement& statement, const dsl::Shape& shape) {
  const dsl::Region region = dsl::target_region(statement, shape);
  return image_of(region.subscripts, region.condition);
}

/// The elements of `tensor` whose earlier values `statement` may use.
isl::set elements_used(const dsl::Statement& statement, dsl::TensorId tensor, const dsl::Shape& shape) {
  isl::set used = dsl::continues(statement) && statement.target->id == tensor
                      ? elements_written(statement, shape)
                      : isl::set::empty(elements_of(shape).space());
  for (const dsl::GuardedRead& use : dsl::guarded_reads(statement)) {
    if (use.read->id != tensor) continue;
    const isl::set read = image_of(use.read->operands, dsl::guard_of(use.condition).may_hold);
    const bool sees_own = !statement.times.empty() && dsl::is_recurrent(statement, use.read);
    used = used.unite(sees_own ? read.subtract(elements_written(statement, shape)) : read);
  }
  return used;
}

}  // namespace

struct Solver::Allowed {
  Interval hull;
  std::optional<isl::set> values;  ///< Absent if they fill the hull.
};

Solver::Solver() : watchdog_(std::make_unique<Watchdog>()) {}
Solver::~Solver() = default;

void Solver::within_time_limit(const dsl::Span& span, const std::function<void()>& work) {
  watchdog_->allow(kTimePerStatement);
  try {
    Watchdog::guard(work);
  } catch (const AnalysisTimeout&) {
    fail(span, AnalysisTimeout::kMessage, AnalysisTimeout::kHelp);
  }
}

Interval Solver::range_of(const Expr& expr, const Expr& condition) {
  const auto key = std::pair(expr, condition);
  if (const auto known = ranges_.find(key); known != ranges_.end()) return known->second;
  return ranges_[key] = range_along(image_of({expr}, condition), 0);
}

const Solver::Allowed& Solver::allowed_by(const Expr& variable, const Expr& fault) {
  std::unique_ptr<Allowed>& allowed = allowed_[{variable, fault}];
  if (allowed) return *allowed;
  const isl::set values = box_of({{.min = 0}}).subtract(image_of({variable}, fault));
  allowed = std::make_unique<Allowed>(Allowed{range_along(values, 0)});
  if (!box_of({allowed->hull}).is_subset(values)) allowed->values = values;
  return *allowed;
}

Interval Solver::first_run(const Expr& variable, int64_t last, const std::vector<Expr>& faults) {
  Interval hull{0, last};
  std::optional<isl::set> values;
  for (const Expr& fault : faults) {
    const Allowed& allowed = allowed_by(variable, fault);
    hull = {std::max(hull.min, allowed.hull.min), std::min(hull.max, allowed.hull.max)};
    if (allowed.values) values = values ? values->intersect(*allowed.values) : *allowed.values;
  }
  if (values) {
    hull = range_along(values->intersect(box_of({hull})), 0);
    const Interval gaps = range_along(box_of({hull}).subtract(*values), 0);
    if (gaps.min <= gaps.max) hull.max = gaps.min - 1;
  }
  return hull.min <= hull.max ? hull : Interval{0, -1};
}

Expr project(const Expr& condition, const std::vector<Expr>& kept) {
  const IndexSpace space(kept);
  return space.to_condition(image_of(kept, condition).gist(space.box()));
}

bool writes_an_element_twice(const dsl::Statement& statement) { return !writes_of(statement).is_injective(); }

Coverage coverage_of(std::span<const dsl::Statement> statements, dsl::TensorId tensor,
                     const dsl::Shape& shape) {
  constexpr unsigned kMostPieces = 32;  // Keeps the time linear in the number of statements.
  Coverage coverage;
  isl::set unwritten = elements_of(shape);
  for (const dsl::Statement& statement : statements) {
    if (!dsl::touches(statement, tensor)) continue;
    const bool writes = statement.target->id == tensor;
    if (writes && sets_all(statement, shape)) return coverage;
    coverage.uses_unwritten =
        coverage.uses_unwritten || !elements_used(statement, tensor, shape).is_disjoint(unwritten);
    if (!writes || (!has_affine_subscripts(statement.target) && !statement.restarts)) continue;
    unwritten = unwritten.subtract(elements_written(statement, shape)).coalesce();
    if (unwritten.is_empty()) return coverage;
    if (unwritten.n_basic_set() > kMostPieces) return {true, true};
  }
  coverage.leaves_unwritten = !unwritten.is_empty();
  return coverage;
}

std::optional<std::vector<int64_t>> find_contested_element(const dsl::Statement& statement,
                                                           const std::vector<const dsl::Statement*>& earlier,
                                                           const dsl::Shape& shape) {
  if (earlier.empty()) return std::nullopt;
  const isl::set own = recurrent_reads_of(statement).range().intersect(elements_written(statement, shape));
  if (own.is_empty()) return std::nullopt;
  for (const dsl::Statement* other : earlier) {
    if (!dsl::may_meet(statement.target->operands, other->target->operands)) continue;
    const isl::set contested = own.intersect(elements_written(*other, shape));
    if (contested.is_empty()) continue;
    const isl::set first = contested.lexmin();
    std::vector<int64_t> element;
    for (int d = 0; d < std::ssize(shape); ++d) element.push_back(range_along(first, d).min);
    return element;
  }
  return std::nullopt;
}

}  // namespace tc::polyhedral
