"""Messages that name the terms when columns are linearly dependent."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from bayesreg._core.arrays import Floats, Ints
from bayesreg._core.errors import NoPosteriorError
from bayesreg._core.factor import ROUNDING, Factor
from bayesreg._core.subsets import AliasedError, solve_models, solve_subsets
from bayesreg._data.design.design import Design, Encoder, Rows
from bayesreg._display.wording import counted, listing
from bayesreg._models.solvers.blocked import ALIASED, Blocked

_PROPER_PRIOR = "use the prior normal or nig"
_MOST_NAMED = 5  # dependences in one message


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
    text = f"Some terms are aliased, to within {rounding}: {causes}. Drop a term, or {remedy}."
    owners = [encoder.layout.terms[j] for j in set(encoder.owner[groups[0]]) - {-1}]
    sizes = {own[0]: len(encoder.inputs[own[0]].levels or ()) for own in owners if len(own) == 1}
    if len(owners) == len(sizes) == 2 and min(sizes.values()):
        outer, inner = sorted(sizes, key=sizes.__getitem__)
        text += f" If {inner} is nested in {outer}, write {outer} / {inner}."
    return NoPosteriorError(text)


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


def check_controls(design: Design, solver: Blocked, columns: Ints) -> None:
    """Refuse columns, the intercept first, that the controls leave undetermined."""
    encoder, left = design.encoder, design.summary.n - solver.n_controls
    controls = (
        listing(term.code for term in encoder.dependence.controls) if encoder.dependence else ""
    )
    if left <= len(columns):
        raise NoPosteriorError(
            f"The controls ({controls}) have {counted(solver.n_controls, 'effect')} and the "
            f"model {counted(len(columns), 'coefficient')}, which {design.summary.n:,} rows cannot "
            "determine. Use fewer, or make a control a group term, as in (1 | g)."
        )
    chosen = np.r_[columns, -1]

    def pivots(factor: Floats) -> Floats:
        return np.diag(np.linalg.qr(factor[:, chosen], mode="r")) ** 2

    after, before = pivots(solver.controlled[0][0]), pivots(solver.coordinates)
    lost = chosen[: len(after)][after < ALIASED * before]
    if len(lost) and lost[0] < 0:
        raise NoPosteriorError(
            f"The terms and the controls ({controls}) fit {encoder.response} exactly, or so nearly "
            "that rounding would decide σ. Check that it varies within a control's levels."
        )
    if len(lost):
        names = listing(encoder.names[j] for j in lost if j >= 0)
        raise NoPosteriorError(
            f"The controls ({controls}) and the other terms determine {names}, as when a column "
            "never changes within a control's levels. Leave it out, or make the control a group "
            "term, as in (1 | g)."
        )
