"""The report collector: from files of reports to a noised histogram.

    query = Query(site="shop.example", sources="ads.csv", triggers="sales.csv",
                  by="campaign", cap=100, epsilon=1, window="7d")
    for row in Collector("collector.toml").run(query).rows:
        print(row.breakdown["campaign"], row.value, row.low, row.high)

Every refusal is an `IpaError`; `protos.errors` has its kinds.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from protos.errors import IpaError as IpaError
    from report_collector.collector import Collector as Collector
    from report_collector.encrypt import encrypt_file as encrypt_file
    from report_collector.figures import Analysis as Analysis
    from report_collector.ingestion import ingest as ingest
    from report_collector.ingestion import prune as prune
    from report_collector.inquiries import Budget as Budget
    from report_collector.inquiries import HelperStatus as HelperStatus
    from report_collector.inquiries import Status as Status
    from report_collector.lift import Lift as Lift
    from report_collector.progress import Progress as Progress
    from report_collector.query import Query as Query
    from report_collector.reading import Reading as Reading
    from report_collector.result import Cost as Cost
    from report_collector.result import Drop as Drop
    from report_collector.result import Result as Result
    from report_collector.result import Row as Row
    from report_collector.simulate import simulate_traffic as simulate_traffic
    from report_collector.spend import Spend as Spend
    from report_collector.totals import Measure as Measure

# Loaded on first use, so that `--help` and worker processes don't wait for gRPC and DuckDB.
_HOMES = {
    "IpaError": "protos.errors",
    "Analysis": ".figures",
    "Spend": ".spend",
    "Lift": ".lift",
    "Measure": ".totals",
    "Collector": ".collector",
    "encrypt_file": ".encrypt",
    "ingest": ".ingestion",
    "prune": ".ingestion",
    "Reading": ".reading",
    "Progress": ".progress",
    "Query": ".query",
    "simulate_traffic": ".simulate",
} | dict.fromkeys(["Cost", "Drop", "Result", "Row"], ".result")
_HOMES |= dict.fromkeys(["Budget", "HelperStatus", "Status"], ".inquiries")

if not TYPE_CHECKING:
    __all__ = sorted(_HOMES)

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(_HOMES[name], __name__), name)
