// The emitter's loads and stores.
#include <algorithm>

#include "dsl/algebra/floating.h"
#include "dsl/algebra/linear.h"
#include "dsl/algebra/rewrite.h"
#include "dsl/algebra/simplify.h"
#include "dsl/bounds.h"
#include "kernel/emitter.h"

namespace tc::kernel {
namespace {

/// An offset as a variable part and a constant. The constant becomes the instruction's immediate.
std::pair<Expr, int64_t> split_offset(const Expr& offset) {
  const int64_t constant = as_sum(offset).offset;
  return {plus(offset, -constant), constant};
}

Expr make_load(ArrayId array, Type type, const Expr& offset, const Expr& guard, int64_t width = 1) {
  return dsl::intern(
      {.kind = Kind::load, .type = type, .id = array, .value = width, .operands = {offset, guard}});
}

/// How many elements from the first one lie in the tensor's memory for certain.
Extent span_of(const Tensor& tensor) {
  Extent last = 0;
  for (size_t d = 0; d < tensor.shape.size(); ++d) {
    if (tensor.strides[d].least() < 0) return 0;
    // Multiplied out, the terms of a dense tensor cancel.
    last += tensor.shape[d] * tensor.strides[d] - tensor.strides[d];
  }
  return last + 1;
}

/// Groups items by a key, in the order in which the keys first come.
template <class Item>
class Groups {
 public:
  Item& operator[](const Expr& key) {
    const auto [entry, is_new] = positions_.emplace(key, groups_.size());
    if (is_new) groups_.emplace_back(key, Item{});
    return groups_[entry->second].second;
  }
  auto begin() const { return groups_.begin(); }
  auto end() const { return groups_.end(); }

 private:
  std::unordered_map<Expr, size_t> positions_;
  std::vector<std::pair<Expr, Item>> groups_;
};

template <class Lanes>
int64_t count_between(const Lanes& lanes, int64_t first, int64_t count) {
  return std::distance(lanes.lower_bound(first), lanes.lower_bound(first + count));
}

}  // namespace

ArrayId Emitter::make_shared(Type type, int64_t count, int64_t alignment_bytes) {
  shared_top_bytes_ = dsl::round_up(shared_top_bytes_, alignment_bytes);
  const int64_t bytes = dsl::round_up(count * dsl::size_in_bytes(type), kVectorBytes);
  const ir::LocalId array = make_local(ir::memory_type(type), ir::Local::Role::shared_array);
  shared_arrays_.emplace_back(ir::SharedArray{array, shared_top_bytes_, bytes});
  shared_top_bytes_ += bytes;
  return add_array(
      {Space::shared, ir::local(array), type, kVectorBytes, bytes / dsl::size_in_bytes(type), true});
}

ArrayId Emitter::make_local_array(const std::vector<Expr>& elements, bool is_constant) {
  const Type type = elements.front()->type;
  std::vector<ir::Value> values = emit(elements);
  const ir::LocalId array = make_local(ir::memory_type(type), ir::Local::Role::local_array);
  add(ir::LocalArray{array, std::move(values), is_constant});
  return add_array({Space::local, ir::local(array), type, 1, std::ssize(elements), true});
}

/// The ids count down, so as not to meet those of tensors.
ArrayId Emitter::add_array(Array array) {
  return arrays_.emplace(-++own_array_count_, std::move(array)).first->first;
}

Emitter::Space Emitter::space_of(ArrayId id) const {
  return arrays_.contains(id) ? arrays_.at(id).space : Space::global;
}

Expr Emitter::load(ArrayId array, const Expr& offset, const Expr& guard) const {
  const Type type =
      dsl::held_type(arrays_.contains(array) ? arrays_.at(array).type : flow_.tensors[array].type);
  if (guard && is_false(guard)) return cast(type, integer(0));
  return make_load(array, type, offset, guard ? guard : dsl::make_boolean(true));
}

std::vector<Expr> Emitter::lower_reads(const std::vector<Expr>& values) const {
  return rewrite(values, [&](const Expr& expr) -> Expr {
    if (expr->kind == Kind::read) {
      return load(expr->id, offset_of(expr->id, expr->operands),
                  in_range(expr->operands, flow_.tensors[expr->id].shape));
    }
    if (!dsl::is_apply(expr, Op::select) || expr->operands[1]->kind != Kind::load) return nullptr;
    if (expr->operands[2] != cast(expr->type, integer(0))) return nullptr;
    const Expr& padded = expr->operands[1];
    return load(padded->id, padded->operands[0], all_of({expr->operands[0], padded->operands[1]}));
  });
}

Expr Emitter::offset_of(TensorId tensor, const std::vector<Expr>& subscripts) const {
  return dot(subscripts, flow_.tensors[tensor].strides);
}

void Emitter::prefetch(const Expr& read) {
  const Expr element = lower_reads({read}).front();
  if (element->kind != Kind::load) return;
  when(element->operands[1],
       [&] { call(Primitive::prefetch, {address(element->id, element->operands[0])}); });
}

void Emitter::store(std::vector<Store> stores) {
  std::erase_if(stores, [](const Store& store) { return store.guard && is_false(store.guard); });
  std::vector<Expr> values;
  std::vector<Expr> places;
  for (const Store& store : stores) {
    // The store rounds its value anyway.
    const bool is_rounded =
        store.value->type == Type::float32 && rounding_of(store.value) == array_of(store.array).type;
    values.push_back(is_rounded ? store.value->operands[0]->operands[0] : store.value);
    places.push_back(store.offset);
    places.push_back(store.guard ? store.guard : dsl::make_boolean(true));
  }
  const std::vector<ir::Value> emitted = emit(values);
  places = resolve_reductions(lower_reads(places));
  Groups<Groups<std::map<int64_t, ir::Store::Element>>> runs_by_guard;
  for (size_t k = 0; k < stores.size(); ++k) {
    const ArrayId array = stores[k].array;
    if (space_of(array) == Space::global) will_write(array);
    const auto [base, constant] = split_offset(places[2 * k]);
    runs_by_guard[places[2 * k + 1]][load(array, base)][constant] = {emitted[k], values[k]->type};
  }
  for (const auto& guarded : runs_by_guard) {
    when(guarded.first, [&] {
      for (const auto& [start, run] : guarded.second) store_run(start->id, start->operands[0], run);
    });
  }
  forget_volatile();
}

void Emitter::store_run(ArrayId array, const Expr& base,
                        const std::map<int64_t, ir::Store::Element>& elements) {
  for (auto next = elements.begin(); next != elements.end();) {
    const int64_t first = next->first;
    int width = widest_vector(array_of(array), base);
    while (first % width != 0 || count_between(elements, first, width) < width) width /= 2;
    ir::Store store{address(array, plus(base, first)), array_of(array).type};
    while (std::ssize(store.elements) < width) store.elements.push_back((next++)->second);
    add(std::move(store));
  }
}

void Emitter::will_write(TensorId tensor) {
  Array& array = array_of(tensor);
  array.is_mutable = part_.parameters[array.base.number].is_written = true;
}

ir::Address Emitter::address_of_map(TensorId tensor, const TensorMap& map) {
  std::vector<Part::Parameter>& all = part_.parameters;
  const auto is_it = [&](const Part::Parameter& known) { return known.tensor == tensor && known.map == map; };
  const auto number = std::ranges::find_if(all, is_it) - all.begin();
  if (number == std::ssize(all)) all.push_back({.tensor = tensor, .map = map});
  return {{ir::Value::Source::parameter, static_cast<int>(number)}};
}

ir::Address Emitter::address(ArrayId array, const Expr& offset) {
  const auto [base, constant] = split_offset(offset);
  const Array& found = array_of(array);
  if (as_integer(base)) return {found.base, constant};
  const Expr key = make_load(array, Type::int64, base, dsl::make_boolean(true), 0);
  if (!values_.contains(key)) {
    const Known index = value_of(lower_reads({base}).front());
    const ir::LocalId result = make_local(ir::memory_type(found.type), ir::Local::Role::address);
    add(ir::Offset{result, found.base, index.value});
    remember(key, {ir::local(result), index.is_volatile});
  }
  return {values_.at(key).value, constant};
}

Emitter::Array& Emitter::array_of(ArrayId id) {
  if (const auto known = arrays_.find(id); known != arrays_.end()) return known->second;
  const Tensor& tensor = flow_.tensors[id];
  const ir::Value parameter{ir::Value::Source::parameter, static_cast<int>(part_.parameters.size())};
  part_.parameters.push_back({id});
  return arrays_[id] = {Space::global, parameter, tensor.type, tensor.alignment_bytes, span_of(tensor)};
}

int Emitter::widest_vector(const Array& array, const Expr& base) {
  int width = std::max(1, array.alignment_bytes / dsl::size_in_bytes(array.type));
  for (const Sum::Term& term : as_sum(base).terms) {
    while (term.coefficient % width != 0) width /= 2;
  }
  return width;
}

/// A load joins the widest aligned vector whose two halves are both wanted. Lanes that nobody wants are
/// loaded only where they cannot lie outside the array.
void Emitter::plan_windows(const std::vector<Expr>& loads) {
  Groups<std::map<int64_t, Expr>> runs;
  for (const Expr& wanted : loads) {
    if (values_.contains(wanted)) continue;
    const auto [base, constant] = split_offset(wanted->operands[0]);
    runs[load(wanted->id, base, wanted->operands[1])][constant] = wanted;
  }
  for (const auto& [start, lanes] : runs) {
    const Array& array = array_of(start->id);
    const Expr& base = start->operands[0];
    for (const auto& [constant, wanted] : lanes) {
      windows_.erase(wanted);
      for (int width = widest_vector(array, base); width > 1; width /= 2) {
        const int64_t first = dsl::floor_quotient(constant, width) * width;
        const int64_t low = count_between(lanes, first, width / 2);
        const int64_t high = count_between(lanes, first + width / 2, width / 2);
        const bool is_inside = low + high == width || (array.span != 0 && array.span.is_multiple_of(width));
        if (low == 0 || high == 0 || !is_inside) continue;
        windows_[wanted] = {make_load(start->id, start->type, plus(base, first), start->operands[1], width),
                            static_cast<int>(constant - first)};
        break;
      }
    }
  }
}

Emitter::Known Emitter::load_value(const Expr& load) {
  const Array& array = array_of(load->id);
  const Type stored = ir::memory_type(array.type);
  if (const auto window = windows_.find(load); window != windows_.end()) {
    const int lane = window->second.lane;
    const Known vector = value_of(window->second.first);
    const ir::LocalId result = make_local(load->type);
    add(ir::Lane{result, vector.value.number, lane});
    return {ir::local(result), vector.is_volatile};
  }
  const auto width = static_cast<int>(std::get<int64_t>(load->value));
  const Known guard = value_of(load->operands[1]);
  const bool is_volatile =
      array.is_mutable || guard.is_volatile || value_of(split_offset(load->operands[0]).first).is_volatile;
  ir::Load statement{.address = address(load->id, load->operands[0]), .stored = stored};
  if (!array.is_mutable)
    statement.path = flow_.tensors[load->id].is_by_value ? ir::Load::Path::by_value : read_only_path_;
  if (!is_true(load->operands[1])) statement.guard = guard.value;
  const ir::LocalId result = make_local(width > 1 ? stored : load->type, ir::Local::Role::value, width);
  statement.result = result;
  add(std::move(statement));
  return {ir::local(result), is_volatile};
}

}  // namespace tc::kernel
