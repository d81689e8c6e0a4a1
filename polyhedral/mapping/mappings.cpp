#include "polyhedral/mapping/mappings.h"

#include <tc/error.h>

namespace tc::polyhedral {

Parts map_stage(Context& context, const Stage& stage) {
  if (std::holds_alternative<Check>(stage.form)) return map_check(context, stage);
  if (!std::holds_alternative<Map>(stage.form))
    throw InternalError("no mapping takes " + context.name_of(stage.tensor));
  return map_direct(context, {stage});
}

}  // namespace tc::polyhedral
