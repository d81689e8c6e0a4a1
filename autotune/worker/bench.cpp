#include "autotune/worker/bench.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "runtime/step_times.h"
#include "runtime/tensor.h"

namespace tc::autotune {
namespace {

using Role = SlotData::Role;

constexpr int64_t kPoisonBytes = int64_t{1} << 20;

bool is_written(const SlotData& slot) { return slot.role == Role::output || slot.role == Role::sum; }

int64_t start_bytes(const SlotData& slot) {
  return slot.role == Role::sum ? slot.bytes : std::min(slot.bytes, kPoisonBytes);
}

/// The closer a plan is to winning, the longer it is timed.
double time_us(const runtime::Executable& executable, runtime::Slots slots, double contender_us) {
  constexpr double kClearLoss = 1.2;
  if (std::isinf(contender_us)) return executable.time_us(slots);
  const double rough_us =
      executable.time_us(slots, {.sample_us = 500, .samples = 3, .give_up_us = kClearLoss * contender_us});
  return rough_us < contender_us ? executable.time_us(slots, {.samples = 3}) : rough_us;
}

}  // namespace

Bench::Bench(Open open, std::byte* data)
    : open_(std::move(open)),
      device_(runtime::device_named(open_.device)),
      buffers_(open_.slots.size()),
      slots_(open_.slots.size()),
      starts_(open_.slots.size()) {
  const std::vector<std::byte> poison(kPoisonBytes, std::byte{0xFF});
  for (size_t i = 0; i < slots_.size(); ++i) {
    const SlotData& slot = open_.slots[i];
    std::byte* const given = data + slot.file_offset;
    if (slot.role == Role::value) slots_[i] = given;
    if (slot.role == Role::value || slot.role == Role::unused) continue;
    buffers_[i] = device_.allocate(slot.skew_bytes + slot.bytes);
    slots_[i] = first_byte(i) + slot.lead_bytes;
    if (is_written(slot)) {
      starts_[i] = device_.allocate(start_bytes(slot));
      device_.copy_bytes(starts_[i].get(), slot.role == Role::sum ? given : poison.data(), start_bytes(slot),
                         nullptr);
    } else {
      device_.copy_bytes(first_byte(i), given, slot.bytes, nullptr);
    }
  }
}

std::byte* Bench::first_byte(size_t slot) const {
  return static_cast<std::byte*>(buffers_[slot].get()) + open_.slots[slot].skew_bytes;
}

std::vector<std::shared_ptr<runtime::Module>> Bench::load(const Measure& request) {
  std::vector<std::shared_ptr<runtime::Module>> modules;
  std::map<std::string, std::shared_ptr<runtime::Module>> by_name;
  for (size_t k = 0; k < request.images.size(); ++k) {
    const std::string& name = request.plan.kernels[k].name;
    modules.push_back(by_name[name] =
                          modules_.contains(name) ? modules_[name] : device_.load_module(request.images[k]));
  }
  modules_ = std::move(by_name);
  return modules;
}

void Bench::reset_outputs() {
  for (size_t i = 0; i < slots_.size(); ++i) {
    const SlotData& slot = open_.slots[i];
    if (!is_written(slot)) continue;
    device_.queue_copy(first_byte(i), starts_[i].get(), start_bytes(slot), nullptr);
    runtime::repeat_bytes(device_, first_byte(i), start_bytes(slot), slot.bytes);
  }
}

int64_t Bench::count_differences() {
  int64_t count = 0;
  for (const OutputCheck& check : checks_) count += check.count_differences();
  if (!checks_.empty()) return count;
  for (size_t i = 0; i < slots_.size(); ++i) {
    if (is_written(open_.slots[i]))
      checks_.emplace_back(device_, open_.slots[i], first_byte(i), open_.tolerance);
  }
  return 0;
}

Reply Bench::measure(Measure request) {
  const std::vector<std::shared_ptr<runtime::Module>> modules = load(request);
  const std::unique_ptr<runtime::Executable> executable = device_.link(std::move(request.plan), modules);
  reset_outputs();
  executable->run(slots_);
  device_.synchronize(nullptr);
  if (const int64_t count = count_differences(); count > 0) {
    return {Reply::Status::wrong, fmt::format("{} output elements differ from the default mapping's", count)};
  }
  Reply reply = {.us = time_us(*executable, slots_, request.contender_us)};
  if (request.times_steps)
    reply.step_us = runtime::time_steps_us(device_, executable->plan(), modules, slots_, {.samples = 3});
  return reply;
}

}  // namespace tc::autotune
