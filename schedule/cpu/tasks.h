#pragma once

#include <optional>
#include <set>
#include <vector>

#include "schedule/cpu/nest.h"

// The nests of a kernel have a *band* from isl's scheduler: loops in whose iterations each reads only what
// the others write in the same one, or close to it. A *task* runs all of them on one tile of the band, so
// what passes between them stays in one core's cache. What a window reads past the tile is a *halo*, which
// the task computes too, so no task waits for another.
namespace tc::schedule::cpu {

/// How much of the last cache a core can count on, in multiples of its second cache.
inline constexpr double kLastCacheShare = 16;

/// One dimension of a band.
struct Axis {
  /// A nest's index, whose tiles are `times / per` as long as the axis's.
  struct Index {
    Expr variable;
    int64_t times = 1;
    int64_t per = 1;
    int64_t before = 0;  ///< The halo. Only a nest that writes nothing but local tensors has one.
    int64_t after = 0;
  };
  std::vector<Index> indices;  ///< Per nest.
  Extent extent = 1;
  int64_t unit = 1;         ///< A tile is a multiple of this, or the whole axis.
  int64_t tile = 1;         ///< The typical extent stands for the whole axis, at any size.
  bool is_in_turn = false;  ///< Its tiles have one point, and are rounds.

  [[nodiscard]] bool is_cut() const { return is_in_turn || tile < extent.typical(); }
  [[nodiscard]] Extent tile_count() const { return is_cut() ? ceil_quotient(extent, tile) : 1; }
  /// Along the index of that nest.
  [[nodiscard]] Extent tile_in(size_t nest) const;
  /// The same with the halo.
  [[nodiscard]] Extent reach_in(size_t nest) const;
};

/// The work of one kernel.
struct Tasks {
  std::vector<const Nest*> nests;  ///< In order.
  std::vector<Axis> axes;          ///< Those that are in turn first.
  std::set<TensorId> local;        ///< The tensors of which each task keeps just its tile, in its workspace.
  std::set<TensorId> streamed;     ///< Outputs that are stored past the caches.
  double cycles = 0;               ///< Estimated, on all cores.

  [[nodiscard]] Extent count() const { return rounds() * count_per_round(); }
  [[nodiscard]] Extent rounds() const;
  [[nodiscard]] Extent count_per_round() const;
  /// The shape of a local tensor's tile.
  [[nodiscard]] Extents tile_of(const Flow& flow, TensorId tensor) const;
};

/// With the tiles that are estimated to be fastest. Several nests are maps, and `band` numbers them in their
/// order. Absent if their workspace would be too large.
[[nodiscard]] std::optional<Tasks> plan_tasks(const Context& context, const std::vector<const Nest*>& nests,
                                              const polyhedral::Band& band, std::set<TensorId> local);

/// Puts the tiles to the tuner, and whether the cores share each step of a recurrence, in a round of its own.
void pick_tiles(Context& context, Tasks& tasks);

}  // namespace tc::schedule::cpu
