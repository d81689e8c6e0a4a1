#pragma once

#include <vector>

#include "schedule/cpu/nest.h"

namespace tc::schedule::cpu {

/// Every register tile that `nest` could have, with its estimate. If it `may_store_totals`, a later nest can
/// take its reduction's totals, and turn them if they do not lie as the output does.
[[nodiscard]] std::vector<RegisterTile> register_tiles_of(const Context& context, const Nest& nest,
                                                          bool may_store_totals);

[[nodiscard]] const RegisterTile& fastest_of(const std::vector<RegisterTile>& tiles);

/// The one of `tiles` that the options describe, by default the fastest.
[[nodiscard]] RegisterTile pick_register_tile(Context& context, const Nest& nest,
                                              std::vector<RegisterTile> tiles);

/// The largest parts of the values that lie along `row` in memory and not along `lane`. A tile along these
/// two indices would compute them with its vectors along `row`, and turn them in registers.
[[nodiscard]] std::vector<Expr> parts_to_transpose(const Flow& flow, const Nest& nest, const Expr& lane,
                                                   const Expr& row);

}  // namespace tc::schedule::cpu
