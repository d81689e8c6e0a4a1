#include "polyhedral/orders/keys.h"

#include <limits>

#include "dsl/rewriter.h"
#include "dsl/statement.h"

namespace tc::polyhedral {
namespace {

using dsl::make_apply;
using dsl::make_cast;

Expr number(Type type, int64_t value) { return dsl::fold(make_cast(type, dsl::make_integer(value))); }
Type signed_like(Type type) { return dsl::size_in_bytes(type) == 8 ? Type::int64 : Type::int32; }
Type unsigned_like(Type type) { return dsl::size_in_bytes(type) == 8 ? Type::uint64 : Type::uint32; }

/// Turns a sign and a size into two's complement, and back.
Expr other_notation(const Expr& bits) {
  const Expr least = dsl::make_identity(Op::max, bits->type);
  return make_apply(Op::select, {make_apply(Op::less, {bits, number(bits->type, 0)}),
                                 make_apply(Op::subtract, {least, bits}), bits});
}

/// The bits in which a key differs from an integer of `type`.
Expr flipped_bits(Type type, Direction direction) {
  const int64_t sign =
      dsl::is_unsigned(type) ? 0 : std::get<int64_t>(dsl::make_identity(Op::max, signed_like(type))->value);
  return number(unsigned_like(type), direction == Direction::descending ? ~sign : sign);
}

}  // namespace

Expr key_of(const Expr& value, Direction direction) {
  const Type type = value->type;
  const Expr whole =
      dsl::is_floating(type) ? other_notation(make_apply(Op::bitcast, signed_like(type), {value})) : value;
  Expr key = make_apply(Op::bit_xor, {make_cast(unsigned_like(type), whole), flipped_bits(type, direction)});
  if (!dsl::is_floating(type)) return key;
  return make_apply(Op::select,
                    {make_apply(Op::isnan, {value}), dsl::make_identity(Op::min, key->type), key});
}

// The largest key lies beyond that of an infinity, and so gives a NaN.
Expr value_of_key(const Expr& key, Type type, Direction direction) {
  const Expr whole = make_apply(Op::bit_xor, {key, flipped_bits(type, direction)});
  if (!dsl::is_floating(type)) return make_cast(type, whole);
  const Expr value = make_apply(Op::bitcast, type, {other_notation(make_cast(Type::int32, whole))});
  const Expr is_last = make_apply(Op::equal, {key, dsl::make_identity(Op::min, key->type)});
  return make_apply(Op::select,
                    {is_last, dsl::make_constant(type, std::numeric_limits<double>::quiet_NaN()), value});
}

Expr joined_halves(const Expr& high, const Expr& low) {
  const Expr shifted = make_apply(Op::shift_left, {make_cast(Type::uint64, high), number(Type::uint64, 32)});
  return make_apply(Op::bit_or, {shifted, make_cast(Type::uint64, low)});
}

Expr high_half(const Expr& key) {
  return low_half(make_apply(Op::shift_right, {key, number(Type::uint64, 32)}));
}
Expr low_half(const Expr& key) { return make_cast(Type::uint32, key); }

}  // namespace tc::polyhedral
