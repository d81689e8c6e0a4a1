#include "plan/knobs.h"

#include <algorithm>
#include <array>
#include <limits>

#include "plan/hardware.h"
#include "plan/library_calls.h"

namespace tc::plan {
namespace {

// Every knob, without the number that may end it. Shipped caches hold these names, so a knob whose meaning
// changes needs a new one. Released caches also hold `algorithm`, `form`, `sharing` and `tiling`: never reuse
// those.
constexpr auto kFlags = std::to_array<std::string_view>(
    {"alternate",     "aside",       "bins",        "cascade",        "cross",
     "cublas",        "cufft",       "exchange",    "factor",         "factor_powers",
     "follow",        "fuse",        "inline",      "join",           "lanes_reduce",
     "one_pass",      "pad_factors", "pair_terms",  "past_caches",    "persistent",
     "pool_ahead",    "prefetch",    "relay",       "ride",           "ring",
     "x_first",       "rounds",      "scan",        "share_launches", "shared",
     "split_indices", "staged",      "stage_pairs", "quad_runs",      "readout",
     "staircase",     "stream",      "sweep",       "overlap",        "runs",
     "tma",           "turns",       "warpgroups",  "table",          "tensor_cores",
     "tiled",         "mask_tables", "share_flags", "one_hot",        "lone_row",
     "keep_pairs",    "split_runs",  "load_onward"});
constexpr auto kThreadCounts =
    std::to_array<std::string_view>({"across", "lanes", "plane_threads", "planes", "seats", "slices", "team",
                                     "threads", "x_threads", "y_threads"});
constexpr auto kNumbers = std::to_array<std::string_view>({"along",        "row_index",    "ahead",
                                                           "band",         "batch",        "chunk",
                                                           "chunks",       "columns",      "copies",
                                                           "core_columns", "core_rows",    "filters",
                                                           "first_factor", "form_columns", "form_copies",
                                                           "form_padding", "form_rows",    "groups",
                                                           "inner",        "paired",       "period",
                                                           "pieces",       "prologue",     "strips",
                                                           "points",       "resident",     "resident_blocks",
                                                           "rows",         "run",          "second_factor",
                                                           "segment",      "segments",     "signals",
                                                           "slots",        "splits",       "states",
                                                           "step",         "team_vector",  "tile",
                                                           "unroll",       "vector",       "waves",
                                                           "x_span",       "x_unroll",     "x_vector",
                                                           "y_index",      "y_span",       "y_tile",
                                                           "winners",      "limbs"});

}  // namespace

std::optional<dsl::Interval> range_of_knob(std::string_view option) {
  const size_t dot = option.find('.');
  if (dot == std::string_view::npos) return std::nullopt;
  std::string_view knob = option.substr(dot + 1);
  knob = knob.substr(0, knob.find_last_not_of("0123456789") + 1);
  const auto is_in = [&](const auto& knobs) { return std::ranges::count(knobs, knob) > 0; };
  if (is_in(kFlags)) return dsl::Interval{0, 1};
  if (is_in(kThreadCounts)) return dsl::Interval{1, kMostThreads};
  if (is_in(kNumbers) || is_in(kAlgorithmKnobs))
    return dsl::Interval{-1, std::numeric_limits<int64_t>::max()};
  return std::nullopt;
}

}  // namespace tc::plan
