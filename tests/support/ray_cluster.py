"""One operator's Ray cluster, on loopback alone."""

import os
import secrets
import socket
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil


class RayCluster:
    def __init__(self, workers):
        self.workers = workers

    def __enter__(self):
        self._stack = ExitStack()
        # Not under pytest's folder, whose path is too long for Ray's sockets.
        home = Path(self._stack.enter_context(TemporaryDirectory(ignore_cleanup_errors=True)))
        # Without this file, Ray asks for cloud metadata, even with usage statistics off.
        (home / "ray_bootstrap_config.yaml").write_text("{}")
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        self.environment = {
            "HOME": str(home),
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system, this means loopback only
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "IPA_HELPER_CLUSTER": f"127.0.0.1:{port}",
            "IPA_HELPER_WORKERS": str(self.workers),
        }
        command = [sys.executable, "-m", "ray.scripts.scripts", "start", "--head", "--block"]
        command += ["--node-ip-address=127.0.0.1", f"--port={port}", f"--num-cpus={self.workers}"]
        command += ["--min-worker-port=0", "--max-worker-port=0", "--dashboard-agent-listen-port=0"]
        command += ["--include-dashboard=false", "--disable-usage-stats", f"--temp-dir={home}/ray"]
        command += [f"--object-store-memory={100 * 2**20}"]
        self._head = self._stack.enter_context(
            subprocess.Popen(
                command,
                env=os.environ | self.environment | {"PYTHONUNBUFFERED": "1"},
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
            )
        )
        self._stack.callback(self.kill)
        return self

    def __exit__(self, *error):
        self._stack.close()

    def wait_until_ready(self):
        printed = []
        for line in self._head.stdout:
            if "block forever" in line:
                return
            printed.append(line)
        raise RuntimeError("".join(printed))

    def processes(self):
        head = psutil.Process(self._head.pid)
        return [head, *head.children(recursive=True)]

    def actors(self):
        found = []
        for process in self.processes():
            with suppress(psutil.Error):
                found += [process] * " ".join(process.cmdline()).startswith("ray::_Node")
        return found

    def kill(self):
        with suppress(psutil.NoSuchProcess):
            for process in self.processes():
                with suppress(psutil.NoSuchProcess):
                    process.kill()
