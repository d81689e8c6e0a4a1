#include "polyhedral/mapping/mappings.h"

#include "polyhedral/mapping/contraction/map_contraction.h"
#include "polyhedral/mapping/recurrence/map_recurrence.h"
#include "polyhedral/mapping/scatter/map_scatter.h"
#include "polyhedral/mapping/split_indices.h"
#include "polyhedral/products/map_product.h"

namespace tc::polyhedral {

Parts map_stage(Context& context, const Stage& stage) {
  if (std::holds_alternative<Check>(stage.form)) return map_check(context, stage);
  if (std::holds_alternative<Recurrence>(stage.form)) return map_recurrence(context, stage);
  if (std::holds_alternative<Scatter>(stage.form)) return map_scatter(context, stage);
  if (Parts parts = map_with_split_indices(context, stage); !parts.empty()) return parts;
  if (Parts parts = map_product(context, stage); !parts.empty()) return parts;
  if (Parts parts = map_contraction(context, stage); !parts.empty()) return parts;
  return map_direct(context, {stage});
}

}  // namespace tc::polyhedral
