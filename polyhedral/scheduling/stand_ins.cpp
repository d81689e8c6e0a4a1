#include "polyhedral/scheduling/stand_ins.h"

#include <algorithm>
#include <string>

#include "dsl/algebra/linear.h"
#include "dsl/algebra/rewrite.h"
#include "polyhedral/sets/index_space.h"

namespace tc::polyhedral {
namespace {

Expr stand_in(size_t id, const Expr& expr) {
  return dsl::make_variable(static_cast<int>(id), IndexRange::of(expr->bounds));
}

IndexSpace space_of(const std::vector<Expr>& dimensions, std::vector<Expr> parameters) {
  parameters.insert(parameters.end(), dimensions.begin(), dimensions.end());
  return IndexSpace(std::move(parameters));
}

/// With the first `count` dimensions of its domain as parameters.
isl::map with_parameters(isl::map relation, size_t count) {
  isl_map* moved =
      isl_map_move_dims(relation.release(), isl_dim_param, 0, isl_dim_in, 0, static_cast<unsigned>(count));
  for (unsigned k = 0; k < count; ++k)
    moved = isl_map_set_dim_id(moved, isl_dim_param, k, numbered_id(k).release());
  return isl::manage(moved);
}

}  // namespace

std::vector<Expr> StandIns::dimensions_for(const std::vector<Expr>& variables) {
  std::vector<Expr> dimensions;
  for (const Expr& variable : variables) dimensions.push_back(stand_in(dimensions.size(), variable));
  return dimensions;
}

Expr StandIns::restate(const Expr& expr, const std::vector<Expr>& variables) {
  constexpr size_t kFirstParameterId = 1 << 16;
  return replace(expr, [&](const Expr& node) -> Expr {
    if (const auto own = std::ranges::find(variables, node); own != variables.end())
      return stand_in(own - variables.begin(), node);
    if (node->kind == Kind::constant || node->kind == Kind::linear || !used_by(node, variables).empty())
      return nullptr;
    const size_t number = std::ranges::find(terms_, node) - terms_.begin();
    if (number == terms_.size()) {
      terms_.push_back(node);
      parameters_.push_back(stand_in(kFirstParameterId + number, node));
    }
    return parameters_[number];
  });
}

isl::id numbered_id(size_t number) {
  return isl::manage(isl_id_alloc(isl_context().get(), std::to_string(number).c_str(), nullptr));
}

size_t number_of(const isl::id& id) { return std::stoul(id.name()); }

isl::map map_to(const std::vector<Expr>& values, const std::vector<Expr>& dimensions,
                const std::vector<Expr>& parameters) {
  return with_parameters(space_of(dimensions, parameters).to_map(values, true), parameters.size());
}

isl::set set_where(const std::vector<Expr>& constraints, const std::vector<Expr>& dimensions,
                   const std::vector<Expr>& parameters) {
  const IndexSpace space = space_of(dimensions, parameters);
  isl::set points = space.box();
  for (const Expr& constraint : constraints)
    points = points.intersect(isl::manage(isl_pw_aff_nonneg_set(space.to_function(constraint).release())));
  return with_parameters(isl::manage(isl_map_from_domain(points.release())), parameters.size()).domain();
}

}  // namespace tc::polyhedral
