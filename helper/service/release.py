"""All-or-nothing release of a result.

An honest helper's shares complete the result for a collector that colludes with a cheat. So
none leave until both peers say that they too have committed the debit: otherwise a cheat could
have the two honest helpers take turns to pay, and double the budget.

When a release is cut off, the helper asks its peers until it can settle it. Either both have
stored, and it releases; or it abandons its shares, and refunds once both have done the same. One
of the two is honest, so a refund means that no honest helper's shares will ever be seen.

A helper that was restored to an earlier state could break these promises unawares. So it raises
its sequence number before it asks for the word on which it would release, and a peer gives that
word only after recording the number. Any state from before then is behind what the peer has seen.
"""

import struct
from collections.abc import Callable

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

# Puts a question to a peer. None if it gives no answer.
Ask = Callable[[int, SettleRequest], SettleResponse | None]

_SEQUENCE = struct.Struct("<q")


def release(
    session: Session, state: HelperState, query_id: str, run_id: str, result: pb.QueryResult
) -> None:
    statement = f"{query_id} {run_id} ".encode() + result.digest
    _declare(session, state, "about to store", statement)
    state.queries.store(query_id, result)
    _declare(session, state, "stored", statement)
    state.queries.release(query_id)


def settle_all(state: HelperState, ask: Ask) -> None:
    """Take each release that was cut off as far as the peers' answers allow."""
    for query in state.queries.unsettled():
        request = SettleRequest(
            query_id=query.id,
            run_id=query.run_id,
            digest=query.digest,
            sequence=state.ledger.next_sequence(),
        )
        said = []
        for peer in state.peers:
            if (response := ask(peer, request)) is not None:
                state.ledger.sequence_of(peer, response.sequence)
                said.append(response.standing)
        _settle(state, query, said)


def answer(state: HelperState, peer: int, request: SettleRequest) -> SettleResponse:
    state.ledger.sequence_of(peer, request.sequence)
    return SettleResponse(standing=_standing(state, request), sequence=state.ledger.sequence())


def _declare(session: Session, state: HelperState, step: str, statement: bytes) -> None:
    """Returns once both peers have declared the same, and their sequence numbers are recorded."""
    own = _SEQUENCE.pack(state.ledger.next_sequence()) + statement
    neighbours = session.left, session.right
    for neighbour in neighbours:
        neighbour.send(step, own)
    for peer, neighbour in zip(state.peers, neighbours, strict=True):
        message = neighbour.receive(step, len(own))
        state.ledger.sequence_of(peer, *_SEQUENCE.unpack_from(message))
        if message[_SEQUENCE.size :] != statement:
            raise VerificationFailed(f"{neighbour.name} has the result of another query or run")


def _standing(state: HelperState, request: SettleRequest) -> Standing.ValueType:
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


def _settle(state: HelperState, query: Query, said: list[Standing.ValueType]) -> None:
    stored = said.count(STANDING_STORED) + said.count(STANDING_RELEASED)
    cause = query.failure or Cancelled("the release was cut off")
    if query.phase == Phase.STORED:
        if stored == 2:
            state.queries.release(query.id)
        if stored == len(said):
            return
        state.queries.abandon(query.id, cause)  # without all three, the shares are of no use
    if said.count(STANDING_ABANDONED) == 2:
        state.queries.close_abandoned(query.id, cause, refund=True)
    elif STANDING_UNKNOWN in said or STANDING_RELEASED in said:
        charged = type(cause)(f"{cause}; it stays charged, as a helper can't confirm abandoning it")
        state.queries.close_abandoned(query.id, charged, refund=False)
