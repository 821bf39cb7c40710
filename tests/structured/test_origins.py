"""A numeric column's origin and unit change nothing, wherever the prior promises that."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bayesreg as br
from bayesreg._data.design.building import build_design
from bayesreg._data.formula.structure import StructureOptions
from tests.structured import dense

pytestmark = pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")

CASES = Path(__file__).parents[1] / "cases"
MODELS = [
    ("y ~ x * z + f", {}),
    ("y ~ x + I(x**2)", {"prior": "hyper-g"}),
    ("y ~ x + z", {"prior": "independent"}),
    ("y ~ x * f", {"prior": "flat"}),
    ("y ~ x * f", {"prior": "anova"}),
    ("y ~ x * z * f", {"prior": "anova"}),
    ("y ~ x * f + (x | g)", {"prior": "anova"}),
    ("y ~ x + (x | g)", {}),
    ("y ~ x + (1 | g)", {"prior": "independent"}),
    ("y ~ x + (center(x) || g)", {}),
    ("y ~ x + (1 | g) + ar1(t)", {"prior": "g"}),
    ("y ~ z", {"controls": ["x", "g"]}),
    ("count ~ x * f", {"family": "poisson"}),
    ("flag ~ x + z", {"family": "binomial"}),
]


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(3)
    x, z, g = rng.normal(size=60), rng.normal(size=60), np.arange(60) % 10
    mean = 0.5 * x + rng.normal(size=10)[g] + 0.7 * rng.normal(size=10)[g] * x
    return pd.DataFrame(
        {
            "x": x,
            "z": z,
            "f": np.repeat(["a", "b"], 30),
            "g": [f"g{j}" for j in g],
            "t": np.arange(60),
            "y": mean + rng.normal(size=60),
            "count": rng.poisson(np.exp(1 + x / 2)),
            "flag": 1 * (rng.logistic(size=60) < x),
        }
    )


def assert_same(one, other, rows, moved, shift):
    error = 1e-6 + 6 * (one.accuracy["log_evidence"].error or 0)
    if one.log_evidence is not None:
        assert other.log_evidence == pytest.approx(one.log_evidence + shift, abs=error)
    old, new = one.predict(rows), other.predict(moved)
    error += 6 * (old.accuracy.error or 0)
    np.testing.assert_allclose((new.mean - old.mean) / old.sd, 0, atol=error)
    np.testing.assert_allclose(new.sd / old.sd, 1, atol=error)


@pytest.mark.parametrize(("formula", "options"), MODELS)
def test_origin_and_unit_change_no_evidence_or_prediction(table, formula, options):
    fit = br.fit(formula, table, **options)

    @settings(max_examples=2)
    @given(st.floats(20, 3000), st.sampled_from([-250.0, -1.0, 0.003, 40.0]))
    def holds(origin, unit):
        moved = table.assign(x=unit * (table.x + origin))
        # A control's flat prior has the density 1 in its own unit, in every model alike.
        shift = -np.log(abs(unit)) if "controls" in options else 0
        assert_same(fit, br.fit(formula, moved, **options), table[:3], moved[:3], shift)

    holds()


@pytest.mark.parametrize("slopes", ["x + I(x**2)", "x * f", "0 + f + x"])
def test_products_and_powers_among_group_slopes_lose_their_origin_too(table, slopes):
    formula, moved = f"y ~ x + ({slopes} | g)", table.assign(x=7 * table.x + 2000)
    one, other = (
        build_design(formula, each, structure=StructureOptions()) for each in (table, moved)
    )
    np.testing.assert_allclose(other.rows.places, one.rows.places, atol=1e-7)


def test_slopes_on_calendar_years_match_dense_matrices():
    years = pd.read_csv(CASES / "calendar_years.csv")
    fit = br.fit("y ~ year + (year | firm)", years)
    assert fit.groups.summary().at["year | firm", "mean"] == pytest.approx(0.34, abs=0.02)
    assert "at the mean of year varies by firm" in " ".join(fit.findings())

    few = years[(years.firm < 8) & (years.year % 2 == 0)]
    fit, mean, sd = br.fit(fit.formula, few, prior="g"), few.year.mean(), few.year.std()

    def root(theta):
        return np.exp(theta[:2, None]) * [[1, 0], [np.tanh(theta[2]), 1 / np.cosh(theta[2])]]

    def covariance(theta, rows, _):
        z = np.column_stack([np.ones(len(rows)), (rows["year"] - mean) / sd]) @ root(theta)
        return np.eye(len(rows)) + z @ z.T * dense.same(rows["firm"])

    axes = [(dense.half_cauchy, -5, 3.5, 0.3)] * 2 + [(dense.uniform, -5, 5, 0.5)]
    truth = dense.Dense(
        few,
        lambda rows: np.ones((len(rows), 1)),
        lambda rows: rows["year"][:, None] - mean,
        covariance,
        *dense.grid(*axes),
        g=len(few),
    )
    assert fit.log_evidence == pytest.approx(truth.log_evidence, abs=2e-3)
    at_zero = np.array([np.linalg.norm([1, -mean / sd] @ root(theta)) for theta in truth.points])
    lower, upper = fit.groups.summary().loc["firm", ["lower", "upper"]]
    assert truth.scale_cdf(at_zero, lower) == pytest.approx(0.025, abs=2e-3)
    assert truth.scale_cdf(at_zero, upper) == pytest.approx(0.975, abs=2e-3)


@pytest.mark.parametrize("terms", ["(D || Subject)", "(1 | Subject) + (0 + D | Subject)"])
def test_independence_at_a_far_origin_is_refused_with_spellings_that_work(terms):
    sleep = br.dataset("sleepstudy").eval("D = Days + 2000")
    with pytest.raises(br.BayesregError, match="center") as refusal:
        br.fit(f"Reaction ~ D + {terms}", sleep)
    advised = re.findall(r"\((?:center\(D\)|D) \|+ Subject\)", str(refusal.value).split("Write")[1])
    assert len(advised) == 2
    for term in advised:
        slope = br.fit(f"Reaction ~ D + {term}", sleep).summary().loc["D"]
        assert slope["sd"] == pytest.approx(1.6, abs=0.15)  # lme4's standard error is 1.55


def test_anova_centres_a_number_before_it_multiplies_a_factor():
    weights = pd.read_csv(CASES / "anorexia.csv")
    full, null = (br.fit(f"Postwt ~ {t}", weights, prior="anova") for t in ("Treat * Prewt", "1"))
    assert full.log_bayes_factor(null) == pytest.approx(7.92, abs=0.005)  # R's BayesFactor
