#pragma once

#include <set>
#include <vector>

#include "transform/terms.h"

namespace tc::transform {

/// The stage that defines `tensor`, or null.
[[nodiscard]] const Stage* stage_of(const Flow& flow, TensorId tensor);
[[nodiscard]] Stage* stage_of(Flow& flow, TensorId tensor);
/// The distinct reads of `tensor` in `stage`.
[[nodiscard]] std::vector<Expr> reads_of(const Stage& stage, TensorId tensor);
[[nodiscard]] std::set<TensorId> tensors_read(const Stage& stage);
/// Per tensor, the positions of the stages that read it.
[[nodiscard]] std::vector<std::set<size_t>> readers_of(const Flow& flow);

/// Whether `read` takes the element that `stage` is computing, from a tensor of the same shape.
[[nodiscard]] bool is_elementwise(const Flow& flow, const Stage& stage, const Expr& read);
[[nodiscard]] inline bool is_map(const Stage& stage) { return std::holds_alternative<Map>(stage.form); }

/// Drops the stages of temporaries that nothing reads.
void drop_unread_stages(Flow& flow);

/// Whether a tensor has memory of its own, in which it may be stored as any type that holds its values.
[[nodiscard]] bool has_free_type(const Flow& flow, TensorId id);

}  // namespace tc::transform
