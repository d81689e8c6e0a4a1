#include "autotune/worker/element_kernel.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "kernel/spelling.h"

namespace tc::autotune {
namespace {

// `tc_totals` and `tc_task` mirror the header's types.
constexpr std::string_view kText = R"(
struct tc_totals { double sizes; unsigned long long differences; };
enum tc_task { tc_perturb, tc_sum_sizes, tc_widen_spreads, tc_compare };

template <class T>
TC_INLINE double tc_number(T x) {
  if constexpr (tc_is_narrow_real<T>) return tc_widen(x); else return x;
}

/// Uniform in [-1, 1), by the mixing step of SplitMix64.
TC_INLINE double tc_noise(unsigned long long bits) {
  bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9ULL;
  bits = (bits ^ bits >> 27) * 0x94D049BB133111EBULL;
  return static_cast<double>(bits >> 11) * 0x1p-52 - 1;
}

template <class T>
TC_INLINE void tc_visit(long long i, int task, T* elements, const T* expected, tc_spread* spreads, double factor,
                        double mean, unsigned long long seed, tc_totals& totals) {
  if constexpr (tc_is_real<T> || tc_is_narrow_real<T>) {
    const double b = tc_number(elements[i]);
    if (task == tc_perturb) {
      const double moved = b * (1 + factor * tc_noise((seed << 40 ^ i) * 0x9E3779B97F4A7C15ULL));
      if constexpr (tc_is_real<T>) elements[i] = moved; else elements[i] = tc_convert<T>(static_cast<float>(moved));
      return;
    }
    const double a = tc_number(expected[i]);
    if (task == tc_sum_sizes) {
      if (fabs(a) < 1e290) totals.sizes += fabs(a);
    } else if (a == b || (a != a && b != b)) {
      return;
    } else if (task == tc_widen_spreads) {
      ++totals.differences;
      // A NaN stays, and leaves the element to the mean.
      if (spreads[i] == spreads[i] && !(fabs(a - b) <= spreads[i])) spreads[i] = fabs(a - b);
    } else {
      const double moves = spreads != nullptr ? tc_spread_margin * spreads[i] : factor * mean;
      const double leeway = moves < factor * mean ? moves : factor * mean;
      totals.differences += !(a - a == 0 && fabs(a - b) <= factor * fabs(a) + leeway);
    }
  } else {
    totals.differences += task == tc_compare && expected[i] != elements[i];
  }
}

extern "C" __global__ void tc_visit_elements(tc_element* elements, const tc_element* expected, tc_spread* spreads,
    tc_totals* totals, long long count, int task, double factor, double mean, unsigned long long seed) {
  tc_totals own = {0, 0};
  for (long long i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x)
    tc_visit(i, task, elements, expected, spreads, factor, mean, seed, own);
  if (own.sizes != 0) atomicAdd(&totals->sizes, own.sizes);
  if (own.differences != 0) atomicAdd(&totals->differences, own.differences);
})";

plan::Plan plan_for(dsl::Type type, int64_t count) {
  using Space = plan::Operand::Space;
  constexpr int kThreads = 256;
  constexpr int64_t kMostBlocks = 1024;
  constexpr int kAddresses = 4;
  constexpr int kValues = 5;
  // A few random perturbations may all happen to move an element by less than is usual for it.
  constexpr int kSpreadMargin = 4;
  // Poison is no valid `bool`.
  const std::string text =
      fmt::format("using tc_element = {};\nusing tc_spread = {};\nconstexpr double tc_spread_margin = {};{}",
                  kernel::cuda_type(type == dsl::Type::boolean ? dsl::Type::uint8 : type),
                  type == dsl::Type::float64 ? "double" : "float", kSpreadMargin, kText);
  plan::Step step{plan::Launch{0, std::min(kMostBlocks, count / kThreads + 1)}};
  for (int slot = 0; slot < kAddresses + kValues; ++slot)
    step.operands.push_back({slot < kAddresses ? Space::argument : Space::value, slot});
  return {.kernels = {{"tc_visit_elements", text, kThreads}}, .steps = {step}};
}

}  // namespace

ElementKernel::ElementKernel(runtime::Device& device, const SlotData& slot)
    : device_(device),
      count_(slot.bytes / dsl::size_in_bytes(slot.type)),
      totals_(device.allocate(sizeof(Totals))),
      executable_(
          (device.is_cuda() ? device : runtime::emulator_device()).load(plan_for(slot.type, count_))) {}

ElementKernel::Totals ElementKernel::run(Task task, Arguments arguments) const {
  Totals totals;
  int64_t count = count_;
  auto number = static_cast<int>(task);
  device_.copy_bytes(totals_.get(), &totals, sizeof totals, nullptr);
  executable_->run(
      std::to_array<void*>({arguments.elements, arguments.expected, arguments.spreads, totals_.get(), &count,
                            &number, &arguments.factor, &arguments.mean, &arguments.seed}));
  device_.copy_bytes(&totals, totals_.get(), sizeof totals, nullptr);
  return totals;
}

}  // namespace tc::autotune
