"""How fast `ipa-collector listen` empties a queue, against a subscriber that stores nothing."""

import asyncio
import shutil
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import aiomqtt

from client_sdk.publishing import publish_reports, tls_context
from tests.support.broker import Broker
from tests.support.live_reports import SITE, listening, numbered_reports, stored


def listener_speed(folder: Path, count: int = 100_000) -> None:
    """Both get the same saved queue, and are timed from their first report to their last."""
    (folder / "broker").mkdir()
    queue, copy = folder / "broker" / "mosquitto.db", folder / "queue"
    with Broker(folder / "broker") as broker:
        password = broker.add_site(SITE)
        publish_reports(numbered_reports(count), site=SITE, password=password, **broker.address())
        shutil.copy(queue, copy)
        bare = count / asyncio.run(_discarding_seconds(broker, count))
        broker.stop()
        shutil.copy(copy, queue)
        broker.start()
        storing = count / _storing_seconds(broker, folder / "events", count)
    if len(stored(folder / "events")) != count:
        raise RuntimeError("the listener did not store every report once")
    print(
        f"listener: {storing:,.0f} reports a second, {storing / bare:.2f} times the "
        f"{bare:,.0f} of a subscriber that stores nothing"
    )


async def _discarding_seconds(broker: Broker, count: int) -> float:
    login = broker.collector_login()
    async with aiomqtt.Client(
        "localhost",
        broker.port,
        username=login["username"],
        password=login["password"],
        identifier=login["client_id"],
        clean_session=False,
        tls_context=tls_context(broker.certificate),
    ) as client:
        await anext(client.messages)
        started = time.perf_counter()
        for _ in range(count - 1):
            await anext(client.messages)
        return time.perf_counter() - started


def _storing_seconds(broker: Broker, store: Path, count: int) -> float:
    with (
        listening(broker, store) as process,
        closing(sqlite3.connect(store / "events.sqlite")) as db,
    ):
        times = []
        for goal in (1, count):
            # The inbox's counter, since counting the whole store would slow what is measured.
            while not db.execute(
                "SELECT 1 FROM sqlite_sequence WHERE seq >= ?", (goal,)
            ).fetchall():
                if process.poll() is not None:
                    raise RuntimeError("the listener has stopped")
                time.sleep(0.02)
            times.append(time.perf_counter())
    return times[1] - times[0]
