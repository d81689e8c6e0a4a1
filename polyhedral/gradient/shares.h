#pragma once

#include "dsl/chain_rule.h"
#include "polyhedral/gradient/versions.h"

namespace tc::polyhedral {

/// The slopes of an element of a version, by what its statement combines into it.
struct Shares {
  /// By the statement's value at a point, in terms of its indices.
  dsl::Adjoint of_term;
  /// By the same element of the version before, in terms of `element_variables`. Null without such a version.
  dsl::Adjoint of_old;
};

/// Writes the statements that the slopes need: the ties of an extreme, or the products of all other factors.
[[nodiscard]] Shares shares_in(Writer& writer, const Version& version);

}  // namespace tc::polyhedral
