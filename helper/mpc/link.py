"""Messages to and from one neighbour, over any transport that moves frames in order."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from protos.errors import VerificationFailed
from protos.keystream import Words

FRAME_BYTES = 1 << 19


class Frame(NamedTuple):
    step: str
    payload: bytes


class Link(Protocol):
    """An authenticated, private, ordered connection to one neighbour, for one run."""

    @property
    def name(self) -> str:
        """The neighbour, as errors should call it."""

    def send(self, frame: Frame) -> None:
        """Queue a frame, without waiting for the neighbour to read it."""

    def receive(self) -> Frame:
        """The next frame. Raises an IpaError if the run has ended or the neighbour is gone."""


@dataclass
class Traffic:
    bytes_sent: int = 0
    rounds: int = 0
    sent_since_receiving: bool = False


class Neighbour:
    """Cuts messages into frames, and checks each one's step and length before it is used."""

    def __init__(self, link: Link, traffic: Traffic) -> None:
        self.name = link.name
        self.link = link
        self._traffic = traffic

    def send(self, step: str, message: bytes | Words) -> None:
        view = memoryview(message) if isinstance(message, bytes) else message.ravel().data.cast("B")
        self._traffic.bytes_sent += len(view)
        self._traffic.sent_since_receiving = True
        # A short frame, even an empty one, ends the message.
        for start in range(0, len(view) + 1, FRAME_BYTES):
            self.link.send(Frame(step, bytes(view[start : start + FRAME_BYTES])))

    def receive_up_to(self, step: str, limit: int) -> bytes:
        self._traffic.rounds += self._traffic.sent_since_receiving
        self._traffic.sent_since_receiving = False
        pieces, size = [], 0
        while True:
            frame = self.link.receive()
            if frame.step != step:
                raise VerificationFailed(
                    f"{self.name} sent step {frame.step[:40]!r} where {step!r} was due"
                )
            size += len(frame.payload)
            if size > limit:
                raise VerificationFailed(f"{self.name} sent over {limit} bytes in step {step!r}")
            pieces.append(frame.payload)
            if len(frame.payload) < FRAME_BYTES:
                return b"".join(pieces)

    def receive(self, step: str, size: int) -> bytes:
        message = self.receive_up_to(step, size)
        if len(message) < size:
            raise VerificationFailed(
                f"{self.name} sent {len(message)} bytes in step {step!r}, not {size}"
            )
        return message

    def receive_like(self, step: str, model: Words) -> Words:
        """A read-only array with the shape of `model`."""
        return np.frombuffer(self.receive(step, model.nbytes), np.uint64).reshape(model.shape)
