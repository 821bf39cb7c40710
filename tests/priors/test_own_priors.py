"""Priors that users write get right answers or a clear refusal."""

from dataclasses import dataclass

import mpmath
import numpy as np
import pandas as pd
import pytest

import bayesreg as br
from bayesreg._averaging import search


@dataclass(frozen=True)
class UniformG(br.priors.MixtureOfG):
    most: float = 100.0

    def support(self, n, k):
        return 0.0, self.most

    def log_density(self, g, n, k):
        return np.full(g.shape, -np.log(self.most))


class Disguised(br.priors.ZellnerSiow):
    """The hyper-g density, in a class that is no dataclass and has a parent with another one."""

    def __init__(self, a):
        self.a = a

    def log_density(self, g, n, k):
        return np.log(self.a / 2 - 1) - self.a / 2 * np.log1p(g)


class Poisson(br.priors.ModelPrior):
    def size_weights(self, count):
        return -np.cumsum(np.log(np.r_[1, 1 : count + 1]))


def test_a_bounded_prior_on_g_matches_mpmath(attitude):
    fit, n = br.fit("rating ~ complaints + learning", attitude, prior=UniformG(40)), 30
    rho = 1 - br.least_squares(fit.formula, attitude).r_squared

    def factor(g):
        return (1 + g) ** ((n - 3) / 2) * (1 + g * rho) ** (-(n - 1) / 2) / 40

    total = mpmath.quad(factor, [0, 5, 40])
    null = br.fit("rating ~ 1", attitude, prior=UniformG(40))
    assert fit.log_bayes_factor(null) == pytest.approx(float(mpmath.log(total)), abs=1e-9)
    shrinkage = mpmath.quad(lambda g: factor(g) * g / (1 + g), [0, 5, 40]) / total
    assert fit.shrinkage == pytest.approx(float(shrinkage), abs=1e-9)


@pytest.mark.parametrize("path", ["refitting", "kernel", "sampler"])
def test_a_subclass_is_never_taken_for_its_parent(attitude, monkeypatch, path):
    monkeypatch.setattr(search, "KEEP_ALL", 0 if path == "kernel" else 64)
    options = {"search": "mcmc", "draws": 200} if path == "sampler" else {}
    own, known = (
        br.average("rating ~ .", attitude, prior=prior, **options)
        for prior in (Disguised(4), "hyper-g(a=4)")
    )
    pd.testing.assert_frame_equal(own.inclusion, known.inclusion)
    pd.testing.assert_frame_equal(own.summary(), known.summary())
    assert own.to_dict()["prior"] == "Disguised(a=4)"


def test_sensitivity_tells_two_of_a_kind_apart(attitude):
    average = br.average("rating ~ .", attitude, prior=Disguised(3))
    found = br.sensitivity(average, priors=[Disguised(3), Disguised(4)], model_priors=[Poisson()])
    assert list(found.inclusion)[:3] == ["Disguised(a=3)", "Disguised(a=4)", "Poisson models"]


def test_a_checkpoint_notices_a_changed_density(attitude, tmp_path, monkeypatch):
    options = {"prior": Disguised(4), "checkpoint": tmp_path / "run.npz"}
    br.average("rating ~ .", attitude, **options)
    monkeypatch.setattr(Disguised, "log_density", lambda _, g, n, k: -np.log(n) - g / n)
    with pytest.raises(br.BayesregError, match="prior"):
        br.average("rating ~ .", attitude, **options)


@pytest.mark.parametrize(
    "density",
    [
        lambda g: -1.5 * np.log1p(g),
        lambda g: -np.log(g),
        lambda g: np.where(g < 100, -np.log(100), -np.inf),
        lambda g: g * np.nan,
    ],
    ids=["unnormalised", "improper", "a step", "NaN"],
)
def test_what_is_no_smooth_density_is_refused(attitude, density):
    class Own(br.priors.MixtureOfG):
        def log_density(self, g, n, k):
            return density(g)

    with pytest.raises(br.BayesregError, match="integrates to 1"):
        br.fit("rating ~ complaints", attitude, prior=Own())


def test_a_prior_that_no_class_of_models_takes_is_refused(attitude):
    with pytest.raises(br.BayesregError, match=r"subclass priors\.MixtureOfG"):
        br.fit("rating ~ complaints", attitude, prior=type("Own", (br.priors.Prior,), {})())


def test_a_model_prior_weighs_the_free_terms(attitude):
    average = br.average("rating ~ .", attitude, model_prior=Poisson(), always="raises")
    top = average.top_models
    weights = np.array([1 / float(mpmath.factorial(len(terms) - 1)) for terms in top["terms"]])
    np.testing.assert_allclose(top["prior"], weights / weights.sum())
    joint = weights * np.exp(top["log_evidence"] - top["log_evidence"].max())
    np.testing.assert_allclose(top["probability"], joint / joint.sum())


@pytest.mark.parametrize(
    ("weights", "message"), [([0, 0, -np.inf], "finite"), ([0, 0], "must give 3 size_weights")]
)
def test_unusable_weights_are_refused(attitude, weights, message):
    prior = type("Own", (br.priors.ModelPrior,), {"size_weights": lambda *_: weights})()
    with pytest.raises(br.BayesregError, match=message):
        br.average("rating ~ complaints + raises", attitude, model_prior=prior)


def test_saving_refuses_code_and_leaves_no_file(attitude, tmp_path):
    flags = attitude.assign(rating=attitude["rating"] > 65)
    for result in [
        br.fit("rating ~ complaints", attitude, prior=Disguised(4)),
        br.average("rating ~ complaints", attitude, model_prior=Poisson()),
        br.classify("rating ~ raises", flags, method="logistic-average", model_prior=Poisson()),
    ]:
        with pytest.raises(br.BayesregError, match="your own prior"):
            br.save(result, tmp_path / "saved.npz")
    assert not list(tmp_path.iterdir())
