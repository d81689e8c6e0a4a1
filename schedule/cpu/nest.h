#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "polyhedral/scheduling/scheduler.h"
#include "schedule/groups/group.h"

namespace tc::schedule::cpu {

inline constexpr int64_t kLineBytes = 64;  ///< Of a cache.

/// How the points of a nest that differ in one index depend on each other.
enum class Order : uint8_t {
  independent,
  lockstep,  ///< Not at all within one step of the indices that are `in_turn`, which enclose this one.
  in_turn,   ///< A recurrence's time, or an index along which a scatter may hit one element again.
};

struct Write {
  TensorId tensor = kNoTensor;  ///< None for a check, which reports the value.
  std::vector<Expr> subscripts;
  Expr value;
};

/// How a nest fills its registers: with a tile of `rows` times `vectors` vectors of `lanes` points.
struct RegisterTile {
  /// The index or reduced variable along which vectors lie, or several that memory holds as if they were one,
  /// the outermost first. Empty for single numbers.
  std::vector<Expr> along;
  int64_t lanes = 1;
  int64_t vectors = 1;
  Expr row;  ///< An index, or null.
  int64_t rows = 1;
  bool transposes = false;  ///< What lies along `row` is loaded that way, and turned in registers.
  double cycles = 0;        ///< Estimated, for the whole nest on one core.

  /// The points along `along` that one tile covers.
  [[nodiscard]] int64_t step() const { return lanes * vectors; }
  [[nodiscard]] Expr lane_variable() const { return along.empty() ? nullptr : along.back(); }
};

/// Where a reduction's terms can change its total.
struct LiveTerms {
  Expr condition;  ///< On indices alone.
  /// The other terms are all 0 or all NaN, so one of them must be computed.
  bool needs_witness = false;
};

/// Loops that write some tensors at each point where `condition` holds: the unit of the `cpu` device's code.
struct Nest {
  TensorId owner = kNoTensor;  ///< Whose options shape it.
  std::vector<Expr> indices;   ///< Variables from 0, the outermost first. None has just one value.
  std::vector<Order> orders;   ///< Per index.
  Expr condition;
  std::vector<Write> writes;
  bool is_map = false;  ///< It writes each element of its tensors, at its indices, and reads none of them.
  int fault_site = 0;   ///< Of a check.
  Extent fault_extent = 0;

  /// The costliest long reduction in the values, which the register tile accumulates, or null. Its variables
  /// run from 0, the outermost first.
  Expr reduction;
  std::optional<LiveTerms> live;
  RegisterTile tile;
  std::vector<TensorId> panels;  ///< Tables that it reads, which have room for whole register tiles.
  std::vector<Expr> prefetched;  ///< Reads of the reduction that are asked for some terms ahead.
  std::vector<std::string> scopes;

  [[nodiscard]] std::vector<Expr> reduced() const;
  [[nodiscard]] Order order_of(const Expr& index) const;
  /// Whether the vectors lie along a reduced variable.
  [[nodiscard]] bool reduces_lanes() const;
  /// The condition, and each write's subscripts and value.
  [[nodiscard]] std::vector<Expr> expressions() const;
  /// Changes those and the reduction. `change` leaves the reduced variables as they are.
  void change_expressions(const std::function<std::vector<Expr>(const std::vector<Expr>&)>& change);
};

/// `Map` stages of one shape.
[[nodiscard]] Nest nest_of_maps(const Flow& flow, const std::vector<Stage>& stages);
/// The updates, without the initial values. Several are slices at the same points that read nothing of each
/// other.
[[nodiscard]] Nest nest_of_scatters(const Flow& flow, const std::vector<Stage>& stages,
                                    polyhedral::Scheduler& scheduler);
[[nodiscard]] Nest nest_of_recurrence(const Flow& flow, const Stage& stage, polyhedral::Scheduler& scheduler);
[[nodiscard]] Nest nest_of_check(Context& context, const Stage& stage);

/// Whether a `reduce` node has so few points that it can be written out. One whose extent varies has not.
[[nodiscard]] bool is_short(const Expr& reduction);
/// The long reductions in `values` that use no variable of another, inner ones first, and one for each tuple.
[[nodiscard]] std::vector<Expr> long_tuples(const std::vector<Expr>& values);
/// All that `nest` reads, its fallbacks included.
[[nodiscard]] std::vector<Expr> reads_in(const Flow& flow, const Nest& nest);
/// By how many elements a step of `variable` moves `read`, if that is always the same.
[[nodiscard]] std::optional<Extent> exact_stride(const Flow& flow, const Expr& read, const Expr& variable);
/// Whether `part` is a number that a table or a vector can hold for it: no index, condition or member of a
/// tuple.
[[nodiscard]] bool is_plain_number(const Expr& part);
[[nodiscard]] bool has_fallback(const std::vector<Expr>& roots);
/// Whether the lanes of a vector along `variable` all read one element, or neighbouring ones.
[[nodiscard]] bool is_dense_along(const Flow& flow, const Expr& read, const Expr& variable);
/// The element that `write` stores to.
[[nodiscard]] Expr target_of(const Flow& flow, const Write& write);

}  // namespace tc::schedule::cpu
