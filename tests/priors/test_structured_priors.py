"""Group effects and serial noise before the data, and under the prior independent."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import logsumexp, softmax

import bayesreg as br

pytestmark = pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")

KNOWN = "independent(mean={'x': 0.5}, sd={'x': 0.2})"


@pytest.fixture(scope="module")
def table():
    rng, group = np.random.default_rng(0), np.repeat(np.arange(6), 4)
    x = rng.normal(3, 1, 24)
    y = 10 + x + 2 * rng.normal(size=6)[group] + rng.normal(size=24)
    labels = {"g": [f"g{j}" for j in group], "f": np.resize(list("uv"), 24)}
    return pd.DataFrame({"x": x, "y": y, "t": np.arange(24), **labels})


def follows(values, distribution):
    return stats.kstest(values, distribution.cdf).pvalue > 1e-3


def same_group(table):
    return 1.0 * np.equal.outer(*[table.g.to_numpy()] * 2)


def test_independent_with_group_effects_is_the_dense_integral(table):
    fit, sd = br.fit("y ~ x + (1 | g)", table, prior=KNOWN), table.y.std()
    x, t, u = (
        (table.x - table.x.mean()).to_numpy(),
        np.linspace(-1.5, 2, 71),
        np.linspace(-16, 5, 106),
    )
    sigma, ratio = np.meshgrid(np.exp(t), np.exp(u), indexing="ij")
    noise = sigma[..., None, None] ** 2 * (
        np.eye(24) + ratio[..., None, None] ** 2 * same_group(table)
    )
    cov, gap = (
        noise + (2.5 * sd) ** 2 + 0.04 * np.outer(x, x),
        (table.y - table.y.mean() - x / 2).to_numpy(),
    )
    pull = np.linalg.solve(cov, gap)
    logs = -(pull @ gap + np.linalg.slogdet(2 * np.pi * cov)[1]) / 2 + np.log(sigma * ratio)
    logs += stats.expon.logpdf(sigma, 0, sd) + stats.halfcauchy.logpdf(ratio)
    assert fit.log_evidence == pytest.approx(logsumexp(logs) + np.log(0.05 * 0.2), abs=1e-6)
    weights, found = softmax(logs), fit.to_dict()
    means = [np.sum(weights * each) for each in (0.5 + 0.04 * pull @ x, sigma, sigma * ratio)]
    rows = found["coefficients"]["x"], found["sigma"], found["groups"]["g"]
    np.testing.assert_allclose([row["mean"] for row in rows], means, rtol=1e-5)
    below = np.cumsum(weights.sum(axis=1)) - weights.sum(axis=1) / 2
    np.testing.assert_allclose(fit.sigma.cdf(np.exp(t)[:, None])[:, 0], below, atol=0.005)


def test_slopes_group_effects_and_their_density_under_the_g_prior(table):
    fit, sd = br.fit("y ~ x + (1 | g)", table, prior="g"), table.y.std()
    tree = br.to_datatree(fit, draws=500)
    x = np.column_stack([np.ones(24), table.x])

    def slope_sd(ratio):
        v = np.eye(24) + ratio[:, None, None] ** 2 * same_group(table)
        return np.sqrt(24 * np.linalg.inv(x.T @ np.linalg.solve(v, x))[:, 1, 1])

    def read(group):
        names = "coefficients", "sigma", "sd(g)", "effects(g)"
        return (np.concatenate(tree[group][name].to_numpy()) for name in names)

    w, _, spread, effects = read("prior")
    assert follows(spread / sd, stats.halfcauchy)
    assert follows(effects[:, 2] / spread, stats.norm)
    assert follows(w[:, 1] / sd / slope_sd(spread / sd), stats.norm)
    w, sigma, spread, _ = read("posterior")
    expected = stats.norm.logpdf(w[:, 1], 0, sigma * slope_sd(spread / sigma)) - np.log(sigma)
    expected += stats.halfcauchy.logpdf(spread, 0, sigma)
    np.testing.assert_allclose(tree["log_prior"]["density"].to_numpy().ravel(), expected)


def test_serial_noise_is_drawn_afresh_across_gaps(table):
    gapped = table.drop(index=[5])
    found = br.prior_predictive(br.fit("y ~ 1 + ar1(t)", gapped), draws=4000)
    rho, noise = found.parameters["rho"], (found.responses - gapped.y.mean()) / gapped.y.std()
    assert follows((rho + 1) / 2, stats.beta(2, 2))
    assert follows((noise[6] - rho**2 * noise[4]) / np.sqrt(1 - rho**4), stats.norm)
    assert follows((noise[7] - rho * noise[6]) / np.sqrt(1 - rho**2), stats.norm)


def test_an_anova_effect_is_cauchy_and_controls_are_held(table):
    fit, sd = br.fit("y ~ f", table, prior="anova", controls="g"), table.y.std()
    found, tree = br.prior_predictive(fit, draws=4000), br.to_datatree(fit, draws=10)
    assert follows(found.parameters["f[T.v]"], stats.cauchy(0, sd * 0.5 * 2**0.5))
    assert list(found.held) == ["Intercept", "sigma", "controls"]
    w, sigma = (
        np.concatenate(tree["posterior"][name].to_numpy()) for name in ("coefficients", "sigma")
    )
    expected = stats.cauchy.logpdf(w[:, 1], 0, sigma * 0.5 * 2**0.5) - np.log(sigma)
    np.testing.assert_allclose(tree["log_prior"]["density"].to_numpy().ravel(), expected)


def test_formulas_that_differ_in_their_groups_and_a_space_of_groups(table):
    listed = br.average(["y ~ x", "y ~ x + (1 | g)"], table, model_prior="dilution")
    drawn = br.prior_predictive(listed).parameters
    assert np.mean(drawn["sd(g)"] == 0) == pytest.approx(0.5, abs=0.06)
    tied = br.average("y ~ x + f + (1 | g)", table, together="x + f")
    gap = tied.top_models["log_evidence"].diff().abs()[1]
    assert tied.n_models == 2
    np.testing.assert_allclose(tied.inclusion["log_bayes_factor"].abs(), gap)
