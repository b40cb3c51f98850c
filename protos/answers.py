"""How a collector makes one result of the three helpers' answers."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from protos.errors import VerificationFailed
from protos.parameters import FigureName, QueryParameters
from protos.v1 import collector_pb2 as pb


def agreed_totals(
    answers: Sequence[pb.QueryResult], origins: Sequence[str], size: int
) -> NDArray[np.int64]:
    """Two helpers hold each share, so no one helper can change a total unnoticed."""
    totals = np.zeros(size, "<i8")
    for position, answer in enumerate(answers):
        following = (position + 1) % 3
        other = answers[following]
        for subject, agree in (
            ("what the query was", answer.digest == other.digest),
            ("which reports were dropped", answer.drops == other.drops),
            ("which epochs were charged", answer.charged_epochs == other.charged_epochs),
            ("their common share of the result", answer.right_share == other.left_share),
            ("the number of totals", len(answer.left_share) == totals.nbytes),
        ):
            if not agree:
                raise VerificationFailed(
                    f"{origins[position]} and {origins[following]} disagree about {subject}, "
                    "so the result can't be trusted; tell all three operators"
                )
        totals ^= np.frombuffer(answer.left_share, totals.dtype)
    return totals


def by_figure(
    totals: NDArray[np.int64], parameters: QueryParameters
) -> dict[FigureName, NDArray[np.int64]]:
    parts = np.split(totals, np.cumsum([figure.rows for figure in parameters.figures[:-1]], 0, int))
    return {figure.name: part for figure, part in zip(parameters.figures, parts, strict=True)}
