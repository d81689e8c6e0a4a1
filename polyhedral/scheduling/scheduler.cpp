#include "polyhedral/scheduling/scheduler.h"

#include <isl/schedule.h>

#include <algorithm>
#include <numeric>
#include <optional>
#include <set>
#include <utility>

#include "dsl/algebra/linear.h"
#include "dsl/algebra/rewrite.h"
#include "dsl/statement.h"
#include "polyhedral/scheduling/constraints.h"
#include "polyhedral/scheduling/stand_ins.h"
#include "polyhedral/sets/index_space.h"
#include "polyhedral/sets/watchdog.h"

namespace tc::polyhedral {
namespace {

using Edge = Scheduler::Edge;
using Member = Scheduler::Member;
using Problem = Scheduler::Problem;
using Term = Scheduler::Term;

/// Sets an option while it lives. The thread's context also schedules recurrences, with the defaults.
class IslOption {
 public:
  using Setter = isl_stat (*)(isl_ctx*, int);

  IslOption(int (*get)(isl_ctx*), Setter set, int value) : set_(set), before_(get(context_)) {
    set(context_, value);
  }
  IslOption(const IslOption&) = delete;
  IslOption& operator=(const IslOption&) = delete;
  ~IslOption() { set_(context_, before_); }

 private:
  isl_ctx* context_ = isl_context().get();
  Setter set_;
  int before_;
};

isl::map map_from(const Problem& problem, size_t statement, const std::vector<Expr>& values) {
  return map_to(values, problem.dimensions[statement], problem.parameters)
      .set_domain_tuple(numbered_id(statement));
}

/// A statement's own order is settled elsewhere, so only what links two statements is a matter of validity.
isl::schedule schedule_of(const Problem& problem) {
  isl::union_set domain = isl::union_set::empty(isl_context());
  for (size_t s = 0; s < problem.dimensions.size(); ++s)
    domain = domain.unite(map_from(problem, s, {}).domain());
  isl::union_map all = isl::union_map::empty(isl_context());
  isl::union_map between = all;
  for (const auto& [statements, values] : problem.edges) {
    const isl::map exact = map_from(problem, statements[0], values[0])
                               .apply_range(map_from(problem, statements[1], values[1]).reverse());
    const isl::map dependence = isl::manage(isl_basic_map_remove_divs(exact.affine_hull().release()));
    all = all.unite(dependence);
    if (statements[0] != statements[1]) between = between.unite(dependence);
  }
  const IslOption as_one(isl_options_get_schedule_whole_component, isl_options_set_schedule_whole_component,
                         1);
  const IslOption without_bounds(isl_options_get_schedule_treat_coalescing,
                                 isl_options_set_schedule_treat_coalescing, 0);
  return isl::schedule_constraints::on_domain(domain)
      .set_validity(between)
      .set_coincidence(all)
      .compute_schedule();
}

/// Absent if `function` is shifted, skewed or reversed: its tiles would be no boxes.
std::optional<Term> as_term(const isl::aff& function) {
  std::vector<Term> terms;
  for (int k = 0; k < isl_aff_dim(function.get(), isl_dim_in); ++k) {
    const int64_t factor = saturated(isl::manage(isl_aff_get_coefficient_val(function.get(), isl_dim_in, k)));
    if (factor != 0) terms.push_back({static_cast<size_t>(k), factor});
  }
  const auto parameters = static_cast<unsigned>(isl_aff_dim(function.get(), isl_dim_param));
  const bool is_shifted =
      !function.constant_val().is_zero() ||
      isl_aff_involves_dims(function.get(), isl_dim_param, 0, parameters) != isl_bool_false;
  return terms.size() == 1 && terms[0].factor > 0 && !is_shifted ? std::optional(terms[0]) : std::nullopt;
}

/// The coincident members of the outermost band that have a dimension of their own in every statement.
std::vector<Member> parallel_members(const Problem& problem) {
  const isl::schedule_node top = schedule_of(problem).root().child(0);
  if (!top.isa<isl::schedule_node_band>()) return {};
  const auto band = top.as<isl::schedule_node_band>();
  const isl::multi_union_pw_aff functions = band.partial_schedule();
  std::vector<Member> members;
  std::set<std::pair<size_t, size_t>> taken;
  for (int k = 0; k < static_cast<int>(band.n_member()) && band.member_get_coincident(k); ++k) {
    std::map<size_t, Term> terms;
    functions.at(k).pw_multi_aff_list().foreach ([&](const isl::pw_multi_aff& function) {
      const size_t statement = number_of(function.space().domain_tuple_id());
      const std::optional<Term> term = as_term(function.as_multi_aff().at(0));
      if (term && !taken.contains({statement, term->dimension})) terms[statement] = *term;
    });
    if (terms.size() < problem.dimensions.size()) continue;
    Member& member = members.emplace_back();
    for (const auto& [statement, term] : terms) {
      member.push_back(term);
      taken.emplace(statement, term.dimension);
    }
  }
  return members;
}

/// A subscript advances by `times / per` with each iteration of a loop.
struct LoopPace {
  size_t loop = 0;
  int64_t times = 1;
  int64_t per = 1;
};

/// Leaving out remainders and offsets makes a dependence affine. It then holds between the first points of
/// whole grains, and the other points go with those. If several loops fit, the least offsets win.
std::optional<LoopPace> pace_in(const Band& band, size_t statement, const Expr& subscript) {
  std::optional<LoopPace> best;
  int64_t least = Interval{}.max;
  for (size_t loop = 0; loop < band.size(); ++loop) {
    const auto& [index, grain] = band[loop].at(statement);
    const std::optional<Pace> pace = pace_of(subscript, index);
    if (!pace || pace->offsets.count() >= least) continue;
    best = {loop, grain * pace->times, pace->per};
    least = pace->offsets.count();
  }
  return best;
}

/// No bound matters, so problems that differ only in their extents are one.
Expr iteration(size_t loop) { return dsl::make_variable(static_cast<int>(loop), {0, 1}); }

/// Subscripts without a pace may name any element. Absent if the link lies within one band.
std::optional<Edge> edge_between(const std::vector<Band>& bands, const AccessPair& link) {
  Edge edge;
  for (const size_t end : {0, 1}) {
    const auto has_end = [&](const Band& band) { return band.front().contains(link.statements[end]); };
    edge.statements[end] = std::ranges::find_if(bands, has_end) - bands.begin();
  }
  if (edge.statements[0] == edge.statements[1]) return std::nullopt;
  for (size_t d = 0; d < link.subscripts[0].size(); ++d) {
    const auto pace = [&](size_t end) {
      return pace_in(bands[edge.statements[end]], link.statements[end], link.subscripts[end][d]);
    };
    const std::array paces{pace(0), pace(1)};
    for (size_t end = 0; end < 2 && paces[0] && paces[1]; ++end)
      edge.values[end].push_back(times(iteration(paces[end]->loop), paces[end]->times * paces[1 - end]->per));
  }
  return edge;
}

/// One edge from the first of two bands to the second, which pairs each loop at most once.
Edge merged(const std::vector<Edge>& suggestions) {
  Edge all{{0, 1}};
  for (const Edge& edge : suggestions) {
    for (size_t k = 0; k < edge.values[0].size(); ++k) {
      const auto is_paired = [&](size_t end) {
        return std::ranges::count(all.values[edge.statements[end]], edge.values[end][k]->variables,
                                  &dsl::Node::variables) > 0;
      };
      if (is_paired(0) || is_paired(1)) continue;
      for (const size_t end : {0, 1}) all.values[edge.statements[end]].push_back(edge.values[end][k]);
    }
  }
  return all;
}

}  // namespace

std::optional<Pace> pace_of(const Expr& subscript, const Expr& index) {
  constexpr int64_t kMostHalo = 32;
  const std::optional<int64_t> divisor = divisor_of(subscript, Op::divide);
  if (divisor && subscript->operands[0] == index) return Pace{.per = *divisor};
  const int64_t factor = coefficient_of(subscript, index);
  if (factor <= 0 || !is_bounded(subscript)) return std::nullopt;
  const Interval offsets = minus(subscript, times(index, factor))->bounds;
  if (offsets.min < -kMostHalo || offsets.max - kMostHalo >= factor) return std::nullopt;
  return Pace{.times = factor, .offsets = offsets};
}

const std::vector<Member>& Scheduler::solve(Problem problem) {
  std::ranges::sort(problem.edges);
  problem.edges.erase(std::unique(problem.edges.begin(), problem.edges.end()), problem.edges.end());
  if (!answers_.contains(problem)) answers_[problem] = ask_isl([&] { return parallel_members(problem); });
  return answers_.at(problem);
}

std::vector<Expr> Scheduler::parallel_indices(const std::vector<Expr>& indices,
                                              const std::vector<AccessPair>& links) {
  if (indices.empty() || links.empty()) return indices;
  StandIns stand_ins;
  std::vector<Edge> edges;
  for (const AccessPair& link : links) {
    Edge& edge = edges.emplace_back();
    // A subscript that is left out may name any element. A bare index is always worth its cost.
    Allowance allowance(indices);
    const auto is_known = [&](const Expr& subscript) {
      return dsl::is_affine(subscript) && used_by(subscript, indices).size() == subscript->variables.size() &&
             (subscript->kind == Kind::variable || allowance.admits(subscript));
    };
    for (size_t d = 0; d < link.subscripts[0].size(); ++d) {
      if (!is_known(link.subscripts[0][d]) || !is_known(link.subscripts[1][d])) continue;
      for (const size_t end : {0, 1})
        edge.values[end].push_back(stand_ins.restate(link.subscripts[end][d], indices));
    }
  }
  std::vector<Expr> parallel;
  for (const Member& member : solve({{StandIns::dimensions_for(indices)}, stand_ins.parameters(), edges}))
    parallel.push_back(indices[member.front().dimension]);
  return parallel;
}

// An iteration of a fused loop is the least stretch of the schedule that holds whole iterations of all parts.
Band Scheduler::fuse(const std::vector<Band>& bands, const std::vector<AccessPair>& links) {
  if (std::ranges::any_of(bands, &Band::empty)) return {};
  Problem problem;
  for (const Band& band : bands) {
    std::vector<Expr>& dimensions = problem.dimensions.emplace_back();
    while (dimensions.size() < band.size()) dimensions.push_back(iteration(dimensions.size()));
  }
  std::vector<Edge> suggestions;
  for (const AccessPair& link : links) {
    if (std::optional<Edge> edge = edge_between(bands, link))
      (link.is_dependence ? problem.edges : suggestions).push_back(*std::move(edge));
  }
  if (problem.edges.empty() && bands.size() == 2) problem.edges = {merged(suggestions)};
  Band fused;
  for (const Member& member : solve(std::move(problem))) {
    int64_t stretch = 1;
    for (const Term& term : member) stretch = std::lcm(stretch, term.factor);
    SharedLoop& loop = fused.emplace_back();
    for (size_t b = 0; b < bands.size(); ++b) {
      for (const auto& [statement, index] : bands[b][member[b].dimension])
        loop[statement] = {index.variable, index.grain * (stretch / member[b].factor)};
    }
  }
  return fused;
}

}  // namespace tc::polyhedral
