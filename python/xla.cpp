#include "python/xla.h"

#include <fmt/core.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <xla/ffi/api/c_api.h>

#include <cstddef>
#include <exception>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "api/dlpack.h"
#include "dsl/fork.h"
#include "python/call.h"

namespace tc::python {
namespace {

/// A custom call in some compiled graph. `call` has its types, shapes and numbers, but no data.
struct Site {
  const Call* call = nullptr;
  std::optional<Options> options;
};

/// Nothing tells when the last graph with a site is gone, so sites stay.
class Sites {
 public:
  static Sites& all() {
    static auto* const sites = new Sites;
    return *sites;
  }

  /// False if an earlier site has this key, and so computes the same.
  bool add(std::string key, const Site& site) {
    const std::lock_guard lock(mutex_);
    return sites_.try_emplace(std::move(key), site).second;
  }

  const Site& at(std::string_view key) {
    const std::lock_guard lock(mutex_);
    if (const auto found = sites_.find(key); found != sites_.end()) return found->second;
    throw ArgumentError(
        fmt::format("this graph was compiled in another process, and this one has not defined its call `{}`; "
                    "first lower the same function for the same arguments, as by `jax.jit(f).lower(x)`",
                    key));
  }

 private:
  dsl::Mutex mutex_;
  std::map<std::string, Site, std::less<>> sites_;
};

/// An error of XLA's own, on its way back to XLA.
struct Failure {
  XLA_FFI_Error* error;
};

void check(XLA_FFI_Error* error) {
  if (error != nullptr) throw Failure{error};
}

/// Scratch memory from XLA's pool, which holds most of a GPU and reuses blocks in the order of the stream.
class XlaAllocator : public runtime::Allocator {
 public:
  explicit XlaAllocator(const XLA_FFI_CallFrame& frame) : frame_(frame) {}

  void* allocate(int64_t bytes, Stream /*stream*/) override {
    constexpr size_t kAlignmentBytes = 256;
    constexpr size_t kXlasAlignmentBytes = 16;  // It refuses to promise more.
    bytes_ = static_cast<size_t>(bytes) + kAlignmentBytes;
    XLA_FFI_DeviceMemory_Allocate_Args request{XLA_FFI_DeviceMemory_Allocate_Args_STRUCT_SIZE, nullptr,
                                               frame_.ctx, bytes_, kXlasAlignmentBytes};
    check(frame_.api->XLA_FFI_DeviceMemory_Allocate(&request));
    block_ = request.data;
    size_t room = bytes_;
    return std::align(kAlignmentBytes, static_cast<size_t>(bytes), request.data, room);
  }

  void release(void* /*aligned*/, Stream /*stream*/) noexcept override {
    XLA_FFI_DeviceMemory_Free_Args request{XLA_FFI_DeviceMemory_Free_Args_STRUCT_SIZE, nullptr, frame_.ctx,
                                           bytes_, block_};
    frame_.api->XLA_FFI_DeviceMemory_Free(&request);
  }

 private:
  const XLA_FFI_CallFrame& frame_;
  void* block_ = nullptr;  ///< A call takes one.
  size_t bytes_ = 0;
};

void* address_in(void* buffer) { return static_cast<XLA_FFI_Buffer*>(buffer)->data; }

void run(const XLA_FFI_CallFrame& frame, Device device, Stream stream, runtime::Allocator* allocator) {
  if (frame.attrs.size != 1 || frame.attrs.types[0] != XLA_FFI_AttrType_STRING)
    throw ArgumentError("this graph was compiled by another version of tensor_comprehensions");
  const auto& key = *static_cast<const XLA_FFI_ByteSpan*>(frame.attrs.attrs[0]);
  const Site& site = Sites::all().at({key.ptr, key.len});
  const api::Call model = site.call->arguments();
  std::vector<Argument> inputs(model.inputs.begin(), model.inputs.end());
  void** operand = frame.args.args;
  for (Argument& input : inputs) {
    if (input.tensor() == nullptr) continue;
    DLTensor tensor = *input.tensor();
    tensor.data = address_in(*operand++);
    tensor.device = api::dlpack_device_of(device);
    input = tensor;
  }
  std::vector<void*> outputs;
  void** result = frame.rets.rets;
  for (const Output& output : model.outputs)
    outputs.push_back(api::is_new(output) ? address_in(*result++) : nullptr);

  const api::Call call{inputs, model.outputs, stream};
  api::Definition& definition = site.call->function().definition();
  const auto specialization = definition.specialize(call);
  api::Binding binding = specialization->bind(call, outputs);
  load(definition, *specialization, call, site.options);
  specialization->run(binding, stream, allocator);
}

void run_on_host(const XLA_FFI_CallFrame& frame) { run(frame, Device::cpu(), nullptr, nullptr); }

void run_on_gpu(const XLA_FFI_CallFrame& frame) {
  XLA_FFI_DeviceOrdinal_Get_Args device{XLA_FFI_DeviceOrdinal_Get_Args_STRUCT_SIZE, nullptr, frame.ctx};
  check(frame.api->XLA_FFI_DeviceOrdinal_Get(&device));
  XLA_FFI_Stream_Get_Args stream{XLA_FFI_Stream_Get_Args_STRUCT_SIZE, nullptr, frame.ctx};
  check(frame.api->XLA_FFI_Stream_Get(&stream));
  XlaAllocator allocator(frame);
  run(frame, Device::cuda(device.device_ordinal), stream.stream, &allocator);
}

/// XLA refuses a handler of a later minor version than its own. All that is used here is in each of them.
void describe_handler(const XLA_FFI_CallFrame& frame) {
  XLA_FFI_Metadata& metadata =
      *reinterpret_cast<XLA_FFI_Metadata_Extension*>(frame.extension_start)->metadata;
  metadata.api_version = {XLA_FFI_Api_Version_STRUCT_SIZE, nullptr, XLA_FFI_API_MAJOR,
                          frame.api->api_version.minor_version};
  metadata.traits = 0;
}

template <void (*action)(const XLA_FFI_CallFrame&)>
XLA_FFI_Error* handle(XLA_FFI_CallFrame* frame) try {
  const bool is_question =
      frame->extension_start != nullptr && frame->extension_start->type == XLA_FFI_Extension_Metadata;
  is_question ? describe_handler(*frame) : action(*frame);
  return nullptr;
} catch (const Failure& failure) {
  return failure.error;
} catch (const std::exception& error) {
  const bool is_callers = dynamic_cast<const ArgumentError*>(&error) != nullptr;
  XLA_FFI_Error_Create_Args report{
      XLA_FFI_Error_Create_Args_STRUCT_SIZE, nullptr, error.what(),
      is_callers ? XLA_FFI_Error_Code_INVALID_ARGUMENT : XLA_FFI_Error_Code_INTERNAL};
  return frame->api->XLA_FFI_Error_Create(&report);
}

}  // namespace

void bind_xla(nb::module_& module) {
  module.def("xla_handlers", [] {
    nb::dict handlers;
    handlers["cpu"] = nb::capsule(reinterpret_cast<void*>(handle<run_on_host>));
    handlers["CUDA"] = nb::capsule(reinterpret_cast<void*>(handle<run_on_gpu>));
    return handlers;
  });
  module.def(
      "add_xla_call",
      [](std::string key, nb::handle call, const std::optional<Options>& options) {
        if (Sites::all().add(std::move(key), {nb::cast<const Call*>(call), options})) call.inc_ref();
      },
      nb::arg(), nb::arg(), nb::arg().none());
}

}  // namespace tc::python
