#include "polyhedral/sets/tile_domain.h"

#include "dsl/algebra/linear.h"
#include "dsl/algebra/rewrite.h"
#include "dsl/algebra/simplify.h"
#include "polyhedral/sets/index_space.h"
#include "polyhedral/sets/watchdog.h"

namespace tc::polyhedral {
namespace {

/// The tiles, as points of the parameters, the tile of rows and the tile of columns.
class Tiles {
 public:
  Tiles(const Expr& condition, const TiledAxis& rows, const TiledAxis& columns)
      : rows_(rows), columns_(columns), parameters_(dsl::collect({condition}, Kind::variable)) {
    std::erase_if(parameters_,
                  [&](const Expr& other) { return other == rows.point || other == columns.point; });
  }

  [[nodiscard]] std::vector<Expr> with_parameters(const std::vector<Expr>& last) const {
    std::vector<Expr> all = parameters_;
    all.insert(all.end(), last.begin(), last.end());
    return all;
  }

  [[nodiscard]] IndexSpace space() const { return IndexSpace(with_parameters({rows_.tile, columns_.tile})); }

  /// Those with a point at which `condition` holds.
  [[nodiscard]] isl::set meeting(const Expr& condition) const {
    const IndexSpace points(with_parameters({rows_.point, columns_.point}));
    const isl::map to_tile = points.to_map(
        with_parameters({floor_divide(rows_.point, rows_.size), floor_divide(columns_.point, columns_.size)}),
        true);
    return points.box().intersect(points.to_set(condition)).apply(to_tile).coalesce();
  }

  [[nodiscard]] Expr to_condition(const isl::set& tiles, const isl::set& known) const {
    return simplify(
        space().to_condition(isl::manage(isl_set_compute_divs(tiles.copy())).coalesce().gist(known)));
  }

 private:
  const TiledAxis& rows_;
  const TiledAxis& columns_;
  std::vector<Expr> parameters_;
};

}  // namespace

TileRange tiles_meeting(const Expr& condition, const TiledAxis& rows, const TiledAxis& columns) {
  return ask_isl([&] {
    const Tiles tiles(condition, rows, columns);
    const IndexSpace all = tiles.space();
    const std::vector<Expr> owner = tiles.with_parameters({rows.tile});
    const isl::set live = tiles.meeting(condition);
    const isl::map to_owner = all.to_map(owner);
    const isl::map to_column = all.to_map({columns.tile});
    const isl::map steps = to_owner.intersect_domain(live).reverse().apply_range(to_column);
    const isl::pw_aff first = steps.lexmin_pw_multi_aff().at(0).coalesce();
    const isl::pw_aff last = steps.lexmax_pw_multi_aff().at(0).coalesce();
    const isl::pw_aff column = all.to_function(columns.tile);
    const isl::pw_multi_aff of_owner = to_owner.as_pw_multi_aff();
    const isl::set between =
        column.ge_set(first.pullback(of_owner)).intersect(column.le_set(last.pullback(of_owner)));
    const IndexSpace owners(owner);
    return TileRange{simplify(owners.to_expr(first)), simplify(owners.to_expr(last)),
                     between.is_subset(live) ? dsl::make_boolean(true) : tiles.to_condition(live, all.box())};
  });
}

Expr holds_in_whole_tile(const Expr& condition, const TiledAxis& rows, const TiledAxis& columns) {
  return ask_isl([&] {
    const Tiles tiles(condition, rows, columns);
    const isl::set cut = tiles.meeting(make_apply(Op::logical_not, {condition}));
    return compute(Op::logical_not, {tiles.to_condition(cut, tiles.space().box())});
  });
}

}  // namespace tc::polyhedral
