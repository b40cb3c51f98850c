"""AES-128-CTR as a stream of random words: a 16-byte seed stands for any number of them."""

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from numpy.typing import NDArray

Words = NDArray[np.uint64]

SEED_BYTES = 16
_ZEROS = memoryview(bytes(1 << 16))


class Keystream:
    def __init__(self, seed: bytes) -> None:
        self._cipher = Cipher(algorithms.AES(seed), modes.CTR(bytes(16))).encryptor()

    def seed(self) -> bytes:
        return self._cipher.update(_ZEROS[:SEED_BYTES])

    def words(self, *shape: int) -> Words:
        out = np.empty(shape, np.uint64)
        self.fill(out.reshape(-1))
        return out

    def fill(self, out: Words) -> None:
        """Overwrite a contiguous, flat array."""
        view = out.data.cast("B")
        for start in range(0, len(view), len(_ZEROS)):
            piece = view[start : start + len(_ZEROS)]
            self._cipher.update_into(_ZEROS[: len(piece)], piece)
