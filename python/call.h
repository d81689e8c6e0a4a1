#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <memory>
#include <vector>

#include "api/definition.h"
#include "python/gil.h"

namespace tc::python {

namespace nb = nanobind;

/// Python names a device by CUDA's ordinal, or by -1 for the host.
[[nodiscard]] inline Device device_numbered(int ordinal) {
  return ordinal < 0 ? Device::cpu() : Device::cuda(ordinal);
}

/// One call from Python, between looking up its kernels and launching them. In between, Python allocates the
/// outputs in the caller's framework and, the first time, chooses the options.
class Call {
 public:
  /// An input is a number, a tensor that DLPack exports, or the `(type, shape, strides, device)` of one
  /// without data. `outputs` is `None`, or has per output a `(request, buffer)`: see `_core.pyi`.
  Call(Function function, const nb::list& inputs, nb::handle outputs, uintptr_t stream);
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;

  [[nodiscard]] const Function& function() const { return function_; }
  [[nodiscard]] api::Call arguments() const {
    return function_.definition().call_of(inputs_, outputs_, stream_);
  }
  [[nodiscard]] api::Specialization& specialization() const { return *specialization_; }

  /// Per output, its type's number and its shape.
  [[nodiscard]] nb::list output_types() const;
  /// `addresses` has an entry per output, which matters where a new tensor was asked for. `scratch` is
  /// `None`, or maps a count of bytes to `(owner, address)`.
  void run(const nb::list& addresses, nb::handle scratch) const;

 private:
  [[nodiscard]] Argument input_of(nb::handle value, std::string_view name);
  [[nodiscard]] Output output_of(nb::handle entry, std::string_view name);
  [[nodiscard]] DLTensor tensor_of(nb::handle value, std::string_view name);

  Function function_;
  Stream stream_;
  std::vector<nb::object> capsules_;
  std::vector<nb::ndarray<nb::ro>> arrays_;
  std::vector<std::unique_ptr<Tensor>> described_;
  std::vector<Argument> inputs_;
  std::vector<Output> outputs_;
  std::shared_ptr<api::Specialization> specialization_;
};

}  // namespace tc::python
