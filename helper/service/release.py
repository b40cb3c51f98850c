"""All-or-nothing release of a result.

An honest helper's shares complete the result for a collector that colludes with a cheat. So
none leave until both peers say that they too have committed the debit: otherwise a cheat could
have the two honest helpers take turns to pay, and double the budget.
"""

from helper.mpc.session import Session
from helper.service.queries import Queries
from protos.errors import VerificationFailed
from protos.v1 import collector_pb2 as pb


def release(
    session: Session, queries: Queries, query_id: str, run_id: str, result: pb.QueryResult
) -> None:
    queries.store(query_id, result)
    statement = f"{query_id} {run_id} ".encode() + result.digest
    for neighbour in (session.left, session.right):
        neighbour.send("stored", statement)
    for neighbour in (session.left, session.right):
        if neighbour.receive("stored", len(statement)) != statement:
            raise VerificationFailed(f"{neighbour.name} stored the result of another query or run")
    queries.release(query_id)
