"""The terms that would mend a curve or an uneven spread in the residuals."""

from itertools import combinations

import numpy as np
import pandas as pd
from scipy import linalg

from bayesreg._core.arrays import Bools, Floats
from bayesreg._data.formula.expressions import quote
from bayesreg._data.formula.structure import BasisTerm, SpreadTerm
from bayesreg._display.cautions import Remedy
from bayesreg._models.diagnostics.residuals import Residuals
from bayesreg._models.diagnostics.span import LEAST_DF, Span, more_columns

_CLEAR = np.log(0.01)  # the p-value below which a term joins the best one
_MOST_ADDED = 3
_MOST_TRIED = 60  # of each kind of term
_MOST_LEVELS = 30  # of a factor whose levels' spreads are compared
_MOST_SCALES = 12  # levels of a factor that are each given a scale
_FEWEST_VALUES = 4  # of a variable that is given a curve


def along(values: Floats | pd.Categorical) -> Floats:
    """Return a cubic in the ranks of some numbers, or the indicators of a factor's levels."""
    if values.dtype.kind == "f":
        return np.vander(pd.Series(values).rank(pct=True) - 0.5, 4)
    # Rare levels are pooled, since the size of one or two residuals is far from Gaussian.
    counts = np.bincount(codes := pd.factorize(values)[0])
    common = np.argsort(-counts, kind="stable")[:_MOST_LEVELS]
    return 1.0 * (codes[:, None] == common[counts[common] >= LEAST_DF])


def _predictors(fit: Residuals) -> list[str]:
    """Return the predictors that are columns of the user's table."""
    encoder = fit.design.encoder
    lags = encoder.schema.timeline.lags
    return [n for n in encoder.variables if n in fit.columns and n not in lags][:_MOST_TRIED]


def _can_bend(fit: Residuals, name: str) -> bool:
    values = fit.columns[name]
    numeric = values.dtype.kind == "f" and name not in fit.design.encoder.factors
    return numeric and len(pd.unique(values)) >= _FEWEST_VALUES


def _best(log_p: dict[str, float]) -> list[str]:
    first, *rest = sorted(log_p, key=log_p.__getitem__)[:_MOST_ADDED]
    return [first, *(name for name in rest if log_p[name] < _CLEAR)]


def for_curvature(fit: Residuals) -> Remedy | None:
    """Return the smooths, or else the interaction, that the residuals need most."""
    encoder, x = fit.design.encoder, fit.rows.x
    curves = encoder.dependence.curves if encoder.dependence else []
    smoothed = {name for curve in curves if not curve.period for name in curve.axes}
    straight = (n for n in _predictors(fit) if n not in smoothed and _can_bend(fit, n))
    bends = {f"s({quote(n)})": fit.needs(along(fit.columns[n])).log_p for n in straight}
    mains = {
        t[0]: x[:, encoder.owner == j] for j, t in enumerate(encoder.layout.terms) if len(t) == 1
    }
    held = set(map(frozenset, encoder.layout.terms))
    narrow = [code for code, own in mains.items() if 0 < own.shape[1] <= _MOST_SCALES]
    pairs = [pair for pair in combinations(narrow, 2) if frozenset(pair) not in held]
    products = {
        ":".join(pair): fit.needs(linalg.khatri_rao(*(_centred(mains[c]).T for c in pair)).T).log_p
        for pair in pairs[:_MOST_TRIED]
    }
    best = min([*bends.values(), *products.values()], default=0.0)
    if not best < 0:
        return None
    return Remedy(tuple(_best(bends) if best in bends.values() else _best(products)[:1]))


def _centred(x: Floats) -> Floats:
    return x - x.mean(axis=0)


def for_spread(
    fit: Residuals, sizes: Floats, rows: Bools, noise: tuple[float, float]
) -> Remedy | None:
    """Return the ``spread`` that best explains the sizes of some rows' residuals."""
    if fit.family and not fit.family.has_sigma:
        return None
    encoder, mean = fit.design.encoder, Span.of(np.ones((len(sizes), 1)))
    codes = [term.code for term in encoder.dependence.scalings] if encoder.dependence else []
    parts = (p for p in encoder.schema.model.structure.parts if isinstance(p, SpreadTerm))
    old = next((part for part in parts if part.code in codes), SpreadTerm((), ()))
    log_p, wider = {}, dict[str, SpreadTerm]()
    for name in _predictors(fit):
        values, code, smooths = fit.columns[name], quote(name), tuple[BasisTerm, ...]()
        span = mean.plus(along(values)[rows])
        if _can_bend(fit, name):
            line = mean.plus(_centred(np.asarray(values)[rows, None]))
            if (code,) in old.plain or more_columns(sizes, line, span, noise).log_p < _CLEAR:
                smooths = (BasisTerm("s", (code,)),)
        elif len(pd.unique(values)) > _MOST_SCALES:
            continue
        elif values.dtype.kind == "f" and name in encoder.factors:
            code = f"C({code})"
        if (code,) not in old.plain or not set(smooths) <= set(old.smooths):
            log_p[name] = more_columns(sizes, mean, span, noise).log_p
            wider[name] = SpreadTerm(((code,),), smooths)
    if not log_p:
        return None
    # Only the best may add many hyperparameters.
    first, *rest = _best(log_p)
    added = [old, wider[first], *(wider[n] for n in rest if _can_bend(fit, n))]
    plain = tuple(dict.fromkeys(term for each in added for term in each.plain))
    new = SpreadTerm(plain, tuple(dict.fromkeys([*old.smooths, *wider[first].smooths])))
    return Remedy((new.code,), replaced=old.code if codes else "")
