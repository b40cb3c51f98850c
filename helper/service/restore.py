"""Catching up after the ledger has gone back in time, as when a backup or snapshot is restored.

Such a helper takes on every debit that either peer knows of, so each site and epoch has spent at
least the most that anyone recorded. A lying peer can waste budget this way, but can't give any
back. What the helper once promised about its own queries it can no longer know, so it discards
their results and never again vouches for them.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from helper.service.ledger import UNKNOWN_COLLECTOR
from helper.service.queries import Phase
from helper.service.state import HelperState
from protos.epsilon import MAX_EPSILON_UNITS, format_epsilon
from protos.errors import Cancelled
from protos.v1.peer_pb2 import Debit, LedgerPage

REPORT_FILE = "restore-report.txt"
# The mark that holds the sequence number that the ledger must reach before it can be trusted.
SEQUENCE_DUE = "sequence due"
# More debits than any real gap, and too few for a lying peer to run the numbers out.
_LONGEST_GAP = 2**36
_PAGE_ROWS = 2000


def is_behind(state: HelperState, sequences_seen: Iterable[int]) -> bool:
    """Once true, this stays true across restarts until `catch_up` has finished."""
    own, seen = state.ledger.sequence(), max(sequences_seen)
    if seen > own:
        state.database.raise_mark(SEQUENCE_DUE, min(seen, own + _LONGEST_GAP))
    return state.database.mark(SEQUENCE_DUE) > own


def ledger_pages(state: HelperState) -> Iterator[LedgerPage]:
    for rows in _pages(
        state,
        "SELECT charges.rowid, query_id, site, epoch, provider, units, fingerprint"
        " FROM charges LEFT JOIN collectors ON name = collector"
        " WHERE debited AND charges.rowid > ?",
    ):
        names = [field.name for field in Debit.DESCRIPTOR.fields]
        yield LedgerPage(debits=[Debit(**dict(zip(names, row, strict=True))) for row in rows])
    # An id that is still open here may be on its way to the other helper, for the first time.
    for rows in _pages(
        state, f"SELECT rowid, id FROM queries WHERE phase >= {Phase.RUNNING:d} AND rowid > ?"
    ):
        yield LedgerPage(query_ids=[query_id for (query_id,) in rows])


def catch_up(state: HelperState, pages: Iterable[LedgerPage]) -> str:
    """Merge both peers' ledgers into this one. Returns what changed, for the operator."""
    before, new_ids = _spending(state), 0
    discarded = state.queries.disown_all(
        Cancelled("the helper was restored from an earlier state; any charge for the query stands")
    )
    for page in pages:
        with state.database.transaction():
            new_ids += sum(map(state.queries.mark_used, page.query_ids))
            for debit in page.debits:
                _merge(state, debit)
    state.ledger.raise_sequence(state.database.mark(SEQUENCE_DUE))
    lines = [
        f"This helper was restored from an earlier state, and has caught up with its peers. "
        f"Stored results discarded: {discarded}. Used query ids added: {new_ids}."
    ]
    for (site, epoch, provider), units in sorted(_spending(state).items()):
        if units != (earlier := before[site, epoch, provider]):
            lines.append(
                f"{site!r}, epoch {epoch}, provider {provider!r}: epsilon spent went from "
                f"{format_epsilon(earlier)} to {format_epsilon(units)}."
            )
    lines.append(
        "Revoke again any collector that you revoked since. Those now registered: "
        f"{', '.join(state.collectors.certificates()) or 'none'}."
    )
    return "\n".join(lines)


def _merge(state: HelperState, debit: Debit) -> None:
    """Where accounts of one debit differ, the stricter holds. Two providers make two charges."""
    state.database.execute(
        "INSERT INTO charges VALUES (?1, ?2, ?3, ?4, ?5, ?6, 1)"
        " ON CONFLICT DO UPDATE SET debited = 1, units = max(units, ?6),"
        " collector = iif(collector = ?4, collector, ?7)",
        debit.query_id[:32],
        debit.site[:253],
        debit.epoch,
        state.collectors.name_of(debit.collector_fingerprint) or UNKNOWN_COLLECTOR,
        debit.provider[:261],
        min(debit.units, MAX_EPSILON_UNITS),
        UNKNOWN_COLLECTOR,
    )


def _spending(state: HelperState) -> Counter[tuple[str, int, str]]:
    spending: Counter[tuple[str, int, str]] = Counter()
    for site, epoch, provider, units in state.database.execute(
        "SELECT site, epoch, provider, units FROM charges"
    ):
        spending[site, epoch, provider] += units
    return spending


def _pages(state: HelperState, select: str) -> Iterator[list[list[Any]]]:
    """The rows of a statement whose first column is a row id, without that column."""
    last = 0
    while rows := state.database.execute(f"{select} ORDER BY 1 LIMIT {_PAGE_ROWS}", last):
        last = rows[-1][0]
        yield [row[1:] for row in rows]
