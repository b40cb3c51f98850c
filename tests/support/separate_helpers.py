"""Three real helpers, each with an environment of its own."""

import os
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import psutil

from helper.service import local_setup
from helper.service.local import LOG_FILE, wait_until_ready
from protos.epsilon import MAX_EPSILON_UNITS
from protos.network import Network
from protos.v1 import collector_pb2 as pb
from tests.support.wire_query import WireQuery, token

PEOPLE = 40


class SeparateHelpers:
    def __init__(self, directory, environments, options=((), (), ())):
        local_setup.set_up(directory, ["shop.example"], MAX_EPSILON_UNITS)
        self.directory = Path(directory)
        self.network = Network.load(directory / local_setup.NETWORK_FILE)
        self.folders = local_setup.helper_directories(directory)
        self.processes = {}
        self._environments, self._options = environments, options
        self._stack = ExitStack()

    def __enter__(self):
        with self._stack:
            self.start(0, 1, 2)
            self._stack = self._stack.pop_all()
        return self

    def __exit__(self, *error):
        self._stack.close()

    def start(self, *positions):
        for position in positions:
            folder = self.folders[position]
            with (folder / LOG_FILE).open("ab") as log:
                process = subprocess.Popen(
                    [
                        *(sys.executable, "-m", "helper", "serve", "--supervised"),
                        *(f"--dir={folder}", *self._options[position]),
                    ],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=log,
                    env=os.environ | self._environments[position],
                )
            self._stack.enter_context(process)
            self._stack.callback(process.kill)
            self.processes[position] = process
        for position in positions:
            wait_until_ready(self.processes[position], self.folders[position])

    def query(self, repeats=1, more=(), **changes):
        """With its totals. Each person sees one ad, and then buys for 3 again and again."""
        ads, orders = (
            [token(self.network, person, site) for person in range(PEOPLE)]
            for site in ("news.example", "shop.example")
        )
        reports = [(ad, False, int(person < 10)) for person, ad in enumerate(ads)]
        reports += [*more, *[(order, True, 3) for order in orders] * repeats]
        each = min(3 * repeats, 10)
        return WireQuery(self.network, reports, **changes), [(PEOPLE - 10) * each, 10 * each]

    def start_and_freeze(self, query, helpers, find_worker):
        """Start a query, and return one of its workers, stopped in the middle of it."""
        query.submit(helpers)
        helpers[0].StartQuery(query.ref)
        request = pb.GetStatusRequest(query_id=query.id, wait_milliseconds=30_000)
        while (status := helpers[0].GetStatus(request)).stage in ("", "admit"):
            assert status.state <= pb.STATE_RUNNING, status
            request.seen_revision = status.revision
        worker = find_worker()
        worker.suspend()
        assert (
            helpers[0].GetStatus(pb.GetStatusRequest(query_id=query.id)).state == pb.STATE_RUNNING
        )
        return worker

    def workers(self, position):
        children = psutil.Process(self.processes[position].pid).children()
        return [child for child in children if "helper.service.workers" in child.cmdline()]


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
