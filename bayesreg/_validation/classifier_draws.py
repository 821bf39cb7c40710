"""A Bayesian classifier's draws, in the form that ArviZ reads."""

from typing import Any

import numpy as np
import xarray as xr
from scipy.special import expit, log_expit, log_softmax

from bayesreg import __version__
from bayesreg._classification.classifier import Classifier
from bayesreg._classification.gaussian import Generative
from bayesreg._classification.logistic import LAPLACE, Logistic
from bayesreg._core.accuracy import CLOSED_FORM
from bayesreg._core.arrays import Floats
from bayesreg._core.errors import BayesregError, warn
from bayesreg._core.options import SEED, check_count, check_seed
from bayesreg._data.design import Rows

_SAMPLE = ("chain", "draw")
_DIMS = {
    "coefficients": ("coefficient",),
    "proportions": ("class",),
    "means": ("class", "column"),
    "covariances": ("class", "column", "other_column"),
}


def classifier_to_datatree(
    result: Classifier,
    *,
    draws: int = 1000,
    chains: int = 4,
    rows: int | None = None,
    seed: int = SEED,
) -> xr.DataTree:
    """Return independent draws: from Laplace's approximation, or under ``qda-bayes`` exact ones."""
    from bayesreg._validation import export  # which imports this module to register it

    result._require_posterior()
    design, rng = result._design, np.random.default_rng(check_seed(seed))
    chains = check_count("chains", chains, 1, export.MOST_CHAINS)
    size = result._arrays["roots"].size if result._generative else len(design.encoder.names)
    count = chains * check_count("draws", draws, 1, export._MOST_VALUES // size // chains)
    most = max(export._USUAL_VALUES // count, 1) if rows is None else check_count("rows", rows)
    if min(most, result.n) * count > export._MOST_VALUES:
        raise BayesregError(
            f"Draws times rows is limited to {export._MOST_VALUES:,}. Ask for fewer of either."
        )
    coords: dict[str, Any]
    if isinstance(result, Generative):
        drawn = _draw_gaussians(result, count, rng)
        coords = dict.fromkeys(["column", "other_column"], result._columns)
        coords["class"] = list(map(str, result.classes))
    else:
        assert isinstance(result, Logistic)
        drawn = {"coefficients": _draw_coefficients(result, count, rng)}
        coords = {"coefficient": list(design.encoder.names)}

    def group(values: dict[str, np.ndarray], labels: dict[str, Any]) -> xr.Dataset:
        variables = {
            name: ((*_SAMPLE, *_DIMS.get(name, ["row"])), v.reshape(chains, draws, *v.shape[1:]))
            for name, v in values.items()
        }
        return xr.Dataset(variables, {"chain": range(chains), "draw": range(draws)} | labels)

    about = {
        "inference_library": "bayesreg",
        "inference_library_version": __version__,
        "formula": result.formula,
        "prior": str(result._settings.prior),
        "classes": [str(label) for label in result.classes],
        "accuracy": str(CLOSED_FORM if result._generative else LAPLACE),
    }
    groups = {"posterior": group(drawn, coords)}
    if design.can_sample:
        chosen = design.sample_rows(most, seed)
        labels = {"row": export.row_labels(chosen.index)}
        log_likelihood, replicated = _pointwise(result, drawn, chosen, rng)
        groups["log_likelihood"] = group({"y": log_likelihood}, labels)
        groups["posterior_predictive"] = group({"y": replicated}, labels)
        groups["observed_data"] = xr.Dataset({"y": ("row", chosen.codes)}, labels)
        if len(chosen) < result.n:
            about["note"] = (
                f"The log likelihood and the posterior predictive cover a random {len(chosen):,} "
                f"of the {result.n:,} observations, so a sum such as elpd_loo is over those alone."
            )
    else:
        about["note"] = "The result was saved without its rows, so there is only a posterior."
    if "note" in about:
        warn(str(about["note"]))
    return xr.DataTree.from_dict({"/": xr.Dataset(attrs=about), **groups})


def _draw_coefficients(result: Logistic, count: int, rng: np.random.Generator) -> Floats:
    weights, modes, roots = (result._arrays[name] for name in ("weights", "modes", "roots"))
    models = rng.choice(len(weights), count, p=weights)
    theta = rng.standard_normal((count, modes.shape[1]))
    for j in np.unique(models):
        theta[models == j] = modes[j] + theta[models == j] @ roots[j].T
    return theta @ result._unscale.T


def _draw_gaussians(result: Generative, count: int, rng: np.random.Generator) -> dict[str, Floats]:
    from scipy.stats import invwishart

    posterior, (classes, d) = result._posterior, result._arrays["means"].shape
    unit = [invwishart.rvs(df, np.eye(d), count, rng).reshape(count, d, d) for df in posterior.df]
    roots = posterior.root @ np.linalg.cholesky(np.stack(unit, axis=1))
    noise = (roots @ rng.standard_normal((count, classes, d, 1)))[..., 0]
    drawn = {
        "means": posterior.mean + noise / np.sqrt(posterior.kappa)[:, None],
        "covariances": roots @ roots.mT,
    }
    if not result._settings.class_priors:
        drawn["proportions"] = rng.dirichlet(result._arrays["class_sizes"] + 1, count)
    return drawn


def log_joint_of_draws(result: Classifier, drawn: dict[str, Floats], rows: Rows) -> Floats:
    """Return log p(x, class) under each draw of Gaussian classes, as (rows, draws, classes)."""
    roots = np.linalg.cholesky(drawn["covariances"])
    points, inverses = rows.x[:, result._design.encoder.owner >= 0], np.linalg.inv(roots)
    constant = np.log(drawn.get("proportions", result._arrays["class_priors"]))
    constant = constant - np.log(np.sqrt(2 * np.pi) * np.diagonal(roots, 0, -2, -1)).sum(axis=-1)
    joint = np.empty((len(points), *constant.shape))
    for i, point in enumerate(points):
        white = np.einsum("scij,scj->sci", inverses, point - drawn["means"])
        joint[i] = constant - np.sum(white**2, axis=-1) / 2
    return joint


def _pointwise(
    result: Classifier, drawn: dict[str, Floats], rows: Rows, rng: np.random.Generator
) -> tuple[Floats, np.ndarray]:
    """Return each row's log likelihood and a replicate of its class, as (draws, rows)."""
    codes = rows.codes
    if not result._generative:
        odds = drawn["coefficients"] @ rows.x.T + (0.0 if rows.offset is None else rows.offset)
        return log_expit(odds * (2 * codes - 1)), (rng.random(odds.shape) < expit(odds)).astype(int)
    joint = log_joint_of_draws(result, drawn, rows)
    below = np.cumsum(np.exp(log_softmax(joint, axis=2)[..., :-1]), axis=2)
    replicated = np.sum(below < rng.random((*joint.shape[:2], 1)), axis=2)
    return joint[np.arange(len(rows)), :, codes].T, replicated.T
