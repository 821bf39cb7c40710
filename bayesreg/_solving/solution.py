"""The posterior and the evidence of any continuous PyMC model."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayesreg._core.accuracy import Accuracy
from bayesreg._core.distribution import Distribution
from bayesreg._core.errors import BayesregError, suggestion, warn, within_memory
from bayesreg._core.facade import Facade
from bayesreg._core.options import LEVEL, SEED, check_level, check_seed
from bayesreg._core.progress import progress
from bayesreg._display.cautions import Caution
from bayesreg._display.formats import SUMMARY
from bayesreg._display.records import plain
from bayesreg._display.results import Result
from bayesreg._display.styles import summary_heads
from bayesreg._display.tables import Table, formatted
from bayesreg._display.wording import counted, listing
from bayesreg._solving.posterior import find_posterior
from bayesreg._solving.reading import Reading
from bayesreg._solving.workings import LARGEST_DERIVED, Workings
from bayesreg._validation.claims.tables import diagnostics_table
from bayesreg._validation.pymc.settings import quiet


@within_memory
def solve(
    model: Any,
    *,
    new_data: Mapping[str, ArrayLike] | None = None,
    level: float = LEVEL,
    seed: int = SEED,
) -> "Solution":
    """Find the posterior and the evidence of your own PyMC model, which is not altered.

    The variables that its graph proves to be Gaussian given the rest are integrated in closed
    form, and up to 16 other parameters by quadrature. Any other continuous model is sampled with
    NUTS, and its evidence comes from bridge sampling. An improper posterior is refused.

    Parameters
    ----------
    model : pymc.Model
    new_data : dict, optional
        Values of ``pm.Data`` variables at which to predict the observed variables.
    level : float
        The probability of the intervals.
    seed : int
        For whatever has to be sampled.

    Returns
    -------
    Solution
    """
    level, seed = check_level(level), check_seed(seed)
    with quiet(), progress("Solving the model"):
        reading = Reading(model)
        if new_data is not None:
            reading.with_data(new_data)  # to refuse them before any long work
        workings = Workings(find_posterior(reading, seed), level, seed, new_data)
    for caution in workings.cautions:
        warn(caution)
    return Solution(workings)


@dataclass(frozen=True, eq=False, repr=False)
class Solution(Result, Facade[Workings]):
    """A PyMC model's posterior and evidence, as `solve` returns them.

    It keeps the data that the model had when it was solved.
    """

    @property
    def log_evidence(self) -> float:
        """The log marginal likelihood. A flat prior counts as a density of 1.

        It is NaN if the model was sampled and bridge sampling could not be trusted.
        """
        return self._inner.posterior.log_evidence

    @property
    def accuracy(self) -> Accuracy:
        """How the posterior was obtained, with the error of `log_evidence`."""
        return self._inner.posterior.accuracy

    @property
    def bic(self) -> float:
        """BIC, or NaN if the likelihood has no unique maximum. The findings then say why."""
        return self._inner.bic

    @within_memory
    def summary(self, level: float | None = None) -> pd.DataFrame:
        """Return ``mean``, ``sd``, ``lower`` and ``upper``, with rows named as ArviZ names them.

        The free variables come first, and then the deterministic ones. A moment that does not
        exist is NaN.

        Parameters
        ----------
        level : float, optional
            The probability of the equal-tailed intervals; by default that given to `solve`.
        """
        return self._inner.summary(self._inner.level if level is None else check_level(level))

    @within_memory
    def predict(
        self, new_data: Mapping[str, ArrayLike] | None = None, *, variable: str | None = None
    ) -> Distribution:
        """Return the posterior predictive distribution of each element of a variable.

        Parameters
        ----------
        new_data : dict, optional
            Values of ``pm.Data`` variables. By default they are those given to `solve`, or else
            the model's own.
        variable : str, optional
            An observed or a deterministic variable; by default the only observed one.
        """
        own, reading = self._inner, self._inner.reading
        known = [*reading.responses, *(v.name for v in reading.deterministics)]
        if variable is None and len(reading.responses) == 1:
            variable = known[0]
        if variable not in known:
            raise BayesregError(
                "variable must name an observed or a deterministic variable; got "
                f"{variable!r}. {suggestion(str(variable), known)}"
            )
        return own.predict(str(variable), (own.new_data or {}) if new_data is None else new_data)

    @property
    def title(self) -> str:
        """One line that says what this is."""
        reading = self._inner.reading
        return f"Solution of a PyMC model of {listing(reading.responses or reading.potentials)}"

    @property
    def _methods(self) -> dict[str, str]:
        """How each free variable was integrated."""
        posterior = self._inner.posterior
        other = "NUTS" if posterior.diagnostics else "quadrature"
        gaussian = posterior.conditional.names(posterior.conditional.inner)
        return {k: "closed form" if k in gaussian else other for k in self._inner.reading.inputs}

    def findings(self) -> list[str]:
        """Return the evidence, which variables were integrated how, and the BIC."""
        own, posterior, found = self._inner, self._inner.posterior, []
        if np.isfinite(self.log_evidence):
            digits = 2 if self.accuracy.kind == "sampled" else 3
            found.append(
                f"The log evidence is {self.log_evidence:,.{digits}f}, which is {self.accuracy}."
            )
        conditional = posterior.conditional
        if names := conditional.names(conditional.inner):
            given = ", given the rest" if conditional.outer else ""
            found.append(
                f"Integrated in closed form: {listing(names, 20)} "
                f"({counted(conditional.size, 'parameter')}), which the model's graph proves to be "
                f"Gaussian{given}."
            )
        if names := conditional.names(conditional.outer):
            which = f"{listing(names, 20)} ({counted(len(conditional.start), 'parameter')})"
            found.append(
                f"Sampled with NUTS: {which}, since {posterior.why_sampled}."
                if posterior.diagnostics
                else f"Integrated by quadrature: {which}. A search from several starts found "
                f"{counted(posterior.modes, 'mode')}."
            )
        if loose := own.reading.unnormalised:
            found.append(
                f"The evidence takes the density of {listing(loose)} as written, which need not "
                "integrate to 1. It compares only with models that have the same."
            )
        if drawn := [name for name, each in own.marginals.items() if each.drawn]:
            found.append(f"The summary of {listing(drawn)} is {own.summariser.draws_accuracy}.")
        if own.left_out:
            found.append(
                f"The summary leaves out {listing(own.left_out)}. It has no variable that is "
                f"random given the parameters, nor a deterministic one of over {LARGEST_DERIVED:,} "
                "elements."
            )
        return found + (own.no_bic or [f"BIC is {self.bic:,.2f}."])

    def cautions(self) -> list[Caution]:
        """Return the reasons for care with this result, each with what to do about it."""
        return self._inner.cautions

    def tables(self) -> dict[str, Table]:
        """Return ``summary``, any ``predictions`` and, if it was sampled, ``diagnostics``."""
        own, heads = self._inner, summary_heads(self._inner.level)
        caption = "The intervals are equal-tailed. A moment that does not exist is left out."
        table = Table("Posterior", self.summary().rename_axis("quantity"), self.accuracy, caption)
        tables = {"summary": formatted(table, SUMMARY, heads, ["Quantity"])}
        if predictions := list(own.predictions.values()):
            frame = pd.concat([each.summary() for each in predictions]).rename_axis("quantity")
            way = max((each.accuracy for each in predictions), key=lambda way: way.error or 0)
            table = Table("Predictions", frame, way, "New observations, with their noise.")
            tables["predictions"] = formatted(table, SUMMARY, heads, ["Quantity"])
        if found := own.posterior.diagnostics:
            tables["diagnostics"] = diagnostics_table(found, Accuracy("sampled", "by ArviZ"))
        return tables

    def to_dict(self) -> dict[str, Any]:
        """Return what ``--json`` prints: plain values, with None for one that does not exist."""
        own = self._inner
        return plain(
            {
                "n": own.n,
                "log_evidence": self.log_evidence,
                "accuracy": self.accuracy,
                "bic": self.bic,
                "methods": self._methods,
                "level": own.level,
                "summary": self.summary().to_dict("index"),
                "predictions": {
                    k: d.summary().to_dict("index") for k, d in own.predictions.items()
                },
                "diagnostics": own.posterior.diagnostics and own.posterior.diagnostics.to_dict(),
                "findings": self.findings(),
                "cautions": self.cautions(),
            }
        )
