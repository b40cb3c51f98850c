"""One helper's side of one run, or of one shard of it: how values come in and get out."""

from dataclasses import dataclass, field
from statistics import median_low
from typing import Self

import numpy as np
from cryptography.hazmat.primitives import hashes, hmac
from numpy.typing import NDArray

from helper.mpc.bit_kernels import Indexes
from helper.mpc.costs import Costs, measure_round_trip
from helper.mpc.gates import Gates
from helper.mpc.link import Link, Neighbour, Traffic
from helper.mpc.planes import (
    ALL_LANES,
    in_order,
    to_planes,
    to_table,
    without_unused_lanes,
    words_for,
)
from helper.mpc.prss import Prss, Streams
from helper.mpc.shards import Alone, Shards
from helper.mpc.shares import Shares
from protos.errors import VerificationFailed
from protos.keystream import Words
from protos.payload import SharePair

DIGEST_BYTES = 32


def digest(data: bytes | Words, key: bytes | None = None) -> bytes:
    state = hashes.Hash(hashes.SHA256()) if key is None else hmac.HMAC(key, hashes.SHA256())
    state.update(data if isinstance(data, bytes) else data.ravel().data.cast("B"))
    return state.finalize()


@dataclass(frozen=True)
class Brief:
    """What the shards of one job need from their helper's session."""

    kind: "type[Session]"
    position: int
    costs: Costs
    prss: Prss = field(repr=False)

    def session(self, left: Link, right: Link, shards: Shards) -> "Session":
        session = self.kind(self.position, left, right, shards)
        session.prss = self.prss.derived(f"shard {shards.index}")
        session.prss_of_all_shards = self.prss.derived("all shards")
        session.use_costs(self.costs)
        return session


class Session:
    prss: Prss
    prss_of_all_shards: Prss

    def __init__(self, position: int, left: Link, right: Link, shards: Shards) -> None:
        self.position = position
        self.shards = shards
        self.traffic = Traffic()
        self.left = Neighbour(left, self.traffic)
        self.right = Neighbour(right, self.traffic)

    @classmethod
    def start(
        cls, position: int, left: Link, right: Link, run_id: bytes, costs: Costs | None = None
    ) -> Self:
        """Agree on keys and on costs, which by default follow from the links' latency."""
        self = cls(position, left, right, Alone())
        self.prss = self.prss_of_all_shards = Prss.agree(self.left, self.right, run_id)
        costs = costs or self._measure_costs()
        self.agree("the run and its circuits", repr(costs).encode() + run_id)
        self.use_costs(costs)
        return self

    def brief(self) -> Brief:
        """With keys that no other job has."""
        keys = (stream.seed() for stream in self.prss["jobs"])
        return Brief(type(self), self.position, self.costs, Prss(*keys))

    def _measure_costs(self) -> Costs:
        own = measure_round_trip(self.left, self.right)
        from_left, from_right = self.exchange("latency", bytes([own]))
        return Costs.for_round_trip(median_low([own, *from_left, *from_right]))

    def use_costs(self, costs: Costs) -> None:
        self.costs = costs
        self.gates = Gates(self.left, self.right, self.prss, costs)

    # Public messages.

    def exchange(self, step: str, message: bytes) -> tuple[bytes, bytes]:
        """Tell both neighbours, and return their messages of the same length."""
        self.left.send(step, message)
        self.right.send(step, message)
        return self.left.receive(step, len(message)), self.right.receive(step, len(message))

    def barrier(self, step: str) -> None:
        self.exchange(step, b"")

    def agree(self, step: str, public: bytes) -> None:
        own = digest(public)
        self.expect(f"differs on {step}", self.exchange(step, own), (own, own))

    def expect(self, fault: str, got: tuple[bytes, bytes], due: tuple[bytes, bytes]) -> None:
        """Check what came from the left and from the right."""
        for neighbour, one_got, one_due in zip((self.left, self.right), got, due, strict=True):
            if one_got != one_due:
                raise VerificationFailed(f"{neighbour.name} {fault}")

    # Values coming in.

    def load(self, name: str, table: SharePair, width: int) -> Shares:
        """Shares from outside the run. Neighbours compare the share that they have in common,
        since the proof and the shuffle keep only consistent shares private."""
        shares, keys = self.gather(table, width, in_order(len(table))), self.prss["input check"]
        due = digest(shares.left, keys.left.seed()), digest(shares.right, keys.right.seed())
        self.left.send(name, due[0])
        self.right.send(name, due[1])
        got = self.left.receive(name, DIGEST_BYTES), self.right.receive(name, DIGEST_BYTES)
        self.expect(f"holds other shares of {name}", got, due)
        return shares

    def gather(self, table: SharePair, width: int, rows: Indexes) -> Shares:
        """Rows of a table that was made in this run."""
        left, right = to_planes(table.left, width, rows), to_planes(table.right, width, rows)
        return Shares(self, left, right, len(rows))

    def public(self, values: NDArray[np.integer] | NDArray[np.bool_], width: int) -> Shares:
        planes = to_planes(values.astype(np.uint64).reshape(-1, 1), width)
        return Shares(self, planes, planes, len(values))

    def constant(self, value: int, width: int, rows: int) -> Shares:
        planes = np.zeros((width, words_for(rows)), np.uint64)
        planes[[bit for bit in range(width) if value >> bit & 1]] = ALL_LANES
        return Shares(self, planes, planes, rows)

    def random(self, width: int, rows: int) -> Shares:
        """Uniform numbers that no helper knows."""
        return self._drawn(self.prss["secret"], width, rows)

    def random_in_all_shards(self, width: int, rows: int) -> Shares:
        """The same ones in every shard. Every shard must draw them."""
        return self._drawn(self.prss_of_all_shards["common secret"], width, rows)

    def _drawn(self, streams: Streams, width: int, rows: int) -> Shares:
        left, right = (stream.words(width, words_for(rows)) for stream in streams)
        return Shares(self, left, right, rows)

    # Values going out.

    def open(self, step: str, secret: Shares) -> Words:
        """The planes of a secret, for all three helpers. The missing share comes from the right
        neighbour, and its digest from the left."""
        left, right = self._cleared_to_leave(secret)
        self.left.send(step, right)
        self.right.send(step, digest(left))
        missing = self.right.receive_like(step, right)
        if self.left.receive(step, DIGEST_BYTES) != digest(missing):
            raise VerificationFailed(
                f"{self.left.name} and {self.right.name} disagree on a share in {step!r}"
            )
        return left ^ right ^ missing

    def open_flags(self, step: str, secret: Shares) -> NDArray[np.bool_]:
        octets = self.open(step, secret).view(np.uint8)
        return np.unpackbits(octets, count=secret.rows, bitorder="little").view(np.bool_)

    def open_numbers(self, step: str, secret: Shares) -> Words:
        return to_table(self.open(step, secret), secret.rows)[:, 0]

    def release(self, secret: Shares) -> SharePair:
        """Shares that may be stored, or given to the collector."""
        left, right = self._cleared_to_leave(secret)
        return SharePair(to_table(left, secret.rows), to_table(right, secret.rows))

    def _cleared_to_leave(self, secret: Shares) -> tuple[Words, Words]:
        """Nothing leaves before every gate is verified, nor with anything in its unused lanes."""
        self.gates.verify()
        return (
            without_unused_lanes(secret.left, secret.rows),
            without_unused_lanes(secret.right, secret.rows),
        )
