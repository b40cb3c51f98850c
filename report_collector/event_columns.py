"""SQL from the cells of a query's sources or triggers to the columns of the table `events`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from protos.parameters import MAX_AMOUNT
from report_collector import amounts
from report_collector.database import literal
from report_collector.query import Query

# Whatever their case, spaces, hyphens and underscores.
_KINDS = {
    "click": ("click", "clicks", "clicked", "clickthrough", "adclick"),
    "view": (
        "view",
        "views",
        "viewed",
        "viewthrough",
        "adview",
        "impression",
        "impressions",
        "imp",
    ),
}
_ARMS = {"test": ("test", "treatment", "treated"), "control": ("control", "holdout")}
_UNCUT_STEPS = 2**62


def source_labels(query: Query) -> list[str]:
    """Without a breakdown, all sources share one empty label."""
    return [f"label_{number}" for number in range(len(query.breakdown_columns) or 1)]


def trigger_labels(query: Query) -> list[str]:
    return [f"trigger_label_{number}" for number in range(len(query.trigger_columns))]


def needed_columns(query: Query, is_trigger: bool) -> list[str]:
    """The user's columns that are read as text."""
    own = [*query.breakdown_columns, *query.source_filter.columns]
    own += filter(None, [query.kind, query.arm])
    own = [*query.trigger_columns, *query.trigger_filter.columns] if is_trigger else own
    return list(dict.fromkeys([*own, *filter(None, [query.constraint])]))


@dataclass(frozen=True)
class EventColumns:
    query: Query
    is_trigger: bool
    cell_of: Callable[[str], str]
    amount: str | None  # a trigger's value or a source's cost
    arm: str | None = None  # of every source, if its file is one arm's

    def selected(self) -> dict[str, str]:
        query = self.query
        columns = {"is_trigger": str(self.is_trigger), "active": self._active()}
        if query.constraint:
            columns["constraint_label"] = self._text(query.constraint)
        if self.is_trigger:
            # Values above the cap still settle a tie between triggers of different rows.
            uncut = query.proportional or query.trigger_columns
            steps = self._steps(_UNCUT_STEPS if uncut else query.cap_steps)
            columns["steps"] = f"CASE WHEN {self._active()} THEN {steps} ELSE 0 END"
            labels = zip(trigger_labels(query), query.trigger_columns, strict=True)
            return columns | {label: self._text(name) for label, name in labels}
        columns["cost"] = self.amount or "NULL"
        texts = list(map(self._text, query.breakdown_columns))
        if query.is_lift:
            texts = [self._meaning(query.arm, _ARMS) if query.arm else literal(str(self.arm))]
        if query.kind:
            columns["click"] = f"{self._meaning(query.kind, _KINDS)} = 'click'"
        return columns | dict(zip(source_labels(query), texts, strict=False))

    def faults(self) -> list[tuple[str, str]]:
        """A condition for each kind of row that stops the query, with its message."""
        query, faults = self.query, []
        if self.is_trigger and query.proportional:
            most = MAX_AMOUNT * query.coarsening
            message = (
                f"the value is past the limit of {most * query.step:,f} for --capping "
                "proportional; choose a coarser --resolution"
            )
            faults.append((f"{self._steps(_UNCUT_STEPS)} > {most}", literal(message)))
        for option, column, meanings in ("--kind", query.kind, _KINDS), ("--arm", query.arm, _ARMS):
            if column and not self.is_trigger:
                before = literal(f'{option} {column} is "')
                after = literal(f'", which is neither {" nor ".join(meanings)}')
                message = f"{before} || left({self.cell_of(column)}, 60) || {after}"
                faults.append((f"{self._meaning(column, meanings)} IS NULL", message))
        return [(f"{fault} AND {self._active()}", message) for fault, message in faults]

    def _text(self, name: str) -> str:
        # Systems store an accented letter in two ways, and both are one label.
        return f"nfc_normalize({self.cell_of(name)})"

    def _active(self) -> str:
        query = self.query
        return (query.trigger_filter if self.is_trigger else query.source_filter).sql(self._text)

    def _steps(self, most: int) -> str:
        return amounts.steps(self.amount or "1", self.query.step, most)

    def _meaning(self, column: str, spellings: Mapping[str, tuple[str, ...]]) -> str:
        """NULL for any other text."""
        cell = self.cell_of(column)
        cases = " ".join(
            f"WHEN {text} IN ({', '.join(map(literal, words))}) THEN '{meaning}'"
            for text in (cell, f"translate(lower({cell}), ' -_', '')")  # the first is quicker
            for meaning, words in spellings.items()
        )
        return f"CASE {cases} END"
