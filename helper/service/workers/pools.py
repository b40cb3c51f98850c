"""The workers that a helper's settings ask for."""

import os
from importlib.util import find_spec

from helper.service.state import HelperState
from helper.service.workers.hiring import Pool
from helper.service.workers.processes import Processes
from helper.service.workers.spill import SPILL_FOLDER, Spill
from protos.errors import InvalidInput


def pool_of(state: HelperState) -> Pool | None:
    """Call once, as the helper starts."""
    settings, spill = state.settings, Spill(state.directory / SPILL_FOLDER)
    spill.delete()  # what a crash left
    if not settings.cluster:
        return Processes(settings.workers, spill) if settings.workers > 1 else None
    if not find_spec("ray"):
        raise InvalidInput(
            "`cluster` needs the extra `cluster`: pip install '.[cluster]' in a clone"
        )
    # Or a call outside a run would start a cluster of Ray's own, with its default settings.
    os.environ["RAY_ENABLE_AUTO_CONNECT"] = "0"
    from helper.service.workers.cluster import Cluster

    return Cluster(settings.cluster, settings.limits.peer_silence_seconds / 2)
