"""An average's coefficients and predictions, against weighted draws from all its models."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from bayesreg._averaging.averaged import Averaged
from bayesreg._core.arrays import Floats, Ints
from bayesreg._core.mixture import Mixture
from bayesreg._data.blocks import Blocks
from bayesreg._display.wording import listing
from bayesreg._validation.check_fit import stacked
from bayesreg._validation.comparisons import HEAVIEST_FOR_MEAN, Compared, compare_estimate
from bayesreg._validation.diagnostics import tail_index
from bayesreg._validation.draws import spread
from bayesreg._validation.twins.base import Values

_MOST_COEFFICIENTS, _PREDICTED = 50, 8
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
    def of_trace(cls, trace: Any) -> "Weighted":
        """Return a sampler's draws, in batches that are long enough to be nearly independent."""
        values = stacked(trace)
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

    def allowing(self, error: float) -> "Weighted":
        """Return the draws, for a claim that has this Monte Carlo error in a probability."""
        return replace(self, error=np.hypot(self.error, error))

    @property
    def least_error(self) -> float:
        """The standard error of a mean, in sds, if the draws were all independent."""
        return float(np.sqrt(1 / self.weights.size + 4 * self.error**2))


def compare_draws(
    average: Averaged, drawn: Weighted, allowed: float, rng: np.random.Generator
) -> tuple[list[Compared], list[str]]:
    """Return the comparisons of all that is averaged, and notes on what was left out.

    The ends of an approximation's intervals are ``allowed`` to be some sds off.
    """
    posterior, rows, notes, heavy = average.posterior, list[Compared](), [], list[str]()
    accuracy, df, size = average.accuracy, posterior.first.df, len(posterior.names)
    moments, intervals = (
        drawn.allowing(accuracy[kind].error or 0.0) if accuracy[kind].kind == "sampled" else drawn
        for kind in ("moments", "intervals")
    )

    def compare(table: pd.DataFrame, values: Floats, kurtosis: Floats | None = None) -> None:
        for j, (name, claim) in enumerate(table.iterrows()):
            series = np.ascontiguousarray(values[:, j], float)
            peak = 0.0 if kurtosis is None else kurtosis[j]
            found = list(_of_moments(str(name), claim, series, moments, df, peak))
            # Only least squares leaves tails that the degrees of freedom describe.
            if kurtosis is None and not average.model_class.is_least_squares:
                gaps = series - claim["mean"]
                found = [row for k, row in enumerate(found, 1) if _light(gaps**k, drawn)]
            rows.extend(found)
            if kurtosis is None and len(found) < 2:
                heavy.append(str(name).removeprefix("averaged "))
            rows.extend(
                _of_ends(str(name), claim, series, intervals, (1 - average.level) / 2, allowed)
            )

    # Those most often included come first, since only they have many draws.
    chosen = np.sort(np.argsort(-average.included(), kind="stable")[:_MOST_COEFFICIENTS])
    table = average.estimates.iloc[chosen].rename(index="averaged coefficients[{}]".format)
    compare(table, drawn.values["coefficients"][:, chosen], _kurtosis(average, chosen, table))
    if not allowed:  # near zero, a shift that an approximation is allowed could move any sign
        positive, columns = average.signs["positive"].iloc[chosen], drawn.values["coefficients"].T
        each = zip(table.index, positive, chosen, strict=True)
        rows += [_of_sign(name, claim, columns[j], intervals) for name, claim, j in each]
    if size > len(chosen):
        notes.append(f"The {len(chosen)} likeliest of the {size:,} coefficients were compared.")
    if rare := len(chosen) - sum(row.statistic == "sd" for row in rows):
        notes.append(
            f"The averaged sds of {rare:,} of the coefficients were not compared, since they rest "
            "on rare models or heavy tails. Their intervals were."
        )
    for name in filter(drawn.values.__contains__, posterior.first.parameters()):
        table = posterior.parameter(name).summary().set_axis([f"averaged {name}"])
        compare(table, drawn.values[name][:, None])
    if not average.classifies:
        some = average.design.rows.take(spread(len(average.design.rows), _PREDICTED))
        table = average.predict(Blocks(some, size)).summary()
        table = table.set_axis([f"averaged predicted y[{label}]" for label in some.index])
        compare(table, average.model_class.simulate(drawn.values, some, rng))
    if heavy:
        notes.append(
            f"The averaged sd was not compared for {listing(heavy, 3)}, where the tails are too "
            "heavy. The interval was."
        )
    return rows, notes


def _kurtosis(average: Averaged, chosen: Ints, table: pd.DataFrame) -> Floats:
    """Return the claimed kurtoses. They show a rare, wide model that the draws may have missed."""
    posterior, zeros = average.posterior, np.zeros(len(chosen))
    contrasts = 1.0 * (chosen[:, None] == np.arange(len(posterior.names)))
    mixture: Mixture = posterior.combine(contrasts, zeros, zeros)
    # They are in the mixture's own sds, or else an sd that is far too small would excuse itself.
    mean, sd = table[["mean", "sd"]].to_numpy().T[..., None]
    with np.errstate(all="ignore"):
        gap, width = ((mixture.loc - mean) / sd) ** 2, (mixture.scale / sd) ** 2
        fourth = np.sum(mixture.weights * (gap * (gap + 6 * width) + 3 * width**2), axis=1)
        return fourth / np.sum(mixture.weights * (gap + width), axis=1) ** 2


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
    name: str, claim: pd.Series, values: Floats, drawn: Weighted, tail: float, allowed: float
) -> Iterator[Compared]:
    """Compare the share of the draws below each end of an interval, which may lie on an atom."""
    slack = _MERGING * (claim["upper"] - claim["lower"]) / 4 + (allowed and allowed * claim["sd"])
    for level, end in [(tail, claim["lower"]), (1 - tail, claim["upper"])]:
        below, up_to = drawn.mean(values < end - slack), drawn.mean(values <= end + slack)
        share = float(np.clip(level, below[0], up_to[0]))
        error = below[1] if share > level else up_to[1] if share < level else 0.0
        error = max(error, drawn.least_error * np.sqrt(tail * (1 - tail)))
        row = compare_estimate(name, "probability", level, share, error)
        yield replace(row, detail=f"≤ {end:.6g}")
