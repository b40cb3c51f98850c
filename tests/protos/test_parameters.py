import pytest

from protos.errors import InvalidInput, LimitExceeded
from protos.parameters import MAX_AMOUNT, MAX_BREAKDOWNS, QueryParameters
from protos.v1.collector_pb2 import Parameters

FIELDS = {
    "site": "shop.example",
    "provider": "null",
    "epsilon_units": 10**18,
    "cap": MAX_AMOUNT,
    "breakdowns": MAX_BREAKDOWNS,
    "value_bits": 32,
    "time_bits": 31,
    "constraint_bits": 16,
    "max_dropped_sources": 5,
    "max_dropped_triggers": 7,
}


def test_every_field_crosses_the_wire():
    parameters = QueryParameters(**FIELDS)
    message = Parameters.FromString(parameters.to_proto().SerializeToString())
    assert QueryParameters.from_proto(message) == parameters
    assert set(Parameters.DESCRIPTOR.fields_by_name) == set(QueryParameters.model_fields)


@pytest.mark.parametrize(
    ("name", "value", "error"),
    [
        ("site", "shop.example\n", InvalidInput),
        ("provider", "", InvalidInput),
        ("epsilon_units", 0, InvalidInput),
        ("cap", 0, InvalidInput),
        ("value_bits", 33, InvalidInput),
        ("time_bits", 33, InvalidInput),
        ("constraint_bits", 17, InvalidInput),
        ("breakdowns", MAX_BREAKDOWNS + 1, LimitExceeded),
    ],
)
def test_a_bad_field_is_named(name, value, error):
    with pytest.raises(error, match=name):
        QueryParameters.from_proto(Parameters(**FIELDS | {name: value}))


def test_an_error_never_repeats_the_value():
    with pytest.raises(InvalidInput, match=r"^the query: site") as refusal:
        QueryParameters.checked(FIELDS | {"site": "A SECRET"}, "the query")
    assert "SECRET" not in str(refusal.value)


@pytest.mark.parametrize(("breakdowns", "bits"), [(0, 1), (1, 1), (2, 1), (3, 2), (2**20, 20)])
def test_the_breakdown_width_holds_the_last_key(breakdowns, bits):
    assert QueryParameters(**FIELDS | {"breakdowns": breakdowns}).breakdown_bits == bits
