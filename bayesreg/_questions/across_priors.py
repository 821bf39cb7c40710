"""How coefficients, effects or means move from one prior to another."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from bayesreg._core.accuracy import Accuracy
from bayesreg._core.arrays import Bools
from bayesreg._core.errors import BayesregError
from bayesreg._core.facade import inner
from bayesreg._core.options import SEED, as_names
from bayesreg._data.design.coefficients import baseline_labels
from bayesreg._display.cautions import Caution, coded
from bayesreg._display.formats import SUMMARY, number
from bayesreg._display.styles import summary_heads
from bayesreg._display.tables import Table, formatted
from bayesreg._display.wording import listing
from bayesreg._fitting.analysis import Analysis
from bayesreg._questions.answers import Answer, Sampling, spread
from bayesreg._questions.estimates import Estimates
from bayesreg._questions.expressions import Vocabulary
from bayesreg._questions.questions import Question
from bayesreg._questions.targets import Targets
from bayesreg._questions.variables import Variables

Followed = str | Sequence[str] | Estimates | None


@dataclass(frozen=True, eq=False)
class AcrossPriors:
    """One question's answers under several priors. The first is the result's own."""

    own: Answer
    summaries: dict[str, pd.DataFrame] = field(default_factory=dict)
    accuracy: dict[str, Accuracy] = field(default_factory=dict)

    @classmethod
    def of(cls, analysis: Analysis, followed: Followed, forced: Bools) -> Self | None:
        """Read what to follow: by default the coefficients of the ``forced`` terms, if any."""
        if isinstance(followed, Estimates):
            if inner(followed).analysis.design is not analysis.design:
                raise BayesregError("The effects or means in of must come from this same result.")
            return cls(replace(inner(followed), analysis=analysis))
        encoder, cautions = analysis.design.encoder, list[Caution]()
        if followed is None:
            chosen = np.flatnonzero(encoder.kept)[np.r_[forced, False][encoder.owner]]
            names = tuple(encoder.whole.names[j] for j in chosen)
            targets = Targets(names, 1.0 * (chosen[:, None] == np.arange(len(encoder.kept) + 1)))
        elif names := as_names(followed, "of"):
            vocabulary = Vocabulary(Variables(analysis.design))
            parts, weights, constants = vocabulary.read(names)
            targets = parts.combined(names, weights, constants)
            cautions = list(dict.fromkeys([*vocabulary.cautions, *targets.unknown(encoder)]))
        if not names:
            return None
        settings = pd.DataFrame({"quantity": names})
        question = Question("quantities", "", "", targets, settings, tuple(cautions))
        return cls(Answer(analysis, question, Sampling(None, SEED)))

    def add(self, name: str, analysis: Analysis) -> None:
        """Answer under one more prior. The analysis is not kept, since an average is large."""
        answer = replace(self.own, analysis=analysis)
        self.summaries[name] = answer.summary().set_axis(self.names)
        self.accuracy[name] = answer.accuracy["intervals"]

    @property
    def names(self) -> list[str]:
        """The quantities."""
        return list(self.own.question.targets.names)

    @cached_property
    def frame(self) -> pd.DataFrame:
        """A row for each quantity and prior."""
        frame = pd.concat(self.summaries, names=["prior", "quantity"]).swaplevel()
        return frame.reindex(
            pd.MultiIndex.from_product([self.names, self.summaries], names=frame.index.names)
        )

    def _column(self, name: str) -> pd.DataFrame:
        return pd.DataFrame({prior: table[name] for prior, table in self.summaries.items()})

    @property
    def unsettled(self) -> list[str]:
        """The quantities whose interval excludes no effect under some priors and not others."""
        null = self.own.question.null
        sides = 1 * (self._column("lower") > null) - 1 * (self._column("upper") < null)
        return list(sides.index[sides.nunique(axis=1) > 1])

    def findings(self) -> list[str]:
        """Say which quantity moves most."""
        own = next(iter(self.summaries.values()))
        centre = own.columns[0]  # the mean, or the median
        means, sd = self._column(centre), spread(own)
        spans = ((means.max(axis=1) - means.min(axis=1)) / sd[sd > 0]).dropna()
        if spans.empty:
            return []
        name = spans.idxmax()
        decimals = max(2 - int(np.floor(np.log10(sd[name]))), 0)
        low, high = (
            number(end, decimals) for end in (means.loc[name].min(), means.loc[name].max())
        )
        return [
            f"Across {len(self.summaries)} priors the posterior {centre} of {name} runs from {low} "
            f"to {high}, which is {spans[name]:.2g} of its sd."
            + (" No other quantity moves as far." if len(spans) > 1 else "")
        ]

    def cautions(self) -> list[Caution]:
        """Name the conclusions that the prior decides."""
        names, null = listing(self.unsettled), "1" if self.own.question.null else "zero"
        unsettled = (
            f"Whether the interval excludes {null} depends on the prior for {names}. Report the "
            "range of the intervals rather than one of them."
        )
        return [*self.own.question.cautions, *coded(prior_matters=names and unsettled)]

    def table(self) -> Table:
        """Return the estimates under each prior."""
        caption = (
            "Each quantity's first row is the result as run, and each other row changes one prior. "
            f"The {100 * self.own.analysis.level:g}% interval is equal-tailed."
        )
        table = Table("Estimates under other priors", self.frame, self.accuracy, caption)
        analysis = self.own.analysis
        heads, rows = summary_heads(analysis.level), baseline_labels(analysis.design.encoder)
        return formatted(table, SUMMARY, heads, ["Quantity", "Prior"], rows)

    def to_dict(self) -> dict[str, Any]:
        """Return ``{quantity: {prior: {mean, sd, lower, upper}}}``."""
        return {name: self.frame.loc[name].to_dict("index") for name in self.names}
