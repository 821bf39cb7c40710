"""Messages that name the terms when columns are linearly dependent."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from bayesreg._core.arrays import Ints
from bayesreg._core.errors import NoPosteriorError
from bayesreg._core.factor import ROUNDING, Factor
from bayesreg._core.subsets import AliasedError, solve_models, solve_subsets
from bayesreg._data.design import Design, Encoder, Rows
from bayesreg._display.wording import listing

_PROPER_PRIOR = "use the prior normal or nig"
_MOST_NAMED = 5


@contextmanager
def naming_aliases(design: Design, remedy: str = _PROPER_PRIOR) -> Iterator[None]:
    """Turn an `AliasedError` into a message in the user's terms."""
    try:
        yield
    except AliasedError as aliased:
        raise _error(design, [aliased.columns], remedy) from None


def check_rank(design: Design, remedy: str = _PROPER_PRIOR, factor: Factor | None = None) -> None:
    """Refuse a design whose coefficients the data cannot tell apart."""
    factor = factor or design.factor
    columns, n = np.flatnonzero(design.encoder.candidates[0]), factor.n
    size = len(columns)
    if size > n:
        raise NoPosteriorError(
            f"The model has {size:,} coefficients but only {n:,} rows, so the data cannot "
            f"determine them. Use fewer terms, average over smaller models, or {remedy}."
        )
    found = list[Ints]()
    while len(found) < _MOST_NAMED:
        try:
            solve_models(factor, columns[None], design.encoder.has_intercept)
            break
        except AliasedError as aliased:
            found.append(aliased.columns)
            columns = columns[columns != aliased.columns[-1]]
    if found:
        raise _error(design, found, remedy)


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
    single = design.encoder.rounding.take(np.concatenate(groups)).max() > ROUNDING
    rounding = "the rounding of float32, in which they were stored" if single else "rounding"
    return NoPosteriorError(
        f"Some terms are aliased, to within {rounding}: {causes}. Drop a term, or {remedy}."
    )


def factor_of(rows: Rows) -> Factor:
    """Return the triangular factor of the rows, with the class's position as the response."""
    return Factor.from_rows(rows.x, rows.codes.astype(float), None, rows.frequencies)


def dependence(factor: Factor, encoder: Encoder, columns: Ints, *, centred: bool) -> str:
    """Return a clause that names the first dependence among some columns; empty if none."""
    columns = columns[encoder.owner[columns] >= 0]
    try:
        solve_subsets(replace(factor, rounding=encoder.rounding), columns[None], centred=centred)
    except AliasedError as aliased:
        *others, last = np.array(encoder.names)[aliased.columns]
        return f"{last} is " + (f"a linear function of {listing(others)}" if others else "constant")
    return ""
