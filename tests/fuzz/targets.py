"""Each target feeds any bytes to a parser, which must refuse them clearly or read them rightly.

test_parsers.py runs them on seeded edits of valid inputs, and `make fuzz` under atheris.
"""

from collections import deque
from contextlib import suppress
from functools import cache

import numpy as np
from google.protobuf.message import DecodeError

from client_sdk.sealing import seal_match_key
from helper.attribution.screen import screen_tokens
from helper.audit.clear_text import ClearQuery, SharedQuery
from helper.audit.trio import trio_outcomes
from helper.mpc.link import FRAME_BYTES, Frame, Neighbour, Traffic
from protos.errors import HelperUnavailable, IpaError
from protos.network import Network
from protos.parameters import QueryParameters
from protos.token import Labels, Token
from protos.v1 import peer_pb2 as pb
from tests.support.paper_network import NETWORK, PROVIDER

LONGEST_MESSAGE = 1500


def refusal_or(parse, *arguments):
    """Any other exception is a crash."""
    try:
        return parse(*arguments)
    except IpaError as error:
        assert 0 < len(str(error)) < LONGEST_MESSAGE
        return None


def token(data):
    """Whatever parses has one spelling, since tokens are told apart by their text."""
    text = data.decode(errors="surrogateescape")
    for kind, part in ((Token, text), (Labels, text), (Labels, [*text.split("."), ""][1])):
        if parsed := refusal_or(kind.parse, part):
            assert str(parsed) == part


def network_file(data):
    """A file that parses can be used and saved, and no other content passes for the signed one."""
    if network := refusal_or(Network.parse_draft, data, "network.toml"):
        assert Network.parse_draft(network.to_toml().encode(), "copy") == network
        if not network.missing_signatures():
            assert network.fingerprint == NETWORK.fingerprint
        refusal_or(network.check_follows, NETWORK, "this device")
        refusal_or(seal_match_key, 1, network, "shop.example", 2900)


class Wire:
    """A peer that sends the frames in `data`: each a length, a flag and a protobuf message. The
    flag pads the payload to a whole frame, which a fuzzer would never do by itself."""

    name = "helper 1"

    def __init__(self, data):
        self.frames, self.taken = deque(), []
        while len(data) >= 2 and len(self.frames) < 6:
            with suppress(DecodeError):  # gRPC ends the stream with an error
                frame = pb.Frame.FromString(data[2 : 2 + data[0]])
                size = FRAME_BYTES + data[1] - 254 if data[1] > 252 else 0
                self.frames.append(Frame(frame.step, frame.payload.ljust(size, b"\0")))
            data = data[2 + data[0] :]

    def receive(self):
        if not self.frames:
            raise HelperUnavailable("helper 1 is gone")
        self.taken.append(self.frames.popleft())
        return self.taken[-1]


def peer_frames(data):
    """A message has the step and size that were due, and reading stops once it can't."""
    for size in (0, 8, FRAME_BYTES, FRAME_BYTES + 8):
        wire = Wire(data)
        message = refusal_or(Neighbour(wire, Traffic()).receive, "and", size)
        assert sum(len(frame.payload) for frame in wire.taken[:-1]) <= size
        if message is not None:
            assert len(message) == size
            assert {frame.step for frame in wire.taken} == {"and"}
            assert message == b"".join(frame.payload for frame in wire.taken)


PARAMETERS = QueryParameters(
    site="shop.example", epsilon_units=10**12, cap=5, breakdowns=2, value_bits=3
)
QUERY = SharedQuery(
    ClearQuery(
        PARAMETERS,
        match_keys=np.array([7, 9], np.uint64),
        token_indexes=np.array([0, 1, 0, 1], np.int32),
        is_trigger=np.array([False, False, True, True]),
        payload=np.array([[2], [3], [4], [7]], np.uint64),
    )
)
TOTALS = [4, 5]


def run_with(change):
    """What each helper ends with, when `change` sees every frame as it is sent."""

    def job(session):
        screen_tokens(session, QUERY.match_keys[session.position], np.zeros(2, np.uint8))
        return QUERY(session)

    def wrap(owner, neighbour, link):
        send = link.send
        link.send = lambda frame: send(change((owner, neighbour), frame))
        return link

    return trio_outcomes(job, costs=None, wrap=wrap)


@cache
def steps():
    seen = set()
    run_with(lambda _, frame: seen.add(frame.step) or frame)
    return sorted(seen)


def peer_messages(data):
    """The code behind the frames. In a whole query, one helper writes the rest of the data over
    one message, or in its place. The honest two must end with an error or the true totals."""
    link, step, skip, offset = data[:4].ljust(4, b"\0")
    cheat, step, skip = link % 3, steps()[step % len(steps())], [skip % 4]
    target = cheat, (cheat + 1 + link // 3 % 2) % 3

    def change(ends, frame):
        if (ends, frame.step) != (target, step):
            return frame
        skip[0] -= 1
        if skip[0] != -1:
            return frame
        if offset == 255:
            return Frame(step, data[4:])
        at = offset % max(len(frame.payload), 1)
        payload = frame.payload[:at] + data[4:] + frame.payload[at + len(data[4:]) :]
        return Frame(step, payload[: len(frame.payload)])

    outcomes = run_with(change)
    for outcome in outcomes:
        if isinstance(outcome, IpaError):
            outcome.__traceback__ = None  # a cycle, which would hold the run's buffers
    first, second = outcomes[(cheat + 1) % 3], outcomes[(cheat + 2) % 3]
    if not isinstance(first, IpaError) and not isinstance(second, IpaError):
        assert (first.left ^ first.right ^ second.right).ravel().tolist() == TOTALS


def _framed(step, payload, flag=0):
    message = pb.Frame(step=step, payload=payload).SerializeToString()
    return bytes([len(message), flag]) + message


# Each target, with valid inputs to start from.
TARGETS = {
    token: [
        str(Token(Labels(site, provider, 2900, (1, 200, 3)), bytes(range(192)))).encode()
        for site, provider in (("a", "null"), ("news.example", PROVIDER))
    ],
    network_file: [NETWORK.to_toml().encode()],
    peer_frames: [
        _framed("and", b""),
        _framed("and", bytes(8)),
        _framed("and", b"x", 254) + _framed("and", bytes(8)),
    ],
    peer_messages: [
        bytes([step, step, 0, offset]) + filling
        for step in range(48)
        for offset, filling in ((0, b"\xff" * 16), (255, b"\1\2\3\4\5"))
    ],
}
