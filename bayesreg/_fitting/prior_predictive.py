"""What the prior alone expects the data to look like."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bayesreg._core.accuracy import Accuracy
from bayesreg._core.arrays import Floats
from bayesreg._core.errors import BayesregError, within_memory
from bayesreg._core.facade import Facade, inner
from bayesreg._core.options import SEED, check_count, check_seed
from bayesreg._data.design.coefficients import baseline_labels
from bayesreg._data.design.rows import Rows
from bayesreg._display.cautions import Caution
from bayesreg._display.formats import probabilities
from bayesreg._display.records import plain
from bayesreg._display.results import Result
from bayesreg._display.styles import summary_heads
from bayesreg._display.tables import Table, formatted
from bayesreg._display.wording import listing
from bayesreg._fitting.analysis import Analysis
from bayesreg._fitting.inference import Inference
from bayesreg._models.results import PriorDraws

MOST_ROWS = 2000
_MOST_VALUES = 10**8
_RARE = 0.005  # in either tail


@within_memory
def prior_predictive(
    result: Inference, *, draws: int = 1000, seed: int = SEED
) -> "PriorPredictive":
    """Simulate data sets from the prior, at the predictors that were fitted.

    An improper prior has no draws, so its improper parts are held fixed, and ``held`` says where.
    Under the g family those are the intercept and σ. The prior ``flat`` is refused.

    Parameters
    ----------
    result : Fit, Average or Classifier
        An average first draws each model from the prior over models. A classifier must be a
        Bayesian logistic one. Of more than 2,000 observations, a random 2,000 are simulated.
    draws : int
        The number of data sets.
    seed : int

    Returns
    -------
    PriorPredictive
    """
    analysis = inner(result).analysis if isinstance(result, Inference) else None
    if analysis is None:
        raise BayesregError(
            "prior_predictive takes the result of fit or average, or a logistic classifier."
        )
    rows = analysis.design.sample_rows(MOST_ROWS, check_seed(seed))
    count = check_count("draws", draws, 100, _MOST_VALUES // max(rows.x.shape))
    rng = np.random.default_rng(seed)
    drawn = analysis.draw_prior(count, rng)
    with np.errstate(all="ignore"):
        responses = analysis.model.simulate(drawn.values, rows, rng)
    return PriorPredictive(Imagined(analysis, drawn, rows, responses))


def holding(held: dict[str, str]) -> str:
    """Say what an improper prior's draws hold fixed."""
    fixed = "; ".join(held.values())
    return f"The prior is improper, so these are held fixed: {fixed}." if held else ""


@dataclass(frozen=True, eq=False)
class Imagined:
    """Draws from the prior, with the (s, rows) responses that they give."""

    analysis: Analysis
    drawn: PriorDraws
    rows: Rows
    responses: np.ndarray

    @property
    def observed(self) -> Floats:
        """The response of each of the rows."""
        return np.asarray(self.rows.y, float)

    @property
    def accuracy(self) -> Accuracy:
        """How the numbers were obtained."""
        count = len(self.responses)
        return Accuracy(
            "sampled", f"{count:,} draws from the prior; in probability", 0.5 / count**0.5
        )

    @cached_property
    def statistics(self) -> dict[str, tuple[Floats, float]]:
        """By name, a statistic of each simulated data set and of the observed one."""
        both = np.vstack([self.responses, self.observed])
        kinds: dict[str, Any] = {"mean": np.mean, "sd": np.std, "min": np.min, "max": np.max}
        if np.isin(both, (0, 1)).all():
            kinds = {"mean": np.mean}
        with np.errstate(all="ignore"):
            found = {name: statistic(both, axis=1) for name, statistic in kinds.items()}
        if "sd" in found:
            found["sd"] *= np.sqrt(len(self.rows) / max(len(self.rows) - 1, 1))
        return {
            name: (np.where(np.isnan(values[:-1]), np.inf, values[:-1]), float(values[-1]))
            for name, values in found.items()
        }

    def ranges(self, values: dict[str, Floats], name: str) -> pd.DataFrame:
        """Return medians and intervals, since a prior's moments need not exist."""
        tail = (1 - self.analysis.level) / 2
        cuts = [
            np.quantile(v, [0.5, tail, 1 - tail], method="inverted_cdf") for v in values.values()
        ]
        return pd.DataFrame(cuts, pd.Index(values, name=name), ["median", "lower", "upper"])


class PriorPredictive(Result, Facade[Imagined]):
    """Parameters and data sets drawn from the prior, as `prior_predictive` returns them."""

    @property
    def parameters(self) -> pd.DataFrame:
        """A row for each draw: the coefficients, and the other unknowns such as ``sigma``."""
        values, names = self._inner.drawn.values, self._inner.analysis.design.encoder.names
        others = pd.DataFrame({name: v for name, v in values.items() if v.ndim == 1})
        return pd.concat([pd.DataFrame(values["coefficients"], columns=names), others], axis=1)

    @property
    def responses(self) -> pd.DataFrame:
        """A row for each simulated data set, and a column for each observation."""
        return pd.DataFrame(self._inner.responses, columns=self._inner.rows.index, copy=True)

    @property
    def held(self) -> dict[str, str]:
        """What was held fixed, with where. It is empty under a proper prior."""
        return dict(self._inner.drawn.held)

    def summary(self) -> pd.DataFrame:
        """Return the ``median``, ``lower`` and ``upper`` of the simulated data sets' statistics.

        Beside them are the ``observed`` value and ``p_below``, the share of data sets below it.
        """
        found = self._inner.statistics
        table = self._inner.ranges({name: pair[0] for name, pair in found.items()}, "statistic")
        below = [np.mean(np.heaviside(seen - drawn, 0.5)) for drawn, seen in found.values()]
        return table.assign(observed=[seen for _, seen in found.values()], p_below=below)

    @property
    def title(self) -> str:
        """One line that says what this is."""
        return f"Prior predictive check of {self._inner.analysis.formula}"

    def findings(self) -> list[str]:
        """Return the main conclusions in plain sentences, the most important first."""
        analysis, table, rows = self._inner.analysis, self.summary(), self._inner.rows
        found = [
            f"Before the data, the {name} of {analysis.design.encoder.response} "
            f"lies between {row['lower']:.3g} and {row['upper']:.3g} in "
            f"{100 * analysis.level:g}% of data sets. It is {row['observed']:.3g} in the data."
            for name, row in table.head(2).iterrows()
        ]
        if len(rows) < (n := analysis.design.summary.n):
            found.append(f"The data sets cover a random {len(rows):,} of the {n:,} observations.")
        found.append(f"The prior is {analysis.method}.")
        return [*found, holding(self.held)] if self.held else found

    def cautions(self) -> list[Caution]:
        """Return the reasons for care with this result, each with what to do about it."""
        table = self.summary()
        odd = table.index[~table["p_below"].between(_RARE, 1 - _RARE)]
        # With σ held at the response's sd, any slope makes the simulated data too wide.
        if "sigma" in self.held or not len(odd):
            return []
        return [
            Caution(
                f"The prior seldom gives data like these: the response's {listing(odd)} would be "
                "this extreme in under 1% of data sets. Check the prior's means, scales and units.",
                "prior-conflict",
            )
        ]

    def tables(self) -> dict[str, Table]:
        """Return the tables ``statistics`` and ``parameters``."""
        imagined, level = self._inner, f"{100 * self._inner.analysis.level:g}%"
        caption = (
            f"Statistics of the simulated responses, with their central {level} intervals. The "
            "last column is the share of data sets in which a statistic is below the observed one."
        )
        data = Table("Data sets from the prior", self.summary(), imagined.accuracy, caption)
        frame = imagined.ranges({k: v.to_numpy() for k, v in self.parameters.items()}, "parameter")
        caption = f"Medians and central {level} intervals before the data. {holding(self.held)}"
        prior = Table("The prior", frame, imagined.accuracy, caption.strip())
        heads = summary_heads(imagined.analysis.level)
        heads |= {"observed": "Observed", "p_below": "Share below observed"}
        rows = baseline_labels(imagined.analysis.design.encoder)
        return {
            "statistics": formatted(data, probabilities("p_below"), heads, ["Statistic"]),
            "parameters": formatted(prior, heads=heads, stub=["Parameter"], rows=rows),
        }

    def to_dict(self) -> dict[str, Any]:
        """Return what ``--json`` prints: plain values, with None for one that does not exist."""
        tables = {name: table.frame.to_dict("index") for name, table in self.tables().items()}
        about = {"held": self.held, "accuracy": self._inner.accuracy, "cautions": self.cautions()}
        return plain(tables | about)
