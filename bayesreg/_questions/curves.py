"""What smooths add to a question. In a row, their columns come just before the offset."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bayesreg._core.arrays import Floats
from bayesreg._data.design.dependence import Expanded
from bayesreg._data.design.design import Encoder
from bayesreg._data.formula.bases import PERIODS
from bayesreg._models.posterior.simulation import Draws
from bayesreg._models.terms.effects import effects_name

_STEP = 2.0**-15  # of a range or a period: the slope's error is then under about 1e-5 of it
_STENCIL = -1.5, 2.0, -0.5  # the slope at 0 of the parabola through 0, 1 and 2


def of(encoder: Encoder) -> list[Expanded]:
    """Return the smooths."""
    return encoder.dependence.curves if encoder.dependence else []


def names(encoder: Encoder) -> list[str]:
    """Return the name of each of their effects among draws."""
    return [effects_name(name) for curve in of(encoder) for name in curve.names]


def drawn(encoder: Encoder, draws: Draws) -> Floats:
    """Return their (s, columns) effects. One that was not drawn is zero."""
    none = np.zeros((len(draws["coefficients"]), 1))
    return np.hstack([none[:, :0], *(draws.get(name, none) for name in names(encoder))])


def slopes(curve: Expanded, values: Mapping[str, Any], code: str, seen: Floats) -> Floats:
    """Differentiate a smooth's columns along one input, which has the values ``seen``.

    The steps lead towards the middle, so that a slope at the last row is that within the data.
    """
    x, period = values[code], PERIODS.get(curve.period, curve.period)  # type: ignore[arg-type]
    size = _STEP * 2.0 ** np.floor(np.log2(period or np.ptp(seen)))
    step = np.where(x > (seen.min() + seen.max()) / 2, -size, size)
    each = (w * curve.expand({**values, code: x + j * step}) for j, w in enumerate(_STENCIL))
    return sum(each) / step[:, None]
