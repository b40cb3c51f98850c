"""The two jobs of a run, each cut into shards: link the reports, and query them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from helper.attribution.link import link
from helper.attribution.query import run_query
from helper.mpc.crew import Crew
from helper.mpc.crossing import end_to_end
from helper.mpc.progress import Progress
from helper.mpc.session import Session
from helper.mpc.shards import Parcel, even_parts
from protos.parameters import QueryParameters
from protos.payload import SharePair


@dataclass(frozen=True)
class LinkTable:
    """In even parts, of which only one is in memory at a time."""

    parts: Iterable[Parcel]

    def __iter__(self) -> Iterator[SharePair]:
        return (SharePair(*part) for part in self.parts)


def link_in_shards(
    crew: Crew, match_keys: SharePair, token_indexes: NDArray[np.integer], progress: Progress
) -> LinkTable:
    parts = even_parts(len(match_keys), crew.shards), even_parts(len(token_indexes), crew.shards)
    inputs: Iterable[Parcel] = (
        [match_keys.left[tokens], match_keys.right[tokens], token_indexes[reports]]
        for tokens, reports in zip(*parts, strict=True)
    )
    return LinkTable(crew.run(_link, inputs, progress))


def query_in_shards(
    crew: Crew,
    parameters: QueryParameters,
    link_table: Iterable[SharePair],
    is_trigger: NDArray[np.bool_],
    payload: Iterable[SharePair],
    progress: Progress,
) -> SharePair:
    """The link table and the payload come in even parts."""
    parts = zip(link_table, even_parts(len(is_trigger), crew.shards), payload, strict=True)
    inputs = (
        [links.left, links.right, is_trigger[rows], fields.left, fields.right]
        for links, rows, fields in parts
    )
    return SharePair(*end_to_end(list(crew.run(partial(_query, parameters), inputs, progress))))


def _link(session: Session, inputs: Parcel, progress: Progress) -> Parcel:
    table = link(session, _pop_shares(inputs), inputs.pop(0), progress)
    return [table.left, table.right]


def _query(
    parameters: QueryParameters, session: Session, inputs: Parcel, progress: Progress
) -> Parcel:
    totals = run_query(
        session, parameters, _pop_shares(inputs), inputs.pop(0), _pop_shares(inputs), progress
    )
    return [totals.left, totals.right]


def _pop_shares(inputs: Parcel) -> SharePair:
    return SharePair(inputs.pop(0), inputs.pop(0))
