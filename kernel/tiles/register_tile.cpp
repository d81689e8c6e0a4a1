#include "kernel/tiles/register_tile.h"

#include "dsl/algebra/floating.h"
#include "dsl/algebra/linear.h"
#include "dsl/algebra/simplify.h"

namespace tc::kernel {

RegisterTile::RegisterTile(Emitter& emitter, int64_t strips, int64_t columns)
    : emitter_(&emitter),
      strips_(strips),
      columns_(columns),
      array_(emitter.make_local_array(std::vector(strips * columns / 2, real(Type::float32, 0)))) {}

Expr RegisterTile::row(const Expr& thread, const Expr& r) {
  return dot({floor_divide(r, 2), floor_modulo(floor_divide(thread, kWarp), 4), floor_modulo(r, 2),
              floor_divide(floor_modulo(thread, kWarp), kQuadLanes)},
             {kStripRows, 16, 8, 1});
}

Expr RegisterTile::column(const Expr& thread, const Expr& q) {
  return dot({floor_divide(q, 2), floor_modulo(thread, kQuadLanes), floor_modulo(q, 2)}, {8, 2, 1});
}

Expr RegisterTile::in_runs(const Expr& position, int64_t run) {
  if (run == kPlainRun) return position;
  return dot({floor_divide(position, kQuadLanes * run), floor_divide(floor_modulo(position, 8), 2),
              floor_modulo(floor_divide(position, 8), run / 2), floor_modulo(position, 2)},
             {kQuadLanes * run, run, 2, 1});
}

Expr RegisterTile::out_of_runs(const Expr& place, int64_t run) {
  if (run == kPlainRun) return place;
  return dot({floor_divide(place, kQuadLanes * run), floor_divide(floor_modulo(place, run), 2),
              floor_modulo(floor_divide(place, run), kQuadLanes), floor_modulo(place, 2)},
             {kQuadLanes * run, 8, 2, 1});
}

Expr RegisterTile::register_of(int64_t r, const Expr& q) const {
  return plus(dot({floor_divide(q, 2), floor_modulo(q, 2)}, {4, 1}), r / 2 * columns_ / 2 + r % 2 * 2);
}

Expr RegisterTile::at(int64_t r, const Expr& q) const { return emitter_->load(array_, register_of(r, q)); }

TileValues RegisterTile::values() const {
  TileValues all(2 * strips_);
  for (int64_t r = 0; r < 2 * strips_; ++r) {
    for (int64_t q = 0; q < columns_ / kQuadLanes; ++q) all[r].push_back(at(r, integer(q)));
  }
  return all;
}

Store RegisterTile::store_of(int64_t r, int64_t q, const Expr& value) const {
  return {array_, register_of(r, integer(q)), value};
}

void RegisterTile::set(const TileValues& values) const {
  std::vector<Store> stores;
  for (int64_t r = 0; r < std::ssize(values); ++r) {
    for (int64_t q = 0; q < std::ssize(values[r]); ++q) stores.push_back(store_of(r, q, values[r][q]));
  }
  emitter_->store(std::move(stores));
}

void RegisterTile::add(TileValues more) const {
  for (int64_t r = 0; r < std::ssize(more); ++r) {
    for (int64_t q = 0; q < std::ssize(more[r]); ++q)
      more[r][q] = compute(Op::add, {at(r, integer(q)), more[r][q]});
  }
  set(more);
}

void RegisterTile::clear() const {
  set(TileValues(2 * strips_, std::vector(columns_ / kQuadLanes, real(Type::float32, 0))));
}

/// In each 32 columns, that transposes a square of lanes and pairs, one bit of their numbers at a time.
RegisterTile RegisterTile::exchanged() const {
  const RegisterTile copy(*emitter_, strips_, columns_);
  TileValues all = values();
  for (std::vector<Expr>& row : all) {
    for (size_t first = 0; first + kQuadLanes * kPlainRun <= row.size(); first += kQuadLanes * kPlainRun) {
      for (const int64_t bit : {1, 2}) {
        const Expr is_low = in_range(floor_modulo(floor_divide(emitter_->thread(), bit), 2), 1);
        for (int64_t q = 0; q < kQuadLanes * kPlainRun; ++q) {
          if ((q / kPlainRun & bit) != 0) continue;
          Expr& low = row[first + q];
          Expr& high = row[first + q + bit * kPlainRun];
          const Expr other = emitter_->call(Type::float32, Primitive::shuffle_xor,
                                            {select(is_low, high, low), integer(bit)});
          low = select(is_low, low, other);
          high = select(is_low, other, high);
        }
      }
    }
  }
  copy.set(all);
  return copy;
}

ir::Address RegisterTile::address(int64_t strip, int64_t column) const {
  return emitter_->address(array_, register_of(2 * strip, integer(column / kQuadLanes)));
}

std::vector<Words> to_words(Emitter& emitter, const TileValues& values, Type element, int64_t limbs) {
  std::vector<Expr> pairs;
  for (size_t r = 0; r < values.size(); r += 2) {
    for (size_t q = 0; q < values[r].size(); q += 2)
      pairs.insert(pairs.end(), {values[r][q], values[r][q + 1], values[r + 1][q], values[r + 1][q + 1]});
  }
  std::vector<Words> words(limbs);
  if (limbs > 1) pairs = emitter.make_registers(pairs);
  for (size_t k = 0; k < pairs.size(); k += 2) {
    for (int64_t limb = 0; limb + 1 < limbs; ++limb)
      words[limb].push_back(emitter.call(Type::uint32, Primitive::take_limbs, {pairs[k], pairs[k + 1]}));
    words.back().push_back(
        make_apply(element == Type::half ? Op::pack_half : Op::pack_bfloat16, {pairs[k], pairs[k + 1]}));
  }
  words.back() = emitter.hold(words.back());
  return words;
}

}  // namespace tc::kernel
