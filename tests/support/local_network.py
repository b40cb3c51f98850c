"""A real `ipa-helper local` for tests."""

import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import psutil

from helper.service.local import helper_process, wait_until_ready
from protos.network import Network

SITES = ("shop.example", "news.example")


class LocalNetwork:
    def __init__(self, directory, sites=SITES, budget=10**12):
        self.directory = Path(directory)
        self.network_path = self.directory / "network.toml"
        self.config_path = self.directory / "collector.toml"
        self.command = [sys.executable, "-m", "helper", "local", "--dir", str(directory)]
        self.command += [f"--site={site}" for site in sites]
        self.command += [] if budget is None else [f"--budget={budget}"]

    def __enter__(self):
        with ExitStack() as stack:
            self.process = stack.enter_context(
                subprocess.Popen(self.command, stdout=subprocess.PIPE, text=True)
            )
            stack.callback(self.process.terminate)
            line = self.process.stdout.readline()
            if not line.startswith("ready"):
                raise RuntimeError(f"the network did not start: {line!r}")
            self.network = Network.load(self.network_path)
            children = psutil.Process(self.process.pid).children()
            self.helpers = sorted(children, key=psutil.Process.cmdline)  # by position
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *error):
        self._stack.close()

    def helper_directory(self, position):
        return self.directory / f"helper-{position}"

    def kill_helper(self, position):
        self.helpers[position].kill()
        self.helpers[position].wait(10)

    def restart_helper(self, position):
        """Start a helper that was killed, beside the two that kept running."""
        directory = self.helper_directory(position)
        process = self._stack.enter_context(helper_process(directory))
        wait_until_ready(process, directory)
        self.helpers[position] = psutil.Process(process.pid)


def helper_command(*arguments, fails=False):
    """Run `ipa-helper`, and return what it printed: its refusal, if it is meant to fail."""
    command = [sys.executable, "-m", "helper", *map(str, arguments)]
    finished = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert bool(finished.returncode) == fails, finished.stderr
    assert "Traceback" not in finished.stderr
    return finished.stderr if fails else finished.stdout
