"""Which columns are linearly dependent, in words."""

from dataclasses import replace

import numpy as np

from bayesreg._core.arrays import Ints
from bayesreg._core.factor import Factor
from bayesreg._core.subsets import AliasedError, solve_subsets
from bayesreg._data.design import Encoder, Rows
from bayesreg._display.wording import listing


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
