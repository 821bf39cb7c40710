"""One model under one prior."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from bayesreg._core.errors import BayesregError, within_memory
from bayesreg._core.options import LEVEL, check_level
from bayesreg._data.design.building import build_design
from bayesreg._data.design.coefficients import entangled
from bayesreg._data.readers.source import Data
from bayesreg._display.formats import in_words
from bayesreg._display.records import plain
from bayesreg._display.tables import Table
from bayesreg._display.wording import listing
from bayesreg._fitting import hyperparameters, likelihoods
from bayesreg._fitting.analysis import Analysis
from bayesreg._fitting.estimates import clear_signs, coefficient_table, parameter_tables
from bayesreg._fitting.ratios import family_findings, ratio_tables
from bayesreg._fitting.regression import Regression
from bayesreg._models.model import Model
from bayesreg._models.registry import as_prior, structure_options
from bayesreg.priors import Prior
from bayesreg.priors._groups import GroupPrior


@within_memory
def fit(
    formula: str,
    data: Data,
    *,
    family: str = "gaussian",
    prior: Prior | str = "zellner-siow",
    weights: str | None = None,
    frequencies: str | None = None,
    offset: str | None = None,
    controls: str | Sequence[str] | None = None,
    group_prior: GroupPrior | str | None = None,
    functions: Mapping[str, Callable[..., Any]] | None = None,
    level: float = LEVEL,
) -> "Fit":
    """Compute the exact posterior of a linear model.

    Parameters
    ----------
    formula : str
        Such as ``"y ~ x1 + log(x2) + group"``; ``"y ~ ."`` uses every other column. Add
        ``(1 | g)`` for group effects, and ``ar1(time)`` for serially correlated noise.
    data : DataFrame, path or Source
        Rows with a missing value in a used column are dropped and counted.
    family : {"gaussian", "binomial", "poisson", "negative-binomial", "gamma", "student", "ordinal"}
        All but the Gaussian, and any ``censored(y, left=, right=)`` response, are fitted by
        importance sampling, with the errors that ``accuracy`` states.
    prior : priors.Prior or str
        An object from `bayesreg.priors` or its short form.
    weights : str, optional
        A column of precision weights: a row's noise variance is σ² over its weight.
    frequencies : str, optional
        A column of whole numbers: how many times each row was observed.
    offset : str, optional
        A column that is added to the linear predictor with a coefficient of 1. Each of these three
        may also be an expression, such as ``"1 / se**2"``.
    controls : str or list of str, optional
        Terms to adjust for, with a flat prior. A factor may have any number of levels.
    group_prior : priors.HalfCauchy, priors.HalfNormal or str, optional
        The prior on each group sd over σ; by default ``half-cauchy(scale=1)``.
    functions : dict, optional
        Your own functions, by the names that the formula calls them.
    level : float
        The probability of the equal-tailed intervals.

    Returns
    -------
    Fit
    """
    if not isinstance(formula, str):
        raise BayesregError("fit takes one formula, as text. For several, use average or compare.")
    prior, level = as_prior(prior), check_level(level)
    design = build_design(
        formula,
        data,
        family=family,
        weights=weights,
        frequencies=frequencies,
        offset=offset,
        functions=functions,
        structure=structure_options(prior, controls, group_prior),
    )
    return Fit(Analysis.of(Model.of(design, prior), level).warned())


class Fit(Regression[Analysis, "Fit"]):
    """The exact posterior of one model, as `fit` returns it."""

    def _one(self, model: Analysis) -> "Fit":
        return self if model is self._inner else Fit(model)

    @property
    def shrinkage(self) -> float | None:
        """The posterior mean of g / (1 + g); None without a g-prior or without slopes."""
        return self._inner.model.shrinkage(self._inner.posterior.first)

    @property
    def title(self) -> str:
        """One line that says what this is."""
        exact = self._inner.model.accuracy.kind == "exact"
        return f"{'Exact posterior' if exact else 'Posterior'} of {self.formula}"

    def findings(self) -> list[str]:
        """Return the main conclusions in plain sentences, the most important first."""
        analysis, level = self._inner, f"{100 * self.level:g}%"
        above, below, rest = clear_signs(analysis)
        sides = [
            f"{side} zero for {listing(names)}"
            for side, names in [("above", above), ("below", below)]
            if names
        ]
        found = family_findings(analysis)
        if sides and not found:
            unsure = f" For {rest:,} more it includes zero." if rest else ""
            found.append(f"The {level} interval lies {', and '.join(sides)}.{unsure}")
        elif rest and not sides:
            found.append(f"Every slope's {level} interval includes zero.")
        tangled = entangled(analysis.design.encoder) if found else []
        if tangled and analysis.design.encoder.curves:
            found[0] += (
                " But a smooth's coefficient is only the slope of a line through it. br.effects "
                f"gives the effects that {listing(tangled, 4)} cannot give alone."
            )
        elif tangled:
            found[0] += (
                f" With a power or an interaction, no one coefficient among {listing(tangled, 4)} "
                "gives its variable's effect, or even the sign of that; br.effects does."
            )
        if "sigma" in analysis.posterior.first.parameters():
            response = analysis.design.encoder.outcome.expression
            size = "a scale" if self.family == "student" else "an sd"
            found.append(
                f"Observations of {(response.recorded or response).label} scatter about the fit "
                f"with {size} of {in_words(self.sigma, self.level)[0]}."
            )
        found += likelihoods.findings(analysis) + hyperparameters.findings(analysis)
        if self.log_evidence is None:
            evidence = "which has no evidence"
        else:
            kind = ", maximised over g," if analysis.model.coefficients.evidence_is_maximum else ""
            evidence = f"and the log evidence{kind} is {self.log_evidence:.3f}"
            if error := self.accuracy["log_evidence"].error:
                evidence += f" ± {error:.1g}"
        found.append(f"The prior is {analysis.method}, {evidence}.")
        return found + analysis.design.summary.sentences()

    def tables(self) -> dict[str, Table]:
        """Return the tables ``coefficients`` and ``sigma``, or ``ratios`` and ``dispersion``."""
        caption = "The posterior of each coefficient, on the scale of the data's columns."
        if not (family := self._inner.model.likelihood).has_sigma:
            caption = f"The posterior of each coefficient, on the {family.link_name} scale."
        table = coefficient_table(self._inner, "Coefficients", self.summary(), caption)
        found = ratio_tables(self._inner) | {"coefficients": table}
        return found | parameter_tables(self._inner) | likelihoods.tables(self._inner)

    def to_dict(self) -> dict[str, Any]:
        """Return what ``--json`` prints: plain values, with None for one that does not exist."""
        return super().to_dict() | plain({"shrinkage": self.shrinkage})
