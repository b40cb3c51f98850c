"""Links each person's reports, by sorting them on their match keys.

The result is the link table. For each report, in upload order, it holds two secrets: the report's
position once sorted by person and then by upload order, and whether the report before that
position is the same person's. It serves any number of queries on the same reports.

Opens: only what the sort and `place` open, which is uniformly random permutations.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import NDArray

from helper.mpc.costs import Costs
from helper.mpc.crossing import first_rows, look_up, row_numbers
from helper.mpc.planes import index_bits
from helper.mpc.progress import Progress, unwatched
from helper.mpc.scan import carry_down, same_as_row_above
from helper.mpc.session import Session
from helper.mpc.shares import Shares, join
from helper.mpc.sort import sort_cost, stable_sort
from protos.parameters import MAX_REPORTS
from protos.payload import SharePair

MATCH_KEY_BITS = 64


def link(
    session: Session,
    match_keys: SharePair,
    token_indexes: NDArray[np.integer],
    progress: Progress = unwatched,
) -> SharePair:
    """`match_keys` has a row for each token, and `token_indexes` one for each report. A shard
    has its part of each, and its indexes count through all the tokens."""
    tokens = token_indexes.astype(np.int32, copy=False)
    # A report that pointed at different tokens for two helpers would test for "same person".
    session.agree("each report's token", tokens.tobytes())
    people = session.load("the match keys", match_keys, MATCH_KEY_BITS)
    del match_keys
    all_tokens, all_reports = first_rows(session, people.rows, len(tokens))[:, -1].tolist()
    if _numbering_pays(all_tokens, all_reports, session.costs):
        people = _number_people(people, partial(progress, "match"))
    progress("sort", 0.0)
    reports = stable_sort(look_up(people, tokens), progress=partial(progress, "sort"))
    links = join(same_as_row_above(reports.keys), row_numbers(reports.keys))
    return session.release(reports.put_back(links))


def load_link_table(session: Session, table: SharePair) -> tuple[Shares, Shares]:
    """Each report's sorted position, and whether it continues a person."""
    links = session.load("the link table", table, 1 + index_bits(MAX_REPORTS))
    return links[1:], links[0]


def _number_people(match_keys: Shares, progress: Callable[[float], None]) -> Shares:
    """Replace each match key by a short secret number, equal exactly where the keys are equal:
    the sorted position of the first token that has the key."""
    tokens = stable_sort(match_keys, progress=progress)
    positions = row_numbers(tokens.keys)
    return tokens.put_back(carry_down(positions, inherits=same_as_row_above(tokens.keys)))


def _numbering_pays(tokens: int, reports: int, costs: Costs) -> bool:
    """Where reports repeat their tokens, sorting the tokens first shortens the larger sort."""
    on_tokens = sort_cost(tokens, MATCH_KEY_BITS, costs)
    on_numbers = sort_cost(reports, index_bits(tokens), costs)
    return on_tokens + on_numbers < sort_cost(reports, MATCH_KEY_BITS, costs)
