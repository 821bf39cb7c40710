"""R's spellings get a message that gives the one that works."""

import numpy as np
import pandas as pd
import pytest

import bayesreg as br
from bayesreg._data.formula.parsing import expand

BOTH = "I((a > 0) & (b > 0))"


@pytest.fixture(scope="module")
def data():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 3)), columns=[*"aby"])
    return frame.assign(x=np.arange(40) + 1, f=[True, False] * 20)


@pytest.mark.parametrize(
    ("term", "advice", "works"),
    [
        ("poly(a, b, degree=2)", "polynomial(a, b, degree=2)", None),
        ("poly(a, log(x), 3)", "polynomial(a, log(x), degree=3)", None),
        ("poly(a, 2, raw=TRUE)", "True for TRUE", "poly(a, 2, raw=True)"),
        ("scale(a, F)", "False for F", "scale(a, False)"),
        ("I(f == TRUE)", "True for TRUE", "I(f == True)"),
        ("poly(a, 2, degree=2)", "given twice", "poly(a, degree=2)"),
        *((f"I(a > 0 {join} b > 0)", BOTH, None) for join in ["&", "|", "&&", "||", "and"]),
        ("I(a > 0 & f)", BOTH, "I((a > 0) & f)"),
        ("I(f | a > 0)", BOTH, "I((f | (a > 0)) == 1)"),
        ("I(!f)", "I(~(a > 0))", None),
        ("(a > 0)", "I(a > 0)", None),
        ("I(x %/% 2)", "I(a // 2)", None),
        ("I(x %% 2)", "I(a % 2)", None),
        ("bs(x, knots=c(9, 20))", "[9, 20]", "bs(x, knots=[9, 20])"),
        ("ifelse(a > 0, a, b)", "where(", "where(a > 0, a, b)"),
        ("log(x, base=3)", "I(log(x) / log(3))", None),
        ("as.numeric(f)", "I(1 * (x > 0))", "I(1 * (x > 9))"),
        ("log(data$x)", "x for data$x", "log(x)"),
    ],
)
def test_the_advice_works(data, term, advice, works):
    with pytest.raises(br.BayesregError) as caught:
        br.least_squares(f"y ~ {term}", data)
    assert advice in str(caught.value)
    assert br.least_squares(f"y ~ {works or advice}", data).r_squared > 0


def test_a_saved_formula_keeps_its_meaning():
    assert expand(["y ~ I(a > 1 & f)"], [], {}, quiet=True).terms == (((), ("I(a > 1 & f)",)),)
