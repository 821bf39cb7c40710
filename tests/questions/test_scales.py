"""Transformed responses on the scale of their variable."""

import numpy as np
import pytest
from scipy import integrate, stats

import bayesreg as br
from bayesreg import BayesregError

TRANSFORMS = {
    "log(y)": np.log,
    "log10(y + 2)": lambda y: np.log10(y + 2),
    "sqrt(y)": np.sqrt,
    "I((y**(1/3) - 1) * 3)": lambda y: (y ** (1 / 3) - 1) * 3,
    "I(100 / y)": lambda y: 100 / y,
    "I(-y**-0.5)": lambda y: -(y**-0.5),
    "log((y / 100) / (1 - y / 100))": lambda y: np.log(y / (100 - y)),
    "arcsin(sqrt(y / 100))": lambda y: np.arcsin(np.sqrt(y / 100)),
}


@pytest.fixture(scope="module")
def table(attitude):
    return attitude.rename(columns={"rating": "y", "complaints": "x"})


@pytest.mark.parametrize("response", TRANSFORMS)
def test_quantiles_probabilities_and_densities_agree(table, response):
    fit, forward = br.fit(f"{response} ~ x", table, prior="g"), TRANSFORMS[response]
    own, found = fit.predict(table[:2]), fit.predict(table[:2], original_scale=True)
    shares = np.array([0.05, 0.5, 0.95])
    values = found.quantile(shares)
    np.testing.assert_allclose(np.sort(forward(values), axis=0), own.quantile(shares))
    np.testing.assert_allclose(found.cdf(values), shares[:, None] * [1, 1])
    slope = (found.cdf(values + 1e-4) - found.cdf(values - 1e-4)) / 2e-4
    np.testing.assert_allclose(np.exp(found.logpdf(values)), slope, rtol=1e-6)
    assert found.summary()["median"].tolist() == pytest.approx(values[1])
    assert found.cdf(-5).tolist() == [0, 0]
    assert np.isneginf(found.logpdf(-5)).all()


@pytest.mark.filterwarnings("ignore:Prior-data conflict")
def test_a_moment_is_given_only_where_it_exists(table):
    def row(formula, rows=table, prior="flat"):
        fit = br.fit(formula, rows, prior=prior)
        return fit.predict(table[:1]), fit.predict(table[:1], original_scale=True)

    for formula in "log(y) ~ x", "I(1 / y) ~ x":
        assert np.isnan(row(formula)[1].mean)
    assert np.isnan(row("I(1 / y) ~ x", prior="normal(sigma=0.002, sd=1)")[1].mean)
    own, found = row("log(y) ~ x", prior="normal(sigma=1.5, sd=5)")
    law = stats.lognorm(own.sd[0], scale=np.exp(own.mean[0]))
    assert (found.mean[0], found.sd[0]) == pytest.approx((law.mean(), law.std()), rel=1e-9)
    own, found = row("sqrt(y) ~ x", table[:6])  # 4 degrees of freedom: a mean, and no sd
    mean = integrate.quad(lambda z: z**2 * np.exp(own.logpdf(z)[0]), 0, np.inf)[0]
    assert found.mean[0] == pytest.approx(mean, rel=1e-5)
    assert np.isnan(found.sd[0])
    own, found = row("scale(y) ~ x")
    assert found.sd[0] == pytest.approx(own.sd[0] * table["y"].std())


@pytest.mark.parametrize("response", ["abs(y)", "log(y / x)", "I((y - 60)**2)", "I(y + log(y))"])
def test_what_cannot_be_undone_is_refused(table, response):
    with pytest.raises(BayesregError, match="cannot be undone"):
        br.fit(f"{response} ~ learning", table).predict(original_scale=True)


def test_compare_scores_the_density_of_the_variable_itself(table):
    rows, formulas = table[:12], ["y ~ x", "log(y) ~ x", "sqrt(y) ~ x + learning"]
    found = br.compare(formulas, rows, prior="flat")
    for formula in formulas:
        total = 0.0
        for i in rows.index:
            fit = br.fit(formula, rows.drop(i), prior="flat")
            cdf = fit.predict(rows.loc[[i]], original_scale=True).cdf
            total += np.log((cdf(rows["y"][i] + 1e-4) - cdf(rows["y"][i] - 1e-4))[0] / 2e-4)
        assert found.table.loc[formula, "elpd_loo"] == pytest.approx(total, rel=1e-7)
        assert found.to_arviz()[formula].elpd == pytest.approx(total, rel=1e-7)
    assert list(found.picks.index) == ["elpd_loo"]
    assert found.table[["aic", "bic", "log_evidence", "posterior"]].isna().all(axis=None)


def test_a_change_of_units_changes_no_score(table):
    found = br.compare([br.fit("y ~ x", table), br.fit("I(3 - y / 1000) ~ x", table)]).table
    np.testing.assert_allclose(*found[["elpd_loo", "elpd_loo_se", "p_loo"]].to_numpy())


def test_compare_refuses_what_has_no_common_density(table):
    with pytest.raises(BayesregError, match="infinite in"):
        br.compare(["y ~ x", "sqrt(y) ~ x"], table.assign(y=table["y"] - 40))
    with pytest.raises(BayesregError, match="Leave out folds"):
        br.compare(["y ~ x", "log(y) ~ x"], table, folds=5)
    with pytest.raises(BayesregError, match="different data"):
        br.compare([br.fit("y ~ x", table), br.fit("log(y) ~ x", table.assign(y=table["y"] + 1))])
    with pytest.raises(BayesregError, match="different responses"):
        br.compare(["y ~ x", "learning ~ x"], table)
    with pytest.raises(BayesregError, match="different responses, y and learning"):
        br.compare(["y ~ x", "log(y) ~ x", "learning ~ x"], table)
