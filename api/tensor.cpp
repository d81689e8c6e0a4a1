#include "tc/tensor.h"

#include <fmt/core.h>

#include "api/device.h"
#include "api/dlpack.h"
#include "runtime/device.h"
#include "runtime/tensor.h"

namespace tc {
namespace {

Tensor adopt(runtime::Tensor tensor, Device device) {
  return {std::move(tensor.view), device, std::move(tensor.buffer)};
}

void check_shape(Type type, const Shape& shape) {
  (void)api::view_of(Tensor({nullptr, type, shape}, {}).dl_tensor(), "shape");
}

}  // namespace

runtime::Device& api::backend_of(Device device) {
  if (device.is_cuda()) return runtime::cuda_device(device.index);
  return device == Device::emulator() ? runtime::emulator_device() : runtime::cpu_device();
}

Device Device::best() { return cuda_device_count() > 0 ? cuda() : cpu(); }

Device Device::named(std::string_view name) {
  if (name == "cpu") return cpu();
  if (name == "emulator") return emulator();
  if (name == "reference") return reference();
  if (const auto ordinal = runtime::cuda_ordinal(name)) return cuda(*ordinal);
  throw ArgumentError(
      fmt::format("unknown device `{}`; the devices are cuda:N, cpu, emulator and reference", name));
}

std::string Device::name() const {
  if (is_cuda()) return fmt::format("cuda:{}", index);
  return kind == Kind::cpu ? "cpu" : kind == Kind::emulator ? "emulator" : "reference";
}

int cuda_device_count() { return runtime::cuda_device_count(); }

void synchronize(Device device, Stream stream) { api::backend_of(device).synchronize(stream); }

Tensor::Tensor(dsl::TensorView view, Device device, std::shared_ptr<void> owner)
    : view_(std::move(view)), device_(device.memory()), owner_(std::move(owner)) {
  if (view_.strides.empty()) view_.strides = dsl::row_major_strides(view_.shape);
  if (view_.strides.size() != view_.shape.size()) {
    throw ArgumentError(fmt::format("a tensor of rank {} needs as many strides, not {}", view_.shape.size(),
                                    view_.strides.size()));
  }
}

Tensor Tensor::empty(Type type, const Shape& shape, Device device) {
  check_shape(type, shape);
  return adopt(runtime::allocate_tensor(api::backend_of(device), type, shape), device);
}

Tensor Tensor::random(Type type, const Shape& shape, Device device, uint64_t seed) {
  check_shape(type, shape);
  return adopt(runtime::random_tensor(api::backend_of(device), type, shape, seed), device);
}

Tensor Tensor::from_elements(const void* elements, size_t count, Type type, const Shape& shape,
                             Device device) {
  Tensor tensor = empty(type, shape, device);
  if (tensor.size() != static_cast<int64_t>(count)) {
    throw ArgumentError(
        fmt::format("{} takes {} values, not {}", describe(type, shape), tensor.size(), count));
  }
  api::backend_of(device).copy_bytes(tensor.data(), elements, tensor.size() * size_in_bytes(type), nullptr);
  return tensor;
}

Tensor Tensor::from_dlpack(DLManagedTensor* managed) {
  const std::shared_ptr<void> owner(managed, [](DLManagedTensor* self) {
    if (self->deleter != nullptr) self->deleter(self);
  });
  return {api::view_of(managed->dl_tensor, "managed"), api::device_of(managed->dl_tensor, "managed"), owner};
}

DLManagedTensor* Tensor::to_dlpack() const {
  struct Export {
    Tensor tensor;
    DLManagedTensor managed;
  };
  auto* shared = new Export{*this};
  shared->managed = {shared->tensor.dl_tensor(), shared,
                     [](DLManagedTensor* self) { delete static_cast<Export*>(self->manager_ctx); }};
  return &shared->managed;
}

DLTensor Tensor::dl_tensor() const {
  return {.data = view_.data,
          .device = api::dlpack_device_of(device_),
          .ndim = static_cast<int>(view_.shape.size()),
          .dtype = api::dlpack_type_of(view_.type),
          .shape = const_cast<int64_t*>(view_.shape.data()),
          .strides = const_cast<int64_t*>(view_.strides.data())};
}

Tensor Tensor::to(Device device, Stream stream) const {
  if (device.memory() == device_) return *this;
  Tensor host = device_.is_cuda() ? download(type(), stream) : *this;
  if (!device.is_cuda()) return host;
  const Stream upload_stream = device_.is_cuda() ? nullptr : stream;
  return adopt(runtime::upload(api::backend_of(device), host.view_, upload_stream), device);
}

Tensor Tensor::download(Type expected, Stream stream) const {
  if (expected != type()) {
    throw ArgumentError(fmt::format("the tensor holds {}, not {}", name_of(type()), name_of(expected)));
  }
  return adopt(runtime::download(api::backend_of(device_), view_, stream), Device::cpu());
}

int64_t Tensor::size() const { return dsl::element_count(view_.shape); }

}  // namespace tc
