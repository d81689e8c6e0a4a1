"""A matrix on its way to disk. docs/gram.md defines the files; every later release must still open them."""

import contextlib
import fcntl
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from .._core import ArgumentError
from .tiling import Entries, Tile, Tiling

_FORMAT = "tc-gram"
_VERSION = 2
_HEADER_BYTES = 128
_FINISHED, _UNFINISHED = b"#", b"."


def _npy_header(dtype: Any, shape: tuple[int, ...]) -> bytes:
    """NumPy's own writer does not promise a length."""
    fields = repr({"descr": dtype.str, "fortran_order": False, "shape": shape}).encode()
    start = np.lib.format.magic(1, 0)
    length = _HEADER_BYTES - len(start) - 2
    return bytes(start + length.to_bytes(2, "little") + fields.ljust(length - 1) + b"\n")


def _write_at(descriptor: int, data: bytes, offset: int) -> None:
    while data:
        written = os.pwrite(descriptor, data, offset)
        data, offset = data[written:], offset + written


def _sync_folder(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def record_path_of(path: Path) -> Path:
    return path.with_name(path.name + ".run")


class SavedRun:
    """Only the finished matrix is ever at `path`. A tile is marked only after its values are on the disk."""

    def __init__(
        self,
        path: Path,
        identity: Mapping[str, object],
        short_digest: str | None,
        tiling: Tiling,
        entries: Entries,
    ) -> None:
        """A run that is resumed keeps its own tile shape. If it knows its source only by `short_digest`, the
        source is in doubt, and only the saved values can show that it has not changed."""
        self.tiling = tiling
        self.is_source_in_doubt = False
        self._short_digest = short_digest
        self._path = path
        self._record_path = record_path_of(path)
        self._partial_path = path.with_name(path.name + ".partial")
        self._identity = {**identity, "dtype": entries.dtype.name}
        if entries.outputs > 1:
            self._identity["outputs"] = entries.outputs
        self._entries = entries
        self._marks = bytearray()

    @contextlib.contextmanager
    def opened(self) -> Iterator["SavedRun"]:
        if self._path.exists() and (self._partial_path.exists() or not self._record_path.exists()):
            raise ArgumentError(
                f"{self._path} exists and is not from this run: move it, or choose another path"
            )
        if self._partial_path.exists() and not self._record_path.exists():
            raise self.refusal(f"{self._record_path} is missing")
        with contextlib.ExitStack() as stack:
            self._record = os.open(self._record_path, os.O_RDWR | os.O_CREAT, 0o666)
            stack.callback(os.close, self._record)
            self._lock()
            self._is_published = self._path.exists()
            is_resumed = (self._is_published or self._partial_path.exists()) and self._resume()
            if not is_resumed:
                stack.callback(self._remove_if_empty)
                self._start()
            name, mode = (self._path, os.O_RDONLY) if self._is_published else (self._partial_path, os.O_RDWR)
            self._values = os.open(name, mode)
            stack.callback(os.close, self._values)
            if os.fstat(self._values).st_size != self._size():
                raise self.refusal(f"{name} has the wrong size")
            yield self

    def _lock(self) -> None:
        try:
            fcntl.flock(self._record, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise ArgumentError(f"another process is working on {self._path}") from None

    def refusal(self, reason: str) -> ArgumentError:
        values = self._path if self._path.exists() else self._partial_path
        return ArgumentError(f"cannot resume {self._path}: {reason}. Choose another path, or delete {values}")

    def _resume(self) -> bool:
        """False if the saved run has nothing to lose."""
        line, _, marks = self._record_path.read_bytes().partition(b"\n")
        try:
            record = json.loads(line)
            if record["format"] == _FORMAT and record["version"] > _VERSION:
                raise self.refusal(f"a later release wrote it, in version {record['version']} of the format")
            if _FINISHED not in marks and not self._is_published:
                return False
            self._check_identity(record)
            rows, columns = record["tile"]
            self.tiling = Tiling(self.tiling.shape, (rows, columns), self.tiling.is_symmetric)
            allowed = _FINISHED if self._is_published else _FINISHED + _UNFINISHED
            is_sound = (
                self.tiling.is_valid() and len(marks) == len(self.tiling) and set(marks) <= set(allowed)
            )
        except ArgumentError:
            raise
        except (ValueError, LookupError, TypeError, ArithmeticError):
            is_sound = False
        if not is_sound:
            raise self.refusal(f"{self._record_path} is damaged")
        self._marks, self._marks_offset = bytearray(marks), len(line) + 1
        return True

    def _check_identity(self, record: Mapping[str, object]) -> None:
        identity = dict(self._identity)
        del identity["source" if "parsed_source" in record else "parsed_source"]
        if "source" in identity and identity["source"] != record["source"] == self._short_digest:
            self.is_source_in_doubt = True
            del identity["source"]
        for key, value in identity.items():
            if record[key] != value:
                before, now = json.dumps(record[key]), json.dumps(value)
                raise self.refusal(f"its `{key}` differs: it was {before}, and is now {now}")

    def confirm_source(self) -> None:
        """Puts the whole source's digest in place of the short one, which has the same length."""
        offset = self._record_path.read_bytes().index(str(self._short_digest).encode())
        _write_at(self._record, str(self._identity["source"]).encode(), offset)
        os.fdatasync(self._record)

    def _start(self) -> None:
        version = _VERSION if "outputs" in self._identity else 1
        record = {"format": _FORMAT, "version": version, **self._identity, "tile": self.tiling.tile_shape}
        line = json.dumps(record).encode() + b"\n"
        self._marks, self._marks_offset = bytearray(_UNFINISHED * len(self.tiling)), len(line)
        self._partial_path.unlink(missing_ok=True)
        os.ftruncate(self._record, 0)
        _write_at(self._record, line + self._marks, 0)
        os.fsync(self._record)
        size = self._size()
        with self._partial_path.open("xb") as values:
            try:
                os.posix_fallocate(values.fileno(), 0, size)  # A full disk shows now, and not hours later.
            except OSError as error:
                message = f"{error.strerror}, for a matrix of {size} bytes"
                raise OSError(error.errno, message, str(self._partial_path)) from None
        _sync_folder(self._path.parent)

    def _remove_if_empty(self) -> None:
        if _FINISHED not in self._marks:
            self._partial_path.unlink(missing_ok=True)
            self._record_path.unlink()

    def _offset(self, row: int, column: int) -> int:
        """The rows of each output follow those of the one before."""
        return int(_HEADER_BYTES + (row * self.tiling.shape[1] + column) * self._entries.dtype.itemsize)

    def _size(self) -> int:
        return self._offset(self._entries.outputs * self.tiling.shape[0], 0)

    def _line_offsets(self, rows: slice, columns: slice) -> Iterator[int]:
        for output in range(self._entries.outputs):
            for row in range(rows.start, rows.stop):
                yield self._offset(output * self.tiling.shape[0] + row, columns.start)

    def is_finished(self, tile: Tile) -> bool:
        return self._marks[tile.number] == ord(_FINISHED)

    def read(self, tile: Tile) -> Any:
        dtype, shape = self._entries.dtype, self._entries.shape_for(tile.rows.size, tile.columns.size)
        offsets = self._line_offsets(tile.rows.own, tile.columns.own)
        lines = (os.pread(self._values, shape[-1] * dtype.itemsize, offset) for offset in offsets)
        return np.frombuffer(b"".join(lines), dtype).reshape(shape)

    def write(self, rows: slice, columns: slice, values: Any) -> None:
        lines = np.ascontiguousarray(values).reshape(-1, values.shape[-1])
        for line, offset in zip(lines, self._line_offsets(rows, columns), strict=True):
            _write_at(self._values, line.tobytes(), offset)

    def mark(self, tiles: Iterable[Tile]) -> None:
        """A mark that a power cut loses only has its tile computed again."""
        os.fdatasync(self._values)
        for tile in tiles:
            _write_at(self._record, _FINISHED, self._marks_offset + tile.number)
            self._marks[tile.number] = ord(_FINISHED)

    def publish(self) -> Any:
        if not self._is_published:
            if self._path.exists():
                raise ArgumentError(f"{self._path} appeared during the run: move it, and run again to finish")
            os.fdatasync(self._record)
            header = _npy_header(self._entries.dtype, self._entries.shape_for(*self.tiling.shape))
            _write_at(self._values, header, 0)
            os.fdatasync(self._values)
            self._partial_path.rename(self._path)
            _sync_folder(self._path.parent)
        return np.load(self._path, mmap_mode="r")
