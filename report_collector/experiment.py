"""The options that make a query a lift study: one whose breakdown is an experiment's arm."""

from dataclasses import dataclass, fields

from protos.errors import InvalidInput
from report_collector.option_values import option, whole_number
from report_collector.reading import Files

ARM = "arm"
ARMS = ("control", "test")  # in the order of the result's rows
# These would divide an arm, or make its outcome depend on which ads it was shown.
NOT_FOR_LIFT = (
    "by",
    "trigger_by",
    "model",
    "touches",
    "kind",
    "click_window",
    "view_window",
    "cost_column",
)


@dataclass(frozen=True, kw_only=True)
class ExperimentOptions:
    test: Files = ()
    control: Files = ()
    arm: str | None = None
    test_size: int | str | None = None
    control_size: int | str | None = None

    def _check_experiment(self) -> None:
        if not self.is_lift:
            return
        for name in NOT_FOR_LIFT:
            if getattr(self, name):
                raise InvalidInput(
                    f"{option(name)} doesn't go with a lift study (--test and --control, or "
                    "--arm), which compares all that two whole arms did"
                )
        if self.arm and (self.test or self.control):
            raise InvalidInput("give either --arm, or --test and --control")
        if not self.arm and not (self.test and self.control):
            raise InvalidInput("a lift study needs both --test and --control, or else --arm")
        if self.arm_sizes is None:
            raise InvalidInput(
                "a lift study needs --test-size and --control-size, the people in each arm"
            )

    @property
    def is_lift(self) -> bool:
        return any(getattr(self, f.name) not in (None, (), []) for f in fields(ExperimentOptions))

    @property
    def arm_sizes(self) -> tuple[int, int] | None:
        """In the order of ARMS."""
        control, test = self.control_size, self.test_size
        if control is None or test is None:
            return None
        return whole_number("control_size", control), whole_number("test_size", test)
