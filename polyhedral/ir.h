#pragma once

#include "dsl/expr.h"
#include "polyhedral/hardware.h"

namespace tc::polyhedral {

// The passes speak the language's own terms.
using dsl::Expr;
using dsl::Interval;
using dsl::Kind;
using dsl::Op;
using dsl::Shape;
using dsl::Strides;
using dsl::TensorId;
using dsl::Type;

}  // namespace tc::polyhedral
