"""Analytic claims about any PyMC model, against PyMC."""

from collections.abc import Callable, Mapping
from typing import Any

from numpy.typing import ArrayLike

from bayesreg._core.errors import BayesregError, within_memory
from bayesreg._core.options import SEED, check_count, check_seed
from bayesreg._validation.claims.case import Case
from bayesreg._validation.claims.draws import FEWEST_DRAWS
from bayesreg._validation.claims.reading import read_tolerance
from bayesreg._validation.claims.result import Validation
from bayesreg._validation.claims.second_look import confirmed
from bayesreg._validation.pymc.sampler import sampler_for
from bayesreg._validation.pymc.settings import quiet

MOST_DRAWS = 1_000_000
MOST_CHAINS = 64


@within_memory
@quiet()
def validate(
    model: Any,
    *,
    posterior: Mapping[Any, Any] | None = None,
    mean: Mapping[Any, ArrayLike] | None = None,
    sd: Mapping[Any, ArrayLike] | None = None,
    cov: Mapping[Any, ArrayLike] | None = None,
    quantiles: Mapping[Any, Mapping[float, ArrayLike]] | None = None,
    log_density: Callable[..., Any] | None = None,
    normalised: bool | None = None,
    conditionals: Mapping[Any, Callable[..., Any]] | None = None,
    predictive: Mapping[Any, Any] | None = None,
    new_data: Mapping[str, ArrayLike] | None = None,
    log_evidence: float | Callable[..., float] | None = None,
    tolerance: float | Mapping[str, float] | None = None,
    trace: Any = None,
    draws: int = 5000,
    chains: int = 4,
    seed: int = SEED,
    title: str | None = None,
) -> Validation:
    """Test analytic claims about a PyMC model against PyMC itself.

    Right claims get "disagree" at most 1% of the time, however many there are, and a narrow failure
    is tried again with fresh draws unless ``trace`` is given. A claim's key is the name of a free
    or deterministic variable, a part of one such as ``"x[-1]"``, or a function that takes
    variables by name. A tuple of keys stands for their elements laid end to end.

    Parameters
    ----------
    model : pymc.Model
    posterior : dict, optional
        Distributions: frozen SciPy ones, PyMC's ``.dist()``, `Gaussian` or `Distribution`. A list
        of them claims independent factors. A joint density of all the free variables is also put
        through the density identity, as are marginals that the model provably makes independent.
        An array of shape (chain, draw, ...) or (draw, ...) claims the draws of your own sampler.
    mean, sd, cov : dict, optional
        Posterior moments.
    quantiles : dict, optional
        For each variable, a dict from levels to values.
    log_density : callable, optional
        The log posterior density at one point. It takes the free variables by name, each on its
        own scale, with no Jacobian for PyMC's transforms.
    normalised : bool, optional
        Whether ``log_density`` integrates to one, in which case it fixes the evidence exactly. By
        default it is taken to if bridge sampling finds that it does.
    conditionals : dict, optional
        Full conditionals: for a key, a function that takes other free variables by name and
        returns a distribution. One that takes the key's variable too may return a log density.
    predictive : dict, optional
        The posterior predictive distribution of an observed variable: of each row, or one for all.
    new_data : dict, optional
        Values of ``pm.Data`` variables at which ``predictive`` is claimed.
    log_evidence : float or callable, optional
        The log marginal likelihood. A number typed to a few decimals is allowed half a unit in
        its last place, and at most 0.005. A function takes hyperparameters by name, and claims
        the log density of the data given them, with the other free variables integrated out.
    tolerance : float or dict, optional
        For claims that are approximations: the gap allowed, in posterior sds for "mean" and
        "quantile", relative for "sd", and absolute for "probability", "correlation",
        "log evidence" and "density". A statistic that a dict leaves out must be exact.
    trace : xarray.DataTree or dict, optional
        Draws to use instead of sampling: what ``pm.sample`` returns, or arrays of shape
        (chain, draw, ...) by name.
    draws, chains : int
        ``draws=0`` applies the density identity alone.
    seed : int
    title : str, optional
        The heading of the result.

    Returns
    -------
    Validation
    """
    sampler, seed = sampler_for(model), check_seed(seed)
    allowed = read_tolerance(tolerance)
    _check_options(draws, chains, trace, normalised, log_density, new_data, predictive)
    arguments = {
        "posterior": posterior, "mean": mean, "sd": sd, "cov": cov, "quantiles": quantiles,
        "conditionals": conditionals, "predictive": predictive, "log_density": log_density,
        "log_evidence": log_evidence,
    }  # fmt: skip

    def look(draws: int, seed: int) -> Validation:
        case = Case(sampler, arguments, normalised, new_data or {}, allowed)
        return case.judge(title or "A test of claims against PyMC", trace, draws, chains, seed)

    # Draws that were given cannot be renewed.
    return confirmed(look, draws, seed) if trace is None and draws else look(draws, seed)


def assert_valid(model: Any, **claims: Any) -> Validation:
    """Validate claims in a test, and fail it unless the verdict is "agree" or "approximate".

    Parameters
    ----------
    model : pymc.Model
    **claims
        The arguments of `validate`.

    Returns
    -------
    Validation

    Raises
    ------
    AssertionError
        With the findings as its message.
    """
    __tracebackhide__ = True  # pytest then points at the user's line
    result = validate(model, **claims)
    if result.verdict in ("disagree", "inconclusive"):
        raise AssertionError("\n".join(result.findings()))
    return result


def _check_options(
    draws: Any, chains: Any, trace: Any, normalised: Any, density: Any, data: Any, predictive: Any
) -> None:
    if isinstance(draws, Mapping):
        raise BayesregError("draws is a number. Pass the draws that you already have as trace=.")
    if check_count("draws", draws, 0, MOST_DRAWS) and trace is None:
        check_count("draws", draws, FEWEST_DRAWS)
    check_count("chains", chains, 1, MOST_CHAINS)
    if normalised not in (None, True, False) or (normalised is not None and density is None):
        raise BayesregError("normalised is True or False, and describes log_density=.")
    if data is not None and not (isinstance(data, Mapping) and predictive):
        raise BayesregError("new_data is a dict of pm.Data values, and goes with predictive=.")
