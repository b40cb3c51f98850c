"""The projections in docs/sizing.md: `python -m benchmarks.sizing`."""

from dataclasses import replace

from protos.epsilon import UNITS_PER_EPSILON
from protos.parameters import QueryParameters
from report_collector import cost_model

_CORES_A_MACHINE = 16
_DOLLARS_A_GIGABYTE = 0.05
_DISTANT_MILLISECONDS = 30
_TOKENS_AN_EVENT = 0.155
_STANDARD = QueryParameters(
    site="shop.example",
    epsilon_units=UNITS_PER_EPSILON,
    cap=5000,
    breakdowns=256,
    value_bits=13,
    time_bits=22,
)
_EVENTS_AND_MACHINES = [(10**7, 1), (3 * 10**7, 1), (10**8, 1), (3 * 10**8, 4), (10**9, 8)]


def projections() -> str:
    return "\n".join(_row(events, machines) for events, machines in _EVENTS_AND_MACHINES)


def _row(events: int, machines: int) -> str:
    workers, tokens = machines * _CORES_A_MACHINE, round(events * _TOKENS_AN_EVENT)
    shards = max(workers, cost_model.usual_shards(events))
    job = cost_model.Job(events, tokens, events // 10, _STANDARD, shards=shards)
    first, further = cost_model.link_and_query(job), cost_model.further_query(job)
    opening = tokens * cost_model.SECONDS_A_TOKEN / _CORES_A_MACHINE
    distant = cost_model.link_and_query(replace(job, round_trip_milliseconds=_DISTANT_MILLISECONDS))
    cells = [
        f"{events // 10**6:,} million",
        str(machines),
        *(
            f"{seconds * cost_model.CORES_A_HELPER:,.0f} s"
            for seconds in (opening, first.seconds / workers, further.seconds / workers)
        ),
        *(
            f"{gigabytes:,.0f} GB, ${gigabytes * _DOLLARS_A_GIGABYTE:,.2f}"
            for gigabytes in (each.bytes_between_helpers / 3e9 for each in (first, distant))
        ),
    ]
    return f"| {' | '.join(cells)} |"


if __name__ == "__main__":
    print(projections())
