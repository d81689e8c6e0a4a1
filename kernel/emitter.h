#pragma once

#include <functional>
#include <map>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <variant>
#include <vector>

#include "dsl/algebra/tails.h"
#include "dsl/algebra/tuples.h"
#include "kernel/part.h"
#include "kernel/terms.h"

namespace tc::kernel {

/// A tensor's id, or one that the emitter has given to an array of its own.
using ArrayId = int;

struct Store {
  ArrayId array = 0;
  Expr offset;  ///< In elements.
  Expr value;   ///< The store casts it to the array's type.
  Expr guard;   ///< Null stands for "true".
};

/// Builds the IR of one part from expressions.
///
/// A mapping substitutes thread, loop and tile positions into a stage's expressions and hands over a whole
/// register tile in one call. The emitter computes equal expressions once, joins neighbouring loads and
/// stores into aligned vectors, and runs `reduce` nodes of equal extents in one loop.
///
/// A variable never leaves its range, and a read guards itself unless its subscripts' bounds prove it in
/// range. So a position past the end either is clamped or costs guarded loads, but is never unsafe.
///
/// What depends on sizes alone becomes an argument, which the host works out. So does the count of blocks, if
/// it varies.
class Emitter {
 public:
  Emitter(const Flow& flow, const Extent& blocks, int threads);

  [[nodiscard]] const Expr& block() const { return block_; }
  [[nodiscard]] const Expr& thread() const { return thread_; }
  [[nodiscard]] int threads() const { return part_.threads; }

  // Values.

  /// Computes the values now, so that later uses in this block find them, unless memory or registers change.
  void prepare(const std::vector<Expr>& values) { emit(values); }
  /// Computes the values now. The results stand for them whatever is stored or assigned later.
  std::vector<Expr> hold(const std::vector<Expr>& values);
  /// A variable that holds `index`, which simplification does not look through. The caller vouches for
  /// `range`.
  Expr declare(const Expr& index, const IndexRange& range);
  Expr declare(const Expr& index);
  /// `clamped`, with the index declared if there is a tail.
  Position clamp(const Expr& index, const Extent& extent);
  /// A variable from 0 that the kernel does not hold: one to substitute, or to reduce over.
  [[nodiscard]] Expr placeholder(const Extent& extent);

  /// Symbols that `assign` may change. An expression over them has the value of the moment it is emitted.
  std::vector<Expr> make_registers(const std::vector<Expr>& initial);
  /// Assigns all at once.
  void assign(const std::vector<Expr>& registers, const std::vector<Expr>& values);

  // Memory.

  ArrayId make_shared(Type type, int64_t count, int64_t alignment_bytes = kVectorBytes);
  /// An array of each thread, until the current block ends. It lies in registers if all offsets are
  /// constants.
  ArrayId make_local_array(const std::vector<Expr>& elements, bool is_constant = false);
  /// Later arrays overwrite the earlier ones. A barrier must come between the uses of the two.
  void reuse_shared() { shared_top_bytes_ = 0; }
  /// An expression for an element, in the held type, or for 0 where `guard` fails. It guards nothing itself.
  [[nodiscard]] Expr load(ArrayId array, const Expr& offset, const Expr& guard = nullptr) const;
  /// Turns reads into loads, whose variables may from then on only be given values in their ranges.
  /// Doing this early lets offsets simplify as a whole.
  [[nodiscard]] std::vector<Expr> lower_reads(const std::vector<Expr>& values) const;
  [[nodiscard]] Expr offset_of(TensorId tensor, const std::vector<Expr>& subscripts) const;
  /// Asks for the second cache to have the element of `read` soon, if there is one.
  void prefetch(const Expr& read);
  /// Evaluates all the values, then stores them.
  void store(std::vector<Store> stores);
  /// Must come before any load of a tensor that this part writes.
  void will_write(TensorId tensor);
  /// Computes an element's address now, for a primitive.
  ir::Address address(ArrayId array, const Expr& offset);
  /// The argument by which `Primitive::copy_box` reaches a tensor.
  ir::Address address_of_map(TensorId tensor, const TensorMap& map);
  /// Says how fallbacks reach the tensors that this part keeps on chip.
  void relocate_fallbacks(std::function<Expr(const Expr&)> relocate) { relocate_ = std::move(relocate); }

  // Primitives.

  using Argument = std::variant<Expr, ir::Address>;
  void call(Primitive primitive, const std::vector<Argument>& arguments = {},
            std::vector<ir::Call::Parameter> parameters = {});
  /// For a primitive that gives a value of `type`.
  [[nodiscard]] Expr call(Type type, Primitive primitive, const std::vector<Argument>& arguments);
  void barrier() { call(Primitive::barrier); }
  /// Fails the call, with the plan's message number `site`.
  void report(int site, const Expr& value, const Extent& extent) {
    call(Primitive::report, {dsl::make_integer(site), value, extent.value()});
  }

  // Control.

  /// Calls `body` once, with a variable from 0 to `count - 1`. `unroll` goes to `#pragma unroll`; 0 omits it.
  void loop(const Extent& count, int unroll, const std::function<void(const Expr&)>& body);
  /// The same for a count that may depend on more than sizes.
  void loop(const Expr& count, int unroll, const std::function<void(const Expr&)>& body);
  /// Ends the innermost loop, directly in whose body it stands, unless `condition` holds.
  void leave_unless(const Expr& condition);
  void when(const Expr& condition, const std::function<void()>& then,
            const std::function<void()>& otherwise = {});
  /// A `reduce` node is written out up to this many points, and its loop is unrolled that far.
  void set_unroll_limit(int64_t points) { unroll_limit_ = points; }
  /// Has the second cache fetch more than is loaded, for a kernel whose other blocks will soon want that.
  void load_onward() { read_only_path_ = ir::Load::Path::onward; }

  /// Leaves `description` and `scopes` to the caller.
  [[nodiscard]] Part finish() &&;

 private:
  enum class Space : uint8_t { global, shared, local };
  struct Array {
    Space space = Space::global;
    ir::Value base;
    Type type = Type::float32;
    int alignment_bytes = 16;
    Extent span = 0;  ///< All offsets below this may be loaded.
    bool is_mutable = false;
  };
  struct Known {
    ir::Value value;
    bool is_volatile = false;  ///< Depends on a register or on mutable memory.
  };
  struct OpenBlock {
    ir::Block statements;
    std::vector<Expr> keys;  ///< Those of `values_` that end with it.
  };
  /// The vector that one load is a lane of.
  struct Window {
    Expr first;  ///< A load of its first lane, marked with its width.
    int lane = 0;
  };

  std::vector<ir::Value> emit(std::vector<Expr> values);
  void add(ir::Statement statement) { blocks_.back().statements.push_back(std::move(statement)); }
  ir::LocalId make_local(Type type, ir::Local::Role role = ir::Local::Role::value, int lanes = 1);
  ir::Value copy_of(const ir::Value& value, Type type, ir::Local::Role role = ir::Local::Role::value);
  [[nodiscard]] bool is_register(const ir::Value& value) const;
  Expr symbol_for(const ir::Value& value, Type type);
  Expr variable_for(const ir::Value& value, const IndexRange& range);
  std::vector<ir::Call::Argument> emit_arguments(const std::vector<Argument>& arguments);
  void add_call(ir::Call call);
  Known remember(const Expr& expr, Known known);
  void forget_volatile();
  ir::Block block_of(const std::function<void()>& body);
  Known value_of(const Expr& expr);
  Known computed(const Expr& expr);
  ir::Value argument_for(const Extent& size);

  // accesses.cpp
  ArrayId add_array(Array array);
  [[nodiscard]] Space space_of(ArrayId id) const;
  Array& array_of(ArrayId id);
  [[nodiscard]] static int widest_vector(const Array& array, const Expr& base);
  void plan_windows(const std::vector<Expr>& loads);
  Known load_value(const Expr& load);
  void store_run(ArrayId array, const Expr& base, const std::map<int64_t, ir::Store::Element>& elements);

  // branches.cpp
  Expr entry_of(const std::vector<Expr>& values, const Expr& position);
  Expr condition_at(const std::vector<Expr>& conditions, const Expr& position);
  void run_fallback(const std::vector<Expr>& selects, const std::vector<Expr>& results);
  std::vector<Expr> resolve_rare_cases(std::vector<Expr> values);

  // reduction_loops.cpp
  [[nodiscard]] bool is_closed(const Expr& expr) const;
  [[nodiscard]] bool is_from_shared_memory(const Expr& expr) const;
  [[nodiscard]] int64_t points_to_unroll(const Expr& reduction) const;
  [[nodiscard]] std::vector<Expr> invariants_of(const std::vector<Expr>& bodies) const;
  std::vector<Expr> resolve_reductions(std::vector<Expr> values);
  struct Totals {
    std::vector<Member> members;
    Tuple registers;
    Op op = Op::add;
  };
  std::vector<Expr> run_together(const std::vector<Expr>& reductions);
  void accumulate(const std::vector<Totals>& totals, const std::vector<Expr>& bodies,
                  std::vector<Expr> variables, int64_t limit);
  void add_points(const std::vector<Totals>& totals, const std::vector<Expr>& bodies,
                  const std::vector<Expr>& variables);

  const Flow& flow_;
  Part part_;
  ir::Block shared_arrays_;
  Expr block_;
  Expr thread_;
  int variable_count_ = 0;
  int own_array_count_ = 0;
  int64_t shared_top_bytes_ = 0;
  int64_t unroll_limit_ = 32;
  ir::Load::Path read_only_path_ = ir::Load::Path::read_only;
  std::function<Expr(const Expr&)> relocate_;
  std::map<ArrayId, Array> arrays_;
  std::unordered_map<Expr, ir::Value> symbols_;
  std::unordered_set<int> held_variables_;  ///< The ids of those that the kernel holds.
  std::unordered_map<Expr, Known> values_;
  std::vector<OpenBlock> blocks_{1};
  std::vector<Expr> volatile_keys_;
  std::unordered_map<Expr, Window> windows_;
};

}  // namespace tc::kernel
