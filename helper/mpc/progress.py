"""How a stage tells its caller how far it is."""

from collections.abc import Callable

# Takes the stage's name and the part of it that is done. It may raise, to end the run.
Progress = Callable[[str, float], None]


def unwatched(stage: str, done: float) -> None:
    """For callers that don't follow progress."""
