"""Hosts some of a helper's shards, and runs one at a time, from one crossing step to the next.

Each shard has a thread only so that its code can stop in the middle of a stage and go on later.
"""

import queue
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Mapping
from contextvars import copy_context
from dataclasses import dataclass

from helper.mpc.link import Link, Traffic
from helper.mpc.parking import Depot, Ticket, park
from helper.mpc.progress import Progress
from helper.mpc.session import Brief, Session
from helper.mpc.shards import Parcel
from helper.mpc.shares import Shares

# What each shard runs. It should pop its inputs, so that they don't stay in memory.
Job = Callable[[Session, Parcel, Progress], Parcel]
Lanes = Mapping[int, tuple[Link, Link]]  # links to the left and to the right


@dataclass(frozen=True)
class Turn:
    """Where a shard has got to."""

    posted: list[Ticket]  # one for each shard, or the result alone
    finished: bool
    stage: tuple[str, float] | None
    traffic: Traffic
    cpu_seconds: float


class _Abandoned(Exception):
    pass


class _Shard:
    def __init__(self, index: int, count: int, depot: Depot, parks: bool) -> None:
        self.index, self.count = index, count
        self.inboxes: queue.SimpleQueue[list[Ticket] | None] = queue.SimpleQueue()
        self.turns: queue.SimpleQueue[Turn | Exception] = queue.SimpleQueue()
        self._depot, self._parks = depot, parks
        self._live: weakref.WeakSet[Shares] = weakref.WeakSet()
        self._posted: list[Ticket] = []
        self._stage: tuple[str, float] | None = None

    def run(self, job: Job, brief: Brief, links: tuple[Link, Link]) -> None:
        try:
            self._session = brief.session(*links, self)
            result = job(self._session, self._wait()[0], self._note_stage)
            self._posted = [self._depot.put(result)]
            self._end_turn(finished=True)
        except Exception as error:
            self.turns.put(error)
        finally:
            del self._session  # it refers back to this shard

    def post(self, parcels: Iterable[Parcel]) -> None:
        self._posted = [self._depot.put(parcel) for parcel in parcels]

    def collect(self) -> list[Parcel]:
        for shares in list(self._live):
            park(shares, self._depot)
        self._end_turn(finished=False)
        return self._wait()

    def set_aside(self, parcel: Parcel) -> Callable[[], Parcel]:
        return (self._depot if self._parks else Depot()).lend(parcel)

    def track(self, shares: Shares) -> None:
        if self._parks:
            self._live.add(shares)

    def _note_stage(self, stage: str, done: float) -> None:
        self._stage = stage, done

    def _end_turn(self, finished: bool) -> None:
        self._session.gates.rest()
        posted, self._posted = self._posted, []
        traffic, seconds = self._session.traffic, time.thread_time()
        self.turns.put(Turn(posted, finished, self._stage, traffic, seconds))

    def _wait(self) -> list[Parcel]:
        if (inbox := self.inboxes.get()) is None:
            raise _Abandoned
        return [self._depot.take(inbox.pop(0)) for _ in range(len(inbox))]


class Worker:
    """With `parks`, only the shard whose turn it is has its shares in memory."""

    def __init__(self, lanes: Lanes, depot: Depot, parks: bool) -> None:
        self._lanes, self._depot, self._parks = lanes, depot, parks
        self._shards: dict[int, _Shard] = {}

    def begin(self, job: Job, brief: Brief, count: int, lane_of_shard: Mapping[int, int]) -> None:
        for index, lane in lane_of_shard.items():
            shard = self._shards[index] = _Shard(index, count, self._depot, self._parks)
            arguments = shard.run, job, brief, self._lanes[lane]
            threading.Thread(target=copy_context().run, args=arguments, daemon=True).start()

    def turn(self, index: int, inbox: list[Ticket]) -> Turn:
        self._shards[index].inboxes.put(inbox)
        outcome = self._shards[index].turns.get()
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def close(self) -> None:
        """From any thread: end the shards that are waiting for a turn."""
        for shard in list(self._shards.values()):
            shard.inboxes.put(None)
