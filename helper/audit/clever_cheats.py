"""Cheats on the gates, the proof and the shuffle that random tampering would never find.

The cheater keeps its own state consistent with its lie, so that only the check aimed at that lie
can catch it. Each cheat names that check, and what honest helpers must not have sent by then.
"""

import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from unittest.mock import patch

import numpy as np

from helper.audit.finding import Finding
from helper.audit.trio import crew_of, trio_outcomes
from helper.audit.wiretap import tapped, with_bit_flipped
from helper.mpc import gate_kernels, gates, shuffle
from helper.mpc.costs import Costs
from helper.mpc.crossing import row_above
from helper.mpc.gate_kernels import PRIME
from helper.mpc.link import Frame
from helper.mpc.progress import Progress, unwatched
from helper.mpc.proof import BatchProof, Challenge, Verifier
from helper.mpc.session import Session
from helper.mpc.shards import Parcel
from helper.mpc.shares import Shares
from protos.errors import IpaError
from protos.keystream import Words

# Enough gates, at these costs, for a proof with a first, a middle and a last round.
_ROWS = 64 * 5000
_COSTS = Costs(round_gates=0, batch_words=1 << 13)

_this_helper = threading.local()


def _is_cheater() -> bool:
    return bool(_this_helper.cheats)


def _open(product: Shares) -> object:
    return product.session.open("result", product)


def _release(product: Shares) -> object:
    return product.session.release(product)


def _shuffle_and_open(product: Shares) -> object:
    return _open(shuffle.shuffle(product))


def _cross(product: Shares) -> None:
    row_above(product).session.barrier("crossed")


@dataclass(frozen=True)
class Cheat:
    name: str
    caught_as: str  # part of an honest helper's error
    never_sent: str = "result"
    then: Callable[[Shares], object] = _open
    wrong_gates: tuple[tuple[int, int], ...] = ()  # (word, lanes)
    fixed_traces: int = 0  # how many of the proof's matrices get the trace that is expected
    shifts_rows: bool = False
    tamper: dict[str, Callable[[Frame], Iterable[Frame]]] = field(default_factory=dict)

    def is_caught(self, cheater: int, shards: int = 1) -> bool:
        honest_frames: Counter[str] = Counter()

        def tap(sender: int, receiver: int, frame: Frame) -> Iterable[Frame]:
            if sender != cheater:
                # A prover that was given a wrong seed can't know it. Its right neighbour must.
                honest_frames[frame.step] += not self._is_blameless(sender, cheater, frame)
            elif frame.step in self.tamper:
                return self.tamper[frame.step](frame)
            return [frame]

        def shard(session: Session, inputs: Parcel, progress: Progress) -> Parcel:
            _this_helper.cheats = session.position == cheater
            self.then(session.random(1, _ROWS) & session.random(1, _ROWS))
            return []

        def job(session: Session) -> None:
            with crew_of(session, shards) as crew:
                crew.run(shard, [[]] * shards, unwatched)

        with (
            patch.object(
                gate_kernels, "start_gates", partial(self._gates, gate_kernels.start_gates)
            ),
            patch.object(gates, "BatchProof", partial(_FixingProof, self.fixed_traces)),
            patch.object(shuffle, "_permuted", partial(self._permuted, shuffle._permuted)),
        ):
            outcomes = trio_outcomes(job, _COSTS, tapped(tap))
        del outcomes[cheater]
        stopped = all(isinstance(outcome, IpaError) for outcome in outcomes)
        noticed = any(self.caught_as in str(outcome) for outcome in outcomes)
        # Two helpers send two checks a pass, and helper 2 first permutes in the second pass.
        at_once = honest_frames["shuffle check"] <= 4 * (1 + shards * (cheater == 2))
        return stopped and noticed and at_once and not honest_frames[self.never_sent]

    def _is_blameless(self, sender: int, cheater: int, frame: Frame) -> bool:
        return frame.step == "proof summary" and sender == (cheater + 1) % 3

    def _gates(self, honest: Callable[..., None], log: Words, start: int, z: Words) -> None:
        honest(log, start, z)
        for word, lanes in self.wrong_gates if _is_cheater() else ():
            z[word] ^= np.uint64(lanes)
            log[gate_kernels.OWN_E, start + word] ^= np.uint64(lanes)

    def _permuted(self, honest: Callable[..., Words], *arguments: Any) -> Words:
        """Flips a bit of every row. The cheater permutes twice, so in the end the errors cancel."""
        half = honest(*arguments)
        if self.shifts_rows and _is_cheater():
            half[0] = ~half[0]
        return half


class _FixingProof(BatchProof):
    """Follows the claim as the verifiers hold it, and adjusts matrices to match."""

    def __init__(self, fixes: int, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._fixes_left = fixes if _is_cheater() else 0
        self._as_verified = Verifier(claim=self._of_right.claim)

    def _round(self, matrix: Words, blinded: bool = False) -> Challenge:
        if not self._fixes_left:
            return super()._round(matrix, blinded)
        self._fixes_left -= 1
        rest_of_trace = sum(matrix.diagonal()[1 : len(matrix) - blinded].tolist())
        matrix[0, 0] = (self._as_verified.claim - rest_of_trace) % PRIME
        challenge = super()._round(matrix, blinded)
        self._as_verified.advance(matrix % np.uint64(PRIME), challenge.seed, blinded)
        return challenge


def _flip(frame: Frame) -> list[Frame]:
    return [with_bit_flipped(frame)]


def _withhold(frame: Frame) -> list[Frame]:
    return []


_ONE_GATE = ((7, 1),)
CHEATS = [
    Cheat("a wrong gate, then an opening", "wrong trace", wrong_gates=_ONE_GATE),
    Cheat("a wrong gate, then a release", "wrong trace", then=_release, wrong_gates=_ONE_GATE),
    Cheat(
        "a wrong gate, then a shuffle",
        "wrong trace",
        never_sent="shuffle barrier",
        then=_shuffle_and_open,
        wrong_gates=_ONE_GATE,
    ),
    Cheat("two errors that cancel within a word", "wrong trace", wrong_gates=((7, 0b11),)),
    Cheat("two errors that cancel within a lane", "wrong trace", wrong_gates=((7, 1), (4999, 1))),
    Cheat(
        "a first matrix with its trace fixed", "wrong trace", wrong_gates=_ONE_GATE, fixed_traces=1
    ),
    Cheat(
        "every matrix with its trace fixed", "false claim", wrong_gates=_ONE_GATE, fixed_traces=99
    ),
    Cheat("a wrong gate with the proof of the right one", "false claim", tamper={"gates": _flip}),
    Cheat(
        "a wrong challenge seed",
        "wrong challenge",
        never_sent="proof summary",
        tamper={"proof challenge": _flip},
    ),
    Cheat(
        "an error added in one shuffle pass and removed in the next",
        "altered in a shuffle",
        then=_shuffle_and_open,
        shifts_rows=True,
    ),
    Cheat(
        "waiting for a shuffle's key before sending rows",
        "stopped answering",
        never_sent="shuffle key",
        then=_shuffle_and_open,
        tamper={"shuffle tags": _withhold, "shuffle rows": _withhold},
    ),
]
ACROSS_SHARDS = Cheat(
    "a wrong gate, then a step that crosses shards",
    "wrong trace",
    never_sent="crossed",
    then=_cross,
    wrong_gates=_ONE_GATE,
)


def _unmasked_steps() -> list[str]:
    """Compute on shares that are all zero. Whatever is sent must look random all the same."""
    sent: dict[str, list[Words]] = {
        step: []
        for step in ("gates", "proof matrix", "proof summary", "shuffle tags", "shuffle rows")
    }

    def tap(sender: int, receiver: int, frame: Frame) -> list[Frame]:
        if frame.step in sent:
            sent[frame.step].append(np.frombuffer(frame.payload, np.uint64))
        return [frame]

    def job(session: Session) -> None:
        zero = session.constant(0, 1, 64)
        zero & zero
        shuffle.shuffle(zero)

    trio_outcomes(job, wrap=tapped(tap))
    # A random word is this small, or two are equal, less than once in 10^8 audits.
    return [
        step
        for step, words in ((step, np.concatenate(parts)) for step, parts in sent.items())
        if words.min() < 2**20 or len(np.unique(words)) < len(words)
    ]


def findings(quick: bool, shards: int = 1) -> Iterator[Finding]:
    for cheat in CHEATS + [ACROSS_SHARDS] * (shards > 1):
        escaped = [cheater for cheater in range(3) if not cheat.is_caught(cheater, shards)]
        detail = f"not stopped from helpers {escaped}" if escaped else "stopped from each helper"
        yield Finding(cheat.name, not escaped, detail)
    unmasked = _unmasked_steps()
    detail = f"not so in {', '.join(unmasked)}" if unmasked else "even on all-zero shares"
    yield Finding("every share that is sent is masked", not unmasked, detail)
