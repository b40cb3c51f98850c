"""The options that say which sources a trigger is credited to."""

from dataclasses import dataclass
from datetime import timedelta
from math import lcm

from protos.errors import InvalidInput
from protos.parameters import MAX_TIME_BITS, MAX_TOUCHES, check_limit
from report_collector.option_values import check_choice, option, whole_number
from report_collector.selection import duration_seconds

MAX_SECONDS = 2**MAX_TIME_BITS - 1
MODELS = ("last-touch", "first-touch", "equal")
WINDOWS = ("window", "click_window", "view_window")


@dataclass(frozen=True, kw_only=True)
class ModelOptions:
    model: str | None = None
    touches: int | str | None = None
    kind: str | None = None
    window: str | timedelta | None = None
    click_window: str | timedelta | None = None
    view_window: str | timedelta | None = None

    def _check_model(self) -> None:
        check_choice("model", self.model, MODELS)
        if self.model == "equal" and self.touches is None:
            raise InvalidInput(f"--model equal needs --touches, from 1 to {MAX_TOUCHES}")
        if self.model != "equal" and self.touches is not None:
            raise InvalidInput("--touches goes with --model equal; other models credit one source")
        check_limit("--touches", self.touch_count, MAX_TOUCHES)
        for name in WINDOWS:
            if (window := getattr(self, name)) is None:
                continue
            check_limit("window (in seconds)", duration_seconds(window), MAX_SECONDS)
            if name != "window" and not self.kind:
                raise InvalidInput(
                    f"{option(name)} needs --kind, the column that tells clicks from views"
                )

    @property
    def touch_count(self) -> int:
        return 1 if self.touches is None else whole_number("touches", self.touches)

    @property
    def denominator(self) -> int:
        return lcm(*range(1, self.touch_count + 1))

    @property
    def window_seconds(self) -> int | None:
        return None if self.window is None else duration_seconds(self.window)

    @property
    def click_and_view_seconds(self) -> tuple[int | None, int | None]:
        click, view = (
            self.window_seconds if window is None else duration_seconds(window)
            for window in (self.click_window, self.view_window)
        )
        return click, view
