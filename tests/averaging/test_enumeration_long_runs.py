"""Checkpoints, interruptions and Dask, with real processes."""

import json
import shutil
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from bayesreg._averaging.enumeration import plan, run
from bayesreg._averaging.enumeration.job import Job
from bayesreg._core.errors import BayesregError
from bayesreg._core.subsets import AliasedError
from bayesreg.priors import G, ZellnerSiow
from tests.averaging.test_enumeration import (
    assert_matches_refitting,
    assert_same_tallies,
    cut,
    enumerated,
    factor_of,
    simulate,
    subsets,
)

ROOT = Path(__file__).parents[2]
VERSION_1 = ROOT / "tests" / "averaging" / "enumeration_checkpoint_v1.npz"
TAIL, CHUNK_WORK = 8, 1e6

# The child stalls after twelve chunks, so that the signal always finds it part way.
CHILD = f"""
import sys, time
from tests.averaging.test_enumeration_long_runs import *

def stall(*arguments):
    for stage in stages(*arguments):
        yield stage
        if stage.done == 12:
            print("stalled", flush=True)
            time.sleep(600)

stages, run._stages, run.SAVE_EVERY = run._stages, stall, float(sys.argv[2])
with cut({TAIL}, {CHUNK_WORK}):
    enumerated(*problem(), checkpoint=sys.argv[1])
"""


def problem():
    return factor_of(*simulate(60, 18, effect=0.1)), G(), subsets(60, [1] * 18)


def small_problem():
    """Data that no random generator's future can change."""
    rows = np.arange(1, 41)[:, None]
    x = np.sin(rows * np.arange(1, 10) ** 1.5)
    return factor_of(x, x[:, 0] - x[:, 4] + np.cos(rows[:, 0] ** 2)), G(), subsets(40, [1] * 9)


@pytest.fixture(scope="module")
def uninterrupted():
    with cut(TAIL, CHUNK_WORK):
        return enumerated(*problem())


@pytest.fixture
def summed(monkeypatch):
    """The indices of the chunks that get summed."""
    indices, original = [], Job.sum_chunk

    def spy(job, index, *arguments):
        indices.append(index)
        return original(job, index, *arguments)

    monkeypatch.setattr(Job, "sum_chunk", spy)
    return indices


def assert_identical(found, expected):
    assert_same_tallies(found, expected, 0)
    np.testing.assert_array_equal(found.moments.covariance, expected.moments.covariance)
    for mine, theirs in [(found.exact, expected.exact), (found.bic, expected.bic)]:
        np.testing.assert_array_equal(mine.sample.models, theirs.sample.models)
        np.testing.assert_array_equal(mine.sample.weights, theirs.sample.weights)


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize(("name", "save_every"), [("SIGKILL", 0), ("SIGINT", 1000)])
def test_a_stopped_run_resumes_to_the_same_answer(
    name, save_every, uninterrupted, summed, tmp_path, interruptible
):
    path = tmp_path / "run.checkpoint"
    command = [sys.executable, "-c", CHILD, str(path), str(save_every)]
    with subprocess.Popen(
        command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as child:
        try:
            assert child.stdout.readline() == b"stalled\n"
            child.send_signal(getattr(signal, name))
            assert child.wait(30) == -getattr(signal, name)
        finally:
            child.kill()
    with cut(TAIL, CHUNK_WORK):
        assert_identical(enumerated(*problem(), checkpoint=path), uninterrupted)
        assert min(summed) == 12
        summed.clear()
        assert_identical(enumerated(*problem(), checkpoint=path), uninterrupted)
    assert not summed
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("version", [1, 2])
def test_a_released_checkpoint_still_resumes(version, summed, tmp_path, capsys):
    path = shutil.copy(VERSION_1.with_name(f"enumeration_checkpoint_v{version}.npz"), tmp_path)
    assert_matches_refitting(enumerated(*small_problem(), checkpoint=path), *small_problem())
    assert min(summed) == 2
    assert "Resuming" in capsys.readouterr().err


def other_problems():
    factor, prior, space = small_problem()
    nudged = replace(factor, r=factor.r * np.r_[np.ones(10), 1 + 1e-8])
    yield pytest.param((nudged, prior, space), "its data", id="data")
    yield pytest.param((factor, ZellnerSiow(), space), "its prior", id="prior")
    yield pytest.param((factor, prior, space, 1), "its seed", id="seed")
    for change, reason in [
        ({"max_size": 4}, "its set of models"),
        ({"term_weight": np.ones(9)}, "its prior on models"),
        ({"terms": tuple("abcdefghi")}, "its formula"),
    ]:
        yield pytest.param((factor, prior, replace(space, **change)), reason, id=reason)


def assert_refused_untouched(path, reason, arguments):
    before = path.read_bytes()
    with pytest.raises(BayesregError, match=reason):
        enumerated(*arguments, checkpoint=path)
    assert path.read_bytes() == before


@pytest.mark.parametrize(("arguments", "reason"), list(other_problems()))
def test_another_problems_checkpoint_is_refused(arguments, reason, tmp_path):
    assert_refused_untouched(Path(shutil.copy(VERSION_1, tmp_path)), reason, arguments)


def test_files_that_are_not_checkpoints_are_refused(tmp_path):
    path, whole = tmp_path / "file.npz", VERSION_1.read_bytes()
    for content in (b"", b"y,x\n1,2\n", whole[:-100], whole[:3000] + bytes(500) + whole[3500:]):
        path.write_bytes(content)
        assert_refused_untouched(path, "not a checkpoint", small_problem())
    for arrays in ({"x": [1]}, {"header": np.array({"format": 1}, object)}, {"header": "[]"}):
        np.savez(path, **arrays)
        assert_refused_untouched(path, "not a checkpoint", small_problem())


@pytest.mark.parametrize(
    ("change", "reason"), [({"version": 3}, "newer version"), ({"trail": "0"}, "another way")]
)
def test_another_releases_checkpoint_is_refused(change, reason, tmp_path):
    with np.load(VERSION_1) as archive:
        header = json.dumps(json.loads(str(archive["header"])) | change)
        np.savez(tmp_path / "file.npz", **(dict(archive) | {"header": header}))
    assert_refused_untouched(tmp_path / "file.npz", reason, small_problem())


def test_a_checkpoint_that_cannot_be_written_fails_before_any_work(summed, tmp_path):
    for path, reason in [(tmp_path, "is a folder"), (tmp_path / "no" / "file", "no folder")]:
        with pytest.raises(BayesregError, match=reason):
            enumerated(*small_problem(), checkpoint=path)
    assert not summed


def test_a_long_run_says_how_long_before_it_starts(monkeypatch, capsys):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(run, "_stages", interrupt)
    with pytest.raises(KeyboardInterrupt):
        enumerated(factor_of(*simulate(50, 38)), G(), subsets(50, [1] * 38), threads=2)
    message = capsys.readouterr().err
    assert "274,877,906,944 models, which should take about" in message
    assert "minutes" in message


def test_chunks_stay_small_however_many_models_there_are():
    for p, max_size in [(30, 30), (48, 48), (200, 6)]:
        space = subsets(300, [1] * p, max_size=max_size)
        whole = plan.Plan.of(factor_of(*simulate(300, p)), space)
        chunk, tail = next(whole.chunks()), p - whole.first_tail
        spare = range(max_size - chunk.heads.shape[1] + 1)
        assert len(chunk.heads) * sum(plan.comb(tail, size) for size in spare) < 2**25


@pytest.fixture(scope="module")
def client(uninterrupted):
    distributed = pytest.importorskip("distributed")
    loopback = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 60}
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            **loopback,
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


def test_dask_gives_the_same_answer_from_an_address(client, uninterrupted):
    with cut(TAIL, CHUNK_WORK):
        assert_identical(enumerated(*problem(), scheduler=client.scheduler.address), uninterrupted)


def test_dask_reports_a_singular_model(client):
    x, y = simulate(30, 6)
    x[:, 4] = x[:, 1]
    with pytest.raises(AliasedError) as raised:
        enumerated(factor_of(x, y), G(), subsets(30, [1] * 6), scheduler=client)
    assert raised.value.columns.tolist() == [2, 5]


def test_dask_survives_a_worker_killed_part_way(client, uninterrupted, monkeypatch):
    psutil = pytest.importorskip("psutil")
    pids, stages, killed = client.run(lambda: psutil.Process().pid), run._stages, []

    def kill_one(*arguments):
        for stage in stages(*arguments):
            if stage.done == 10:
                holder = next(address for address, keys in client.has_what().items() if keys)
                psutil.Process(pids[holder]).kill()
                killed.append(holder)
            yield stage

    monkeypatch.setattr(run, "_stages", kill_one)
    with cut(TAIL, CHUNK_WORK):
        assert_identical(enumerated(*problem(), scheduler=client), uninterrupted)
    assert len(killed) == 1
    assert killed[0] not in client.nthreads()


def test_a_scheduler_that_is_none_is_refused():
    pytest.importorskip("distributed")
    for scheduler in (4, "", "pigeon://127.0.0.1:1"):
        with pytest.raises(BayesregError, match="scheduler"):
            enumerated(*small_problem(), scheduler=scheduler)
