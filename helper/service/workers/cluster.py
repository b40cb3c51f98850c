"""Workers on the operator's own Ray cluster, which places them, and moves and spills parcels.

The helper joins the cluster for one run at a time. When it leaves, Ray ends that run's workers and
frees its objects, as it does if the helper dies.
"""

import logging
import os
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib import import_module
from typing import Any

import ray
from ray.exceptions import GetTimeoutError, RayError

from helper.mpc.memory import keep_freed_memory
from helper.mpc.parking import Store
from helper.mpc.shards import Parcel
from helper.service.workers.addresses import host_of
from helper.service.workers.hiring import Remote, WorkerLost
from helper.service.workers.station import Station
from protos.errors import HelperUnavailable

# On a node behind NAT: the IP address at which the other helpers reach it.
ADDRESS_VARIABLE = "IPA_WORKER_ADDRESS"
_CONNECT_SECONDS = 5
_POLL_SECONDS = 0.2

log = logging.getLogger(__name__)


class _Objects:
    def put(self, parcel: Parcel) -> Any:
        return ray.put(parcel)

    def get(self, receipt: Any) -> Parcel:
        try:
            return list(ray.get(receipt))
        except RayError:
            raise HelperUnavailable("a shard was lost with a worker; try again") from None

    def drop(self, receipt: Any) -> None:
        """Ray frees an object with its last reference."""


class _Node(Station):
    def hosts(self) -> tuple[str, str]:
        keep_freed_memory()
        import_module("helper.attribution.jobs")
        own = ray.util.get_node_ip_address()
        return own, os.environ.get(ADDRESS_VARIABLE, own)

    def __ray_shutdown__(self) -> None:
        os._exit(0)  # Python would wait for ever for the lanes of a run that was cut off


class _Actor:
    def __init__(self) -> None:
        # Neither may be run again: a second try would reuse the first one's randomness.
        self._actor = ray.remote(num_cpus=1, max_restarts=0, max_task_retries=0)(_Node).remote()
        self.started = self._actor.hosts.remote()
        self._stopping, self._in_ray = False, threading.Lock()

    def call(self, *arguments: object) -> Any:
        return self._answer(lambda: self._actor.call.remote(*arguments))

    def hosts(self) -> tuple[str, str]:
        listen, public = self._answer(lambda: self.started)
        return listen, public

    def stop(self) -> None:
        """Once this returns, no thread calls Ray on its behalf."""
        self._stopping = True
        with self._in_ray, suppress(RayError):
            actor, self._actor = self._actor, None
            if actor is not None:
                ray.kill(actor)

    def _answer(self, ask: Callable[[], Any]) -> Any:
        with self._in_ray, suppress(RayError):
            reference = None
            while not self._stopping:
                reference = reference or ask()
                with suppress(GetTimeoutError):
                    return ray.get(reference, timeout=_POLL_SECONDS)
        raise WorkerLost


class Cluster:
    def __init__(self, address: str, patience: float) -> None:
        self._address, self._patience = address, patience

    @contextmanager
    def engage(self, count: int) -> Iterator[tuple[list[Remote], Store]]:
        with ExitStack() as stack:
            stack.callback(ray.shutdown)
            self._join()
            actors = [_Actor() for _ in range(count)]
            for actor in actors:
                stack.callback(actor.stop)
            started = [actor.started for actor in actors]
            if waiting := ray.wait(started, num_returns=count, timeout=self._patience)[1]:
                raise HelperUnavailable(
                    f"the cluster had no room for {len(waiting)} of {count} workers within "
                    f"{self._patience:g} seconds"
                )
            yield list(actors), _Objects()

    def _join(self) -> None:
        head = host_of(self._address), int(self._address.rpartition(":")[2])
        try:
            socket.create_connection(head, _CONNECT_SECONDS).close()  # Ray would try for minutes
            ray.init(self._address, log_to_driver=False, configure_logging=False)
        except (OSError, RayError) as error:
            log.warning("could not join the cluster at %s: %s", self._address, error)
            raise HelperUnavailable("the helper can't reach its cluster") from None
