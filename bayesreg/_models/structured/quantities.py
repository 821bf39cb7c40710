"""The functions of θ that results report: group sds, correlations, ρ and shares of variance."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from bayesreg._core.arrays import Floats
from bayesreg._data.dependence import Varying
from bayesreg._models.structured.covariance import Covariance, Effects
from bayesreg._models.structured.marginals import Link


class Quantity(NamedTuple):
    """``linked`` maps (q, d) θ to its values on the scale of ``link``. It rises along ``axis``.

    One with the link "log" is an sd, which is given over σ.
    """

    kind: str
    label: str
    link: Link
    axis: int | None
    linked: Callable[[Floats], Floats]


def quantities(covariance: Covariance, terms: Sequence[Varying]) -> dict[str, Quantity]:
    """Return them by name: ``sd(g)``, ``correlation(Intercept, x | g)``, ``icc(g)`` and ``rho``."""
    found, scales = {}, covariance.scales
    groups = [(t, *span) for t, span in zip(terms, covariance.spans(), strict=True) if span[0].size]
    # With slopes or weights, the share of a row's variance differs from row to row.
    alike = np.ptp(covariance.precision) == 0 and not any(term.inputs for term, _, _ in groups)
    for term, effects, own in groups:
        for axis, name, scale in zip(
            range(own.start, own.stop), term.names, term.scale, strict=False
        ):
            found[f"sd({name})"] = _sd(name, axis, scale)
            if alike:
                found[f"icc({name})"] = _share(name, axis, scales, covariance.precision[0])
        for axis, (a, b) in enumerate(effects.pairs, own.start + effects.width):
            name = f"{term.layout.names[b]}, {term.layout.names[a]} | {term.grouping.name}"
            found[f"correlation({name})"] = _correlation(name, axis, effects, own, a, b)
    if covariance.series is not None:
        last = covariance.size - 1
        found["rho"] = Quantity("rho", "rho", "atanh", last, lambda theta: theta[:, last])
    return found


def _sd(name: str, axis: int, scale: float) -> Quantity:
    return Quantity("groups", name, "log", axis, lambda theta: theta[:, axis] - np.log(scale))


def _share(name: str, axis: int, scales: list[int], precision: float) -> Quantity:
    others = [j for j in scales if j != axis]

    def log_odds(theta: Floats) -> Floats:
        return 2 * theta[:, axis] - np.log(1 / precision + np.exp(2 * theta[:, others]).sum(axis=1))

    return Quantity("icc", name, "logit", axis, log_odds)


def _correlation(name: str, axis: int, effects: Effects, own: slice, a: int, b: int) -> Quantity:
    def linked(theta: Floats) -> Floats:
        if b == 0:
            return theta[:, axis]
        root = effects.correlation_root(theta[:, own])
        return np.arctanh(np.clip(np.sum(root[:, a] * root[:, b], axis=1), -1 + 1e-15, 1 - 1e-15))

    return Quantity("correlations", name, "atanh", axis, linked)
