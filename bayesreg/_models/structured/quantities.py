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
        for j, name in enumerate(term.names):
            found[f"sd({name})"] = _sd("groups", name, term.basis[j], effects, own)
            if alike:
                found[f"icc({name})"] = _share(name, own.start + j, scales, covariance.precision[0])
        if term.basis[0, 1:].any() and term.layout.owner[0] < 0 and _lacks_zero(term, effects):
            name, first = term.names[0], np.eye(effects.width)[0]
            found[f"sd({name} at the mean)"] = _sd("at the mean", name, first, effects, own)
        for axis, (a, b) in enumerate(effects.pairs, own.start + effects.width):
            name = f"{term.layout.names[b]}, {term.layout.names[a]} | {term.grouping.name}"
            found[f"correlation({name})"] = _correlation(name, axis, term, effects, own, a, b)
    if covariance.series is not None:
        last = covariance.size - 1
        found["rho"] = Quantity("rho", "rho", "atanh", last, lambda theta: theta[:, last])
    return found


def _lacks_zero(term: Varying, effects: Effects) -> bool:
    """Return whether zero lies outside the range of a slope's column."""
    x = np.linalg.solve(term.basis.T, effects.z.T)[1:]
    slack = 1e-9 * np.ptp(x, axis=1)
    return bool(np.any((x.min(axis=1) > slack) | (x.max(axis=1) < -slack)))


def _sd(kind: str, name: str, weights: Floats, effects: Effects, own: slice) -> Quantity:
    """Return the sd of a combination of one level's effects."""

    def linked(theta: Floats) -> Floats:
        return np.log(np.linalg.norm(weights @ effects.root(theta[:, own]), axis=1))

    (used,) = np.nonzero(weights)
    return Quantity(kind, name, "log", own.start + int(used[0]) if len(used) == 1 else None, linked)


def _share(name: str, axis: int, scales: list[int], precision: float) -> Quantity:
    others = [j for j in scales if j != axis]

    def log_odds(theta: Floats) -> Floats:
        return 2 * theta[:, axis] - np.log(1 / precision + np.exp(2 * theta[:, others]).sum(axis=1))

    return Quantity("icc", name, "logit", axis, log_odds)


def _correlation(
    name: str, axis: int, term: Varying, effects: Effects, own: slice, a: int, b: int
) -> Quantity:
    def linked(theta: Floats) -> Floats:
        rows = term.basis[[a, b]] @ effects.root(theta[:, own])
        first, second = np.swapaxes(rows / np.linalg.norm(rows, axis=2, keepdims=True), 0, 1)
        # This is the inverse tanh of their product, which keeps its digits near ±1.
        along, across = (np.linalg.norm(first + s * second, axis=1) for s in (1, -1))
        return np.log(np.maximum(along, 1e-150) / np.maximum(across, 1e-150))

    mixed = np.count_nonzero(term.basis[[a, b]]) > 2
    return Quantity("correlations", name, "atanh", None if mixed else axis, linked)
