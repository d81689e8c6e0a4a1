#include "kernel/tiles/cores.h"

#include "dsl/algebra/linear.h"
#include "dsl/algebra/simplify.h"

namespace tc::kernel {
namespace {

constexpr int64_t kFragmentWords = 4;

/// One descriptor for each instruction's terms.
std::vector<Expr> descriptors_of(Emitter& emitter, const PlacedTile& tile, int64_t depth) {
  const SharedTile& shape = tile.shape;
  const int64_t width = shape.panel_width();
  const Expr first =
      emitter.call(Type::uint64, Primitive::describe_tile,
                   {emitter.address(tile.array, tile.start), integer(shape.panel_size() * kNarrowBytes),
                    integer(width * kNarrowBytes)});
  std::vector<Expr> descriptors;
  for (int64_t k = 0; k < depth; k += kProductDepth) {
    const int64_t offset = shape.is_transposed ? k * width : k / width * shape.panel_size() + k % width;
    descriptors.push_back(compute(Op::add, {first, cast(Type::uint64, integer(offset / kTileVector))}));
  }
  return descriptors;
}

Words fragment_of(const Words& words, int64_t strip, int64_t term, int64_t depth) {
  const auto first = words.begin() + (strip * depth + term) / kProductDepth * kFragmentWords;
  return {first, first + kFragmentWords};
}

ArrayId make_words(Emitter& emitter, int64_t count) {
  return emitter.make_local_array(Words(count, identity(Op::add, Type::uint32)));
}

/// Loads a square of 16 x 16 elements, of which this lane names the 8 x 8 from `own` and `term` on.
void load_fragment(Emitter& emitter, const ir::Address& words, const PlacedTile& tile, const Expr& own,
                   const Expr& term) {
  const bool is_transposed = tile.shape.is_transposed;
  const Expr offset = tile.shape.offset_of(
      is_transposed ? own : term, plus(is_transposed ? term : own, floor_modulo(emitter.thread(), 8)));
  emitter.call(Primitive::load_matrices, {words, emitter.address(tile.array, plus(tile.start, offset))},
               {int64_t{is_transposed}});
}

/// 0 or 8, by the bit of a lane's number that has the value `bit`.
Expr eight_by(const Expr& thread, int64_t bit) {
  return times(floor_modulo(floor_divide(thread, bit), 2), 8);
}

void load_left_fragment(Emitter& emitter, const ir::Address& words, const PlacedTile& tile, int64_t strip,
                        int64_t term) {
  const Expr& thread = emitter.thread();
  const Expr warp_row = times(floor_modulo(floor_divide(thread, kWarp), 4), 16);
  load_fragment(emitter, words, tile, plus(plus(warp_row, eight_by(thread, 8)), strip * kStripRows),
                plus(eight_by(thread, 16), term));
}

}  // namespace

ArrayId load_words(Emitter& emitter, const PlacedTile& tile, int64_t strips) {
  const int64_t squares = tile.shape.depth / kProductDepth;
  const ArrayId words = make_words(emitter, strips * squares * kFragmentWords);
  for (int64_t k = 0; k < strips * squares; ++k)
    load_left_fragment(emitter, emitter.address(words, integer(k * kFragmentWords)), tile, k / squares,
                       k % squares * kProductDepth);
  return words;
}

/// A fragment is a square of 16 x 16, of which each lane names one row of eight.
void store_words(Emitter& emitter, const Words& words, const std::vector<Expr>& has_rows,
                 const PlacedTile& tile) {
  const Expr& thread = emitter.thread();
  const Expr row = dot({floor_modulo(floor_divide(thread, kWarp), 4), floor_modulo(thread, 16)}, {16, 1});
  const Expr half = times(floor_modulo(floor_divide(thread, 16), 2), 8);
  for (int64_t strip = 0; strip < std::ssize(has_rows) / 2; ++strip) {
    for (int64_t column = 0; column < tile.shape.own; column += kProductDepth) {
      const Expr offset = tile.shape.offset_of(plus(half, column), plus(row, strip * kStripRows));
      std::vector<Emitter::Argument> arguments{emitter.address(tile.array, plus(tile.start, offset))};
      const Words fragment = fragment_of(words, strip, column, tile.shape.own);
      for (int64_t k = 0; k < kFragmentWords; ++k)
        arguments.emplace_back(masked(Op::add, fragment[k], has_rows[2 * strip + k % 2]));
      emitter.call(Primitive::store_matrices, arguments);
    }
  }
}

void Cores::begin(const std::vector<RegisterTile>& totals) const {
  if (engine_ == Engine::warps) return;
  settle(totals);
  emitter_.call(Primitive::begin_products);
}

void Cores::multiply(const RegisterTile& totals, Type element, const LeftTile& left, const PlacedTile& right,
                     const Expr& adds) const {
  if (engine_ == Engine::groups) return multiply_by_groups(totals, element, left, right, adds);
  emitter_.when(compute(Op::logical_not, {adds}), [&] { totals.clear(); });
  multiply_by_warps(totals, element, left, right);
}

void Cores::commit() const {
  if (engine_ == Engine::groups) emitter_.call(Primitive::commit_products);
}

void Cores::await(int64_t running, const std::vector<RegisterTile>& totals) const {
  if (engine_ == Engine::warps) return;
  emitter_.call(Primitive::await_products, {}, {running});
  settle(totals);
}

void Cores::settle(const std::vector<RegisterTile>& totals) const {
  if (engine_ == Engine::warps) return;
  for (const RegisterTile& tile : totals)
    emitter_.call(Primitive::settle, {tile.address(0, 0)}, {tile.strips() * tile.columns() / 2});
}

void Cores::multiply_by_groups(const RegisterTile& totals, Type element, const LeftTile& left,
                               const PlacedTile& right, const Expr& adds) const {
  const int64_t depth = right.shape.depth;
  const auto* const tile = std::get_if<PlacedTile>(&left);
  const std::vector<Expr> rights = descriptors_of(emitter_, right, depth);
  for (int64_t strip = 0; strip < totals.strips(); ++strip) {
    const std::vector<Expr> lefts =
        tile != nullptr ? descriptors_of(emitter_, tile->from(integer(strip * kStripRows), integer(0)), depth)
                        : std::vector<Expr>{};
    for (int64_t k = 0; k < std::ssize(rights); ++k) {
      std::vector<Emitter::Argument> arguments{totals.address(strip, 0),
                                               k == 0 ? adds : dsl::make_boolean(true), rights[k]};
      const Words own = tile != nullptr ? Words{lefts[k]}
                                        : fragment_of(std::get<Words>(left), strip, k * kProductDepth, depth);
      arguments.insert(arguments.end(), own.begin(), own.end());
      emitter_.call(Primitive::start_product, arguments,
                    {element, totals.columns(), int64_t{tile != nullptr && tile->shape.is_transposed},
                     int64_t{right.shape.is_transposed}});
    }
  }
}

/// All strips use a fragment of the right factor while it is in registers.
void Cores::multiply_by_warps(const RegisterTile& totals, Type element, const LeftTile& left,
                              const PlacedTile& right) const {
  const Expr& thread = emitter_.thread();
  const auto* const tile = std::get_if<PlacedTile>(&left);
  for (int64_t term = 0; term < right.shape.depth; term += kProductDepth) {
    std::vector<ArrayId> lefts;
    for (int64_t strip = 0; strip < totals.strips(); ++strip) {
      lefts.push_back(tile != nullptr ? make_words(emitter_, kFragmentWords)
                                      : emitter_.make_local_array(fragment_of(std::get<Words>(left), strip,
                                                                              term, right.shape.depth)));
      if (tile != nullptr)
        load_left_fragment(emitter_, emitter_.address(lefts.back(), integer(0)), *tile, strip, term);
    }
    for (int64_t column = 0; column < totals.columns(); column += 16) {
      const ArrayId rights = make_words(emitter_, kFragmentWords);
      load_fragment(emitter_, emitter_.address(rights, integer(0)), right, plus(eight_by(thread, 16), column),
                    plus(eight_by(thread, 8), term));
      for (int64_t k = 0; k < 2 * totals.strips(); ++k) {
        emitter_.call(Primitive::multiply_fragments,
                      {totals.address(k / 2, column + k % 2 * 8), emitter_.address(lefts[k / 2], integer(0)),
                       emitter_.address(rights, integer(k % 2 * 2))},
                      {element});
      }
    }
  }
}

}  // namespace tc::kernel
