#pragma once

#include "transform/terms.h"

namespace tc::transform {

/// Where every read of a temporary is rounded to one 16-bit type, rounds the temporary itself instead, which
/// can then be stored in that type. Keeps every value that is used.
void round_at_source(Flow& flow);

}  // namespace tc::transform
