#pragma once

#include <map>
#include <set>
#include <vector>

#include "schedule/groups/group.h"

namespace tc::schedule {

/// Stages of one rank that read each other only at small, fixed distances, and run as one kernel.
///
/// A block walks along the `walked` dimensions and holds one plane of each stage at a time, a tile per
/// thread. Earlier planes stay in registers, and neighbours within a plane meet through shared memory. If
/// several dimensions are walked, every dependence moves them all alike, so the block follows a diagonal; it
/// wraps around, so that all diagonals are equally long. No dependence crosses the remaining dimensions.
/// Extents may vary. A stream along diagonals pins those that dependences cross, and a side of any plane that
/// is short beside its halo cannot grow.
struct Stream {
  TensorId scope = 0;             ///< Whose options shape it.
  std::vector<TensorId> members;  ///< In the order of their stages.
  std::vector<size_t> walked;     ///< May be empty.
  std::vector<size_t> plane;      ///< The last is the fastest.
  Shape tile;                     ///< Per dimension; 1 outside the plane.
  /// The members that reduce boxes of this shape within a tile, and so are that much smaller.
  std::map<TensorId, Shape> folds;
  int64_t loaded_words = 0;  ///< About how many 32-bit words it reads from memory per element.
  /// One narrow window over one tensor. It comes nearest to a copy's speed as many small blocks that each
  /// load a few planes at once; the planes that they share come from the cache.
  bool is_light = false;
  /// The same from aligned rows to aligned rows, where a thread's tile is best a lone vector.
  bool is_copy_like = false;
  /// One window over terms that come from the first cache. It has registers to spare for a large tile, which
  /// shares those loads, and the steps that fill them cost it no memory traffic.
  bool only_stores = false;
};

/// Finds the streams and reshapes their stages: a box window becomes a stage per axis, and the share of a
/// following reduction that falls within a tile becomes a member. No other stage between a stream's members
/// reads one.
[[nodiscard]] std::vector<Stream> form_streams(Context& context);

/// A group per stream, where its last member is, and per other stage.
[[nodiscard]] std::vector<Group> group_streams(const Flow& flow, const std::vector<Stream>& streams);

/// The members that are no outputs and that only their own stream reads.
[[nodiscard]] std::set<TensorId> kept_on_chip(const Flow& flow, const std::vector<Stream>& streams);

/// `stages` are the members'. Those in `on_chip` are not needed in memory.
[[nodiscard]] Parts map_stream(Context& context, const Stream& stream, const std::vector<Stage>& stages,
                               const std::set<TensorId>& on_chip);

}  // namespace tc::schedule
