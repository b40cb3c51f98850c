"""A distributed zero-knowledge proof that a batch of AND gates is right.

After Boneh, Boyle, Corrigan-Gibbs, Gilboa and Ishai (CRYPTO 2019), and Li et al. (USENIX
Security 2023). Each helper proves its own gates, and verifies those of both neighbours.

Of one gate, the prover's left neighbour knows (a, c, e) and its right neighbour (b, d, f), and
the gate is right when ad ^ cb ^ e ^ f = 0. For the four pairs of bits (s, t), take the signs

    U[s, t] = (-1) ** (e ^ (a ^ s)(c ^ t))        V[s, t] = (-1) ** (f ^ bd ^ sd ^ tb)

Their inner product is 2 for a right gate and -2 for a wrong one, so m gates are all right exactly
when <U, V> = 2m. Each round cuts both vectors into parts. The prover shares the matrix of the
parts' inner products between the verifiers, whose trace must be the claim. Only then does it
learn how the parts will be combined into the next, shorter claim. A false claim survives a round
with probability 2/p, for p = 2^61 - 1.

In the last round each vector gains one uniformly random part, which is left out of the trace and
added with coefficient 1. The short vectors that remain are then uniform, so the verifiers can
show them to each other and check the last claim directly.

Opens: those two vectors, their inner product, and differences that are zero.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from helper.mpc import field as gf
from helper.mpc import gate_kernels as kernels
from helper.mpc.bit_kernels import count_wrong_pairings
from helper.mpc.costs import Costs
from helper.mpc.gate_kernels import MIN_PARTS, PRIME
from helper.mpc.link import Neighbour
from helper.mpc.prss import Prss
from protos.errors import VerificationFailed
from protos.keystream import SEED_BYTES, Keystream, Words

_LANES = 64
_MAX_PARTS = 64
_MAX_OPENED_LENGTH = 4096
_PRODUCTS_PER_GATE = 4  # how many field products take as long as a gate

_U_OF_OWN_GATES = (kernels.X_LEFT, kernels.Y_LEFT, kernels.OWN_E)
_V_OF_OWN_GATES = (kernels.X_RIGHT, kernels.Y_RIGHT, kernels.MASK_RIGHT)
_U_OF_RIGHT_NEIGHBOUR = (kernels.X_RIGHT, kernels.Y_RIGHT, kernels.NEIGHBOUR_E)
_V_OF_LEFT_NEIGHBOUR = (kernels.X_LEFT, kernels.Y_LEFT, kernels.MASK_LEFT)


class Challenge(NamedTuple):
    seed: bytes
    for_u: Words
    for_v: Words

    @classmethod
    def expand(cls, seed: bytes, parts: int, blinded: bool) -> "Challenge":
        coefficients = gf.random_elements(Keystream(seed), 2, parts)
        if blinded:
            coefficients[:, -1] = 1
        return cls(seed, *coefficients)


@dataclass
class Verifier:
    """One verifier's additive shares of a neighbour's claim and of what must come to zero."""

    claim: int
    differences: list[int] = field(default_factory=list)
    challenges: list[Challenge] = field(default_factory=list)

    def advance(self, matrix: Words, seed: bytes, blinded: bool) -> None:
        trace = sum(matrix.diagonal()[: len(matrix) - blinded].tolist())
        self.differences.append((self.claim - trace) % PRIME)
        challenge = Challenge.expand(seed, len(matrix), blinded)
        self.challenges.append(challenge)
        self.claim = gf.dot(gf.fold(matrix.flatten(), challenge.for_v), challenge.for_u)

    def summary(self, last_vector: Words) -> Words:
        shares = np.array([*self.differences, self.claim], np.uint64)
        return np.concatenate([shares, last_vector % np.uint64(PRIME)])

    def check(self, prover: Neighbour, own: Words, other: Words) -> None:
        """Against the other verifier's summary."""
        shares = len(self.differences) + 1
        *differences, claim = ((own[:shares] + other[:shares]) % np.uint64(PRIME)).tolist()
        if any(differences):
            raise VerificationFailed(f"the proof of the gates of {prover.name} has a wrong trace")
        if claim != gf.dot(own[shares:], other[shares:]):
            raise VerificationFailed(f"the proof of the gates of {prover.name} has a false claim")


class BatchProof:
    """This helper's three roles, for the first `words` columns of the gate log."""

    def __init__(
        self, left: Neighbour, right: Neighbour, prss: Prss, log: Words, words: int
    ) -> None:
        self._left, self._right, self._prss = left, right, prss
        self._log, self._words = log, words
        self._of_right = Verifier(claim=2 * _LANES * words)
        self._of_left = Verifier(claim=0)
        self._seeds_used = b""

    def run(self, costs: Costs) -> None:
        self._prove(costs)
        self._right.send("proof seeds", self._seeds_used)
        u = self._last_vector(_U_OF_RIGHT_NEIGHBOUR, True, self._of_right)
        v = self._last_vector(_V_OF_LEFT_NEIGHBOUR, False, self._of_left)
        self._check_seeds()
        about_right, about_left = self._of_right.summary(u), self._of_left.summary(v)
        self._left.send("proof summary", about_right)
        self._right.send("proof summary", about_left)
        from_left = _receive_elements(self._left, "proof summary", about_right)
        from_right = _receive_elements(self._right, "proof summary", about_left)
        self._of_right.check(self._right, about_right, from_left)
        self._of_left.check(self._left, about_left, from_right)

    def _prove(self, costs: Costs) -> None:
        wrong = np.zeros((_LANES, _LANES), np.uint64)
        (a, c, e), (b, d, f) = self._logged(_U_OF_OWN_GATES), self._logged(_V_OF_OWN_GATES)
        count_wrong_pairings(a, c, e, b, d, f, wrong)
        challenge = self._round(np.uint64(PRIME + 2 * self._words) - np.uint64(4) * wrong)
        u = self._fold_lanes(_U_OF_OWN_GATES, True, challenge.for_u)
        v = self._fold_lanes(_V_OF_OWN_GATES, False, challenge.for_v)
        while len(u) > (parts := _affordable_parts(len(u), costs)) * _MAX_OPENED_LENGTH:
            challenge = self._round(gf.inner_products(u, v, parts))
            u, v = gf.fold(u, challenge.for_u), gf.fold(v, challenge.for_v)
        parts = min(parts, _balanced_parts(len(u)))
        u = _blinded(u, parts, self._prss["blind u"].left)
        v = _blinded(v, parts, self._prss["blind v"].right)
        self._round(gf.inner_products(u, v, parts + 1), blinded=True)

    def _round(self, matrix: Words, blinded: bool = False) -> Challenge:
        masks, seeds = self._prss["proof mask"], self._prss["proof challenge"]
        masked = matrix + np.uint64(PRIME) - gf.random_elements(masks.right, *matrix.shape)
        self._left.send("proof matrix", masked % np.uint64(PRIME))
        from_right = _receive_elements(self._right, "proof matrix", matrix)
        # The right neighbour is now bound to its gates and its matrix, so it may see the seed.
        seed_for_right = seeds.left.seed()
        self._right.send("proof challenge", seed_for_right)
        self._of_right.advance(from_right, seed_for_right, blinded)
        from_left = gf.random_elements(masks.left, *matrix.shape)
        self._of_left.advance(from_left, seeds.right.seed(), blinded)
        own_seed = self._left.receive("proof challenge", SEED_BYTES)
        self._seeds_used += own_seed
        return Challenge.expand(own_seed, len(matrix), blinded)

    def _check_seeds(self) -> None:
        """A prover that was handed a wrong seed would leak V through the summary, so its right
        neighbour compares the seeds before it sends one."""
        expected = b"".join(challenge.seed for challenge in self._of_left.challenges)
        if self._left.receive("proof seeds", len(expected)) != expected:
            raise VerificationFailed(f"{self._left.name} proved its gates for a wrong challenge")

    def _last_vector(self, rows: tuple[int, int, int], is_u: bool, verifier: Verifier) -> Words:
        first, *middle, last = (c.for_u if is_u else c.for_v for c in verifier.challenges)
        vector = self._fold_lanes(rows, is_u, first)
        for coefficients in middle:
            vector = gf.fold(vector, coefficients)
        blinds = self._prss["blind u"].right if is_u else self._prss["blind v"].left
        return gf.fold(_blinded(vector, len(last) - 1, blinds), last)

    def _fold_lanes(self, rows: tuple[int, int, int], is_u: bool, coefficients: Words) -> Words:
        x, y, z = self._logged(rows)
        # Whole rows for any power of two of parts, so that the longest vector is never copied.
        vector = np.empty(-(-4 * self._words // _MAX_PARTS) * _MAX_PARTS, np.uint64)
        vector[4 * self._words :] = 0
        kernels.fold_lanes(x, y, z, is_u, coefficients, vector)
        return vector

    def _logged(self, rows: tuple[int, int, int]) -> list[Words]:
        return [self._log[row, : self._words] for row in rows]


def _blinded(vector: Words, parts: int, blinds: Keystream) -> Words:
    columns = gf.in_parts(vector, parts)
    return np.hstack([columns, gf.random_elements(blinds, len(columns), 1)]).ravel()


def _receive_elements(sender: Neighbour, step: str, model: Words) -> Words:
    elements = sender.receive_like(step, model)
    if elements.max() >= PRIME:
        raise VerificationFailed(f"{sender.name} sent a number outside the field in {step!r}")
    return elements


def _affordable_parts(length: int, costs: Costs) -> int:
    """More parts save rounds, and cost `length` products each."""
    affordable = _PRODUCTS_PER_GATE * costs.round_gates // length
    return 1 << (max(MIN_PARTS, min(affordable, _MAX_PARTS)).bit_length() - 1)


def _balanced_parts(length: int) -> int:
    """Enough that what is opened is short, and no more."""
    return -(-4 * length // _MAX_OPENED_LENGTH)
