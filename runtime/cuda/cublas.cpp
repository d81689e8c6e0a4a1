// Matrix products through cuBLASLt.
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <bit>
#include <map>

#include "runtime/cuda/libraries.h"
#include "runtime/product_addresses.h"
#include "tc/error.h"

namespace tc::runtime {
namespace {

using dsl::Extent;
using dsl::Type;
using plan::Matrices;
using plan::MatrixProduct;
using Selection = plan::Libraries::Selection;

// The part of cublasLt.h that is used here, so that building does not need half a gigabyte of library.

enum class BlasStatus : uint32_t { success = 0 };  // NOLINT(performance-enum-size): as in the C interface

constexpr int kBatchCount = 5;
constexpr int kBatchStride = 6;
constexpr int kPointerMode = 2;
constexpr int kTransposesLeft = 3;
constexpr int kTransposesRight = 4;
constexpr int kEpilogue = 7;
constexpr int kBiasAddress = 8;
constexpr int kLeftScaleAddress = 17;
constexpr int kMostWorkspace = 1;
constexpr int kReductionSchemes = 3;
constexpr int kFirstAlignment = 5;
constexpr int32_t kPointsToDevice = 1;
constexpr uint32_t kBiasEpilogue = 4;
constexpr uint32_t kReducesInComputeType = 2;
constexpr int kComputesInFloat = 68;
constexpr int kComputesInDouble = 70;

int code_of(Type type) {
  if (dsl::size_in_bytes(type) == 1) return type == Type::float8_e4m3 ? 28 : 29;
  return type == Type::float32 ? 0 : type == Type::float64 ? 1 : type == Type::half ? 2 : 14;
}

struct Algorithm {
  std::array<uint64_t, 8> opaque;
  size_t workspace_bytes;
  BlasStatus status;
  float waves;
  std::array<int, 4> reserved;
};

struct Cublas {
  SharedLibrary library;

  template <class Function>
  [[nodiscard]] Function* find(const std::string& name) const {
    return library.function<Function*>(("cublasLt" + name).c_str());
  }

  using Create = BlasStatus(void**);
  using Destroy = BlasStatus(void*);
  using Set = BlasStatus(void*, int, const void*, size_t);
  using Get = BlasStatus(const void*, int, void*, size_t, size_t* written);
  using Describe = const char*(BlasStatus);
  using CreateLayout = BlasStatus(void**, int type, uint64_t rows, uint64_t columns, int64_t leading);
  using CreateOperation = BlasStatus(void**, int compute_type, int scale_type);
  using Rank = BlasStatus(void* handle, void* operation, void* a, void* b, void* c, void* d, void* preference,
                          int most, Algorithm*, int* found);
  using Check = BlasStatus(void* handle, void* operation, void* a, void* b, void* c, void* d,
                           const void* algorithm, Algorithm* result);
  using Multiply = BlasStatus(void* handle, void* operation, const void* alpha, const void* a, void* a_layout,
                              const void* b, void* b_layout, const void* beta, const void* c, void* c_layout,
                              void* d, void* d_layout, const void* algorithm, void* workspace, size_t bytes,
                              CUstream);

  Create* create_handle = find<Create>("Create");
  Describe* describe = find<Describe>("GetStatusString");
  CreateLayout* create_layout = find<CreateLayout>("MatrixLayoutCreate");
  Set* set_in_layout = find<Set>("MatrixLayoutSetAttribute");
  Destroy* destroy_layout = find<Destroy>("MatrixLayoutDestroy");
  CreateOperation* create_operation = find<CreateOperation>("MatmulDescCreate");
  Set* set_in_operation = find<Set>("MatmulDescSetAttribute");
  Destroy* destroy_operation = find<Destroy>("MatmulDescDestroy");
  Create* create_preference = find<Create>("MatmulPreferenceCreate");
  Set* set_in_preference = find<Set>("MatmulPreferenceSetAttribute");
  Destroy* destroy_preference = find<Destroy>("MatmulPreferenceDestroy");
  Rank* rank = find<Rank>("MatmulAlgoGetHeuristic");
  Get* get_of_algorithm = find<Get>("MatmulAlgoConfigGetAttribute");
  Check* check_algorithm = find<Check>("MatmulAlgoCheck");
  Multiply* multiply = find<Multiply>("Matmul");
};

/// Throws `DeviceError` if the library is missing.
const Cublas& cublas() {
  static const Cublas* const api = new Cublas{
      open_toolkit_library(fmt::format("libcublasLt.so.{}", CUDA_VERSION / 1000), "cannot load cuBLASLt")};
  return *api;
}

void require(BlasStatus status) {
  if (status != BlasStatus::success)
    throw DeviceError(fmt::format("cuBLASLt: {}", cublas().describe(status)));
}

std::vector<int64_t> attributes_of(const Algorithm& algorithm) {
  std::vector<int64_t> attributes;
  for (int attribute = 0; attribute < std::ssize(plan::kAlgorithmKnobs); ++attribute) {
    size_t bytes = 0;  // Two or four.
    require(cublas().get_of_algorithm(&algorithm.opaque, attribute, nullptr, 0, &bytes));
    uint32_t value = 0;
    require(cublas().get_of_algorithm(&algorithm.opaque, attribute, &value, std::min(bytes, sizeof value),
                                      &bytes));
    attributes.push_back(value);
  }
  return attributes;
}

/// One of the library's descriptors.
class Descriptor {
 public:
  template <class Create, class... Arguments>
  Descriptor(Create* create, Cublas::Set* setter, Cublas::Destroy* destroy, Arguments... arguments)
      : set_(setter), handle_(nullptr, destroy) {
    void* handle = nullptr;
    require(create(&handle, arguments...));
    handle_.reset(handle);
  }

  template <class Value>
  void set(int attribute, Value value) {
    require(set_(get(), attribute, &value, sizeof value));
  }
  [[nodiscard]] void* get() const { return handle_.get(); }

 private:
  Cublas::Set* set_;
  std::unique_ptr<void, Cublas::Destroy*> handle_;
};

/// The library's matrices are column-major. Another is the transpose of one.
bool is_transposed(const Matrices& matrices) { return matrices.row_stride != 1; }

/// For the typical sizes.
Descriptor layout_of(const Matrices& matrices, Type type, const Extent& batches, Extent rows,
                     Extent columns) {
  if (is_transposed(matrices)) std::swap(rows, columns);
  Descriptor layout(cublas().create_layout, cublas().set_in_layout, cublas().destroy_layout, code_of(type),
                    rows.typical(), columns.typical(),
                    std::max(matrices.row_stride.typical(), matrices.column_stride.typical()));
  layout.set(kBatchCount, static_cast<int32_t>(batches.typical()));
  layout.set(kBatchStride, matrices.batch_stride.typical());
  return layout;
}

/// The kernels for 8-bit factors have an address for each factor's scale instead.
bool reads_alpha_and_beta(const MatrixProduct& product) {
  return product.reads_scale && dsl::size_in_bytes(product.factor_type) > 1;
}

Descriptor operation_of(const MatrixProduct& product, const void* bias, const void* scale) {
  const Type held = dsl::held_type(product.factor_type);
  Descriptor operation(cublas().create_operation, cublas().set_in_operation, cublas().destroy_operation,
                       held == Type::float64 ? kComputesInDouble : kComputesInFloat, code_of(held));
  operation.set<int32_t>(kTransposesLeft, is_transposed(product.left) ? 1 : 0);
  operation.set<int32_t>(kTransposesRight, is_transposed(product.right) ? 1 : 0);
  if (product.bias) {
    operation.set(kEpilogue, kBiasEpilogue);
    operation.set(kBiasAddress, bias);
  }
  if (reads_alpha_and_beta(product)) {
    operation.set(kPointerMode, kPointsToDevice);
  } else if (product.reads_scale) {
    operation.set(kLeftScaleAddress, scale);
  }
  return operation;
}

constexpr int64_t kMostWorkspaceBytes = int64_t{32} << 20;

Descriptor preference_of(const MatrixProduct& product, uint64_t workspace_bytes) {
  Descriptor preference(cublas().create_preference, cublas().set_in_preference, cublas().destroy_preference);
  preference.set(kMostWorkspace, workspace_bytes);
  // The other schemes would round partial sums to the result's type.
  if (product.result_type != dsl::held_type(product.result_type))
    preference.set(kReductionSchemes, kReducesInComputeType);
  int attribute = kFirstAlignment;
  for (const Matrices& matrices :
       {product.left, product.right, product.addend.value_or(product.result), product.result})
    preference.set<uint32_t>(attribute++, matrices.alignment_bytes);
  return preference;
}

class ProductCall final : public LibraryCall {
 public:
  ProductCall(void* handle, const MatrixProduct& p)
      : handle_(handle),
        product_(p),
        left_(layout_of(p.left, p.factor_type, p.batches, p.rows, p.depth)),
        right_(layout_of(p.right, p.factor_type, p.batches, p.depth, p.columns)),
        addend_(layout_of(p.addend.value_or(p.result), p.result_type, p.batches, p.rows, p.columns)),
        result_(layout_of(p.result, p.result_type, p.batches, p.rows, p.columns)) {}

  /// Only what the library itself proposes meets the preferences on alignment, workspace and rounding.
  [[nodiscard]] std::vector<Algorithm> algorithms(Selection selection,
                                                  int64_t workspace_bytes = kMostWorkspaceBytes) const {
    constexpr int kFew = 8;
    constexpr int kAll = 256;
    const int most = selection == Selection::all ? kAll : kFew;
    std::vector<Algorithm> found(most);
    int count = 0;
    require(cublas().rank(handle_, model_operation().get(), left_.get(), right_.get(), addend_.get(),
                          result_.get(), preference_of(product_, workspace_bytes).get(), most, found.data(),
                          &count));
    found.resize(count);
    return found;
  }

  /// Takes `algorithm`, if it can do this product in its workspace. This or `find_algorithm` must come before
  /// `queue`.
  [[nodiscard]] bool try_algorithm(const Algorithm& algorithm) {
    Algorithm result{};
    algorithm_ = algorithm;
    return cublas().check_algorithm(handle_, model_operation().get(), left_.get(), right_.get(),
                                    addend_.get(), result_.get(), &algorithm.opaque,
                                    &result) == BlasStatus::success &&
           std::cmp_less_equal(result.workspace_bytes, product_.workspace_bytes);
  }

  void find_algorithm() {
    for (const Selection selection : {Selection::best_few, Selection::all}) {
      const std::vector<Algorithm> known = algorithms(selection);
      const auto named = std::ranges::find(known, product_.algorithm, attributes_of);
      if (named == known.end()) continue;
      algorithm_ = *named;
      return;
    }
    throw DeviceError("cuBLASLt lacks the algorithm that the plan names");
  }

  void queue(const plan::Step& step, const Frame& frame, CUstream stream) const override {
    const ProductAddresses at = addresses_of(product_, step, frame);
    const std::array<double, 2> doubles = {product_.scale, product_.addend ? 1.0 : 0.0};
    const std::array<float, 2> floats = {static_cast<float>(doubles[0]), static_cast<float>(doubles[1])};
    const auto factor = [&](size_t k) -> const void* {
      if (reads_alpha_and_beta(product_))
        return at.scale + k * dsl::size_in_bytes(dsl::held_type(product_.factor_type));
      if (product_.factor_type == Type::float64) return &doubles[k];
      return &floats[k];
    };
    // The operation holds addresses, so each call has its own.
    require(cublas().multiply(handle_, operation_of(product_, at.bias, at.scale).get(), factor(0), at.left,
                              left_.get(), at.right, right_.get(), factor(1),
                              product_.addend ? at.addend : at.result, addend_.get(), at.result,
                              result_.get(), &algorithm_,
                              product_.workspace_bytes > 0 ? frame.address_of(step.operands.back()) : nullptr,
                              product_.workspace_bytes, stream));
  }

 private:
  /// For the library's advice, which looks at addresses only for their alignment.
  [[nodiscard]] Descriptor model_operation() const {
    return operation_of(product_, to_address(product_.bias.value_or(product_.result).alignment_bytes),
                        to_address(Matrices{}.alignment_bytes));
  }

  void* handle_;
  MatrixProduct product_;
  Descriptor left_;
  Descriptor right_;
  Descriptor addend_;
  Descriptor result_;
  Algorithm algorithm_{};
};

/// Ranking algorithms takes longer than many a product, so products of nearly the same sizes share one.
class VaryingProduct final : public LibraryCall {
 public:
  VaryingProduct(void* handle, MatrixProduct product) : handle_(handle), product_(std::move(product)) {
    const std::vector<Algorithm> best = ProductCall(handle, product_).algorithms(Selection::best_few);
    is_tuned_ = !best.empty() && attributes_of(best.front()) != product_.algorithm;
  }

  void queue(const plan::Step& step, const Frame& frame, CUstream stream) const override {
    MatrixProduct product = at_sizes(product_, frame.sizes);
    ProductCall call(handle_, product);
    const std::vector<int64_t> kind = kind_of(product);
    std::unique_lock lock(mutex_);
    if (const auto known = algorithms_.find(kind);
        known == algorithms_.end() || !call.try_algorithm(known->second)) {
      constexpr size_t kMostKinds = 4096;
      if (algorithms_.size() == kMostKinds) algorithms_.clear();
      algorithms_[kind] = choose_algorithm(call);
    }
    lock.unlock();
    call.queue(step, frame, stream);
  }

 private:
  /// Of each extent, the leading four bits and how it is aligned.
  static std::vector<int64_t> kind_of(MatrixProduct& product) {
    constexpr uint64_t kWidestAlignment = 16;
    std::vector<int64_t> kind;
    for (const Extent* extent : extents_of(product)) {
      const auto number = static_cast<uint64_t>(extent->typical());
      const int shift = std::max(static_cast<int>(std::bit_width(number)) - 4, 0);
      kind.push_back(static_cast<int64_t>((number + (uint64_t{1} << shift) - 1) >> shift << shift));
      kind.push_back(std::countr_zero(number | kWidestAlignment));
    }
    return kind;
  }

  Algorithm choose_algorithm(ProductCall& call) const {
    std::vector<Algorithm> ranked =
        call.algorithms(is_tuned_ ? Selection::all : Selection::best_few, product_.workspace_bytes);
    if (is_tuned_) {
      std::stable_partition(ranked.begin(), ranked.end(),
                            [&](const Algorithm& one) { return attributes_of(one) == product_.algorithm; });
    }
    for (const Algorithm& algorithm : ranked) {
      if (call.try_algorithm(algorithm)) return algorithm;
    }
    throw DeviceError("cuBLASLt has no algorithm for a product of these sizes");
  }

  void* handle_;
  MatrixProduct product_;
  bool is_tuned_ = false;  ///< The plan names another algorithm than the library's first.
  mutable std::mutex mutex_;
  mutable std::map<std::vector<int64_t>, Algorithm> algorithms_;
};

}  // namespace

void* CudaLibraries::blas_handle() const {
  const std::scoped_lock lock(mutex_);
  if (blas_handle_ == nullptr) require(cublas().create_handle(&blas_handle_));
  return blas_handle_;
}

std::vector<plan::ProductAlgorithm> CudaLibraries::algorithms(const MatrixProduct& product,
                                                              Selection selection) const try {
  const SetupScope scope(context_);
  std::vector<plan::ProductAlgorithm> found;
  for (const Algorithm& algorithm : ProductCall(blas_handle(), product).algorithms(selection))
    found.push_back({attributes_of(algorithm), static_cast<int64_t>(algorithm.workspace_bytes)});
  return found;
} catch (const DeviceError&) {
  return {};
}

std::shared_ptr<const LibraryCall> CudaLibraries::prepare(const MatrixProduct& product) const {
  const SetupScope scope(context_);
  if (MatrixProduct copy = product; std::ranges::any_of(extents_of(copy), &Extent::varies))
    return std::make_shared<VaryingProduct>(blas_handle(), product);
  auto call = std::make_shared<ProductCall>(blas_handle(), product);
  call->find_algorithm();
  return call;
}

}  // namespace tc::runtime
