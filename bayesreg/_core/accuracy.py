"""How a number was obtained."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Accuracy:
    """How a number was obtained, and how far off it may be.

    Attributes
    ----------
    kind : {"exact", "approximate", "sampled"}
        Quadrature that is converged to near rounding error counts as exact.
    method : str
        A phrase such as "closed form" or "20,000 draws of models". It may end with a semicolon
        and what the error measures, as in "; in probability".
    error : float or None
        A bound or, if sampled, a Monte Carlo standard error. ``method`` says of what.
    """

    kind: Literal["exact", "approximate", "sampled"]
    method: str
    error: float | None = None

    def __str__(self) -> str:
        return self.kind + how_obtained(self)


def compounded(way: Accuracy, other: Accuracy) -> Accuracy:
    """Return an accuracy with another, independent source of error, if that states one."""
    if other.error is None or way.error is None or way is other:
        return way
    own, mark, unit = way.method.partition(";")
    method = f"{own}, after {other.method.partition(';')[0]}{mark}{unit}"
    return Accuracy(way.kind, method, (way.error**2 + other.error**2) ** 0.5)


def how_obtained(way: Accuracy) -> str:
    """Return the method and any error in brackets, to follow the kind."""
    text = way.method
    if way.error is not None:
        method, _, unit = text.partition(";")
        text = f"{method}, error {way.error:.1g}{unit}"
    return f" ({text})" if text else ""


CLOSED_FORM = Accuracy("exact", "closed form")
BIC_FOR_EVIDENCE = Accuracy("approximate", "BIC in place of the evidence")
MERGED = Accuracy(
    "approximate", "pooling near-identical parts of the posterior; in posterior sds", 1e-3
)
INTERPOLATED = Accuracy("approximate", "interpolated; in posterior sds", 1e-3)
