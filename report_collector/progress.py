"""How a running query tells its caller where it is."""

import sys
import time

from protos.command_line import printable

_BAR_WIDTH = 24


class Progress:
    """Says nothing. Override any method to listen; calls come one at a time."""

    def stage(self, name: str, fraction: float) -> None:
        """The query is in this stage, of which a fraction from 0 to 1 is done."""

    def note(self, text: str) -> None:
        """Something that the user should know."""

    def query_id(self, query_id: str) -> None:
        """The id by which the query can be taken up. It comes before any helper is called."""
        self.note(f"Query {query_id} (if it is cut off, take it up with --resume and this id)")


class TerminalProgress(Progress):
    """A line on standard error for each stage, with a moving bar if that is a terminal."""

    def __init__(self) -> None:
        self._live = sys.stderr.isatty()
        self._stage = self._line = ""
        self._started = time.monotonic()

    def stage(self, name: str, fraction: float) -> None:
        line = f"{time.monotonic() - self._started:6.1f} s  {printable(name)}"
        if name != self._stage:
            self.finish()
            self._stage = name
            if not self._live:
                print(line, file=sys.stderr, flush=True)
        if self._live:
            bar = "#" * round(_BAR_WIDTH * fraction) if 0 <= fraction <= 1 else ""
            self._line = line
            print(f"\r{line:24} [{bar:{_BAR_WIDTH}}]", end="", file=sys.stderr, flush=True)

    def note(self, text: str) -> None:
        stage = self._stage
        self.finish()
        print(printable(text), file=sys.stderr, flush=True)
        self._stage = "" if self._live else stage

    def finish(self) -> None:
        """Take the bar away and end its line."""
        if self._live and self._stage:
            print(f"\r{self._line}\x1b[K", file=sys.stderr, flush=True)
        self._stage = ""
