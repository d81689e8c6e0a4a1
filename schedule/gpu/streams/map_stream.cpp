#include <algorithm>
#include <span>

#include "dsl/algebra/linear.h"
#include "dsl/algebra/rewrite.h"
#include "dsl/algebra/simplify.h"
#include "dsl/bounds.h"
#include "dsl/text.h"
#include "kernel/emitter.h"
#include "schedule/gpu/streams/grid.h"

namespace tc::schedule {
namespace {

/// Per dimension, the distance from the corner of the thread's tile.
using Point = Shape;

/// What a thread holds of one member.
struct Planes {
  std::vector<Point> tile;
  /// At each point that is read, in the tile or around it: this step's value, then a register per earlier
  /// step.
  std::map<Point, std::vector<Expr>> values;
  std::vector<Expr> partials;      ///< Of a running reduction: per point, over the last 1, 2, ... planes.
  std::map<Point, int64_t> slots;  ///< The points of the tile that neighbours read, numbered.
  ArrayId mailbox = 0;             ///< A row per slot, of a cell per thread and one for the padding.
  bool waits = false;              ///< Its exchange shares the barrier of the next member's.
};

class StreamKernel {
 public:
  StreamKernel(const Flow& flow, const Stream& stream, const std::vector<Member>& members,
               const StreamGrid& grid)
      : stream_(stream),
        members_(members),
        grid_(grid),
        emitter_(flow, count_of_elements(grid.block_shape()), static_cast<int>(grid.threads())),
        corner_(stream.tile.size(), integer(0)),
        planes_(members.size()) {}

  Part write() && {
    place_thread();
    make_planes();
    make_mailboxes();
    emitter_.loop(grid_.steps, static_cast<int>(grid_.unroll), [&](const Expr& step) { write_step(step); });
    return std::move(emitter_).finish();
  }

 private:
  void place_thread() {
    const std::vector<Expr> block = unflatten(emitter_.block(), grid_.block_shape());
    // Neighbouring planes are neighbours in memory, so a warp takes a row of each before a second row of any.
    Shape thread_shape;
    for (const StreamGrid::Side& side : grid_.sides) thread_shape.push_back(side.threads);
    thread_shape.insert(thread_shape.end() - 1, grid_.planes_per_block);
    seat_ = unflatten(emitter_.thread(), dsl::as_extents(thread_shape));
    seat_strides_ = dsl::row_major_strides(thread_shape);
    std::rotate(seat_.begin(), seat_.end() - 2, seat_.end() - 1);
    seat_strides_.erase(seat_strides_.end() - 2);
    const Extent planes = count_of_elements(grid_.batch_extents);
    const Expr plane = plus(times(block[0], grid_.planes_per_block), seat_[0]);
    std::vector<Expr> owns{in_range(plane, planes)};
    const std::vector<Expr> batch =
        unflatten(emitter_.declare(clamped(plane, planes).index), grid_.batch_extents);
    for (size_t k = 0; k < batch.size(); ++k) corner_[grid_.batch[k]] = emitter_.declare(batch[k]);
    segment_start_ = times(block[1], grid_.segment_length);
    for (size_t k = 0; k < grid_.sides.size(); ++k) {
      const StreamGrid::Side& side = grid_.sides[k];
      const Expr rank = plus(seat_[k + 1], -side.skipped);
      owns.push_back(in_range(rank, side.storing));
      corner_[side.dimension] =
          times(emitter_.declare(plus(times(block[k + 2], side.storing), rank)), side.tile);
    }
    stores_ = emitter_.hold({all_of(owns)}).front();
  }

  [[nodiscard]] Point point_read(const Point& point, const Member::Source& source) const {
    Point moved = point;
    for (const size_t d : stream_.plane) moved[d] += source.offset[d];
    return moved;
  }

  [[nodiscard]] static Expr blank(const Member& member) {
    return member.fill ? member.fill : cast(member.stage.value->type, integer(0));
  }

  void make_planes() {
    for (size_t m = 0; m < members_.size(); ++m) {
      const Member& member = members_[m];
      Planes& planes = planes_[m];
      const Strides strides = dsl::row_major_strides(stream_.tile);
      for (int64_t position = 0; position < dsl::element_count(stream_.tile); ++position) {
        Point point;
        for (size_t d = 0; d < strides.size(); ++d) point.push_back(position / strides[d] % stream_.tile[d]);
        if (std::ranges::equal(point, member.fold, [](int64_t at, int64_t fold) { return at % fold == 0; }))
          planes.tile.push_back(point);
      }
      for (const Point& point : planes.tile) {
        planes.values[point].resize(1);
        for (const Member::Source& source : member.sources) {
          std::vector<Expr>& ages = planes_[source.member].values[point_read(point, source)];
          ages.resize(std::max<size_t>(1, ages.size()));
          while (std::ssize(ages) <= source.age)
            ages.push_back(emitter_.make_registers({blank(members_[source.member])}).front());
        }
        if (!member.running) continue;
        std::vector<Expr> before;
        while (std::ssize(before) < member.running->length - 1) {
          before.push_back(blank(members_[member.sources.front().member]));
          planes.partials.push_back(emitter_.make_registers({fold(member.running->op, before)}).front());
        }
      }
    }
  }

  /// The point of a neighbour's tile that `point` is.
  [[nodiscard]] Point wrapped(Point point) const {
    for (size_t d = 0; d < point.size(); ++d) point[d] = dsl::floor_remainder(point[d], stream_.tile[d]);
    return point;
  }

  /// The mailbox cell of the thread whose tile holds `point`.
  [[nodiscard]] Expr owner_of(const Point& point) const {
    std::vector<Expr> exists;
    int64_t distance = 0;
    for (size_t k = 0; k < grid_.sides.size(); ++k) {
      const StreamGrid::Side& side = grid_.sides[k];
      const int64_t tiles = dsl::floor_quotient(point[side.dimension], side.tile);
      exists.push_back(in_range(plus(seat_[k + 1], tiles), side.threads));
      distance += tiles * seat_strides_[k];
    }
    return select(all_of(exists), plus(emitter_.thread(), distance), integer(grid_.threads()));
  }

  [[nodiscard]] int64_t row_length() const { return grid_.threads() + 1; }

  /// Another barrier keeps a step's writes from the previous step's reads. Without one, two boxes alternate.
  void share_barriers() {
    auto barriers =
        std::ranges::count_if(planes_, [](const Planes& planes) { return !planes.slots.empty(); });
    for (size_t m = 0, first = 0; m + 1 < members_.size() && barriers > 2; ++m) {
      planes_[m].waits = !planes_[m].slots.empty() && !planes_[m + 1].slots.empty() &&
                         members_[m + 1].running && !members_[m + 1].reads_from(first);
      barriers -= planes_[m].waits ? 1 : 0;
      if (!planes_[m].waits) first = m + 1;
    }
    boxes_ = barriers == 1 && grid_.steps != 1 ? 2 : 1;
  }

  void make_mailboxes() {
    for (Planes& planes : planes_) {
      for (const auto& [point, ages] : planes.values) {
        if (wrapped(point) == point) continue;
        planes.slots.emplace(wrapped(point), planes.slots.size());
        const Expr owner = owner_of(point);
        if (!owners_.contains(owner)) owners_[owner] = emitter_.declare(owner, {0, grid_.threads()});
      }
    }
    share_barriers();
    std::vector<Store> padding;
    for (size_t m = 0; m < members_.size(); ++m) {
      const int64_t rows = boxes_ * std::ssize(planes_[m].slots);
      if (rows > 0)
        planes_[m].mailbox = emitter_.make_shared(members_[m].stage.value->type, rows * row_length());
      for (int64_t row = 0; row < rows; ++row) {
        padding.push_back({planes_[m].mailbox, integer(row * row_length() + grid_.threads()),
                           blank(members_[m]), at_most(emitter_.thread(), integer(0))});
      }
    }
    emitter_.store(padding);
  }

  /// For member `last` and those that wait for it.
  void exchange(size_t last, const Expr& step) {
    size_t first = last;
    while (first > 0 && planes_[first - 1].waits) --first;
    const std::span group(planes_.data() + first, last + 1 - first);
    const auto cell = [&](const Planes& planes, const Point& point, const Expr& owner) {
      const Expr box = times(floor_modulo(step, boxes_), std::ssize(planes.slots));
      return dot({plus(box, planes.slots.at(point)), owner}, {row_length(), 1});
    };
    std::vector<Store> stores;
    for (const Planes& planes : group) {
      for (const auto& [point, slot] : planes.slots)
        stores.push_back(
            {planes.mailbox, cell(planes, point, emitter_.thread()), planes.values.at(point).front()});
    }
    emitter_.store(stores);
    emitter_.barrier();
    for (Planes& planes : group) {
      for (auto& [point, ages] : planes.values) {
        if (wrapped(point) == point) continue;
        const Expr offset = cell(planes, wrapped(point), owners_.at(owner_of(point)));
        ages.front() = emitter_.hold({emitter_.load(planes.mailbox, offset)}).front();
      }
    }
  }

  /// The corner of the tile that `member` works on at `step`.
  std::vector<Expr> corner_at(const Member& member, const Expr& step) {
    std::vector<Expr> corner = corner_;
    if (stream_.walked.empty()) return corner;
    const Expr plane = plus(plus(segment_start_, step), grid_.first_step - member.lag);
    corner[stream_.walked.front()] = plane;
    for (size_t k = 0; k < grid_.batch.size(); ++k) {
      const size_t d = grid_.batch[k];
      if (std::ranges::count(stream_.walked, d) > 0)
        corner[d] = floor_modulo(plus(corner[d], plane), grid_.batch_extents[k]);
    }
    return corner;
  }

  [[nodiscard]] static std::vector<Expr> subscripts_at(const Member& member, const std::vector<Expr>& corner,
                                                       const Point& point) {
    std::vector<Expr> subscripts;
    for (size_t d = 0; d < corner.size(); ++d)
      subscripts.push_back(floor_divide(plus(corner[d], point[d]), member.fold[d]));
    return subscripts;
  }

  /// The member's tile at `corner`, with its padding at points outside its shape.
  std::vector<Expr> tile_values(size_t m, const std::vector<Expr>& corner) {
    const Member& member = members_[m];
    std::vector<Expr> values;
    for (const Point& point : planes_[m].tile) {
      const Expr value = replace(member.stage.value, [&](const Expr& expr) -> Expr {
        const auto source = std::ranges::find(member.sources, expr, &Member::Source::read);
        return source == member.sources.end()
                   ? nullptr
                   : planes_[source->member].values.at(point_read(point, *source))[source->age];
      });
      values.push_back(substitute(value, member.stage.indices, subscripts_at(member, corner, point)));
    }
    if (member.running) values = advance(*member.running, planes_[m].partials, emitter_.hold(values));
    for (size_t k = 0; k < values.size() && member.fill; ++k) {
      const std::vector<Expr> subscripts = subscripts_at(member, corner, planes_[m].tile[k]);
      std::vector<Expr> inside;
      for (size_t d = 0; d < corner.size(); ++d) {
        if (member.is_padded[d])
          inside.push_back(in_range(subscripts[d], extent_of(member.stage.indices[d])));
      }
      values[k] = select(all_of(inside), values[k], member.fill);
    }
    return values;
  }

  /// Takes one more plane into a running reduction, and gives the reduction of the whole window.
  std::vector<Expr> advance(const Member::Running& running, const std::vector<Expr>& partials,
                            const std::vector<Expr>& newest) {
    std::vector<Expr> totals;
    std::vector<Expr> updated;
    auto partial = partials.begin();
    for (const Expr& term : newest) {
      updated.push_back(term);
      for (int64_t k = 1; k < running.length; ++k)
        (k + 1 < running.length ? updated : totals).push_back(compute(running.op, {*partial++, term}));
    }
    totals = emitter_.hold(totals);
    emitter_.assign(partials, updated);
    return totals;
  }

  void keep(size_t m, const std::vector<Expr>& values) {
    for (size_t k = 0; k < values.size(); ++k) planes_[m].values.at(planes_[m].tile[k]).front() = values[k];
  }

  void store(size_t m, const std::vector<Expr>& corner) {
    const Member& member = members_[m];
    Expr owns = stores_;
    if (grid_.segments > 1)
      owns = all_of(
          {owns, in_range(minus(corner[stream_.walked.front()], segment_start_), grid_.segment_length)});
    std::vector<Store> stores;
    for (const Point& point : planes_[m].tile) {
      const std::vector<Expr> subscripts = subscripts_at(member, corner, point);
      stores.push_back({member.stage.tensor, emitter_.offset_of(member.stage.tensor, subscripts),
                        planes_[m].values.at(point).front(),
                        all_of({owns, in_range(subscripts, extents_of(member.stage.indices))})});
    }
    emitter_.store(stores);
  }

  /// Those from `first` up to `end`, which do not read each other, at once: they may have values in common.
  void compute_members(size_t first, size_t end, const std::vector<Expr>& corner) {
    std::vector<Expr> values;
    for (size_t m = first; m < end; ++m)
      std::ranges::copy(tile_values(m, corner), std::back_inserter(values));
    values = emitter_.hold(values);
    auto next = values.begin();
    for (size_t m = first; m < end; ++m) {
      for (const Point& point : planes_[m].tile) planes_[m].values.at(point).front() = *next++;
      if (members_[m].is_stored) store(m, corner);
    }
  }

  /// Whether the members' planes lie inside their shapes at the same steps.
  [[nodiscard]] bool are_in_step(const Member& a, const Member& b) const {
    return a.lag == b.lag && std::ranges::all_of(stream_.walked, [&](size_t d) {
             return a.stage.indices[d] == b.stage.indices[d];
           });
  }

  /// Computes the members from `first` up to `end`, which are in step, unless their plane lies outside their
  /// shape.
  void compute_inside(size_t first, size_t end, const Expr& step) {
    std::vector<Expr> corner = corner_at(members_[first], step);
    std::vector<Expr> inside;
    for (const size_t d : stream_.walked)
      inside.push_back(in_range(corner[d], extent_of(members_[first].stage.indices[d])));
    std::vector<std::vector<Expr>> results;
    for (size_t m = first; m < end; ++m)
      results.push_back(emitter_.make_registers(std::vector(planes_[m].tile.size(), blank(members_[m]))));
    emitter_.when(all_of(inside), [&] {
      for (const size_t d : stream_.walked)
        corner[d] = emitter_.declare(corner[d], range_of(members_[first].stage.indices[d]));
      for (size_t m = first, computed = first; m < end; ++m) {
        if (m == computed) {
          while (computed < end && !members_[computed].reads_from(m)) ++computed;
          compute_members(m, computed, corner);
        }
        std::vector<Expr> values;
        for (const Point& point : planes_[m].tile) values.push_back(planes_[m].values.at(point).front());
        emitter_.assign(results[m - first], values);
      }
    });
    for (size_t m = first; m < end; ++m) keep(m, results[m - first]);
  }

  void write_step(const Expr& step) {
    for (size_t first = 0, end = 1; first < members_.size(); first = end++) {
      if (members_[first].running) {
        compute_members(first, end, corner_at(members_[first], step));
      } else {
        while (end < members_.size() && planes_[end - 1].slots.empty() && !members_[end].running &&
               are_in_step(members_[first], members_[end]))
          ++end;
        compute_inside(first, end, step);
      }
      if (!planes_[end - 1].slots.empty() && !planes_[end - 1].waits) exchange(end - 1, step);
    }
    std::vector<Expr> older;
    std::vector<Expr> newer;
    for (const Planes& planes : planes_) {
      for (const auto& [point, ages] : planes.values) {
        older.insert(older.end(), ages.begin() + 1, ages.end());
        newer.insert(newer.end(), ages.begin(), ages.end() - 1);
      }
    }
    emitter_.assign(older, newer);
  }

  const Stream& stream_;
  const std::vector<Member>& members_;
  const StreamGrid& grid_;
  Emitter emitter_;
  std::vector<Expr> seat_;  ///< The thread's plane in the block, then its place along each side.
  Strides seat_strides_;    ///< Per side, from a thread to its neighbour.
  /// Of the tile; for the walked dimensions but the first, the diagonal's number.
  std::vector<Expr> corner_;
  Expr segment_start_;
  Expr stores_;  ///< Whether the thread's tile is its to store.
  std::vector<Planes> planes_;
  std::unordered_map<Expr, Expr> owners_;  ///< The variables that hold the results of `owner_of`.
  int64_t boxes_ = 1;
};

}  // namespace

Parts map_stream(Context& context, const Stream& stream, const std::vector<Stage>& stages,
                 const std::set<TensorId>& on_chip) {
  const std::vector<Member> members = members_of(context.flow, stream, stages, on_chip);
  const StreamGrid grid = choose_grid(context, stream, members);
  Part part = StreamKernel(context.flow, stream, members, grid).write();
  part.repeats_points = true;
  part.resident_blocks = static_cast<int>(grid.resident_blocks);
  part.scopes = {context.scope_of(stream.scope)};
  const auto names = [&](const std::vector<TensorId>& tensors) {
    return dsl::join(tensors, ", ", [&](TensorId id) { return context.name_of(id); });
  };
  std::vector<TensorId> fused;
  std::vector<TensorId> stored;
  for (const Member& member : members) (member.is_stored ? stored : fused).push_back(member.stage.tensor);
  part.description = fmt::format(
      "{}: a stream, with ({}) kept on chip; it walks dimensions ({}) in {} steps, with a tile of {} on "
      "dimensions ({})",
      names(stored), names(fused), dsl::join(stream.walked, ","), grid.steps,
      dsl::join(grid.sides, "x", [](const StreamGrid::Side& side) { return std::to_string(side.tile); }),
      dsl::join(stream.plane, ","));
  return {std::move(part)};
}

}  // namespace tc::schedule
