"""How the three helpers settle on a run's shards. Each has the most that any of them wants.

It follows from public sizes and from the operators' settings, and never changes a result.
"""

import struct
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass

from helper.mpc.crew import Crew
from helper.mpc.parking import Depot, Store
from helper.mpc.session import Session
from helper.service.settings import MAX_WORKERS, Settings
from helper.service.sizing import Size
from protos.errors import VerificationFailed

_OFFER = struct.Struct("<HH")  # shards, workers
_SMALL_PARCEL_BYTES, _STEP_BYTES = 1 << 14, 1 << 26


@dataclass(frozen=True)
class Sharding:
    shards: int
    lanes: int
    spills: bool  # at this helper

    def depot(self, store: Store | None) -> Depot:
        """Small parcels pass through the helper's own process, all of one step at once."""
        return Depot(store, small_bytes=min(_SMALL_PARCEL_BYTES, _STEP_BYTES // self.shards**2))


# Provides the workers for a run of several shards.
Hire = Callable[[Session, Sharding], AbstractContextManager[Crew]]


def agree_on_sharding(session: Session, settings: Settings, size: Size) -> Sharding:
    batch_words = session.costs.batch_words
    own = _OFFER.pack(size.shards_wanted(settings, batch_words), settings.workers)
    offers = map(_OFFER.unpack, (own, *session.exchange("shards wanted", own)))
    shards, workers = map(max, zip(*offers, strict=True))
    if shards > size.most_shards or workers > MAX_WORKERS:
        raise VerificationFailed(f"a helper asked for {shards} shards on {workers} workers")
    lanes = min(shards, workers)
    session.agree("the shards", _OFFER.pack(shards, lanes))
    of_first_worker = sum(shard % lanes % settings.workers == 0 for shard in range(shards))
    room = size.room_of_a_worker(settings, batch_words)
    return Sharding(shards, lanes, spills=size.table_bytes * of_first_worker > room * shards)
