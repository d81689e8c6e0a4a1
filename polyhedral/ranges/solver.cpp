#include "polyhedral/ranges/solver.h"

#include <fmt/core.h>

#include <algorithm>

#include "dsl/diagnostics.h"
#include "dsl/statement.h"
#include "polyhedral/sets/index_space.h"
#include "polyhedral/sets/watchdog.h"

namespace tc::polyhedral {
namespace {

using dsl::Expr;
using dsl::Interval;

constexpr std::chrono::seconds kTimeLimit{5};
constexpr std::chrono::milliseconds kTimePerStatement{1};

bool may_write_the_same(const dsl::Statement& one, const dsl::Statement& other) {
  return std::ranges::equal(one.target->operands, other.target->operands,
                            [](const Expr& a, const Expr& b) {
                              return a->bounds.min <= b->bounds.max && b->bounds.min <= a->bounds.max;
                            }) ||
         one.target->is_checked || other.target->is_checked;
}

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

}  // namespace

struct Solver::Allowed {
  Interval hull;
  std::optional<isl::set> values;  ///< Absent if they fill the hull.
};

Solver::Solver() : watchdog_(std::make_unique<Watchdog>(kTimeLimit)) {}
Solver::~Solver() = default;

void Solver::within_time_limit(const dsl::Span& span, const std::function<void()>& work) {
  watchdog_->allow(kTimePerStatement);
  try {
    work();
  } catch (const isl::exception&) {
    if (!watchdog_->has_expired()) throw;
  }
  if (!watchdog_->has_expired()) return;
  fail(span,
       fmt::format("the analysis of subscripts and conditions passes the limit of {} CPU seconds here",
                   kTimeLimit.count()),
       "compute some of them in a statement of their own, and read them from there");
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

bool reads_beyond_its_writes(const dsl::Statement& statement, const dsl::Shape& shape) {
  return !recurrent_reads_of(statement)
              .range()
              .intersect(elements_of(shape))
              .is_subset(elements_written(statement, shape));
}

std::optional<std::vector<int64_t>> find_contested_element(const dsl::Statement& statement,
                                                           const std::vector<const dsl::Statement*>& earlier,
                                                           const dsl::Shape& shape) {
  if (earlier.empty()) return std::nullopt;
  const isl::set own = recurrent_reads_of(statement).range().intersect(elements_written(statement, shape));
  if (own.is_empty()) return std::nullopt;
  for (const dsl::Statement* other : earlier) {
    if (!may_write_the_same(statement, *other)) continue;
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
