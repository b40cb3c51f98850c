"""What a round of messages costs, counted in gates, so that circuits can trade one for the other.

Every choice of circuit follows from public sizes and from the one figure that the helpers agree
on here. It changes the speed of a run, and never its result.
"""

import time
from dataclasses import dataclass
from typing import Self

from helper.mpc.link import Neighbour

_GATES_IN_A_MESSAGES_OVERHEAD = 140_000
_GATES_IN_HALF_A_MILLISECOND = 250_000
_PINGS = 3
_NEARBY_MILLISECONDS = 4
_MAX_MILLISECONDS = 255


@dataclass(frozen=True)
class Costs:
    round_gates: int
    batch_words: int  # gates are proved in batches of at most this many words
    round_trip_milliseconds: int = 0  # that these were chosen for

    @classmethod
    def for_round_trip(cls, milliseconds: int) -> Self:
        waiting = milliseconds * _GATES_IN_HALF_A_MILLISECOND
        # Small batches stay in the processor's cache; large ones need fewer rounds.
        batch_words = 1 << 21 if milliseconds else 1 << 18
        return cls(_GATES_IN_A_MESSAGES_OVERHEAD + waiting, batch_words, milliseconds)

    def of(self, gates: int, rounds: int) -> int:
        return gates + rounds * self.round_gates

    @property
    def circuit_rows(self) -> int:
        """The most rows to put through a wide circuit at once, to bound its memory."""
        return 4 * self.batch_words


def measure_round_trip(left: Neighbour, right: Neighbour) -> int:
    """Milliseconds to the left neighbour and back; 0 for one that is nearby."""
    fastest = float(_MAX_MILLISECONDS)
    for _ in range(_PINGS):
        started = time.perf_counter()
        left.send("ping", b"")
        right.receive("ping", 0)
        right.send("pong", b"")
        left.receive("pong", 0)
        fastest = min(fastest, 1000 * (time.perf_counter() - started))
    return int(fastest) if fastest >= _NEARBY_MILLISECONDS else 0
