"""What each helper sees of a run, and that view as numbers for a classifier.

A view is the helper's input and output shares, every frame that it sends or receives, its count of
rounds, and every opened value with its unused lanes. Nothing here knows what a leak looks like.
"""

from collections import defaultdict
from collections.abc import Iterator
from unittest.mock import patch

import numpy as np

from helper.attribution.screen import screen_tokens
from helper.audit.clear_text import ClearQuery, SharedQuery
from helper.audit.trio import trio_outcomes
from helper.audit.wiretap import tapped
from helper.mpc.link import Frame
from helper.mpc.session import Session
from helper.mpc.shares import Shares
from protos.errors import IpaError
from protos.keystream import Words

# Named groups of numbers. A name always has as many; a run may lack some names.
Features = dict[str, list[float]]

_FIRST_OPENINGS = 8  # of each step in each stage are described alone, and all of them together


def views_of(query: ClearQuery, shards: int = 1) -> list[Features]:
    """Share the query afresh, run it, and describe each helper's view."""
    shared, stages = SharedQuery(query, shards), ["screen"] * 3
    frames: dict[tuple[int, int, str], list[bytes]] = defaultdict(list)

    def tap(sender: int, receiver: int, frame: Frame) -> list[Frame]:
        frames[sender, receiver, f"{stages[sender]}/{frame.step}"].append(frame.payload)
        return [frame]

    opened: list[dict[str, list[Words]]] = [defaultdict(list) for _ in range(3)]
    really_open = Session.open

    def open_and_note(session: Session, step: str, secret: Shares) -> Words:
        planes = really_open(session, step, secret)
        opened[session.position][f"{stages[session.position]}/{step}"].append(planes.copy())
        return planes

    def helper(session: Session) -> Features:
        position = session.position

        def enter(stage: str, fraction: float) -> None:
            stages[position] = stage

        keys = shared.match_keys[position]
        screen_tokens(session, keys, np.zeros(len(keys), np.uint8))
        result = shared(session, enter)
        held = {"match keys": keys, "payload": shared.payload[position], "result": result}
        return {
            "rounds": [session.traffic.rounds],
            **{
                f"shares of {name}": _of_bytes([(pair.left ^ pair.right).tobytes()])
                for name, pair in held.items()
            },
            **dict(_of_openings(opened[position])),
        }

    with patch.object(Session, "open", open_and_note):
        outcomes = trio_outcomes(helper, wrap=tapped(tap))
    views = []
    for outcome in outcomes:
        if isinstance(outcome, IpaError):
            raise outcome
        views.append(outcome)
    for (sender, receiver, step), payloads in frames.items():
        name = f"{step} from {sender} to {receiver}"
        views[sender][name] = views[receiver][name] = _of_bytes(payloads)
    return views


def _of_bytes(messages: list[bytes]) -> list[float]:
    """How many and how long, how far from uniform, and the first eight bits."""
    data = b"".join(messages)
    counts = np.bincount(np.frombuffer(data, np.uint8), minlength=256) / max(len(data), 1)
    first = data[0] if data else 0
    sizes = len(messages), len(set(messages)), len(messages[0]), len(data)
    return [*sizes, counts @ _ONES, counts[0], float(counts @ counts), *_BITS[first]]


def _of_openings(opened: dict[str, list[Words]]) -> Iterator[tuple[str, list[float]]]:
    for step, values in opened.items():
        yield f"all opened in {step}", _of_bytes([planes.tobytes() for planes in values])
        for number, planes in enumerate(values[:_FIRST_OPENINGS]):
            if not planes.size:
                continue
            bits = np.unpackbits(planes.view(np.uint8), axis=1, bitorder="little")
            runs = bits[:, 1:] == bits[:, :-1]
            summary = [bits.size, bits.mean(), runs.mean(), bits[:, -64:].mean()]
            ends = [*bits[0, :32].tolist(), *bits[-1, -32:].tolist()]
            yield f"opening {number} in {step}", summary + ends


_BITS = [[byte >> bit & 1 for bit in range(8)] for byte in range(256)]
_ONES = np.sum(_BITS, axis=1)
