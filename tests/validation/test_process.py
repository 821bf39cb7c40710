"""What a validation leaves behind, in the process and on disk."""

import logging
import os
import subprocess
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pymc as pm
import pytensor
import pytest
from pytensor.link.numba import cache
from scipy import stats

import bayesreg as br
from bayesreg._core.caches import remove_damaged
from bayesreg._validation.cache_folder import private_folder
from bayesreg._validation.pymc import reuse
from bayesreg._validation.pymc.sampler import sampler_for


def normal():
    with pm.Model() as model:
        pm.Normal("x")
    return model


def state():
    flags = pytensor.config.cxx, pytensor.config.numba__cache, pytensor.config.mode
    return sys.stdout, list(warnings.filters), logging.getLogger("pymc").level, flags


def test_validations_in_threads_leave_the_process_as_it_was():
    def verdict(shift):
        return br.validate(normal(), posterior={"x": stats.norm(shift)}, draws=0).verdict

    verdict(0)  # libraries add filters of their own when they are first imported
    before = state()
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(verdict, [0, 1, 0])) == ["agree", "disagree", "agree"]
    assert state() == before


def test_other_threads_print_and_warn_during_a_validation(capsys, recwarn):
    inside, done = threading.Event(), threading.Event()

    def log_density(x):
        warnings.warn("from the claim", stacklevel=1)
        inside.set()
        done.wait(60)
        return -(x**2) / 2

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(br.assert_valid, normal(), log_density=log_density, draws=0)
        assert inside.wait(60)
        print("printed")
        warnings.warn("from elsewhere", stacklevel=1)
        done.set()
        running.result()
    assert capsys.readouterr().out == "printed\n"
    assert [str(each.message) for each in recwarn] == ["from elsewhere"]


@pytest.fixture
def cache_folder(tmp_path, monkeypatch):
    """An empty folder in place of PyTensor's cache."""
    (folder := tmp_path / "numba").mkdir()
    monkeypatch.setattr(cache, "NUMBA_CACHE_PATH", folder)
    monkeypatch.setattr("bayesreg._validation.pymc.compiled._FOLDER", folder)
    return folder


def test_nothing_of_a_users_model_is_cached(cache_folder, tmp_path, monkeypatch):
    private_folder()
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))  # where PyTensor would leave its source
    y = np.array([0.123456789, 1.987654321])
    with pm.Model() as model:
        x = pm.Normal("x")
        pm.Normal("y", x, 1, observed=y)
        pm.Normal("z", pm.Normal("w", x), 1, observed=y[0])
        pm.Normal("unrelated", y[1], observed=0.0)
    br.validate(model, log_evidence=0, predictive={"unrelated": stats.norm()}, draws=100, chains=1)
    assert list(tmp_path.rglob("*")) == [cache_folder]
    assert private_folder().stat().st_mode & 0o077 == 0


def test_a_twin_is_compiled_again_if_its_cache_was_cut_short(cache_folder, monkeypatch):
    def density():
        monkeypatch.setattr(reuse, "_kept", {})
        return sampler_for(reuse.reused(normal())).log_density(np.ones((1, 1)))

    density()
    files = list(cache_folder.iterdir())
    assert files
    for path in files:
        os.truncate(path, path.stat().st_size // 2)
    assert density() == pytest.approx(stats.norm.logpdf(1))
    assert not any(path.exists() for path in files)


def test_only_damaged_files_are_removed(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    numba.njit("int64(int64)", cache=True)(lambda x: x + 1)
    files = list(tmp_path.rglob("*.nb[ic]"))
    remove_damaged(files)
    assert sorted(path.suffix for path in files if path.exists()) == [".nbc", ".nbi"]
    for path in files:
        whole = path.read_bytes()
        for length in [*range(40), len(whole) - 1]:
            path.write_bytes(whole[:length])
            remove_damaged([path])
            assert not path.exists()


@pytest.mark.parametrize("setting", ["HOME", "PYTENSOR_FLAGS"])
def test_pytensor_starts_where_its_folder_cannot_be_made(setting, tmp_path):
    (blocked := tmp_path / "file").touch()
    value = {"HOME": str(blocked), "PYTENSOR_FLAGS": f"base_compiledir={blocked}/cache"}[setting]
    code = "import bayesreg._validation, pytensor.link.numba.cache as c; print(c.NUMBA_CACHE_PATH)"
    environment = os.environ | {"PYTENSOR_FLAGS": "", "TMPDIR": str(tmp_path), setting: value}
    folder = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    assert folder.startswith(str(tmp_path / "bayesreg-"))
    assert list(tmp_path.iterdir()) == [blocked]
