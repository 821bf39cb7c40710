"""Tests of what group terms assume: that slopes are shared, and effects unrelated to predictors."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesreg._core.arrays import Floats, Ints
from bayesreg._data.formula.expressions import quote
from bayesreg._data.formula.structure import GroupTerm, Term
from bayesreg._display.cautions import Caution, Remedy, coded
from bayesreg._models.diagnostics.advice import LEAST_GROUPS
from bayesreg._models.diagnostics.dependence import CHANCE, LEAST_RATIO
from bayesreg._models.diagnostics.formula import lagged_responses
from bayesreg._models.diagnostics.residuals import Residuals
from bayesreg._models.diagnostics.span import TooWideError, by_level, more_columns

_MOST_PAIRS = 24
_MOST_COLUMNS = 3  # of a term that could vary by group


class _Pair(NamedTuple):
    """A group term with an intercept, and a term whose columns ``x`` vary within its groups."""

    group: GroupTerm
    codes: Ints
    term: Term
    x: Floats


def _varies_within(x: Floats, codes: Ints) -> bool:
    """Return whether some columns keep their rank when each group has its own intercept."""
    x = (x - x.mean(axis=0)) / np.maximum(x.std(axis=0), 1e-300)
    return bool(not x.size or np.linalg.matrix_rank(x - _group_means(x, codes), 1e-6) == x.shape[1])


def _group_means(x: Floats, codes: Ints) -> Floats:
    """Return, for each of n rows, its group's means of (n, k) columns."""
    return pd.DataFrame(x).groupby(codes).transform("mean").to_numpy()


def _pairs(fit: Residuals) -> Iterator[_Pair]:
    encoder = fit.design.encoder
    parts = {part.code: part for part in encoder.schema.model.structure.parts}
    lagged = lagged_responses(fit.design)  # these follow the effects, and have their own caution
    for position, term in enumerate(encoder.layout.terms):
        x = fit.rows.x[:, encoder.owner == position]
        if not 0 < x.shape[1] <= _MOST_COLUMNS or any(code in lagged for code in term):
            continue
        for own, codes, _ in fit.placed:
            group, many = parts.get(own.code), len(np.unique(codes)) >= LEAST_GROUPS
            if (
                isinstance(group, GroupTerm)
                and () in group.terms
                and many
                and _varies_within(x, codes)
            ):
                yield _Pair(group, codes, term, x)


def varying_slopes(fit: Residuals) -> list[Caution]:
    """Test a slope for each group, where the formula gives them all the same."""
    parts = fit.design.encoder.schema.model.structure.parts
    taken = {(p.name, frozenset(t)) for p in parts if isinstance(p, GroupTerm) for t in p.terms}
    shared = (pair for pair in _pairs(fit) if (pair.group.name, frozenset(pair.term)) not in taken)
    pairs, found = list(islice(shared, _MOST_PAIRS)), dict[GroupTerm, list[Term]]()
    # One wild row would pass for its group's slope, so residuals are cut at about 2.5 sds.
    limit = 2 * np.quantile(np.abs(fit.working[: fit.n]), 0.8)
    for group, codes, term, x in pairs:
        means = _group_means(x, codes)  # which are held, since they are the next test's concern
        slopes, held = [by_level(codes, each) for each in (x - means).T], fit.whitened(means)
        try:
            spans = fit.span.plus(held), fit.span_with(held, slopes)
        except TooWideError:
            continue
        log_p, ratio = more_columns(np.clip(fit.working, -limit, limit), *spans, fit.noise)
        if log_p < np.log(CHANCE / len(pairs)) and ratio > LEAST_RATIO:
            found.setdefault(group, []).append(term)
    wider = {
        group: replace(group, terms=(*group.terms, *terms), correlated=True).code
        for group, terms in found.items()
    }
    return [
        Caution(
            f"Varying slopes: the effect of {' and of '.join(map(':'.join, terms))} differs by "
            f"{group.name}, so its interval is too narrow. Write {wider[group]} in place of "
            f"{group.code}.",
            "varying-slopes",
            Remedy((wider[group],), replaced=group.code),
        )
        for group, terms in found.items()
    ]


def related_effects(fit: Residuals) -> list[Caution]:
    """Test each predictor's group means as more columns (Mundlak, 1978)."""
    pairs, encoder = list(islice(_pairs(fit), _MOST_PAIRS)), fit.design.encoder
    chances = [fit.needs(_group_means(pair.x, pair.codes)).log_p for pair in pairs]
    if not pairs or min(chances) > np.log(CHANCE / len(pairs)):
        return []
    group, codes, term, _ = pairs[np.argmin(chances)]
    name, expression = ":".join(term), encoder.inputs[term[0]].expression
    remedy = f"Give each {group.name}'s mean of {name} a column, and add it to the terms."
    if group.terms == ((),) and encoder.has_intercept and _varies_within(fit.rows.x[:, 1:], codes):
        control = ":".join(f"C({factor})" for factor in map(quote, group.factors))
        remedy = f"To compare within groups, use controls={[control]} in place of {group.code}."
    elif len(term) == 1 and expression.is_column and name not in encoder.factors:
        mean, column = f"mean_{expression.label}", expression.label
        remedy = (
            f"Make the column data[{mean!r}] = data.groupby({list(group.factors)})[{column!r}]"
            f".transform('mean'), and add {quote(mean)} to the formula."
        )
    return coded(
        related_effects=f"Related group effects: the effects of {group.name} follow its means of "
        f"{name}. So the coefficient mixes the effect within groups with the differences between "
        f"them, and its interval may hold neither. {remedy}"
    )
