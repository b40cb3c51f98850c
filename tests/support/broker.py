"""A real Mosquitto under the settings in deploy/mosquitto, with only its paths and port moved."""

import getpass
import socket
import subprocess
import time
import tomllib
from pathlib import Path

from tests.support.programs import free_port, output_of, program

SETTINGS = Path(__file__).parents[2] / "deploy" / "mosquitto"


class Broker:
    def __init__(self, directory):
        """`directory` stands for /var/lib/mosquitto. Keep its path short: it holds a socket."""
        self.directory = directory
        self.port = free_port()
        self.certificate = directory / "broker.pem"
        self.login = directory / "collector-login.toml"
        self._command = [program("mosquitto"), "-c", directory / "mosquitto.conf"]
        program("mosquitto_sub")
        for name in ("mosquitto.conf", "add-site.sh"):
            text = (SETTINGS / name).read_text()
            text = text.replace("/var/lib/mosquitto", str(directory))
            text = text.replace("/etc/mosquitto", str(SETTINGS))
            # Started by root, Mosquitto would switch to a user that can't read the folder.
            listener = f"user {getpass.getuser()}\nlistener {self.port} 127.0.0.1"
            (directory / name).write_text(text.replace("listener 8883", listener))
        if not self.certificate.exists():
            program("openssl")
            output_of("sh", SETTINGS / "prepare.sh", "localhost", cwd=directory)

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *error):
        self.stop()

    def start(self):
        self.process = subprocess.Popen(self._command)
        while self.process.poll() is None:
            with socket.socket(socket.AF_UNIX) as probe:
                if probe.connect_ex(str(self.directory / "local.sock")) == 0:
                    return
            time.sleep(0.02)
        raise RuntimeError("the broker did not start")

    def stop(self):
        self.process.terminate()
        self.process.wait()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def address(self):
        """As keywords for `publish_reports` and `listen`."""
        return {"host": "localhost", "port": self.port, "ca_file": self.certificate}

    def add_site(self, site):
        """Returns the site's password."""
        return output_of("sh", self.directory / "add-site.sh", site).strip()

    def collector_login(self):
        return tomllib.loads(self.login.read_text())
