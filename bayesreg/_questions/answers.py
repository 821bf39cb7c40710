"""The posterior of a question's quantities: exact if they are linear, and otherwise sampled."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from bayesreg._core.accuracy import Accuracy
from bayesreg._core.arrays import Floats
from bayesreg._core.distribution import Distribution
from bayesreg._core.errors import BayesregError
from bayesreg._core.facade import inner
from bayesreg._core.options import check_count, check_level, check_seed
from bayesreg._core.progress import progress
from bayesreg._data.design.blocks import CELLS
from bayesreg._fitting.analysis import Analysis
from bayesreg._fitting.inference import Inference, analysis_of
from bayesreg._questions.questions import Question

FEWEST_DRAWS, MOST_DRAWS = 1_000, 10**7
_USUAL_DRAWS = 20_000
_WORK = 2 * 10**8  # rows times draws, unless the user sets the draws
_BATCHES = 20
Draws = Mapping[str, Floats]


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
        rng, step = np.random.default_rng(self.seed), max(1, CELLS // 4 // width)
        with progress("Drawing", count) as advance:
            for start in range(0, count, step):
                yield min(step, count - start), rng
                advance(step)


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
        """The distribution, if the quantities are linear in the coefficients."""
        targets = self.question.targets
        if targets.curved or self.question.compute:
            return None
        weights, constants = targets.linear(self.analysis.design.encoder)
        return self.analysis.posterior.linear(weights, self.question.index, constants)

    @cached_property
    def sample(self) -> Floats:
        """Joint draws of the quantities, (s, r)."""
        targets, posterior = self.question.targets, self.analysis.posterior
        encoder, count = self.analysis.design.encoder, self.sampling.count(targets.cost)
        if count * len(targets.names) > 2 * 10**8:
            raise BayesregError("That is too many draws of so many quantities. Ask for fewer.")
        width = len(posterior.names) + len(targets.names)
        if compute := self.question.compute:
            width += sum(map(len, self.analysis.model_class.effects.values()))
            blocks = self.sampling.blocks(count, width)
            return np.vstack([compute(self.analysis, posterior.draw(*each)) for each in blocks])
        draws = (posterior.draw_components(*each) for each in self.sampling.blocks(count, width))
        return np.vstack([targets.at(each["coefficients"], encoder) for each in draws])

    def summary(self, level: float | None = None) -> pd.DataFrame:
        """Return each quantity's mean, sd and interval."""
        if level is None:
            return self._usual.copy()
        if self.exact is not None:
            return self.exact.summary(level)
        values, analysis = _summarise(self.sample, check_level(level)), self.analysis
        orders = self.question.targets.moments_below(analysis.posterior, analysis.design.encoder)
        values[:2] = np.where(orders > [[1], [2]], values[:2], np.nan)
        return pd.DataFrame(values.T, self.question.index, ["mean", "sd", "lower", "upper"])

    @cached_property
    def _usual(self) -> pd.DataFrame:
        return self.summary(self.analysis.level)

    @cached_property
    def accuracy(self) -> dict[str, Accuracy]:
        """How the ``moments`` and the ``intervals`` were obtained."""
        analysis = self.analysis
        if self.exact is not None:
            return {
                "moments": analysis.accuracy["moments"],
                "intervals": inner(self.exact).accuracy,
            }
        each = [_summarise(part, analysis.level) for part in np.array_split(self.sample, _BATCHES)]
        with np.errstate(invalid="ignore", divide="ignore"):
            # Where there is no sd, a quarter of the interval stands for it.
            unit = self._usual["sd"].fillna((self._usual["upper"] - self._usual["lower"]) / 4)
            errors = np.std(each, axis=0, ddof=1) / np.sqrt(_BATCHES) / unit.to_numpy()
        errors[~np.isfinite(errors) | self._usual.isna().to_numpy().T] = 0
        return {
            kind: drawn_from(
                analysis.posterior.accuracy, len(self.sample), "in sds", float(own.max(initial=0))
            )
            for kind, own in {"moments": errors[:2], "intervals": errors[2:]}.items()
        }


def _summarise(sample: Floats, level: float) -> Floats:
    with np.errstate(over="ignore", invalid="ignore"):
        ends = np.quantile(sample, [0.5 - level / 2, 0.5 + level / 2], axis=0)
        return np.vstack([sample.mean(axis=0), sample.std(axis=0, ddof=1), ends])
