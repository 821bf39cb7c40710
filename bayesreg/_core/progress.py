"""Progress on standard error: a bar for a person who is watching, and otherwise plain lines."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from threading import Event, Thread
from time import monotonic
from typing import ClassVar

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from bayesreg._core.encoding import legible

LONG = 10.0  # seconds, from which work is worth a word

_console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def announce(message: str) -> None:
    """Tell the user about long work before it starts."""
    _console.print(legible(message, _console.file))


def duration(seconds: float) -> str:
    """Return a rough time, such as "40 seconds" or "3 hours"."""
    units = {"days": 86_400, "hours": 3600, "minutes": 60}
    unit = next((name for name, size in units.items() if seconds >= 2 * size), "seconds")
    return f"{max(2, float(f'{seconds / units.get(unit, 1):.2g}')):,.0f} {unit}"


@dataclass
class _Lines:
    """A task that says how far it is, once it looks like taking long."""

    description: str
    total: float | None
    done: float = 0.0
    finished: Event = field(default_factory=Event)

    last_line: ClassVar[float] = -LONG  # of any task, since one may run inside another

    def advance(self, amount: float) -> None:
        self.done += amount

    def watch(self) -> None:
        start = monotonic()
        while not self.finished.wait(LONG / 5):
            spent = monotonic() - start
            left, text = 0.0, f"still working after {duration(spent)}"
            if self.total and 0 < self.done < self.total:
                left = spent * (self.total / self.done - 1)
                text = f"{self.done / self.total:.0%}, about {duration(left)} left"
            # Lines grow rarer, so that a run of hours does not flood a log.
            if spent + left > LONG and monotonic() - _Lines.last_line > max(LONG, spent / 10):
                _Lines.last_line = monotonic()
                announce(f"{self.description}: {text}.")


@contextmanager
def progress(
    description: str, total: float | None = None, seconds: float = 0.0
) -> Iterator[Callable[[float], None]]:
    """Show a task's progress, and yield the function that advances it.

    If it is expected to take many ``seconds``, that is said first.
    """
    if seconds > LONG:
        announce(f"{description} should take about {duration(seconds)}.")
    if not (_console.is_terminal or _console.is_jupyter):
        lines = _Lines(description, total)
        Thread(target=lines.watch, daemon=True).start()
        try:
            yield lines.advance
        finally:
            lines.finished.set()
        return
    with Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(),
        console=_console,
        transient=True,
        redirect_stdout=False,
    ) as bar:
        task = bar.add_task(description, total=total)
        yield lambda amount: bar.advance(task, amount)
