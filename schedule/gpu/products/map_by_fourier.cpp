#include "schedule/gpu/products/map_by_fourier.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <tuple>

#include "dsl/algebra/floating.h"
#include "dsl/algebra/linear.h"
#include "dsl/algebra/rewrite.h"
#include "dsl/algebra/simplify.h"
#include "dsl/bounds.h"
#include "dsl/text.h"
#include "plan/cost.h"
#include "schedule/gpu/products/library_step.h"
#include "schedule/gpu/products/quiet_windows.h"
#include "schedule/gpu/products/spectra.h"
#include "schedule/gpu/products/transform_errors.h"
#include "transform/products/convolution.h"

namespace tc::schedule {
namespace {

constexpr int64_t kLeastTaps = 16;
constexpr std::array<int64_t, 5> kCuts{0, 2, 4, 8, 16};  ///< The choices for `segmented`.

/// Even lengths that the library transforms quickly, the shortest first. Where the slide's extents vary, they
/// leave some room to grow.
std::vector<int64_t> good_periods(const Slide& slide) {
  const Extent needed = slide.least_period();
  const int64_t least = std::min({needed.most(), needed.typical() * 9 / 8, power_above(needed.typical())});
  std::vector<int64_t> periods;
  for (const int64_t odd : {1, 3, 5, 7, 9}) {
    const int64_t period = odd * std::max<int64_t>(2, power_above((least + odd - 1) / odd));
    if (periods.empty() || period < periods.front()) periods.push_back(period);
  }
  std::ranges::sort(periods);
  return periods;
}

/// The last dimension goes between real and complex. Where it is long, that is faster by a third for a power
/// of two. Short ones are taken as they come. Tiny ones gain little by that, and round less as powers of two.
int64_t usual_period(const Convolution& convolution, size_t d) {
  constexpr int64_t kLongestTiny = 64;
  constexpr int64_t kLongestShort = 256;
  constexpr std::array<int64_t, 2> kSlowerThanNext{96, 224};  // As cuFFT runs them on an H100.
  const std::vector<int64_t> periods = good_periods(convolution.slides[d]);
  if (d + 1 < convolution.slides.size()) return periods.front();
  if (periods.back() > kLongestTiny && periods.back() <= kLongestShort)
    return periods.at(std::ranges::count(kSlowerThanNext, periods.front()));
  return 3 * periods.back() <= 4 * periods.front() ? periods.back() : periods.front();
}

/// With segments of a power of two, at least `windows` windows long, wherever the signal is longer. 0 cuts
/// none.
Convolution segmented(Convolution convolution, int64_t windows) {
  constexpr int64_t kVector = 4;
  constexpr int64_t kLeastPeriod = 32;
  for (size_t d = 0; d < convolution.slides.size() && windows > 0; ++d) {
    const Slide& slide = convolution.slides[d];
    const Extent taps = extent_of(slide.tap);
    const int64_t period = std::max(kLeastPeriod, power_above(windows * taps.typical()));
    const int64_t longest = std::min(taps.most(), power_above(taps.typical()));
    const int64_t length = (period - longest + 1) / kVector * kVector;
    if (extent_of(slide.index).typical() > 2 * length) cut_into_segments(convolution, d, length);
  }
  return convolution;
}

/// What numbers the arrays of each transform: the signals', the filters' and the results'.
std::array<Variables, 3> array_variables(const Convolution& c) {
  return {joined(c.groups, c.signals, c.channels), joined(c.groups, c.filters, c.channels),
          joined(c.groups, c.signals, c.filters)};
}

/// The library makes a plan for each number of arrays, so one that varies is rounded up to one of a few. The
/// surplus arrays hold anything, and nothing reads their transforms.
Extent batches_for(const Extent& arrays) {
  if (!arrays.varies()) return arrays;
  const int64_t unit = dsl::ceil_quotient(std::min(arrays.most(), 2 * arrays.typical()), 16);
  const int64_t most = std::min(arrays.most(), 4 * arrays.typical());
  std::ignore = decide_at_most(arrays, most);
  return lesser(round_up(arrays, unit), most);
}

/// Infinite if the arrays would take too much memory. Counts the passes over them.
double estimate_us(const Convolution& convolution, const Target& target) {
  constexpr int64_t kLongestOnChip = 8192;
  double points = 1;
  double passes = 0;
  for (size_t d = 0; d < convolution.slides.size(); ++d) {
    const int64_t period = usual_period(convolution, d);
    points *= static_cast<double>(period);
    passes += period <= kLongestOnChip ? 1 : 3;
  }
  const auto [signals, filters, results] = array_variables(convolution);
  const Type type = convolution.signal->type;
  const double bytes =
      (points_of(signals) + points_of(filters) + points_of(results)) * points * dsl::size_in_bytes(type);
  if (bytes > static_cast<double>(target.scratch_bytes)) return HUGE_VAL;
  return launches_us(target, 5 + 2 * passes) + memory_us(target, (3.8 + 2 * passes) * bytes) +
         generated_us(target, 2 * points_of(results) * points * points_of(convolution.channels), type);
}

int64_t taps_of(const Product& product, const Convolution& convolution) {
  return count_of(product.reduced).typical() / count_of(convolution.channels).typical();
}

int64_t best_cut(const Convolution& convolution, const Target& target) {
  return std::ranges::min(
      kCuts, {}, [&](int64_t windows) { return estimate_us(segmented(convolution, windows), target); });
}

class FourierRoute {
 public:
  FourierRoute(Context& context, TensorId tensor, const Convolution& convolution)
      : context_(context), tensor_(tensor), convolution_(convolution), type_(convolution.signal->type) {
    for (const Slide& slide : convolution.slides) {
      const std::vector<int64_t> periods = good_periods(slide);
      periods_.push_back(context.pick(tensor, fmt::format("period{}", periods_.size()),
                                      usual_period(convolution, periods_.size()), periods));
      std::ignore = decide_at_most(slide.least_period(), periods_.back());
    }
    for (size_t k = 0; k < calls_.size(); ++k)
      calls_[k] = {type_, periods_, batches_for(count_of(array_variables(convolution)[k])), k == 2};
  }

  /// False if the library cannot do one of the transforms.
  bool reserve_workspaces() {
    return std::ranges::all_of(calls_, [&](FourierTransform& call) {
      const std::optional<int64_t> bytes = libraries_of(context_.target).workspace_bytes(call);
      call.workspace_bytes = bytes.value_or(0);
      return bytes.has_value();
    });
  }

  /// `whole` is the convolution before it was cut into segments.
  Parts map(const Stage& stage, const Product& product, const Convolution& whole) && {
    const Convolution& c = convolution_;
    const auto [padded_signal, signal] = transform_factor("signal", calls_[0], c.signal, c.signals);
    const auto [padded_filter, filter] = transform_factor("filter", calls_[1], c.filter, c.filters);
    const TensorId spectra = add_spectra("result", c.signals, c.filters);
    parts_.push_back(multiply_spectra(context_, signal, filter, spectra));
    std::vector<Expr> subscripts = joined(c.groups, c.signals, c.filters);
    const TensorId results = context_.derive_temporary(
        tensor_, "result", type_, joined(extents_of(subscripts), dsl::as_extents(periods_)));
    add_transform(calls_[2], spectra, results);
    const double normalisation = 1 / static_cast<double>(dsl::element_count(periods_));
    const TensorId floors =
        measure_floors(context_, tensor_, c, {padded_signal, padded_filter, results, normalisation}, parts_);
    const Expr floor = read_of(context_.flow, floors, substitute(subscripts, c.made, c.made_values));
    for (const Slide& slide : c.slides) subscripts.push_back(plus(slide.index, -slide.support.min));
    const Expr result = read_of(context_.flow, results, substitute(subscripts, c.made, c.made_values));
    const Expr sum = compute(Op::multiply, {result, real(type_, normalisation)});
    parts_.push_back(map_quiet_windows(context_, stage, product, whole, sum, floor));
    make_room(calls_[0], padded_signal, signal);
    make_room(calls_[1], padded_filter, filter);
    make_room(calls_[2], results, spectra);
    return std::move(parts_);
  }

 private:
  [[nodiscard]] int64_t frequencies() const {
    return dsl::element_count(periods_) / periods_.back() * (periods_.back() / 2 + 1);
  }

  /// Lengthens the operands of `call` by its surplus arrays, once all that reads them by subscripts is
  /// mapped.
  void make_room(const FourierTransform& call, TensorId arrays, TensorId spectra) {
    for (const auto& [id, length] :
         {std::pair(arrays, dsl::element_count(periods_)), std::pair(spectra, 2 * frequencies())}) {
      Tensor& tensor = context_.flow.tensors[id];
      tensor.shape = {call.batches, length};
      tensor.strides = dense_strides(tensor.shape);
    }
  }

  TensorId add_spectra(const std::string& role, const Variables& first, const Variables& second) {
    return context_.derive_temporary(
        tensor_, role + "_spectra", type_,
        {count_of(convolution_.groups), count_of(first), count_of(second), frequencies(), 2});
  }

  void add_transform(const FourierTransform& call, TensorId source, TensorId destination) {
    parts_.push_back(library_part(
        context_, call, call.workspace_bytes, {{source, call.is_inverse}, {destination, true}},
        fmt::format("{}: cuFFT, {} {} transforms of {}", context_.name_of(destination), call.batches,
                    call.is_inverse ? "inverse" : "forward", dsl::join(periods_, "x"))));
    parts_.back().scopes = {context_.scope_of(tensor_)};
  }

  /// Lays a period of the signal or of the filter out from 0, and transforms it. Gives both tensors.
  std::pair<TensorId, TensorId> transform_factor(const std::string& role, const FourierTransform& call,
                                                 Expr factor, const Variables& own) {
    Variables variables = joined(convolution_.groups, own, convolution_.channels);

    const bool is_signal = factor == convolution_.signal;
    for (size_t d = 0; d < periods_.size(); ++d) {
      const Slide& slide = convolution_.slides[d];
      const IndexRange span = is_signal ? slide.support : range_of(slide.tap);
      const Expr place =
          dsl::make_variable(convolution_.unused_id + static_cast<int>(d), {0, periods_[d] - 1});
      factor = select(in_range(place, span.size()),
                      substitute(factor, {is_signal ? slide.position : slide.tap}, {plus(place, span.min)}),
                      identity(Op::add, type_));
      variables.push_back(place);
    }
    const Stage padded = tabulate(context_, tensor_, role, variables, factor);
    parts_ = joined(std::move(parts_), map_stage(context_, padded));
    const TensorId spectra = add_spectra(role, own, convolution_.channels);
    add_transform(call, padded.tensor, spectra);
    return {padded.tensor, spectra};
  }

  Context& context_;
  TensorId tensor_;
  const Convolution& convolution_;
  Type type_;
  Shape periods_;
  std::array<FourierTransform, 3> calls_;
  Parts parts_;
};

}  // namespace

double fourier_us(const Product& product, const Target& target) {
  const OrDeclined<Convolution> convolution = find_convolution(product);
  if (!convolution || taps_of(product, *convolution) < kLeastTaps) return HUGE_VAL;
  return estimate_us(segmented(*convolution, best_cut(*convolution, target)), target);
}

Mapped map_by_fourier(Context& context, const Stage& stage, const Product& product) {
  const OrDeclined<Convolution> convolution = find_convolution(product);
  if (!convolution) return convolution.declined();
  if (const int64_t taps = taps_of(product, *convolution); taps < kLeastTaps)
    return Declined(fmt::format("its window has {} points, fewer than {}", taps, kLeastTaps));
  if (context.target.is_strict) return Declined("strict mode takes no FFT");
  const int64_t best = best_cut(*convolution, context.target);
  const double own_us = estimate_us(segmented(*convolution, best), context.target);
  if (std::isinf(own_us)) return Declined("its transforms would not fit in scratch memory");
  if (auto declined = decline_library(context, stage, product, "cufft", own_us)) return *declined;
  const Convolution chosen =
      segmented(*convolution, context.pick(stage.tensor, "segment", best, {kCuts.begin(), kCuts.end()}));
  FourierRoute route(context, stage.tensor, chosen);
  if (route.reserve_workspaces()) return std::move(route).map(stage, product, *convolution);
  return Declined("cuFFT is missing or has no plan for it");
}

}  // namespace tc::schedule
