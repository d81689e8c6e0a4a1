#include "polyhedral/gradient/symmetries.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numbers>
#include <optional>
#include <unordered_map>

#include "dsl/algebra/floating.h"
#include "dsl/algebra/rewrite.h"
#include "dsl/algebra/simplify.h"
#include "polyhedral/dataflow/flow.h"

namespace tc::polyhedral {
namespace {

/// What becomes of a value if the elements of one tensor or formula move, each by a distance of its own: it
/// is shifted by `rate * unit`, or scaled by the exponential of that. In `unit`, an element stands for its
/// distance.
struct Effect {
  enum class Form : uint8_t { none, shift, scale, unknown };
  Form form = Form::none;
  double rate = 0;
  Expr unit;
  bool has_factor = false;   ///< `unit` is more than what moves.
  std::set<Type> roundings;  ///< The narrower types that the value was cast to, which change no effect.

  [[nodiscard]] bool is_rounded_only_to(std::optional<Type> type) const {
    return std::ranges::all_of(roundings, [&](Type rounding) { return rounding == type; });
  }
  bool operator==(const Effect& other) const {
    return form == other.form && rate == other.rate && unit == other.unit && has_factor == other.has_factor;
  }
};
using Form = Effect::Form;

const Effect kUnknown{Form::unknown};

Effect times(Effect effect, double factor) {
  effect.rate *= factor;
  return effect;
}

/// Of a sum if `form` is `shift`, and of a product if it is `scale`.
Effect joined(Form form, const Effect& left, const Effect& right) {
  const auto fits = [&](const Effect& one) { return one.form == Form::none || one.form == form; };
  if (!fits(left) || !fits(right)) return kUnknown;
  if (left.form == Form::none || right.form == Form::none) return left.form == Form::none ? right : left;
  if (left.unit != right.unit) return kUnknown;
  return left.rate + right.rate == 0 ? Effect{}
                                     : Effect{form, left.rate + right.rate, left.unit, left.has_factor};
}

Effect of_product(const Expr& node, const Effect& left, const Effect& right) {
  const bool divides = node->op == Op::divide;
  const bool shifts_left = left.form == Form::shift && right.form == Form::none;
  if (!shifts_left && (divides || right.form != Form::shift || left.form != Form::none))
    return joined(Form::scale, left, times(right, divides ? -1 : 1));
  Effect effect = shifts_left ? left : right;
  const Expr& factor = node->operands[shifts_left ? 1 : 0];
  if (const std::optional<double> number = as_real(factor))
    return times(effect, divides ? 1 / *number : *number);
  effect.unit = compute(node->op, {cast(node->type, effect.unit), factor});
  effect.has_factor = true;
  return effect;
}

/// Of a choice between two operands, from `first` on. A zero takes any scale, and an infinity any shift.
Effect of_choice(const Expr& node, size_t first, const std::vector<Effect>& operands) {
  for (const size_t k : {first, first + 1}) {
    const Effect& other = operands[k == first ? first + 1 : first];
    const double number = as_real(node->operands[k]).value_or(1);
    if (other.form == Form::scale ? number == 0 : std::isinf(number)) return other;
  }
  return operands[first] == operands[first + 1] ? operands[first] : kUnknown;
}

Effect converted(const Effect& effect, Form from, Form to, double factor) {
  return effect.form == from ? Effect{to, effect.rate * factor, effect.unit, effect.has_factor} : kUnknown;
}

Effect of_operation(const Expr& node, const std::vector<Effect>& operands) {
  const Effect& first = operands.front();
  if (node->kind != Kind::apply || !dsl::is_floating(node->type)) return kUnknown;
  switch (node->op) {
    case Op::add:
    case Op::subtract:
      if (first.form == Form::scale && first == operands[1]) return first;
      return joined(Form::shift, first, times(operands[1], node->op == Op::add ? 1 : -1));
    case Op::negate:
      return times(first, first.form == Form::shift ? -1 : 1);
    case Op::multiply:
    case Op::divide:
      return of_product(node, first, operands[1]);
    case Op::select:
      return first.form == Form::none ? of_choice(node, 1, operands) : kUnknown;
    case Op::min:
    case Op::max:
    case Op::minimum:
    case Op::maximum:
      return of_choice(node, 0, operands);
    case Op::unless_gap:
      return first.form == Form::shift ? kUnknown : operands[1];
    case Op::cast:
      return first;
    case Op::exp:
    case Op::exp2:
      return converted(first, Form::shift, Form::scale, node->op == Op::exp ? 1 : std::numbers::ln2);
    case Op::log:
    case Op::log2:
      return converted(first, Form::scale, Form::shift, node->op == Op::log ? 1 : 1 / std::numbers::ln2);
    default:
      return kUnknown;
  }
}

std::set<Type> roundings_of(const Expr& node, const std::vector<Effect>& operands) {
  std::set<Type> types;
  for (const Effect& operand : operands) types.insert(operand.roundings.begin(), operand.roundings.end());
  if (is_apply(node, Op::cast) &&
      dsl::size_in_bytes(node->type) < dsl::size_in_bytes(node->operands[0]->type))
    types.insert(node->type);
  return types;
}

/// Tells the nodes that move of themselves.
using Move = dsl::NodeTest;

/// Follows a move through the versions that depend on it.
class Spread {
 public:
  Spread(const Writer& writer, const Versions& versions, const BearingOf& bearing_of, Move move,
         bool is_of_sum)
      : writer_(writer),
        versions_(versions),
        bearing_of_(bearing_of),
        move_(std::move(move)),
        is_of_sum_(is_of_sum) {}

  /// Only `readers` see the move. Gives the effects on the sums that are scaled if it `ends_at_sums`, and
  /// nothing if an effect is unknown or reaches a result in another way.
  std::optional<std::map<TensorId, Effect>> run(Form form, const std::set<size_t>& readers,
                                                bool ends_at_sums) {
    std::map<TensorId, Effect> sums;
    effects_.clear();
    for (std::set<size_t> pending = readers; !pending.empty(); pending.erase(pending.begin())) {
      const Version& version = versions_.all()[*pending.begin()];
      const Bearing bearing = bearing_of_(version.tensor);
      if (bearing == Bearing::none) continue;
      if (!version.looped.empty()) return std::nullopt;
      const Effect effect = effect_on(version, readers.contains(*pending.begin()) ? form : Form::none);
      if (effect.form == Form::none) continue;
      if (effect.form == Form::unknown) return std::nullopt;
      // Attention that divides last can then save its result in place of its last product.
      const bool is_divided_last = effect.form == Form::scale && bearing == Bearing::direct && is_of_sum_ &&
                                   versions_.product_behind(version) != nullptr;
      if (ends_at_sums && (version.statement.reduction == Op::add || is_divided_last)) {
        // The sum stands in for its terms, so it may have lost only what a product's operands lose anyway.
        const Version& product = is_divided_last ? *versions_.product_behind(version) : version;
        if (!effect.is_rounded_only_to(product.operand_type)) return std::nullopt;
        sums[version.tensor] = effect;
        continue;
      }
      if (bearing == Bearing::direct) return std::nullopt;
      effects_[version.tensor] = effect;
      const std::set<size_t>& next = versions_.readers_of(version.tensor);
      pending.insert(next.begin(), next.end());
    }
    return sums;
  }

 private:
  /// In terms of the version's `element_variables`. It sees the move itself as `form`.
  [[nodiscard]] Effect effect_on(const Version& version, Form form) const {
    if (!version.is_plain() || count_of(version.statement.indices) == 0) return kUnknown;
    Effect effect = effect_on(version.statement.value, form);
    if (!effect.unit) return effect;
    const std::optional<Op> reduction = version.statement.reduction;
    if (reduction == Op::multiply || (reduction == Op::add && effect.form == Form::shift) ||
        used_by(effect.unit, version.written).size() != effect.unit->variables.size())
      return kUnknown;
    effect.unit = substitute(effect.unit, version.written, element_variables(extents_of(version.written)));
    return effect;
  }

  [[nodiscard]] Effect effect_on(const Expr& value, Form form) const {
    std::unordered_map<Expr, Effect> known;
    dsl::visit({value}, [&](const Expr& node) {
      std::vector<Effect> operands;
      for (const Expr& operand : node->operands) operands.push_back(known.at(operand));
      Effect& effect = known[node];
      if (form != Form::none && move_(node)) {
        effect = {form, 1, node};
      } else if (std::ranges::count(operands, Form::none, &Effect::form) < std::ssize(operands)) {
        effect = std::ranges::count(operands, kUnknown) > 0 ? kUnknown : of_operation(node, operands);
        if (effect.unit) effect.roundings = roundings_of(node, operands);
      } else if (node->kind == Kind::read && effects_.contains(node->id)) {
        effect = effects_.at(node->id);
        effect.unit = substitute(effect.unit, element_variables(writer_.shape_of(node->id)), node->operands);
      }
    });
    return known.at(value);
  }

  const Writer& writer_;
  const Versions& versions_;
  const BearingOf& bearing_of_;
  Move move_;
  bool is_of_sum_;
  std::map<TensorId, Effect> effects_;  ///< In terms of each tensor's `element_variables`.
};

Move move_of(TensorId tensor) {
  return [tensor](const Expr& node) { return node->kind == Kind::read && node->id == tensor; };
}

std::optional<std::vector<Proportion>> proportions_in(Spread spread, size_t reader) {
  for (const Form form : {Form::shift, Form::scale}) {
    const auto sums = spread.run(form, {reader}, true);
    if (!sums) continue;
    std::vector<Proportion> proportions;
    for (const auto& [sum, effect] : *sums) {
      if (effect.has_factor || (form == Form::scale && effect.rate > 0)) return std::nullopt;
      proportions.push_back({sum, effect.unit, effect.rate, form == Form::shift});
    }
    return proportions;
  }
  return std::nullopt;
}

}  // namespace

bool shifts_cancel(const Writer& writer, const Versions& versions, TensorId tensor,
                   const BearingOf& bearing_of) {
  return bearing_of(tensor) != Bearing::direct && Spread(writer, versions, bearing_of, move_of(tensor), false)
                                                      .run(Form::shift, versions.readers_of(tensor), false);
}

std::optional<std::vector<Proportion>> proportions_to(const Writer& writer, const Versions& versions,
                                                      TensorId tensor, size_t reader,
                                                      const BearingOf& bearing_of) {
  const Version* const moved = versions.find(tensor);
  const bool is_sum = moved != nullptr && moved->statement.reduction == Op::add;
  return proportions_in(Spread(writer, versions, bearing_of, move_of(tensor), is_sum), reader);
}

std::optional<std::vector<Proportion>> proportions_to(const Writer& writer, const Versions& versions,
                                                      const Expr& part, size_t reader,
                                                      const BearingOf& bearing_of) {
  const Expr& value = versions.all()[reader].statement.value;
  std::unordered_map<Expr, int> uses;
  dsl::visit({value}, [&](const Expr& node) {
    int count = node == part ? 1 : 0;
    for (const Expr& operand : node->operands) count += uses.at(operand);
    uses[node] = std::min(count, 2);
  });
  if (uses.at(value) != 1) return std::nullopt;
  const Move move = [&](const Expr& node) { return node == part; };
  return proportions_in(Spread(writer, versions, bearing_of, move, false), reader);
}

}  // namespace tc::polyhedral
