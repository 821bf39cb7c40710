import numpy as np
import pandas as pd
import pytest

import bayesreg as br


@pytest.fixture(scope="module")
def fit():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.uniform(1, 2, (60, 5)), columns=["x", "e", "my col", "a-b", "y"])
    data["dose"], data["g"] = np.tile([0.5, 1, 2], 20), np.repeat(["a", "b (x)", "c-1"], 20)
    formula = "y ~ x * C(dose) + e + I(x**2) + `my col` + `a-b` + g + log(`my col`+1) + I(e^3)"
    return br.fit(formula, data, prior="flat")


def named(fit, start):
    return next(name for name in fit.coefficients.index if name.startswith(start))


def test_every_coefficient_as_printed(fit):
    for name, value in fit.coefficients.items():
        found = fit.contrast([name, f"`{name.replace('`', '')}`", f"-2*{name} + x/4"]).mean
        assert found == pytest.approx([value, value, -2 * value + fit.coefficients["x"] / 4])


@pytest.mark.parametrize(
    ("text", "start", "weight", "constant"),
    [
        ("x = -1", "x", 1, 1),
        ("x==-1", "x", 1, 1),
        ("1e-3*x", "x", 1e-3, 0),
        ("2.5E+2 * e - 1e1", "e", 250, -10),
        ("x * -.5 = (1 - x) / 4", "x", -0.25, -0.25),
        ("I(x**2)", "I(x", 1, 0),
        ("2*I(x^2)", "I(x", 2, 0),
        ("I(e^3)", "I(e", 1, 0),
        ("C(dose)[T.2]", "C(dose)[T.2", 1, 0),
        ("C(dose)[T.2.0] - 1", "C(dose)[T.2", 1, -1),
        ("C(dose)[T.1]:x", "x:C(dose)[T.1", 1, 0),
        ("log(`my col`+1)", "log", 1, 0),
        ("+".join(["x"] * 1200), "x", 1200, 0),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_coefficient_as_typed(fit, text, start, weight, constant):
    row, found = fit.summary().loc[named(fit, start)], fit.contrast(text)
    assert found.mean[0] == pytest.approx(weight * row["mean"] + constant)
    assert found.sd[0] == pytest.approx(abs(weight) * row["sd"])


def test_weights_take_typed_names(fit):
    assert fit.contrast({"I(x^2)": 2}).mean[0] == pytest.approx(2 * fit.coefficients["I(x ** 2)"])


@pytest.mark.parametrize("text", ["x * e", "1 / x", "x / 0", "x = e = 1", "x, e", "", "1e999*x"])
def test_what_is_not_one_linear_combination_is_refused(fit, text):
    with pytest.raises(br.BayesregError, match="one linear combination"):
        fit.contrast(text)


@pytest.mark.parametrize("name", ["I(x**3)", "C(dose)[T.3]", "C(dose)[2]", "x2", "x:e"])
def test_an_unknown_name_is_quoted_whole(fit, name):
    with pytest.raises(br.BayesregError) as caught:
        fit.contrast(f"x - {name}")
    assert f"no coefficient {name!r}" in str(caught.value)
