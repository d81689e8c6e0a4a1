#include "autotune/worker/output_check.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "polyhedral/codegen/spelling.h"

namespace tc::autotune {
namespace {

/// `tc_totals` below.
struct Totals {
  double sizes = 0;
  unsigned long long differences = 0;
};

constexpr std::string_view kHelpers = R"(
struct tc_totals { double sizes; unsigned long long differences; };
template <class T>
TC_INLINE double tc_number(T x) {
  if constexpr (tc_is_narrow_real<T>) return tc_widen(x); else return x;
}
#define TC_EACH(i) for (long long i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x)
#define TC_PARAMETERS const tc_element* expected, const tc_element* actual, tc_totals* totals, long long count, double tolerance
)";

constexpr std::string_view kKernels = R"(
extern "C" __global__ void tc_sum_sizes(TC_PARAMETERS) {
  double sum = 0;
  TC_EACH(i) {
    const double size = fabs(tc_number(expected[i]));
    if (size < 1e290) sum += size;
  }
  if (sum != 0) atomicAdd(&totals->sizes, sum);
}

template <class T>
TC_INLINE bool tc_agree(T expected, T actual, double tolerance, double mean) {
  if constexpr (tc_is_real<T> || tc_is_narrow_real<T>) {
    const double a = tc_number(expected), b = tc_number(actual);
    return a == b || (a != a && b != b) || (a - a == 0 && fabs(a - b) <= tolerance * (fabs(a) + mean));
  } else {
    return expected == actual;
  }
}

extern "C" __global__ void tc_compare(TC_PARAMETERS) {
  const double mean = totals->sizes / count;
  unsigned long long differences = 0;
  TC_EACH(i) differences += !tc_agree(expected[i], actual[i], tolerance, mean);
  if (differences != 0) atomicAdd(&totals->differences, differences);
})";

polyhedral::Plan comparison_plan(dsl::Type type, int64_t count) {
  using Space = polyhedral::Operand::Space;
  constexpr int kThreads = 256;
  constexpr int64_t kMostBlocks = 1024;
  // Poison is no valid `bool`.
  const std::string text = fmt::format(
      "using tc_element = {};{}{}",
      polyhedral::cuda_type(type == dsl::Type::boolean ? dsl::Type::uint8 : type), kHelpers, kKernels);
  const int64_t blocks = std::min(kMostBlocks, count / kThreads + 1);
  const std::vector<polyhedral::Operand> operands = {
      {Space::argument, 0}, {Space::argument, 1}, {Space::argument, 2}, {Space::value, 3}, {Space::value, 4}};
  return {
      .kernels = {{"tc_sum_sizes", text, kThreads}, {"tc_compare", "", kThreads}},
      .steps = {{polyhedral::Launch{0, blocks}, operands}, {polyhedral::Launch{1, blocks}, operands, {0}}}};
}

}  // namespace

OutputCheck::OutputCheck(runtime::Device& device, const SlotData& slot, void* first_byte, double tolerance)
    : device_(device),
      actual_(first_byte),
      count_(slot.bytes / dsl::size_in_bytes(slot.type)),
      tolerance_(tolerance),
      expected_(device.allocate(slot.bytes)),
      totals_(device.allocate(sizeof(Totals))) {
  device.queue_copy(expected_.get(), first_byte, slot.bytes, nullptr);
  polyhedral::Plan plan = comparison_plan(slot.type, count_);
  const auto module = device.load_module(runtime::compile_cached(plan.kernels, device.toolchain_for(plan)));
  comparison_ = device.link(std::move(plan), {module, module});
}

int64_t OutputCheck::count_differences() const {
  Totals totals;
  int64_t count = count_;
  double tolerance = tolerance_;
  device_.copy_bytes(totals_.get(), &totals, sizeof totals, nullptr);
  comparison_->run(std::array<void*, 5>{expected_.get(), actual_, totals_.get(), &count, &tolerance});
  device_.copy_bytes(&totals, totals_.get(), sizeof totals, nullptr);
  return static_cast<int64_t>(totals.differences);
}

}  // namespace tc::autotune
