"""The second process that draws a report while the first checks it."""

import contextlib
import os
import signal
import subprocess
import sys
import time
import warnings
from functools import partial

import numpy as np
import psutil
import pytest

import bayesreg as br
from bayesreg._reporting import aside as module
from bayesreg._reporting.aside import aside


@pytest.fixture(autouse=True)
def children(monkeypatch):
    """Allow a second process, and list those that are started."""
    started, start = [], subprocess.Popen

    def popen(*args, **options):
        started.append(start(*args, **options))
        return started[-1]

    monkeypatch.setattr(module, "usable_cores", lambda: 2)
    monkeypatch.setattr(subprocess, "Popen", popen)
    yield started
    assert all(child.poll() is not None for child in started)


def answer(call):
    with aside(call) as wait:
        return wait()


def test_a_report_is_the_same_as_one_made_in_turn(attitude, tmp_path, monkeypatch):
    average = br.average("rating ~ complaints + learning", attitude)

    def write():
        return br.report(average, tmp_path / "report.html", draws=300).path.read_bytes()

    with monkeypatch.context() as patch:
        patch.setattr(br.plots, "inclusion", lambda _: pytest.fail("It was drawn here."))
        together = write()
    monkeypatch.setattr(module, "usable_cores", lambda: 1)
    assert together == write()


def test_answers_and_warnings_come_back_and_printing_does_not_spoil_them():
    assert answer(partial(eval, "print('noise', flush=True) or __import__('os').getpid()", {})) != (
        os.getpid()
    )
    with pytest.warns(br.BayesregWarning, match="mind") as caught:
        answer(partial(warnings.warn, "mind", br.BayesregWarning))
    assert [each.filename for each in caught] == [__file__]


def test_a_call_that_fails_there_is_made_here():
    with pytest.raises(ZeroDivisionError):
        answer(partial(divmod, 1, 0))
    dies_there = f"(os := __import__('os')).getpid() == {os.getpid()} or os._exit(1)"
    assert answer(partial(eval, dies_there, {})) is True


def test_no_process_starts_where_it_would_be_unsafe_or_wasteful(children, monkeypatch):
    assert answer(lambda: "a user's own code") == "a user's own code"
    assert answer(partial(len, np.zeros(2**23 + 1))) == 2**23 + 1
    for executable in ("/opt/frozen-program", "/nowhere/python", None):
        with monkeypatch.context() as patch:
            patch.setattr(sys, "executable", executable)
            assert answer(os.getpid) == os.getpid()
    monkeypatch.setattr(module, "usable_cores", lambda: 1)
    assert answer(os.getpid) == os.getpid()
    assert not children


@pytest.mark.skipif(os.name != "posix", reason="sends signals")
@pytest.mark.parametrize("sent", ["SIGINT", "SIGKILL"])
def test_a_script_without_a_guard_leaves_no_process_behind(sent, tmp_path, interruptible):
    (tmp_path / "script.py").write_text(
        "import functools, time\n"
        "from bayesreg._reporting import aside\n"
        "aside.usable_cores = lambda: 2\n"
        "with aside.aside(functools.partial(time.sleep, 600)) as wait:\n"
        "    print('started', flush=True)\n"
        "    wait()\n"
    )
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, tmp_path / "script.py"], **pipes) as script:
        script.stdout.readline()
        (second,) = psutil.Process(script.pid).children(recursive=True)
        script.send_signal(getattr(signal, sent))
        assert not script.stdout.read()
    deadline = time.monotonic() + 60
    with contextlib.suppress(psutil.NoSuchProcess):
        while second.status() != psutil.STATUS_ZOMBIE:
            assert time.monotonic() < deadline
            time.sleep(0.02)
