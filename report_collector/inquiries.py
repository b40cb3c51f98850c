"""Questions that cost nothing: where a query stands, and what is left of a budget."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import Any

from protos.epochs import MAX_EPOCH, epoch_start
from protos.epsilon import format_epsilon
from protos.errors import IpaError, NotAuthorised, UnknownQuery
from protos.v1 import collector_pb2 as pb
from report_collector.helpers import Helper, Helpers

_ANSWER_SECONDS = 3
_STATES = {
    number: name.removeprefix("STATE_").lower() for name, number in pb.State.items() if number
}
# A query as a whole is in the first of these states that any helper is in.
_DECIDING = (
    "settling",
    "failed",
    "cancelled",
    "refused",
    "unreachable",
    "uploading",
    "running",
    "queued",
)


@dataclass(frozen=True)
class HelperStatus:
    origin: str
    state: str  # a state in collector.proto, or "unknown", "refused" or "unreachable"
    stage: str = ""
    progress: float = 0
    cause: str = ""
    charged: bool = False


@dataclass(frozen=True)
class Status:
    query_id: str
    helpers: tuple[HelperStatus, ...]
    refusal: str = ""  # why the upload was refused, if it was

    @property
    def state(self) -> str:
        states = {helper.state for helper in self.helpers}
        if self.refusal and states == {"unknown"}:
            return "failed"
        agreed = "done" if states == {"done"} else "unknown"
        return next((state for state in _DECIDING if state in states), agreed)

    @property
    def ended_free(self) -> bool:
        """Whether all three confirm that the query has no result and no charge, and never will."""
        ended = ("failed", "cancelled", "unknown")
        return all(helper.state in ended and not helper.charged for helper in self.helpers)


@dataclass(frozen=True)
class Budget:
    """One site's epsilon for one epoch, by the least generous of the three ledgers."""

    site: str
    epoch: int
    starts: datetime
    total: Decimal
    spent: Decimal  # by all collectors, with what running queries have reserved
    allowance: Decimal  # for this collector, before anything was spent
    available: Decimal  # to this collector
    provider: str | None
    ledgers_agree: bool


def ask_status(helpers: Helpers, query_id: str, attempt_id: str, refusal: str = "") -> Status:
    request = pb.GetStatusRequest(query_id=attempt_id)
    return Status(
        query_id, tuple(helpers.each(lambda h: _status(h, h.stub.GetStatus, request))), refusal
    )


def ask_to_cancel(helpers: Helpers, query_id: str, attempt_id: str, refusal: str = "") -> Status:
    request = pb.QueryRef(query_id=attempt_id)
    return Status(
        query_id, tuple(helpers.each(lambda h: _status(h, h.stub.CancelQuery, request))), refusal
    )


def ask_budget(helpers: Helpers, site: str) -> list[Budget]:
    """The epochs that all three helpers hold in retention, oldest first."""
    request = pb.GetBudgetRequest(site=site)
    answers = helpers.each(lambda helper: helper.call(helper.stub.GetBudget, request))
    ledgers = [{row.epoch: row for row in answer.epochs} for answer in answers]
    epochs = sorted(set(range(MAX_EPOCH + 1)).intersection(*ledgers))
    return [_budget(site, [ledger[epoch] for ledger in ledgers]) for epoch in epochs]


def _budget(site: str, rows: Sequence[pb.EpochBudget]) -> Budget:
    return Budget(
        site=site,
        epoch=rows[0].epoch,
        starts=epoch_start(rows[0].epoch),
        total=Decimal(format_epsilon(min(row.total_units for row in rows))),
        spent=Decimal(format_epsilon(max(row.spent_units for row in rows))),
        allowance=Decimal(format_epsilon(min(row.allowance_units for row in rows))),
        available=Decimal(format_epsilon(min(row.available_units for row in rows))),
        provider=max(row.provider for row in rows) or None,
        ledgers_agree=len({row.spent_units for row in rows}) == 1,
    )


def _status(helper: Helper, method: Any, request: Any) -> HelperStatus:
    """One helper that is down must not hide what the others have to say."""
    origin = helper.card.origin
    try:
        status = helper.call_once(method, request, _ANSWER_SECONDS)
    except UnknownQuery:
        return HelperStatus(origin, "unknown")
    except IpaError as error:
        state = "refused" if isinstance(error, NotAuthorised) else "unreachable"
        return HelperStatus(origin, state, cause=str(error).removeprefix(f"{origin}: "))
    progress = round(status.progress, 3) if 0 <= status.progress <= 1 else 0
    state = _STATES.get(status.state, "unreachable")
    return HelperStatus(
        origin, state, status.stage, progress, status.failure.message, status.charged
    )
