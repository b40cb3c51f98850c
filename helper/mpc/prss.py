"""Randomness that two helpers share and the third can't predict (pseudorandom secret sharing)."""

import secrets
from typing import NamedTuple, Self

import numpy as np
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from numpy.typing import NDArray

from helper.mpc.bit_kernels import Indexes, extend_permutation
from helper.mpc.link import Neighbour
from protos.keystream import SEED_BYTES, Keystream

_CONTRIBUTION_BYTES = 32


class Streams(NamedTuple):
    """One purpose's streams. A helper's `right` is its right neighbour's `left`."""

    left: Keystream
    right: Keystream


class Prss:
    def __init__(self, left_key: bytes, right_key: bytes) -> None:
        self._keys = left_key, right_key
        self._streams: dict[str, Streams] = {}

    @classmethod
    def agree(cls, left: Neighbour, right: Neighbour, run_id: bytes) -> Self:
        """Each key has fresh bytes from both of its holders, so neither can force a repeat."""
        for_left, for_right = (secrets.token_bytes(_CONTRIBUTION_BYTES) for _ in range(2))
        left.send("prss", for_left)
        right.send("prss", for_right)
        from_left = left.receive("prss", _CONTRIBUTION_BYTES)
        from_right = right.receive("prss", _CONTRIBUTION_BYTES)
        return cls(_derive(from_left + for_left, run_id), _derive(for_right + from_right, run_id))

    def derived(self, name: str) -> "Prss":
        return Prss(*(_derive(key, f"keys of {name}".encode()) for key in self._keys))

    def __getitem__(self, purpose: str) -> Streams:
        if purpose not in self._streams:
            seeds = (_derive(key, purpose.encode()) for key in self._keys)
            self._streams[purpose] = Streams(*map(Keystream, seeds))
        return self._streams[purpose]


def _derive(secret: bytes, context: bytes) -> bytes:
    return HKDF(hashes.SHA256(), SEED_BYTES, b"ipa-prss-1", context).derive(secret)


def draw_permutation(stream: Keystream, rows: int) -> Indexes:
    order = np.empty(rows, np.int32)
    done = 0
    while done < rows:
        draws = stream.words(min(rows - done, 1 << 16)).view(np.uint32)
        done = extend_permutation(order, done, draws)
    return order


def draw_choices(stream: Keystream, rows: int, options: int) -> NDArray[np.uint16]:
    """Uniform numbers below `options`. Draws that would cause a bias are rejected."""
    if options == 1:
        return np.zeros(rows, np.uint16)
    choices, largest_fair = np.empty(0, np.uint16), 2**16 // options * options - 1
    while len(choices) < rows:
        draws = stream.words((rows - len(choices)) // 4 + 1).view(np.uint16)
        choices = np.append(choices, draws[draws <= largest_fair] % options)
    return choices[:rows]
