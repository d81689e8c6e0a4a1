#include "python/shortcut.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <tuple>
#include <vector>

#include "api/dlpack.h"
#include "python/call.h"
#include "python/savings.h"

namespace tc::python {
namespace {

/// The start of DLPack's `DLPackExchangeAPI`, of major version 1, which older headers lack.
struct Exchange {
  uint32_t major;
  uint32_t minor;
  std::array<void*, 4> unused;
  /// Fills in a view that lasts as long as the tensor stays as it is. Sets Python's error unless it gives 0.
  int (*view)(void* tensor, DLTensor* result);
};

/// Null if the type has none that will do.
const Exchange* exchange_of(nb::handle type) {
  constexpr const char* kCapsuleName = "dlpack_exchange_api";
  const nb::object capsule = nb::getattr(type, "__dlpack_c_exchange_api__", nb::none());
  if (PyCapsule_IsValid(capsule.ptr(), kCapsuleName) == 0) return nullptr;
  const auto* exchange = static_cast<const Exchange*>(PyCapsule_GetPointer(capsule.ptr(), kCapsuleName));
  return exchange->major == 1 && exchange->view != nullptr ? exchange : nullptr;
}

/// The items of a tuple or a list.
std::span<PyObject* const> items_of(nb::handle sequence) {
  if (!PyTuple_Check(sequence.ptr()) && !PyList_Check(sequence.ptr())) throw nb::type_error("no sequence");
  return {PySequence_Fast_ITEMS(sequence.ptr()), static_cast<size_t>(Py_SIZE(sequence.ptr()))};
}

/// Entry `position` of `lenses` (see `_core.pyi`), of which there may be fewer.
nb::handle lens_at(std::span<PyObject* const> lenses, size_t position) {
  return position < lenses.size() ? lenses[position] : Py_None;
}

nb::tuple tuple_of(std::span<const int64_t> numbers) {
  auto tuple = nb::steal<nb::tuple>(PyTuple_New(std::ssize(numbers)));
  for (size_t k = 0; k < numbers.size(); ++k)
    PyTuple_SET_ITEM(tuple.ptr(), k, PyLong_FromLongLong(numbers[k]));
  return tuple;
}

bool is_true(const nb::object& answer) {
  return answer.is(Py_True) || (!answer.is(Py_False) && nb::bool_(answer));
}

/// The arguments of a call, with their own copies of the shapes and strides.
struct Inputs {
  std::vector<Argument> arguments;
  std::vector<int64_t> numbers;
  int ordinal = -1;
  Stream stream = nullptr;

  /// False if the lens does not fit.
  bool add(DLTensor tensor, nb::handle lens) {
    const auto rank = static_cast<size_t>(tensor.ndim);
    if (rank > dsl::kMaxRank || (rank > 0 && tensor.strides == nullptr)) return false;
    if (!lens.is_none() && items_of(lens).size() != rank) return false;
    numbers.resize(numbers.size() + 2 * rank);
    const std::span own = std::span(numbers).last(2 * rank);
    size_t axis = 0;
    for (size_t k = 0; k < rank; ++k) {
      const int64_t d = lens.is_none() ? static_cast<int64_t>(k) : PyLong_AsLongLong(items_of(lens)[k]);
      if (d >= tensor.ndim) return false;
      if (d < 0) continue;
      own[axis] = tensor.shape[d];
      own[rank + axis++] = tensor.strides[d];
    }
    tensor.ndim = static_cast<int>(axis);
    tensor.shape = own.data();
    tensor.strides = own.data() + rank;
    if (tensor.device.device_type == kDLCUDA) ordinal = tensor.device.device_id;
    arguments.emplace_back(tensor);
    return true;
  }
};

/// `_core.pyi` describes the methods. They give `None` for all that is unusual, errors included, and leave it
/// to the general path.
class Shortcut {
 public:
  explicit Shortcut(nb::handle framework)
      : exchange_(exchange_of(framework.attr("array_type"))),
        plain_types_(framework.attr("plain_types")),
        switches_(framework.attr("switches")),
        has_autocast_(framework.attr("has_autocast")),
        is_grad_enabled_(framework.attr("is_grad_enabled")),
        forward_mode_(framework.attr("forward_mode")),
        stream_on_(framework.attr("stream_on")),
        allocators_(framework.attr("allocators")),
        types_(framework.attr("types")),
        is_neg_(framework.attr("array_type").attr("is_neg")),
        is_conj_(framework.attr("array_type").attr("is_conj")) {}

  [[nodiscard]] nb::object call(const Function& function, nb::handle inputs) const {
    const std::optional<size_t> learners = count_learners(inputs);
    if (learners != 0 || is_true(has_autocast_())) return nb::none();
    nb::object results = run(function, inputs, nothing_, nothing_);
    return !results.is_none() && Py_SIZE(results.ptr()) == 1 ? nb::borrow(items_of(results)[0]) : results;
  }

  [[nodiscard]] nb::object learning(nb::handle inputs) const {
    std::vector<int64_t> positions;
    return count_learners(inputs, &positions) ? nb::object(tuple_of(positions)) : nb::none();
  }

  [[nodiscard]] nb::object saving(const Savings& savings, nb::handle values, nb::handle entries) const {
    const std::optional<Inputs> inputs = read(values, entries);
    return inputs ? savings.find(savings.definition().call_of(inputs->arguments, {}, inputs->stream))
                  : nb::none();
  }

  [[nodiscard]] nb::object run(const Function& function, nb::handle values, nb::handle entries,
                               nb::handle exits) const {
    const std::optional<Inputs> inputs = read(values, entries);
    if (!inputs) return nb::none();
    const api::Call call = function.definition().call_of(inputs->arguments, {}, inputs->stream);
    const std::shared_ptr<api::Specialization> found = function.definition().find(call);
    if (!found || !found->is_loaded() || number_of(found->problem().device) != inputs->ordinal)
      return nb::none();

    const std::vector<OutputType>& types = found->output_types();
    auto results = nb::steal<nb::tuple>(PyTuple_New(std::ssize(types)));
    std::vector<void*> addresses(types.size());
    for (size_t o = 0; o < types.size(); ++o) {
      nb::object tensor;
      std::tie(tensor, addresses[o]) =
          make(types[o].type, types[o].shape, lens_at(items_of(exits), o), inputs->ordinal);
      PyTuple_SET_ITEM(results.ptr(), o, tensor.release().ptr());
    }
    launch(*found, found->bind(call, addresses), *inputs);
    return results;
  }

 private:
  [[nodiscard]] bool is_plain(PyObject* value) const {
    return std::ranges::count(items_of(plain_types_), reinterpret_cast<PyObject*>(Py_TYPE(value))) > 0;
  }

  /// How many inputs autograd tracks. Nothing if PyTorch must see the call for any other reason.
  std::optional<size_t> count_learners(nb::handle inputs, std::vector<int64_t>* positions = nullptr) const {
    size_t count = 0;
    const std::span values = items_of(inputs);
    for (size_t p = 0; p < values.size(); ++p) {
      if (PyFloat_CheckExact(values[p]) || PyLong_CheckExact(values[p])) continue;
      if (!is_plain(values[p])) return std::nullopt;
      if (!is_true(nb::getattr(values[p], requires_grad_))) continue;
      if (count == 0 && !is_true(is_grad_enabled_())) continue;
      ++count;
      if (positions != nullptr) positions->push_back(static_cast<int64_t>(p));
    }
    const auto is_on = [](nb::handle one) { return is_true(one()); };
    const bool is_watched = std::ranges::any_of(items_of(switches_), is_on) ||
                            nb::cast<int>(nb::getattr(forward_mode_, level_)) >= 0;
    return is_watched ? std::nullopt : std::optional(count);
  }

  [[nodiscard]] std::optional<DLTensor> view_of(nb::handle tensor) const {
    DLTensor view{};
    if (exchange_->view(tensor.ptr(), &view) == 0) return view;
    PyErr_Clear();
    return std::nullopt;
  }

  [[nodiscard]] bool add(Inputs& inputs, nb::handle value, nb::handle lens) const {
    if (PyFloat_CheckExact(value.ptr())) {
      inputs.arguments.emplace_back(PyFloat_AS_DOUBLE(value.ptr()));
      return true;
    }
    if (int64_t number = 0; PyLong_CheckExact(value.ptr()) && nb::try_cast(value, number)) {
      inputs.arguments.emplace_back(number);
      return true;
    }
    const std::optional<DLTensor> view = is_plain(value.ptr()) ? view_of(value) : std::nullopt;
    if (!view || is_true(is_neg_(value)) || (view->dtype.code == kDLComplex && is_true(is_conj_(value))))
      return false;
    // Autograd's zero tensors have elements but no memory.
    if (view->data == nullptr && std::count(view->shape, view->shape + view->ndim, 0) == 0) return false;
    return inputs.add(*view, lens);
  }

  [[nodiscard]] std::optional<Inputs> read(nb::handle values, nb::handle lenses) const {
    if (exchange_ == nullptr) return std::nullopt;
    const std::span items = items_of(values);
    Inputs inputs;
    inputs.arguments.reserve(items.size());
    inputs.numbers.reserve(items.size() * 2 * dsl::kMaxRank);  // The arguments point into it.
    for (size_t p = 0; p < items.size(); ++p) {
      if (!add(inputs, items[p], lens_at(items_of(lenses), p))) return std::nullopt;
    }
    if (std::ranges::none_of(inputs.arguments, &Argument::tensor)) return std::nullopt;
    if (inputs.ordinal >= 0)
      inputs.stream = reinterpret_cast<Stream>(nb::cast<uintptr_t>(stream_on_(inputs.ordinal)));
    return inputs;
  }

  /// A tensor that shows as a row-major one of `shape` through `lens`, and its address.
  [[nodiscard]] std::pair<nb::object, void*> make(Type type, std::span<const int64_t> shape, nb::handle lens,
                                                  int ordinal) const {
    const size_t rank = lens.is_none() ? shape.size() : items_of(lens).size();
    std::vector<int64_t> numbers(2 * rank);
    int64_t stride = 1;
    size_t axis = shape.size();
    for (size_t k = rank; k-- > 0;) {
      const int64_t entry = lens.is_none() ? static_cast<int64_t>(k) : PyLong_AsLongLong(items_of(lens)[k]);
      const auto d = static_cast<size_t>(entry < 0 ? ~entry : entry);
      if (d >= rank || (entry >= 0 && axis == 0)) throw InternalError("a lens does not fit its output");
      numbers[d] = entry < 0 ? 1 : shape[--axis];
      numbers[rank + d] = stride;
      stride *= std::max<int64_t>(numbers[d], 1);
    }
    if (axis != 0) throw InternalError("a lens does not fit its output");
    const std::span allocators = items_of(allocators_);
    const nb::handle allocator = ordinal < 0 ? allocators.back() : allocators[ordinal];
    nb::object tensor =
        allocator(tuple_of(std::span(numbers).first(rank)), tuple_of(std::span(numbers).last(rank)),
                  nb::handle(items_of(types_)[static_cast<size_t>(type)]));
    const std::optional<DLTensor> view = view_of(tensor);
    return {tensor, view ? api::address_of(*view)
                         : reinterpret_cast<void*>(nb::cast<uintptr_t>(tensor.attr("data_ptr")()))};
  }

  void launch(const api::Specialization& specialization, api::Binding binding, const Inputs& inputs) const {
    FrameworkAllocator allocator([&](int64_t bytes) {
      return make(Type::uint8, {&bytes, 1}, nb::none(), inputs.ordinal);
    });
    const ReleasedGil released;
    specialization.run(binding, inputs.stream, inputs.ordinal >= 0 ? &allocator : nullptr);
  }

  const Exchange* exchange_;
  nb::object plain_types_;
  nb::object switches_;
  nb::object has_autocast_;
  nb::object is_grad_enabled_;
  nb::object forward_mode_;
  nb::object stream_on_;
  nb::object allocators_;
  nb::object types_;
  nb::object is_neg_;
  nb::object is_conj_;
  nb::object requires_grad_ = nb::steal(PyUnicode_InternFromString("requires_grad"));
  nb::object level_ = nb::steal(PyUnicode_InternFromString("_current_level"));
  nb::tuple nothing_ = nb::make_tuple();
};

}  // namespace

void bind_shortcut(nb::module_& module) {
  nb::class_<Shortcut>(module, "Shortcut")
      .def(nb::init<nb::handle>())
      .def("call", &Shortcut::call)
      .def("learning", &Shortcut::learning)
      .def("saving", &Shortcut::saving)
      .def("run", &Shortcut::run);
}

}  // namespace tc::python
