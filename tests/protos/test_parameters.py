import pytest

from protos.errors import InvalidInput, LimitExceeded
from protos.parameters import MAX_AMOUNT, MAX_BREAKDOWNS, MAX_REPORTS, QueryParameters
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
    "touches": 1,
    "trigger_breakdowns": 1,
    "conversions_cap": 1,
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


@pytest.mark.parametrize(
    ("changes", "error", "named"),
    [
        ({"first_touch": True, "touches": 2}, InvalidInput, "first_touch"),
        ({"people_epsilon_units": 1, "touches": 2}, InvalidInput, "people"),
        ({"capped_epsilon_units": 10**18}, InvalidInput, "parts of epsilon"),
        ({"touches": 6}, InvalidInput, "touches"),
        ({"trigger_breakdowns": 2}, LimitExceeded, "breakdowns"),
        ({"touches": 2, "epsilon_units": 1}, LimitExceeded, "noise scale"),
    ],
)
def test_a_senseless_combination_is_named(changes, error, named):
    with pytest.raises(error, match=named):
        QueryParameters.from_proto(Parameters(**FIELDS | changes))


def test_the_figures_share_out_exactly_what_is_charged():
    parts = {"conversions_epsilon_units": 3, "conversions_cap": 4, "capped_epsilon_units": 2}
    asked = {"cap": 7, "breakdowns": 5, "trigger_breakdowns": 2, "touches": 3, "epsilon_units": 10}
    assert QueryParameters(**FIELDS | parts | asked).figures == [
        ("value", 10, 42, 5),
        ("conversions", 10, 24, 3),
        ("capped", 1, 1, 2),
    ]


def test_totals_that_could_wrap_are_refused():
    QueryParameters(**FIELDS).check_totals_fit(MAX_REPORTS)
    with pytest.raises(LimitExceeded, match="triggers"):
        QueryParameters(**FIELDS | {"touches": 5}).check_totals_fit(20_000_000)
