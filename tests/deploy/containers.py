"""Plain processes in place of containers: each has a folder for its root, and loopback ports."""

import re
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import contextmanager
from pathlib import Path

from tests.deploy import files
from tests.support.programs import free_port, output_of


class Host:
    def __init__(self, directory):
        self.directory = directory
        self.ports = defaultdict(free_port)  # by the host name and port that they stand for

    def volume(self, name):
        path = self.directory / "volumes" / name
        path.mkdir(parents=True, exist_ok=True)
        return path


class Container:
    def __init__(self, host, name, launch):
        self.host, self.name, self.launch = host, name, launch
        self.root = host.directory / f"root-{len(list(host.directory.glob('root-*')))}"
        self._link("/opt/ipa/bin", Path(sys.executable).parent)
        for keyword, rest in files.instructions("set-up"):
            if keyword == "COPY" and "deploy/" in rest:
                *sources, target = (word for word in rest.split() if not word.startswith("--"))
                for source in sources:
                    self._link(target + Path(source).name, files.DEPLOY.parent / source)
        for target, volume in launch.mounts.items():
            self._link(target, host.volume(volume))
        environment = {"IPA_HELPER_METRICS_LISTEN": "127.0.0.1:9464"} | launch.environment
        self._options = {
            "cwd": self._moved(launch.directory),
            "env": {name: self._moved(value) for name, value in environment.items()}
            | {"PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin", "HOME": str(self.root)},
        }
        self._layout = set(self.root.rglob("*"))

    def written_outside_volumes(self):
        return set(self.root.rglob("*")) - self._layout

    def run(self, *arguments):
        return output_of(*map(self._moved, [*self.launch.command, *arguments]), **self._options)

    def passes(self, probe):
        command = list(map(self._moved, probe))
        return subprocess.run(command, capture_output=True, **self._options).returncode == 0

    @contextmanager
    def started(self):
        with subprocess.Popen(map(self._moved, self.launch.command), **self._options) as process:
            self.process = process
            try:
                yield self
            finally:
                process.terminate()

    def wait_until(self, probe):
        while not self.passes(probe):
            assert self.process.poll() is None, f"{self.name} has stopped"
            time.sleep(0.5)

    def _link(self, path, target):
        link = self.root / path.removeprefix("/")
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(target)

    def _moved(self, text):
        if address := re.fullmatch(r"(helper-\w|\[::\]|[\d.]+):(\d+)", text):
            name = address[1] if address[1].startswith("helper") else self.name
            return f"127.0.0.1:{self.host.ports[name, address[2]]}"
        return f"{self.root}{text}" if text.startswith(("/opt", "/var", "/srv")) else text
