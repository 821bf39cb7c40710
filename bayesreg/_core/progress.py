"""Progress on standard error: a bar for a person who is watching, and otherwise plain lines."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from math import inf
from threading import Event, RLock, Thread
from time import monotonic, thread_time
from typing import ClassVar

from rich.console import Console
from rich.progress import (
    BarColumn,
    Progress,
    TaskID,
    TaskProgressColumn,
    TextColumn,
    TimeRemainingColumn,
)

from bayesreg._core.encoding import legible
from bayesreg._core.errors import BayesregError

LONG = 10.0  # seconds, from which work is worth a word
TOO_LONG = 3 * 3600.0  # seconds, from which work is refused if there is another way
_BRIEF = 0.25  # seconds, within which work needs no bar

_console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
_bars = Progress(
    TextColumn("{task.description}", markup=False),
    BarColumn(),
    TaskProgressColumn(),
    TimeRemainingColumn(),
    console=_console,
    transient=True,
    redirect_stdout=False,
    redirect_stderr=False,
)
_drawing = RLock()


def announce(message: str) -> None:
    """Tell the user about long work before it starts."""
    _console.print(legible(message, _console.file))


def duration(seconds: float) -> str:
    """Return a rough time, such as "40 seconds" or "3 hours"."""
    units = {"days": 86_400, "hours": 3600, "minutes": 60}
    unit = next((name for name, size in units.items() if seconds >= 2 * size), "seconds")
    return f"{max(2, float(f'{seconds / units.get(unit, 1):.2g}')):,.0f} {unit}"


@dataclass
class _Task:
    """Work that another thread watches, and shows once it looks like taking long."""

    description: str
    total: float | None
    instead: str | None
    done: float = 0.0
    first_step: tuple[float, float] | None = None  # the processor time, and what was done by then
    bar: TaskID | None = None
    finished: Event = field(default_factory=Event)

    last_line: ClassVar[float] = -inf  # of any task, since one may run inside another

    def advance(self, amount: float) -> None:
        self.done += amount
        if not (self.instead and self.total):
            return
        # The first step may load or compile code, so the pace is taken from the later ones.
        start, before = self.first_step = self.first_step or (thread_time(), self.done)
        if (spent := thread_time() - start) > LONG / 5 and self.done > before:
            left = spent * (self.total - self.done) / (self.done - before)
            if left > TOO_LONG:
                raise BayesregError(
                    f"{self.description} would take about {duration(left)}. {self.instead}"
                )

    def finish(self) -> None:
        with _drawing:
            self.finished.set()
            if self.bar is not None:
                _bars.remove_task(self.bar)
                if not _bars.tasks:
                    _bars.stop()

    def draw_bar(self) -> None:
        while not self.finished.wait(_BRIEF):
            with _drawing:
                if self.finished.is_set():
                    return
                if self.bar is None:
                    self.bar = _bars.add_task(self.description, total=self.total)
                    _bars.start()
                _bars.update(self.bar, completed=self.done)

    def write_lines(self) -> None:
        start = monotonic()
        while not self.finished.wait(LONG / 5):
            spent = monotonic() - start
            left, text = 0.0, f"still working after {duration(spent)}"
            if self.total and 0 < self.done < self.total:
                left = spent * (self.total / self.done - 1)
                text = f"{self.done / self.total:.0%}, about {duration(left)} left"
            # Lines grow rarer, so that a run of hours does not flood a log. A task that cannot
            # say how far it is waits longer, so that one inside it speaks first.
            pause = max(LONG, spent / 10) * (1 if left else 1.5)
            if spent + left > LONG and monotonic() - _Task.last_line > pause:
                _Task.last_line = monotonic()
                announce(f"{self.description}: {text}.")


@contextmanager
def progress(
    description: str, total: float | None = None, seconds: float = 0.0, instead: str | None = None
) -> Iterator[Callable[[float], None]]:
    """Show a task's progress, and yield the function that advances it.

    If it is expected to take many ``seconds``, that is said first. Given what the user could do
    ``instead``, work that its first steps show to need hours is refused.
    """
    if seconds > LONG:
        announce(f"{description} should take about {duration(seconds)}.")
    task, watched = _Task(description, total, instead), _console.is_terminal or _console.is_jupyter
    Thread(target=task.draw_bar if watched else task.write_lines, daemon=True).start()
    try:
        yield task.advance
    finally:
        task.finish()
