"""Runs a job on every shard of one helper, and carries the parcels that cross between them.

Shards share *lanes*, each a pair of links to the other helpers: shard s uses lane s mod lanes. A
lane belongs to one worker, and between two crossing steps a worker runs its shards in ascending
order. So the lowest shard that has yet to finish is running at all three helpers, however many
workers each has, and no wait can be circular.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, field
from typing import Protocol

from helper.mpc.parking import Depot, Ticket
from helper.mpc.progress import Progress
from helper.mpc.session import Brief, Session
from helper.mpc.shards import Parcel
from helper.mpc.worker import Job, Turn


class Hand(Protocol):
    """A `Worker`, wherever it runs."""

    def begin(
        self, job: Job, brief: Brief, count: int, lane_of_shard: Mapping[int, int]
    ) -> None: ...

    def turn(self, index: int, inbox: list[Ticket]) -> Turn: ...


def lanes_of(worker: int, workers: int, lanes: int) -> range:
    return range(worker, lanes, workers)


@dataclass(frozen=True)
class Results:
    """Each shard's result in order, fetched one at a time, as often as needed."""

    depot: Depot
    tickets: list[Ticket]

    def __iter__(self) -> Iterator[Parcel]:
        return map(self.depot.get, self.tickets)


@dataclass
class Crew:
    session: Session
    shards: int = 1  # one runs in the helper's own session, and needs no worker
    lanes: int = 1
    workers: Sequence[Hand] = ()
    depot: Depot = field(default_factory=Depot)

    def __post_init__(self) -> None:
        self.cpu_seconds, self.bytes_sent = [0.0] * self.shards, [0] * self.shards

    def run(self, job: Job, inputs: Iterable[Parcel], progress: Progress) -> Iterable[Parcel]:
        """`inputs` has a parcel for each shard."""
        if self.shards == 1:
            (parcel,) = inputs
            return [job(self.session, parcel, progress)]
        inboxes = {shard: [self.depot.put(parcel)] for shard, parcel in enumerate(inputs)}
        brief = self.session.brief()
        for number, worker in enumerate(self.workers):
            worker.begin(job, brief, self.shards, self._lane_of_shard(number))
        turns: dict[int, Turn] = {}
        while True:
            self._step(inboxes, turns, progress)
            posted = [turns[shard].posted for shard in range(self.shards)]
            if all(turn.finished for turn in turns.values()):
                self._count(turns)
                return Results(self.depot, [result for (result,) in posted])
            inboxes = dict(enumerate(map(list, zip(*posted, strict=True))))
            for tickets in posted:
                tickets.clear()

    def _lane_of_shard(self, worker: int) -> dict[int, int]:
        own = lanes_of(worker, len(self.workers), self.lanes)
        return {s: s % self.lanes for s in range(self.shards) if s % self.lanes in own}

    def _step(
        self, inboxes: dict[int, list[Ticket]], turns: dict[int, Turn], progress: Progress
    ) -> None:
        """Give every shard a turn. The first failure is raised without waiting for the rest."""

        def drive(number: int) -> None:
            for shard in self._lane_of_shard(number):
                turns[shard] = turn = self.workers[number].turn(shard, inboxes.pop(shard))
                if turn.stage:
                    stages = [each.stage for each in list(turns.values()) if each.stage]
                    done = sum(part for name, part in stages if name == turn.stage[0])
                    progress(turn.stage[0], done / self.shards)

        threads = ThreadPoolExecutor(len(self.workers), "crew")
        drives = [threads.submit(drive, number) for number in range(len(self.workers))]
        threads.shutdown(wait=False)
        for finished in as_completed(drives):
            finished.result()

    def _count(self, turns: dict[int, Turn]) -> None:
        traffic = self.session.traffic
        for shard, turn in turns.items():
            self.cpu_seconds[shard] += turn.cpu_seconds
            self.bytes_sent[shard] += turn.traffic.bytes_sent
            traffic.bytes_sent += turn.traffic.bytes_sent
        traffic.rounds += sum(turn.traffic.rounds for turn in turns.values()) // len(self.workers)
