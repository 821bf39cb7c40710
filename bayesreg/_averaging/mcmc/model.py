"""One model, held so that adding or dropping a term is cheap and stable.

The factor of all the columns is kept rotated so that the model's own columns form a triangle in
the first k rows. The rows below hold every other column's residuals. Adding a column is a
Householder reflection and dropping one is a run of Givens rotations: no cross-product is ever
inverted or downdated.
"""

from typing import NamedTuple

import numpy as np

from bayesreg._averaging.compiling import cached
from bayesreg._core.arrays import Bools, Floats, Ints

# Nothing here allocates. Without reference counts, threads that share the inputs do not contend.
_OPTIONS = {
    "nogil": True,
    "_nrt": False,
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract"},
}
compiled = cached(**_OPTIONS)
# A call copies every field of its tuples, which would cost more than these functions' own work.
inlined = cached(forceinline=True, **_OPTIONS)

# A unit column whose residual's squared length is below this depends on those in the model.
ALIASED = 1e-20
SINGULAR = -1.0

COLUMNS, SIZE, MOVES, WORK = range(4)


class TermColumns(NamedTuple):
    """The data and the constraints. Lists by term are slices: ``start[t]`` to ``start[t + 1]``."""

    data: Floats  # (m, p + 1), columns of unit length, the response last
    start: Ints
    parent_start: Ints
    parents: Ints
    forced: Bools
    max_size: int
    max_columns: int


class ChainState(NamedTuple):
    """A model's state. Several are stacked along a first axis."""

    rotated: Floats  # (m, p + 1)
    squares: Floats  # (p + 1,) each residual's squared length; the last is 1 - R²
    products: Floats  # (p + 1,) each residual's product with the response's
    order: Ints  # (m,) the columns of the triangle
    inside: Bools  # (T,)
    needed: Ints  # (T,) how many terms in the model need each term
    counts: Ints  # by COLUMNS, SIZE, MOVES since the last rebuild, and WORK
    line: Floats  # (p + 1,) scratch
    block: Floats  # (widest term + 1, m) scratch


def blank_models(layout: TermColumns, count: int) -> ChainState:
    """Allocate a stack of models; each needs ``rebuild`` before use."""
    rows, columns = layout.data.shape
    terms = len(layout.forced)
    return ChainState(
        np.zeros((count, rows, columns)),
        np.zeros((count, columns)),
        np.zeros((count, columns)),
        np.zeros((count, rows), np.intp),
        np.tile(layout.forced, (count, 1)),
        np.zeros((count, terms), np.intp),
        np.zeros((count, 4), np.intp),
        np.zeros((count, columns)),
        np.zeros((count, np.diff(layout.start).max(initial=1) + 1, rows)),
    )


@compiled
def _add_column(model: ChainState, column: int) -> None:
    a, squares, products, line = model.rotated, model.squares, model.products, model.line
    rows, width = a.shape
    k = model.counts[COLUMNS]
    pivot = -np.copysign(np.sqrt(squares[column]), a[k, column])
    head = a[k, column] - pivot
    for j in range(width):
        line[j] = head * a[k, j]
    for i in range(k + 1, rows):
        v = a[i, column]
        for j in range(width):
            line[j] += v * a[i, j]
    scale = 1 / (pivot * head)
    for j in range(width):
        line[j] *= scale
        a[k, j] += head * line[j]
        squares[j] = 0.0
        products[j] = 0.0
    a[k, column] = pivot
    line[column] = -1.0  # leaves exact zeros below the pivot
    for i in range(k + 1, rows):
        v = a[i, column]
        y = a[i, width - 1] + v * line[width - 1]
        for j in range(width):
            x = a[i, j] + v * line[j]
            a[i, j] = x
            squares[j] += x * x
            products[j] += x * y
    model.order[k] = column
    model.counts[COLUMNS] = k + 1
    model.counts[WORK] += 2 * (rows - k) * (width + 16)


@compiled
def _release_row(model: ChainState, i: int) -> None:
    """Count a row among the residuals."""
    a, squares, products = model.rotated, model.squares, model.products
    y = a[i, -1]
    for j in range(a.shape[1]):
        squares[j] += a[i, j] * a[i, j]
        products[j] += a[i, j] * y


@inlined
def _place(model: ChainState, column: int) -> int:
    place = 0
    while model.order[place] != column:
        place += 1
    return place


@compiled
def _drop_column(model: ChainState, column: int) -> None:
    a, order = model.rotated, model.order
    k = model.counts[COLUMNS] - 1
    for i in range(_place(model, column), k):
        order[i] = order[i + 1]
        upper, lower = a[i], a[i + 1]
        c, s = upper[order[i]], lower[order[i]]
        length = np.sqrt(c * c + s * s)
        c, s = c / length, s / length
        for j in range(len(upper)):
            upper[j], lower[j] = c * upper[j] + s * lower[j], c * lower[j] - s * upper[j]
        lower[order[i]] = 0.0
        model.counts[WORK] += 2 * (len(upper) + 16)
    _release_row(model, k)
    model.counts[COLUMNS] = k


@compiled
def flip(layout: TermColumns, model: ChainState, term: int) -> None:
    """Add a term that is out, or drop one that is in."""
    step = -1 if model.inside[term] else 1
    for column in range(layout.start[term], layout.start[term + 1]):
        if step > 0:
            _add_column(model, column)
        else:
            _drop_column(model, column)
    for i in range(layout.parent_start[term], layout.parent_start[term + 1]):
        model.needed[layout.parents[i]] += step
    model.inside[term] = step > 0
    model.counts[SIZE] += step
    model.counts[MOVES] += 1


@compiled
def rebuild(layout: TermColumns, model: ChainState) -> None:
    """Factorise afresh the terms marked as inside, which clears accumulated rounding."""
    rows, width = layout.data.shape
    for j in range(width):
        model.squares[j] = model.products[j] = 0.0
    for i in range(rows):
        for j in range(width):
            model.rotated[i, j] = layout.data[i, j]
        _release_row(model, i)
    model.counts[COLUMNS] = model.counts[SIZE] = 0
    for term in range(len(model.inside)):
        model.needed[term] = 0
    for term in range(len(model.inside)):
        if model.inside[term]:
            model.inside[term] = False
            flip(layout, model, term)
    model.counts[MOVES] = 0


@inlined
def may_flip(layout: TermColumns, model: ChainState, term: int) -> bool:
    """Say whether the constraints allow the model with this term added or dropped."""
    if model.inside[term]:
        return not layout.forced[term] and model.needed[term] == 0
    allowed = model.counts[SIZE] < layout.max_size
    for i in range(layout.parent_start[term], layout.parent_start[term + 1]):
        allowed &= model.inside[layout.parents[i]]
    width = layout.start[term + 1] - layout.start[term]
    return allowed and model.counts[COLUMNS] + width <= layout.max_columns


@compiled
def _project(block: Floats, width: int, low: int, high: int) -> tuple[float, float]:
    """Split the squared length of ``block[width]`` into what the rows above explain and leave."""
    explained = 0.0
    for one in range(width + 1):
        square = 0.0
        for i in range(low, high):
            square += block[one, i] * block[one, i]
        if one < width and square < ALIASED:
            return 0.0, SINGULAR
        for other in range(one + 1, width + 1):
            product = 0.0
            for i in range(low, high):
                product += block[one, i] * block[other, i]
            slope = product / square
            if other == width:
                explained += slope * product
            for i in range(low, high):
                block[other, i] -= slope * block[one, i]
    return explained, square


@inlined
def residual_with(model: ChainState, first: int, width: int) -> float:
    """Return 1 - R² with some adjacent columns added, or SINGULAR."""
    a, block = model.rotated, model.block
    if width == 1 and model.squares[first] >= ALIASED:
        rho = model.squares[-1] - model.products[first] ** 2 / model.squares[first]
        if rho > 1e-4 * model.squares[-1]:  # otherwise the subtraction has lost digits
            return rho
    k, rows = model.counts[COLUMNS], len(a)
    for i in range(k, rows):
        for one in range(width):
            block[one, i] = a[i, first + one]
        block[width, i] = a[i, -1]
    model.counts[WORK] += (rows - k) * (width + 1) ** 2
    return _project(block, width, k, rows)[1]


@compiled
def residual_without(model: ChainState, first: int, width: int) -> float:
    """Return 1 - R² with some adjacent columns dropped."""
    a, block, order = model.rotated, model.block, model.order
    k = model.counts[COLUMNS]
    # Rows of the triangle's inverse span the directions that only these columns reach.
    for one in range(width):
        place = _place(model, first + one)
        for i in range(place):
            block[one, i] = 0.0
        for i in range(place, k):
            total = 1.0 if i == place else 0.0
            column = order[i]
            for above in range(place, i):
                total -= a[above, column] * block[one, above]
            block[one, i] = total / a[i, column]
        model.counts[WORK] += (k - place + 8) ** 2
    for i in range(k):
        block[width, i] = a[i, -1]
    return model.squares[-1] + _project(block, width, 0, k)[0]
