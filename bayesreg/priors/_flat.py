"""The reference prior, whose intervals are those of least squares."""

from dataclasses import dataclass

from bayesreg.priors._base import Prior


@dataclass(frozen=True)
class Flat(Prior):
    """p(w, σ²) ∝ 1/σ². Short form: ``flat``.

    It gives the least-squares intervals. It has no evidence, so it cannot be averaged.
    """

    name = "flat"

    def describe(self) -> str:
        """Return the prior in words, for a report's methods paragraph."""
        return "the reference prior p(w, σ²) ∝ 1/σ² on the coefficients w and the noise variance"
