"""A link wrapper that shows each outgoing frame to a function, which says what is really sent."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from helper.audit.trio import LinkWrapper
from helper.mpc.link import Frame, Link

# Takes the sender's position, the receiver's, and the frame.
Tap = Callable[[int, int, Frame], Iterable[Frame]]


@dataclass(frozen=True)
class _TappedLink:
    link: Link
    owner: int
    neighbour: int
    tap: Tap

    @property
    def name(self) -> str:
        return self.link.name

    def send(self, frame: Frame) -> None:
        for sent in self.tap(self.owner, self.neighbour, frame):
            self.link.send(sent)

    def receive(self) -> Frame:
        return self.link.receive()


def tapped(tap: Tap) -> LinkWrapper:
    return lambda owner, neighbour, link: _TappedLink(link, owner, neighbour, tap)


def with_bit_flipped(frame: Frame, bit: int = 0) -> Frame:
    payload = bytearray(frame.payload)
    payload[bit // 8] ^= 1 << bit % 8
    return Frame(frame.step, bytes(payload))
