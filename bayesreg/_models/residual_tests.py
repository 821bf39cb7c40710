"""Tests of the residuals, for any model that can be turned into least squares."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import special

from bayesreg._core.arrays import Floats
from bayesreg._data.design import Design
from bayesreg._data.excerpt import MOST_USED
from bayesreg._display.cautions import Caution
from bayesreg._models.advice import for_curvature, row_list

UNUSUAL = 0.01  # the p-value below which a test raises a flag
MOST_ROWS, MOST_COLUMNS = 5000, 500
FEWEST_ROWS = 20
SPARE_ROWS = 8  # beyond the number of coefficients

# By each aspect that was examined, the caution that it raised, if any.
Found = dict[str, Caution | None]


def _basis(x: Floats, least: float = 1e-10) -> Floats:
    """Return orthonormal columns with the span of x, which may be aliased."""
    left, gains, _ = np.linalg.svd(x, full_matrices=False)
    return left[:, gains > least]


def _unit(x: Floats) -> Floats:
    return x / np.maximum(np.linalg.norm(x, axis=0), 1e-300)


@dataclass(frozen=True, eq=False)
class LinearFit:
    """A regression of y on x. The noise's variance is estimated, within ``limits``."""

    x: Floats
    y: Floats
    limits: tuple[float, float] = (0.0, np.inf)

    @cached_property
    def basis(self) -> Floats:
        """Orthonormal columns that span x."""
        return _basis(_unit(self.x))

    @property
    def df(self) -> int:
        """The residual degrees of freedom."""
        return len(self.y) - self.basis.shape[1]

    def rest(self, values: Floats) -> Floats:
        """Return what x does not explain."""
        return values - self.basis @ (self.basis.T @ values)

    @cached_property
    def residuals(self) -> Floats:
        """What x leaves of y."""
        return self.rest(self.y)

    @property
    def variance(self) -> float:
        """The noise's variance."""
        return float(np.clip(self.residuals @ self.residuals / self.df, *self.limits))

    def needs(self, columns: Floats, level: float = UNUSUAL) -> bool | None:
        """Return whether more columns would fit better than by chance; None if x has them."""
        added = _basis(self.rest(_unit(columns)), 1e-6)
        if not 0 < (df := added.shape[1]) < self.df:
            return None
        gain = np.sum((added.T @ self.residuals) ** 2) / self.variance
        if self.limits[0]:
            return bool(special.chdtrc(df, gain) < level)
        share = min(gain / self.df, 1)
        return bool(special.betaincc(df / 2, (self.df - df) / 2, share) < level)


def shape(design: Design, fit: LinearFit, square: Floats, scale: str = "") -> Found:
    """Test the square of the fit as one more column (Tukey, 1949; Pregibon, 1980)."""
    if (curved := fit.needs(square[:, None])) is None:
        return {}
    text = f"Residual pattern: the residuals curve with the fitted values{scale}. " + for_curvature(
        design
    )
    return {"Shape": Caution(text, "curved-residuals") if curved else None}


def influence(design: Design, index: pd.Index, distances: Floats) -> Found:
    """Name the rows whose Cook's distance is above 1."""
    labels = design.row_labels(index)[distances > 1]
    text = (
        f"Influential rows: {row_list(design, labels)}. Each moves the fit by more than its "
        "uncertainty (Cook's distance above 1). Check them, and refit without them."
    )
    return {"Influence": Caution(text, "influential-rows") if len(labels) else None}


def tested_for_dependence(design: Design) -> Found:
    """Return the aspect of dependence, if the search for groups and series covers this design."""
    encoder = design.encoder
    within = len(encoder.names) <= MOST_USED and design.summary.n >= FEWEST_ROWS
    return {"Dependence": None} if within and not encoder.frequencies else {}


def varied_response(design: Design) -> bool:
    """Return whether the response has more than two values, as Gaussian residuals need."""
    return len(np.unique(design.sample_rows(MOST_ROWS, 0).target)) > 2
