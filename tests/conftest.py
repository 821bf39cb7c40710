import gc
import os
import signal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "quick",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=30,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("quick")

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="session", autouse=True)
def _reports_in_one_process():
    """The tests keep every core busy, and a second process would not see what they patch."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("bayesreg._reporting.aside.usable_cores", lambda: 1)
        yield


@pytest.fixture(autouse=True)
def _collect_seldom():
    """Compiling is quicker so. The command line's own threshold is too high for a long process."""
    gc.set_threshold(200_000)


@pytest.fixture
def interruptible():
    """Let Ctrl-C reach a test and its children even in a background job, which ignores it."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


@pytest.fixture(scope="session")
def data_dir():
    return ROOT / "models" / "data"


@pytest.fixture(scope="session")
def reference_dir():
    return ROOT / "tests" / "reference"


@pytest.fixture(scope="session")
def outside():
    """The folder of public test files that the project does not redistribute."""
    folder = os.environ.get("BAYESREG_OUTSIDE")
    if not folder:
        pytest.skip("set BAYESREG_OUTSIDE to the folder with nist/, ozone35.csv and prostate.csv")
    return Path(folder)


@pytest.fixture(scope="session")
def crime(data_dir):
    return pd.read_csv(data_dir / "uscrime.csv")


@pytest.fixture(scope="session")
def attitude(data_dir):
    return pd.read_csv(data_dir / "attitude.csv")


@pytest.fixture(scope="session")
def warpbreaks(data_dir):
    return pd.read_csv(data_dir / "warpbreaks.csv")


@pytest.fixture(scope="session")
def simulate():
    """Make a table of correlated predictors x0, x1, ... on unequal scales, and a response y."""

    def make(n=25, p=3, seed=0, noise=1.0):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=(n, p)) + 0.6 * rng.normal(size=(n, 1))
        y = 2 + x @ (rng.normal(size=p) / (1 + np.arange(p))) + noise * rng.normal(size=n)
        x = x * rng.uniform(0.5, 4, p) + rng.uniform(-3, 3, p)
        return pd.DataFrame(x, columns=[f"x{j}" for j in range(p)]).assign(y=y)

    return make
