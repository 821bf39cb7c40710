"""One claimed number against the draws, in Monte Carlo standard errors."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import rel_entr

from bayesreg._core.arrays import Bools, Floats
from bayesreg._validation.pymc.diagnostics import effective_size, tail_index

# A z-test of a mean needs two moments (k < 1/2), and one of an sd needs four (k < 1/4). Near
# those limits the standard error is itself too noisy, so the tests stop short of them.
HEAVIEST_FOR_MEAN = 0.4
HEAVIEST_FOR_SD = 0.2

_ROUNDING = 1e-9


@dataclass(frozen=True)
class Compared:
    """A claimed number beside PyMC's value.

    Attributes
    ----------
    quantity, statistic, detail : str
        Such as "beta[x1]", "quantile" and "2.5%".
    claimed, estimate, mcse : float
    z : float
        Standard normal if the claim is right, and positive if the claim is too high.
    unit : float
        The size that the gap is measured against: the posterior sd for a mean, sd or quantile.
    limit : float or None
        For a comparison free of Monte Carlo error, the largest gap that rounding explains.
    obstacle : str
        Why no comparison could be made, if none could.
    needed : bool
        False if other comparisons stand in for this one when it has an obstacle.
    family : float
        How many comparisons this one was picked from, as the worst.
    rounding : float
        How far the claim may be from the number that it was rounded from.
    on_curve : bool
        Whether the claim is one value of a function of hyperparameters.
    """

    quantity: str
    statistic: str
    claimed: float
    estimate: float = np.nan
    mcse: float = np.nan
    z: float = np.nan
    detail: str = ""
    unit: float = 1.0
    limit: float | None = None
    obstacle: str = ""
    needed: bool = True
    family: float = 1
    rounding: float = 0.0
    on_curve: bool = False

    @property
    def gap(self) -> float:
        """The claim's excess over PyMC's value, in units of ``unit``."""
        return (self.claimed - self.estimate) / self.unit


def compare_estimate(
    quantity: str, statistic: str, claimed: float, estimate: float, mcse: float, unit: float = 1.0
) -> Compared:
    """Compare a claim with any estimate whose error is normal."""
    if not (np.isfinite(estimate) and np.isfinite(mcse)):
        obstacle = "the draws give no reliable estimate. Take more, or reparameterise the model"
        return Compared(quantity, statistic, claimed, obstacle=obstacle)
    mcse = max(mcse, _ROUNDING * unit, 1e-14 * abs(estimate))
    z = (claimed - estimate) / mcse
    return Compared(quantity, statistic, claimed, estimate, mcse, z, unit=unit)


def compare_share(quantity: str, claimed: float, hits: Bools) -> Compared:
    """Compare a probability with the share of a (chain, draw) array that is true.

    z is the signed root of the binomial likelihood ratio at the indicator's effective sample
    size. It stays near normal for rare events, and exists for an indicator that never flips.
    """
    share, size = float(hits.mean()), effective_size(hits)
    p = float(np.clip(claimed, 1e-300, 1 - 1e-16))
    divergence = max(rel_entr(share, p) + rel_entr(1 - share, 1 - p), 0.0)
    z = np.sign(p - share) * np.sqrt(2 * size * divergence)
    mcse = np.sqrt(max(p * (1 - p), share * (1 - share)) / size)
    return Compared(quantity, "probability", claimed, share, mcse, z)


def both_sampled(ours: Compared, theirs: Compared) -> Compared:
    """Allow for Monte Carlo error in a claim too.

    ``ours`` compares the claim's estimate with PyMC's draws, and ``theirs`` compares PyMC's
    estimate with the claim's draws. The gap is the same, so their inverse squares of z add.
    """
    if ours.obstacle or theirs.obstacle:
        return replace(ours, obstacle=ours.obstacle or theirs.obstacle, z=np.nan)
    sizes = np.abs([ours.z, theirs.z]).clip(1e-100, 1e100)
    z = np.sign(ours.z) / np.hypot(*1 / sizes)
    return replace(ours, mcse=np.hypot(ours.mcse, theirs.mcse), z=z)


class Series:
    """The (chain, draw) values of one number, and the comparisons that they support."""

    def __init__(self, label: str, values: Floats) -> None:
        self.label, self.values = label, values
        self.mean, self.sd = float(values.mean()), float(values.std())
        self.whole = bool(np.all(values == values.round()))
        self.constant = np.ptp(values) <= 1e-14 * abs(self.mean)

    @cached_property
    def tail(self) -> float:
        """The Pareto k of the heavier tail."""
        return -np.inf if self.constant else tail_index(self.values)

    @cached_property
    def unit(self) -> float:
        """The sd or, under heavy tails, that of a normal with the same quartiles."""
        if self.constant:
            return 1.0 if self.whole else abs(self.mean)
        quartiles = np.ptp(np.quantile(self.values, [0.25, 0.75])) / 1.349
        return quartiles if quartiles and self.tail > HEAVIEST_FOR_SD else self.sd

    @cached_property
    def standardised(self) -> Floats:
        """The values with mean 0 and sd 1."""
        return (self.values - self.mean) / self.sd

    @cached_property
    def halves(self) -> "list[Series]":
        """Whether each value is above the median, and whether it is outside the quartiles."""
        low, median, high = np.quantile(self.values, [0.25, 0.5, 0.75])
        return [
            Series(f"{self.label} being high", 1.0 * (self.values > median)),
            Series(
                f"{self.label} being extreme", 1.0 * ((self.values < low) | (self.values > high))
            ),
        ]

    @cached_property
    def _size(self) -> float:
        return effective_size(self.values)

    def compare_mean(self, claimed: float) -> Compared:
        """Compare the mean, if the variance exists."""
        if self.tail > HEAVIEST_FOR_MEAN:
            return self.too_heavy("mean", claimed)
        variance = self.sd**2
        if self.whole:  # no whole-valued variable with the claimed mean varies less than this
            variance = max(variance, claimed % 1 * (1 - claimed % 1))
        mcse = np.sqrt(variance / self._size)
        return compare_estimate(self.label, "mean", claimed, self.mean, mcse, self.unit)

    def compare_sd(self, claimed: float) -> Compared:
        """Compare the standard deviation, if the fourth moment exists."""
        if self.tail > HEAVIEST_FOR_SD:
            return self.too_heavy("sd", claimed)
        if self.constant:  # a rare value may not have turned up yet
            mcse = self.values.size**-0.5 if self.whole else 0.0
            return compare_estimate(self.label, "sd", claimed, 0.0, mcse, self.unit)
        squares = self.standardised**2
        # The second term is the whole error for a fair coin, whose squares do not vary.
        relative = np.hypot(_mcse(squares) / 2, 2 / self._size)
        found = compare_estimate(self.label, "sd", claimed, self.sd, relative * self.sd, self.sd)
        # The estimate and its error rise together, which the logarithm evens out.
        return replace(found, z=np.log(claimed / self.sd) / relative) if claimed > 0 else found

    def compare_quantile(self, level: float, claimed: float) -> Compared:
        """Compare a quantile by the share of draws below it."""
        estimate = float(np.quantile(self.values, level, method="inverted_cdf"))
        detail = f"{100 * level:.4g}%"
        if self.constant:
            found = compare_estimate(self.label, "quantile", claimed, estimate, 0.0, self.unit)
            return replace(found, detail=detail)
        # With an atom at the quantile, the level may lie anywhere between these two shares.
        below, up_to = self.values < claimed, self.values <= claimed
        share = compare_share(self.label, level, up_to if up_to.mean() < level else below)
        z = 0.0 if below.mean() <= level <= up_to.mean() else -share.z
        step = np.sqrt(level * (1 - level) / self._size_at(estimate, share, level))
        ends = np.quantile(self.values, np.clip([level - 2 * step, level + 2 * step], 0, 1))
        mcse = float(np.ptp(ends) / 4)
        return Compared(self.label, "quantile", claimed, estimate, mcse, z, detail, self.unit)

    def compare_cdf(self, x: float, claimed: float) -> Compared:
        """Compare the probability of being at most x."""
        return replace(compare_share(self.label, claimed, self.values <= x), detail=f"≤ {x:.6g}")

    def compare_correlation(self, other: "Series", claimed: float) -> Compared:
        """Compare the correlation with another series, if both have fourth moments."""
        quantity = f"{self.label} and {other.label}"
        heavier = max(self, other, key=lambda series: series.tail)
        if heavier.tail > HEAVIEST_FOR_SD:
            return replace(heavier.too_heavy("correlation", claimed), quantity=quantity)
        u, v = self.standardised, other.standardised
        r = float(np.mean(u * v))
        found = compare_estimate(
            quantity, "correlation", claimed, r, _mcse(u * v - r * (u**2 + v**2) / 2)
        )
        if max(abs(r), abs(claimed)) > 1 - _ROUNDING:
            return found
        return replace(found, z=(np.arctanh(claimed) - np.arctanh(r)) * (1 - r**2) / found.mcse)

    def too_heavy(self, statistic: str, claimed: float) -> Compared:
        """Return a comparison that cannot be made because a moment is lacking."""
        obstacle = "the tails are too heavy for it to have a standard error. Claim quantiles"
        return Compared(self.label, statistic, claimed, obstacle=obstacle)

    def _size_at(self, estimate: float, share: Compared, level: float) -> float:
        """Return the effective sample size at a quantile, anew only if the claim is far off."""
        if abs(share.z) < 3:
            return level * (1 - level) / share.mcse**2
        return effective_size(self.values <= estimate)


def _mcse(terms: Floats) -> float:
    return float(terms.std() / np.sqrt(effective_size(terms)))
