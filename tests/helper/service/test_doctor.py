"""The doctor, on a sound helper and on copies of its folder with things wrong."""

import shutil
import subprocess
import sys
import time

import pytest

from helper.service import doctor
from helper.service.doctor import Doctor
from helper.service.keyring import Keyring
from tests.support.programs import free_port


@pytest.fixture
def folder(local_network, tmp_path):
    """Helper 0's keys and settings. The helper itself goes on running from its own folder."""
    original, copy = local_network.helper_directory(0), tmp_path / "helper"
    shutil.copytree(original / "keys", copy / "keys")
    shutil.copy(original / "helper.toml", copy)
    shutil.copy(local_network.network_path, tmp_path)
    return copy


def command(directory):
    words = [sys.executable, "-m", "helper", "doctor", f"--dir={directory}"]
    return subprocess.run(words, capture_output=True, text=True)


def failures(findings):
    failed = [finding for finding in findings if finding.level == "fail"]
    assert all(finding.remedy for finding in failed)
    return "\n".join(f"{finding.subject}: {finding.found}" for finding in failed)


def test_a_sound_helper_passes_and_both_links_are_measured(local_network):
    done = command(local_network.helper_directory(0))
    assert done.returncode == 0, done.stdout + done.stderr
    links = [line for line in done.stdout.splitlines() if "round trip" in line and "MB/s" in line]
    assert [line.split()[1] for line in links] == [
        f"{card.origin}:" for card in local_network.network.helpers[1:]
    ]


def test_each_fault_in_a_folder_is_found_in_one_run(local_network, folder, monkeypatch):
    _, second, third = local_network.network.helpers
    other = local_network.helper_directory(1) / "keys"
    shutil.copy(other / "sealing-0.key", folder / "keys")
    (folder / "keys/identity.key").chmod(0o644)
    (folder / "state.sqlite").write_bytes(b"not a database" * 100)
    nowhere = f"127.0.0.1:{free_port()}"
    monkeypatch.setenv("IPA_HELPER_LISTEN", nowhere)
    addresses = f'{{"{second.origin}": "{nowhere}", "{third.origin}": "{second.address}"}}'
    monkeypatch.setenv("IPA_HELPER_PEER_ADDRESSES", addresses)

    done = command(folder)
    lines = done.stdout.splitlines()
    failed = {line.split()[1]: lines[at + 1] for at, line in enumerate(lines) if line[:4] == "fail"}
    assert done.returncode == 1
    subjects = ["keys", "files", "state", "server", second.origin, third.origin]
    assert list(failed) == [f"{subject}:" for subject in subjects]
    assert all("fix: " in line for line in failed.values())


def test_clocks_versions_files_expiry_and_disk_are_compared(local_network, folder, monkeypatch):
    newer = local_network.network.model_copy(update={"serial": local_network.network.serial + 1})
    for position in range(3):
        identity = Keyring(local_network.helper_directory(position)).identity()
        newer = newer.signed_by(position, identity)
    (folder.parent / "network.toml").write_text(newer.to_toml())
    monkeypatch.setattr(doctor, "PROTOCOL_VERSION", 99)
    monkeypatch.setattr(doctor, "DISK_FAIL_BYTES", 2**62)

    found = failures(Doctor(folder, lambda: time.time() + 20 * 365 * 86_400).examine())
    for fault in ("s behind this one", "with protocol 99", "another network file"):
        assert found.count(fault) == 2
    assert "this helper's certificate is valid until" in found
    assert "disk:" in found


def test_a_certificate_of_another_helper_is_found(local_network, folder):
    for name in ("tls.key", "tls.pem"):
        shutil.copy(local_network.helper_directory(1) / "keys" / name, folder / "keys")
    findings = Doctor(folder).examine()
    assert next(f.level for f in findings if f.subject == "certificate") == "fail"
