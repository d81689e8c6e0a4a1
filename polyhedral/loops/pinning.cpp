#include "polyhedral/loops/pinning.h"

#include <fmt/core.h>

#include <algorithm>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "dsl/algebra/linear.h"
#include "dsl/algebra/rewrite.h"
#include "dsl/algebra/simplify.h"
#include "dsl/diagnostics.h"
#include "dsl/guard.h"
#include "dsl/rewriter.h"
#include "dsl/statement.h"
#include "polyhedral/dependences/recurrence.h"
#include "polyhedral/ir.h"

namespace tc::polyhedral {
namespace {

using dsl::make_apply;
using dsl::Statement;

class Pinner {
 public:
  Pinner(dsl::Graph& graph, const std::vector<Pass>& passes, const dsl::Span& span)
      : graph_(graph), passes_(passes), span_(span) {
    for (const Pass& pass : passes) indices_.push_back(pass.index);
  }

  std::vector<Statement> run(Statement statement) && {
    std::vector<size_t> rows;
    for (size_t d = 0; d < statement.target->operands.size(); ++d) {
      const Expr& subscript = statement.target->operands[d];
      if (dsl::is_affine(subscript) && used_by(subscript, indices_).size() == subscript->variables.size())
        rows.push_back(d);
    }
    const auto moves = [&](size_t d) { return varies(statement.target->operands[d]); };
    std::ranges::any_of(rows, moves) ? through_a_row(std::move(statement), rows)
                                     : add_masked(std::move(statement));
    return std::move(statements_);
  }

 private:
  [[nodiscard]] bool varies(const Expr& expr) const { return !used_by(expr, indices_).empty(); }

  [[noreturn]] void refuse(std::string_view what) const {
    fail(span_,
         fmt::format("in a loop, {} may use the loop's variable only in subscripts that have no index", what),
         "compute the values in a tensor of their own, and copy them to their places in a second statement");
  }

  static std::vector<Expr> without(std::vector<Expr> subscripts, const std::vector<size_t>& rows) {
    for (size_t k = rows.size(); k-- > 0;)
      subscripts.erase(subscripts.begin() + static_cast<ptrdiff_t>(rows[k]));
    return subscripts;
  }

  /// Has the recurrence `statement` take the elements of its own row from `piece`.
  static Expr reading_from(TensorId piece, const Statement& statement, const std::vector<size_t>& rows) {
    return dsl::Rewriter([&](const Expr& node) {
      if (node->kind != Kind::read || node->id != statement.target->id) return node;
      Expr is_own = dsl::make_boolean(true);
      for (const size_t d : rows) {
        const Expr is_same = make_apply(Op::equal, {node->operands[d], statement.target->operands[d]});
        const Expr known = simplify(is_same);
        is_own = dsl::make_both(is_own, known->kind == Kind::constant ? known : is_same);
      }
      const Expr own = dsl::make_read(piece, node->type, without(node->operands, rows), node->is_checked);
      return is_true(is_own) ? own : is_false(is_own) ? node : make_apply(Op::select, {is_own, own, node});
    })(statement.value);
  }

  void through_a_row(Statement statement, const std::vector<size_t>& rows) {
    const Expr target = statement.target;
    dsl::TensorInfo info = graph_.tensors[target->id];
    for (size_t k = rows.size(); k-- > 0;)
      info.shape.erase(info.shape.begin() + static_cast<ptrdiff_t>(rows[k]));
    const auto piece = static_cast<TensorId>(graph_.tensors.size());
    graph_.tensors.push_back(info);

    Statement load = make_whole(graph_, piece, statement.place);
    std::vector<Expr> element = load.indices;
    for (const size_t d : rows)
      element.insert(element.begin() + static_cast<ptrdiff_t>(d), running(target->operands[d]));
    Statement store = load;
    store.value = load.target;
    store.target = load.value = dsl::make_read(target->id, target->type, element);

    if (!statement.times.empty()) statement.value = reading_from(piece, statement, rows);
    statement.target =
        dsl::make_read(piece, target->type, without(target->operands, rows), target->is_checked);
    if (varies(statement.condition) || !sets_all(statement, info.shape))
      statements_.push_back(std::move(load));
    add_masked(std::move(statement));
    statements_.push_back(std::move(store));
  }

  /// A condition is affine, so its terms with a loop's variable go into the value, or else into a subscript.
  void add_masked(Statement statement) {
    const std::vector<Expr> subscripts = statement.target->operands;
    const bool shifts =
        std::ranges::any_of(subscripts, [&](const Expr& one) { return dsl::is_affine(one) && varies(one); });
    if (statement.restarts) {
      Statement fill = make_fill(statement, graph_.tensors[statement.target->id].shape,
                                 dsl::make_identity(*statement.reduction, statement.value->type), indices_);
      if (shifts || varies(fill.condition)) {
        fill.reduction.reset();
        fill.restarts = statement.restarts = false;
        add_masked(std::move(fill));
      }
    }

    Expr mask = dsl::make_boolean(true);
    for (const Expr& term : dsl::terms_of(std::exchange(statement.condition, mask))) {
      Expr& joined = varies(term) ? mask : statement.condition;
      joined = dsl::make_both(joined, term);
    }
    if (varies(mask)) apply_mask(statement, mask);
    if (!statement.times.empty() && (shifts || !dsl::has_affine_subscripts(statement.target)))
      refuse("a recurrence");
    add(std::move(statement));
  }

  void apply_mask(Statement& statement, const Expr& mask) const {
    std::vector<Expr> subscripts = statement.target->operands;
    const auto is_bare = [&](const Expr& one) {
      return one->variables.empty() || (one->kind == Kind::variable && !varies(one));
    };
    const Type type = statement.value->type;
    Expr otherwise = dsl::make_identity(statement.reduction.value_or(Op::add), type);
    if (statement.target->is_checked) {
      if (!statement.reduction) refuse("an assignment through subscripts that come from data");
    } else if (!statement.reduction && std::ranges::all_of(subscripts, is_bare)) {
      otherwise = statement.target;
    } else if (!statement.reduction) {
      subscripts.front() = make_apply(Op::select, {mask, subscripts.front(), integer(-1)});
      statement.target = dsl::with_operands(statement.target, std::move(subscripts));
    }
    const Expr ragged = ragged_mask(statement);
    statement.value =
        make_apply(Op::select, {ragged ? dsl::make_both(mask, ragged) : mask,
                                ragged ? statement.value->operands[1] : statement.value, otherwise});
  }

  [[nodiscard]] Expr running(const Expr& expr) const {
    return dsl::Rewriter([&](const Expr& node) {
      const auto pass = std::ranges::find(passes_, node, &Pass::index);
      return pass == passes_.end() ? node : pass->value;
    })(expr);
  }

  void add(Statement statement) {
    const bool recurs = !std::exchange(statement.times, {}).empty();
    for (const Expr& read : dsl::collect({statement.value}, Kind::read)) {
      if (recurs && read->id == statement.target->id && varies(read)) refuse("a recurrence");
    }
    for (Expr* part : {&statement.target, &statement.value}) *part = running(*part);
    std::erase_if(statement.indices, [&](const Expr& index) { return varies(index); });
    Statement& pinned = statements_.emplace_back(renumbered(std::move(statement)));
    if (!recurs) return;
    const std::optional<std::vector<Expr>> times = order_recurrence(pinned);
    if (!times) refuse("a recurrence");
    pinned.times = *times;
  }

  dsl::Graph& graph_;
  const std::vector<Pass>& passes_;
  const dsl::Span& span_;
  std::vector<Expr> indices_;  ///< Of `passes_`.
  std::vector<Statement> statements_;
};

}  // namespace

std::vector<Statement> pin(dsl::Graph& graph, Statement statement, const std::vector<Pass>& passes,
                           const dsl::Span& span) {
  return Pinner(graph, passes, span).run(std::move(statement));
}

}  // namespace tc::polyhedral
