"""Functions of the coefficients, which every question comes down to."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from bayesreg._core.arrays import Floats
from bayesreg._core.distribution import Distribution
from bayesreg._core.facade import inner
from bayesreg._core.joint import Joint
from bayesreg._data.design.design import Design, Encoder
from bayesreg._display.cautions import Caution
from bayesreg._display.wording import listing
from bayesreg._models.posterior.predictions import with_curves
from bayesreg._models.posterior.simulation import Draws
from bayesreg._questions import curves
from bayesreg._questions.grids import product
from bayesreg._questions.scales import Function, Scale


class Rising(NamedTuple):
    """Says that, for given coefficients, a quantity is a rising function of its linear map.

    Quantities with one ``key`` share the function. With ``signed`` it is zero at zero.
    """

    key: Hashable
    signed: bool


@dataclass(frozen=True, eq=False)
class Targets:
    """r named quantities.

    Attributes
    ----------
    matrix : (r, columns + 1) array
        The linear maps: a weight for each column of the whole layout and of the smooths, and a
        constant. With a link they are on its scale. A quantity that cannot be had is NaN.
    curved : callable or None
        With a link, gives the (s, r) quantities from s draws, which are by name.
    cost : int
        The rows that ``curved`` evaluates for each draw.
    rising : tuple
        With a link, a `Rising` or None for each quantity.
    orders : callable or None
        With a link, gives the order from which each quantity has no moments in a posterior.
    whole : bool
        Whether ``curved`` needs the terms' effects among the draws.
    skewed : bool
        Whether they are summarised by their medians, as ratios are.
    outer : callable or None
        A monotone function that gives each skewed quantity from its linear map, if one does.
    """

    names: tuple[str, ...]
    matrix: Floats
    curved: Callable[[Draws], Floats] | None = None
    cost: int = 0
    rising: tuple[Rising | None, ...] = ()
    orders: Callable[[Joint], Floats] | None = None
    whole: bool = False
    skewed: bool = False
    outer: Function | None = None

    @classmethod
    def joined(cls, parts: Sequence[Self], encoder: Encoder) -> Self:
        """Return the quantities of all the parts."""
        names = tuple(name for part in parts for name in part.names)
        matrix = np.vstack([part.matrix for part in parts])
        if not any(part.curved for part in parts):
            return cls(names, matrix)

        def curved(draws: Draws) -> Floats:
            return np.hstack([part.at(draws, encoder) for part in parts])

        rising = tuple(r for part in parts for r in part.rising or [_SAME] * len(part.names))

        def orders(posterior: Joint) -> Floats:
            return np.concatenate([part.moments_below(posterior, encoder) for part in parts])

        cost, whole = sum(part.cost for part in parts), any(part.whole for part in parts)
        outer = parts[0].outer if all(part.outer == parts[0].outer for part in parts) else None
        skewed = any(part.skewed for part in parts)
        return cls(names, matrix, curved, cost, rising, orders, whole, skewed, outer)

    def moments_below(self, posterior: Joint, encoder: Encoder) -> Floats:
        """Return the order from which each quantity has no moments. Draws would never show it."""
        if self.orders:
            return self.orders(posterior)
        orders = inner(posterior.linear(self.linear(encoder)[0], pd.Index(self.names))).orders
        return np.full(len(self.names), np.inf) if orders is None else orders

    def linear(self, encoder: Encoder) -> tuple[Floats, Floats]:
        """Return the (r, K) weights and the r constants. What is not estimable is NaN."""
        layout = slice(len(encoder.kept))
        known = encoder.gaps.estimable(self.matrix[:, layout]) & np.isfinite(self.matrix).all(
            axis=1
        )
        matrix = np.where(known[:, None], self.matrix, np.nan)
        return matrix[:, layout][:, encoder.kept], matrix[:, -1]

    def bends(self, encoder: Encoder) -> Floats:
        """Return the weights on the smooths' effects, which add to `linear`."""
        return np.nan_to_num(self.matrix[:, len(encoder.kept) : -1])

    def needs_effects(self, encoder: Encoder) -> bool:
        """Return whether `at` needs the terms' effects among the draws."""
        bends = self.bends(encoder)
        return self.whole or bool(bends.size if self.curved else bends.any())

    def distribution(self, design: Design, posterior: Joint, index: pd.Index) -> Distribution:
        """Return that of the linear maps."""
        (weights, constants), bends = self.linear(design.encoder), self.bends(design.encoder)
        if bends.any():
            return with_curves(design, posterior, weights, bends, constants, index)
        return posterior.linear(weights, index, constants)

    def at(self, draws: Draws, encoder: Encoder) -> Floats:
        """Return the (s, r) quantities, given s draws."""
        weights, constants = self.linear(encoder)
        with np.errstate(all="ignore"):
            if self.curved and not self.outer:
                return self.curved(draws) + 0 * constants
            bends = self.bends(encoder)
            added = curves.drawn(encoder, draws) @ bends.T if bends.any() else 0.0
            linear = draws["coefficients"] @ weights.T + constants + added
            return self.outer(linear) if self.outer else linear

    def combined(self, names: Sequence[str], weights: Floats, constants: Floats) -> Self:
        """Return m linear combinations of the quantities, given (m, r) weights."""
        matrix = _mixed(weights, self.matrix)
        matrix[:, -1] += constants
        if (curved := self.curved) is None:
            return type(self)(tuple(names), matrix)
        orders, rising = (
            self.orders,
            [self.rising[row.argmax()] if _picks(row) else None for row in weights],
        )
        return replace(
            self,
            names=tuple(names),
            matrix=matrix,
            curved=lambda draws: _mixed(weights, curved(draws).T).T + constants,
            rising=tuple(None if c else r for r, c in zip(rising, constants, strict=True)),
            orders=orders and (lambda posterior: least(weights, orders(posterior))),
            outer=None,
        )

    def keeps_sign(self, weights: Floats, constant: float) -> bool:
        """Return whether a combination of the quantities has the sign of that of their maps."""
        used = np.flatnonzero(weights)
        kinds = {self.rising[j] if self.curved else _SAME for j in used}
        if kinds <= {_SAME}:
            return True
        if constant or len(kinds) > 1 or (kind := kinds.pop()) is None:
            return False
        return kind.signed if len(used) == 1 else len(used) == 2 and not weights.sum()

    def unknown(self, encoder: Encoder) -> list[Caution]:
        """Say which quantities depend on an empty cell."""
        lost = ~encoder.gaps.estimable(np.nan_to_num(self.matrix[:, : len(encoder.kept)]))
        names = listing(np.array(self.names)[lost])
        return [not_estimable(names, encoder)] if names else []


_SAME = Rising(None, True)


def not_estimable(names: str, encoder: Encoder) -> Caution:
    """Return the words for quantities that depend on an empty cell."""
    return Caution(
        f"Not estimable, because of {encoder.gaps.describe()}: {names}. Choose cells that have "
        "rows, with by or at, or drop the interaction.",
        "not-estimable",
    )


def least(weights: Floats, orders: Floats) -> Floats:
    """Return, for each combination, the least order among its parts."""
    return np.where(weights != 0, orders, np.inf).min(axis=1)


def mean_orders(posterior: Joint, scale: Scale, x: Floats) -> Floats:
    """Return 0 for the rows whose mean response has no moments, and infinity for the others."""
    bounded = scale.family and scale.family.bounded
    each = [] if bounded else [p.rises(posterior.centred(x)) for p, _ in posterior.parts]
    return np.where(np.any([np.zeros(len(x), bool), *each], axis=0), 0.0, np.inf)


def _picks(weights: Floats) -> bool:
    return np.count_nonzero(weights) == 1 and weights.max() == 1


def _mixed(weights: Floats, values: Floats) -> Floats:
    """Multiply matrices, so that a NaN spoils only the combinations that use it."""
    bad = ~np.isfinite(values)
    if not bad.any():
        return product(weights, values)
    return np.where((weights != 0) @ bad, np.nan, product(weights, np.where(bad, 0, values)))
