"""Blocks, and progress in plain lines."""

import re
import time

from hypothesis import given
from hypothesis import strategies as st

from bayesreg._core import progress
from bayesreg._core.blocks import blocks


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
