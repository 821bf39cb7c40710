"""The twins against the closed forms by the density identity, which needs no sampling."""

import sys
from contextlib import contextmanager
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import bayesreg as br
from bayesreg._data.design import build_design
from bayesreg._validation.check_fit import claimed_density, twin_for
from bayesreg._validation.sampler import sampler_for
from bayesreg._validation.twins import to_pymc
from bayesreg._validation.twins.choices import columns_of, every_model
from bayesreg._validation.twins.coordinates import coordinates
from bayesreg._validation.twins.observations import Observations
from bayesreg._validation.twins.twin import Twin
from bayesreg.priors._parse import PRIORS

pytestmark = pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")

COV = [[9.0, 1.0, -0.5], [1.0, 4.0, 0.7], [-0.5, 0.7, 1.0]]
EVERY_PRIOR = {
    "normal": br.priors.Normal(1.3, [5, 2, 0.01], mean=[1, -1, 0.5]),
    "nig": br.priors.NIG(3, 2, mean={"a": 0.7}, cov=COV),
    "flat": "flat",
    "g": "g(7)",
    "zellner-siow": "zellner-siow(r=0.6)",
    "hyper-g": "hyper-g(a=3.5)",
    "hyper-g-n": "hyper-g-n(a=4.5)",
    "robust": "robust",
    "empirical-bayes": "empirical-bayes",
}
ROLES = {"weights": "w", "frequencies": "f", "offset": "o"}


@pytest.fixture(scope="module")
def data():
    rng, n = np.random.default_rng(1), 30
    frame = pd.DataFrame(rng.normal(2, 1, (n, 4)), columns=["a", "b", "o", "noise"])
    return frame.assign(
        y=1 + frame["a"] - 2 * frame["b"] + frame["o"] + rng.normal(size=n),
        w=rng.uniform(1, 50, n),
        f=rng.integers(1, 20, n),
        year=np.arange(1990, 1990 + n),
        money=1e9 * rng.uniform(1, 2, n),
        both=frame["a"] + frame["b"],
    )


def implied_evidence(fit, twin=None):
    """Return log p(θ, y) − log q(θ) at scattered points, which is the evidence if all is right."""
    twin = twin or twin_for(fit, np.arange(len(fit.posterior.names)))
    graphs = sampler_for(twin.model).graphs
    points = {k: v[:6] for k, v in graphs.scatter(10, np.random.default_rng(0)).items()}
    each = ({name: values[i] for name, values in points.items()} for i in range(6))
    return graphs.log_joint(points) - [claimed_density(fit, twin, **at)[0] for at in each]


def assert_identity(fit, twin=None):
    implied = implied_evidence(fit, twin)
    expected = implied[0] if fit.log_evidence is None else fit.log_evidence
    np.testing.assert_allclose(implied, expected, atol=1e-7, rtol=0)


def test_every_registered_prior_has_a_twin():
    assert set(EVERY_PRIOR) == set(PRIORS)
    assert set(PRIORS.values()) <= set(coordinates.registry)


@pytest.mark.parametrize("name", EVERY_PRIOR)
def test_identity_with_weights_frequencies_an_offset_and_compressed_rows(data, name):
    fit = br.fit("y ~ a + b", data, prior=EVERY_PRIOR[name], **ROLES)
    assert fit.n > 200
    assert_identity(fit)


@pytest.mark.parametrize(
    ("formula", "prior"),
    [
        ("y ~ 0 + a + b", "flat"),
        ("y ~ 0 + a + b", "nig(2, 3, 1.5, mean=0.4)"),
        ("y ~ 1", "zellner-siow"),
        ("y ~ year + I(year**2) + money", "g"),
        ("money ~ year + a", "hyper-g"),
        ("y ~ year + money", "nig(2, 3, 100)"),
        ("y ~ a + b + both", "normal(1, 3, mean=1)"),
        ("y ~ C(year) + a + b", "nig(2, 3, 1)"),
    ],
)
def test_identity_on_awkward_designs(data, formula, prior):
    assert_identity(br.fit(formula, data, prior=prior))


def test_identity_where_the_closed_form_works_in_the_row_space():
    wide = pd.DataFrame(np.random.default_rng(0).normal(size=(20, 320))).add_prefix("x")
    assert_identity(br.fit("x0 ~ .", wide, prior="nig(3, 3, 0.1, mean=0.01)"))


def test_the_identity_tells_priors_apart(data):
    fit, other = (br.fit("y ~ a + b", data, prior=p) for p in ("hyper-g(3)", "hyper-g(3.1)"))
    assert np.ptp(implied_evidence(fit, twin_for(other, np.arange(3)))) > 1e-3


@pytest.mark.parametrize(("prior", "columns"), [("nig", [0, 2]), ("robust", [0])])
def test_a_twin_shared_with_larger_models_keeps_the_first_ones_density(data, prior, columns):
    average = br.average("y ~ a + b", data, prior=EVERY_PRIOR[prior])
    fit = average.model([["a", "b"][column - 1] for column in columns[1:]])
    assert_identity(fit, twin_for(average, np.array(columns), np.arange(3)))


def test_empirical_bayes_at_zero_has_no_slopes():
    unrelated = pd.DataFrame({"y": [1, 2, 4, 4, 2, 1.1], "x": range(6)})
    fit = br.fit("y ~ x", unrelated, prior="empirical-bayes")
    assert fit.shrinkage == 0
    model = br.to_pymc(fit)
    assert {rv.name for rv in model.free_RVs} == {"level", "log_variance_ratio"}
    assert model["coefficients"].eval({model["level"]: 0.3}, mode="FAST_COMPILE")[1] == 0


def test_the_public_twin_observes_every_row_on_the_users_scale(warpbreaks):
    fit = br.fit("breaks ~ wool + tension", warpbreaks, prior="normal(11, 30)")
    model = br.to_pymc(fit)
    assert model.coords["coefficient"] == tuple(fit.summary().index)
    theta = np.array([0.3, -1.0, 2.0, 0.5])
    w = model["coefficients"].eval({model["theta"]: theta}, mode="FAST_COMPILE")
    logp = model.compile_logp([model["y"]], mode="FAST_COMPILE")({"theta": theta})
    expected = stats.norm(fit._design.rows.x @ w, 11).logpdf(warpbreaks["breaks"]).sum()
    assert logp == pytest.approx(expected)


@contextmanager
def closed_forms_rigged():
    """Raise on entering any function of the closed forms, under whatever name it was imported."""
    root = Path(br.__file__).parent
    core = [f"_core/{name}.py" for name in ("factor", "stack", "subsets", "quadrature", "mixture")]
    averaging = [f"_averaging/{name}.py" for name in ("plain", "prior_sums", "mixing", "g_tables")]
    rigged = tuple(str(root / name) for name in ["priors", "_fitting", *core, *averaging])

    def refuse(frame, event, argument):
        if event == "call" and frame.f_code.co_filename.startswith(rigged):
            raise AssertionError(f"the closed form's {frame.f_code.co_qualname} was called")

    sys.setprofile(refuse)
    try:
        yield
    finally:
        sys.setprofile(None)


def test_twins_are_built_with_the_closed_forms_rigged_to_raise(data):
    results = [br.fit("y ~ a + b", data, prior=prior, **ROLES) for prior in EVERY_PRIOR.values()]
    results.append(br.average("y ~ a + b", data))
    with pytest.raises(AssertionError, match="closed form"), closed_forms_rigged():
        results[0].summary()
    for result in results:
        # Nor is there any answer left to read.
        vars(result).update(_stack=None, _survey=None)
        vars(result._design)["_factor"] = None
        with closed_forms_rigged():
            assert "y" in to_pymc(result)


@given(st.integers(0, 100), st.integers(1, 40))
def test_compression_keeps_the_sums_of_squares(seed, most_seen):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(5, 2, (12, 4)), columns=["y", "a", "b", "o"])
    frame = frame.assign(w=rng.uniform(0.1, 9, 12), f=rng.integers(1, 4, 12))
    rows = build_design("y ~ a + b", frame, **ROLES).rows
    held = Observations.of(rows, np.arange(3), most_seen)
    whole = np.column_stack([held.product(np.eye(3)), held.y + held.ones * held.y_mean])
    raw = np.column_stack([rows.x, rows.target])
    np.testing.assert_allclose(whole.T @ whole, raw.T * (rows.weights * rows.frequencies) @ raw)
    assert len(held.seen) == min(most_seen, frame["f"].sum())
    total = held.log_weight + np.log(held.seen.weights).sum()
    assert total == pytest.approx(frame["f"] @ np.log(frame["w"]))


@pytest.mark.parametrize(
    ("model_prior", "rules"),
    list(
        product(
            ["uniform", "beta-binomial(2, 5)", br.priors.Bernoulli([0.2, 0.7, 0.4, 0.9])],
            [{}, {"heredity": False, "max_size": 2}, {"always": "b"}],
        )
    ),
)
def test_the_twins_own_model_prior_matches_the_averages(data, model_prior, rules):
    average = br.average("y ~ a * b + noise", data, prior="g", model_prior=model_prior, **rules)
    models, log_prior = every_model(average, "", "")
    listed, table = average._top
    assert dict(zip(map(bytes, models), np.exp(log_prior), strict=True)) == pytest.approx(
        dict(zip(map(bytes, listed), table["prior"], strict=True))
    )


def test_the_indicator_twin_gives_each_model_its_own_evidence(data):
    """Under a known σ the joint density is Gaussian in theta, so Laplace's integral is exact."""
    average = br.average(["y ~ a", "y ~ a + b", "y ~ 0 + b"], data, prior=EVERY_PRIOR["normal"])
    models, log_prior = every_model(average, "", "")
    twin = Twin(average._design, average.prior, columns_of(average, models), 10, log_prior)
    graphs, steps = sampler_for(twin.model).graphs, np.vstack([np.zeros(3), np.eye(3), -np.eye(3)])
    integrals = []
    for model in range(3):
        at = graphs.log_joint({"model": np.full(7, model), "theta": steps})
        slope, curvature = (at[1:4] - at[4:]) / 2, 2 * at[0] - at[1:4] - at[4:]
        integrals.append(at[0] + np.sum(slope**2 / curvature + np.log(2 * np.pi / curvature)) / 2)
    assert np.logaddexp.reduce(integrals) == pytest.approx(average.log_evidence, abs=1e-7)


def test_what_has_no_twin_is_refused(crime):
    with pytest.raises(br.BayesregError, match=r"limited to 64 models.*128 models.*best_model"):
        br.to_pymc(br.average("y ~ M + So + Ed + Po1 + LF + NW + U1", crime, prior="g"))
    with pytest.raises(br.BayesregError, match="to_pymc takes what fit"):
        br.to_pymc(crime)
