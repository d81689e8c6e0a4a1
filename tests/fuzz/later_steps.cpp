#include "tests/fuzz/later_steps.h"

#include <fmt/core.h>

#include <algorithm>
#include <string>

namespace tc::fuzz {
namespace {

bool has_a_row(const Array& array) { return !array.shape.empty() && dsl::element_count(array.shape) > 0; }

/// `from` if no rounding can change the order of its values, else a new input of its shape.
Array exact(Draft& draft, const Array& from) {
  return from.values.is_exact() ? from : draft.add_input(from.shape, true);
}

}  // namespace

Array loop(Draft& draft, const Array& from) {
  if (!has_a_row(from)) return pointwise(draft, from);
  Dice& dice = draft.dice;
  Scope scope = scope_of(from.shape);
  Subscripts taken = bare(scope);
  const bool takes_rows = from.shape.front() <= 17 && dice.chance(60);
  const Index pass{"t", takes_rows ? from.shape.front() : dice.one_of({2, 1, 3, 0, 5})};
  if (takes_rows) {
    scope.erase(scope.begin());
    taken.front() = dice.chance(70) ? Subscript(pass) : strided(-1, pass, constant(pass.count - 1));
  }
  const bool is_real = from.values.is_real;
  const std::string type(is_real ? draft.arithmetic.real_type() : "int64");
  const std::string state = draft.next_name();
  const std::string next = draft.next_name();
  const std::string own = access(state, bare(scope));
  draft.write(own, "=", {type + "(1)"}, scope);
  Subscripts beside = bare(scope);
  if (!scope.empty()) beside.back() = strided(1, scope.back(), constant(dice.between(-1, 1)));
  const std::string neighbour = scope.empty() ? own : fmt::format("pad({}, 0)", access(state, beside));

  const Term term = draft.converted(draft.vary(draft.read(from, taken), scope, 1), is_real);
  draft.body += fmt::format("  for t in 0:{} {{\n", pass.count);
  draft.write(access(next, bare(scope)), "=",
              {fmt::format("{}({}) + ({} - {}) / 4", type, term.text, own, neighbour)}, scope);
  draft.write(own, "=", {access(next, bare(scope))}, scope);
  Array result{state, shape_of(scope), is_real ? draft.arithmetic.damped(term) : term};
  if (takes_rows && dice.chance(50)) {
    result = {draft.next_name(), from.shape, result.values};
    draft.write(access(result.name, taken), "=", {own}, scope);
  }
  draft.body += "  }\n";
  return result;
}

Array order(Draft& draft, const Array& from) {
  if (!has_a_row(from) || from.shape.back() > 1100) return pointwise(draft, from);
  Dice& dice = draft.dice;
  const Array source = exact(draft, from);
  Scope scope = scope_of(from.shape);
  if (dice.chance(30)) {
    Array places{draft.next_name(), {from.shape.begin(), from.shape.end() - 1}};
    draft.write(access(places.name, bare(scope_of(places.shape))), dice.one_of({"argmax=!", "argmin=!"}),
                draft.read(source, bare(scope)), scope);
    return places;
  }
  const bool sorts = dice.chance(40);
  if (!sorts) scope.back().count = std::min<int64_t>(from.shape.back(), dice.one_of({2, 1, 5, 10, 70}));
  const Array values{draft.next_name(), shape_of(scope), source.values};
  const Array places{draft.next_name(), shape_of(scope)};
  draft.body += fmt::format("  {}, {} = {};\n", values.name, places.name,
                            sorts ? fmt::format("sort({})", source.name)
                                  : fmt::format("topk({}, {})", source.name, scope.back().count));
  return dice.chance(50) ? values : places;
}

Array reduce_ragged(Draft& draft, const Array& from) {
  if (!has_a_row(from) || room(kMostPoints, from.shape) < 9) return pointwise(draft, from);
  Dice& dice = draft.dice;
  Scope free = scope_of(from.shape);
  const int64_t d = dice.below(std::ssize(free));
  const Index place = free[d];
  Subscripts subscripts = bare(free);
  free[d] = {"r",
             dice.between(1, std::min<int64_t>(9, std::max(place.count, room(kMostElements, from.shape))))};
  const auto bound = [&] {
    return fmt::format("int64({}) % {}", access(draft.add_input({free[d].count}, false).name, {free[d]}),
                       place.count + 1);
  };
  const std::string first = dice.chance(70) ? bound() : "0";
  const std::string end = bound();
  const std::string op = dice.one_of({"+", "+", "max", "min"});
  const Term value = draft.read(from, subscripts);
  Array array{draft.next_name(), shape_of(free), draft.arithmetic.reduced(op, value, place.count)};
  array.values.is_finite = array.values.is_finite && op == "+";
  draft.write(access(array.name, bare(free)), op + "=!", value, free);
  draft.body.insert(draft.body.size() - 2, fmt::format(", {} in {}:{}", place.name, first, end));
  return array;
}

Array take_extremes(Draft& draft, const Array& from) {
  Dice& dice = draft.dice;
  const Scope scope = scope_of(from.shape);
  const std::string op = dice.one_of({"maximum", "minimum"});
  const Term value = draft.read(from, bare(scope));
  if (!has_a_row(from) || dice.chance(35))
    return define(draft, scope,
                  draft.arithmetic.either(op + "({}, {})", value, draft.leaf(scope, value.is_real)));
  if (dice.chance(50)) {
    const auto [free, reduced] = split(draft, scope);
    return define_reduced(draft, free, op, value, reduced);
  }
  const Scope bins = {{"b", dice.between(1, 40)}};
  Array array = define(draft, bins, draft.number(value.is_real));
  const std::string ids = draft.read(draft.add_input(from.shape, false), bare(scope)).text;
  draft.write(fmt::format("pad({}({} % 50 - 3))", array.name, ids), op + "=", value, scope);
  array.values = draft.arithmetic.either("", array.values, value);
  return array;
}

Array mix_bits(Draft& draft, const Array& from) {
  Dice& dice = draft.dice;
  const Scope scope = scope_of(from.shape);
  const Term value = draft.read(exact(draft, from), bare(scope));
  if (value.is_real && value.is_finite && dice.chance(50)) {
    const std::string text = fmt::format("{}({}({}))", draft.arithmetic.real_type(),
                                         dice.one_of({"float8_e4m3", "float8_e5m2"}), value.text);
    return define(draft, scope, {text, true, 2 * value.bound, std::min(value.grid, 1.0)});
  }
  const std::string left = draft.converted(value, false).text;
  const std::string right = draft.read_new_input(scope, false).text;
  if (draft.has_reals && dice.chance(15))
    return define(
        draft, scope,
        {fmt::format("{}(random({}, {}))", draft.arithmetic.real_type(), right, left), true, 1, 0x1p-24});
  const std::string_view form =
      dice.one_of({"({} & {})", "({} | ~{})", "({} ^ {})", "(({} + 0) << ({} + 0))", "(({} + 0) >> ({} + 0))",
                   "popcount(({} + 0) ^ {})", "bitcast(int32, uint32({} + {}))"});
  return define(draft, scope, {fmt::format(fmt::runtime(form), left, right)});
}

Array multiply_complex(Draft& draft, const Array& from) {
  const Arithmetic& arithmetic = draft.arithmetic;
  const Scope scope = scope_of(from.shape);
  const auto finite = [&](const Term& term) {
    return term.is_finite ? arithmetic.tamed(arithmetic.as_real(term), 1024) : draft.number(true);
  };
  const Term a = finite(draft.read(from, bare(scope)));
  const Term b = finite(draft.leaf(scope, true));
  const Term c = finite(draft.leaf(scope, true));
  const Term any = arithmetic.either("", arithmetic.either("", a, b), c);
  const Term part = arithmetic.sum("", arithmetic.product(any, any), arithmetic.product(any, any));
  const auto [free, reduced] = split(draft, scope);
  const std::string text = fmt::format("complex({0}, {1}) * conj(complex({2}, {0}))", a.text, b.text, c.text);
  const Array sums = define_reduced(draft, free, "+", part.spelt(text), reduced);
  return define(draft, free,
                sums.values.spelt(fmt::format("{}({})", draft.dice.one_of({"real", "imag"}),
                                              access(sums.name, bare(free)))));
}

}  // namespace tc::fuzz
