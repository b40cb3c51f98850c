"""A measured run beside what `plan` would have said."""

from dataclasses import replace
from decimal import Decimal

from benchmarks.query_run import QueryRun
from benchmarks.workload import Workload
from report_collector import cost_model


def against_the_model(
    workload: Workload, run: QueryRun, shards: int = 0, round_trip: int = 0
) -> str:
    job = workload.job(Decimal(str(run.result["epsilon"])))
    job = replace(job, shards=shards, round_trip_milliseconds=round_trip)
    linked_before = run.seconds["link"] == 0
    estimate = cost_model.further_query(job) if linked_before else cost_model.link_and_query(job)
    return (
        f"model {estimate.seconds / run.computing_seconds:.2f} of the time, "
        f"{estimate.bytes_between_helpers / run.events / run.bytes_an_event:.2f} of the bytes"
    )
