"""`ipa-helper serve`, which suffers a fault at the step that the file `fault` in its folder names.

Run as a script. The helper's code is watched and never replaced.
"""

import os
import resource
import signal
import sys
import time
from pathlib import Path

from helper.cli import main
from helper.service.peer_links import PeerLink
from helper.service.queries import Queries

ORDER = Path(sys.argv[1]) / "fault"


def reach(step):
    order = ORDER.read_text() if ORDER.exists() else ""
    fault, _, due = order.partition(" at ")
    if step == due:
        ORDER.unlink()
        if fault == "kill":
            time.sleep(0.2)  # what was sent before this step arrives
            os.kill(os.getpid(), signal.SIGKILL)
        elif fault == "full disk":
            resource.setrlimit(resource.RLIMIT_FSIZE, (0, resource.RLIM_INFINITY))
        elif fault == "stall":
            time.sleep(4)
        elif fault == "terminate":
            os.kill(os.getpid(), signal.SIGTERM)
            time.sleep(1)


def watch(owner, method, name_step):
    original = getattr(owner, method)

    def watched(self, *arguments):
        step = name_step(*arguments)
        reach(step)
        result = original(self, *arguments)
        reach(f"after {step}")
        return result

    setattr(owner, method, watched)


watch(Queries, "submit", lambda *_: "submitting")
watch(Queries, "report_progress", lambda query_id, stage, fraction: stage)
watch(Queries, "reserve", lambda *_: "reserving")
watch(Queries, "store", lambda *_: "storing")
watch(PeerLink, "send", lambda frame: "telling one peer" if frame.step == "stored" else "sending")
watch(Queries, "release", lambda *_: "releasing")
sys.argv[1:] = ["serve", f"--dir={sys.argv[1]}", "--supervised"]
main()
