"""What each breakdown cost, from a file such as an ad platform's export."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from protos.errors import InvalidInput
from report_collector.database import scratch_database
from report_collector.progress import Progress
from report_collector.reading import File, Reading
from report_collector.result import Result
from report_collector.sheet import Sheet
from report_collector.table_files import TableFile


@dataclass(frozen=True)
class Spend:
    columns: tuple[str, ...]
    amounts: Mapping[tuple[str, ...], float]  # by labels

    @classmethod
    def read(cls, path: File, by: Sequence[str], reading: Reading | None = None) -> Self:
        """Add up the column `spend`, or `cost`, over the lines that have the same labels."""
        try:
            file = TableFile.open(path, [*by, "spend"], reading)
        except InvalidInput as no_spend:
            try:
                file = TableFile.open(path, [*by, "cost"], reading)
            except InvalidInput:
                raise no_spend from None
        labels = {f"label_{number}": file.text(name) for number, name in enumerate(by)}
        money = file.text("spend" if file.has("spend") else "cost")
        with scratch_database() as database:
            sheet = Sheet.load(database, file, labels | {"money": money})
            total = f"sum({sheet.amounts('money', 'spend')})::DOUBLE"
            rows = database.execute(
                f"SELECT {', '.join([*labels, total])} FROM sheet GROUP BY ALL ORDER BY ALL"
            ).fetchall()
        return cls(tuple(by), {row[:-1]: row[-1] for row in rows if row[-1] is not None})

    def added_to(self, result: Result, progress: Progress | None = None) -> Result:
        """The result with this spend, in place of any other. `progress` hears of mismatches."""
        if result.arm_sizes is not None:
            raise InvalidInput("--spend doesn't go with a lift study")
        if self.columns != (by := result.source_columns):
            raise InvalidInput(f"this spend is by {self.columns}, the result's sources by {by}")
        rows = [row[: len(by)] for row in list(result.breakdowns())[:: result.rows_a_source]]
        spend = np.array([self.amounts.get(labels, np.nan) for labels in rows], np.float64)
        unknown = [rows[row] for row in np.flatnonzero(np.isnan(spend)).tolist()]
        for mismatches, what in (
            (sorted(set(self.amounts).difference(rows)), "Spend that matches no row"),
            (unknown, "Rows with no spend"),
        ):
            if mismatches and progress is not None:
                first = " / ".join(mismatches[0])
                progress.note(f"{what}: {len(mismatches):,}, such as {first[:100]!r}.")
        return replace(result, spend=spend)
