#include "polyhedral/planning/scratch.h"

#include <tc/error.h>

#include <algorithm>

#include "dsl/bounds.h"
#include "polyhedral/algebra/linear.h"

namespace tc::polyhedral {
namespace {

struct Lifetime {
  TensorId tensor = 0;
  int first = 0;
  int last = 0;
  bool crosses_streams = false;
  int64_t begin = 0;
  int64_t end = 0;
};

/// In the order of their first use.
std::vector<Lifetime> lifetimes_of(const Flow& flow, const std::vector<Bundle>& bundles) {
  std::vector<Lifetime> lifetimes;
  std::map<TensorId, size_t> positions;
  for (int step = 0; step < std::ssize(bundles); ++step) {
    for (const Part& part : bundles[step].parts) {
      for (const Part::Parameter& parameter : part.parameters) {
        if (flow.tensors[parameter.tensor].slot) continue;
        if (positions.emplace(parameter.tensor, lifetimes.size()).second)
          lifetimes.push_back({parameter.tensor, step});
        Lifetime& lifetime = lifetimes[positions.at(parameter.tensor)];
        lifetime.last = step;
        lifetime.crosses_streams |= bundles[step].is_aside != bundles[lifetime.first].is_aside;
      }
    }
  }
  return lifetimes;
}

int64_t aligned_bytes(const Tensor& tensor) {
  constexpr int64_t kAlignment = 256;
  const int64_t bytes =
      dsl::element_count({dsl::element_count(tensor.shape), dsl::size_in_bytes(tensor.type)});
  if (bytes > kLargestBound >> 14) {
    throw DeviceError("the temporary " + tensor.name + ", a " + dsl::describe(tensor.type, tensor.shape) +
                      ", is larger than any memory");
  }
  return dsl::round_up(bytes, kAlignment);
}

}  // namespace

Scratch place_temporaries(const Flow& flow, const std::vector<Bundle>& bundles) {
  Scratch scratch;
  const std::vector<Lifetime> lifetimes = lifetimes_of(flow, bundles);
  for (const bool is_aside : {false, true}) {
    const int64_t base = scratch.total_bytes;
    std::vector<Lifetime> live;  // By address.
    for (Lifetime lifetime : lifetimes) {
      if (bundles[lifetime.first].is_aside != is_aside) continue;
      std::erase_if(
          live, [&](const Lifetime& other) { return other.last < lifetime.first && !other.crosses_streams; });
      const int64_t bytes = aligned_bytes(flow.tensors[lifetime.tensor]);
      auto next = live.begin();
      for (lifetime.begin = base; next != live.end() && next->begin - lifetime.begin < bytes; ++next)
        lifetime.begin = next->end;
      lifetime.end = lifetime.begin + bytes;
      live.insert(next, lifetime);
      scratch.offset_bytes[lifetime.tensor] = lifetime.begin;
      scratch.total_bytes = std::max(scratch.total_bytes, lifetime.end);
    }
  }
  return scratch;
}

}  // namespace tc::polyhedral
