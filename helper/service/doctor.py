"""`ipa-helper doctor`: what is wrong with a helper's folder or its links, and what to do.

It changes nothing, and works whether or not the helper is running.
"""

import os
import shutil
import sqlite3
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

import grpc
from cryptography import x509
from grpc_health.v1 import health_pb2, health_pb2_grpc

from helper.service.certificates import check_tls
from helper.service.database import STATE_SCHEMA
from helper.service.keyring import Keyring
from helper.service.peer_links import PROTOCOL_VERSION
from helper.service.probe import RELEASE
from helper.service.settings import Settings
from protos.epochs import epoch_at
from protos.errors import IpaError
from protos.network import HelperCard, Network
from protos.rpc import CHUNK_BYTES, error_from_call, open_channel
from protos.v1 import peer_pb2 as pb
from protos.v1.peer_pb2_grpc import PeerStub

Level = Literal["ok", "warn", "fail"]

RENEW_DAYS = 30
# Clocks matter at the turn of an epoch, when helpers that disagree drop the newest tokens.
CLOCK_WARN_SECONDS, CLOCK_FAIL_SECONDS = 5, 300
DISK_WARN_BYTES, DISK_FAIL_BYTES = 5 << 30, 200 << 20
SLOW_ROUND_TRIP_SECONDS = 0.1
SLOW_BYTES_A_SECOND = 10e6
_CALL_SECONDS = 5
_TRANSFER_SECONDS = 1


@dataclass(frozen=True)
class Finding:
    level: Level
    subject: str
    found: str
    remedy: str = ""


def judge(
    subject: str, found: str, remedy: str, *, warn: bool = False, fail: bool = False
) -> Finding:
    level: Level = "fail" if fail else "warn" if warn else "ok"
    return Finding(level, subject, found, remedy if warn or fail else "")


class Doctor:
    def __init__(self, directory: Path, clock: Callable[[], float] = time.time) -> None:
        """Raises if the helper can't even tell who it is."""
        self._directory = directory
        self._clock = clock
        self._settings = Settings.load(directory)
        self._network = Network.load(directory / self._settings.network)
        self._keyring = Keyring(directory)
        self._card = self._network.helpers[self._keyring.position_in(self._network)]

    def examine(self) -> Iterator[Finding]:
        network = self._network
        yield Finding(
            "ok",
            "network",
            f"{self._card.origin} in {network.id}, serial {network.serial}, signed by all three",
        )
        for subject, remedy, check in (
            ("keys", "restore the keys folder from your backup of it", self._keys),
            ("certificate", "renew the certificate", self._certificates),
            ("files", "check the folder's owner and mode", self._permissions),
            ("state", "restore the latest backup", self._state),
            ("disk", "check the folder's volume", self._disk),
            ("server", "start `ipa-helper serve`, or read its log", self._server),
        ):
            yield from _guarded(subject, remedy, check())
        # One at a time, so that neither measurement takes bandwidth from the other.
        for card in network.helpers:
            if card != self._card:
                remedy = "check the address and both firewalls, and ask its operator to run doctor"
                yield from _guarded(card.origin, remedy, self._peer(card))

    def _keys(self) -> Iterator[Finding]:
        epoch = epoch_at(self._clock())
        held = self._keyring.sealing_keys(self._card, self._network.oldest_epoch(epoch))
        current = self._card.sealing_key(epoch).id
        yield Finding("ok", "keys", f"holds sealing keys {sorted(held)}; devices seal to {current}")

    def _certificates(self) -> Iterator[Finding]:
        key, certificate = self._keyring.tls_pair()
        check_tls(key, certificate, self._card)
        yield self._expiry("this helper's certificate", certificate, "renew it")
        for card in self._network.helpers:
            remedy = "its operator must publish a new one in the network file"
            pem = card.certificate_authority.encode()
            yield self._expiry(f"the authority of {card.origin}", pem, remedy)

    def _expiry(self, name: str, pem: bytes, remedy: str) -> Finding:
        end = x509.load_pem_x509_certificate(pem).not_valid_after_utc
        days = (end - datetime.fromtimestamp(self._clock(), UTC)).days
        found = f"{name} is valid until {end:%F}"
        return judge("certificate", found, remedy, warn=days < RENEW_DAYS, fail=days < 0)

    def _permissions(self) -> Iterator[Finding]:
        private = [*self._directory.glob("keys/*.key"), *self._directory.glob("*.sqlite*")]
        exposed = sorted(str(path) for path in private if path.stat().st_mode & 0o077)
        yield judge(
            "files",
            f"others can read {', '.join(exposed)}" if exposed else "keys and state are owner-only",
            "chmod 600 them; if someone may have read a key, treat it as leaked",
            warn=bool(exposed),
            fail=any(path.stat().st_mode & 0o007 for path in private),
        )
        if not os.access(self._directory, os.W_OK):
            yield Finding("fail", "files", "the folder is read-only", "make it writable")

    def _state(self) -> Iterator[Finding]:
        path = self._directory / "state.sqlite"
        if not path.exists():
            remedy = "normal before the first start; otherwise restore the latest backup"
            yield Finding("warn", "state", f"there is no {path.name}", remedy)
            return
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as database:
            (version,) = database.execute("PRAGMA user_version").fetchone()
            (verdict,) = database.execute("PRAGMA quick_check(1)").fetchone()
        if verdict != "ok":
            raise sqlite3.DatabaseError(f"{path} is damaged: {verdict}")
        found = f"sound, in format {version}; this release reads up to {len(STATE_SCHEMA)}"
        yield judge("state", found, "upgrade", fail=version > len(STATE_SCHEMA))

    def _disk(self) -> Iterator[Finding]:
        free = shutil.disk_usage(self._directory).free
        yield judge(
            "disk",
            f"{free / 1e9:,.1f} GB free",
            "free space or grow the volume; a query that can't be stored fails",
            warn=free < DISK_WARN_BYTES,
            fail=free < DISK_FAIL_BYTES,
        )

    def _server(self) -> Iterator[Finding]:
        address = self._settings.listen or self._card.address
        host, _, port = address.rpartition(":")
        host = {"0.0.0.0": "127.0.0.1", "[::]": "[::1]"}.get(host, host)
        card = self._card.model_copy(update={"address": f"{host}:{port}"})
        with open_channel(card, *self._keyring.tls_pair()) as channel:
            try:
                answer = health_pb2_grpc.HealthStub(channel).Check(
                    health_pb2.HealthCheckRequest(), timeout=_CALL_SECONDS
                )
            except grpc.RpcError as failure:
                raise error_from_call(failure, card) from None
        serving = answer.status == health_pb2.HealthCheckResponse.SERVING
        found = f"{'serving' if serving else 'up but not serving'} on {card.address}"
        yield judge("server", found, "it is starting or draining; read its log", fail=not serving)

    def _peer(self, card: HelperCard) -> Iterator[Finding]:
        address = self._settings.peer_addresses.get(card.origin, card.address)
        card = card.model_copy(update={"address": address})
        with open_channel(card, *self._keyring.tls_pair()) as channel:
            stub = PeerStub(channel)
            try:
                # The quickest exchange says the most about both the link and the clock.
                round_trip, ahead, answer = min(
                    (self._ping(stub) for _ in range(5)), key=lambda p: p[0]
                )
                yield from self._compare(card.origin, answer, abs(ahead) - round_trip / 2, ahead)
                speed = _throughput(stub)
            except grpc.RpcError as failure:
                raise error_from_call(failure, card) from None
        yield judge(
            card.origin,
            f"round trip {1000 * round_trip:.1f} ms, {speed / 1e6:,.1f} MB/s from it",
            "queries will be slow; bring the helpers closer or get a faster link",
            warn=round_trip > SLOW_ROUND_TRIP_SECONDS or speed < SLOW_BYTES_A_SECOND,
        )

    def _ping(self, stub: PeerStub) -> tuple[float, float, pb.ProbeResponse]:
        """The round trip, how far the peer's clock is ahead, and its answer."""
        started = time.monotonic()
        answer = stub.Probe(pb.ProbeRequest(), timeout=_CALL_SECONDS)
        round_trip = time.monotonic() - started
        return round_trip, answer.unix_seconds - (self._clock() - round_trip / 2), answer

    def _compare(
        self, origin: str, theirs: pb.ProbeResponse, least_skew: float, ahead: float
    ) -> Iterator[Finding]:
        yield judge(
            origin,
            f"release {theirs.release:.40} with protocol {theirs.protocol_version}; "
            f"here {RELEASE} with protocol {PROTOCOL_VERSION}",
            "upgrade the older helper",
            warn=theirs.release != RELEASE,
            fail=theirs.protocol_version != PROTOCOL_VERSION,
        )
        same = theirs.network_fingerprint == self._network.fingerprint
        serials = f"serial {theirs.network_serial} there and {self._network.serial} here"
        yield judge(
            origin,
            "has the same network file" if same else f"has another network file: {serials}",
            "refresh the network file at the helper with the lower serial",
            fail=not same,
        )
        yield judge(
            origin,
            f"its clock is {abs(ahead):.2f} s {'ahead of' if ahead > 0 else 'behind'} this one",
            "synchronise both clocks with NTP",
            warn=least_skew > CLOCK_WARN_SECONDS,
            fail=least_skew > CLOCK_FAIL_SECONDS,
        )


def _guarded(subject: str, remedy: str, findings: Iterator[Finding]) -> Iterator[Finding]:
    """A check that can't be finished is a finding, and the others still run."""
    try:
        yield from findings
    except (IpaError, OSError, ValueError, sqlite3.Error) as error:
        yield Finding("fail", subject, str(error), remedy)


def _throughput(stub: PeerStub) -> float:
    """Bytes a second from the peer, with enough calls in flight to fill a long link."""
    started = time.monotonic()

    def download(_: int) -> int:
        # Starting small keeps a slow link inside the calls' deadline.
        received, size = 0, 1 << 16
        while not received or time.monotonic() - started < _TRANSFER_SECONDS:
            answer = stub.Probe(pb.ProbeRequest(padding_bytes=size), timeout=6 * _CALL_SECONDS)
            received, size = received + answer.ByteSize(), min(4 * size, CHUNK_BYTES)
        return received

    with ThreadPoolExecutor(4) as pool:
        return sum(pool.map(download, range(4))) / (time.monotonic() - started)
