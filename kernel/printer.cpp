#include "kernel/printer.h"

#include <fmt/core.h>

#include "dsl/op_table.h"
#include "dsl/text.h"
#include "kernel/spelling.h"

namespace tc::kernel {
namespace {

class Printer {
 public:
  explicit Printer(const ir::Function& function) : function_(function) {}

  std::string print() && {
    print_block(function_.body);
    return std::move(text_);
  }

  std::string print(const ir::Statement& statement, size_t depth) && {
    depth_ = depth;
    statement.visit(*this);
    return std::move(text_);
  }

  [[nodiscard]] std::string print(const ir::Value& value) const { return text(value); }

  void operator()(const ir::Copy& copy) { define(copy.result, text(copy.value)); }

  void operator()(const ir::Compute& compute) {
    const std::string value = spell(compute.operation, texts(compute.operands));
    // A function may give a pair of results, whose members further ones pick.
    if (compute.operation->kind == Kind::apply && !applies(compute.operation, dsl::trait::kOperator))
      return line(fmt::format("const auto {} = {};", name(compute.result), value));
    define(compute.result, value);
  }

  void operator()(const ir::Assign& assign) {
    line(fmt::format("{} = {};", name(assign.variable), text(assign.value)));
  }

  void operator()(const ir::SharedArray& array) {
    line(fmt::format("{0}* const {1} = tc_shared<{0}>({2});", type(array.result), name(array.result),
                     array.start_bytes));
  }

  void operator()(const ir::LocalArray& array) {
    line(fmt::format("{}{} {}[] = {{{}}};", array.is_constant ? "static const " : "", type(array.result),
                     name(array.result), dsl::join(texts(array.elements), ", ")));
  }

  void operator()(const ir::Offset& offset) {
    line(fmt::format("const auto {} = {} + {};", name(offset.result), text(offset.base), text(offset.index)));
  }

  void operator()(const ir::Load& load) {
    const ir::Local& result = function_.locals[load.result];
    const int lanes = result.lanes;
    const std::string place = text(load.address);
    const bool is_onward = load.path == ir::Load::Path::onward;
    const bool is_read_only = is_onward || load.path == ir::Load::Path::read_only;
    std::string value;
    if (lanes > 1) {
      value = is_read_only ? fmt::format("tc_load_vector<{}>({})", lanes, place)
                           : fmt::format("*(const {}*)({})", type(load.result), place);
    } else if (load.path == ir::Load::Path::by_value) {
      value = spell_cast(text(load.address.base), load.stored, result.type);
    } else {
      const char* const loader = is_onward ? "tc_load_onward" : is_read_only ? "tc_load" : "*";
      value = spell_cast(fmt::format("{}({})", loader, place), load.stored, result.type);
    }
    if (load.guard)
      value =
          fmt::format("{} ? {} : {}", text(*load.guard), value, lanes > 1 ? type(load.result) + "{}" : "0");
    define(load.result, value);
  }

  void operator()(const ir::Lane& lane) {
    const Type from = function_.locals[lane.vector].type;
    const Type to = function_.locals[lane.result].type;
    define(lane.result, from == Type::bfloat16 && to == Type::float32
                            ? fmt::format("tc_widen_lane<{}>({})", lane.lane, name(lane.vector))
                            : spell_cast(fmt::format("{}.v[{}]", name(lane.vector), lane.lane), from, to));
  }

  void operator()(const ir::Store& store) {
    const std::string elements = dsl::join(store.elements, ", ", [&](const ir::Store::Element& element) {
      return spell_cast(text(element.value), element.held, store.stored);
    });
    if (store.elements.size() == 1) return line(fmt::format("*({}) = {};", text(store.address), elements));
    line(fmt::format("tc_store_vector<{1}>({2}, tc_vector<{0}, {1}>{{{{{3}}}}});",
                     cuda_type(ir::memory_type(store.stored)), store.elements.size(), text(store.address),
                     elements));
  }

  void operator()(const ir::Call& call) {
    const PrimitiveInfo& info = info_of(call.primitive);
    const auto either = [&](const auto& choice) {
      return std::visit([this](const auto& chosen) { return this->text(chosen); }, choice);
    };
    const std::string parameters = dsl::join(call.parameters, ", ", either);
    const std::string value =
        fmt::format("{}{}({}{})", info.name, parameters.empty() ? "" : "<" + parameters + ">",
                    info.takes_fault_record ? "fault, " : "", dsl::join(call.arguments, ", ", either));
    call.result ? define(*call.result, value) : line(value + ";");
  }

  void operator()(const ir::Loop& loop) {
    if (!loop.counter) {
      braces("do ", loop.body);
      return line("while (false);");
    }
    if (loop.unroll > 0) line(fmt::format("#pragma unroll {}", loop.unroll));
    braces(fmt::format("for ({0} {1} = 0; {1} < {2}; ++{1}) ", type(*loop.counter), name(*loop.counter),
                       text(loop.count)),
           loop.body);
  }

  void operator()(const ir::Leave& leave) { line(fmt::format("if (!{}) break;", text(leave.condition))); }

  void operator()(const ir::Branch& branch) {
    braces(fmt::format("if ({}) ", text(branch.condition)), branch.then);
    if (!branch.otherwise.empty()) braces("else ", branch.otherwise);
  }

 private:
  void print_block(const ir::Block& block) {
    ++depth_;
    for (const ir::Statement& statement : block) statement.visit(*this);
    --depth_;
  }

  void line(const std::string& text) { text_.append(2 * depth_, ' ').append(text).push_back('\n'); }

  void braces(const std::string& head, const ir::Block& body) {
    line(head + "{");
    print_block(body);
    line("}");
  }

  void define(ir::LocalId id, const std::string& value) {
    const bool may_change = function_.locals[id].role == ir::Local::Role::variable;
    line(fmt::format("{}{} {} = {};", may_change ? "" : "const ", type(id), name(id), value));
  }

  [[nodiscard]] std::string name(ir::LocalId id) const { return name_of(function_, id); }

  [[nodiscard]] std::string type(ir::LocalId id) const {
    const ir::Local& local = function_.locals[id];
    return local.lanes == 1 ? text(local.type)
                            : fmt::format("tc_vector<{}, {}>", text(local.type), local.lanes);
  }

  static std::string text(int64_t number) { return std::to_string(number); }
  static std::string text(Type type) { return std::string(cuda_type(type)); }

  [[nodiscard]] std::string text(const ir::Value& value) const {
    switch (value.source) {
      case ir::Value::Source::constant:
        return spell(value.constant, {});
      case ir::Value::Source::parameter:
        return fmt::format("p{}", value.number);
      case ir::Value::Source::size:
        return fmt::format("n{}", value.number);
      case ir::Value::Source::block:
        return "block";
      case ir::Value::Source::thread:
        return "threadIdx.x";
      case ir::Value::Source::local:
        break;
    }
    return name(value.number);
  }

  [[nodiscard]] std::string text(const ir::Address& address) const {
    return address.offset == 0 ? text(address.base)
                               : fmt::format("{} + {}", text(address.base), address.offset);
  }

  [[nodiscard]] std::vector<std::string> texts(const std::vector<ir::Value>& values) const {
    std::vector<std::string> all;
    all.reserve(values.size());
    for (const ir::Value& value : values) all.push_back(text(value));
    return all;
  }

  const ir::Function& function_;
  std::string text_;
  size_t depth_ = 0;
};

}  // namespace

std::string print_cuda(const ir::Function& function) { return Printer(function).print(); }

std::string print_cuda(const ir::Function& function, const ir::Statement& statement, size_t depth) {
  return Printer(function).print(statement, depth);
}

std::string print_cuda(const ir::Function& function, const ir::Value& value) {
  return Printer(function).print(value);
}

}  // namespace tc::kernel
