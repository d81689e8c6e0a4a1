#include <algorithm>
#include <atomic>

#include "runtime/cuda/gpu.h"
#include "runtime/cuda/graph_timer.h"

namespace tc::runtime {
namespace {

using plan::Plan;
using plan::Step;

/// What a queued or captured call needs to stay. The modules go first, which waits for the kernels.
struct Residents {
  std::shared_ptr<const FaultWatch> faults;
  std::vector<std::shared_ptr<const LibraryCall>> library_calls;  ///< Per step; null for a launch.
  std::vector<std::shared_ptr<Module>> modules;
};

/// Nothing tells when the last copy of a caller's graph has gone.
void keep_for_good(const Residents& residents) {
  static std::mutex mutex;
  static auto* const kept = new std::vector<Residents>;
  const std::scoped_lock lock(mutex);
  kept->push_back(residents);
}

/// Programmatic dependent launch, which on an H100 takes 0.4 us off each kernel that follows another.
bool starts_early(const plan::Kernel& kernel, int architecture) {
  return architecture >= 90 && kernel.awaits_earlier_kernels;
}

void encode_map(const plan::TensorMap& map, const plan::SizeValues& sizes, void* first, EncodedMap& encoded) {
  static_assert(sizeof(EncodedMap) == sizeof(CUtensorMap) && alignof(EncodedMap) >= alignof(CUtensorMap));
  constexpr size_t kMost = plan::TensorMap::kMostDimensions;
  std::array<cuuint64_t, kMost> extents{};
  std::array<cuuint64_t, kMost> stride_bytes{};
  std::array<cuuint32_t, kMost> box{};
  std::array<cuuint32_t, kMost> spacings{};
  for (size_t d = 0; d < map.dimensions.size(); ++d) {
    extents[d] = sizes(map.dimensions[d].extent);
    stride_bytes[d] = sizes(map.dimensions[d].stride) * sizeof(uint16_t);
    box[d] = map.dimensions[d].box;
    spacings[d] = 1;
  }
  check(
      driver().cuTensorMapEncodeTiled(
          reinterpret_cast<CUtensorMap*>(&encoded), CU_TENSOR_MAP_DATA_TYPE_UINT16, map.dimensions.size(),
          first, extents.data(), &stride_bytes[1], box.data(), spacings.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
          box[0] * sizeof(uint16_t) == 64 ? CU_TENSOR_MAP_SWIZZLE_64B : CU_TENSOR_MAP_SWIZZLE_128B,
          CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
      "describe a tensor to the copy engine");
}

struct EntryPoint {
  CUfunction function;
  bool starts_early;
};

class CudaExecutable final : public Executable {
 public:
  CudaExecutable(Gpu& gpu, Plan to_run, std::vector<std::shared_ptr<Module>> modules)
      : Executable(std::move(to_run)), gpu_(gpu), residents_{nullptr, {}, std::move(modules)} {
    for (size_t i = 0; i < plan().kernels.size(); ++i) {
      const plan::Kernel& kernel = plan().kernels[i];
      entries_.push_back({static_cast<CudaModule&>(*residents_.modules[i]).function_for(kernel),
                          starts_early(kernel, gpu.architecture)});
    }
    for (const Step& step : plan().steps) {
      residents_.library_calls.push_back(
          std::visit([&](const auto& action) { return prepare(action); }, step.action));
    }
    if (!plan().fault_messages.empty()) residents_.faults = gpu.faults.watch(plan().fault_messages);
    if (std::ranges::any_of(plan().steps, &Step::is_aside)) routes_ = routes_of(plan().steps);
  }

  void run(Slots slots, Stream stream, Allocator* allocator, const plan::SizeValues& sizes) const override {
    const ContextScope scope(gpu_.context);
    auto* const queue = static_cast<CUstream>(stream);
    const cuuint64_t capture = capture_of(queue);
    gpu_.faults.raise_if_alarmed();
    if (capture != 0 && !was_captured_.exchange(true)) keep_for_good(residents_);
    const Scratch scratch(allocator != nullptr ? *allocator : gpu_.memory, plan(), sizes, stream);
    queue_call(slots, sizes, scratch.get(), queue, capture);
  }

  [[nodiscard]] double time_us(Slots slots, const TimingEffort& effort) const override {
    const ContextScope scope(gpu_.context);
    const plan::SizeValues sizes;
    const Scratch scratch(gpu_.memory, plan(), sizes, nullptr);
    const double us = time_in_graph_us(
        [&](CUstream stream) { queue_call(slots, sizes, scratch.get(), stream, capture_of(stream)); },
        effort);
    gpu_.faults.raise();
    return us;
  }

 private:
  static std::shared_ptr<const LibraryCall> prepare(const plan::Launch& /*launch*/) { return nullptr; }
  std::shared_ptr<const LibraryCall> prepare(const auto& call) const { return gpu_.libraries->prepare(call); }

  void queue_call(Slots slots, const plan::SizeValues& sizes, void* scratch, CUstream stream,
                  cuuint64_t capture) const {
    const Frame whole = {slots, sizes, scratch,
                         residents_.faults ? residents_.faults->device_address : nullptr};
    for_each_pass(plan(), whole, [&](const Frame& frame, int first, int end) {
      if (routes_.empty()) {
        for (int i = first; i < end; ++i) queue_step(i, frame, stream);
      } else {
        queue_on_two_streams(frame, stream, SideStreams::Lease(gpu_.side_streams, capture, routes_.size()));
      }
    });
  }

  void queue_on_two_streams(const Frame& frame, CUstream main, const SideStreams::Lease& side) const {
    check(driver().cuEventRecord(side.mark(0), main), "order two streams");
    for (size_t i = 0; i < routes_.size(); ++i) {
      const Route& route = routes_[i];
      CUstream stream = route.is_aside ? side.stream() : main;
      if (route.awaited_mark >= 0) {
        check(driver().cuStreamWaitEvent(stream, side.mark(route.awaited_mark), CU_EVENT_WAIT_DEFAULT),
              "order two streams");
      }
      if (i < plan().steps.size()) queue_step(i, frame, stream);
      if (route.is_marked) check(driver().cuEventRecord(side.mark(i + 1), stream), "order two streams");
    }
  }

  void queue_step(size_t position, const Frame& frame, CUstream stream) const {
    const Step& step = plan().steps[position];
    if (const auto* launch = std::get_if<plan::Launch>(&step.action))
      return queue(*launch, step, frame, stream);
    const SetupScope scope(gpu_.context);  // A library loads each kernel when it first runs.
    residents_.library_calls[position]->queue(step, frame, stream);
  }

  void queue(const plan::Launch& launch, const Step& step, const Frame& frame, CUstream stream) const {
    const int64_t blocks = frame.sizes(launch.blocks);
    if (blocks == 0) return;
    const plan::Kernel& kernel = plan().kernels[launch.kernel];
    const EntryPoint& entry = entries_[launch.kernel];
    CUlaunchAttribute early_start = {.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION};
    early_start.value.programmaticStreamSerializationAllowed = 1;
    const CUlaunchConfig config = {.gridDimX = static_cast<unsigned>(blocks),
                                   .gridDimY = 1,
                                   .gridDimZ = 1,
                                   .blockDimX = static_cast<unsigned>(kernel.threads),
                                   .blockDimY = 1,
                                   .blockDimZ = 1,
                                   .sharedMemBytes = static_cast<unsigned>(kernel.shared_bytes),
                                   .hStream = stream,
                                   .attrs = &early_start,
                                   .numAttrs = entry.starts_early ? 1U : 0U};
    thread_local ParameterStorage storage;  // Keeps its capacity, so that a warm call allocates none.
    check(driver().cuLaunchKernelEx(&config, entry.function, frame.parameters_of(step, storage, encode_map),
                                    nullptr),
          "launch a kernel");
  }

  Gpu& gpu_;
  Residents residents_;
  std::vector<EntryPoint> entries_;
  std::vector<Route> routes_;  ///< Empty if one stream does.
  mutable std::atomic<bool> was_captured_ = false;
};

}  // namespace

std::unique_ptr<Executable> make_cuda_executable(Gpu& gpu, Plan plan,
                                                 std::vector<std::shared_ptr<Module>> modules) {
  return std::make_unique<CudaExecutable>(gpu, std::move(plan), std::move(modules));
}

}  // namespace tc::runtime
