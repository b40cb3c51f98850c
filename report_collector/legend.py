"""What the collector keeps to itself, and needs in order to read the helpers' answer."""

from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Self

from protos.parameters import QueryParameters
from protos.v1.collector_pb2 import TokenGroup
from report_collector.array_file import ArrayFile


@dataclass(frozen=True)
class Legend:
    parameters: QueryParameters
    unit: Decimal  # what the helpers' 1 is worth
    first_measure: str  # what the helpers' values are: value, count, conversions or people
    columns: tuple[str, ...]
    labels: list[list[str]]  # for each of the sources' columns, the label of each breakdown key
    trigger_labels: list[list[str]]  # the same for the triggers' columns, which come last
    arm_sizes: tuple[int, int] | None
    malformed: tuple[int, int]  # sources and triggers whose token doesn't parse
    groups: list[TokenGroup]
    reports: ArrayFile  # as in protos/report_list.py
    impressions: list[int]  # active sources of each breakdown key
    costs: list[float] | None  # and the sum of their cost column
    skipped: list[tuple[str, int, int]]  # by site, sources and triggers from skipped epochs

    def to_fields(self) -> dict[str, Any]:
        """All but the reports, for JSON."""
        fields = vars(self) | {
            "parameters": self.parameters.model_dump(),
            "unit": str(self.unit),
            "groups": [[g.labels, g.tokens, g.sources, g.triggers] for g in self.groups],
        }
        del fields["reports"]
        return fields

    @classmethod
    def from_fields(cls, fields: dict[str, Any], reports: ArrayFile) -> Self:
        typed: dict[str, Any] = {
            "parameters": QueryParameters.checked(fields["parameters"], str(reports.path.parent)),
            "unit": Decimal(fields["unit"]),
            "columns": tuple(fields["columns"]),
            "arm_sizes": fields["arm_sizes"] and tuple(fields["arm_sizes"]),
            "malformed": tuple(fields["malformed"]),
            "groups": [
                TokenGroup(labels=labels, tokens=tokens, sources=sources, triggers=triggers)
                for labels, tokens, sources, triggers in fields["groups"]
            ],
            "skipped": [tuple(drop) for drop in fields["skipped"]],
        }
        return cls(**fields | typed, reports=reports)
