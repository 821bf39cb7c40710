import subprocess
import sys
import tracemalloc
from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bayesreg as br
from bayesreg._data import limits
from bayesreg._data.design import blocks


def levels(n, count, seed=0):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.normal(size=(n, 3)), columns=["x", "y", "o"])
    data["g"] = pd.Categorical(np.arange(n) % count).rename_categories("g{}".format)
    return data.assign(kind=rng.integers(2, size=n), w=rng.uniform(1, 2, n))


def answers(result, new):
    found = result.predict(new)
    if isinstance(result, br.Classifier):
        return [found, result.decide(new).to_dict()["mean_loss"]]
    if isinstance(result, br.LeastSquares):
        return [found]
    return [found.summary(), found.logpdf(0.3), result.predict_mean(new).summary()]


@pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")
@pytest.mark.parametrize(
    "analyse",
    [
        partial(br.fit, "y ~ x * g + bs(w, df=4)", weights="w", offset="o"),
        partial(br.average, "y ~ poly(x, 2) + g"),
        partial(br.least_squares, "y ~ 0 + g + x", offset="o"),
        partial(br.classify, "kind ~ x + g", offset="o"),
        partial(br.classify, "kind ~ x + g", method="lda"),
    ],
)
def test_blocks_predict_past_the_limit_as_one_matrix_would(analyse, monkeypatch):
    result, new = analyse(levels(80, 4)), levels(50, 4, seed=1)
    new.loc[[0, *range(10, 31)], "x"] = np.nan
    whole = answers(result, new)
    assert pd.isna(np.asarray(whole[0]).reshape(50, -1)[:, 0]).tolist() == new["x"].isna().tolist()
    monkeypatch.setattr(blocks, "CELLS", 40)
    monkeypatch.setattr(limits, "CELLS", 240)
    for found, expected in zip(answers(result, new), whole, strict=True):
        assert_allclose(found, expected, rtol=1e-9)


def test_predicting_never_holds_the_design_matrix(monkeypatch):
    monkeypatch.setattr(blocks, "CELLS", 2**16)
    fit, new = br.fit("y ~ g", levels(600, 200), prior="flat"), levels(40_000, 200)
    tracemalloc.start()
    mean = fit.predict(new).mean
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_allclose(mean, np.tile(levels(600, 200).groupby("g")["y"].mean(), 200), atol=1e-10)
    assert peak < 40_000 * 200 * 8 / 4


CAPPED = """
import resource, numpy as np, pandas as pd, bayesreg as br
rows = np.arange(100_000)
data = pd.DataFrame({"g": pd.Categorical(rows % 251), "y": rows % 2})
br.classify("y ~ g", data[:600]), br.fit("y ~ g", data[:600])
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
for analyse, room in (br.fit, 100e6), (br.classify, 450e6):
    resource.setrlimit(resource.RLIMIT_AS, (used + int(room), resource.RLIM_INFINITY))
    try:
        analyse("y ~ g", data)
    except br.BayesregError as error:
        print(isinstance(error, MemoryError), error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory as Linux does")
def test_too_little_memory_is_one_plain_message():
    run = subprocess.run([sys.executable, "-c", CAPPED], capture_output=True, text=True, check=True)
    assert run.stdout.count("True There is not enough memory") == 2
