#pragma once

#include <map>
#include <optional>
#include <string_view>
#include <vector>

#include "dsl/arguments.h"
#include "dsl/typed.h"
#include "dsl/value.h"

namespace tc::dsl {

class Typer;

/// Makes the checks of a definition's header that need no types. Throws `ProgramError`.
void check_header(const syntax::Definition& definition);

/// The sizes, scalars and tensors of one definition, as its statements are taken in order.
/// A tensor's type depends on later writes too, so the statements are taken again until no type changes.
class Scope {
 public:
  Scope(Typer& typer, const Callee& callee, const std::vector<ParameterType>& parameter_types);

  /// These find and type the definitions that this one calls.
  [[nodiscard]] const Module& module() const { return module_; }
  [[nodiscard]] Typer& typer() const { return typer_; }

  /// Returns to the first statement, keeping what is known of types. False once all are settled.
  [[nodiscard]] bool start_pass();
  /// The tensors that the outputs' names stand for after the last statement.
  [[nodiscard]] std::vector<TensorId> finish_pass();

  struct Loop {
    typed::Index index;
    std::vector<TensorId> measured;  ///< By its bounds.
    size_t position = 0;             ///< Among those of the definition.
    /// Per name that a call in it binds anew, the tensor that the name stood for before.
    std::map<std::string_view, TensorId> firsts;
    size_t earlier_tensors = 0;  ///< How many there were before it.
  };
  /// The outermost first.
  [[nodiscard]] const std::vector<Loop>& open_loops() const { return loops_; }
  void open_loop(Loop loop);
  [[nodiscard]] Loop close_loop();
  [[nodiscard]] bool is_loop_variable(std::string_view name) const;
  /// The tensor that `name` stands for now, if any.
  [[nodiscard]] std::optional<TensorId> tensor_named(std::string_view name) const;
  /// Lets `name` stand for `tensor` again, which a step then writes.
  void restore(std::string_view name, TensorId tensor);

  [[nodiscard]] bool holds(std::string_view name) const { return entries_.contains(name); }
  [[nodiscard]] std::vector<std::string_view> names() const;
  /// Null unless `name` is a size.
  [[nodiscard]] Expr size_named(std::string_view name) const;
  /// A type's spelling or a type variable.
  [[nodiscard]] std::optional<Type> find_type(std::string_view name) const;
  /// Whether `term` is the bare name of a tensor that has dimensions.
  [[nodiscard]] bool is_whole_tensor(const syntax::Term& term) const;
  [[nodiscard]] bool is_parameter(TensorId tensor) const;
  [[nodiscard]] bool is_written(TensorId tensor) const { return is_written_[tensor]; }

  /// The tensor that `term` reads or measures.
  [[nodiscard]] TensorId use(const syntax::Term& term);
  /// The tensor that a statement with this target writes. If it is new and not declared, it gets `rank`.
  [[nodiscard]] TensorId assign(const syntax::Term& target, size_t rank);
  /// Whether a declaration or an earlier statement gives a shape to the tensor of this name.
  [[nodiscard]] bool has_shape(std::string_view name) const;
  /// The extents that `X...` stands for in a declared shape.
  [[nodiscard]] std::vector<Expr> extents_of(const syntax::Term& ellipsis) const;
  /// A new tensor for a call's result.
  [[nodiscard]] TensorId rebind(const syntax::Term& target, size_t rank);

  [[nodiscard]] ValueType type_of(TensorId tensor);
  void record_read(TensorId tensor);
  void record_write(TensorId tensor, ValueType type, bool is_sum);

  /// Those that the value of an integer temporary of rank 0 is made of.
  [[nodiscard]] std::vector<typed::Quotient>& quotients_in(TensorId tensor) {
    return inferences_[tensor].quotients;
  }

  [[nodiscard]] const typed::Tensor& tensor(TensorId id) const { return tensors_[id]; }
  [[nodiscard]] std::vector<typed::Tensor> settled_tensors() const;

 private:
  struct Entry {
    Expr size;
    std::optional<TensorId> tensor;
    std::optional<size_t> output;
    const syntax::Term* first_target = nullptr;
  };
  struct Inference {
    ValueType type;
    bool is_declared = false;
    bool is_sum = false;
    bool is_relied_on = false;
    std::vector<typed::Quotient> quotients;
  };

  [[nodiscard]] TensorId add_tensor(const syntax::Name& name, size_t rank);
  [[nodiscard]] TensorId add_output(size_t output, size_t rank);
  [[nodiscard]] size_t declared_rank(const syntax::Declaration& output) const;
  void declare_type(TensorId tensor, const syntax::Declaration& declaration);
  void change_type(TensorId tensor, ValueType type);
  [[nodiscard]] Entry& writable_entry(const syntax::Term& target);

  Typer& typer_;
  const Module& module_;
  const syntax::Definition& definition_;
  std::map<std::string_view, Type> type_variables_;
  std::map<std::string_view, Entry> initial_entries_;
  std::map<std::string_view, Entry> entries_;
  std::vector<typed::Tensor> tensors_;
  std::vector<bool> is_written_;
  std::vector<Inference> inferences_;  ///< Per tensor. Every pass makes the same tensors.
  std::vector<Loop> loops_;
  bool is_stale_ = true;
};

[[nodiscard]] Expr make_extent(TensorId tensor, size_t dimension);

}  // namespace tc::dsl
