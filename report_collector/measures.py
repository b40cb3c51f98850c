"""The options that say what is measured, under which caps, and with which parts of epsilon."""

import math
import re
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

from protos.epsilon import format_epsilon
from protos.errors import InvalidInput
from protos.parameters import MAX_AMOUNT, check_limit
from report_collector.option_values import Number, check_choice, option, whole_number
from report_collector.reading import Texts, listed

MEASURES = ("value", "conversions", "people")
CAPPED = "capped"
CAP_FIELDS = {"value": "cap", "conversions": "conversions_cap"}
_SHARE = re.compile(r"([0-9]{1,3}/[1-9][0-9]{0,8}|[0-9]{0,3}\.?[0-9]{1,18}) ?(%?)")


@dataclass(frozen=True, kw_only=True)
class MeasureOptions:
    measure: Texts = ()  # each NAME or NAME=SHARE
    cap: Number | None = None
    conversions_cap: int | str | None = None
    capping: str | None = None
    count: bool = False
    count_capped: Number | None = None
    resolution: Number | None = None

    def _check_measures(self) -> None:
        check_choice("capping", self.capping, ("in-order", "proportional"))
        measured = self.shares
        if self.count and self.measure:
            raise InvalidInput("give --count or --measure; --measure conversions is the count")
        if self.proportional and (self.count or "value" not in measured):
            raise InvalidInput(
                "--capping proportional scales values down, and would round counts to nothing; "
                "it goes with --measure value, and not with --count"
            )
        if self.resolution is not None and "value" not in measured:
            raise InvalidInput("--resolution goes with --measure value; counts are whole numbers")
        if CAPPED in measured and self.first_measure == "people":
            raise InvalidInput("--count-capped has no cap to look at with --measure people alone")
        for name, field in CAP_FIELDS.items():
            if name not in measured and getattr(self, field) is not None:
                raise InvalidInput(
                    f"{option(field)} goes with --measure {name}. Value has --cap, conversions "
                    "have --conversions-cap, and people count once each"
                )
        for name, field in CAP_FIELDS.items():
            if name in measured and getattr(self, field) is None:
                raise InvalidInput(f"a query of {name} needs {option(field)}")
        check_limit("--conversions-cap", self.most_conversions, MAX_AMOUNT)

    @property
    def proportional(self) -> bool:
        return self.capping == "proportional"

    @property
    def most_conversions(self) -> int:
        given = self.conversions_cap
        return 1 if given is None else whole_number("conversions_cap", given)

    @property
    def first_measure(self) -> str:
        """The one that the helpers compute as values, and that ranks the rows."""
        return next(iter(self.shares))

    @property
    def counts_beside_values(self) -> bool:
        """Whether the helpers also count triggers, which they do whatever their values."""
        return len(self.shares.keys() - {CAPPED}) > 1

    @cached_property
    def shares(self) -> dict[str, Fraction]:
        """Each figure's share of epsilon, in the order of the result."""
        stated: dict[str, Fraction | None] = {}
        only_counts = self.cap is None and self.conversions_cap is not None and not self.count
        for text in listed(self.measure) or ["conversions" if only_counts else "value"]:
            name, has_share, share = (part.strip() for part in text.partition("="))
            check_choice("measure", name, MEASURES)
            if name in stated:
                raise InvalidInput(f"--measure {name} is given twice")
            stated[name] = _share(f"--measure {name}", share) if has_share else None
        if self.count_capped is not None:
            stated[CAPPED] = _share("--count-capped", self.count_capped)
        left = 1 - sum(filter(None, stated.values()), Fraction())
        unstated = [name for name, share in stated.items() if share is None]
        if left <= 0 if unstated else left != 0:
            options = "--measure and --count-capped" if CAPPED in stated else "--measure"
            fault = f"which leaves nothing for {unstated[0]}" if unstated else "not 100%"
            raise InvalidInput(
                f"the shares of epsilon in {options} add up to {float(100 * (1 - left)):.12g}%, "
                f"{fault}; a measure without a share gets what is left"
            )
        return {
            name: stated[name] or left / len(unstated)
            for name in (*MEASURES, CAPPED)
            if name in stated
        }

    @property
    def fewest_epsilon_units(self) -> int:
        return math.ceil(1 / min(self.shares.values()))

    def epsilon_parts(self, units: int) -> dict[str, int]:
        """Whole ledger units that add up to `units`. The first measure gets what rounding left."""
        if units < self.fewest_epsilon_units:
            raise InvalidInput(
                f"--epsilon {format_epsilon(units)} is too little to share among --measure and "
                f"--count-capped; these shares need {format_epsilon(self.fewest_epsilon_units)}"
            )
        parts = {name: int(share * units) for name, share in self.shares.items()}
        parts[self.first_measure] += units - sum(parts.values())
        return parts


def _share(subject: str, given: Number) -> Fraction:
    parts = _SHARE.fullmatch(str(given).strip())
    share = Fraction(parts[1]) / (100 if parts[2] else 1) if parts else Fraction()
    if not 0 < share <= 1:
        raise InvalidInput(
            f"{subject} takes a share of epsilon such as 25%, 0.25 or 1/4, not {given!r}"
        )
    return share
