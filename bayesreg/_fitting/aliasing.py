"""Messages that name the terms when columns are linearly dependent."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd

from bayesreg._core.arrays import Floats, Ints
from bayesreg._core.errors import BayesregError, NoPosteriorError
from bayesreg._core.factor import ROUNDING
from bayesreg._core.subsets import AliasedError, solve_models
from bayesreg._data.design import Design, Encoder
from bayesreg._display.wording import listing
from bayesreg._fitting.contrasts import read_contrasts
from bayesreg.priors import Prior

_PROPER_PRIOR = "use the prior normal or nig"
_MOST_NAMED = 5


@contextmanager
def naming_aliases(design: Design) -> Iterator[None]:
    """Turn an `AliasedError` into a message in the user's terms."""
    try:
        yield
    except AliasedError as aliased:
        raise _error(design, [aliased.columns], _PROPER_PRIOR) from None


def check_rank(design: Design, remedy: str = _PROPER_PRIOR) -> None:
    """Refuse a design whose coefficients the data cannot tell apart."""
    columns, n = np.flatnonzero(design.encoder.candidates[0]), design.factor.n
    size = len(columns)
    if size > n:
        raise NoPosteriorError(
            f"The model has {size:,} coefficients but only {n:,} rows, so the data cannot "
            f"determine them. Use fewer terms, average over smaller models, or {remedy}."
        )
    found = list[Ints]()
    while len(found) < _MOST_NAMED:
        try:
            solve_models(design.factor, columns[None], design.encoder.has_intercept)
            break
        except AliasedError as aliased:
            found.append(aliased.columns)
            columns = columns[columns != aliased.columns[-1]]
    if found:
        raise _error(design, found, remedy)


def bind_prior(prior: Prior, encoder: Encoder, has_intercept: bool) -> Prior:
    """Bind a prior to the coefficients. It may also give values for those that were dropped."""
    try:
        return prior._bind(encoder.names, has_intercept)
    except BayesregError:
        if not encoder.dropped:
            raise
    order = np.argsort(np.argsort(~encoder.kept, kind="stable"))
    names = np.array([*encoder.names, *encoder.dropped])[order].tolist()
    return prior._bind(names, has_intercept)._marginal(np.flatnonzero(encoder.kept))


def read_estimable(contrasts: Any, encoder: Encoder) -> tuple[Floats, Floats, pd.Index]:
    """Read contrasts, which may name dropped coefficients. Refuse any that are not estimable."""
    try:
        matrix, constants, index = read_contrasts(contrasts, encoder.names)
    except BayesregError:
        if not encoder.dropped:
            raise
        matrix, constants, index = read_contrasts(contrasts, (*encoder.names, *encoder.dropped))
    whole = np.zeros((len(matrix), len(encoder.kept)))
    whole[:, np.argsort(~encoder.kept, kind="stable")[: matrix.shape[1]]] = matrix
    if not (estimable := encoder.gaps.estimable(whole)).all():
        raise BayesregError(
            f"The contrast {listing(index[~estimable])} is not estimable: it depends on "
            f"{encoder.gaps.describe()}. Compare cells that have rows, or drop the interaction."
        )
    return whole[:, encoder.kept], constants, index


def _error(design: Design, groups: list[Ints], remedy: str) -> NoPosteriorError:
    encoder = design.encoder

    def terms(columns: Ints) -> list[str]:
        owners = dict.fromkeys(encoder.owner[columns])
        return [encoder.terms[owner] if owner >= 0 else "the intercept" for owner in owners]

    def describe(columns: Ints) -> str:
        (last,), others, column = (
            terms(columns[-1:]),
            terms(columns[:-1]),
            encoder.names[columns[-1]],
        )
        subject = last if column == last else f"{last} (its column {column})"
        if not others:
            return f"{subject} is constant"
        return f"{subject} is a linear combination of {', '.join(others)}"

    causes = "; ".join(describe(columns) for columns in groups)
    single = design.factor.rounding_of(np.concatenate(groups)).max() > ROUNDING
    rounding = "the rounding of float32, in which they were stored" if single else "rounding"
    return NoPosteriorError(
        f"Some terms are aliased, to within {rounding}: {causes}. Drop a term, or {remedy}."
    )
