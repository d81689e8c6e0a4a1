#pragma once

#include <atomic>
#include <memory>
#include <span>
#include <vector>

#include "api/problem.h"
#include "dsl/fork.h"
#include "runtime/tensor.h"

namespace tc::api {

/// The slots of one call, and what they point to that the caller does not own.
struct Binding {
  std::vector<void*> slots;
  std::vector<int64_t> values;  ///< Of the numbers, in their declared types.
  std::vector<runtime::Buffer> copies;
};

/// A problem with its kernels, which are compiled when first needed. Thread-safe.
class Specialization {
 public:
  explicit Specialization(Problem problem);

  [[nodiscard]] const Problem& problem() const { return problem_; }
  /// No other specialization of this process has it.
  [[nodiscard]] uint64_t number() const { return number_; }
  /// Null until `load`, and always on the `reference` device.
  [[nodiscard]] const runtime::Executable* executable() const { return executable_.load(); }
  [[nodiscard]] bool is_loaded() const {
    return executable() != nullptr || problem_.device == Device::reference();
  }
  /// Compiles under `options`, unless it is loaded already.
  void load(const Options& options);

  /// Per output, a new tensor where `call` asks for one.
  [[nodiscard]] std::vector<Tensor> allocate_outputs(const Call& call) const;

  /// `call` must be one that poses this problem. `new_outputs` is empty, or has per output the address of a
  /// row-major buffer aligned to 16 bytes, where `call` asks for a new tensor.
  [[nodiscard]] Binding bind(const Call& call, std::span<void* const> new_outputs) const;
  /// Needs `load`. Copies the inputs that an output would overwrite too early, then queues the call.
  void run(Binding& binding, Stream stream, runtime::Allocator* allocator = nullptr) const;

 private:
  [[nodiscard]] dsl::TensorView view_in(const Binding& binding, size_t slot) const;
  [[nodiscard]] bool collide(const Binding& binding, size_t slot, size_t output) const;
  [[nodiscard]] bool is_in_place(const Binding& binding, size_t slot, size_t output) const;
  void move_aside(Binding& binding, size_t slot, Stream stream) const;
  void interpret(const Binding& binding) const;

  Problem problem_;
  uint64_t number_;
  std::vector<runtime::ByteRange> ranges_;  ///< Per slot.
  dsl::TaskLock loading_;
  std::unique_ptr<runtime::Executable> loaded_;
  std::atomic<const runtime::Executable*> executable_ = nullptr;
};

[[nodiscard]] std::vector<void*> addresses_of(const std::vector<Tensor>& tensors);

}  // namespace tc::api
