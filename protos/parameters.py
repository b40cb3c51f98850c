"""A query's public parameters, the figures that they release, and the limits of every network."""

from fractions import Fraction
from math import lcm
from typing import Literal, NamedTuple, Self

from pydantic import Field, model_validator

from protos.epsilon import MAX_EPSILON_UNITS, UNITS_PER_EPSILON
from protos.errors import LimitExceeded
from protos.token import DEVICE_PROVIDER
from protos.v1 import collector_pb2
from protos.validation import Record

MAX_AMOUNT = 2**32 - 1
MAX_BREAKDOWNS = 2**20
MAX_CONSTRAINTS = 2**16
MAX_REPORTS = 2**30
MAX_TIME_BITS = 32
MAX_TOUCHES = 5

FigureName = Literal["value", "conversions", "people", "capped"]


def check_limit(name: str, amount: int, limit: int) -> None:
    if amount > limit:
        raise LimitExceeded(f"{amount:,} is past the {name} limit of {limit:,}")


class Figure(NamedTuple):
    """Noised totals. One person adds at most `sensitivity` to them, over all their rows."""

    name: FigureName
    rows: int
    sensitivity: int
    epsilon_units: int

    @property
    def noise_scale(self) -> Fraction:
        return Fraction(self.sensitivity * UNITS_PER_EPSILON, self.epsilon_units)


class QueryParameters(Record):
    """Each field is explained in collector.proto."""

    site: str = Field(pattern=r"^[a-z0-9._-]{1,253}$")
    provider: str = Field(default=DEVICE_PROVIDER, pattern=r"^[\x21-\x7e]{1,261}$")
    epsilon_units: int = Field(ge=1, le=MAX_EPSILON_UNITS)
    cap: int = Field(ge=1, le=MAX_AMOUNT)
    breakdowns: int = Field(ge=0, le=MAX_BREAKDOWNS)
    value_bits: int = Field(ge=1, le=MAX_AMOUNT.bit_length())
    time_bits: int = Field(default=0, ge=0, le=MAX_TIME_BITS)
    constraint_bits: int = Field(default=0, ge=0, le=(MAX_CONSTRAINTS - 1).bit_length())
    max_dropped_sources: int = Field(default=0, ge=0, le=MAX_REPORTS)
    max_dropped_triggers: int = Field(default=0, ge=0, le=MAX_REPORTS)
    first_touch: bool = False
    touches: int = Field(default=1, ge=1, le=MAX_TOUCHES)
    clicks_first: bool = False
    trigger_breakdowns: int = Field(default=1, ge=0, le=MAX_BREAKDOWNS)
    proportional: bool = False
    conversions_epsilon_units: int = Field(default=0, ge=0)
    conversions_cap: int = Field(default=1, ge=1, le=MAX_AMOUNT)
    people_epsilon_units: int = Field(default=0, ge=0)
    capped_epsilon_units: int = Field(default=0, ge=0)

    @model_validator(mode="after")
    def _check_combination(self) -> Self:
        if self.first_touch and self.touches > 1:
            raise ValueError("first_touch credits one source, so touches must be 1")
        if self.people_epsilon_units and self.touches > 1:
            raise ValueError("people count in one breakdown each, so touches must be 1")
        if self.figures[0].epsilon_units < 1:
            raise ValueError("the other figures' parts of epsilon leave none for the values")
        check_limit("breakdowns", self.rows, MAX_BREAKDOWNS)
        for figure in self.figures:
            check_limit("noise scale", int(figure.noise_scale), MAX_AMOUNT * UNITS_PER_EPSILON)
        return self

    @property
    def breakdown_bits(self) -> int:
        return max(self.breakdowns - 1, 1).bit_length()

    @property
    def trigger_breakdown_bits(self) -> int:
        return max(self.trigger_breakdowns - 1, 0).bit_length()

    @property
    def rows(self) -> int:
        return self.breakdowns * self.trigger_breakdowns

    @property
    def denominator(self) -> int:
        """Totals count in parts this small, so that any number of touches divides a credit."""
        return lcm(*range(1, self.touches + 1))

    @property
    def figures(self) -> list[Figure]:
        """In the order of the result. Their parts of epsilon add up to the charge."""
        rows, parts = self.rows, self.denominator
        others = [
            Figure(
                "conversions", rows, self.conversions_cap * parts, self.conversions_epsilon_units
            ),
            Figure("people", rows, 1, self.people_epsilon_units),
            Figure("capped", 1, 1, self.capped_epsilon_units),
        ]
        rest = self.epsilon_units - sum(figure.epsilon_units for figure in others)
        values = Figure("value", rows, self.cap * parts, rest)
        return [values, *(figure for figure in others if figure.epsilon_units)]

    @property
    def result_size(self) -> int:
        return sum(figure.rows for figure in self.figures)

    def check_totals_fit(self, triggers: int) -> None:
        """With the limit on the noise scale, this keeps a result within 64 signed bits."""
        largest = max(figure.sensitivity for figure in self.figures)
        check_limit("triggers (for this cap and these touches)", triggers, 2**62 // largest)

    def to_proto(self) -> collector_pb2.Parameters:
        return collector_pb2.Parameters(**self.model_dump())

    @classmethod
    def from_proto(cls, message: collector_pb2.Parameters) -> Self:
        check_limit("breakdowns", message.breakdowns, MAX_BREAKDOWNS)
        check_limit("cap", message.cap, MAX_AMOUNT)
        fields = {name: getattr(message, name) for name in cls.model_fields}
        return cls.checked(fields, "query parameters")
