#include "transform/fusion/windows.h"

#include <algorithm>
#include <cstdlib>

#include "dsl/algebra/linear.h"
#include "dsl/algebra/rewrite.h"
#include "transform/analysis/readers.h"
#include "transform/analysis/traffic.h"

namespace tc::transform {
namespace {

bool has_only_windows(const Stage& stage) {
  return is_map(stage) && std::ranges::all_of(dsl::collect({stage.value}, Kind::reduce), [](const Expr& one) {
           const std::vector<Expr> variables = bound_variables(one);
           return variables.size() == 1 && !extent_of(variables.front()).varies() &&
                  point_count(one) <= kSlidingTile;
         });
}

/// Whether `read` has the two only in one subscript, as their sum or difference.
bool slides(const Expr& read, const Expr& index, const Expr& offset) {
  const auto has_either = [&](const Expr& one) { return dsl::uses(one, index) || dsl::uses(one, offset); };
  const auto has_both = [&](const Expr& one) {
    return std::abs(coefficient_of(one, index)) == 1 && std::abs(coefficient_of(one, offset)) == 1;
  };
  return std::ranges::count_if(read->operands, has_either) == 1 &&
         std::ranges::any_of(read->operands, has_both);
}

Expr index_in(const Stage& stage, const Expr& window, const Expr& read) {
  constexpr int64_t kLeastTiles = 4;
  for (size_t k = 0; k + 1 < stage.indices.size(); ++k) {
    const Expr& index = stage.indices[k];
    if (extent_of(index).typical() >= kLeastTiles * kSlidingTile &&
        extent_of(index).least() >= kSlidingTile && slides(read, index, bound_variables(window).front()))
      return index;
  }
  return nullptr;
}

}  // namespace

Expr sliding_index(const Stage& stage, const Expr& read) {
  if (!has_only_windows(stage)) return nullptr;
  for (const Expr& window : free_reductions({stage.value})) {
    if (std::ranges::count(dsl::collect({window}, Kind::read), read) > 0)
      return index_in(stage, window, read);
  }
  return nullptr;
}

Expr costly_sliding_index(const std::vector<Stage>& stages) {
  constexpr double kCostlyTerm = 16;  // Instructions: about twice those of a padded product.
  if (!std::ranges::all_of(stages, has_only_windows)) return nullptr;
  for (const Stage& stage : stages) {
    if (stage.indices != stages.front().indices) continue;
    for (const Expr& window : free_reductions({stage.value})) {
      if (instruction_estimate({window->operands.back()}) < kCostlyTerm) continue;
      for (const Expr& read : dsl::collect({window}, Kind::read)) {
        if (Expr index = index_in(stage, window, read)) return index;
      }
    }
  }
  return nullptr;
}

}  // namespace tc::transform
