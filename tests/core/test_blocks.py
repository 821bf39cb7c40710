"""Blocks, and progress in plain lines."""

import io
import re
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bayesreg._core import progress
from bayesreg._core.blocks import blocks
from bayesreg._core.errors import BayesregError


@given(st.integers(0, 200), st.integers(0, 50), st.integers(1, 300))
def test_blocks_cover_every_item_once_within_the_bound(count, each, most):
    runs = [range(count)[some] for some in blocks(count, each, most, "Counting")]
    assert [item for run in runs for item in run] == list(range(count))
    assert all(len(run) == 1 or 0 <= len(run) * each <= most for run in runs)


def test_long_work_says_so_first_and_then_in_plain_lines(monkeypatch, capsys):
    with progress.progress("Resting", 4, seconds=3) as advance:
        advance(1)
    assert not capsys.readouterr().err
    monkeypatch.setattr(progress, "LONG", 0.02)
    with progress.progress("Waiting", 4, seconds=200) as advance:
        advance(1)
        time.sleep(0.3)
    first, *later = capsys.readouterr().err.splitlines()
    assert first == "Waiting should take about 3 minutes."
    assert re.fullmatch(r"Waiting: 25%, about \d seconds left\.", later[-1])


def test_a_terminal_gets_a_bar_only_for_work_that_lasts(monkeypatch):
    console, screen = progress._console, io.StringIO()
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(console, "_file", screen)
    monkeypatch.setattr(console, "_force_terminal", True)
    monkeypatch.setattr(console, "is_interactive", True)
    monkeypatch.setattr(progress, "_BRIEF", 60)
    with progress.progress("Blinking", 2):
        pass
    monkeypatch.setattr(progress, "_BRIEF", 0.01)
    with progress.progress("Outer"), progress.progress("Inner", 4) as advance:
        advance(1)
        deadline = time.monotonic() + 30
        while not all(s in screen.getvalue() for s in ("Outer", "Inner", "25%")):
            assert time.monotonic() < deadline
            time.sleep(0.01)
    assert "Blinking" not in screen.getvalue()
    assert not progress._bars.live.is_started


def test_work_of_hours_is_refused_after_its_first_steps(monkeypatch):
    def run(count, first, each):
        clock = iter(range(first, 10**9, each))
        monkeypatch.setattr(progress, "thread_time", lambda: next(clock))
        for some in blocks(count, 1, 1, "Counting", "Count less."):
            reached.append(some.stop)

    reached = []
    with pytest.raises(BayesregError, match=r"Counting would take about \d+ hours\. Count less\."):
        run(10**5, 0, 1)
    assert len(reached) <= 3
    run(100, 10**5, 1)  # a slow start says nothing of the rest
    assert reached[-1] == 100
