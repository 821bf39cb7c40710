"""Whether the responses bound a family's group effects and controls, and how tightly."""

from dataclasses import replace

import numpy as np

from bayesreg._core.arrays import Bools, Floats, Ints
from bayesreg._core.errors import NoPosteriorError
from bayesreg._core.likelihoods.ordinal import Ordinal
from bayesreg._display.wording import listing
from bayesreg._models.coefficients.g import GCoefficients
from bayesreg._models.laplace.marginal import Marginal
from bayesreg._models.posterior.cloud import Cloud
from bayesreg._models.terms.effects import Effects


def _informative(model: Marginal, codes: Ints, count: int) -> Bools:
    """Mark the levels whose rows bound an intercept of their own on both sides."""
    data = model.data
    pull, seen = data.family.pull(data.y, data.trials), data.counts * data.trials > 0
    return np.abs(np.bincount(codes, pull * seen, count)) < np.bincount(codes, seen, count)


def sd_orders(model: Marginal) -> dict[str, float]:
    """Return the order of the first missing moment of each group sd.

    For a large λ, each level that bounds its effect divides the likelihood by λ, and a flat
    intercept gives one of those back.
    """
    found, flat = dict[str, float](), isinstance(model.parts.coefficients, GCoefficients)
    for term in (each for each in model.covariance.effects if each.count > 1 and each.size):
        tail = float(np.round(-np.diff(term.log_density(np.array([1e4, 1e4 * np.e])))[0])) - 1
        order = tail + int(_informative(model, term.codes, term.count).sum()) - flat
        if isinstance(family := model.data.family, Ordinal) and flat:
            order = min(order, tail + _with_wide_gaps(family, model.data.y, term))
        found |= {name: order for name, each in term.quantities().items() if each.link == "log"}
    return found


def _with_wide_gaps(family: Ordinal, y: Floats, term: Effects) -> float:
    """Return the power of 1/λ, if the categories that no level straddles widen with λ."""
    codes, low, high = family.codes(y), np.full(term.count, np.inf), np.full(term.count, -np.inf)
    np.minimum.at(low, term.codes, codes)
    np.maximum.at(high, term.codes, codes)
    free = sum(not np.any((low < k) & (k < high)) for k in range(1, len(family.categories) - 1))
    return int(np.sum(low < high)) - free - 1 if free else np.inf


def _least_informative(model: Marginal) -> Effects:
    """Return the group term that has the fewest such levels."""
    groups = [term for term in model.covariance.effects if term.count > 1 and term.size]
    return min(groups, key=lambda term: _informative(model, term.codes, term.count).sum())


def with_heavy_groups(model: Marginal, posterior: Cloud) -> Cloud:
    """Take from a posterior of β the moments that a heavy group sd takes."""
    heavy = min(sd_orders(model).values(), default=np.inf)
    if heavy > 2 or not isinstance(model.parts.coefficients, GCoefficients):
        return posterior
    # The intercept grows with a group sd, and so do the slopes between groups.
    _, first, level = np.unique(_least_informative(model).codes, True, True)
    loose = posterior.loose + np.diag((model.x == model.x[first[level]]).all(axis=0))
    return replace(posterior, loose=loose, order=np.minimum(posterior.order, heavy))


def check_effects(model: Marginal) -> None:
    """Refuse effects that have no posterior."""
    family, ends = model.data.family, model.data.family.ends
    for term in model.covariance.effects:
        pure = ~_informative(model, term.codes, term.count)
        if term.is_flat and pure.any():
            raise NoPosteriorError(
                f"The responses are {ends} where {term.key} is "
                f"{listing(term.source.grouping.index[pure])}, so under a control's flat prior "
                f"there is no posterior. Write (1 | {term.key}) in place of that control."
            )
    if min(sd_orders(model).values(), default=1) <= 0:
        ends = "nearly all in one category" if family.categories else ends
        raise NoPosteriorError(
            f"In every level of {_least_informative(model).key} the responses are {ends}, so "
            "nothing bounds the group sd. Give group_prior='half-normal(scale=1)', or fit one row "
            "for each level."
        )


def check_sigma(model: Marginal, log_sigma: float) -> None:
    """Refuse a model whose σ has its mode at zero."""
    if model.data.family.has_sigma and log_sigma < model.axes[0].low + 3:
        raise NoPosteriorError(
            "The model fits so many of the rows exactly that σ has no posterior in the "
            f"{model.data.family.title} family. For a response with few values, use the family "
            "ordinal; for one that piles up at a limit, write it with censored()."
        )
