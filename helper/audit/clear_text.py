"""What the helpers compute, written plainly on values in the clear, and the same job in private."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from helper.attribution.link import link
from helper.attribution.progress import Progress, unwatched
from helper.attribution.query import run_query
from helper.audit.trio import deal
from helper.mpc.session import Session
from protos.keystream import Words
from protos.parameters import QueryParameters
from protos.payload import PayloadLayout, SharePair


@dataclass(frozen=True)
class ClearQuery:
    parameters: QueryParameters
    match_keys: Words  # one for each token
    token_indexes: NDArray[np.int32]  # this and the rest have a row for each report
    is_trigger: NDArray[np.bool_]
    payload: Words

    def totals(self) -> list[int]:
        """Each breakdown's total before noise."""
        layout, cap = PayloadLayout.of(self.parameters), self.parameters.cap
        constraints: dict[int, int] = {}
        touches: dict[int, dict[str, int]] = {}
        spent: Counter[int] = Counter()
        totals: Counter[int] = Counter()
        people = self.match_keys[self.token_indexes].tolist()
        for person, is_trigger, limbs in zip(people, self.is_trigger, self.payload, strict=True):
            bits = int.from_bytes(limbs.tobytes(), "little")
            fields = (layout.trigger if is_trigger else layout.source).items()
            event = {name: (bits % (1 << at.stop)) >> at.start for name, at in fields}
            if constraints.get(person) != event["constraint"]:
                constraints[person] = event["constraint"]
                touches.pop(person, None)
            if not is_trigger:
                if event["active"]:
                    touches[person] = event
            elif person in touches and event["time"] <= touches[person]["expiry"]:
                credit = min(event["value"], cap - spent[person])
                spent[person] += credit
                totals[touches[person]["breakdown"]] += credit
        return [totals[key] for key in range(self.parameters.breakdowns)]


class SharedQuery:
    """A clear query dealt out in shares. Call it with each helper's session."""

    def __init__(self, query: ClearQuery) -> None:
        self.query = query
        self.match_keys = deal(query.match_keys.reshape(-1, 1))
        self.payload = deal(query.payload)

    def __call__(self, session: Session, progress: Progress = unwatched) -> SharePair:
        query, position = self.query, session.position
        table = link(session, self.match_keys[position], query.token_indexes, progress)
        return run_query(
            session, query.parameters, table, query.is_trigger, self.payload[position], progress
        )
