"""How a collector makes one result of the three helpers' answers."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from protos.errors import VerificationFailed
from protos.v1 import collector_pb2 as pb


def agreed_totals(
    answers: Sequence[pb.QueryResult], origins: Sequence[str], breakdowns: int
) -> NDArray[np.int64]:
    """Two helpers hold each share, so no one helper can change a total unnoticed."""
    totals = np.zeros(breakdowns, "<i8")
    for position, answer in enumerate(answers):
        following = (position + 1) % 3
        other = answers[following]
        for subject, agree in (
            ("what the query was", answer.digest == other.digest),
            ("which reports were dropped", answer.drops == other.drops),
            ("which epochs were charged", answer.charged_epochs == other.charged_epochs),
            ("their common share of the result", answer.right_share == other.left_share),
            ("the number of breakdowns", len(answer.left_share) == totals.nbytes),
        ):
            if not agree:
                raise VerificationFailed(
                    f"{origins[position]} and {origins[following]} disagree about {subject}, "
                    "so the result can't be trusted; tell all three operators"
                )
        totals ^= np.frombuffer(answer.left_share, totals.dtype)
    return totals
