#pragma once

#include <optional>

#include "schedule/gpu/recurrence/product_bound.h"

// A selection whose keys are mostly ruled out by a `ProductBound`. Only the others are computed, as written,
// so the result has the same bits as without the bound.
namespace tc::schedule {

struct BoundedLayout {
  ProductBound bound;
  int64_t threads = 128;
  int64_t pieces = 1;  ///< A block takes one of so many shares of the columns.
  int64_t spans = 1;   ///< Of a round.
  int64_t unroll = 1;  ///< Of the loop over a span's groups of columns.
};

/// Nothing if the selection has no such bound, or is better off without. `counts` are those of pieces to
/// choose from.
[[nodiscard]] std::optional<BoundedLayout> choose_bounded_layout(Context& context, TensorId tensor,
                                                                 const Selection& selection,
                                                                 const std::vector<int64_t>& counts);

/// The blocks of rows for which a bound has ruled out too few keys, as within tight clusters that lie far
/// apart. If any of a block's pieces has given up, a later kernel must select all of them anew.
struct GivenUp {
  TensorId flags = 0;  ///< (block, piece).
  int64_t rows = 0;    ///< Of a block.
};

struct BoundedParts {
  Parts parts;
  GivenUp given_up;
};

/// The codes, and then the selection of each piece into `target`. `tensor` is the selection's own.
[[nodiscard]] BoundedParts map_bounded_selection(Context& context, TensorId tensor,
                                                 const Selection& selection, const BoundedLayout& layout,
                                                 TensorId target);

}  // namespace tc::schedule
