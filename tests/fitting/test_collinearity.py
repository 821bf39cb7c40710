"""Columns that differ by little more than their rounding."""

import mpmath
import numpy as np
import pandas as pd
import pytest

import bayesreg as br
from bayesreg._averaging import search


@pytest.fixture(scope="module")
def weights():
    rng = np.random.default_rng(0)
    kg, z, noise = rng.normal(75, 12, 80), *rng.normal(size=(2, 80))
    lb = [float(f"{value:.9g}") for value in kg / 0.45359237]
    return pd.DataFrame({"kg": kg, "lb": lb, "z": z, "y": 0.1 * kg + z + noise})


@pytest.fixture(scope="module")
def singles():
    rng = np.random.default_rng(0)
    a, b, z, noise = rng.normal([[50], [20], [0], [0]], [[10], [4], [1], [1]], (4, 200))
    columns = {"z": z, "a": a, "b": b, "total": a + b, "y": 0.1 * a + noise}
    return pd.DataFrame(columns).astype("float32")


@pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")
@pytest.mark.parametrize("path", ["fit", "refitting", "kernel"])
def test_cov_agrees_with_the_summary_and_the_pair_is_named(weights, monkeypatch, path):
    monkeypatch.setattr(search, "KEEP_ALL", 0 if path == "kernel" else 100)
    result = (br.fit if path == "fit" else br.average)("y ~ kg + z + lb", weights)
    np.testing.assert_allclose(np.diag(result.posterior.cov), result.summary()["sd"] ** 2, 1e-6)
    assert sum(c.startswith("Nearly aliased: kg") and "lb." in c for c in result.cautions()) == 1


@pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")
def test_cov_against_mpmath_and_pymc(weights):
    fit = br.fit("y ~ kg + lb + z", weights, prior="g(1e12)")
    with mpmath.workdps(60):
        x = mpmath.matrix(np.column_stack([np.ones(80), weights[["kg", "lb", "z"]]]).tolist())
        inverse = np.array(((x.T * x) ** -1).tolist(), float)
    noise, sd = fit.sigma.mean[0] ** 2 + fit.sigma.sd[0] ** 2, np.sqrt(np.diag(inverse))
    scale = np.outer(sd, sd)
    np.testing.assert_allclose(fit.posterior.cov / noise / scale, inverse / scale, atol=1e-5)
    assert br.check(br.fit("y ~ kg + lb + z", weights)).verdict == "agree"


@pytest.mark.parametrize("form", ["frame", "nullable", "arrow", "parquet", "streamed", "stata"])
@pytest.mark.parametrize("analyse", [br.fit, br.average, br.least_squares])
def test_float32_columns_are_aliased_to_the_precision_stored(singles, tmp_path, form, analyse):
    singles.to_parquet(tmp_path / "data.parquet")
    singles.to_stata(tmp_path / "data.dta", write_index=False)
    data = {
        "frame": singles,
        "nullable": singles.astype("Float32"),
        "arrow": singles.astype("float32[pyarrow]"),
        "parquet": tmp_path / "data.parquet",
        "streamed": br.Source(tmp_path / "data.parquet", chunk_rows=30),
        "stata": tmp_path / "data.dta",
    }[form]
    with pytest.raises(br.BayesregError, match=r"float32.*total is a linear combination of a, b\."):
        analyse("y ~ .", data)


def test_the_precision_stored_reaches_every_kind_of_result(singles, tmp_path):
    with pytest.warns(br.BayesregWarning, match="aliased"):
        br.save(br.fit("y ~ .", singles, prior="nig(a=1, b=1, scale=9)"), tmp_path / "fit.npz")
    assert "only the prior separates" in br.load(tmp_path / "fit.npz").cautions()[0]
    with pytest.raises(br.BayesregError, match="aliased"):
        br.fit("y ~ scale(a) + scale(b) + scale(total)", singles)
    for method in "logistic-ml", "logistic-average", "lda":
        with pytest.raises(br.BayesregError, match="total is a linear function of"):
            br.classify("y ~ .", singles.assign(y=singles.y > 5), method=method)
    with pytest.warns(br.BayesregWarning, match="Nearly aliased: a, b.* total"):
        br.fit("y ~ .", singles.astype(float))


@pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")
def test_powers_of_one_float32_column_are_not_aliased(singles):
    data = singles.assign(year=np.float32(1990 + np.arange(200) % 30))
    found, expected = (
        br.fit("y ~ a + year + I(year**2) + I(year**3)", d) for d in (data, data.astype(float))
    )
    pd.testing.assert_frame_equal(found.summary(), expected.summary())
