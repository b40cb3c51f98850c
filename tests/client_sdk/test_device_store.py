import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from client_sdk import UserAgent
from protos.epochs import EPOCH_SECONDS
from protos.errors import IncompatibleVersion, InvalidInput, NotAuthorised
from tests.support.paper_network import NETWORK, PROVIDER, match_key_in, paper_network

SITES = [f"site{number}.example" for number in range(20)]


@pytest.fixture
def store(tmp_path):
    return tmp_path / "device"


def in_epoch(epoch, store, network=NETWORK):
    return UserAgent(network, store, clock=lambda: epoch * EPOCH_SECONDS)


def execute(path, statement):
    with closing(sqlite3.connect(path)) as db:
        db.execute(statement)


def test_a_device_outlasts_its_object(store):
    token = in_epoch(1, store).get_encrypted_match_key("a.example")
    in_epoch(1, store).opt_out()
    assert in_epoch(1, str(store)).get_encrypted_match_key("a.example") == token
    assert in_epoch(1, store).opted_out


@pytest.mark.parametrize("given", ["new/folders/device", "empty-file", "."])
def test_only_the_owner_can_read_the_store(tmp_path, given):
    if given == "empty-file":
        (tmp_path / given).touch(0o644)
    UserAgent(NETWORK, tmp_path / given).get_encrypted_match_key("a.example")
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert [path.stat().st_mode & 0o777 for path in files] == [0o600]


def test_processes_racing_on_a_new_store_become_one_device(store, tmp_path):
    (tmp_path / "network.toml").write_text(NETWORK.to_toml())
    script = (
        "import sys; from client_sdk import UserAgent\n"
        "print(flush=True); input()\n"
        "device = UserAgent(*sys.argv[1:3], clock=lambda: 0)\n"
        "print(*map(device.get_encrypted_match_key, sys.argv[3:]))"
    )
    command = [sys.executable, "-c", script, tmp_path / "network.toml", store, *SITES]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    racers = [subprocess.Popen(command, **pipes) for _ in range(3)]
    for racer in racers:
        racer.stdout.readline()
    for racer in racers:
        print(file=racer.stdin, flush=True)
    (output,) = {racer.communicate()[0] for racer in racers}
    assert len(output.split()) == len(SITES)
    assert len(set(map(match_key_in, output.split()))) == 1


@pytest.mark.parametrize("in_memory", [True, False])
def test_threads_share_a_device(store, in_memory):
    device = in_epoch(1, None if in_memory else store)
    with ThreadPoolExecutor(4) as pool:
        tokens = set(pool.map(device.get_encrypted_match_key, sorted(SITES * 4)))
    assert len(tokens) == len(SITES)


def test_cleared_and_past_visits_leave_no_trace_on_disk(store):
    device = in_epoch(1, store)
    for site in "cleared.example", "past.example":
        device.get_encrypted_match_key(site)
    device.clear_site_data("cleared.example")
    assert b"cleared.example" not in store.read_bytes()
    assert b"past.example" in store.read_bytes()
    in_epoch(2, store).get_encrypted_match_key("a.example")
    assert b"past.example" not in store.read_bytes()


@pytest.mark.parametrize(
    ("offered", "message"),
    [
        ({"id": "other", "serial": 9}, "serves network paper"),
        ({"operators": "impostors", "serial": 9}, "pinned"),
        ({"serial": 4}, "already accepted serial 5"),
        ({"serial": 5, "providers": []}, "same serial"),
    ],
)
def test_a_store_holds_to_its_network(store, offered, message):
    token = in_epoch(1, store, paper_network(serial=4)).get_encrypted_match_key("a.example")
    device = in_epoch(1, store, paper_network(serial=5))
    with pytest.raises(InvalidInput, match=message):
        in_epoch(1, store, paper_network(**offered))
    assert device.get_encrypted_match_key("a.example") == token


def test_a_running_device_follows_a_newer_file_that_another_accepted(store):
    running = UserAgent(NETWORK, store)
    UserAgent(paper_network(serial=2, providers=[]), store)
    with pytest.raises(NotAuthorised, match="approves none"):
        running.get_encrypted_match_key("a.example", PROVIDER)


def test_a_newer_store_is_refused(store):
    UserAgent(NETWORK, store)
    execute(store, "PRAGMA user_version = 2")
    with pytest.raises(IncompatibleVersion, match=r"format 2 .* upgrade"):
        UserAgent(NETWORK, store)


@pytest.mark.parametrize("is_database", [True, False])
def test_another_file_is_refused_and_left_alone(store, is_database):
    if is_database:
        execute(store, "CREATE TABLE notes (text)")
    else:
        store.write_text("my notes\n")
    before = store.read_bytes(), store.stat().st_mode
    with pytest.raises(InvalidInput, match="another"):
        UserAgent(NETWORK, store)
    assert (store.read_bytes(), store.stat().st_mode) == before
