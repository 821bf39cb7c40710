"""A result's summaries, against the twin's draws, which for an average are weighted."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from bayesreg._averaging.averaged import Averaged
from bayesreg._core.arrays import Bools, Floats, Ints
from bayesreg._core.distribution import Distribution
from bayesreg._core.mixture import Mixture
from bayesreg._fitting.analysis import Analysis
from bayesreg._fitting.ratios import ratios
from bayesreg._validation.checks.fit import stacked
from bayesreg._validation.claims.comparisons import HEAVIEST_FOR_MEAN, Compared, compare_estimate
from bayesreg._validation.pymc.diagnostics import tail_index
from bayesreg._validation.twins.base import Twin
from bayesreg._validation.twins.observations import Values

_MOST_COEFFICIENTS = 50
SELDOM = 0.1  # a coefficient that is included less often has too few draws of its own
_BOUND = 3  # standard errors that a stated bound is taken to be
_COARSEST = 0.03  # in sds: a moment whose error is larger rests on too few draws to be near normal
_MERGING = 1e-3  # in sds: how far merging a mixture's components may move a quantile


@dataclass(frozen=True, eq=False)
class Weighted:
    """Draws whose ``weights`` have a mean of 1, laid out in rows that are independent.

    ``error`` is any further standard error that a probability of 1/2 would have.
    """

    values: Values
    weights: Floats
    error: float = 0.0

    @classmethod
    def of_trace(cls, trace: Any, twin: Twin) -> "Weighted":
        """Return a sampler's draws, in batches that are long enough to be nearly independent."""
        values = twin.read(stacked(trace))
        count = len(values["coefficients"])
        length = int(np.sqrt(count) / 2)
        places = np.arange(-(-count // length) * length)  # the last batch is filled out, unweighted
        weights = (places < count) * len(places) / count
        filled = {name: each[places % count] for name, each in values.items()}
        return cls(filled, weights.reshape(-1, length))

    def mean(self, values: Floats) -> tuple[float, float]:
        """Return the mean of a value for each draw, and its standard error."""
        values = values.reshape(self.weights.shape)
        mean = np.mean(self.weights * values)
        gaps = self.weights * (values - mean)
        variance = np.mean(gaps.mean(axis=1) ** 2) / len(gaps)
        return float(mean), float(np.sqrt(variance + 4 * self.error**2 * np.mean(gaps**2)))

    def given(self, mask: Bools) -> "Weighted":
        """Return the draws on a condition."""
        weights = self.weights * mask.reshape(self.weights.shape)
        share = max(weights.mean(), 1 / weights.size)
        error = np.sqrt((self.error**2 + (1 - share) / 4 / weights.size) / share)
        return replace(self, weights=weights / share, error=error)

    def allowing(self, error: float) -> "Weighted":
        """Return the draws, for a claim that has this Monte Carlo error in a probability."""
        return replace(self, error=np.hypot(self.error, error))

    @property
    def least_error(self) -> float:
        """The standard error of a mean, in sds, if the draws were all independent."""
        return float(np.sqrt(1 / self.weights.size + 4 * self.error**2))


@dataclass(eq=False)
class Comparer:
    """Compares a result's numbers with the twin's draws, and gathers the ``rows`` of that.

    The ends of an approximation's intervals are ``allowed`` to be some sds off. ``heavy`` gathers
    the quantities whose sds could not be compared.
    """

    analysis: Analysis
    drawn: Weighted
    allowed: float
    rows: list[Compared] = field(default_factory=list)
    heavy: list[str] = field(default_factory=list)

    def _for(self, kind: str) -> Weighted:
        accuracy = self.analysis.accuracy[kind]
        return self.drawn.allowing((accuracy.error or 0.0) if accuracy.kind == "sampled" else 0.0)

    def distribution(self, names: Sequence[str], claimed: Distribution, values: Floats) -> None:
        """Compare some quantities, allowing for an approximation that is theirs alone."""
        way, error = claimed.accuracy, 0.0
        if way.kind == "approximate" and way != self.analysis.posterior.accuracy:
            error = (way.error or 0.0) / _BOUND
        self.summary(claimed.summary().set_axis(names), values, error=error)

    def summary(
        self, table: pd.DataFrame, values: Floats, kurtosis: Floats | None = None, error: float = 0
    ) -> None:
        """Compare means, sds and intervals, which may have an ``error`` of their own in sds."""
        analysis = self.analysis
        moments, intervals = (self._for(k).allowing(error / 2) for k in ("moments", "intervals"))
        df, tail = analysis.posterior.first.df, (1 - analysis.level) / 2
        for j, (name, claim) in enumerate(table.iterrows()):
            series = np.ascontiguousarray(values[:, j], float)
            peak = 0.0 if kurtosis is None else kurtosis[j]
            found = list(_of_moments(str(name), claim, series, moments, df, peak))
            # Only least squares leaves tails that the degrees of freedom describe.
            if kurtosis is None and not analysis.model.least_squares:
                gaps = series - claim["mean"]
                found = [row for k, row in enumerate(found, 1) if _light(gaps**k, self.drawn)]
            if kurtosis is None and len(found) < 2 and np.ptp(series) > 0:
                self.heavy.append(str(name))
            self.rows += [
                *found,
                *_of_ends(str(name), claim, series, intervals, tail, self.allowed),
            ]

    def signs(self, names: Sequence[str], chosen: Ints) -> None:
        """Compare the probabilities that some coefficients are positive."""
        if not self.allowed:  # near zero, a shift that an approximation is allowed moves any sign
            positive, drawn = self.analysis.signs["positive"], self._for("intervals")
            for name, j in zip(names, chosen, strict=True):
                values = drawn.values["coefficients"][:, j]
                self.rows.append(_of_sign(name, positive.iloc[j], values, drawn))

    def ratios(self, chosen: Ints) -> None:
        """Compare the odds ratios or rate ratios, each given that its term is in the model."""
        analysis = self.analysis
        table, tail = ratios(analysis), (1 - analysis.level) / 2
        for j in chosen[analysis.included()[chosen] > SELDOM]:
            if (name := analysis.posterior.names[j]) in table.index:
                values, label = self.drawn.values["coefficients"][:, j], f"the ratio for {name}"
                drawn, ends = self._for("intervals").given(values != 0), table.loc[name]
                with np.errstate(divide="ignore"):
                    claim = np.log(ends[["lower", "upper"]])
                if np.isfinite(claim).all():  # or else the exponential has overflowed
                    claim["sd"], median = np.ptp(claim) / 4, np.log(ends["ratio"])
                    self.rows += _of_ends(label, claim, values, drawn, tail, self.allowed, median)


def likeliest(analysis: Analysis) -> Ints:
    """Return the coefficients to compare. Only those that are often included have many draws."""
    return np.sort(np.argsort(-analysis.included(), kind="stable")[:_MOST_COEFFICIENTS])


def compare_averaged(comparer: Comparer, average: Averaged) -> Iterator[str]:
    """Compare the averaged coefficients and parameters, and yield notes on what was left out."""
    posterior, values, chosen = average.posterior, comparer.drawn.values, likeliest(average)
    table = average.estimates.iloc[chosen].rename(index="averaged coefficients[{}]".format)
    comparer.summary(table, values["coefficients"][:, chosen], _kurtosis(average, chosen, table))
    if rare := len(chosen) - sum(row.statistic == "sd" for row in comparer.rows):
        yield (
            f"The averaged sds of {rare:,} of the coefficients were not compared, since they rest "
            "on rare models or heavy tails. Their intervals were."
        )
    if (size := len(posterior.names)) > len(chosen):
        yield f"The {len(chosen)} likeliest of the {size:,} coefficients were compared."
    for name in filter(values.__contains__, posterior.first.parameters()):
        table = posterior.parameter(name).summary().set_axis([f"averaged {name}"])
        comparer.summary(table, values[name][:, None])


def _kurtosis(average: Averaged, chosen: Ints, table: pd.DataFrame) -> Floats:
    """Return the claimed kurtoses. They show a rare, wide model that the draws may have missed."""
    posterior, zeros = average.posterior, np.zeros(len(chosen))
    contrasts = 1.0 * (chosen[:, None] == np.arange(len(posterior.names)))
    mixture: Mixture = posterior.combine(contrasts, zeros, zeros)
    # They are in the mixture's own sds, or else an sd that is far too small would excuse itself.
    mean, sd = table[["mean", "sd"]].to_numpy().T[..., None]
    with np.errstate(all="ignore"):
        gap, width = ((mixture.loc - mean) / sd) ** 2, (mixture.scale / sd) ** 2
        weighted = mixture.weights * gap
        variance = weighted.sum(axis=1) + np.vecdot(mixture.weights, width)
        fourth = np.vecdot(weighted, gap) + 6 * np.vecdot(weighted, width)
        return (fourth + 3 * np.einsum("rk,rk,rk->r", mixture.weights, width, width)) / variance**2


def _light(values: Floats, drawn: Weighted) -> bool:
    """Return whether some weighted values have tails that leave their mean a standard error."""
    few = len(np.unique(values)) < 30  # as of a binary response
    return few or tail_index(drawn.weights.reshape(1, -1) * values) <= HEAVIEST_FOR_MEAN


def _of_moments(
    name: str, claim: pd.Series, values: Floats, drawn: Weighted, df: float, kurtosis: float
) -> Iterator[Compared]:
    """Compare the mean and the sd, where the draws give them errors that are near normal."""
    sd, least = claim["sd"], drawn.least_error
    # Past this kurtosis, a few draws would decide the variance.
    if df <= 4 or not 0 < sd < np.inf or kurtosis > 4 * _COARSEST**2 * 10 * drawn.weights.size:
        return
    mean, error = drawn.mean(values - claim["mean"])
    mean += claim["mean"]
    yield compare_estimate(name, "mean", claim["mean"], mean, max(error, least * sd), sd)
    if df > 10 and kurtosis < 4 * _COARSEST**2 * drawn.weights.size + 4:
        square, error = drawn.mean(((values - mean) / sd) ** 2)
        error = max(error, least * np.sqrt(max(kurtosis - 1, 0)))
        row = compare_estimate(name, "sd", sd, sd * np.sqrt(square), sd * error / 2, sd)
        yield replace(row, z=(1 - square) / max(error, 1e-9))


def _of_sign(name: str, claim: float, values: Floats, drawn: Weighted) -> Compared:
    """Compare the chance of being positive. Bernstein's inequality allows for a rare event."""
    (share, error), least = drawn.mean((values > 0).astype(float)), drawn.least_error
    error = max(error, least * np.sqrt(abs(claim * (1 - claim)) + abs(claim - share) + least**2))
    return compare_estimate(name, "sign probability", claim, share, np.hypot(error, _MERGING / 4))


def _of_ends(
    name: str, claim: pd.Series, values: Floats, drawn: Weighted, tail: float, allowed: float,
    median: float | None = None,
) -> Iterator[Compared]:  # fmt: skip
    """Compare the share of the draws below each end of an interval, which may lie on an atom."""
    slack = _MERGING * (claim["upper"] - claim["lower"]) / 4 + (allowed and allowed * claim["sd"])
    ends = {tail: claim["lower"], 1 - tail: claim["upper"]}
    for level, end in (ends if median is None else ends | {0.5: median}).items():
        below, up_to = drawn.mean(values < end - slack), drawn.mean(values <= end + slack)
        share = float(np.clip(level, below[0], up_to[0]))
        error = below[1] if share > level else up_to[1] if share < level else 0.0
        error = max(error, drawn.least_error * np.sqrt(level * (1 - level)))
        row = compare_estimate(name, "probability", level, share, error)
        yield replace(row, detail=f"≤ {end:.6g}")
