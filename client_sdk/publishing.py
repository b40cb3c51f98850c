"""Send reports to a collector's broker, and see them onto its disk.

Mosquitto acknowledges a message from memory, so its acknowledgement doesn't survive a crash. But
it saves within two seconds, in the one thread that also answers clients. If it still answers on
the same connection after that, the save is done. If the connection broke, all is sent again, and
the collector knows the repeats by their ids.
"""

import re
import ssl
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from os import PathLike
from typing import TYPE_CHECKING

from client_sdk.messages import TOPIC_PREFIX, Report, encode
from protos.errors import InvalidInput, IpaError, NotAuthorised
from protos.sites import registrable_domain
from protos.token import Token

if TYPE_CHECKING:
    from paho.mqtt.reasoncodes import ReasonCode

PORT = 8883
# With `autosave_interval 1`, a save is due once the clock's whole seconds have moved on by two.
SAVE_SECONDS = 2.2
REFUSED_LOGIN = (0x86, 0x87)  # MQTT's reason codes
_HOST = re.compile(r"([\w-]{1,63}\.)*[\w-]{1,63}\.?|[0-9a-f]*(:[0-9a-f]*){2,7}", re.ASCII | re.I)
_WINDOW = 200  # messages sent and not yet acknowledged
_RETRY_SECONDS = 0.5


def publish_reports(
    reports: Iterable[Report],
    *,
    site: str,
    password: str,
    host: str,
    port: int = PORT,
    ca_file: str | PathLike[str] | None = None,
    timeout: float = 60,
    wait_for_save: bool = True,
) -> None:
    """Returns once the broker has saved all the reports, which takes two seconds, so send batches.

    Reconnects by itself, and raises after `timeout` seconds without progress. It is always safe to
    send the same reports again.
    """
    check_address(host, port)
    site = registrable_domain(site)
    messages = []
    for report in reports:
        if (owner := Token.parse(str(report.token)).labels.site) != site:
            raise InvalidInput(f"a report's token is from {owner}, so {site} can't publish it")
        messages.append(encode(report))
    tls, patience = tls_context(ca_file), _Patience(timeout + SAVE_SECONDS * wait_for_save)
    while messages:
        try:
            with closing(_Connection(site, password, tls, patience)) as connection:
                connection.open(host, port)
                connection.send(messages)
                if wait_for_save:
                    connection.outlast_a_save()
                return
        except ssl.SSLCertVerificationError as error:
            raise NotAuthorised(
                f"can't trust {host}: {error.verify_message}; check ca_file"
            ) from None
        except OSError as error:
            if patience.is_over():
                raise IpaError(
                    f"the broker at {host}:{port} has not taken the reports ({error}); "
                    "send the same ones again later"
                ) from None
            time.sleep(_RETRY_SECONDS)


def check_address(host: str, port: int) -> None:
    if not (_HOST.fullmatch(host) and 0 < port < 2**16):
        raise InvalidInput(
            f"give the broker's bare host name and its port, not {host!r} and {port}"
        )


def tls_context(ca_file: str | PathLike[str] | None) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        raise InvalidInput(f"can't read a certificate from {ca_file}: {error.strerror}") from None


class _Patience:
    """Runs out unless an attempt gets further than all before it."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self._furthest = -1
        self.reached(0)

    def reached(self, count: int) -> None:
        if count > self._furthest:
            self._furthest, self._deadline = count, time.monotonic() + self.seconds

    def is_over(self) -> bool:
        return time.monotonic() > self._deadline


class _Connection:
    def __init__(self, site: str, password: str, tls: ssl.SSLContext, patience: _Patience) -> None:
        from paho.mqtt.client import Client
        from paho.mqtt.enums import CallbackAPIVersion, MQTTProtocolVersion

        self._site, self._patience = site, patience
        self._answers: list[ReasonCode] = []
        # Before version 5, a refused message is acknowledged like any other.
        client = self._client = Client(
            CallbackAPIVersion.VERSION2, protocol=MQTTProtocolVersion.MQTTv5
        )
        client.username_pw_set(site, password)
        client.tls_set_context(tls)
        client.max_inflight_messages = _WINDOW
        # The fourth argument of each is the broker's reason code, or a list of them.
        client.on_connect = client.on_publish = lambda *told: self._answers.append(told[3])
        client.on_unsubscribe = lambda *told: self._answers.extend(told[3])

    def open(self, host: str, port: int) -> None:
        self._client.connect(host, port, keepalive=30)
        answer = self._answer()
        if answer.value in REFUSED_LOGIN:
            raise NotAuthorised(f"the broker refuses the password of {self._site}")
        if answer.is_failure:
            raise ConnectionError(str(answer))

    def send(self, messages: Sequence[bytes]) -> None:
        sent = 0
        for taken in range(len(messages)):
            while sent < min(taken + _WINDOW, len(messages)):
                self._client.publish(TOPIC_PREFIX + self._site, messages[sent], qos=1)
                sent += 1
            # "No matching subscribers" passes for success in MQTT, and means discarded.
            if (answer := self._answer()).value:
                raise IpaError(f"the broker did not keep a report: {answer}; tell the collector")
            self._patience.reached(taken + 1)

    def outlast_a_save(self) -> None:
        due = time.monotonic() + SAVE_SECONDS
        self._run_until(lambda: time.monotonic() > due)
        # The first answer may come just before the save, in the same turn of the broker's loop.
        for _ in range(2):
            self._client.unsubscribe("nothing")
            self._answer()

    def close(self) -> None:
        self._client.disconnect()
        if socket := self._client.socket():
            socket.close()

    def _answer(self) -> "ReasonCode":
        self._run_until(lambda: bool(self._answers))
        return self._answers.pop(0)

    def _run_until(self, done: Callable[[], bool]) -> None:
        while not done():
            if self._patience.is_over():
                raise TimeoutError("no answer")
            if self._client.loop(0.05) and not done():
                raise ConnectionError("the connection broke")
