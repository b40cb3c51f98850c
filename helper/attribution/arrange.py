"""Puts a query's payload in the link table's order, so that each person's events are adjacent.

Opens: the positions of shuffled rows, which are a uniformly random permutation.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from helper.attribution.link import load_link_table
from helper.mpc.session import Session
from helper.mpc.shares import Shares, join
from helper.mpc.shuffle import place
from protos.payload import PayloadLayout, SharePair


@dataclass(frozen=True)
class Events:
    """By person, then in upload order. A field of the other type's holds arbitrary bits."""

    same_person: Shares  # as the row above
    is_trigger: Shares
    source: dict[str, Shares]
    trigger: dict[str, Shares]


def load_reports(
    session: Session,
    link_table: SharePair,
    is_trigger: NDArray[np.bool_],
    payload: SharePair,
    layout: PayloadLayout,
) -> tuple[Shares, Shares]:
    """Each report's secrets, and its position."""
    positions, same_person = load_link_table(session, link_table)
    fields = session.load("the payload", payload, layout.bits)
    # The helpers supply the type themselves, so no payload can change it.
    return join(same_person, session.public(is_trigger, 1), fields), positions


def arrange(reports: Shares, positions: Shares, layout: PayloadLayout) -> Events:
    same_person, types, fields = place(reports, positions).split(1, 1, layout.bits)
    return Events(
        same_person,
        types,
        source={name: fields[bits] for name, bits in layout.source.items()},
        trigger={name: fields[bits] for name, bits in layout.trigger.items()},
    )
