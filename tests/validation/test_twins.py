"""The twins against the closed forms by the density identity, which needs no sampling."""

from dataclasses import dataclass
from itertools import product

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import bayesreg as br
from bayesreg._core.facade import inner
from bayesreg._data.design.building import build_design
from bayesreg._validation.checks.fit import claimed_density
from bayesreg._validation.pymc.compiled import TWIN
from bayesreg._validation.pymc.reuse import reused
from bayesreg._validation.pymc.sampler import sampler_for
from bayesreg._validation.twins import twin_for
from bayesreg._validation.twins.choices import few_models
from bayesreg._validation.twins.observations import Observations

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
    "independent": "independent(mean={'a': 0.5}, sd={'b': 0.3})",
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


def implied_evidence(fit, other=None):
    """Return log p(θ, y) − log q(θ) at scattered points, which is the evidence if all is right."""
    twin = twin_for(inner(other or fit).model)
    graphs = sampler_for(reused(twin.build(inner(fit).retained[0]))).graphs
    points = {k: v[:6] for k, v in graphs.scatter(10, np.random.default_rng(0)).items()}
    each = ({name: values[i] for name, values in points.items()} for i in range(6))
    density = claimed_density(inner(fit), twin)
    return graphs.log_joint(points) - [density(**at)[0] for at in each]


def assert_identity(fit):
    implied = implied_evidence(fit)
    expected = implied[0] if fit.log_evidence is None else fit.log_evidence
    np.testing.assert_allclose(implied, expected, atol=1e-7, rtol=0)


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
    assert np.ptp(implied_evidence(fit, other)) > 1e-3


def test_empirical_bayes_at_zero_has_no_slopes():
    unrelated = pd.DataFrame({"y": [1, 2, 4, 4, 2, 1.1], "x": range(6)})
    fit = br.fit("y ~ x", unrelated, prior="empirical-bayes")
    assert fit.shrinkage == 0
    model = br.to_pymc(fit)
    point = {model["level"]: 0.3, model["theta"]: [0.7], model["log_variance_ratio"]: 0.1}
    assert model["coefficients"].eval(point, mode="FAST_COMPILE")[1] == 0


def test_the_public_twin_observes_every_row_on_the_users_scale(warpbreaks):
    fit = br.fit("breaks ~ wool + tension", warpbreaks, prior="normal(11, 30)")
    model = br.to_pymc(fit)
    assert model.coords["coefficient"] == tuple(fit.summary().index)
    theta = np.array([0.3, -1.0, 2.0, 0.5])
    w = model["coefficients"].eval({model["theta"]: theta}, mode="FAST_COMPILE")
    logp = model.compile_logp([model["y"]], mode="FAST_COMPILE")({"theta": theta})
    expected = stats.norm(inner(fit).design.rows.x @ w, 11).logpdf(warpbreaks["breaks"]).sum()
    assert logp == pytest.approx(expected)


def test_a_subclass_never_gets_its_parents_twin(data):
    @dataclass(frozen=True)
    class Wider(br.priors.HyperG):
        def log_density(self, g, n, k):
            return super().log_density(g / 2, n, k) - np.log(2)

    for call in br.check, br.to_pymc:
        with pytest.raises(br.BayesregError, match="Wider has no PyMC twin"):
            call(br.fit("y ~ a", data, prior=Wider()))


def test_a_model_is_reused_only_if_all_but_its_data_is_the_same():
    def model(x, sd=1.0, **options):
        with pm.Model(coords={"row": range(len(x))}) as built:
            pm.Normal("y", pm.Normal("m", 0, sd, **options), observed=pm.Data("x", x), dims="row")
        return built

    first = reused(model([1.0, 2.0]))
    assert reused(model([5.0])) is first
    assert (list(first["x"].get_value()), first.coords["row"]) == ([5.0], (0,))
    assert reused(model([5.0], sd=1 + 1e-12)) is not first
    assert reused(model([5.0], initval=3.0)) is not first


def test_other_names_share_a_compiled_density_and_another_prior_does_not(data):
    table = data.assign(g=np.resize([*"uvw"], 30), h=np.resize([*"pqrst"], 30))
    first, renamed, other = (
        reused(br.to_pymc(br.fit(f"y ~ a + (1 | {group})", table, prior=prior)))
        for group, prior in [("g", "g"), ("h", "g"), ("g", "hyper-g")]
    )
    assert renamed is not first
    assert vars(first)[TWIN] == vars(renamed)[TWIN] != vars(other)[TWIN]


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ a + b", {"weights": "w", "frequencies": "f", "offset": "o"}),
        ("y ~ a + b", {"prior": "independent"}),
        ("y ~ a + (a | g) + ar1(year)", {"prior": "nig(2, 90, 1)", "weights": "w"}),
        ("y ~ a * g", {"prior": "anova", "controls": "b"}),
        ("y ~ a", {"prior": "empirical-bayes", "controls": "g"}),
        ("f ~ a + b", {"family": "negative-binomial", "offset": "o"}),
        ("g ~ a + b", {"method": "logistic"}),
        ("g ~ a + b", {"method": "qda-bayes"}),
    ],
    ids=str,
)
def test_no_data_are_written_into_a_graph_where_a_compiler_could_keep_them(data, formula, options):
    """Tables that differ in every value, and in length, give one graph with the same constants."""
    one = data.assign(g=np.resize(["u", "v"], 30))
    other = one[3:].apply(lambda x: x if x.name == "g" else x + 1 if x.dtype == int else x**2)
    calls = [br.classify] if "method" in options else [br.fit]
    if formula.endswith("a + b") and "method" not in options:
        calls.append(br.average)
    for call in calls:
        first, second = (br.to_pymc(call(formula, table, **options)) for table in (one, other))
        assert reused(first) is reused(second)


@given(st.integers(0, 100), st.integers(1, 40))
def test_compression_keeps_the_sums_of_squares(seed, most_seen):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(5, 2, (12, 4)), columns=["y", "a", "b", "o"])
    frame = frame.assign(w=rng.uniform(0.1, 9, 12), f=rng.integers(1, 4, 12))
    rows = build_design("y ~ a + b", frame, **ROLES).rows
    held = Observations.of(rows, most_seen)
    whole = np.column_stack([held.x, held.y]) + np.outer(held.ones, [*held.x_mean, held.y_mean])
    raw = np.column_stack([rows.x, rows.target])
    np.testing.assert_allclose(whole.T @ whole, raw.T * (rows.weights * rows.frequencies) @ raw)
    assert len(held.seen) == min(most_seen, frame["f"].sum())
    total = held.log_weight + np.log(rows.weights[held.seen]).sum()
    assert total == pytest.approx(frame["f"] @ np.log(frame["w"]))


@dataclass(frozen=True)
class Sparse(br.priors.Uniform):
    def size_weights(self, count):
        return -(np.arange(count + 1.0) ** 2)


@pytest.mark.parametrize(
    ("model_prior", "rules"),
    list(
        product(
            ["uniform", Sparse(), "beta-binomial(2, 5)", br.priors.Bernoulli([0.2, 0.7, 0.4, 0.9])],
            [{}, {"heredity": False, "max_size": 2}, {"always": "b"}],
        )
    ),
)
def test_the_twins_own_model_prior_matches_the_averages(data, model_prior, rules):
    average = br.average("y ~ a * b + noise", data, prior="g", model_prior=model_prior, **rules)
    models, log_prior = few_models(inner(average), "", "")
    listed, table = inner(average).leaders
    assert dict(zip(map(bytes, models), np.exp(log_prior), strict=True)) == pytest.approx(
        dict(zip(map(bytes, listed), table["prior"], strict=True))
    )


def test_the_indicator_twin_gives_each_model_its_own_evidence(data):
    """Under a known σ the joint density is Gaussian in theta, so Laplace's integral is exact."""
    average = br.average(["y ~ a", "y ~ a + b", "y ~ 0 + b"], data, prior=EVERY_PRIOR["normal"])
    graphs = sampler_for(br.to_pymc(average)).graphs
    steps = np.vstack([np.zeros(3), np.eye(3), -np.eye(3)])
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
