#pragma once

#include <string>
#include <vector>

#include "schedule/groups/group.h"
#include "transform/products/product.h"

namespace tc::schedule {

struct FactoredStages {
  std::vector<Stage> stages;  ///< The last is the original's.
  std::string phase;          ///< For the scope of the last, where they are mapped apart.
};

/// Contracts the factors of a product two at a time. Declines if that saves no multiplications.
[[nodiscard]] OrDeclined<FactoredStages> factor_stage(Context& context, const Stage& stage,
                                                      const Product& written);

/// Throws `ArgumentError` if a reduction of `stage` has more terms than the language allows after factoring.
void refuse_endless_work(const Context& context, const Stage& stage);

}  // namespace tc::schedule
