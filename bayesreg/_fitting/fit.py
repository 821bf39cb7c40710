"""One model under one prior."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from bayesreg._core.accuracy import Accuracy
from bayesreg._core.arrays import Bools, Floats
from bayesreg._core.errors import BayesregError, warn, within_memory
from bayesreg._core.options import LEVEL, check_level
from bayesreg._core.stack import Stack
from bayesreg._core.subsets import max_log_likelihood, residuals_and_ranks
from bayesreg._data.design import Design, Encoder, build_design
from bayesreg._data.source import Data
from bayesreg._display.records import plain
from bayesreg._display.tables import Table
from bayesreg._display.wording import listing
from bayesreg._fitting import cautions
from bayesreg._fitting.aliasing import bind_prior, check_rank, naming_aliases
from bayesreg._fitting.mode import posterior_mode
from bayesreg._fitting.posterior import Posterior
from bayesreg._fitting.regression import Regression, Weighting
from bayesreg.priors import Prior
from bayesreg.priors._parse import as_prior


@within_memory
def fit(
    formula: str,
    data: Data,
    *,
    prior: Prior | str = "zellner-siow",
    weights: str | None = None,
    frequencies: str | None = None,
    offset: str | None = None,
    functions: Mapping[str, Callable[..., Any]] | None = None,
    level: float = LEVEL,
) -> "Fit":
    """Compute the exact posterior of a linear model.

    Parameters
    ----------
    formula : str
        Such as ``"y ~ x1 + log(x2) + group"``; ``"y ~ ."`` uses every other column.
    data : DataFrame, path or Source
        Rows with a missing value in a used column are dropped and counted.
    prior : priors.Prior or str
        An object from `bayesreg.priors` or its short form.
    weights : str, optional
        A column of precision weights: a row's noise variance is σ² over its weight.
    frequencies : str, optional
        A column of whole numbers: how many times each row was observed.
    offset : str, optional
        A column that is added to the mean with a coefficient of 1. Each of these three may also be
        an expression, such as ``"1 / se**2"``.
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
        formula, data, weights=weights, frequencies=frequencies, offset=offset, functions=functions
    )
    return Fit._of(design, prior, level)._warned()


@dataclass(frozen=True, eq=False, repr=False)
class Fit(Regression):
    """The exact posterior of one model, as `fit` returns it."""

    _stack: Stack

    @classmethod
    def _of(cls, design: Design, prior: Prior, level: float = LEVEL) -> Self:
        encoder = design.encoder
        prior = bind_prior(prior, encoder, encoder.has_intercept)
        if prior._needs_full_rank:
            check_rank(design)
        with naming_aliases(design):
            columns = np.arange(len(encoder.names))[None]
            stack = prior._condition(design.factor, columns, encoder.has_intercept)
        return cls(design, prior, level, stack)

    def _warned(self) -> Self:
        for caution in self._conflicts:
            warn(caution)
        return self

    @cached_property
    def posterior(self) -> Posterior:
        """The joint posterior of the coefficients."""
        names = self._design.encoder.names
        return Posterior(names, self.prior._accuracy, (self._stack,), (np.ones(1),), self.level)

    @property
    def log_evidence(self) -> float | None:
        """The log marginal likelihood; None under ``flat``, and a maximum under empirical Bayes."""
        return float(self._stack.log_evidence[0]) if self.prior._evidence_family else None

    @property
    def map(self) -> pd.Series:
        """The mode of the coefficients' marginal posterior.

        Under ``hyper-g`` and ``hyper-g-n`` the density is unbounded at zero, so this is the local
        mode nearest to least squares.
        """
        return pd.Series(posterior_mode(self._stack), self.posterior._index, name="map")

    @property
    def shrinkage(self) -> float | None:
        """The posterior mean of g / (1 + g); None without a g-prior or without slopes."""
        if self.prior._evidence_family != "g" or not self._stack.columns.size:
            return None
        return float(self._stack.expect(self._stack.u)[0])

    @property
    def n_models(self) -> int:
        """One."""
        return 1

    @property
    def inclusion(self) -> pd.DataFrame:
        """As for an average: every term is certainly in."""
        terms = pd.Index(self._design.encoder.terms, name="term")
        certain = pd.DataFrame(1.0, terms, ["prior", "posterior", "bic_weight"])
        return certain.assign(log_bayes_factor=np.nan)

    @property
    def top_models(self) -> pd.DataFrame:
        """As for an average: the one model."""
        factor, encoder = self._design.factor, self._design.encoder
        columns = np.arange(len(encoder.names))[None]
        bic = np.full(1, np.nan)
        if columns.size < factor.n:
            rss, rank = residuals_and_ranks(factor, columns, encoder.has_intercept)
            bic = (rank + 1) * np.log(factor.n) - 2 * max_log_likelihood(factor, rss)
        certain = dict.fromkeys(["probability", "bic_weight", "prior", "bayes_factor"], 1.0)
        return pd.DataFrame(
            {
                "terms": [encoder.terms],
                **certain,
                "log_evidence": self._stack.log_evidence,
                "bic": bic,
            }
        )

    @property
    def best_model(self) -> "Fit":
        """The fit itself."""
        return self

    @property
    def median_model(self) -> "Fit":
        """The fit itself."""
        return self

    @property
    def sizes(self) -> pd.DataFrame:
        """As for an average: the one size is certain."""
        size = pd.Index([len(self._design.encoder.terms)], name="size")
        return pd.DataFrame(1.0, size, ["prior", "posterior", "bic_weight"])

    @property
    def n_saturated(self) -> int:
        """None are excluded."""
        return 0

    @property
    def search(self) -> str:
        """As for an average whose every model was visited."""
        return "enumerate"

    @property
    def accuracy(self) -> dict[str, Accuracy]:
        """How each kind of number was obtained, under the same keys as for an average."""
        kinds = ["probabilities", "log_evidence", "moments", "intervals", "sets"]
        return dict.fromkeys(kinds, self.prior._accuracy)

    @property
    def total_variation(self) -> float:
        """Zero: BIC also gives the one model all the weight."""
        return 0.0

    @property
    def disagreements(self) -> list[str]:
        """There are none."""
        return []

    def model(self, terms: str | Sequence[str]) -> "Fit":
        """Return the model that `fit` gives for some of the terms, on the same rows and prior.

        Parameters
        ----------
        terms : str or list of str
        """
        return self._alone(self._mask(terms), self)

    def probability_of_any(
        self, terms: str | Sequence[str], *, weighting: Weighting = "exact"
    ) -> float:
        """Return 1 if any term is given: all of a fit's terms are in.

        Parameters
        ----------
        terms, weighting
            As for an average.
        """
        self._weighted(weighting)
        return float(self._mask(terms).any())

    @classmethod
    def _within(cls, encoder: Encoder, whole: Regression) -> Self:
        """Fit other columns to a result's rows, under its prior."""
        prior, columns = whole.prior, whole._design.positions(encoder)
        if columns is not None:
            prior = prior._marginal(columns)
        elif prior._marginal(np.arange(1)) != prior:
            raise BayesregError(
                f"{encoder.formula} has coefficients for which the prior gives no values. "
                "Fit it with a prior of its own."
            )
        return cls._of(whole._design.recoded(encoder), prior, whole.level)

    @classmethod
    def _alone(cls, terms: Bools, whole: Regression) -> Self:
        """Fit some of a result's terms, with new columns if they lean on terms left out."""
        encoder = whole._design.encoder.subset(terms)
        if encoder.names and not encoder.layout.centred:
            alone = encoder.alone()
            encoder = encoder if set(alone.names) == set(encoder.names) else alone
        return cls._within(encoder, whole)

    def _refit(self, design: Design) -> Self:
        return self._of(design, self.prior, self.level)

    def _log_density(self, points: Floats, sigma2: Floats | None, g: Floats | None) -> Floats:
        """Return log p(w, σ², g | y) at s points. Pass None for σ² or g where it is not random."""
        stack, count = self._stack, len(points)
        if sigma2 is None:
            sigma2 = np.full(count, stack.floor[0])
        if g is not None:
            log_g = self.prior._log_posterior_of_g(stack, self.n, g)
            return log_g + self.posterior._log_density_given_g(points, sigma2, g)
        with np.errstate(divide="ignore"):
            fixed = np.full(count, stack.u[0, 0] / stack.v[0, 0])
            return self.posterior._log_density_given_g(points, sigma2, fixed)

    @cached_property
    def _conflicts(self) -> list[str]:
        return cautions.prior_and_rounding(self._design, self.prior, self._stack)

    @cached_property
    def _patterns(self) -> list[str]:
        return cautions.residual_patterns(self._design)

    @property
    def title(self) -> str:
        """One line that says what this is."""
        return f"Exact posterior of {self.formula}"

    def findings(self) -> list[str]:
        """Return the main conclusions in plain sentences, the most important first."""
        encoder, level = self._design.encoder, f"{100 * self.level:g}%"
        slopes = self._summary[encoder.owner >= 0]
        above, below = slopes.index[slopes["lower"] > 0], slopes.index[slopes["upper"] < 0]
        sides = [
            f"{side} zero for {listing(names)}"
            for side, names in [("above", above), ("below", below)]
            if len(names)
        ]
        found = []
        if sides:
            rest = len(slopes) - len(above) - len(below)
            unsure = f" For {rest:,} more it includes zero." if rest else ""
            found.append(f"The {level} interval lies {', and '.join(sides)}.{unsure}")
        elif len(slopes):
            found.append(f"Every slope's {level} interval includes zero.")
        if np.isfinite(self._stack.df):
            lower, median, upper = self.sigma.quantile(
                [0.5 - self.level / 2, 0.5, 0.5 + self.level / 2]
            )[:, 0]
            digits = max(3, int(np.log10(median / (upper - lower))) + 3)
            found.append(
                f"Observations of {encoder.response} scatter about the fit with an sd of about "
                f"{median:.{digits}g} ({level} interval {lower:.{digits}g} to {upper:.{digits}g})."
            )
        if self.log_evidence is None:
            evidence = "which has no evidence"
        else:
            kind = ", maximised over g," if self.prior._evidence_is_maximum else ""
            evidence = f"and the log evidence{kind} is {self.log_evidence:.3f}"
        found.append(f"The prior is {self.prior._label}, {evidence}.")
        return found + self._design.summary.sentences()

    def cautions(self) -> list[str]:
        """Return the reasons for care with this result, each with what to do about it."""
        missing = []
        if self._stack.df <= 2:
            moments = "means and sds" if self._stack.df <= 1 else "sds"
            missing.append(
                f"With so few rows the posterior {moments} do not exist. Use the intervals."
            )
        return missing + self._conflicts + self._patterns

    def tables(self) -> dict[str, Table]:
        """Return the tables ``coefficients`` and ``sigma``."""
        caption = "The posterior of each coefficient, on the scale of the data's columns."
        return {
            "coefficients": self._coefficient_table("Coefficients", self.summary(), caption),
            "sigma": self._sigma_table(),
        }

    def to_dict(self) -> dict[str, Any]:
        """Return what ``--json`` prints: plain values, with None for one that does not exist."""
        return super().to_dict() | plain({"shrinkage": self.shrinkage})
