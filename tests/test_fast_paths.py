"""Each fast path gives what the general path does."""

import numpy as np
import pytest

import bayesreg as br
from bayesreg._core.facade import inner
from bayesreg._fitting.analysis import Analysis
from bayesreg._models.exact.general import OverHyperparameters
from bayesreg._models.laplace.corrected import Corrected
from bayesreg._models.laplace.general import GeneralFitter
from bayesreg._models.model import Model
from bayesreg._models.solvers.stack import Stack

pytestmark = pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")

SUBSETS = np.array([[1, 1, 1, 1], [1, 0, 1, 0], [1, 0, 0, 0], [1, 1, 0, 1]], bool)


def gaps(fast, general):
    one, other = fast.summary(None), Analysis.of(general).summary(None)
    return (other - one).div(one["sd"], axis=0).abs()


@pytest.mark.parametrize(
    "prior",
    [
        "g",
        "zellner-siow",
        "robust",
        "empirical-bayes",
        "normal(sigma=2, sd=3)",
        "nig(a=3, b=2, scale=2)",
        "independent(sd={'x1': 0.1})",
    ],
)
def test_the_factor_of_independent_rows(simulate, prior):
    data = simulate(30).assign(w=np.linspace(0.5, 2, 30))
    fast = inner(br.fit("y ~ x0 + x1 + x2", data, weights="w", prior=prior))
    general = Model(OverHyperparameters(fast.model.parts))
    assert type(fast.model.method) is not OverHyperparameters
    assert gaps(fast, general).max(axis=None) < 1e-7
    scores = [np.array(model.score(SUBSETS)[:3]) for model in (fast.model, general)]
    np.testing.assert_allclose(*scores, atol=1e-8)
    one, other = (m.method.leave_one_out(SUBSETS, np.zeros(4)) for m in (fast.model, general))
    np.testing.assert_allclose(other.log_density, one.log_density, atol=other.accuracy.error)


def test_the_one_direction_of_the_g_family(simulate):
    data = simulate(30).assign(g=np.arange(30) ** 2 % 7)
    fast = inner(br.fit("y ~ x0 + x1 + (1 | g)", data)).posterior.first.stack
    own = np.random.default_rng(0).normal(size=(len(fast.columns), 4, 3))
    np.testing.assert_allclose(fast.combine(own), Stack.combine(fast, own))
    units = np.broadcast_to(np.eye(3), (len(own), 3, 3))
    np.testing.assert_allclose(fast.marginals(np.arange(3)), Stack.combine(fast, units))


def test_more_columns_than_rows(monkeypatch):
    rng = np.random.default_rng(0)
    data = {f"x{j}": rng.normal(size=12) for j in range(40)} | {"y": rng.normal(size=12)}
    square = br.fit("y ~ .", data, prior="nig(a=3, b=2, scale=0.5)")
    monkeypatch.setattr("bayesreg._models.coefficients.conjugate._WIDE", 20)
    wide = br.fit("y ~ .", data, prior="nig(a=3, b=2, scale=0.5)")
    assert type(inner(wide).posterior.first) is not type(inner(square).posterior.first)
    assert wide.log_evidence == pytest.approx(square.log_evidence, abs=1e-10)
    np.testing.assert_allclose(wide.summary(), square.summary(), atol=1e-10)


@pytest.mark.parametrize(
    ("formula", "family", "prior"),
    [
        ("Days ~ Eth + Sex + Lrn", "negative-binomial", "zellner-siow"),
        ("Days ~ Eth + Sex + Lrn", "poisson", "independent(mean=0.3, sd=0.1)"),
        ("I(Days > 10) ~ Eth + Sex + Lrn", "binomial", "hyper-g"),
        ("I(Days + 1) ~ Eth + Sex + Lrn", "gamma", "independent"),
    ],
)
def test_batches_of_a_familys_independent_rows(formula, family, prior):
    fast = inner(br.fit(formula, br.dataset("quine"), family=family, prior=prior))
    parts = fast.model.parts
    general = Model(Corrected(parts, fitter=GeneralFitter(parts)))
    errors = {
        kind: 4 * np.hypot(*(m.method.accuracies[kind].error for m in (fast.model, general)))
        for kind in ("log_evidence", "moments", "intervals")
    }
    found = gaps(fast, general)
    assert found[["mean", "sd"]].max(axis=None) < errors["moments"]
    assert found[["lower", "upper"]].max(axis=None) < errors["intervals"]
    one, other = (model.score(SUBSETS[:1]) for model in (fast.model, general))
    assert other.log_evidence == pytest.approx(one.log_evidence, abs=errors["log_evidence"])
    assert other.log_likelihood == pytest.approx(one.log_likelihood, abs=2e-3)
    assert other.parameters == one.parameters
