"""Runs the commands of docs/operators.md as they stand, for three operators and a collector."""

import os
import re
import shlex
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

PAGE = (Path(__file__).parents[2] / "docs" / "operators.md").read_text()
SECTIONS = {
    section.partition("\n")[0]: re.findall(r"```sh\n# (.*?)\n(.*?)```", section, re.S)
    for section in PAGE.split("\n## ")
}
OPERATORS = ("alpha", "beta", "gamma")
PARTIES = {"Each operator": OPERATORS, "One operator": OPERATORS[:1], "The collector": ["acme"]}


class Runbook(ExitStack):
    def __init__(self, directory):
        super().__init__()
        self.directory, self.fingerprint, self.helpers = directory, "", {}
        for name in (*OPERATORS, "acme", "public"):
            (directory / name).mkdir()
        self.network_path = directory / "public" / "network.toml"
        self.config_path = directory / "acme" / "acme" / "collector.toml"
        with ExitStack() as held:
            self.ports = {
                name: held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
                for name in OPERATORS
            }

    def helper_directory(self, name):
        return self.directory / name / "helper"

    def follow(self, heading):
        """Returns what the section's last command printed."""
        for who, commands in SECTIONS[heading]:
            if commands == "ipa-helper serve\n":
                self.start(*PARTIES[who])
                continue
            for party in PARTIES[who]:
                command = ["sh", "-ec", commands]
                done = subprocess.run(command, capture_output=True, **self._shell_of(party))
                assert done.returncode == 0, f"{party}: {commands}{done.stdout}{done.stderr}"
                if shown := re.search(r"^fingerprint (\w+)$", done.stdout, re.M):
                    self.fingerprint = shown[1]
        return done.stdout

    def start(self, *names):
        command = shlex.split(SECTIONS["Start the helper"][0][1])
        for name in names:
            process = subprocess.Popen(command, stdout=subprocess.PIPE, **self._shell_of(name))
            self.helpers[name] = self.enter_context(process)
            self.callback(process.kill)
        for name in names:
            assert self.helpers[name].stdout.readline().startswith("ready")

    def _shell_of(self, party):
        variables = {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "IPA_HELPER_DIR": "helper",
            "IPA_HELPER_METRICS_LISTEN": "127.0.0.1:0",  # all three are on one machine
            "NAME": party,
            "ORIGIN": f"https://ipa.{party}.example",
            "ADDRESS": f"127.0.0.1:{self.ports.get(party)}",
            "PUBLIC": str(self.network_path.parent),
            "FINGERPRINT": self.fingerprint,
        }
        return {"cwd": self.directory / party, "env": os.environ | variables, "text": True}
