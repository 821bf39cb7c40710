"""The prior independent, against reference answers and dense integrals."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.integrate import cumulative_simpson
from scipy.special import logsumexp, softmax

import bayesreg as br
from bayesreg._core.facade import inner

FORMULA = "rating ~ complaints + learning"
KNOWN = "independent(mean={'learning': 0.5}, sd={'learning': 0.1})"
# The log evidence, then the mean and sd of each coefficient and of σ, from dense n × n matrices.
REFERENCE = {
    "independent": (
        -110.23751939486195,
        [9.938017158012054, 0.6419542908827118, 0.21184790779182738, 7.068480956202092],
        [7.390838145190468, 0.12382164589128508, 0.14046549684930892, 1.0056806364795086],
    ),
    KNOWN: (
        -108.93667654677954,
        [5.849308638519285, 0.5415279030189439, 0.4030443469027628, 7.231140069148149],
        [7.132506586218603, 0.11078491103816746, 0.0832875797279514, 1.0332678803293476],
    ),
}
quiet = pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")


def dense(x, y, mean, sd, scale, t, weights=1.0):
    """Return log p(y, log σ) on a grid, from the n × n covariance matrix."""
    root = np.sqrt(weights * np.ones(len(y)))
    left, gains, _ = np.linalg.svd(x * sd * root[:, None])
    variance = np.pad(gains**2, (0, len(y) - len(gains))) + np.exp(2 * t)[:, None]
    each = stats.norm.logpdf(left.T @ ((y - x @ mean) * root), 0, np.sqrt(variance))
    return each.sum(axis=1) + np.log(root).sum() + stats.expon.logpdf(np.exp(t), 0, scale) + t


@pytest.mark.parametrize("prior", REFERENCE)
def test_the_reference_answers(attitude, prior):
    fit, (evidence, mean, sd) = br.fit(FORMULA, attitude, prior=prior), REFERENCE[prior]
    found = pd.concat([fit.summary(), fit.sigma.summary()])
    assert fit.log_evidence == pytest.approx(evidence, abs=1e-6)
    np.testing.assert_allclose((found[["mean", "sd"]].T - np.array([mean, sd])) / sd, 0, atol=1e-6)


@quiet
@pytest.mark.parametrize(
    ("n", "k", "mean", "sd", "scale"),
    [
        (2, 1, 0, 1, 1),
        (5, 8, 0, 1, 1),
        (30, 3, 0, 1e6, 1e-2),
        (200, 1, 65, 2, 30),
        (4, 3, 1, 1e-7, 1e4),
    ],
)
def test_the_integral_and_the_quantiles_of_sigma(n, k, mean, sd, scale):
    rng = np.random.default_rng(n)
    x, y, w = rng.normal(size=(n, k)), rng.normal(size=n), rng.uniform(0.5, 2, n)
    data = pd.DataFrame(x).add_prefix("x").assign(y=y, w=w)
    fit = br.fit("y ~ 0 + .", data, weights="w", prior=br.priors.Independent(mean, sd, scale))
    t, step = np.linspace(-35, 15, 20_001, retstep=True)
    logs = dense(x, y, np.full(k, mean), sd, scale, t, w)
    assert fit.log_evidence == pytest.approx(logsumexp(logs) + np.log(step), abs=1e-7)
    below = cumulative_simpson(softmax(logs), initial=0)
    chosen = np.searchsorted(below, [0.001, 0.3, 0.975])
    np.testing.assert_allclose(
        fit.sigma.cdf(np.exp(t[chosen, None]))[:, 0], below[chosen], atol=2e-6
    )
    cuts = fit.sigma.quantile([0.025, 0.5])
    np.testing.assert_allclose(fit.sigma.cdf(cuts)[:, 0], [0.025, 0.5], atol=1e-7)
    drawn = inner(fit).posterior.draw(4000, rng)["sigma"]
    assert len(set(drawn)) == 4000
    assert stats.kstest(drawn, lambda s: fit.sigma.cdf(s[:, None])[:, 0]).pvalue > 1e-3


@quiet
def test_leaving_out_a_row_divides_two_evidences(attitude):
    data = attitude[:12].assign(rating=attitude.rating[:12] + 300 * (np.arange(12) == 3))
    x, y = data[["complaints", "learning"]].to_numpy(float), data.rating.to_numpy(float)
    sd = np.r_[2.5 * y.std(ddof=1) / np.r_[1, x[:, 0].std(ddof=1)], 0.1]
    x, mean = np.column_stack([np.ones(12), x - x.mean(axis=0)]), np.array([y.mean(), 0, 0.5])
    t, models = np.linspace(-2, 8, 600), [[0], [0, 1], [0, 2], [0, 1, 2]]

    def evidence(rows):
        each = [dense(x[rows][:, m], y[rows], mean[m], sd[m], y.std(ddof=1), t) for m in models]
        return logsumexp(each)

    expected = [evidence(slice(None)) - evidence(np.arange(12) != i) for i in range(12)]
    average = br.average(FORMULA, data, prior=KNOWN, model_prior="uniform")
    np.testing.assert_allclose(br.leave_one_out(average).rows["elpd"], expected, atol=1e-7)
    assert average.model("complaints").log_evidence == pytest.approx(
        br.fit("rating ~ complaints", data, prior="independent").log_evidence
    )


def test_effective_parameters_are_the_fits_derivatives(attitude):
    prior = br.priors.Independent([60, 0, 0.5], [20, 1, 0.1], 10)

    def fitted(i, step):
        moved = attitude.assign(rating=attitude.rating + step * (np.arange(30) == i))[:8]
        return br.fit(FORMULA, moved, prior=prior)

    slopes = [np.diff([fitted(i, h).predict().mean[i] for h in (-1e-3, 1e-3)]) for i in range(8)]
    analysis = inner(fitted(0, 0))
    found = analysis.model.method.mean_fit(analysis.posterior)[1]
    assert found == pytest.approx(np.sum(slopes) / 2e-3, abs=1e-6)


def test_a_prior_at_odds_with_the_data_is_named(attitude):
    with pytest.warns(br.BayesregWarning, match="conflict.*complaints"):
        br.fit(FORMULA, attitude, prior="independent(mean={'complaints': -1}, sd=0.1)")


@pytest.mark.parametrize(
    ("change", "prior", "message"),
    [
        ({}, "independent(sd={'learnin': 1})", "learning"),
        ({}, "independent(sd=0)", "sd must lie"),
        ({}, "independent(mean=[1, 2])", "mean has 2 values"),
        ({"rating": 5.0}, "independent", "constant"),
        ({"rating": lambda d: 2 * d.learning + 1}, "independent", "exact linear"),
    ],
)
def test_refusals(attitude, change, prior, message):
    with pytest.raises(br.BayesregError, match=message):
        br.fit(FORMULA, attitude.assign(**change), prior=prior)


def test_pymc_and_calibration_agree(attitude):
    average = br.average(FORMULA, attitude, prior=KNOWN, model_prior="dilution")
    assert br.check(average).verdict == "agree"
    assert br.calibrate(average, simulations=150).verdict == "agree"


def test_the_methods_paragraph_gives_the_stated_values_in_words():
    named = br.priors.Independent(mean={"a": 0.5, "b": 2}, sd=0.1).describe()
    assert named.endswith("mean to 0.5 for a and 2 for b, and the prior sd to 0.1 for every slope")
    assert "sd to 3 and 1 in the coefficients' order" in br.priors.Independent(sd=[3, 1]).describe()
    assert "except" not in br.priors.Independent(sigma=2).describe()
