"""A plan as text or JSON."""

import json
from dataclasses import asdict
from datetime import datetime
from decimal import Decimal
from typing import TextIO

from protos.command_line import printable
from report_collector.advice import Advice
from report_collector.cost_model import Estimate
from report_collector.option_values import option
from report_collector.output import JSON_FORMAT_VERSION, write_columns
from report_collector.plan import Plan
from report_collector.spending import Recurrence
from report_collector.summaries import PARTS_HEADER, figure_title


def write_plan_json(plan: Plan, out: TextIO) -> None:
    def text(value: Decimal | datetime) -> str:  # a float can't hold every amount
        return f"{value:f}" if isinstance(value, Decimal) else value.isoformat()

    print(
        json.dumps({"format": JSON_FORMAT_VERSION} | asdict(plan), indent=2, default=text), file=out
    )


def write_plan(plan: Plan, out: TextIO) -> None:
    advice = plan.advice
    write_columns(
        ["site", "epoch", "left out as", "sources", "triggers"],
        (
            [
                r.site or "",
                str(r.epoch or ""),
                r.dropped_as or "",
                f"{r.sources:,}",
                f"{r.triggers:,}",
            ]
            for r in plan.reports
        ),
        3,
        out,
    )
    print("A token that doesn't open is dropped too, which only the query can show.\n", file=out)

    write_columns(
        [f"budget of {plan.site}", "from", "left", "after this query"],
        (
            [f"epoch {b.epoch}", f"{b.starts:%F}", f"{b.available:f}", _after(b.available, advice)]
            for b in plan.budgets
        ),
        2,
        out,
    )
    if plan.recurrence:
        print(_sustainable(plan.recurrence, advice.settings[0].epsilon), file=out)

    print(file=out)
    write_columns(
        ["", "cap", "epsilon", "95% noise in each row", "cut by the cap"],
        (
            [
                s.name,
                f"{s.cap:f}",
                f"{s.epsilon:f}",
                f"±{s.margin:,f}",
                f"{s.cut / (advice.total or 1):.1%}",
            ]
            for s in advice.settings
        ),
        1,
        out,
    )
    if len(plan.figures) > 1:
        print(f"That is for {plan.measure}. With the first of these, the query releases:", file=out)
        write_columns(
            PARTS_HEADER,
            (
                [figure_title(f.name), f"{f.cap:,f}", f"{f.epsilon:f}", f"±{f.margin:,f}"]
                for f in plan.figures
            ),
            1,
            out,
        )
    average = (advice.total / max(plan.breakdowns, 1)).quantize(advice.total)
    noun = "value" if plan.measure == "value" else "count"
    print(
        f"If every trigger is attributed, the {plan.breakdowns:,} rows average a {noun} of "
        f"{average:,f} before the cap.",
        file=out,
    )
    if advice.epsilon_for_target is not None:
        print(_on_target(advice, advice.epsilon_for_target), file=out)

    first_cost, further_cost = _cost(plan.first_query), _cost(plan.further_query)
    cost = f"{first_cost}.\nA further query on these reports: {further_cost}"
    if plan.link_reusable:
        cost = f"{further_cost}, as they have linked these reports already"
    chosen = " ".join(f"{option(name)} {value}" for name, value in plan.chosen.items())
    verdict = f"be refused: {printable(plan.refusal)}" if plan.refusal else "be admitted"
    print(
        f"\nExpect about {cost}.\n{_distance(plan.round_trip_milliseconds)}"
        f"With {chosen} the query would {verdict}.\n"
        "Planning spent nothing.",
        file=out,
    )


def _after(available: Decimal, advice: Advice) -> str:
    left = available - advice.settings[0].epsilon
    return f"{left.normalize():f}" if left >= 0 else "too little"


def _sustainable(plan: Recurrence, epsilon: Decimal) -> str:
    text = (
        f"A run every {_duration(plan.every_seconds)} on the last "
        f"{_duration(plan.lookback_seconds)} charges an epoch up to {plan.runs_an_epoch:,} times, "
        f"so each run can spend epsilon {plan.epsilon:f}."
    )
    if epsilon > plan.epsilon:
        text += f" Epsilon {epsilon:f} would run out."
    if plan.epsilon_from_now < plan.epsilon:
        text += (
            f"\nEpochs that are partly spent allow only {plan.epsilon_from_now:f} until the runs "
            "have passed them, unless you use --skip-spent-epochs."
        )
    return text


def _on_target(advice: Advice, needed: Decimal) -> str:
    target = f"The target of {advice.target_error:,f} a row, for noise and average cut together,"
    if needed <= advice.affordable_epsilon:
        return f"{target} is met by the recommendation."
    return (
        f"{target} is out of reach.\nIt needs epsilon {needed:f}, and the budget allows "
        f"{advice.affordable_epsilon:f}. The recommendation comes closest.\n"
        "Fewer rows or a longer period make the same noise matter less."
    )


def _cost(estimate: Estimate) -> str:
    seconds = f"{estimate.seconds:.1f}" if estimate.seconds < 10 else f"{estimate.seconds:,.0f}"
    return f"{seconds} s and {estimate.bytes_between_helpers / 1e6:,.0f} MB between the helpers"


def _distance(milliseconds: int | None) -> str:
    if milliseconds is None:
        return "That is if the helpers are near each other, which their next query will show.\n"
    return f"That is for their round trip of {milliseconds} ms.\n" if milliseconds else ""


def _duration(seconds: int) -> str:
    units = ((86_400, "d"), (3600, "h"), (60, "m"), (1, "s"))
    return next(f"{seconds // size}{letter}" for size, letter in units if not seconds % size)
