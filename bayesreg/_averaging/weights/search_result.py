"""What a search of the models finds, whether by refitting, enumeration or sampling."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from scipy.special import expit

from bayesreg._core.arrays import Arrays, Bools, Floats
from bayesreg._core.joint import Moments
from bayesreg._display.cautions import Caution

# The codes of the cautions that have no bearing on the inclusion probabilities.
NO_BIC, NO_EVIDENCE, NO_CHECKPOINT = "no-bic", "no-evidence", "no-checkpoint"
_CLEAR = 3  # standard errors


@dataclass(frozen=True, eq=False)
class ModelSample:
    """Distinct models, with weights that sum to 1, that stand in for the whole posterior.

    The best retention is the leading models at their exact probabilities, plus draws from the
    rest, which share the remaining mass.

    Attributes
    ----------
    models : (m, T) bool array
    weights : (m,) array
    error : float
        For the probability of any set of models: a bound on its error if ``draws`` is 0 (the mass
        left out), and otherwise a bound on its Monte Carlo standard error.
    draws : int
        The number of (effective) draws; 0 if nothing was sampled.
    """

    models: Bools
    weights: Floats
    error: float = 0.0
    draws: int = 0


@dataclass(frozen=True, eq=False)
class ModelSums:
    """Sums over all models under one weighting: the exact one, or BIC's.

    Attributes
    ----------
    log_total : float
        log Σ p(M) p(y | M), or log Σ p(M) exp(-BIC / 2), with all constants and p(M) normalised.
    log_odds : (T,) array
        Log odds of inclusion: finite even where the probability rounds to 1, and +inf or -inf
        only for a term that is in every model or none.
    sizes : (T + 1,) array
        The probability of each number of terms.
    sample : ModelSample
    top : (m, T) bool array
        The most probable models, best first: at least 100 where there are that many.
    errors : dict
        Monte Carlo standard errors of a sampled search, under "log_total" (no dimensions),
        "inclusion" (of the probabilities) and "sizes". Empty if the sums are exact.
    """

    log_total: float
    log_odds: Floats
    sizes: Floats
    sample: ModelSample
    top: Bools
    errors: dict[str, Floats] = field(default_factory=dict)

    def sides(self, other_error: float = 0.0) -> Floats:
        """Return +1 for each term that is more likely in than out, and −1 for the others.

        It is 0 where the Monte Carlo error, with any ``other_error``, leaves the side in doubt.
        """
        error = np.hypot(self.errors.get("inclusion", 0.0), other_error)
        clear = np.abs(expit(self.log_odds) - 0.5) >= _CLEAR * error
        return np.where(clear, np.where(self.log_odds > 0, 1.0, -1.0), 0.0)


@dataclass(frozen=True, eq=False)
class SearchResult:
    """The outcome of a search.

    Attributes
    ----------
    search : {"enumerate", "mcmc"}
    exact, bic : ModelSums
    moments : Moments or None
        Exact over all models. None if they are to be read off ``exact.sample``.
    diagnostics : dict
        Arrays by name from a sampled search, such as "r_hat" and "ess" for each term.
    cautions : tuple of str
    total_variation : float or None
        Between the two weightings, if it was summed over all the models.
    effort : dict
        The class's own record of the models whose evidences it refined.
    """

    search: Literal["enumerate", "mcmc"]
    exact: ModelSums
    bic: ModelSums
    moments: Moments | None = None
    diagnostics: dict[str, Floats] = field(default_factory=dict)
    cautions: tuple[Caution, ...] = ()
    total_variation: float | None = None
    effort: Arrays = field(default_factory=dict)
