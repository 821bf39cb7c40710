"""The posterior of a question's quantities: exact if they are linear, and otherwise sampled."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from bayesreg._core.accuracy import Accuracy
from bayesreg._core.arrays import Floats
from bayesreg._core.blocks import ROOMY, blocks
from bayesreg._core.distribution import Distribution
from bayesreg._core.errors import BayesregError
from bayesreg._core.facade import inner
from bayesreg._core.options import check_count, check_level, check_seed
from bayesreg._fitting.analysis import Analysis
from bayesreg._fitting.inference import Inference, analysis_of
from bayesreg._questions.questions import Question

FEWEST_DRAWS, MOST_DRAWS = 1_000, 10**7
_USUAL_DRAWS = 20_000
_WORK = 2 * 10**8  # rows times draws, unless the user sets the draws
_BATCHES = 20


def analysed(result: object, function: str) -> Analysis:
    """Return the workings of a result that has a posterior over coefficients."""
    if not isinstance(result, Inference):
        raise BayesregError(
            f"{function} takes the result of fit or average, or a logistic classifier; got "
            f"{type(result).__name__}."
        )
    return analysis_of(result)


def described(analysis: Analysis) -> str:
    """Name a fit or an average in a sentence."""
    return f"the {'average over' if analysis.kind == 'average' else 'model'} {analysis.formula}"


@dataclass(frozen=True)
class Sampling:
    """How to draw, where the answer has no closed form."""

    draws: int | None
    seed: int

    def __post_init__(self) -> None:
        check_seed(self.seed)
        if self.draws is not None:
            check_count("draws", self.draws, FEWEST_DRAWS, MOST_DRAWS)

    def count(self, cost: int, usual: int = _USUAL_DRAWS) -> int:
        """Return the number of draws, if each takes ``cost`` rows."""
        return self.draws or int(np.clip(round(_WORK // max(cost, 1), -3), FEWEST_DRAWS, usual))

    def blocks(self, count: int, width: int) -> Iterator[tuple[int, np.random.Generator]]:
        """Yield the sizes of blocks of draws of ``width`` numbers each, with the generator."""
        rng = np.random.default_rng(self.seed)
        for some in blocks(count, width, ROOMY, "Drawing", "Ask for fewer draws."):
            yield some.stop - some.start, rng


def drawn_from(posterior: Accuracy, count: int, what: str, error: float) -> Accuracy:
    """Return the accuracy of what is read from draws of a posterior."""
    source = "" if posterior.kind == "exact" else f" from a posterior that is {posterior}"
    return Accuracy("sampled", f"{count:,} draws{source}; {what}", error)


@dataclass(frozen=True, eq=False)
class Answer:
    """A question, put to a fit or an average."""

    analysis: Analysis
    question: Question
    sampling: Sampling

    @cached_property
    def exact(self) -> Distribution | None:
        """The distribution of the linear maps, if the quantities are those or functions of them."""
        targets = self.question.targets
        if (targets.curved and not targets.outer) or self.question.compute:
            return None
        analysis = self.analysis
        return targets.distribution(analysis.design, analysis.posterior, self.question.index)

    @cached_property
    def sample(self) -> Floats:
        """Joint draws of the quantities, (s, r)."""
        analysis, targets, compute = self.analysis, self.question.targets, self.question.compute
        posterior, count = analysis.posterior, self.sampling.count(targets.cost)
        if count * len(targets.names) > 2 * 10**8:
            raise BayesregError("That is too many draws of so many quantities. Ask for fewer.")
        draw, width = posterior.draw_components, len(posterior.names) + len(targets.names)
        if compute or targets.needs_effects(analysis.design.encoder):
            draw, width = (
                posterior.draw,
                width + sum(map(len, analysis.model.effects.values())),
            )
        drawn = (draw(*each) for each in self.sampling.blocks(count, width))
        if compute:
            return np.vstack([compute(analysis, draws) for draws in drawn])
        return np.vstack([targets.at(draws, analysis.design.encoder) for draws in drawn])

    def summary(self, level: float | None = None) -> pd.DataFrame:
        """Return each quantity's mean and sd, or else its median, and its interval."""
        if level is None:
            return self._usual.copy()
        targets, analysis, level = self.question.targets, self.analysis, check_level(level)
        if self.exact is not None and targets.outer:
            with np.errstate(over="ignore"):
                values = targets.outer(self.exact.quantile([0.5, 0.5 - level / 2, 0.5 + level / 2]))
            values[1:] = np.sort(values[1:], axis=0)  # the function may fall
        elif self.exact is not None:
            return self.exact.summary(level)
        else:
            values = self._summarise(self.sample, level)
        if targets.skewed:
            return pd.DataFrame(values.T, self.question.index, ["median", "lower", "upper"])
        orders = targets.moments_below(analysis.posterior, analysis.design.encoder)
        values[:2] = np.where(orders > [[1], [2]], values[:2], np.nan)
        return pd.DataFrame(values.T, self.question.index, ["mean", "sd", "lower", "upper"])

    def _summarise(self, sample: Floats, level: float) -> Floats:
        with np.errstate(over="ignore", invalid="ignore"):
            quantiles = np.quantile(sample, [0.5, 0.5 - level / 2, 0.5 + level / 2], axis=0)
            if self.question.targets.skewed:
                return quantiles
            return np.vstack([sample.mean(axis=0), sample.std(axis=0, ddof=1), quantiles[1:]])

    @cached_property
    def _usual(self) -> pd.DataFrame:
        return self.summary(self.analysis.level)

    @cached_property
    def accuracy(self) -> dict[str, Accuracy]:
        """How the ``moments``, or the medians in their place, and the ``intervals`` were found."""
        analysis = self.analysis
        if self.exact is not None:
            intervals = inner(self.exact).accuracy
            moments = intervals if self.question.targets.skewed else analysis.accuracy["moments"]
            return {"moments": moments, "intervals": intervals}
        batches = np.array_split(self.sample, _BATCHES)
        each = [self._summarise(batch, analysis.level) for batch in batches]
        with np.errstate(invalid="ignore", divide="ignore"):
            errors = np.std(each, axis=0, ddof=1) / np.sqrt(_BATCHES) / spread(self._usual).values
        errors[~np.isfinite(errors) | self._usual.isna().to_numpy().T] = 0
        return {
            kind: drawn_from(
                analysis.posterior.accuracy, len(self.sample), "in sds", float(own.max(initial=0))
            )
            for kind, own in {"moments": errors[:-2], "intervals": errors[-2:]}.items()
        }


def spread(summary: pd.DataFrame) -> pd.Series:
    """Return each quantity's sd. Where there is none, a quarter of the interval stands for it."""
    quarter = (summary["upper"] - summary["lower"]) / 4
    return summary["sd"].fillna(quarter) if "sd" in summary else quarter
