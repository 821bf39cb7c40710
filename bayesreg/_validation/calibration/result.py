"""The verdict of a simulation-based calibration."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from scipy import stats
from scipy.special import ndtri

from bayesreg._core.accuracy import Accuracy
from bayesreg._core.arrays import Floats
from bayesreg._core.facade import Facade
from bayesreg._data.design.design import Design
from bayesreg._display.records import plain
from bayesreg._display.results import Result
from bayesreg._display.tables import Table, formatted
from bayesreg._display.wording import counted
from bayesreg._validation.claims.result import FALSE_ALARM_RATE

_POWER = 0.9
_EDGE = 1e-12
_MOST_EXPLAINED = 5
_FAULTS = {
    "shift": ("is too low", "is too high"),
    "spread": ("is too wide", "is too narrow"),
    "shape": ("", "has the wrong shape"),
    "dependence": ("", "errs in a way that the data predict, so it does not use them fully"),
}


class Simulated(NamedTuple):
    """What was calibrated, with (simulations, features) ``summaries`` of the simulated data."""

    title: str
    summaries: Floats
    notes: tuple[str, ...] = ()
    design: Design | None = None


@dataclass(frozen=True, eq=False, repr=False)
class Calibration(Result, Facade[Simulated]):
    """Whether true values fall in their posteriors as they should, as `calibrate` returns it.

    Attributes
    ----------
    pit : DataFrame
        For each simulation and quantity, the posterior probability below the true value. It is
        uniform, and independent of the data, if the posterior is right.
    """

    pit: pd.DataFrame

    @property
    def title(self) -> str:
        """One line that says what was calibrated."""
        return self._inner.title

    @property
    def verdict(self) -> Literal["agree", "disagree"]:
        """Either "agree" or "disagree"."""
        return "agree" if self.tests["passed"].all() else "disagree"

    @property
    def threshold(self) -> float:
        """The absolute z-score beyond which a test fails."""
        return float(-ndtri(FALSE_ALARM_RATE / 2 / self._z.size))

    @property
    def tests(self) -> pd.DataFrame:
        """By quantity: the z of ``shift``, ``spread``, ``shape``, ``dependence``; ``passed``."""
        return self._z.assign(passed=(self._z.abs() <= self.threshold).all(axis=1))

    @property
    def detectable(self) -> dict[str, float]:
        """The errors caught nine times in ten: in a mean, in sds, and in an sd, as a share."""
        reach = (self.threshold + ndtri(_POWER)) / np.sqrt(len(self.pit))
        return {"mean": float(reach), "sd": float(reach / np.sqrt(2))}

    @property
    def trace(self) -> xr.DataTree:
        """`pit` in the group ``prior_sbc``, as ``arviz.plot_ecdf_pit`` takes it."""
        coords = {"chain": [0], "draw": range(len(self.pit)), "quantity": list(self.pit.columns)}
        values = xr.Dataset({"pit": (list(coords), self.pit.to_numpy()[None])}, coords)
        return xr.DataTree.from_dict({"prior_sbc": values})

    def findings(self) -> list[str]:
        """Return the verdict, each failure with its likely cause, and the power of the tests."""
        runs = f"{counted(len(self.pit), 'data set')} simulated from the prior"
        failed = self._z[~self.tests["passed"]]
        if not len(failed):
            return [
                f"The posterior is calibrated over {runs}.",
                *self._inner.notes,
                "The smallest errors that it would catch nine times in ten: about "
                f"{self.detectable['mean']:.2g} sd in a mean and "
                f"{self.detectable['sd']:.0%} in an sd.",
            ]
        worst = failed.abs().max(axis=1).nlargest(_MOST_EXPLAINED).index
        return [
            f"The posterior is not calibrated over {runs}: it fails for {len(failed):,} of the "
            f"{len(self._z):,} tested.",
            *(self._explain(quantity) for quantity in worst),
            *self._inner.notes,
        ]

    def tables(self) -> dict[str, Table]:
        """Return the table ``tests``."""
        caption = (
            "z-scores of where the true values fall in their posteriors: off centre (shift), too "
            "far out or in (spread), otherwise not uniformly (shape), or in a way that the data "
            f"predict (dependence). A test fails beyond |z| = {self.threshold:.1f}."
        )
        accuracy = Accuracy("sampled", counted(len(self.pit), "simulation"))
        heads = {"shift": "Shift", "spread": "Spread", "shape": "Shape", "dependence": "Dependence"}
        heads["passed"] = "Passed"
        table = Table("Calibration", self.tests, accuracy, caption)
        return {"tests": formatted(table, heads=heads, stub=["Quantity"])}

    def to_dict(self) -> dict[str, Any]:
        """Return the verdict, the findings and every test."""
        return plain(
            {
                "verdict": self.verdict,
                "findings": self.findings(),
                "simulations": len(self.pit),
                "false_alarm_rate": FALSE_ALARM_RATE,
                "threshold": self.threshold,
                "detectable": self.detectable,
                "tests": self.tests.to_dict("index"),
            }
        )

    @cached_property
    def _z(self) -> pd.DataFrame:
        pit, count = self.pit.to_numpy(), len(self.pit)
        scores = ndtri(np.clip(pit, _EDGE, 1 - _EDGE))
        # The mean and the sum of squares about it are exactly normal and chi-square.
        squares, chi2 = count * scores.var(axis=0), stats.chi2(count - 1)
        spread = np.where(squares > count, -_score(chi2.sf(squares)), _score(chi2.cdf(squares)))
        z = {
            "shift": -np.sqrt(count) * scores.mean(axis=0),
            "spread": spread,
            "shape": -_score(stats.ks_1samp(pit, stats.uniform.cdf).pvalue / 2),
            "dependence": -_score(_independence(scores, self._inner.summaries) / 2),
        }
        return pd.DataFrame(z, self.pit.columns.rename("quantity"))

    def _explain(self, quantity: str) -> str:
        z = self._z.loc[quantity]
        # A shift or a wrong spread also fails the other two tests, so those are named first.
        test = z[["shift", "spread"]].abs().idxmax()
        if abs(z[test]) <= self.threshold:
            test = z.abs().idxmax()
        return f"The posterior of {quantity} {_FAULTS[test][int(z[test] > 0)]} (z = {z[test]:.1f})."


def _score(probability: Floats) -> Floats:
    return ndtri(np.clip(probability, 1e-300, 1 - 1e-16))


def _independence(scores: Floats, summaries: Floats) -> Floats:
    """Return the p-value of the F test that the summaries predict each column of normal scores.

    This catches a posterior that ignores the data, whose ranks are uniform all the same.
    """
    centred, features = scores - scores.mean(axis=0), summaries - summaries.mean(axis=0)
    slopes, _, rank, _ = np.linalg.lstsq(features, centred, rcond=1e-8)
    if not rank:
        return np.ones(scores.shape[1])
    total = np.maximum(np.sum(centred**2, axis=0), np.finfo(float).tiny)
    explained = np.sum((features @ slopes) ** 2, axis=0) / total
    return stats.beta.sf(explained, rank / 2, (len(scores) - 1 - rank) / 2)


def summarise(data: Floats) -> Floats:
    """Return a few features of each row of simulated data, as ranks that no outlier dominates."""
    ranks = stats.rankdata(data, axis=0)
    ranks -= ranks.mean(axis=0)
    leading = np.linalg.svd(ranks, full_matrices=False)
    components = (leading.U * leading.S)[:, :5][:, leading.S[:5] > 1e-8 * leading.S[0]]
    return stats.rankdata(
        np.column_stack([components, data.mean(axis=1), data.std(axis=1)]), axis=0
    )
