"""A finished matrix that is the corner of a larger one."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from .._core import ArgumentError
from .data import DataSet, load_array
from .saved_run import record_path_of
from .tiling import Tile

_STRIPE_BYTES = 16 << 20


class Corner:
    """The values of the first items of both data sets."""

    def __init__(self, path: Path, definition: Mapping[str, object], x: DataSet, y: DataSet | None) -> None:
        """Checks that `path` holds them. `definition` is what `Network.describe` gives."""
        self._path = path
        if not (path.exists() and record_path_of(path).exists()):
            raise self.refusal(f"that takes the finished matrix and {record_path_of(path)}")
        self._values = load_array(path, "extends")
        try:
            record = json.loads(record_path_of(path).read_bytes().partition(b"\n")[0])
            self._check(record, definition, x, y)
        except ArgumentError:
            raise
        except (ValueError, LookupError, TypeError):
            raise self.refusal(f"it or {record_path_of(path)} is damaged") from None

    def _check(
        self, record: Mapping[str, Any], definition: Mapping[str, object], x: DataSet, y: DataSet | None
    ) -> None:
        unused = "source" if "parsed_source" in record else "parsed_source"
        for key, value in definition.items():
            if key != unused and record[key] != value:
                before, now = json.dumps(record[key]), json.dumps(value)
                raise self.refusal(f"its `{key}` differs: it was {before}, and is now {now}")
        if y is None and record["y"] is not None:
            raise self.refusal("it has two data sets, so give `y` too")
        self.shape: tuple[int, int] = self._values.shape[-2:]
        saved = record["x"], record["y"] or record["x"]
        for data, count, expected in zip((x, y or x), self.shape, saved, strict=True):
            if data.scan(count) != expected:
                raise self.refusal(f"`{data.name}` must begin with its {count} items, in the same type")

    def refusal(self, reason: str) -> ArgumentError:
        return ArgumentError(f"cannot extend {self._path}: {reason}")

    def holds(self, tile: Tile) -> bool:
        return bool(tile.rows.own.stop <= self.shape[0] and tile.columns.own.stop <= self.shape[1])

    def part_of(self, tile: Tile) -> tuple[Any, Any]:
        """Where in the tile its values lie, and those values. There may be none."""
        values = self._values[..., tile.rows.own, tile.columns.own]
        return (..., *map(slice, values.shape[-2:])), values

    def stripes(self) -> Iterator[tuple[slice, slice, Any]]:
        """All its values, some rows at a time."""
        height, width = self.shape
        step = max(_STRIPE_BYTES * height // self._values.nbytes, 1)
        for start in range(0, height, step):
            rows = slice(start, min(start + step, height))
            yield rows, slice(0, width), self._values[..., rows, :]
