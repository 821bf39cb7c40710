"""How much an average's conclusions owe to its priors."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayesreg._averaging.averaged import Averaged
from bayesreg._averaging.robustness.akaike import AICC
from bayesreg._averaging.robustness.variations import Variations, vary_average, vary_model
from bayesreg._core.errors import BayesregError, warn, within_memory
from bayesreg._core.facade import Facade
from bayesreg._display.cautions import Caution, coded
from bayesreg._display.formats import probabilities
from bayesreg._display.records import plain
from bayesreg._display.results import Result
from bayesreg._display.tables import Table, formatted
from bayesreg._display.wording import listing, percent, relabelled
from bayesreg._fitting.inference import Inference
from bayesreg._questions.across_priors import Followed
from bayesreg._questions.answers import analysed
from bayesreg.priors import ModelPrior, Prior


@within_memory
def sensitivity(
    average: Inference,
    *,
    priors: Sequence[Prior | str] | None = None,
    model_priors: Sequence[ModelPrior | str] | None = None,
    search: str | None = None,
    of: Followed = None,
) -> "Sensitivity":
    """Repeat a fit or an average under other priors, and an average under BIC and AICc weights.

    One thing changes at a time: each other prior keeps the average's model prior, and each other
    model prior keeps its prior. The AICc column holds the usual Akaike weights, which use no
    prior over models. It is there for comparison, and never counts towards ``flips``.

    Parameters
    ----------
    average : Average, Fit or logistic Classifier
    priors : list of priors.Prior or str, optional
        By default, the whole g family, with a fixed g at both n and the benchmark max(n, p²). For
        a classifier, its prior with an sd of 1, 2.5 and 10.
    model_priors : list of priors.ModelPrior or str, optional
        By default, ``beta-binomial`` and ``uniform``.
    search : {"auto", "enumerate", "mcmc"}, optional
        By default, as the average was asked for.
    of : str, list of str or Estimates, optional
        What to follow across the priors: coefficients, effects or means, named as in `hypothesis`,
        or the result of `effects` or `means`. By default, the slopes that are in every model.

    Returns
    -------
    Sensitivity
    """
    own = analysed(average, "sensitivity")
    if isinstance(own, Averaged):
        found = vary_average(own, priors, model_priors, search, of)
    elif model_priors is None and search is None:
        found = vary_model(own, priors, of)
    else:
        raise BayesregError("model_priors and search apply to an average, not to one model.")
    for doubt in found.doubts:
        warn(doubt)
    return Sensitivity(found)


class Sensitivity(Result, Facade[Variations]):
    """Inclusion probabilities and estimates under several priors, as `sensitivity` returns them."""

    @property
    def estimates(self) -> pd.DataFrame:
        """By quantity followed and by prior: ``mean``, ``sd``, ``lower`` and ``upper``."""
        if self._inner.followed is None:
            raise BayesregError('No term is in every model. Name what to follow, as in of="x".')
        return self._inner.followed.frame.copy()

    @property
    def inclusion(self) -> pd.DataFrame:
        """A row for each term and a column for each choice, the average's own first."""
        return self._inner.inclusion

    @property
    def formula(self) -> str:
        """The average's formula."""
        return "; ".join(self._inner.design.encoder.formulas)

    @property
    def flips(self) -> list[str]:
        """The terms that are above 1/2 under some choices and not others, leaving AICc aside.

        A sampled probability counts only if it is three standard errors or more from 1/2.
        """
        sides = self._inner.sides
        return list(sides.index[(sides > 0).any(axis=1) & (sides < 0).any(axis=1)])

    @property
    def title(self) -> str:
        """One line that says what this is."""
        subject = self.formula if self._inner.of_one_model else f"the average of {self.formula}"
        return f"Sensitivity of {subject}"

    def findings(self) -> list[str]:
        """Return the main conclusions in plain sentences, the most important first."""
        flips, sides = self.flips, self._inner.sides
        inside = (sides > 0).all(axis=1)
        close = [term for term in sides.index[(sides == 0).any(axis=1)] if term not in flips]
        choices = f"all {sides.shape[1]} choices of prior or criterion"
        if AICC in self.inclusion:
            choices += " other than AICc"
        found = []
        if flips:
            found.append(
                f"Whether a term is in depends on the prior or criterion for {listing(flips)}."
            )
        if close:
            found.append(
                f"Under some choice, the draws cannot tell the side of 50% for {listing(close)}."
            )
        if not found:
            found.append(f"Each term stays on the same side of 50% under {choices}.")
        if inside.any():
            found.append(
                f"More likely in than out under {choices}: {listing(inside.index[inside])}."
            )
        if followed := self._inner.followed:
            found = followed.findings() + ([] if self._inner.of_one_model else found)
        if self._inner.skipped:
            found.append(
                f"Left out, as they do not apply to these models: {listing(self._inner.skipped)}."
            )
        return found

    def cautions(self) -> list[Caution]:
        """Return the reasons for care with this result, each with what to do about it."""
        labels = self._inner.design.encoder.schema.reading.column_labels
        ranges = [
            f"{relabelled(labels, str(term))} ({percent(row.min())} to {percent(row.max())})"
            for term, row in self._inner.probabilities.loc[self.flips].iterrows()
        ]
        followed = self._inner.followed
        doubts = [*self._inner.doubts, *(followed.cautions() if followed else ())]
        if not ranges:
            return doubts
        return doubts + coded(
            prior_matters="Conclusions that depend on the prior or criterion: "
            f"{listing(ranges)}. The data do not settle these terms; report the range rather than "
            "one probability."
        )

    def tables(self) -> dict[str, Table]:
        """Return the tables ``inclusion``, for an average, and ``estimates``, if there are any."""
        estimates = {"estimates": followed.table()} if (followed := self._inner.followed) else {}
        if self._inner.of_one_model:
            return estimates
        flips = np.where(self.inclusion.index.isin(self.flips), "yes", "no")
        caption = (
            "The first column is the average as run. Each other column changes one thing: the "
            "prior within models, the prior over models, or the evidence for BIC. A term "
            "flips if its probability lies on both sides of one half, beyond any Monte Carlo "
            "error."
        )
        if AICC in self.inclusion:
            caption += (
                " AICc gives summed Akaike weights, which use no prior over models. They are not "
                "posterior probabilities, and make no flip."
            )
        frame = self.inclusion.assign(flips=flips)
        title = "Inclusion under other priors and criteria"
        return {
            "inclusion": formatted(
                Table(title, frame, self._inner.accuracy, caption),
                probabilities(*self.inclusion),
                {"flips": "Flips"},
                ["Term"],
            )
        } | estimates

    def to_dict(self) -> dict[str, Any]:
        """Return what ``--json`` prints: plain values, with None for one that does not exist."""
        inclusion = self.inclusion.to_dict("index")
        record = {"inclusion": inclusion, "flips": self.flips, "accuracy": self._inner.accuracy}
        record["estimates"] = self._inner.followed.to_dict() if self._inner.followed else {}
        return plain(record | {"cautions": self.cautions()})
