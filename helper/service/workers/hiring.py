"""Sets up a run's workers, and connects each lane to the same lane at the other two helpers."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any, Protocol

from helper.mpc.crew import Crew, lanes_of
from helper.mpc.parking import Depot, Store, Ticket
from helper.mpc.session import Brief, Session
from helper.mpc.worker import Job, Turn
from helper.service.peer_links import Links
from helper.service.sharding import Sharding
from helper.service.state import HelperState
from helper.service.workers.addresses import address_of, host_of, lane_addresses
from helper.service.workers.spill import SPILL_FOLDER, Spill
from helper.service.workers.station import Lanes, Order
from protos.errors import HelperUnavailable, IpaError
from protos.v1.peer_pb2 import LaneAddresses

_BYTES_AN_ADDRESS = 64
# A lane that breaks says only that. The helper at its other end may be about to say why.
_SECONDS_TO_HEAR_WHY = 2


class WorkerLost(Exception):
    pass


class Remote(Protocol):
    """A `Station` in another process."""

    def call(self, *arguments: object) -> Any:
        """Raises WorkerLost if the process is gone."""

    def hosts(self) -> tuple[str, str] | None:
        """Where it listens and where peers reach it, unless that is as for its helper."""

    def stop(self) -> None:
        """From any thread."""


class Pool(Protocol):
    def engage(self, count: int) -> AbstractContextManager[tuple[list[Remote], Store]]:
        """Workers for one run, and a store that they share, which is emptied afterwards."""


class _RemoteWorker:
    def __init__(self, remote: Remote) -> None:
        self._remote = remote

    def call(self, *arguments: object) -> Any:
        if isinstance(answer := self._remote.call(*arguments), IpaError):
            raise answer
        return answer

    def begin(self, job: Job, brief: Brief, count: int, lane_of_shard: Mapping[int, int]) -> None:
        self.call("begin", job, brief, count, lane_of_shard)

    def turn(self, index: int, inbox: list[Ticket]) -> Turn:
        turn: Turn = self.call("turn", index, inbox)
        return turn


class Hiring:
    """For one run. Without a pool, this process is the only worker."""

    def __init__(self, state: HelperState, pool: Pool | None, links: Links) -> None:
        self._state, self._pool, self._links = state, pool, links
        self._engaged: list[Remote] = []

    @contextmanager
    def crew(self, session: Session, sharding: Sharding) -> Iterator[Crew]:
        self._links.lanes = sharding.lanes
        try:
            with (
                self._elsewhere(self._pool, session, sharding)
                if self._pool
                else self._here(session, sharding)
            ) as crew:
                yield crew
                session.barrier("shards done")  # until then, a lane may have frames to deliver
        except WorkerLost:
            origin = self._state.card.origin
            raise HelperUnavailable(f"helper {origin} lost a worker; try again") from None
        except HelperUnavailable:
            self._links.broken.wait(_SECONDS_TO_HEAR_WHY)
            raise

    def stop_workers(self) -> None:
        """From any thread."""
        with suppress(IndexError):
            while True:
                self._engaged.pop().stop()

    @contextmanager
    def _here(self, session: Session, sharding: Sharding) -> Iterator[Crew]:
        with Spill(self._state.directory / SPILL_FOLDER) as spill:
            depot = sharding.depot(spill if sharding.spills else None)
            lanes = Lanes(self._links, range(sharding.lanes), depot, sharding.spills)
            lanes.connect(self._swap_addresses(session, [LaneAddresses.Address()] * sharding.lanes))
            try:
                yield Crew(session, sharding.shards, sharding.lanes, [lanes.worker], depot)
            finally:
                lanes.worker.close()

    @contextmanager
    def _elsewhere(self, pool: Pool, session: Session, sharding: Sharding) -> Iterator[Crew]:
        count = min(self._state.settings.workers, sharding.lanes)
        with pool.engage(count) as (remotes, store):
            self._engaged += remotes
            depot = sharding.depot(store)
            try:
                workers = [_RemoteWorker(remote) for remote in remotes]
                own = [self._open(n, remotes, depot, sharding) for n in range(count)]
                by_lane = [own[lane % count] for lane in range(sharding.lanes)]
                addresses = self._swap_addresses(session, by_lane)
                for worker in workers:
                    worker.call("connect", addresses)
                yield Crew(session, sharding.shards, sharding.lanes, workers, depot)
                for worker in workers:
                    worker.call("close")
                self._engaged.clear()
            finally:
                self.stop_workers()  # after a failure, nothing of the run is left in any of them

    def _open(
        self, number: int, remotes: Sequence[Remote], depot: Depot, sharding: Sharding
    ) -> LaneAddresses.Address:
        settings, remote = self._state.settings, remotes[number]
        own_host = host_of(settings.listen or self._state.card.address)
        listen, public = remote.hosts() or (own_host, "")
        port = settings.worker_ports_from and settings.worker_ports_from + number
        order = Order(
            self._links.parties,
            lanes_of(number, len(remotes), sharding.lanes),
            sharding.lanes,
            depot,
            sharding.spills,
            address_of(listen, port),
            settings.limits.peer_silence_seconds,
            settings.log_format,
        )
        return LaneAddresses.Address(host=public, port=_RemoteWorker(remote).call("open", order))

    def _swap_addresses(
        self, session: Session, own: Sequence[LaneAddresses.Address]
    ) -> dict[int, Sequence[str]]:
        """For each lane, its address at the left and at the right."""
        neighbours, sides = (session.left, session.right), []
        for neighbour in neighbours:
            neighbour.send("lanes", LaneAddresses(lanes=own).SerializeToString())
        for neighbour, card in zip(neighbours, self._links.parties.peers.values(), strict=True):
            message = neighbour.receive_up_to("lanes", _BYTES_AN_ADDRESS * len(own))
            networks = self._state.settings.peer_worker_networks
            sides.append(lane_addresses(message, len(own), card, networks))
        return dict(enumerate(zip(*sides, strict=True)))
