#include "api/overlap.h"

#include <algorithm>
#include <cstdlib>
#include <functional>
#include <map>

#include "runtime/tensor.h"

namespace tc::api {
namespace {

/// For each step in bytes, largest first, how many times it can be taken.
using Steps = std::map<int64_t, int64_t, std::greater<>>;

void add_steps(const dsl::TensorView& view, Steps& steps) {
  const int64_t element_bytes = size_in_bytes(view.type);
  steps[1] += element_bytes - 1;
  for (size_t d = 0; d < view.shape.size(); ++d) {
    if (view.shape[d] > 1 && view.strides[d] != 0) {
      steps[std::abs(view.strides[d]) * element_bytes] += view.shape[d] - 1;
    }
  }
}

/// Whether the steps from `step` on, which together reach `reach`, can add up to `distance`.
bool can_cover(Steps::const_iterator step, int64_t reach, int64_t distance, int& tries_left) {
  if (distance < 0 || distance > reach) return false;
  const auto [bytes, count] = *step;
  if (bytes == 1) return true;
  const int64_t rest = reach - bytes * count;
  for (int64_t taken = std::min(count, distance / bytes); taken >= 0 && distance - taken * bytes <= rest;
       --taken) {
    if (--tries_left < 0 || can_cover(std::next(step), rest, distance - taken * bytes, tries_left))
      return true;
  }
  return false;
}

}  // namespace

// Walking up from the first byte of one view and down from the last byte of the other, they share a byte
// exactly if the two walks can meet.
bool may_overlap(const dsl::TensorView& left, const dsl::TensorView& right) {
  const runtime::ByteRange up = runtime::byte_range(left);
  const runtime::ByteRange down = runtime::byte_range(right);
  if (up.size() == 0 || down.size() == 0) return false;
  Steps steps;
  add_steps(left, steps);
  add_steps(right, steps);
  const int64_t first = reinterpret_cast<intptr_t>(left.data) + up.begin;
  const int64_t last = reinterpret_cast<intptr_t>(right.data) + down.end - 1;
  int tries_left = 100'000;
  return can_cover(steps.begin(), up.size() + down.size() - 2, last - first, tries_left);
}

bool may_overlap_itself(const dsl::TensorView& view) {
  if (dsl::element_count(view.shape) == 0) return false;
  std::multimap<int64_t, int64_t> extents_by_stride;
  for (size_t d = 0; d < view.shape.size(); ++d) {
    if (view.shape[d] > 1) extents_by_stride.emplace(std::abs(view.strides[d]), view.shape[d]);
  }
  int64_t reach = 0;
  for (const auto& [stride, extent] : extents_by_stride) {
    if (stride <= reach) return true;
    reach += stride * (extent - 1);
  }
  return false;
}

}  // namespace tc::api
