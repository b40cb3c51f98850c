"""A private folder that holds a run's parcels and parked shares, one file for each."""

import os
import secrets
import shutil
from dataclasses import dataclass
from math import prod
from pathlib import Path

import numpy as np

from helper.mpc.shards import Parcel
from protos.private_files import private_directory

SPILL_FOLDER = "shards"

Receipt = tuple[str, list[tuple[str, tuple[int, ...]]]]  # a file, and each array's type and shape


@dataclass(frozen=True)
class Spill:
    directory: Path

    def __enter__(self) -> "Spill":
        private_directory(self.directory)
        return self

    def __exit__(self, *error: object) -> None:
        self.delete()

    def put(self, parcel: Parcel) -> Receipt:
        name = secrets.token_hex(16)
        with open(self.directory / name, "xb", opener=_for_owner) as file:
            for array in parcel:
                file.write(np.ascontiguousarray(array).data)
        return name, [(array.dtype.str, array.shape) for array in parcel]

    def get(self, receipt: Receipt) -> Parcel:
        name, arrays = receipt
        with (self.directory / name).open("rb", buffering=0) as file:
            return [np.fromfile(file, dtype, prod(shape)).reshape(shape) for dtype, shape in arrays]

    def drop(self, receipt: Receipt) -> None:
        (self.directory / receipt[0]).unlink(missing_ok=True)

    def delete(self) -> None:
        shutil.rmtree(self.directory, ignore_errors=True)


def _for_owner(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
