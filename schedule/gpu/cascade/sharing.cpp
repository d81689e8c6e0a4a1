#include "schedule/gpu/cascade/sharing.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "dsl/algebra/linear.h"
#include "dsl/algebra/rewrite.h"
#include "dsl/bounds.h"
#include "plan/cost.h"
#include "schedule/cost/warp_access.h"
#include "transform/analysis/traffic.h"

namespace tc::schedule::cascade {
namespace {

using dsl::ceil_quotient;

constexpr int64_t kWordBytes = 4;

double real(int64_t value) { return static_cast<double>(value); }

/// A read or the store of a stage.
struct Visit {
  Strides strides;             ///< Along each index.
  int64_t reduced_stride = 0;  ///< Along the last reduced variable.
  int64_t reduced_points = 1;  ///< Of the reduced variables on which it depends.
  int64_t element_bytes = kWordBytes;
  bool is_shared = false;
};

/// Prices the sharings of one stage.
class Model {
 public:
  Model(const Flow& flow, const Target& target, const Cascade& cascade, const Blocks& blocks,
        const Stage& stage)
      : target_(target),
        blocks_(blocks),
        extents_(cascade.slice_of(flow, stage.tensor, blocks.tile)),
        reduced_(reduced_variables(flow, stage)),
        terms_(count_of(reduced_).typical()) {
    for (const Expr& read : dsl::collect({stage.value}, Kind::read))
      add_visit(flow, stage, read->id, read->operands);
    add_visit(flow, stage, stage.tensor, stage.indices);
    const std::vector<Expr> reductions = dsl::collect({stage.value}, Kind::reduce);
    words_ =
        std::max<int64_t>(1, std::ssize(reductions) * dsl::size_in_bytes(stage.value->type) / kWordBytes);
    // The estimate has five instructions per multiply-add that are loads or are fused away.
    const double terms = real(terms_ * std::ssize(reductions));
    instructions_ = arithmetic_penalty(target, stage.value->type) *
                    std::max(terms + 1, instruction_estimate({stage.value}) - 5 * terms);
  }

  [[nodiscard]] std::vector<Sharing> all() const {
    const int64_t length = reduced_.empty() ? 1 : capacity_for(extent_of(reduced_.back()));
    std::vector<Sharing> sharings;
    for (const Shape& tile : tiles()) {
      const int64_t teams = dsl::element_count(extents_) / dsl::element_count(tile);
      for (int64_t lanes = 1; lanes <= kWarp && length % lanes == 0; lanes *= 2) {
        if (lanes > 1 && (teams * lanes > blocks_.threads || lanes >= terms_)) break;
        Sharing& sharing = sharings.emplace_back(Sharing{tile, lanes, std::gcd(kVector, length / lanes)});
        sharing.step = step_for(sharing);
        sharing.cycles = cycles(sharing, false);
      }
    }
    return sharings;
  }

  /// Without `sees_banks`, a bound from below that is quick to compute.
  [[nodiscard]] double cycles(const Sharing& sharing, bool sees_banks) const {
    const double points = real(dsl::element_count(sharing.tile));
    const double shuffles = std::log2(real(sharing.lanes));
    double instructions = 20 + points * (instructions_ / real(sharing.lanes) + 2 * shuffles);
    double wavefronts = points * shuffles;
    double global_bytes = 0;
    double latency = target_.rates.shared_latency_cycles;
    for (const Visit& visit : visits_) {
      const int64_t width = width_of(visit, sharing);
      const double count =
          elements(visit, sharing.tile) / real(width * (visit.reduced_stride != 0 ? sharing.lanes : 1));
      instructions += count;
      wavefronts +=
          count * (sees_banks ? wavefronts_of(visit, sharing, width) : std::max(1.0, real(width) / 2));
      if (visit.is_shared) continue;
      global_bytes += elements(visit, extents_) * real(visit.element_bytes);
      if (&visit != &visits_.back()) latency = target_.rates.memory_latency_cycles;
    }
    const int64_t threads = dsl::element_count(extents_) / dsl::element_count(sharing.tile) * sharing.lanes;
    const double warps = real(ceil_quotient(threads, kWarp));
    const double trips = real(ceil_quotient(terms_ / sharing.lanes, sharing.step));
    const double busy = std::max({warps * instructions * 1.2 / kSchedulers, warps * wavefronts,
                                  transfer_cycles(target_, global_bytes)});
    const double path = real(ceil_quotient(threads, blocks_.threads)) *
                        (2 * instructions + trips * latency + target_.rates.shared_latency_cycles * shuffles);
    return std::hypot(busy * real(blocks_.occupancy.blocks), path * real(blocks_.occupancy.waves()));
  }

 private:
  void add_visit(const Flow& flow, const Stage& stage, TensorId tensor, const std::vector<Expr>& subscripts) {
    Access access = access_of(flow, tensor, subscripts);
    const auto slice = blocks_.slices.find(tensor);
    Visit visit{.element_bytes = access.element_bytes, .is_shared = slice != blocks_.slices.end()};
    if (visit.is_shared) access.offset = dot(subscripts, dsl::as_extents(slice->second.strides));
    for (const Expr& index : stage.indices) visit.strides.push_back(stride_along(access, index));
    for (const Expr& variable : reduced_) {
      visit.reduced_stride = stride_along(access, variable);
      visit.reduced_points *= visit.reduced_stride != 0 ? extent_of(variable).typical() : 1;
    }
    visits_.push_back(std::move(visit));
  }

  /// Those whose totals fit the registers.
  [[nodiscard]] std::vector<Shape> tiles() const {
    constexpr int64_t kMostSide = 16;
    const auto registers =
        static_cast<int64_t>(registers_per_thread(blocks_.threads, blocks_.occupancy.resident));
    // Loads from global memory need room to be under way.
    const auto is_far = [](const Visit& visit) { return !visit.is_shared && visit.reduced_points > 1; };
    const int64_t most =
        std::min<int64_t>(64, registers / (std::ranges::any_of(visits_, is_far) ? 4 : 2)) / words_;
    std::vector<Shape> tiles = {Shape(extents_.size(), 1)};
    for (size_t d = 0; d < extents_.size(); ++d) {
      for (size_t k = 0, known = tiles.size(); k < known; ++k) {
        for (int64_t side = 2; side <= std::min(kMostSide, most / dsl::element_count(tiles[k])); ++side) {
          if (extents_[d] % side == 0) tiles.emplace_back(Shape(tiles[k]))[d] = side;
        }
      }
    }
    return tiles;
  }

  /// As long as the text stays short and the loads from global memory fit the registers.
  [[nodiscard]] int64_t step_for(const Sharing& sharing) const {
    double loads = 1;
    for (const Visit& visit : visits_) {
      if (!visit.is_shared && visit.reduced_points > 1)
        loads += elements(visit, sharing.tile) / real(visit.reduced_points);
    }
    const int64_t most =
        std::min(512 / words_ / dsl::element_count(sharing.tile), static_cast<int64_t>(48 / loads));
    return std::clamp<int64_t>(power_below(most), sharing.vector, 32);
  }

  static double elements(const Visit& visit, const Shape& box) {
    int64_t count = visit.reduced_points;
    for (size_t d = 0; d < box.size(); ++d) count *= visit.strides[d] != 0 ? box[d] : 1;
    return real(count);
  }

  static int64_t width_of(const Visit& visit, const Sharing& sharing) {
    const int64_t run = visit.reduced_stride == 1   ? sharing.vector
                        : visit.strides.back() == 1 ? sharing.run(visit.strides.size() - 1)
                                                    : 1;
    return std::min(run, kVector * kWordBytes / visit.element_bytes);
  }

  /// Of the first warp's first access. Global memory takes a cycle per cache line.
  [[nodiscard]] double wavefronts_of(const Visit& visit, const Sharing& sharing, int64_t width) const {
    Lanes offsets{};
    for (int64_t thread = 0; thread < kWarp; ++thread) {
      offsets[thread] = thread % sharing.lanes * sharing.vector * visit.reduced_stride;
      int64_t team = thread / sharing.lanes;
      for (size_t d = extents_.size(); d-- > 0; team /= extents_[d] / sharing.tile[d])
        offsets[thread] += team % (extents_[d] / sharing.tile[d]) * sharing.run(d) * visit.strides[d];
    }
    if (visit.is_shared) return real(shared_cycles(offsets, visit.element_bytes, width));
    return real(std::max(ceil_quotient(width * visit.element_bytes, kWordBytes),
                         units_touched(offsets, visit.element_bytes, kLineBytes)));
  }

  const Target& target_;
  const Blocks& blocks_;
  Shape extents_;
  std::vector<Expr> reduced_;
  int64_t terms_;
  std::vector<Visit> visits_;  ///< The store comes last.
  int64_t words_ = 1;          ///< Of one point's totals.
  double instructions_ = 0;    ///< For one point, without its loads.
};

}  // namespace

int64_t Sharing::run(size_t d) const { return d + 1 == tile.size() ? std::gcd(tile[d], kVector) : 1; }

std::vector<Sharing> rank_sharings(const Context& context, const Cascade& cascade, const Blocks& blocks,
                                   const Stage& stage) {
  const Model model(context.flow, context.target, cascade, blocks, stage);
  std::vector<Sharing> sharings = model.all();
  std::ranges::stable_sort(sharings, {}, &Sharing::cycles);
  constexpr size_t kJudgedClosely = 48;
  const std::span best(sharings.data(), std::min(sharings.size(), kJudgedClosely));
  for (Sharing& sharing : best) sharing.cycles = model.cycles(sharing, true);
  std::ranges::stable_sort(best, {}, &Sharing::cycles);
  return sharings;
}

}  // namespace tc::schedule::cascade
