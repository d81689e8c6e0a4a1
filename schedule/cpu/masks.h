#pragma once

#include <map>
#include <optional>
#include <vector>

#include "schedule/cpu/nest.h"

// A condition on indices, such as attention's `j <= i`, can settle a value whatever the data. Following it
// from stage to stage shows which terms of a later reduction cannot count.
namespace tc::schedule::cpu {

struct Mask {
  Expr condition;
  Expr outside;  ///< The value where that fails. It reads nothing that has all the condition's indices.
};

class Masks {
 public:
  /// Takes note of a `Map` stage, after those that it reads.
  void add(const Stage& stage);

  /// Looks through the stages that have been added.
  [[nodiscard]] std::optional<Mask> mask_of(const Expr& value) const;
  [[nodiscard]] std::optional<LiveTerms> live_terms(const Nest& nest, bool is_strict) const;

 private:
  [[nodiscard]] std::optional<Mask> mask_of_read(const Expr& node) const;
  [[nodiscard]] std::vector<Expr> conditions_in(const Expr& value) const;
  [[nodiscard]] Expr outside_of(const Expr& condition, const Expr& value) const;

  std::map<TensorId, std::pair<std::vector<Expr>, Mask>> masks_;  ///< With the stage's indices.
};

}  // namespace tc::schedule::cpu
