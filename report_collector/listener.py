"""Store the reports that sites publish. The broker keeps each until we say that it is on disk."""

import asyncio
import json
import os
import ssl
import time
from collections.abc import Sequence
from contextlib import closing
from datetime import UTC, datetime
from os import PathLike
from pathlib import Path
from typing import NoReturn

import aiomqtt
from pydantic import Field

from client_sdk.messages import TOPIC_PREFIX, decode
from client_sdk.publishing import PORT, REFUSED_LOGIN, check_address, tls_context
from protos.errors import InvalidInput, NotAuthorised
from protos.private_files import write_private
from protos.toml_files import load_toml
from protos.validation import Record
from report_collector.event_store import Event, EventStore
from report_collector.progress import Progress

FORMAT_VERSION = 1  # of the login file and of a line that is set aside
SET_ASIDE_FILE = "set-aside.jsonl"
TOPICS = TOPIC_PREFIX + "+"
_RETRY_SECONDS = 1
_NOTE_SECONDS = 60


class Login(Record):
    username: str
    password: str = Field(repr=False)
    client_id: str = Field(repr=False, min_length=1)


def listen(
    store: str | PathLike[str],
    *,
    login: str | PathLike[str],
    host: str,
    port: int = PORT,
    ca_file: str | PathLike[str] | None = None,
    progress: Progress | None = None,
) -> NoReturn:
    """Run until interrupted. Raises if the store fails, or the login or the certificate does."""
    account = Login.checked(load_toml(login, "broker login", FORMAT_VERSION), str(login))
    check_address(host, port)
    tls, progress = tls_context(ca_file), progress or Progress()
    told = ""

    async def connected(keeper: _Keeper) -> None:
        nonlocal told
        async with _Session(host, port, account, tls) as session:
            await session.subscribe(TOPICS, qos=1)
            progress.note(told := f"Listening to {host}:{port}.")
            while True:
                batch = await session.batch()
                await asyncio.to_thread(keeper.keep, batch)
                session.acknowledge(batch)

    with closing(EventStore(store, create=True)) as events:
        keeper = _Keeper(events, progress)
        while True:
            try:
                # A loop for each connection: nothing of a broken one, such as an acknowledgement
                # whose number now means another message, can reach the next.
                asyncio.run(connected(keeper))
            except aiomqtt.MqttError as error:
                if isinstance(cause := error.__context__, ssl.SSLCertVerificationError):
                    raise NotAuthorised(
                        f"can't trust {host}: {cause.verify_message}; check --ca-file"
                    ) from None
                if isinstance(error, aiomqtt.MqttCodeError) and error.rc in REFUSED_LOGIN:
                    raise NotAuthorised(f"the broker refuses the login in {login}") from None
                if told != (news := f"No connection to {host}:{port} ({error}); still trying."):
                    progress.note(told := news)
                time.sleep(_RETRY_SECONDS)


class _Session(aiomqtt.Client):
    """Left alone, aiomqtt acknowledges a message as it arrives, and hands them over one by one."""

    def __init__(self, host: str, port: int, login: Login, tls: ssl.SSLContext) -> None:
        super().__init__(
            host,
            port,
            username=login.username,
            password=login.password,
            identifier=login.client_id,
            clean_session=False,
            tls_context=tls,
            keepalive=30,
        )
        self._client.manual_ack_set(True)

    async def batch(self) -> list[aiomqtt.Message]:
        """All that has come, and at least one. The broker's max_inflight_messages bounds it."""
        first = await anext(self.messages)
        return [first, *(self._queue.get_nowait() for _ in range(self._queue.qsize()))]

    def acknowledge(self, messages: Sequence[aiomqtt.Message]) -> None:
        for message in messages:
            self._client.ack(message.mid, message.qos)


class _Keeper:
    def __init__(self, store: EventStore, progress: Progress) -> None:
        self._store, self._progress = store, progress
        self._path = store.directory / SET_ASIDE_FILE
        self._next_note = 0.0

    def keep(self, messages: Sequence[aiomqtt.Message]) -> None:
        """Returns once each message is on disk, as an event or set aside."""
        events, refused = [], []
        for message in messages:
            try:
                events.append(_event(message))
            except InvalidInput as error:
                refused.append((message, str(error)))
        self._store.append(events)
        if refused:
            _set_aside(self._path, refused)
            if time.monotonic() >= self._next_note:
                self._next_note = time.monotonic() + _NOTE_SECONDS
                message, reason = refused[0]
                self._progress.note(f"Set aside in {self._path}, from {message.topic}: {reason}")


def _event(message: aiomqtt.Message) -> Event:
    event = Event.of(decode(message.payload))
    # The broker lets a site publish only under its own name.
    if message.topic.value != TOPIC_PREFIX + event.site:
        raise InvalidInput(f"the token is from {event.site}, not from the publishing site")
    return event


def _set_aside(path: Path, refused: Sequence[tuple[aiomqtt.Message, str]]) -> None:
    if not path.exists():
        write_private(path, b"")
    with path.open("a+b") as file:
        if file.tell() and os.pread(file.fileno(), 1, file.tell() - 1) != b"\n":
            file.write(b"\n")  # a crash left the last line open
        for message, reason in refused:
            fields = {
                "format": FORMAT_VERSION,
                "time": datetime.now(UTC).isoformat(timespec="seconds"),
                "topic": message.topic.value,
                "reason": reason,
                "message": message.payload.decode(errors="surrogateescape"),
            }
            file.write(json.dumps(fields).encode() + b"\n")
        file.flush()
        os.fsync(file.fileno())
