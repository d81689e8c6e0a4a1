#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "polyhedral/gradient/versions.h"

// Some changes of a tensor only shift or scale what follows from it. Its gradient is then known without the
// chain rule's sums over all that reads it.
namespace tc::polyhedral {

/// How a tensor bears on the result that is differentiated.
enum class Bearing : uint8_t { none, through_readers, direct };
using BearingOf = std::function<Bearing(TensorId)>;

/// Whether adding anything to the elements of `tensor` changes no result, as with the maximum of a softmax.
[[nodiscard]] bool shifts_cancel(const Writer& writer, const Versions& versions, TensorId tensor,
                                 const BearingOf& bearing_of);

/// Each element of the version `sum` is proportional to a power of `element`, or of its exponential.
struct Proportion {
  TensorId sum = 0;
  Expr element;  ///< What moves, in terms of the sum's `element_variables`.
  double power = 0;
  bool is_exponential = false;
};

/// All the ways in which `tensor` bears on the result through the version at `reader`, if each ends in a sum
/// that it scales, or in a result that is such a sum. Attention's row sum scales its output, so
/// `sum_j dP * P` becomes `sum_e dO * O`. The power of the element itself is negative, so that dividing by it
/// is as safe as the program.
[[nodiscard]] std::optional<std::vector<Proportion>> proportions_to(const Writer& writer,
                                                                    const Versions& versions, TensorId tensor,
                                                                    size_t reader,
                                                                    const BearingOf& bearing_of);
/// The same for `part` of that version's value, as for the divisor in `exp(x) / (sum + epsilon)`. Nothing if
/// it stands there more than once.
[[nodiscard]] std::optional<std::vector<Proportion>> proportions_to(const Writer& writer,
                                                                    const Versions& versions,
                                                                    const Expr& part, size_t reader,
                                                                    const BearingOf& bearing_of);

}  // namespace tc::polyhedral
