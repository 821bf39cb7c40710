"""Noise whose scale differs between rows: σ exp(zᵀδ), with δ ~ N(0, I)."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from bayesreg._core.arrays import Floats
from bayesreg._core.shapes import StudentT
from bayesreg._data.design.dependence import Placed, Scaling
from bayesreg._data.design.design import Design
from bayesreg._data.design.rows import Rows
from bayesreg._models.integration.climbing import Axis
from bayesreg._models.terms.base import Quantity, Term

_FARTHEST = 12.0  # prior sds of δ
_MOST = 40.0  # a log ratio of scales, beyond which sums of squares would soon overflow


def spread_name(label: str) -> str:
    """Return the name of the draws of one log ratio."""
    return f"spread({label})"


def log_scales(delta: Floats, z: Floats) -> Floats:
    """Return zᵀδ, (q, r)."""
    return np.clip(delta @ z.T, -_MOST, _MOST)


def scaling_of(found: Sequence[Placed]) -> Floats | None:
    """Return the rows' z, if there is a ``spread``."""
    return next((each.values for each in found if isinstance(each.term, Scaling)), None)


@dataclass(frozen=True, eq=False)
class Spread(Term):
    """A ``spread`` term, with the fitted rows' (n, d) z. θ is δ."""

    source: Scaling
    z: Floats

    @property
    def log_priors(self) -> list[Callable[[Floats], Floats]]:
        """The log density of each δ."""
        return [StudentT(np.inf).logpdf] * self.z.shape[1]

    def axes(self, weight: Floats) -> list[Axis]:
        """Return the range of each δ."""
        return [Axis(-_FARTHEST, _FARTHEST)] * self.size

    def quantities(self) -> dict[str, Quantity]:
        """Return the log ratio of the scale for each level, and for each sd of a number."""
        found, noise = {}, self.source.noise
        for label, row in zip(noise.names, noise.reported, strict=True):
            axis = int(row.argmax()) if np.count_nonzero(row) == 1 and row.max() > 0 else None
            linked = partial(np.vecdot, row)
            found[spread_name(label)] = Quantity("spread", label, "identity", axis, linked)
        return found

    def recover(self, draws: Mapping[str, Floats], sigma: Floats) -> tuple[Floats, Floats]:
        """Return δ, which has the volume of the ratios."""
        theta = np.column_stack([draws[n] for n in self.quantities()]) @ self.source.noise.reported
        return theta, np.zeros(len(theta))


def noise_precision(design: Design, draws: Mapping[str, Floats], rows: Rows) -> Floats:
    """Return σ² over the variance of each row's noise: (s, rows), or (rows,) without ``spread``."""
    dependence, loadings = design.encoder.dependence, dict[str, Floats]()
    if dependence is None or rows.places is None:
        return rows.precision
    # Listed formulas may have the same columns in different terms.
    for term, _, z in dependence.split(rows.places):
        if isinstance(term, Scaling):
            names = map(spread_name, term.noise.names)
            loadings |= dict(zip(names, term.noise.reported @ z.T, strict=True))
    if not (drawn := [name for name in loadings if name in draws]):
        return rows.precision
    delta, z = (np.column_stack([each[name] for name in drawn]) for each in (draws, loadings))
    return rows.precision * np.exp(-2 * log_scales(delta, z))
