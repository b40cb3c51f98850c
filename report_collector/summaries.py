"""The sentences and small tables about a whole result, for the terminal and the report alike."""

from collections.abc import Sequence

from report_collector.figures import INTERVAL, readable_amount
from report_collector.lift import Lift
from report_collector.measures import CAPPED
from report_collector.result import Result
from report_collector.totals import Measure

Table = tuple[list[str], list[list[str]]]
PARTS_HEADER = ["figure", "most from one person", "part of epsilon", "95% noise"]


def charge_text(result: Result) -> str:
    epochs = ", ".join(map(str, result.charged_epochs))
    which = "each of the epochs" if len(result.charged_epochs) > 1 else "epoch"
    charge = f"epsilon {result.epsilon:f} for {which} {epochs}" if epochs else "nothing"
    return (
        f"Used {result.used:,} reports and dropped {sum(result.dropped.values()):,}. "
        f"Charged {result.site} {charge}."
    )


def drop_table(result: Result) -> Table:
    return ["dropped as", "by", "site", "sources", "triggers"], [
        [
            drop.reason,
            "all helpers" if len(drop.helpers) == 3 else ", ".join(drop.helpers) or "collector",
            drop.site or "unknown",
            f"{drop.sources:,}",
            f"{drop.triggers:,}",
        ]
        for drop in result.drops
    ]


def margin_text(measure: Measure) -> str:
    return readable_amount(measure.margin_steps, measure.unit, measure.denominator)


def figure_title(name: str) -> str:
    return "people who reached the cap" if name == CAPPED else name


def parts_table(released: Sequence[Measure]) -> Table:
    return PARTS_HEADER, [
        [
            figure_title(measure.name),
            f"{measure.cap:,f}",
            f"{measure.epsilon:f}",
            f"±{margin_text(measure)}",
        ]
        for measure in released
    ]


def capped_text(result: Result) -> str:
    if (people := result.reached_cap) is None:
        return ""
    return (
        f"People who reached the {result.measure} cap of {result.cap:,f}: {people.value:,f} "
        f"({INTERVAL} {people.low:,f} to {people.high:,f})."
    )


def lift_table(lifts: Sequence[Lift]) -> Table:
    test, control = f"test ({lifts[0].test_size:,})", f"control ({lifts[0].control_size:,})"
    return ["measure", test, control, "incremental", INTERVAL], [
        [
            lift.measure,
            *(f"{amount:,f}" for amount in (lift.test, lift.control, lift.incremental)),
            f"{lift.low:,f} to {lift.high:,f}",
        ]
        for lift in lifts
    ]
