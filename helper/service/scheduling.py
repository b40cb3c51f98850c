"""How a helper's processes share the machine's cores."""

import os
import sys
from contextlib import suppress


def let_running_threads_finish() -> None:
    """A thread that wakes then waits for a core, and doesn't push aside the one that woke it.
    Call before starting threads."""
    if sys.platform == "linux":
        with suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
