"""A flat array that stays on disk. It is read in pieces, since a map would count as memory."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

BYTES = np.dtype(np.uint8)
_PIECE_BYTES = 1 << 20


@dataclass(frozen=True)
class ArrayFile:
    path: Path
    dtype: np.dtype[Any] = BYTES
    header_bytes: int = 0

    @classmethod
    def create(cls, path: Path, dtype: np.dtype[Any] = BYTES) -> Self:
        os.close(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600))
        return cls(path, dtype)

    def __len__(self) -> int:
        return (self.path.stat().st_size - self.header_bytes) // self.dtype.itemsize

    def as_bytes(self) -> "ArrayFile":
        return ArrayFile(self.path, BYTES, self.header_bytes)

    def append(self, array: NDArray[Any]) -> None:
        with self.path.open("ab") as file:
            file.write(np.ascontiguousarray(array).data)

    def read(self, first: int, count: int) -> NDArray[Any]:
        """Fewer than `count` at the end."""
        offset = self.header_bytes + first * self.dtype.itemsize
        return np.fromfile(self.path, self.dtype, min(count, len(self) - first), offset=offset)

    def pieces(self) -> Iterator[NDArray[Any]]:
        count = _PIECE_BYTES // self.dtype.itemsize
        return (self.read(first, count) for first in range(0, len(self), count))
