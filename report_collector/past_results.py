"""Every result that this account has paid for, kept until its owner deletes the file.

A file is two lines of JSON: all but the rows, which is enough for a list, and then the columns.
"""

import json
from dataclasses import asdict, dataclass
from datetime import datetime
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np

from protos.errors import IncompatibleVersion, InvalidInput
from protos.private_files import private_directory, write_private
from report_collector.result import Cost, Drop, Result
from report_collector.totals import Measure

FORMAT_VERSION = 1
_COLUMNS = ("labels", "impressions", "spend")


@dataclass(frozen=True)
class PastResult:
    query_id: str
    finished: datetime
    site: str
    measures: tuple[str, ...]
    columns: tuple[str, ...]
    rows: int
    epsilon: Decimal


class PastResults:
    def __init__(self, directory: Path) -> None:
        self._directory = directory

    def keep(self, result: Result) -> None:
        head = {name: getattr(result, name) for name in result.__dataclass_fields__}
        columns = {name: head.pop(name) for name in _COLUMNS}
        head |= {
            "format": FORMAT_VERSION,
            "rows": len(result.measures[0].totals),
            "measures": list(map(_described, result.measures)),
            "capped": result.capped and [_described(result.capped), result.capped.totals.tolist()],
            "drops": [asdict(drop) for drop in result.drops],
            "cost": asdict(result.cost),
        }
        columns["totals"] = [measure.totals for measure in result.measures]
        lines = json.dumps(head, default=str), json.dumps(columns, default=np.ndarray.tolist), ""
        private_directory(self._directory)
        write_private(self._path(result.query_id), "\n".join(lines).encode())

    def find(self, query_id: str) -> Result | None:
        if not query_id.isalnum() or not self._path(query_id).exists():
            return None
        head, columns = _read(self._path(query_id), lines=2)
        del head["rows"]
        measures = zip(head["measures"], columns["totals"], strict=True)
        return Result(
            **head
            | {
                "columns": tuple(head["columns"]),
                "labels": columns["labels"],
                "measures": tuple(_measure(*measure) for measure in measures),
                "trigger_columns": tuple(head["trigger_columns"]),
                "capped": head["capped"] and _measure(*head["capped"]),
                "arm_sizes": head["arm_sizes"] and tuple(head["arm_sizes"]),
                "impressions": np.array(columns["impressions"], np.int64),
                "spend": None if columns["spend"] is None else np.array(columns["spend"], float),
                "epsilon": Decimal(head["epsilon"]),
                "charged_epochs": tuple(head["charged_epochs"]),
                "drops": [Drop(**d | {"helpers": tuple(d["helpers"])}) for d in head["drops"]],
                "cost": Cost(**head["cost"]),
                "finished": datetime.fromisoformat(head["finished"]),
            }
        )

    def newest_first(self) -> list[PastResult]:
        heads = (_read(path, lines=1)[0] for path in self._directory.glob("*.jsonl"))
        results = [
            PastResult(
                query_id=head["query_id"],
                finished=datetime.fromisoformat(head["finished"]),
                site=head["site"],
                measures=tuple(name for name, *_ in head["measures"]),
                columns=tuple(head["columns"]),
                rows=head["rows"],
                epsilon=Decimal(head["epsilon"]),
            )
            for head in heads
        ]
        return sorted(results, key=lambda result: result.finished, reverse=True)

    def _path(self, query_id: str) -> Path:
        return self._directory / f"{query_id}.jsonl"


def _described(m: Measure) -> list[Any]:
    return [m.name, m.unit, m.cap_steps, m.epsilon_units, m.denominator]


def _measure(described: list[Any], totals: list[int]) -> Measure:
    name, unit, cap, epsilon, denominator = described
    return Measure(name, Decimal(unit), cap, epsilon, np.array(totals, np.int64), denominator)


def _read(path: Path, lines: int) -> list[Any]:
    try:
        with path.open("rb") as file:
            head = json.loads(file.readline())
            version = head.pop("format")
            if version == FORMAT_VERSION:
                return [head, *(json.loads(file.readline()) for _ in range(lines - 1))]
    except (ValueError, KeyError, TypeError, AttributeError):
        raise InvalidInput(
            f"{path} is damaged; delete it, and `result` can fetch it again within 30 days"
        ) from None
    raise IncompatibleVersion(
        f"{path} has format {version!r} and this release reads {FORMAT_VERSION}; upgrade"
    )
