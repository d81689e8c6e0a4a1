#include "schedule/cpu/task_writer.h"

#include <fmt/core.h>

#include <string>

#include "dsl/bounds.h"
#include "dsl/diagnostics.h"
#include "dsl/text.h"
#include "kernel/host/host_kernel.h"
#include "plan/processor.h"
#include "schedule/cpu/nest_writer.h"
#include "transform/products/product.h"

namespace tc::schedule::cpu {
namespace {

constexpr double kCyclesPerUs = 3500;  ///< A common clock under load.

/// Row-major, and gives the most bytes that it takes. Long rows start at a cache line, and never so far apart
/// that all would share a few sets of the cache. Short ones stay dense, since a vector may span several.
int64_t lay_out_tile(Tensor& tensor, const Extents& tile) {
  constexpr int64_t kLongRow = 256;
  constexpr int64_t kCriticalBytes = 2048;
  const int64_t element_bytes = dsl::size_in_bytes(tensor.type);
  Extent stride = 1;
  for (size_t d = tile.size(); d-- > 0; stride *= tile[d]) {
    if (stride.typical() >= kLongRow) {
      stride = dsl::round_up(stride.most(), kLineBytes / element_bytes);
      if (stride.is_multiple_of(kCriticalBytes / element_bytes)) stride += kLineBytes / element_bytes;
    }
    tensor.strides[d] = stride;
  }
  return dsl::round_up(stride.most() * element_bytes, kLineBytes);
}

std::string describe(const Context& context, const Nest& nest) {
  const RegisterTile& tile = nest.tile;
  if (nest.owner == kNoTensor) return "a check of subscripts";
  std::string text =
      dsl::join(nest.writes, " and ", [&](const Write& write) { return context.name_of(write.tensor); });
  text += tile.along.empty() ? ": single numbers"
                             : fmt::format(": {} of {}", dsl::count_of(tile.vectors, "vector"), tile.lanes);
  if (nest.reduces_lanes()) text += " along its reduction";
  if (tile.row)
    text += fmt::format(" in {} rows{}", tile.rows, tile.transposes ? ", transposed in registers" : "");
  return nest.live ? text + ", skipping masked terms" : text;
}

}  // namespace

Part write_tasks(Context& context, const Tasks& tasks, polyhedral::LoopGenerator& generator) {
  Flow& flow = context.flow;
  Workspace workspace;
  for (const TensorId tensor : tasks.local) {
    workspace.offset_bytes[tensor] = workspace.bytes;
    workspace.bytes += lay_out_tile(flow.tensors[tensor], tasks.tile_of(flow, tensor));
  }
  const std::vector<Share> shares = shares_of(flow, tasks);
  std::vector<Part> parts;
  for (const Nest* nest : tasks.nests)
    parts.push_back(write_nest(flow, *nest, shares[parts.size()], generator));
  Part part =
      write_host_kernel(flow, parts, workspace, tasks.streamed, context.target.processor->vector_bytes);
  part.blocks = tasks.count_per_round();
  part.rounds = tasks.rounds();
  part.estimate_us = tasks.cycles / kCyclesPerUs;
  part.description = fmt::format(
      "{}; {}", dsl::join(tasks.nests, "; ", [&](const Nest* nest) { return describe(context, *nest); }),
      dsl::count_of(part.blocks.typical(), "task"));
  if (part.rounds != 1) part.description += fmt::format(" in each of {} rounds", part.rounds);
  if (!tasks.local.empty()) {
    part.description +=
        fmt::format(", with {} in {} KiB of cache",
                    dsl::join(tasks.local, ", ", [&](TensorId tensor) { return context.name_of(tensor); }),
                    dsl::ceil_quotient(workspace.bytes, 1024));
  }
  for (const Nest* nest : tasks.nests) part.scopes = joined(std::move(part.scopes), nest->scopes);
  return part;
}

}  // namespace tc::schedule::cpu
