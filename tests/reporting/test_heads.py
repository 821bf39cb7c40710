"""Every table that a person reads has words for its heads."""

import re
import warnings

import numpy as np
import pandas as pd
import pytest

import bayesreg as br
from bayesreg._display.formats import bayes_factor


def small_model():
    import pymc as pm

    with pm.Model() as model:
        pm.Normal("y", pm.Normal("Mean"), pm.HalfNormal("Scale"), observed=[0.3, 1.1, -0.4])
    return model


def every_kind() -> dict[str, br.Result]:
    """Return results of each kind, on data whose own names all start with X, Y or G."""
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"X_1": rng.normal(size=40), "X_2": rng.normal(size=40)})
    data["G_1"] = np.tile(["G_a", "G_b", "G_c", "G_d"], 10)
    data["Y_1"] = data["X_1"] + rng.normal(size=40)
    data["Y_2"] = np.where(data["Y_1"] > 0, "Y_up", "Y_down")
    data["Y_3"] = rng.negative_binomial(3, 0.3, 40)
    formula, formulas = "Y_1 ~ X_1 + X_2", ["Y_1 ~ X_1", "Y_1 ~ X_1 + X_2"]
    fit, average = br.fit("Y_1 ~ X_1 + G_1", data), br.average(formula, data)
    gaussian = br.classify("Y_2 ~ X_1", data, method="lda")
    decisions = gaussian.decide(data, reject_cost=0.3)
    learners = {"Y_line": lambda rows: br.least_squares("y ~ X_1", rows)}
    return {
        "fit": fit,
        "average": average,
        "sampled": br.average(formula, data, search="mcmc", draws=400),
        "listed": br.average(formulas, data),
        "anova": br.average("Y_1 ~ G_1", data, prior="anova"),
        "grouped": br.fit("Y_1 ~ X_1 + (1 | G_1)", data),
        "serial": br.fit("Y_1 ~ X_1 + ar1()", data),
        "counts": br.fit("Y_3 ~ X_1", data, family="negative-binomial"),
        "binomial": br.average("Y_2 ~ X_1", data, family="binomial"),
        "least squares": br.least_squares(formula, data),
        "ridge": br.ridge_path(formula, data, folds=3),
        "prior": br.prior_predictive(br.fit(formula, data, prior="independent"), draws=200),
        "effects": br.effects(fit, by="G_1"),
        "means": br.means(fit, "G_1"),
        "r squared": br.r_squared(fit, draws=1000),
        "hypothesis": br.hypothesis(fit, "X_1 > 0"),
        "sensitivity": br.sensitivity(average, of=br.effects(average)),
        "jointness": br.jointness(average),
        "assessment": br.assess(fit, folds=3, bootstrap=5, test=data),
        "assessed classifier": br.assess(gaussian, folds=3),
        "comparison": br.compare(formulas, data, folds=3, bootstrap=2),
        "long comparison": br.compare(
            [f"Y_1 ~ I(X_1 ** {d})" for d in range(1, 10)], data, folds=None, bootstrap=0
        ),
        "subsets": br.best_subsets(formula, data, folds=3, test=data),
        "holdout": br.holdout(formulas, data),
        "learning": br.learning_curve(fit, folds=3),
        "tuning": br.tuning_curve(lambda r: br.least_squares(formula, data, ridge=r), [1, 2]),
        "complexity": br.complexity_curve(formulas, data, folds=3, test=data),
        "bias": br.bias_variance(
            learners, lambda x: x["X_1"], data[["X_1"]], sigma=1, repetitions=5
        ),
        "simulation": br.simulate(
            lambda n, rng: {"Y_4": {"Y_7": rng.normal()}}, [1, 2], name="X_n", repetitions=3
        ),
        "gaussian": gaussian,
        "logistic": br.classify("Y_2 ~ X_1", data),
        "decisions": decisions,
        "methods": br.compare_decisions({"Y_5": decisions, "Y_6": decisions}),
        "bayes": br.BayesClassifier({"Y_a": br.Gaussian([0], 1), "Y_b": br.Gaussian([2], 1)}),
        "leave one out": br.leave_one_out(fit),
        "check": br.check(fit, draws=200, chains=2),
        "calibration": br.calibrate(br.fit(formula, data, prior="nig(3, 2, 1)"), simulations=100),
        "psis": br.psis_loo(fit, draws=200),
        "solution": br.solve(small_model()),
    }


@pytest.fixture(scope="module")
def results():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", br.BayesregWarning)
        return every_kind()


def cells(table: br.Table) -> list[list[str]]:
    """Return the heads and the rows, as Markdown shows them."""
    lines = [line for line in table.to_markdown().splitlines() if line.startswith("| ")]
    rows = [[cell.replace("\\", "") for cell in line[2:-2].split(" | ")] for line in lines]
    return [rows[0], *rows[2:]]


def kinds(parent: type) -> set[type]:
    return {each for child in parent.__subclasses__() for each in {child, *kinds(child)}}


def test_the_walk_meets_every_kind_of_result(results):
    public = {kind for kind in kinds(br.Result) if getattr(br, kind.__name__, None) is kind}
    met = {kind for kind in public if any(isinstance(r, kind) for r in results.values())}
    assert public - met <= {br.Report}  # which only gathers the others' tables


def test_heads_are_words_and_no_key_is_shown(results):
    for kind, result in results.items():
        # Priors are headed by the short forms that users type.
        typed = {*result.inclusion, "(rejected)"} if kind == "sensitivity" else {"(rejected)"}
        for name, table in result.tables().items():
            for head in set(cells(table)[0]) - typed:
                assert re.match(r"[A-Z]|\d+% ", head), (kind, name, head)
            if name == "diagnostics":
                continue  # its rows are the PyMC model's own variables
            for text in [table.to_markdown().replace("\\", ""), repr(table), table._repr_html_()]:
                text = re.sub(r"<[^>]*>", " ", text)
                assert not re.findall(r"(?<![\w'])[a-z*]+_\w+|\bmcse\b", text), (kind, name)
        keys = set(re.findall(r"\b[a-z]+_[a-z]\w*", " ".join(result.findings())))
        assert keys <= {"log_density"}, kind  # an argument of validate


def test_every_caution_has_a_code(results):
    cautions = [caution for result in results.values() for caution in result.cautions()]
    assert len(cautions) > 3
    assert [caution for caution in cautions if not getattr(caution, "code", None)] == []


def test_intervals_say_their_level_and_files_keep_their_keys():
    table = br.fit("rating ~ raises", br.dataset("attitude"), level=0.9).tables()["coefficients"]
    assert cells(table)[0] == ["Coefficient", "Mean", "SD", "90% lower", "90% upper"]
    assert r"90\% lower" in table.to_latex()
    assert table.to_csv().startswith("coefficient,mean,sd,lower,upper\n")


def test_a_users_name_that_is_also_a_key_is_untouched():
    data = br.dataset("warpbreaks").rename(columns={"wool": "mean", "tension": "effect"})
    fit = br.fit("breaks ~ mean + effect", data)
    heads = cells(br.means(fit, "effect", by="mean").tables()["means"])[0]
    assert sorted(heads[:2]) == ["effect", "mean"]
    assert heads[2] == "Mean"


@pytest.mark.parametrize(
    ("terms", "expected"),
    [
        ("wool", ["wool[T.B] vs A"]),
        ("C(wool, Treatment('B'))", ["[T.A] vs B"]),
        ("wool * tension", ["wool[T.B]:tension[T.M] vs A, H", "tension[T.L] vs H"]),
    ],
)
def test_baselines_are_labelled(terms, expected):
    for fit in (br.fit, br.average, br.least_squares):
        table = fit(f"breaks ~ {terms}", br.dataset("warpbreaks")).tables()["coefficients"]
        for label in expected:
            assert any(row[0].endswith(label) for row in cells(table))
        assert " vs " not in table.to_csv()


@pytest.mark.parametrize("terms", ["0 + tension", "C(tension, Sum)", "C(tension, Poly)"])
def test_other_codings_have_no_baseline(terms):
    fit = br.least_squares(f"breaks ~ {terms}", br.dataset("warpbreaks"))
    assert " vs " not in repr(fit.tables()["coefficients"])


@pytest.mark.parametrize(
    ("power", "shown"),
    [
        (0, "1.00"),
        (np.log10(0.0123), "0.0123"),
        (np.log10(12345), "12,345"),
        (np.log10(9.9999e20), "1.00e+21"),
        (300, "1.00e+300"),
        (5000 + np.log10(2.5), "2.50e+5000"),
        (-5000 + np.log10(2.5), "2.50e-5000"),
        (np.nan, "–"),
    ],
)
def test_bayes_factors_of_any_size(power, shown):
    assert bayes_factor(power * np.log(10)) == shown


def test_a_bayes_factor_beyond_a_float_is_a_number():
    x, noise = np.random.default_rng(0).normal(size=(2, 2000))
    average = br.average("y ~ x", pd.DataFrame({"x": x, "y": 3 * x + noise}), prior="g")
    unexplained = 1 - np.corrcoef(x, 3 * x + noise)[0, 1] ** 2
    power = 999 * np.log10(2001) - 999.5 * np.log10(1 + 2000 * unexplained)
    shown = dict(zip(*cells(average.tables()["inclusion"]), strict=True))["Bayes factor"]
    assert power > 900
    assert shown == f"{10 ** (power % 1):.2f}e+{int(power)}"
    assert cells(average.tables()["top_models"])[2][-1].endswith(f"e-{int(power) + 1}")


def marked(table: br.Table) -> set[str]:
    rows = zip(table.frame.index, cells(table)[1:], strict=True)
    return {name for name, row in rows if row[0].endswith("(not estimable)")}


@pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")
@pytest.mark.parametrize(
    ("terms", "expected"),
    [
        ("a + b + c", set()),
        ("a + b + c + I(a - b)", {"a", "b", "I(a - b)"}),
        ("a + b + c + I(2 * a) + I(1 - c)", {"a", "I(2 * a)", "Intercept", "c", "I(1 - c)"}),
    ],
)
def test_aliased_coefficients_are_marked(terms, expected):
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 4)), columns=[*"abcy"])
    for result in [
        br.fit(f"y ~ {terms}", data, prior="nig(3, 2, 1)"),
        br.least_squares(f"y ~ {terms}", data, ridge=1),
        br.classify(f"y ~ {terms}", data.assign(y=data["y"] > 0)),
    ]:
        table = result.tables()["coefficients"]
        assert marked(table) == expected
        assert ("aliased" in table.caption) == bool(expected)
        assert "estimable" not in table.to_csv()


@pytest.mark.filterwarnings("ignore::bayesreg.BayesregWarning")
@pytest.mark.parametrize("analyse", [br.fit, br.average, br.least_squares])
def test_coefficients_that_need_an_empty_cell_are_marked(analyse):
    data = br.dataset("warpbreaks").query("wool != 'A' or tension != 'M'")
    table = analyse("breaks ~ wool * tension", data).tables()["coefficients"]
    # It would compare the tensions M and H for wool A.
    assert marked(table) == {"tension[T.M]"}
    assert "(tension = M, wool = A)" in table.caption
