"""All-or-nothing release of a result.

An honest helper's shares complete the result for a collector that colludes with a cheat. So
none leave until both peers say that they too have committed the debit: otherwise a cheat could
have the two honest helpers take turns to pay, and double the budget.

When a release is cut off, the helper asks its peers until it can settle it. Either both have
stored, and it releases; or it abandons its shares, and refunds once both have done the same. One
of the two is honest, so a refund means that no honest helper's shares will ever be seen.
"""

import struct
from collections.abc import Mapping

from helper.mpc.session import Session
from helper.service.queries import Phase, Query
from helper.service.state import HelperState
from protos.errors import Cancelled, VerificationFailed
from protos.v1 import collector_pb2 as pb
from protos.v1.peer_pb2 import (
    STANDING_ABANDONED,
    STANDING_RELEASED,
    STANDING_STORED,
    STANDING_UNKNOWN,
    SettleRequest,
    SettleResponse,
    Standing,
)

_SEQUENCE = struct.Struct("<q")


def release(
    session: Session, state: HelperState, query_id: str, run_id: str, result: pb.QueryResult
) -> None:
    state.queries.store(query_id, result)
    statement = f"{query_id} {run_id} ".encode() + result.digest
    neighbours = dict(zip(state.peers, (session.left, session.right), strict=True))
    for neighbour in neighbours.values():
        neighbour.send("stored", _SEQUENCE.pack(state.ledger.sequence()) + statement)
    sequences = {}
    for peer, neighbour in neighbours.items():
        message = neighbour.receive("stored", _SEQUENCE.size + len(statement))
        if message[_SEQUENCE.size :] != statement:
            raise VerificationFailed(f"{neighbour.name} stored the result of another query or run")
        (sequences[peer],) = _SEQUENCE.unpack_from(message)
    state.queries.release(query_id, sequences)


def standing(state: HelperState, request: SettleRequest) -> Standing.ValueType:
    """What this helper vouches for to a peer that is settling a run."""
    query = state.queries.find(request.query_id)
    if query is None or not query.run_id or query.run_id != request.run_id:
        return STANDING_UNKNOWN
    state.queries.record_failures()
    if query.phase > Phase.RELEASED:
        return STANDING_ABANDONED
    if query.digest != request.digest:
        return STANDING_UNKNOWN
    return STANDING_RELEASED if query.phase == Phase.RELEASED else STANDING_STORED


def settle(state: HelperState, query: Query, answers: Mapping[int, SettleResponse]) -> None:
    """Take a release that was cut off as far as the answers of the peers that gave one allow."""
    said = [answer.standing for answer in answers.values()]
    stored = said.count(STANDING_STORED) + said.count(STANDING_RELEASED)
    cause = query.failure or Cancelled("the release was cut off")
    if query.phase == Phase.STORED:
        if stored == 2:
            state.queries.release(query.id, {peer: a.sequence for peer, a in answers.items()})
        if stored == len(said):
            return
        state.queries.abandon(query.id, cause)  # without all three, the shares are of no use
    if said.count(STANDING_ABANDONED) == 2:
        state.queries.close_abandoned(query.id, cause, refund=True)
    elif STANDING_UNKNOWN in said or STANDING_RELEASED in said:
        charged = type(cause)(f"{cause}; it stays charged, as a helper can't confirm abandoning it")
        state.queries.close_abandoned(query.id, charged, refund=False)
