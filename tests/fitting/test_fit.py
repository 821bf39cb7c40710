import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, optimize, stats

import bayesreg as br
from bayesreg._models.coefficients.g import GCoefficients
from bayesreg._models.registry import named_priors

ARGUMENTS = {"normal": "(1.2, 3, 0.4)", "nig": "(2, 3, 1.5, 0.4)"}
EVERY_PRIOR = [name + ARGUMENTS.get(name, "") for name in named_priors()]
G_FAMILY = [kind.name for kind in GCoefficients.declarations]
pytestmark = pytest.mark.filterwarnings("ignore:Prior-data conflict")


def assert_same(first, second, new, rtol=1e-8):
    pd.testing.assert_frame_equal(first.summary(), second.summary(), rtol=rtol)
    pd.testing.assert_frame_equal(
        first.predict(new).summary(), second.predict(new).summary(), rtol=rtol
    )
    assert first.log_evidence == pytest.approx(second.log_evidence, abs=1e-8)


def test_flat_gives_the_intervals_of_weighted_least_squares(simulate):
    data = simulate(30).assign(w=np.linspace(1, 50, 30))
    fit = br.fit("y ~ x0 + x1", data, prior="flat", weights="w", level=0.9)
    peer = smf.wls("y ~ x0 + x1", data, weights=data.w).fit()
    np.testing.assert_allclose(fit.summary()[["lower", "upper"]], peer.conf_int(0.1))
    expected = peer.get_prediction(data, weights=data.w.to_numpy()).summary_frame(0.1)
    np.testing.assert_allclose(fit.predict().interval()[0], expected.obs_ci_lower)
    np.testing.assert_allclose(fit.predict_mean(data).interval()[1], expected.mean_ci_upper)
    np.testing.assert_allclose(
        fit.sigma.quantile(0.05), np.sqrt(peer.ssr / stats.chi2.isf(0.05, 27))
    )
    contrast = peer.t_test("x0 - 2 * x1").conf_int(0.1)[0]
    for spelling in "x0 - 2 * x1", {"x0": 1, "x1": -2}, [0, 1, -2]:
        np.testing.assert_allclose(np.ravel(fit.contrast(spelling).interval()), contrast)
    assert fit.log_evidence is None


def test_flat_without_an_intercept(simulate):
    data = simulate()
    found = br.fit("y ~ 0 + x0 + x1", data, prior="flat").summary()
    np.testing.assert_allclose(
        found[["lower", "upper"]], smf.ols("y ~ 0 + x0 + x1", data).fit().conf_int()
    )
    with pytest.raises(br.BayesregError, match="needs an intercept"):
        br.fit("y ~ 0 + x0", data)


def test_contrasts_by_awkward_names(warpbreaks):
    fit = br.fit("breaks ~ wool * tension", warpbreaks)
    mean = fit.coefficients
    found = fit.contrast(["wool[T.B] + wool[T.B]:tension[T.M]", "`tension[T.L]`/2 - 1"]).mean
    expected = [mean["wool[T.B]"] + mean["wool[T.B]:tension[T.M]"], mean["tension[T.L]"] / 2 - 1]
    np.testing.assert_allclose(found, expected)
    for bad in "wool[T.A]", "wool[T.B] * tension[T.L]", "", {"wol": 1}, [1, 2], None:
        with pytest.raises(br.BayesregError):
            fit.contrast(bad)


@pytest.mark.parametrize("prior", EVERY_PRIOR)
class TestEveryPrior:
    def test_two_batches_equal_one(self, simulate, prior):
        data = simulate(40)
        assert_same(
            br.fit("y ~ .", data[:15], prior=prior).update(data[15:]),
            br.fit("y ~ .", data, prior=prior),
            data[:3],
        )

    def test_frequencies_equal_repeated_rows(self, simulate, prior):
        data = simulate(12).assign(f=[1, 2, 3] * 4, w=np.arange(1.0, 13))
        repeated = data.loc[data.index.repeat(data.f)]
        counted = br.fit("y ~ x0 + x1", data, prior=prior, frequencies="f", weights="w")
        assert_same(counted, br.fit("y ~ x0 + x1", repeated, prior=prior, weights="w"), data[:3])

    def test_an_offset_moves_the_response(self, simulate, prior):
        data = simulate()
        moved = br.fit("y ~ x0", data.assign(y=data.y + data.x2), prior=prior, offset="x2")
        fit = br.fit("y ~ x0", data, prior=prior)
        np.testing.assert_allclose(
            moved.predict(data).quantile(0.3), fit.predict(data).quantile(0.3) + data.x2
        )

    def test_the_distributions_are_consistent(self, simulate, prior):
        data = simulate(14, 2, noise=1.5)
        fit = br.fit("y ~ .", data, prior=prior)
        noise = [] if prior.startswith("normal") else [fit.sigma]
        for part in [fit.predict(data[:1]), fit.contrast("x0 + x1"), *noise]:
            levels = np.array([1e-9, 0.025, 0.5, 0.9, 1 - 1e-9])
            cuts = part.quantile(levels)[:, 0]
            np.testing.assert_allclose(part.cdf(cuts), levels, rtol=1e-8)
            grid = np.linspace(cuts[0], cuts[-1], 4001)
            density = np.exp(part.logpdf(grid))
            mean = integrate.simpson(grid * density, x=grid)
            sd = np.sqrt(integrate.simpson((grid - mean) ** 2 * density, x=grid))
            assert [mean, sd] == pytest.approx([part.mean[0], part.sd[0]], rel=1e-4)
            assert stats.kstest(part.sample(2000)[:, 0], part.cdf).pvalue > 1e-4

    def test_joint_draws_match_the_closed_form(self, simulate, prior):
        fit = br.fit("y ~ .", simulate(30), prior=prior)
        draws = fit.posterior.sample(40_000, seed=1)
        sd = fit.summary()["sd"]
        assert np.abs((draws.mean() - fit.coefficients) / sd).max() < 0.025
        assert np.abs((draws.cov() - fit.posterior.cov) / np.outer(sd, sd)).max().max() < 0.04

    def test_map_is_the_mode_of_the_joint_density(self, simulate, prior):
        fit = br.fit("y ~ .", simulate(20, 2, noise=0.7), prior=prior)
        sd, mean = fit.summary()["sd"].to_numpy(), fit.coefficients.to_numpy()
        found = optimize.minimize(lambda z: -fit.posterior.logpdf(mean + sd * z), np.zeros(3))
        np.testing.assert_allclose((fit.map - mean) / sd, found.x, atol=1e-4)


@pytest.mark.parametrize("prior", ["zellner-siow", "nig(2, 3, 1.5, 0.4)"])
def test_the_joint_density_integrates_to_a_marginal(simulate, prior):
    fit = br.fit("y ~ x0", simulate(15), prior=prior)
    grid = np.linspace(*fit.contrast("Intercept").quantile([1e-10, 1 - 1e-10])[:, 0], 801)
    slope = fit.contrast("x0")
    joint = np.exp(fit.posterior.logpdf(np.column_stack([grid, np.full(801, slope.mean[0])])))
    assert integrate.simpson(joint, x=grid) == pytest.approx(np.exp(slope.logpdf(slope.mean))[0])


@given(
    st.sampled_from(G_FAMILY),
    st.integers(0, 1000),
    st.sampled_from([(1e4, 1), (0, 1e9), (0, 1e-9)]),
)
def test_the_g_family_ignores_origins_units_and_the_scale_of_weights(simulate, prior, seed, change):
    data = simulate(seed=seed).assign(w=np.linspace(1, 5, 25))
    changed = data.assign(x0=data.x0 * change[1] + change[0], w=data.w * 7)
    fit, other = (br.fit("y ~ .", table, prior=prior, weights="w") for table in (data, changed))
    assert other.log_evidence == pytest.approx(fit.log_evidence, abs=1e-8)
    np.testing.assert_allclose(
        other.predict(changed).interval(), fit.predict(data).interval(), atol=1e-8
    )


def test_printed_coefficients_reproduce_predictions_from_calendar_years(simulate):
    data = simulate().assign(year=np.arange(1990, 2015))
    fit = br.fit("y ~ year + x0", data)
    intercept, year, slope = fit.summary()["mean"]
    np.testing.assert_allclose(fit.predict().mean, intercept + year * data.year + slope * data.x0)


def test_a_predictor_orthogonal_to_y_favours_the_smaller_model():
    data = pd.DataFrame({"x": [-1, 1] * 6, "y": np.repeat([1.0, 4, 2, 8, 5, 7], 2)})
    assert -5 < br.fit("y ~ x", data).log_bayes_factor(br.fit("y ~ 1", data)) < 0


def test_fixed_g_inflates_sigma_on_norris_and_says_so(outside):
    path = outside / "nist" / "Norris.csv"
    with pytest.warns(br.BayesregWarning, match="inflates σ"):
        br.fit("y ~ x", path, prior="g")
    fit = br.fit("y ~ x", path)
    # The certified residual sd is 0.8848 on 34 df. The Cauchy prior's tail takes one more df.
    expected = 0.884796 * np.sqrt(34 / stats.chi2.median(33))
    assert fit.sigma.quantile(0.5)[0] == pytest.approx(expected, rel=1e-4)
    assert not any("conflict" in caution for caution in fit.cautions())


@pytest.mark.parametrize(
    ("y", "cause"), [(0.1 + 0.3 * np.arange(8), "exact"), (np.full(8, 0.1), "constant|exactly")]
)
@pytest.mark.parametrize("prior", ["zellner-siow", "hyper-g", "flat", "empirical-bayes"])
def test_where_the_posterior_does_not_exist_the_message_says_why(y, cause, prior):
    data = pd.DataFrame({"x": np.arange(8), "y": y})
    with pytest.raises(br.BayesregError, match=cause):
        br.fit("y ~ x", data, prior=prior)
    np.testing.assert_allclose(br.least_squares("y ~ x", data).predict(), y)


@pytest.mark.filterwarnings("ignore:Some terms are aliased")
@pytest.mark.parametrize(
    ("formula", "cause"),
    [
        ("y ~ x0 + x1 + x2 + total", "total is a linear combination of x0, x1\\."),
        ("y ~ x0 + same", "same is constant"),
        ("y ~ region + town", "town .* is a linear combination of region"),
    ],
)
def test_aliased_terms_are_named_and_proper_priors_still_fit(simulate, formula, cause):
    data = simulate(24).assign(same=0.1, region=list("nnss") * 6, town=list("abcd") * 6)
    data["total"] = data.x0 + data.x1
    for call in br.fit, br.average, br.least_squares:
        with pytest.raises(br.BayesregError, match=cause):
            call(formula, data)
    for call in br.fit, br.average:
        assert np.isfinite(call(formula, data, prior="nig(2, 2, 3)").summary()).all().all()


@pytest.mark.parametrize(("n", "missing"), [(2, ["mean", "sd"]), (3, ["sd"])])
def test_a_moment_that_does_not_exist_is_never_a_number(simulate, n, missing):
    for result in br.fit("y ~ x0", simulate(n)), br.average("y ~ x0", simulate(n)):
        for table in result.summary()[:1], result.predict().summary(), result.sigma.summary():
            assert list(table.columns[table.isna().all()]) == missing
        assert result.to_dict()["coefficients"]["Intercept"]["sd"] is None
        assert "do not exist" in result.cautions()[0]


def test_a_new_row_with_a_missing_value_keeps_its_place(simulate):
    data = simulate()
    new = data[:3].assign(x1=[1, np.nan, 2])
    for result in br.fit("y ~ .", data), br.average("y ~ .", data):
        with pytest.warns(br.BayesregWarning, match="missing"):
            table = result.predict(new).summary()
        assert table.loc[1].isna().all()
        pd.testing.assert_frame_equal(table.drop(1), result.predict(new.drop(1)).summary())


def test_bayes_factors_are_refused_where_they_mean_nothing(attitude):
    fit = br.fit("rating ~ learning", attitude)
    for other, cause in [
        (br.fit("rating ~ raises", attitude, prior="nig(2, 50, 5)"), "arbitrary constant"),
        (br.fit("rating ~ raises", attitude, prior="flat"), "no evidence"),
        (br.fit("log(rating) ~ raises", attitude), "responses"),
        (br.fit("rating ~ raises", attitude[1:]), "different rows"),
    ]:
        with pytest.raises(br.BayesregError, match=cause):
            fit.log_bayes_factor(other)


def test_cautions_name_each_planted_fault_and_no_other(simulate, tmp_path):
    data = simulate(200, 1, noise=0.2)
    x, noise = (data.x0 - data.x0.mean()) / data.x0.std(), np.random.default_rng(1).normal(size=200)
    faults = {
        "curve": data.assign(y=3 * x + x**2 + noise),
        "spread changes": data.assign(y=5 * x + np.exp(x / 2) * noise),
        "Influence: row 7": data.assign(x0=data.x0.mask(data.index == 7, 60)),
        "Outliers: row 7": data.assign(y=data.y + 2 * (data.index == 7)),
    }
    assert br.fit("y ~ x0", data).cautions() == []
    faults["Outliers: row 7"].to_csv(tmp_path / "data.csv", index=False)
    faults["Outliers: row 8"] = tmp_path / "data.csv"  # a file's rows count from 1
    for sign, table in faults.items():
        assert sign in " ".join(br.fit("y ~ x0", table).cautions())
    assert (
        "pulls the coefficients" in br.fit("y ~ x0", data, prior="normal(0.2, 0.02)").cautions()[0]
    )


def test_a_bayes_factor_looks_at_observations_not_rows(simulate):
    data = simulate(12).assign(f=[1, 2] * 6, other=[2, 1] * 6)
    counted, repeated = br.fit("y ~ x0", data, frequencies="f"), data.loc[data.index.repeat(data.f)]
    assert counted.log_bayes_factor(br.fit("y ~ x0", repeated[::-1])) == pytest.approx(0, abs=1e-9)
    with pytest.raises(br.BayesregError, match="different rows"):
        counted.log_bayes_factor(br.fit("y ~ x0", data, frequencies="other"))


def test_a_fit_answers_like_an_average_of_one_model(simulate):
    data = simulate()
    fit, average = br.fit("y ~ x0 + x1", data), br.average("y ~ x0 + x1", data, always=["x0", "x1"])
    calls = {name for name in dir(average) if not name.startswith("_")}
    assert calls - set(dir(fit)) == {"model_prior", "shapes"}
    for name in "inclusion", "top_models", "sizes", "signs":
        pd.testing.assert_frame_equal(getattr(fit, name), getattr(average, name))
    assert_same(fit, average, data[:3])
    assert_same(fit.model("x1"), average.model("x1"), data[:3])
    assert pickle.loads(pickle.dumps(fit)).summary().equals(fit.summary())


def test_a_response_of_zeros_and_ones_is_pointed_to_classify(attitude):
    high = attitude.assign(high=(attitude.rating > 65).astype(int))
    assert "use classify" in br.fit("high ~ complaints", high).cautions()[-1]
    assert not any("classify" in line for line in br.fit("rating ~ high", high).cautions())


@pytest.mark.parametrize("call", ["factor", "as.factor"])
def test_rs_spelling_of_a_factor_gets_ours(attitude, call):
    with pytest.raises(br.BayesregError, match=r"Write C\(x\) for a factor"):
        br.fit(f"rating ~ {call}(raises)", attitude)


def test_a_model_has_no_parameter_of_another_family(simulate):
    fit = br.fit("y ~ x0 + (1 | group)", simulate().assign(group=lambda t: t.index % 6))
    for name in "dispersion", "nu":
        with pytest.raises(br.BayesregError, match=f"has no {name}"):
            getattr(fit, name)


def test_the_mode_of_more_columns_than_rows(simulate):
    table = simulate()[:3]
    fit = br.fit("y ~ x0 + x1 + x2", table, prior="independent")
    # Its density is greatest where σ vanishes, so the mode goes through every row.
    np.testing.assert_allclose(
        fit.map.iloc[0] + table[["x0", "x1", "x2"]] @ fit.map[1:], table.y, atol=1e-3
    )
