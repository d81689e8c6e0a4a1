#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <optional>
#include <vector>

#include "plan/plan.h"
#include "plan/target.h"
#include "runtime/executable.h"

namespace tc::runtime {

/// Throws `InternalError` for a launch that a GPU like `target` would refuse.
void check_limits(const plan::Plan& plan, const plan::Target& target);

/// The prelude's `tc_fault`.
struct Fault {
  int claimed = 0;
  int site = 0;  ///< One more than the site, and written after the value.
  long long value = 0;
  int* alarm = &claimed;  ///< Set to 1 after the rest. Many records may share one.
};

/// If a kernel has filled `fault`, clears it and gives its message.
[[nodiscard]] std::optional<std::string> take_fault(Fault& fault, const std::vector<std::string>& messages);

/// A `plan::TensorMap` of some address, in the device's own form.
struct alignas(128) EncodedMap {
  std::array<std::byte, 128> bytes;
};
using MapEncoder = void (*)(const plan::TensorMap&, void* first, EncodedMap&);

/// Room for a kernel's parameters.
struct ParameterStorage {
  std::vector<void*> pointers;
  std::vector<EncodedMap> maps;
};

/// What the operands of one call's steps refer to.
struct Frame {
  Slots slots;
  void* scratch = nullptr;
  void* fault = nullptr;
  std::span<const int64_t> chunk_starts;  ///< Per loop around the step.

  /// For an operand that is passed by value, the host address of the value.
  [[nodiscard]] void* address_of(const plan::Operand& operand) const;
  /// A pointer to each of a kernel's parameters, kept in `storage`.
  [[nodiscard]] void** parameters_of(const plan::Step& step, ParameterStorage& storage,
                                     MapEncoder encode) const;
};

/// The scratch memory of `plan` and `extra_bytes` after it, from `allocator`, for the length of a scope.
class Scratch {
 public:
  Scratch(Allocator& allocator, const plan::Plan& plan, Stream stream, int64_t extra_bytes = 0);
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() {
    if (block_ != nullptr) allocator_.release(block_, stream_);
  }

  [[nodiscard]] void* get() const { return block_; }

 private:
  Allocator& allocator_;
  Stream stream_;
  void* block_ = nullptr;
};

/// Moves `starts` to the next chunk of `loops`, or returns false after the last.
[[nodiscard]] bool advance_chunk(std::span<const plan::ChunkLoop> loops, std::vector<int64_t>& starts);

/// Carries out a call by calling `run(frame, first, end)` for each run of steps, once for each of its chunks.
template <class Run>
void for_each_pass(const plan::Plan& plan, const Frame& whole, const Run& run) {
  int done = 0;
  for (auto loop = plan.chunk_loops.begin(); loop != plan.chunk_loops.end();) {
    const int first = loop->first_step;
    const auto next = std::find_if(loop, plan.chunk_loops.end(),
                                   [&](const auto& other) { return other.first_step != first; });
    if (done < first) run(whole, done, first);
    done = first + loop->step_count;
    std::vector<int64_t> starts(next - loop);
    std::transform(loop, next, starts.begin(), [](const auto& one) { return one.first; });
    do {
      run(Frame{whole.slots, whole.scratch, whole.fault, starts}, first, done);
    } while (advance_chunk({loop, next}, starts));
    loop = next;
  }
  if (done < std::ssize(plan.steps)) run(whole, done, static_cast<int>(plan.steps.size()));
}

/// What a first call may take beyond a later one.
inline constexpr double kColdCallUs = 5000;

[[nodiscard]] double median_of(std::vector<double> samples);
/// How many calls of `call_us` each make up a sample.
[[nodiscard]] int repeats_per_sample(double call_us, const TimingEffort& effort);

/// The median of the times that `sample` gives, or the first if that is too slow.
template <class Sample>
[[nodiscard]] double median_sample_us(const TimingEffort& effort, Sample sample) {
  std::vector<double> samples = {sample()};
  while (samples[0] <= effort.give_up_us && std::ssize(samples) < effort.samples) samples.push_back(sample());
  return median_of(std::move(samples));
}

}  // namespace tc::runtime
