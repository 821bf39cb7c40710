"""Whether each term of an ordinal model has the same odds ratio at every cut of the scale."""

import numpy as np
from scipy import special

from bayesreg._core.likelihoods.ordinal import Ordinal
from bayesreg._data.formula.expressions import quote
from bayesreg._display.cautions import Caution
from bayesreg._display.wording import listing
from bayesreg._models.diagnostics import advice
from bayesreg._models.diagnostics.patterns import Found
from bayesreg._models.diagnostics.residuals import Residuals

_PLAINLY = 1e-3  # the level of all the tests together
_LEAST_RANGE = 0.1  # of the log odds ratios for one sd of a column, below which none is named
_MOST_CELLS = 2 * 10**7


def proportional_odds(fit: Residuals, family: Ordinal) -> Found:
    """Give each term a slope of its own at each cut, and take the score test of that.

    It is a regression of the categories' Pearson residuals on their probabilities' derivatives.
    """
    encoder, (_, eta, d), count = fit.design.encoder, fit.given, len(family.categories)
    if count < 3 or not encoder.terms or fit.rows.x.size * count**2 > _MOST_CELLS:
        return {}
    below = special.expit(family.cuts(d) - eta[:, None])
    shares = np.diff(below, axis=1, prepend=0, append=1)
    root = np.sqrt(np.maximum(shares, 0.5 / fit.n))  # one unlikely row must not decide it
    residuals = (((fit.y[:, None] == family.scores) - shares) / root).ravel()
    # How each cut moves each category's probability, (n, categories, cuts).
    moves = (below * (1 - below))[:, None] * -np.diff(np.eye(count), axis=1) / root[..., None]
    x, owner = fit.rows.x[:, 1:], encoder.owner[1:]
    x = (x - x.mean(axis=0)) / np.maximum(x.std(axis=0), 1e-300)
    shared = np.concatenate([moves, moves.sum(axis=2, keepdims=True) * x[:, None]], axis=2)
    shared = shared.reshape(len(residuals), -1)

    def beyond(values: np.ndarray) -> np.ndarray:
        return values - shared @ np.linalg.lstsq(shared, values, rcond=1e-10)[0]

    residuals, named = beyond(residuals), []
    for j, term in enumerate(encoder.terms):
        own = x[:, None, owner == j, None] * moves[:, :, None, 1:]
        columns = beyond(own.reshape(len(residuals), -1))
        slopes, _, df, _ = np.linalg.lstsq(columns, residuals, rcond=1e-8)
        p = special.chdtrc(max(df, 1), np.sum((columns @ slopes) ** 2))
        if p < _PLAINLY / len(encoder.terms) and np.abs(slopes).max() > _LEAST_RANGE:
            named.append(term)
    if not named:
        return {"Proportional odds": []}
    text = (
        f"The odds are not proportional: the odds ratio of {listing(named)} differs between the "
        "cuts of the scale, so the one that is given is a compromise and the categories' "
        f"probabilities are off. Model each cut apart; for the first, {_first_cut(fit, family)}."
    )
    return {"Proportional odds": [Caution(text, "unequal-odds")]}


def _first_cut(fit: Residuals, family: Ordinal) -> str:
    response = fit.design.encoder.outcome.expression
    value = quote(response.root.value) if response.root.kind == "column" else response.code
    return advice.as_binomial(fit.design, f"I({value} != {family.categories[0]!r})")
