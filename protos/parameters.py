"""A query's public parameters, and the limits that hold in every network."""

from typing import Self

from pydantic import Field

from protos.epsilon import MAX_EPSILON_UNITS
from protos.errors import LimitExceeded
from protos.token import DEVICE_PROVIDER
from protos.v1 import collector_pb2
from protos.validation import Record

MAX_AMOUNT = 2**32 - 1
MAX_BREAKDOWNS = 2**20
MAX_CONSTRAINTS = 2**16
MAX_REPORTS = 2**30
MAX_TIME_BITS = 32


def check_limit(name: str, amount: int, limit: int) -> None:
    if amount > limit:
        raise LimitExceeded(f"{amount:,} is past the {name} limit of {limit:,}")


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

    @property
    def breakdown_bits(self) -> int:
        return max(self.breakdowns - 1, 1).bit_length()

    def to_proto(self) -> collector_pb2.Parameters:
        return collector_pb2.Parameters(**self.model_dump())

    @classmethod
    def from_proto(cls, message: collector_pb2.Parameters) -> Self:
        check_limit("breakdowns", message.breakdowns, MAX_BREAKDOWNS)
        check_limit("cap", message.cap, MAX_AMOUNT)
        fields = {name: getattr(message, name) for name in cls.model_fields}
        return cls.checked(fields, "query parameters")
