#include "polyhedral/gradient/log_sums.h"

#include <algorithm>

#include "dsl/algebra/floating.h"
#include "dsl/algebra/rewrite.h"
#include "dsl/algebra/simplify.h"

namespace tc::polyhedral {
namespace {

class LogSums {
 public:
  LogSums(const Writer& writer, const Versions& versions) : writer_(writer), versions_(versions) {}

  Expr operator()(const Expr& power) const {
    if (!is_apply(power, Op::exp)) return nullptr;
    std::vector<Expr> added;
    std::vector<Expr> subtracted;
    gather(power->operands[0], added, subtracted, kDeepest);
    const auto logarithm = std::ranges::find_if(subtracted, is_logarithm);
    if (added.size() != 1 || subtracted.size() != 2 || logarithm == subtracted.end()) return nullptr;
    const Expr sum = (*logarithm)->operands[0];
    subtracted.erase(logarithm);
    const Expr& top = subtracted.front();
    const Expr term = compute(Op::exp, {compute(Op::subtract, {added.front(), top})});
    return is_term_of(top, Op::max, added.front()) && is_term_of(sum, Op::add, term)
               ? compute(Op::divide, {term, sum})
               : nullptr;
  }

 private:
  static constexpr int kDeepest = 5;

  static bool is_logarithm(const Expr& node) { return is_apply(node, Op::log); }

  /// The statement that gives `read` its element, if one does so alone and its value is not rounded.
  [[nodiscard]] const Version* source_of(const Expr& read) const {
    const Version* const version = read->kind == Kind::read ? versions_.find(read->id) : nullptr;
    const auto is_variable = [](const Expr& subscript) { return subscript->kind == Kind::variable; };
    return version != nullptr && version->is_plain() && std::ranges::all_of(version->written, is_variable) &&
                   writer_.info_of(read->id).type == read->type &&
                   is_true(in_range(read->operands, writer_.shape_of(read->id)))
               ? version
               : nullptr;
  }

  /// Takes apart only what holds a logarithm, and says whether `node` does.
  bool gather(const Expr& node, std::vector<Expr>& same, std::vector<Expr>& opposite, int depth) const {
    std::vector<Expr> own_same;
    std::vector<Expr> own_opposite;
    bool has_logarithm = false;
    if (depth > 0 && (is_apply(node, Op::add) || is_apply(node, Op::subtract))) {
      const bool in_first = gather(node->operands[0], own_same, own_opposite, depth - 1);
      const bool in_second = node->op == Op::add
                                 ? gather(node->operands[1], own_same, own_opposite, depth - 1)
                                 : gather(node->operands[1], own_opposite, own_same, depth - 1);
      has_logarithm = in_first || in_second;
    } else if (const Version* const source = source_of(node);
               depth > 0 && source != nullptr && !source->statement.reduction) {
      has_logarithm = gather(substitute(source->statement.value, source->written, node->operands), own_same,
                             own_opposite, depth - 1);
    }
    if (!has_logarithm) {
      same.push_back(node);
      return is_logarithm(node);
    }
    std::ranges::copy(own_same, std::back_inserter(same));
    std::ranges::copy(own_opposite, std::back_inserter(opposite));
    return true;
  }

  [[nodiscard]] bool is_term_of(const Expr& total, Op op, const Expr& term) const {
    const Version* const source = source_of(total);
    if (source == nullptr || source->statement.reduction != op) return false;
    std::vector<Expr> summed = source->statement.indices;
    std::erase_if(summed, [&](const Expr& index) { return std::ranges::count(source->written, index) > 0; });
    if (summed.size() != 1) return false;
    std::vector<Expr> variables = source->written;
    variables.push_back(summed.front());
    return std::ranges::any_of(dsl::collect({term}, Kind::variable), [&](const Expr& column) {
      std::vector<Expr> values = total->operands;
      values.push_back(column);
      return range_of(column) == range_of(summed.front()) &&
             substitute(source->statement.value, variables, values) == term;
    });
  }

  const Writer& writer_;
  const Versions& versions_;
};

}  // namespace

Expr without_log_sums(const Writer& writer, const Versions& versions, const Expr& value) {
  return replace(value, LogSums(writer, versions));
}

}  // namespace tc::polyhedral
