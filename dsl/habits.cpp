#include "dsl/habits.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <string>
#include <string_view>

namespace tc::dsl {
namespace {

struct Habit {
  std::string_view names;  ///< Each between spaces.
  std::string_view help;
};

constexpr auto kHabits = std::to_array<Habit>({
    {" inf Inf infinity Infinity ", "write `INFINITY`"},
    {" nan NaN ", "write `NAN`"},
    {" M_PI PI ", "write `pi`"},
    {" true True ", "write `bool(1)`"},
    {" false False ", "write `bool(0)`"},
    {" not logical_not ", "the operator for \"not\" is `!`"},
    {" long ", "the type is called `int64`"},
    {" short ", "the type is called `int16`"},
    {" uint unsigned ", "the type is called `uint32`"},
    {" bf16 ", "the type is called `bfloat16`"},
    {" fp16 f16 ", "the type is called `half`"},
    {" fp32 f32 ", "the type is called `float`"},
    {" fp8 float8 ", "the types are called `float8_e4m3` and `float8_e5m2`"},
    {" cfloat cdouble ", "the types are called `complex64` and `complex128`"},
    {" Tensor ", "a tensor is declared by its type and sizes, as in `float(N,M) X`"},
    {" clamp ", "write `clip(x, low, high)`"},
    {" grad ", "a derivative is a definition, and takes arguments of its own: `dX = grad(f)(X, dO)`"},
    {" isfinite ", "write `!isnan(x) && !isinf(x)`"},
    {" max ",
     "it compares two values: for more, nest it, as in `max(a, max(b, c))`; to reduce over an index, use "
     "`max=!`"},
    {" maximum ",
     "it compares two values: for more, nest it, as in `maximum(a, maximum(b, c))`; to reduce over an index, "
     "use `maximum=!`"},
    {" minimum ",
     "it compares two values: for more, nest it, as in `minimum(a, minimum(b, c))`; to reduce over an index, "
     "use `minimum=!`"},
    {" min ",
     "it compares two values: for more, nest it, as in `min(a, min(b, c))`; to reduce over an index, use "
     "`min=!`"},
    {" argmax argmin ", "it is a reduction: `I(b) argmax=! X(b,i)`"},
    {" sort topk ",
     "it takes a whole tensor, in a statement of its own: `V, I = sort(X)` or `V, I = topk(X, k)`"},
    {" mean ", "sum with `+=!`, and divide by the size"},
    {" prod ", "a statement with `*=!` multiplies over the indices that its target lacks"},
    {" sum matmul einsum dot ", "a statement with `+=!` sums over the indices that its target lacks"},
    {" len ", "the extent of a dimension is written `X.0`, or by the name of its size"},
    {" rand randn ", "`random(seed, n)` gives a uniform number for each integer `n`"},
    {" pad ", "write it as in `pad(X(i-1), 0)`"},
    {" bitcast ", "write it as in `bitcast(uint32, X(i))`"},
});

}  // namespace

std::string_view help_for_name(std::string_view name, std::string_view otherwise) {
  const std::string word = fmt::format(" {} ", name);
  const auto* habit = std::ranges::find_if(
      kHabits, [&](const Habit& one) { return one.names.find(word) != std::string_view::npos; });
  return habit == kHabits.end() ? otherwise : habit->help;
}

}  // namespace tc::dsl
