// Fourier transforms through cuFFT.
#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "dsl/bounds.h"
#include "runtime/cuda/libraries.h"
#include "tc/error.h"

namespace tc::runtime {
namespace {

using plan::FourierTransform;

// The part of cufft.h that is used here, so that building does not need the library.

enum class Status : uint32_t { success = 0 };  // NOLINT(performance-enum-size): as in the C interface

int kind_of(const FourierTransform& transform) {
  constexpr int kFromReal = 0x2a;
  constexpr int kToReal = 0x2c;
  constexpr int kInDouble = 0x40;
  return (transform.is_inverse ? kToReal : kFromReal) +
         (transform.type == dsl::Type::float64 ? kInDouble : 0);
}

struct Cufft {
  SharedLibrary library;

  using Create = Status (*)(int*);
  using Destroy = Status (*)(int);
  using SetFlag = Status (*)(int, int);
  using SetAddress = Status (*)(int, void*);
  using MakePlan = Status (*)(int, int rank, int64_t* extents, int64_t* source_extents, int64_t source_stride,
                              int64_t source_distance, int64_t* destination_extents,
                              int64_t destination_stride, int64_t destination_distance, int kind,
                              int64_t batches, size_t* workspace_bytes);
  using Execute = Status (*)(int, void* source, void* destination, int direction);

  Create create = library.function<Create>("cufftCreate");
  Destroy destroy = library.function<Destroy>("cufftDestroy");
  SetFlag set_allocates = library.function<SetFlag>("cufftSetAutoAllocation");
  SetAddress set_workspace = library.function<SetAddress>("cufftSetWorkArea");
  SetAddress set_stream = library.function<SetAddress>("cufftSetStream");
  MakePlan make_plan = library.function<MakePlan>("cufftMakePlanMany64");
  Execute execute = library.function<Execute>("cufftXtExec");
};

/// Throws `DeviceError` if the library is missing. Its major version is one behind the toolkit's.
const Cufft& cufft() {
  static const Cufft* const api = new Cufft{
      open_toolkit_library(fmt::format("libcufft.so.{}", CUDA_VERSION / 1000 - 1), "cannot load cuFFT")};
  return *api;
}

void require(Status status) {
  if (status != Status::success)
    throw DeviceError(fmt::format("cuFFT fails with status {}", static_cast<uint32_t>(status)));
}

}  // namespace

/// Owns no workspace: each call brings its own, so that calls on different streams can overlap.
class CudaLibraries::FourierPlan final : public LibraryCall {
 public:
  FourierPlan(CUcontext context, FourierTransform transform)
      : context_(context), transform_(std::move(transform)) {
    require(cufft().create(&handle_));
  }
  FourierPlan(const FourierPlan&) = delete;
  FourierPlan& operator=(const FourierPlan&) = delete;
  ~FourierPlan() override {
    if (is_driver_inherited) return;
    const SetupScope scope(context_);
    cufft().destroy(handle_);
  }

  void make() {
    require(cufft().set_allocates(handle_, 0));
    size_t bytes = 0;
    require(cufft().make_plan(handle_, static_cast<int>(transform_.extents.size()), transform_.extents.data(),
                              nullptr, 1, 0, nullptr, 1, 0, kind_of(transform_), transform_.batches.typical(),
                              &bytes));
    transform_.workspace_bytes = static_cast<int64_t>(bytes);
  }

  [[nodiscard]] int64_t workspace_bytes() const { return transform_.workspace_bytes; }
  [[nodiscard]] bool serves(const FourierTransform& other) const {
    return kind_of(other) == kind_of(transform_) && other.extents == transform_.extents &&
           other.batches == transform_.batches;
  }

  void queue(const plan::Step& step, const Frame& frame, CUstream stream) const override {
    const std::scoped_lock lock(queueing_);
    require(cufft().set_stream(handle_, stream));
    if (workspace_bytes() > 0)
      require(cufft().set_workspace(handle_, frame.address_of(step.operands.back())));
    require(cufft().execute(handle_, frame.address_of(step.operands[0]), frame.address_of(step.operands[1]),
                            transform_.is_inverse ? 1 : -1));
  }

 private:
  CUcontext context_;
  FourierTransform transform_;
  int handle_ = 0;
  mutable std::mutex queueing_;
};

/// Keeps a plan for each number of batches that it has met, since a captured graph may still use it.
class CudaLibraries::VaryingTransform final : public LibraryCall {
 public:
  VaryingTransform(const CudaLibraries& libraries, FourierTransform transform)
      : libraries_(libraries), transform_(std::move(transform)) {}

  void queue(const plan::Step& step, const Frame& frame, CUstream stream) const override {
    const int64_t batches = frame.sizes(transform_.batches);
    const std::scoped_lock lock(mutex_);
    std::shared_ptr<FourierPlan>& plan = plans_[batches];
    if (!plan) plan = libraries_.fitting_plan(transform_, batches);
    plan->queue(step, frame, stream);
  }

 private:
  const CudaLibraries& libraries_;
  FourierTransform transform_;
  mutable std::mutex mutex_;
  mutable std::map<int64_t, std::shared_ptr<FourierPlan>> plans_;
};

std::shared_ptr<CudaLibraries::FourierPlan> CudaLibraries::plan_for(FourierTransform transform,
                                                                    int64_t batches) const {
  transform.batches = batches;
  constexpr size_t kMostRecentPlans = 64;
  const SetupScope scope(context_);
  const std::scoped_lock lock(mutex_);
  const auto known = std::ranges::find_if(recent_plans_, [&](auto& plan) { return plan->serves(transform); });
  if (known != recent_plans_.end()) {
    std::rotate(known, known + 1, recent_plans_.end());
    return recent_plans_.back();
  }
  const auto plan = std::make_shared<FourierPlan>(context_, transform);
  plan->make();
  if (recent_plans_.size() == kMostRecentPlans) recent_plans_.erase(recent_plans_.begin());
  return recent_plans_.emplace_back(plan);
}

std::optional<int64_t> CudaLibraries::workspace_bytes(const FourierTransform& transform) const try {
  // The library may take another way for few batches, and its workspace grows with them.
  const dsl::Extent& batches = transform.batches;
  int64_t bytes = 0;
  for (const int64_t count : {std::max<int64_t>(batches.least(), 1), batches.typical(), batches.most()})
    bytes = std::max(
        bytes, plan_for(transform, count)->workspace_bytes() * dsl::ceil_quotient(batches.most(), count));
  return bytes;
} catch (const DeviceError&) {
  return std::nullopt;
}

std::shared_ptr<const LibraryCall> CudaLibraries::prepare(const FourierTransform& transform) const {
  if (transform.batches.varies()) return std::make_shared<VaryingTransform>(*this, transform);
  return fitting_plan(transform, transform.batches.typical());
}

std::shared_ptr<CudaLibraries::FourierPlan> CudaLibraries::fitting_plan(const FourierTransform& transform,
                                                                        int64_t batches) const {
  std::shared_ptr<FourierPlan> plan = plan_for(transform, batches);
  if (plan->workspace_bytes() > transform.workspace_bytes)
    throw DeviceError("cuFFT needs more workspace than the plan has");
  return plan;
}

}  // namespace tc::runtime
