"""Held-out rows that the training rows cannot predict, such as the only row with some level."""

import numpy as np
from scipy.linalg import null_space, qr

from bayesreg._core.arrays import Floats, Ints
from bayesreg._core.factor import Factor

_RANK = 1e-13  # of the largest singular value, on columns of unit length
_REACH = 1e-6  # of a row's length


def undetermined(x: Floats, intercept: bool) -> tuple[Floats, Floats, Floats]:
    """Return an origin and units for the columns, and the directions that no row reaches into."""
    factor = Factor.from_rows(x, np.zeros(len(x)))
    r = (factor.r if intercept else factor.uncentred)[:, :-1]
    lengths = np.linalg.norm(r, axis=0)
    units = np.where(lengths > 0, lengths, 1.0)
    directions = null_space((r / units)[:, intercept:], rcond=_RANK)
    return factor.means[:-1] * intercept, units, np.pad(directions, [(int(intercept), 0), (0, 0)])


def unpredictable(train: Floats, test: Floats, intercept: bool) -> tuple[Ints, Ints]:
    """Return the test rows that lie outside the span of the training rows, and a basis of them.

    Added to the training rows, the basis determines the missing coefficients. Each of its rows
    has leverage one, so none moves a least-squares prediction of a row inside the span.
    """
    origin, units, directions = undetermined(train, intercept)
    points = (test - origin) / units
    reach = points @ directions
    floor = _REACH * np.maximum(np.linalg.norm(points, axis=1), 1 / np.sqrt(len(train)))
    lost = np.flatnonzero(np.linalg.norm(reach, axis=1) > floor)
    if not len(lost):
        return lost, lost
    r, order = qr(reach[lost].T, mode="r", pivoting=True)
    return lost, lost[order[: np.sum(np.abs(np.diag(r)) > _REACH * abs(r[0, 0]))]]
