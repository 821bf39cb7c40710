"""The probability of inequalities before and after the data, and their Bayes factor."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesreg._core.accuracy import CLOSED_FORM, Accuracy
from bayesreg._core.arrays import Bools, Floats
from bayesreg._core.errors import BayesregError, warn, within_memory
from bayesreg._core.facade import Facade, inner
from bayesreg._core.options import SEED
from bayesreg._display.cautions import Caution
from bayesreg._display.formats import bayes_factors, probabilities
from bayesreg._display.records import plain
from bayesreg._display.results import Result
from bayesreg._display.tables import Table, formatted
from bayesreg._display.wording import listing, percent
from bayesreg._fitting.inference import Inference
from bayesreg._models.posterior.simulation import Draws
from bayesreg._questions import curves
from bayesreg._questions.answers import (
    Answer,
    Sampling,
    analysed,
    described,
    drawn_from,
)
from bayesreg._questions.controls import WithControls
from bayesreg._questions.estimates import Estimates
from bayesreg._questions.expressions import Vocabulary, inequalities
from bayesreg._questions.questions import Question
from bayesreg._questions.targets import Targets
from bayesreg._questions.variables import Variables

_USUAL_DRAWS = 200_000
_FEWEST_HITS = 10  # fewer draws than this in the region give no usable ratio
_MOST_LISTED = 2**17  # models over which the prior probability is summed


@within_memory
def hypothesis(
    result: Inference | Estimates, statement: str, *, draws: int | None = None, seed: int = SEED
) -> "Hypothesis":
    """Find the probability that some inequalities all hold, and their Bayes factor.

    Parameters
    ----------
    result : Fit, Average, logistic Classifier or Estimates
        With the result of `effects` or `means`, the statement is about its ``names``.
    statement : str
        Inequalities among sums, chained or joined by ``&``, such as ``"a > 2 * b > 0"``. A name
        is a coefficient's if it can be. Otherwise ``x`` is a slope, ``f[b - a]`` a level's effect
        and ``f[a]`` a marginal mean; ``effect(x)`` and ``mean(f[a])`` insist on those.
    draws, seed : int, optional
        For what has no closed form. By default there are 200,000 draws, and fewer for effects
        that go through a link.

    Returns
    -------
    Hypothesis
    """
    sampling, given, known, of_means = Sampling(draws, seed), None, list[Caution](), False
    if isinstance(result, Estimates) and inner(result).question.kind != "r_squared":
        analysis, given = inner(result).analysis, inner(result).question.targets
        known += inner(result).question.cautions
        of_means = bool(inner(result).question.focus)
    else:
        analysis = analysed(result, "hypothesis")
    encoder, vocabulary = analysis.design.encoder, Vocabulary(Variables(analysis.design), given)
    names, sums, strict = inequalities(statement, vocabulary)
    parts, weights, constants = vocabulary.read(sums)
    margins = parts.combined(names, weights, constants)
    for name in np.array(names)[~weights.any(axis=1)]:
        raise BayesregError(f"{name} does not depend on the model's coefficients.")
    of_means |= "marginal mean" in vocabulary.meanings.values()
    shifted = of_means and not margins.curved and WithControls(analysis.design).displaced
    if shifted and margins.matrix[:, 0].any():
        raise BayesregError(
            "With a control that is more than a numeric column, a hypothesis can only compare "
            "means with each other. Move that control into the formula."
        )
    if all(map(parts.keeps_sign, weights, constants)):
        tested = Targets(margins.names, margins.matrix)
    else:
        tested = margins
    if np.isnan(tested.linear(encoder)[1]).any():
        causes = margins.unknown(encoder) or known + vocabulary.cautions
        raise BayesregError(f"Cannot test {statement}. {' '.join(causes)}")
    cautions = tuple(dict.fromkeys(vocabulary.cautions))
    caption = (
        "A margin is the side that is said to be larger less the other, so it holds above zero."
    )
    settings = pd.DataFrame({"inequality": names})
    question = Question(
        "margins", "The margin of each inequality", caption, margins, settings, cautions
    )
    test = Test(
        statement.strip(), Answer(analysis, question, sampling), tested, strict, vocabulary.meanings
    )
    for caution in [*cautions, *test.doubts]:
        warn(caution)
    return Hypothesis(test)


class Chance(NamedTuple):
    """A probability. If it was sampled, ``hits`` counts the draws that met the hypothesis."""

    value: float
    accuracy: Accuracy
    hits: int | None = None

    @property
    def too_rare(self) -> bool:
        """Whether the draws are too few to say how small it is."""
        return self.hits is not None and self.hits < _FEWEST_HITS


@dataclass(frozen=True, eq=False)
class Test:
    """Some quantities that are all said to be above zero. ``tested`` has the margins' signs."""

    statement: str
    margins: Answer
    tested: Targets
    strict: Bools
    meanings: dict[str, str]

    @cached_property
    def _linear(self) -> tuple[Floats, Floats]:
        return self.tested.linear(self.margins.analysis.design.encoder)

    @property
    def _single(self) -> bool:
        return len(self.strict) == 1 and self.tested.curved is None

    @property
    def _levels(self) -> int:
        analysis = self.margins.analysis
        bends = curves.names(analysis.design.encoder)
        return len(bends) + sum(map(len, analysis.model.effects.values()))

    def _sampled(
        self, draw: Callable[[int, np.random.Generator], Draws], source: Accuracy, levels: int = 0
    ) -> Chance:
        """Count the draws that meet the hypothesis. Each may have effects for some ``levels``."""
        sampling, encoder = self.margins.sampling, self.margins.analysis.design.encoder
        width, hits = len(encoder.names) + len(self.strict) + levels, 0
        count = sampling.count(self.tested.cost + width + 100 * levels, _USUAL_DRAWS)
        for size, rng in sampling.blocks(count, width):
            values = self.tested.at(draw(size, rng), encoder)
            hits += int(np.where(self.strict, values > 0, values >= 0).all(axis=1).sum())
        # With no hits, or no misses, the error is still not zero.
        share = (hits + 1) / (count + 2)
        error = float(np.sqrt(share * (1 - share) / count))
        return Chance(hits / count, drawn_from(source, count, "in probability", error), hits)

    @cached_property
    def posterior(self) -> Chance:
        """The probability after the data."""
        joint, design = self.margins.analysis.posterior, self.margins.analysis.design
        if not self._single and self.tested.needs_effects(design.encoder):
            return self._sampled(joint.draw, joint.accuracy, self._levels)
        if not self._single:
            return self._sampled(joint.draw_components, joint.accuracy)
        # The lower tail keeps the digits of a small probability.
        mirrored = Targets(("",), -self.tested.matrix).distribution(design, joint, pd.RangeIndex(1))
        return Chance(
            float(mirrored.cdf(-np.finfo(float).tiny * self.strict[0])[0]), joint.accuracy
        )

    @cached_property
    def prior(self) -> Chance | str:
        """The probability before the data, or why there is none."""
        analysis, (weights, constants) = self.margins.analysis, self._linear
        try:
            held = analysis.draw_prior(1, np.random.default_rng(0)).held
        except BayesregError as error:
            return str(error)
        if reason := self._improper(held):
            return reason
        plain = not self.tested.bends(analysis.design.encoder).any()
        if self._single and plain and analysis.n_models <= _MOST_LISTED:
            columns, log_prior = analysis.every_model()
            columns = columns[:, : weights.shape[1]]
            each = analysis.model.coefficients.above(columns, weights[0], constants[0])
            if each is not None:
                absent = ~(columns & (weights[0] != 0)).any(axis=1)
                each = np.where(
                    absent, constants[0] > 0 if self.strict[0] else constants[0] >= 0, each
                )
                return Chance(float(np.average(each, weights=np.exp(log_prior))), CLOSED_FORM)
        return self._sampled(
            lambda *how: analysis.draw_prior(*how).values, CLOSED_FORM, self._levels
        )

    def _improper(self, held: dict[str, str]) -> str | None:
        """Return why the hypothesis depends on a part of the prior that is no distribution."""
        (weights, constants), name = self._linear, self.margins.analysis.prior.name
        remedy = "Compare quantities with each other or with zero, or use a proper prior."
        if "g" in held:
            return f"The prior {name} is chosen from the data. Use another, such as zellner-siow."
        if "Intercept" in held and (self.tested.curved or weights[:, 0].any()):
            through = ""
            if self.tested.curved:
                through = ", which sets the size of every effect through a link"
            return (
                f"The hypothesis depends on the intercept{through}, and under {name} the "
                f"intercept's prior is flat. {remedy}"
            )
        if "controls" in held and self.tested.whole:
            return (
                "The hypothesis depends on the controls, whose prior is flat. Compare quantities "
                "with each other or with zero, or move the controls into the formula."
            )
        if "sigma" in held and constants.any():
            return (
                f"Under {name} the slopes' prior is in units of σ, whose own prior is improper, so "
                f"a number in the data's units has no place in it. {remedy}"
            )
        return None

    @property
    def bayes_factor(self) -> float | None:
        """The ratio of the two probabilities, if it is known."""
        prior = self.prior
        if isinstance(prior, str) or prior.too_rare or self.posterior.too_rare or not prior.value:
            return None
        return self.posterior.value / prior.value

    @property
    def accuracy(self) -> dict[str, Accuracy]:
        """How each number that exists was obtained."""
        prior, posterior, ratio = self.prior, self.posterior, self.bayes_factor
        if isinstance(prior, str):
            return {"probability": posterior.accuracy}
        found = {"probability": posterior.accuracy, "prior_probability": prior.accuracy}
        if ratio is None:
            return found
        if posterior.hits is None and prior.hits is None:
            return found | {"bayes_factor": posterior.accuracy}
        own = 0.0 if posterior.hits is None else posterior.accuracy.error or 0.0
        error = float(np.hypot(own, ratio * (prior.accuracy.error or 0.0)) / prior.value)
        return found | {"bayes_factor": Accuracy("sampled", "the ratio of the two", error)}

    @property
    def doubts(self) -> list[Caution]:
        """Say why the ratio is missing, if the draws are to blame."""
        prior = self.prior
        chances = {"posterior": self.posterior, "prior": prior}
        rare = [name for name, c in chances.items() if not isinstance(c, str) and c.too_rare]
        if isinstance(prior, str) or not rare:
            return []
        bound = ""
        if rare == ["posterior"]:
            most = 4 * max(self.posterior.accuracy.error or 0, self.posterior.value) / prior.value
            bound = f" It is below about {most:.1g}."
        return [
            Caution(
                f"Fewer than {_FEWEST_HITS} draws from the {listing(rare)} meet the hypothesis, so "
                f"the Bayes factor is not given.{bound} Check that the inequalities can all hold, "
                "or ask for more draws.",
                "few-hits",
            )
        ]


class Hypothesis(Result, Facade[Test]):
    """The evidence for some inequalities, as `hypothesis` returns it."""

    @property
    def probability(self) -> float:
        """The posterior probability that the inequalities all hold."""
        return self._inner.posterior.value

    @property
    def prior_probability(self) -> float | None:
        """The same before the data; None if the prior gives it none, and `findings` says why."""
        prior = self._inner.prior
        return None if isinstance(prior, str) else prior.value

    @property
    def bayes_factor(self) -> float | None:
        """`probability` over `prior_probability`: the restricted model against the whole one."""
        return self._inner.bayes_factor

    @property
    def accuracy(self) -> dict[str, Accuracy]:
        """How ``probability``, ``prior_probability`` and ``bayes_factor`` were obtained."""
        return self._inner.accuracy

    @property
    def title(self) -> str:
        """One line that says what this is."""
        return (
            f"The hypothesis {self._inner.statement}, in {described(self._inner.margins.analysis)}"
        )

    def findings(self) -> list[str]:
        """Return the main conclusions in plain sentences, the most important first."""
        test, prior, ratio = self._inner, self._inner.prior, self.bayes_factor
        # Draws never show that something is certain or impossible.
        edge = 0.0 if test.posterior.hits is None else 1e-9
        after = percent(float(np.clip(self.probability, edge, 1 - edge)))
        found = [f"Given the data, the probability that {test.statement} is {after}."]
        if isinstance(prior, str):
            found.append(f"There is no prior probability, and so no Bayes factor. {prior}")
        elif ratio is not None:
            found.append(
                f"Before the data it was {percent(prior.value)}, so the Bayes factor against the "
                f"unrestricted model is {ratio:.3g}. It could be at most {1 / prior.value:.3g}."
            )
        if (kinds := dict.fromkeys(test.meanings.values())).keys() - {"coefficient"}:
            each = (
                (kind, [n for n in test.meanings if test.meanings[n] == kind]) for kind in kinds
            )
            said = (f"the {kind}{'s' if len(own) > 1 else ''} {listing(own)}" for kind, own in each)
            found.append(f"It is about {', and '.join(said)}.")
        if test.margins.analysis.n_models > 1:
            found.append("A model that leaves a term out counts it as exactly zero.")
        return found

    def cautions(self) -> list[Caution]:
        """Return the reasons for care with this result and with the model behind it."""
        return [*self._inner.doubts, *Estimates(self._inner.margins).cautions()]

    def tables(self) -> dict[str, Table]:
        """Return the tables ``hypothesis`` and ``margins``."""
        index = pd.Index([self._inner.statement], name="hypothesis")
        frame = pd.DataFrame(self._numbers(), index, dtype=float)
        caption = (
            "The Bayes factor is the posterior over the prior probability. It compares the model "
            "that is restricted to the hypothesis with the unrestricted one."
        )
        table = Table("Probability of the hypothesis", frame, self.accuracy, caption)
        formats = probabilities("probability", "prior_probability") | bayes_factors("bayes_factor")
        heads = {
            "probability": "Posterior probability",
            "prior_probability": "Prior probability",
            "bayes_factor": "Bayes factor",
        }
        table = formatted(table, formats, heads, ["Hypothesis"])
        return {"hypothesis": table} | Estimates(self._inner.margins).tables()

    def _numbers(self) -> dict[str, float | None]:
        return {n: getattr(self, n) for n in ("probability", "prior_probability", "bayes_factor")}

    def to_dict(self) -> dict[str, Any]:
        """Return what ``--json`` prints: plain values, with None for one that does not exist."""
        prior = self._inner.prior
        return plain(
            {"hypothesis": self._inner.statement, **self._numbers()}
            | {"why_no_prior_probability": prior if isinstance(prior, str) else None}
            | Estimates(self._inner.margins).to_dict()
            | {"accuracy": self.accuracy, "cautions": self.cautions()}
        )
