#include "polyhedral/ranges/bindings.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "dsl/diagnostics.h"
#include "dsl/rewriter.h"
#include "dsl/statement.h"
#include "dsl/text.h"

namespace tc::polyhedral {
namespace {

using dsl::Expr;
using dsl::Kind;
using dsl::Op;

bool has_reads(const Expr& expr) { return !dsl::collect({expr}, Kind::read).empty(); }

[[noreturn]] void refuse_data(const dsl::Span& span) {
  fail(span, fmt::format("{} depends on a scalar whose value comes from a tensor or a loop", quote(span)),
       "pass a constant for that scalar: no shape may depend on data, nor change from pass to pass");
}

/// Shifts and masks of indices by constants are affine, if written as what they stand for.
Expr as_arithmetic(const Expr& node) {
  if (node->kind != Kind::apply || node->type != dsl::Type::int64 ||
      node->operands.back()->kind != Kind::constant)
    return node;
  const int64_t bits = node->operands.back()->bounds.min;
  if (node->op == Op::bit_and && bits >= 0 && bits < kLargestExtent && (bits & (bits + 1)) == 0)
    return make_apply(Op::modulo, {node->operands[0], dsl::make_integer(bits + 1)});
  if ((node->op != Op::shift_left && node->op != Op::shift_right) || bits < 0 || bits > 60) return node;
  return make_apply(node->op == Op::shift_left ? Op::multiply : Op::divide,
                    {node->operands[0], dsl::make_integer(int64_t{1} << bits)});
}

/// The affine expressions whose `op` is `bound`: `max(a, b) <= i` says `a <= i` and `b <= i`.
void split_bound(const Expr& bound, Op op, const dsl::syntax::Name& index, std::vector<Expr>& parts) {
  if (is_apply(bound, op)) {
    for (const Expr& operand : bound->operands) split_bound(operand, op, index, parts);
  } else if (is_affine(bound)) {
    parts.push_back(bound);
  } else if (!has_reads(bound)) {
    fail(index.span,
         fmt::format("a bound of `{}` is neither constant nor affine in other indices", index.text),
         "give a wider range, and choose its values with `?:`");
  }
}

}  // namespace

Expr Bindings::substitute(const Expr& node) const {
  if (node->kind != Kind::symbol && node->kind != Kind::read) return node;
  const Binding& binding = bindings_[node->id];
  if (binding.value) return binding.value;
  if (node->kind == Kind::symbol) {
    return dsl::make_integer(
        elaboration_.graph.tensors[binding.tensor].shape[std::get<int64_t>(node->value)]);
  }
  dsl::Node read = *node;
  read.id = binding.tensor;
  return intern(std::move(read));
}

std::vector<Expr> Bindings::with_fixed_scalars(std::vector<Expr> subscripts) {
  for (Expr& subscript : subscripts) {
    if (!subscript->operands.empty()) subscript = elaboration_.scalars.fix_if(subscript, dsl::is_affine);
  }
  return subscripts;
}

Expr Bindings::instantiate_node(const Expr& node) {
  if (is_apply(node, dsl::Op::pad)) {
    return node->operands.front()->variables.empty() && !has_reads(node->operands.front())
               ? node->operands.front()
               : node;
  }
  if (node->kind == Kind::read) return substitute(with_operands(node, with_fixed_scalars(node->operands)));
  // An arm that reads is kept even where it is never chosen, since it may give an index its extent.
  if (is_apply(node, Op::select) && node->operands[0]->kind == Kind::constant) {
    const size_t chosen = node->operands[0]->bounds.min == 0 ? 2 : 1;
    if (!has_reads(node->operands[3 - chosen])) return node->operands[chosen];
  }
  return as_arithmetic(dsl::fold(substitute(node)));
}

Expr Bindings::instantiate(const Expr& expr) {
  return dsl::Rewriter([&](const Expr& node) { return instantiate_node(node); })(expr);
}

Expr Bindings::exact_value(const Expr& expr, const dsl::Span& span) {
  Expr value = bound_of(expr, span);
  if (has_reads(value)) refuse_data(span);
  return value;
}

Expr Bindings::bound_of(const Expr& expr, const dsl::Span& span) {
  const Expr substituted = dsl::Rewriter([&](const Expr& node) { return substitute(node); })(expr);
  Expr value = dsl::Rewriter(as_arithmetic)(elaboration_.scalars.fix_exactly(substituted, span));
  if (has_reads(value)) return elaboration_.scalars.fix_exactly(instantiate(expr), span);
  if (value->kind == Kind::constant &&
      !dsl::Interval{-kLargestExtent, kLargestExtent}.contains(value->bounds)) {
    fail(span, fmt::format("{} reaches {}, which is too large", quote(span), value->bounds.min),
         "keep ranges and extents within 2^60");
  }
  return value;
}

void Bindings::check_broadcast(const std::vector<dsl::typed::Constant>& extents) {
  const auto size_of = [&](const dsl::typed::Constant& extent) {
    return substitute(extent.value)->bounds.min;
  };
  const auto first = std::ranges::find_if(extents, [&](const auto& extent) { return size_of(extent) != 1; });
  for (const dsl::typed::Constant& extent : extents) {
    if (size_of(extent) == 1 || size_of(extent) == size_of(*first)) continue;
    fail(extent.span,
         fmt::format("{} has the extent {} where {} has {}", quote(extent.span), size_of(extent),
                     quote(first->span), size_of(*first)),
         "the dimensions of each `...` are matched from the last, and must be equal or 1");
  }
}

Draft::Index Bindings::draft_index(const dsl::typed::Index& index, int id) {
  check_broadcast(index.broadcast);
  Draft::Index drafted{index.name, dsl::make_variable(id, {}), index.lower != nullptr};
  if (!drafted.is_given) return drafted;
  drafted.is_loop = index.is_loop;
  const Expr lower = bound_of(index.lower, index.name.span);
  const Expr upper = bound_of(index.upper, index.name.span);
  if (has_reads(lower) || has_reads(upper)) drafted.ragged = {lower, upper};
  if (drafted.ragged && index.is_loop) refuse_data(index.name.span);
  if (lower->kind == Kind::constant && upper->kind == Kind::constant) {
    drafted.range = {lower->bounds.min, std::max(lower->bounds.min, upper->bounds.min) - 1};
    return drafted;
  }
  std::vector<Expr> lowers;
  std::vector<Expr> uppers;
  split_bound(lower, Op::max, index.name, lowers);
  split_bound(upper, Op::min, index.name, uppers);
  for (const Expr& part : lowers)
    drafted.constraints.push_back(make_apply(Op::less_equal, {part, drafted.variable}));
  for (const Expr& part : uppers)
    drafted.constraints.push_back(make_apply(Op::less, {drafted.variable, part}));
  return drafted;
}

Draft Bindings::draft(const dsl::typed::Assignment& assignment, const dsl::Span& span) {
  dsl::Rewriter instantiate([&](const Expr& node) { return instantiate_node(node); });
  Draft draft{.statement = {.condition = dsl::make_boolean(true),
                            .target = instantiate(assignment.target),
                            .reduction = assignment.reduction,
                            .restarts = assignment.restarts,
                            .value = instantiate(assignment.value),
                            .narrow_type = assignment.narrow_type,
                            .place = span.place()},
              .span = span,
              .is_padded = assignment.is_padded};
  for (const dsl::typed::Index& index : assignment.indices) {
    draft.indices.push_back(draft_index(index, static_cast<int>(draft.indices.size())));
    const auto is_kept = [&](const Expr& subscript) {
      return is_affine(subscript) && uses(subscript, draft.indices.back().variable);
    };
    if (draft.indices.back().ragged &&
        (!assignment.reduction || std::ranges::any_of(draft.statement.target->operands, is_kept)))
      refuse_data(index.name.span);
  }
  for (const Expr& read : assignment.exists) draft.exists.push_back(instantiate(read));
  std::erase_if(draft.exists, [](const Expr& read) { return read->kind != Kind::read; });
  for (const dsl::typed::Access& access : assignment.accesses)
    draft.accesses.push_back({instantiate(access.read), access.span});
  return draft;
}

dsl::Shape Bindings::shape_of(const dsl::typed::ShapeDeclaration& declaration, const dsl::Span& span) {
  dsl::Shape shape;
  for (const Expr& extent : declaration.extents) {
    shape.push_back(exact_value(extent, span)->bounds.min);
    if (shape.back() >= 0) continue;
    fail(span, fmt::format("{} has the negative extent {}", quote(span), shape.back()),
         "pass larger arguments, or declare the extent as `max(..., 0)`");
  }
  return shape;
}

void Bindings::check(const dsl::typed::Condition& condition, std::string_view definition) {
  if (value_of(condition.holds) != 0) return;
  std::set<std::string> values;
  for (const dsl::typed::Constant& name : condition.names)
    values.insert(fmt::format("{} = {}", name.span.text(), value_of(name)));
  fail(condition.holds.span, fmt::format("`{}` needs {}", definition, quote(condition.holds.span)),
       "change the arguments; this call has " + dsl::join(values, ", "));
}

}  // namespace tc::polyhedral
