"""Draws from priors and their densities, against SciPy's distributions."""

import arviz as az
import numpy as np
import pytest
from scipy import stats

import bayesreg as br

pytestmark = pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")

FORMULA, SLOPES = "rating ~ complaints + learning", ["complaints", "learning"]


def shape(data, weights=None):
    """Return (XcᵀWXc)⁻¹."""
    weights = np.ones(len(data)) if weights is None else weights
    x = data[SLOPES].to_numpy() - np.average(data[SLOPES], axis=0, weights=weights)
    return np.linalg.inv(x.T * weights @ x)


def follows(values, distribution):
    return stats.kstest(values, distribution.cdf).pvalue > 1e-3


def drawn(tree, name):
    return np.concatenate(tree["posterior"][name].to_numpy())


def density(tree):
    return tree["log_prior"]["density"].to_numpy().ravel()


def test_zellner_and_siow_is_cauchy_with_the_intercept_and_sigma_held(attitude):
    fit, sd = br.fit(FORMULA, attitude), attitude.rating.std()
    found = br.prior_predictive(fit, draws=5000)
    assert follows(
        found.parameters["learning"], stats.cauchy(0, sd * (30 * shape(attitude)[1, 1]) ** 0.5)
    )
    assert follows(found.responses.mean(axis=1), stats.norm(attitude.rating.mean(), sd / 30**0.5))
    assert list(found.held) == ["Intercept", "sigma"]
    assert "σ, at the response's sd of 12.17" in found.findings()[-1]
    assert "Held fixed" in br.plots.prior_predictive(found).get_supxlabel()
    tree = br.to_datatree(fit, draws=20)
    slopes, sigma = drawn(tree, "coefficients")[:, 1:], drawn(tree, "sigma")
    cauchy = stats.multivariate_t(shape=30 * shape(attitude), df=1)
    np.testing.assert_allclose(
        density(tree), cauchy.logpdf(slopes / sigma[:, None]) - 3 * np.log(sigma)
    )


def test_the_proper_priors(attitude):
    fit = br.fit(FORMULA, attitude, prior="nig(a=3, b=100, scale=0.5, mean=1)")
    found, tree = br.prior_predictive(fit, draws=5000), br.to_datatree(fit, draws=20)
    assert follows(found.parameters["learning"], stats.t(6, 1, 0.5 * (100 / 3) ** 0.5))
    assert not found.held
    w, sigma = drawn(tree, "coefficients"), drawn(tree, "sigma")
    expected = stats.norm.logpdf(w, 1, 0.5 * sigma[:, None]).sum(axis=1) + np.log(2 * sigma)
    np.testing.assert_allclose(density(tree), expected + stats.invgamma.logpdf(sigma**2, 3, 0, 100))

    fit = br.fit(FORMULA, attitude, prior="independent(mean=0.5, sd=0.1, sigma=4)")
    found, tree = br.prior_predictive(fit, draws=5000).parameters, br.to_datatree(fit, draws=20)
    level = stats.norm(attitude.rating.mean(), 2.5 * attitude.rating.std())
    assert follows(found["Intercept"] + found[SLOPES] @ attitude[SLOPES].mean(), level)
    assert follows(found["sigma"], stats.expon(0, 4))
    w, sigma = drawn(tree, "coefficients"), drawn(tree, "sigma")
    expected = level.logpdf(w @ np.r_[1, attitude[SLOPES].mean()]) + stats.expon.logpdf(sigma, 0, 4)
    np.testing.assert_allclose(
        density(tree), expected + stats.norm.logpdf(w[:, 1:], 0.5, 0.1).sum(1)
    )


def test_a_poisson_model_and_a_classifier(attitude):
    fit = br.fit(FORMULA, attitude, family="poisson", prior="g")
    cov = 30 * shape(attitude, np.full(30, attitude.rating.mean()))
    found, tree = br.prior_predictive(fit, draws=5000), br.to_datatree(fit, draws=20)
    assert follows(found.parameters["learning"], stats.norm(0, cov[1, 1] ** 0.5))
    expected = stats.multivariate_normal(cov=cov).logpdf(drawn(tree, "coefficients")[:, 1:])
    np.testing.assert_allclose(density(tree), expected)
    classifier = br.classify(FORMULA, attitude.assign(rating=attitude.rating > 65))
    found = br.prior_predictive(classifier, draws=5000)
    assert follows(found.parameters["learning"], stats.norm(0, 2.5 / attitude.learning.std()))
    assert 0.2 < az.bayesian_r2(br.to_datatree(classifier), "mu", None, group="fitted").mean < 0.8


def test_a_prior_in_the_wrong_units_draws_a_caution_and_flat_is_refused(attitude):
    fit = br.fit(FORMULA, attitude, prior="normal(sigma=1, sd=0.01)")
    assert "seldom gives data like these" in br.prior_predictive(fit).cautions()[0]
    flat = br.fit(FORMULA, attitude, prior="flat")
    with pytest.raises(br.BayesregError, match="nothing can be drawn"):
        br.prior_predictive(flat)
    assert "prior" not in br.to_datatree(flat, draws=10).children


def test_arviz_finds_the_informative_prior_and_the_r_squared(attitude, tmp_path):
    known = "independent(mean={'learning': 0.5}, sd={'learning': 0.1})"
    vague, tight = (
        br.to_datatree(br.fit(FORMULA, attitude, prior=p)) for p in ("independent", known)
    )
    pulls = [az.psense(t)["coefficients"].sel(coefficient="learning") for t in (vague, tight)]
    assert pulls[0] < 0.05 < pulls[1]
    assert az.bayesian_r2(vague, "mu", "sigma", group="fitted").mean == pytest.approx(
        0.68, abs=0.02
    )
    assert set(tight["posterior"].data_vars) == set(tight["prior"].data_vars)
    tight.to_netcdf(tmp_path / "tree.nc")


@pytest.mark.parametrize("family", ["poisson", "gamma"])
def test_arviz_finds_the_r_squared_of_a_family(attitude, family):
    fit = br.fit(FORMULA, attitude, family=family, prior="g")
    found = az.bayesian_r2(br.to_datatree(fit), "mu", "sigma", group="fitted", summary=False)
    own = br.r_squared(fit).summary().iloc[0]
    assert found.mean() == pytest.approx(own["mean"], abs=0.1 * own["sd"])


def test_an_averages_log_prior_does_not_depend_on_units(attitude):
    other = attitude.assign(learning=1e6 * attitude.learning, rating=attitude.rating / 50)
    one, two = (
        density(br.to_datatree(br.average(FORMULA, d), draws=50)) for d in (attitude, other)
    )
    assert np.ptp(one - two) < 1e-6 < np.ptp(one)
