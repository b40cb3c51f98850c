"""A real `ipa-collector listen`, and reports for it."""

import subprocess
import sys
import time
from contextlib import closing, contextmanager

from client_sdk import SourceReport, UserAgent
from report_collector.event_store import EventStore
from tests.support.paper_network import NETWORK

SITE = "shop.example"


def token_of(site=SITE):
    return str(UserAgent(network=NETWORK, storage=None).get_encrypted_match_key(site=site))


def numbered_reports(count):
    token = token_of()
    return [SourceReport(token, id=str(n), labels={"campaign": "spring"}) for n in range(count)]


def listen_command(broker, store):
    command = [sys.executable, "-m", "report_collector", "listen", f"--store={store}"]
    options = broker.address() | {"login": broker.login}
    return command + [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]


@contextmanager
def listening(broker, store):
    EventStore(store, create=True).close()
    with subprocess.Popen(listen_command(broker, store)) as process:
        try:
            yield process
        finally:
            process.terminate()


def stored(store, columns="id"):
    with closing(EventStore(store)) as events, events.reading() as database:
        return database.execute(f"SELECT {columns} FROM stored ORDER BY ALL").fetchall()


def wait_for_events(store, count, seconds=120):
    deadline = time.monotonic() + seconds
    with closing(EventStore(store, create=True)) as events:
        while (found := events.count()) < count:
            assert time.monotonic() < deadline, f"only {found} of {count} were stored"
            time.sleep(0.2)
