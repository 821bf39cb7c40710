"""How to write here what R and other languages write otherwise."""

import re

FUNCTIONS = {
    "offset": "An offset is a term of its own, as in y ~ x + offset(log(t)).",
    "ar1": "It is a term of its own, as in y ~ x + ar1(year).",
    "cbind": "It can only be a whole binomial response, as in cbind(s, f) ~ x.",
    "factor": "Write C(x) for a factor.",
    "as.factor": "Write C(x) for a factor.",
    "ln": "The natural logarithm is log(x).",
    "ns": "A natural spline is cr(x, df=4).",
    "mean": "Write center(x) to take off the mean.",
    "std": "Write scale(x) to standardise.",
    "sd": "Write scale(x) to standardise.",
    "ifelse": "Write where(condition, a, b).",
    "pmin": "Write minimum(a, b).",
    "pmax": "Write maximum(a, b).",
    "ceiling": "Write ceil(x).",
    "relevel": "Write C(x, Treatment('level')) to choose the baseline.",
    "ordered": "Write C(x, Poly) for polynomial contrasts.",
    "interaction": "Write a:b for an interaction.",
    "polym": "Write polynomial(a, b, degree=2).",
    "s": "It is a term of its own, as in y ~ z + s(x). For a curve in each group, write "
    "s(x, by=g).",
    "spread": "It is a term of its own, as in y ~ x + spread(g).",
    **dict.fromkeys(["te", "ti", "t2"], "Write s(x, z) for a smooth surface."),
    "cut": "Write a comparison, as in I(x > 5), or add the bins to the data as a column.",
    "as.numeric": "Write I(1 * (x > 0)) for a condition, and convert a column in the data.",
    "as.integer": "Write I(1 * (x > 0)) for a condition, and floor(x) to round down.",
    "c": "Write a list as [1, 2].",
    **dict.fromkeys(["Surv", "cens"], "Write censored(log(time), right=status == 0)."),
    **dict.fromkeys(["ar", "AR1", "corAR1"], "Write ar1(time) or ar1(time, series)."),
}
# How other languages' constants are written here.
CONSTANTS = {"TRUE": "True", "FALSE": "False", "true": "True", "false": "False", "NULL": "None"}
ARGUMENTS = {
    ("log", "base"): "Write log2(x), log10(x), or I(log(x) / log(3)) for another base.",
    ("round", "digits"): "Write I(round(10 * x) / 10) for one decimal.",
    ("bs", "intercept"): "Write include_intercept=True.",
    ("C", "ref"): "Write C(x, Treatment('level')) to choose the baseline.",
    ("C", "base"): "Write C(x, Treatment('level')) to choose the baseline.",
}
CONDITIONS = "Put each comparison in brackets, and join them by & or |, as in I((a > 0) & (b > 0))."
SEVERAL = "Put the columns that name a series in a list, as in ar1(time, [block, plot])."
_SPELLINGS = {
    r"&&|\|\|": CONDITIONS,
    r"\b(ar1|lag)\(.*[,|][^()]*\w\s*:\s*\w": SEVERAL,
    r"!(?!=)": "Write ~ for not, as in I(~(a > 0)).",
    r"%/%": "Write // for whole division, as in I(a // 2).",
    r"%%": "Write % for a remainder, as in I(a % 2).",
    r"%in%": "Write a / b to nest b in a, and I((g == 'a') | (g == 'b')) to test for levels.",
    r"\w\$\w": "Name a column by itself, as in x for data$x.",
    r"Boundary\.knots": "Write lower_bound= and upper_bound= for Boundary.knots.",
    r"=\s*\d+:\d": "Write a list as [1, 2, 3].",
    r"[~+*:]\s*\(?\w+\s*([<>]|==)": "Put a comparison inside I(), as in I(a > 0).",
    r"\dL\b": "Write a whole number without the L.",
}
STRING = r"""'[^'\n]*'|"[^"\n]*\""""


def other_spelling(text: str) -> str | None:
    """Return how to write the piece of R's syntax that some unreadable text holds, if any."""
    code = re.sub(STRING, "", text)
    return next((advice for found, advice in _SPELLINGS.items() if re.search(found, code)), None)
