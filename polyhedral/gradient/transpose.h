#pragma once

#include <optional>
#include <string>
#include <vector>

#include "dsl/chain_rule.h"
#include "polyhedral/gradient/writer.h"

namespace tc::polyhedral {

/// A sum that is still to be taken: of `terms` over all values of `summed`.
struct PendingSum {
  std::vector<Expr> summed;
  dsl::Adjoint terms;
  Expr reach;  ///< Where it certainly has a term (polyhedral/gradient/gaps.h).
};

/// What the `points` that evaluate `read` hand to one element of its tensor, in terms of that tensor's
/// `element_variables`. Nothing if data decides where they land, and an element would have to search for
/// them.
[[nodiscard]] std::optional<PendingSum> gather_at_element(const Writer& writer,
                                                          const std::vector<Expr>& points, const Expr& read,
                                                          const dsl::Adjoint& adjoint);

/// What some readers give to each element of a tensor, in terms of its `element_variables`.
struct Part {
  dsl::Adjoint adjoint;
  Expr reach;
};

/// The same for any read, and added up: by a sum for each element if it can be, else by a scatter.
[[nodiscard]] Part transpose(Writer& writer, std::string name, const std::vector<Expr>& points,
                             const Expr& read, const dsl::Adjoint& adjoint);

/// Takes `sum` for each point of `indices`. As far as it can, the statement is a plain sum of products:
/// conditions stay outside, or pad the factor that they keep in range.
[[nodiscard]] dsl::Adjoint add_up(Writer& writer, std::string name, const std::vector<Expr>& indices,
                                  const PendingSum& sum);

/// The conditions of `adjoint` one by one, and all in normal form.
[[nodiscard]] dsl::Adjoint simplified(const dsl::Adjoint& adjoint);

}  // namespace tc::polyhedral
