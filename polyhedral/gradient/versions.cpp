#include "polyhedral/gradient/versions.h"

#include <algorithm>
#include <optional>
#include <span>
#include <unordered_map>
#include <utility>

#include "dsl/algebra/floating.h"
#include "dsl/algebra/rewrite.h"
#include "dsl/algebra/simplify.h"
#include "dsl/algebra/uniform.h"
#include "dsl/loops.h"
#include "dsl/rewriter.h"
#include "dsl/statement.h"
#include "polyhedral/gradient/log_sums.h"

namespace tc::polyhedral {
namespace {

bool has_checks(const Expr& expr) {
  bool is_found = false;
  dsl::visit({expr}, [&](const Expr& node) { is_found |= node->is_checked || is_apply(node, Op::checked); });
  return is_found;
}

Expr unchecked(const Expr& expr) {
  return dsl::Rewriter([](const Expr& node) {
    if (is_apply(node, Op::checked)) return dsl::make_boolean(true);
    return node->is_checked ? dsl::make_read(node->id, node->type, node->operands) : node;
  })(expr);
}

/// The forward statements report bad subscripts. Normal form may reorder the conditions that guard them.
dsl::Statement normal_form_of(dsl::Statement statement) {
  for (Expr* part : {&statement.condition, &statement.target, &statement.value}) {
    *part = unchecked(*part);
    if (count_of(statement.indices) != 0) *part = simplify(*part);
  }
  return statement;
}

}  // namespace

Expr redirected(const Expr& read, TensorId tensor) {
  return dsl::make_read(tensor, read->type, read->operands, read->is_checked);
}

std::set<TensorId> Version::sources() const {
  std::set<TensorId> tensors;
  for (const Expr& read : dsl::collect({statement.target, statement.value}, Kind::read))
    tensors.insert(read->id);
  if (old) tensors.insert(*old);
  tensors.insert(looped.begin(), looped.end());
  tensors.erase(tensor);
  return tensors;
}

Versions::Versions(Writer& writer, const std::vector<dsl::Statement>& statements, bool is_strict)
    : is_strict_(is_strict) {
  add_all(writer, statements);
}

void Versions::add_all(Writer& writer, std::span<const dsl::Statement> statements) {
  while (!statements.empty()) {
    const bool is_looped = !statements.front().loops.empty();
    const size_t count = is_looped ? dsl::loop_length(statements) : 1;
    is_looped ? add_loop(writer, statements.first(count)) : add(writer, statements.front());
    statements = statements.subspan(count);
  }
}

TensorId Versions::last_of(TensorId tensor) const {
  return latest_.contains(tensor) ? latest_.at(tensor) : tensor;
}

const Version* Versions::find(TensorId tensor) const {
  return positions_.contains(tensor) ? &versions_[positions_.at(tensor)] : nullptr;
}

const Version* Versions::product_behind(const Version& version) const {
  if (!version.is_plain() || version.statement.reduction || !version.looped.empty()) return nullptr;
  for (const TensorId source : version.sources()) {
    const Version* const product = find(source);
    if (product != nullptr && product->is_contraction && product->is_plain() &&
        count_of(product->written) == count_of(version.written))
      return product;
  }
  return nullptr;
}

const std::set<size_t>& Versions::readers_of(TensorId tensor) const {
  static const std::set<size_t> kNone;
  return readers_.contains(tensor) ? readers_.at(tensor) : kNone;
}

dsl::NodeTest Versions::masked() const {
  return [this](const Expr& read) { return masked_.contains(read->id); };
}

// A tensor's own id stands for the zeros that it starts as.
void Versions::add(Writer& writer, dsl::Statement statement) {
  const TensorId target = statement.target->id;
  const dsl::TensorInfo info = writer.info_of(target);
  writer.place = statement.place;
  Version version;
  if (dsl::continues(statement) || !dsl::spans_its_target(statement, info.shape))
    version.old = last_of(target);
  version.tensor = version.old && latest_.contains(target)
                       ? writer.define(info.name, info.shape, writer.read(*version.old))
                       : writer.add_tensor(info.name, info.type, info.shape);

  std::unordered_map<Expr, Expr> renamed;
  dsl::visit({statement.target, statement.value}, [&](const Expr& node) {
    std::vector<Expr> operands;
    for (const Expr& operand : node->operands) operands.push_back(renamed.at(operand));
    Expr result = dsl::with_operands(node, std::move(operands));
    if (node->kind == Kind::read) {
      const bool is_own = !statement.times.empty() && dsl::is_recurrent(statement, node);
      result = redirected(result, is_own ? version.tensor : last_of(node->id));
    }
    renamed.emplace(node, result);
  });
  statement.target = redirected(renamed.at(statement.target), version.tensor);
  statement.value = renamed.at(statement.value);
  version.written = statement.target->operands;
  version.statement = normal_form_of(statement);
  if (!is_strict_ && count_of(statement.indices) != 0 && !has_checks(statement.value)) {
    const Expr plain = without_log_sums(writer, *this, version.statement.value);
    if (plain != version.statement.value) statement.value = dsl::Rewriter(written_out)(plain);
    version.statement.value = plain;
  }
  version.is_ragged =
      ragged_mask(statement) && is_apply(version.statement.value, Op::select) &&
      version.statement.value->operands[2] == identity(*statement.reduction, statement.value->type);
  writer.statements.push_back(std::move(statement));

  classify(writer, version);
  latest_[target] = version.tensor;
  append(std::move(version));
}

void Versions::append(Version version) {
  for (const TensorId source : version.sources()) readers_[source].insert(versions_.size());
  positions_[version.tensor] = versions_.size();
  versions_.push_back(std::move(version));
}

void Versions::classify(const Writer& writer, Version& version) {
  const dsl::Statement& statement = version.statement;
  if (dsl::may_be_infinite(statement.value, masked()) || (version.old && masked_.contains(*version.old)))
    masked_.insert(version.tensor);
  if (!statement.reduction && version.is_plain()) {
    if (const std::optional<Type> type = narrow_type_of(writer, statement.value))
      rounded_[version.tensor] = *type;
  }
  if (statement.reduction != Op::add) return;
  const Factors factors = factors_of(Padded(statement.value).value);
  std::vector<Expr> operands;
  bool has_scale = false;
  for (const Expr& factor : factors.numerators) {
    if (!factor->variables.empty()) operands.push_back(factor);
    has_scale = has_scale || (factor->variables.empty() && !is_uniform(factor));
  }
  for (const Expr& divisor : factors.divisors) has_scale = has_scale || !is_uniform(divisor);
  version.is_contraction = operands.size() == 2 &&
                           !std::ranges::includes(operands[0]->variables, operands[1]->variables) &&
                           !std::ranges::includes(operands[1]->variables, operands[0]->variables);
  // A wide term of 16-bit operands was cast to stay wide, unless a scale explains it.
  if (!version.is_contraction || is_strict_ || !(statement.narrow_type || has_scale)) return;
  const std::optional<Type> type = narrow_type_of(writer, operands[0]);
  if (type == narrow_type_of(writer, operands[1])) version.operand_type = type;
}

std::optional<Type> Versions::narrow_type_of(const Writer& writer, Expr value) const {
  value = Padded(value).value;
  if (value->type != Type::float32) return std::nullopt;
  if (value->kind != Kind::read) return rounding_of(value);
  if (rounded_.contains(value->id)) return rounded_.at(value->id);
  const Type type = writer.info_of(value->id).type;
  return dsl::size_in_bytes(type) == 2 ? std::optional(type) : std::nullopt;
}

}  // namespace tc::polyhedral
