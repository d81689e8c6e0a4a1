#pragma once

#include "schedule/gpu/sweeps/multiplier.h"
#include "schedule/gpu/sweeps/results.h"

// A group's work on a tile whose columns are not reduced over, and which so has one step.
namespace tc::schedule::sweeps {

/// Stores the results, which are functions of the scores.
void store_scores(const Group& group, const Results& results, const Tile& tile);

/// Adds up the sweep's term over the summands of `owned`, each with its own scores, and stores the results.
void sum_over_batch(const Group& group, const Results& results, const Tile& owned);

}  // namespace tc::schedule::sweeps
