"""The twin, the draws and the check of qda-bayes, which is not a class of models."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import stats
from scipy.special import log_softmax

from bayesreg._classification.generative import Generative
from bayesreg._classification.priors import NormalInverseWishart
from bayesreg._core.arrays import Floats
from bayesreg._data.design.rows import Rows
from bayesreg._validation.checks.decisions import LISTED
from bayesreg._validation.checks.fit import ChainOptions, mcse, stacked, validate_once
from bayesreg._validation.claims.comparisons import (
    HEAVIEST_FOR_SD,
    Compared,
    Series,
    compare_estimate,
)
from bayesreg._validation.claims.result import Validation, extended
from bayesreg._validation.pymc.reuse import reused
from bayesreg._validation.twins.observations import Values

DIMS = {
    "proportions": ("class",),
    "means": ("class", "column"),
    "covariances": ("class", "column", "other_column"),
}
_LEVELS = (0.025, 0.5, 0.975)


def size(result: Generative) -> int:
    """Return the number of entries in the classes' covariances."""
    return len(result.classes) * len(result.columns) ** 2


def coords(result: Generative) -> dict[str, list[str]]:
    """Return the labels along each dimension."""
    columns = result.columns
    return {"class": list(map(str, result.classes)), "column": columns, "other_column": columns}


def build(result: Generative) -> pm.Model:
    """Return Gaussian classes whose precisions are Wishart, by Bartlett's decomposition."""
    encoder, rows = result.design.encoder, result.design.rows.repeated()
    prior, given = result.settings.prior, result.settings.class_priors
    assert isinstance(prior, NormalInverseWishart)
    x, codes, count = rows.x[:, encoder.owner >= 0], rows.codes, len(result.classes)
    df = prior.freedom(d := x.shape[1])
    with pm.Model(coords=coords(result)) as model:
        # A constant would be compiled into the code, and so be kept in the compiler's cache.
        centre, sd = pm.Data("centre", x.mean(axis=0)), pm.Data("sd", x.std(axis=0, ddof=1))
        codes, x = pm.Data("observed_classes", codes), pm.Data("observed_x", x)
        if given:
            shares = pm.Data("class_priors", np.array(given, float))
        else:
            shares = pm.Dirichlet("proportions", np.ones(count), dims="class")
        pm.Categorical("y", shares, observed=codes)
        diagonal = pm.ChiSquared("bartlett_diagonal", df - np.arange(d), dims=("class", "column"))
        roots = pt.sqrt(diagonal)[:, :, None] * np.eye(d)
        if d > 1:
            i, j = np.tril_indices(d, -1)
            places = np.eye(d * d)[i * d + j]
            below = pm.Normal("bartlett_below", shape=(count, len(places)))
            roots += pt.dot(below, places).reshape((count, d, d))
        roots /= prior.scale * np.sqrt(df - d - 1)  # root @ root.T is a standardised precision
        scaled = _gaussian(
            "scaled_means", np.zeros(d), np.sqrt(prior.kappa) * roots, dims=("class", "column")
        )
        means = pm.Deterministic("means", centre + sd * scaled, dims=("class", "column"))
        precisions = pt.sum(roots[:, :, None] * roots[:, None], axis=-1)
        covariances = pt.linalg.inv(precisions) * pt.outer(sd, sd)
        pm.Deterministic("covariances", covariances, dims=("class", "column", "other_column"))
        _gaussian("x", means[codes], (roots / sd[:, None])[codes], observed=x)
    return model


def _gaussian(name: str, mean: Any, root: Any, **options: Any) -> Any:
    """Declare N(mean, (root @ root.T)⁻¹). MvNormal's factorisations take minutes to compile."""

    def logp(value: Any, mean: Any, root: Any) -> Any:
        white = pt.sum((value - mean)[..., None] * root, axis=-2)
        diagonal = pt.sum(root * pt.eye(root.shape[-1]), axis=-1)
        return pt.sum(pt.log(diagonal / np.sqrt(2 * np.pi)) - white**2 / 2, axis=-1)

    def random(mean: Floats, root: Floats, rng: np.random.Generator, size: Any) -> Floats:
        noise = rng.standard_normal((*(size or root.shape[:-2]), root.shape[-1], 1))
        return mean + np.linalg.solve(root.mT, noise)[..., 0]

    return pm.CustomDist(
        name, mean, root, logp=logp, random=random, signature="(d),(d,d)->(d)", **options
    )


def draw(result: Generative, count: int, rng: np.random.Generator) -> Values:
    """Return exact draws."""
    posterior, (classes, d) = result.posterior, result.arrays["means"].shape
    unit = [
        stats.invwishart.rvs(df, np.eye(d), count, rng).reshape(-1, d, d) for df in posterior.df
    ]
    roots = posterior.root @ np.linalg.cholesky(np.stack(unit, axis=1))
    noise = (roots @ rng.standard_normal((count, classes, d, 1)))[..., 0]
    drawn = {
        "means": posterior.mean + noise / np.sqrt(posterior.kappa)[:, None],
        "covariances": roots @ roots.mT,
    }
    if not result.settings.class_priors:
        drawn["proportions"] = rng.dirichlet(result.class_sizes + 1, count)
    return drawn


def _log_joint(result: Generative, drawn: Mapping[str, Floats], rows: Rows) -> Floats:
    """Return log p(x, class) under each draw of Gaussian classes, as (rows, draws, classes)."""
    roots = np.linalg.cholesky(drawn["covariances"])
    points, inverses = rows.x[:, result.design.encoder.owner >= 0], np.linalg.inv(roots)
    constant = np.log(drawn.get("proportions", result.arrays["class_priors"]))
    constant = constant - np.log(np.sqrt(2 * np.pi) * np.diagonal(roots, 0, -2, -1)).sum(axis=-1)
    joint = np.empty((len(points), *constant.shape))
    for i, point in enumerate(points):
        white = np.einsum("scij,scj->sci", inverses, point - drawn["means"])
        joint[i] = constant - np.sum(white**2, axis=-1) / 2
    return joint


def replicate(
    result: Generative, drawn: Mapping[str, Floats], rows: Rows, rng: np.random.Generator
) -> tuple[Floats, np.ndarray]:
    """Return each row's log likelihood and a replicate of its class, as (draws, rows)."""
    joint = _log_joint(result, drawn, rows)
    below = np.cumsum(np.exp(log_softmax(joint, axis=2)[..., :-1]), axis=2)
    replicated = np.sum(below < rng.random((*joint.shape[:2], 1)), axis=2)
    return joint[np.arange(len(rows)), :, rows.codes].T, replicated.T


def check(result: Generative, rows: Rows, sampling: ChainOptions) -> Validation:
    """Compare the posterior, the predictive densities and some rows' probabilities with PyMC."""
    posterior, d, chains = result.posterior, len(result.columns), sampling["chains"]
    claims = {"means": stats.t(result.df[:, None], posterior.mean, result.mean_scales)}
    if not result.settings.class_priors:
        sizes = result.class_sizes + 1
        claims["proportions"] = stats.beta(sizes, sizes.sum() - sizes)
    model = reused(build(result))
    found = validate_once(model, sampling, posterior=claims, log_evidence=result.log_evidence)
    drawn = {name: values for name, values in stacked(found.trace).items() if name in DIMS}
    rng, compared = np.random.default_rng([sampling["seed"], 1]), list[Compared]()
    for j, (label, covariance) in enumerate(result.covariances.items()):
        sampled = drawn["covariances"][:, j]
        for a, b in zip(*np.triu_indices(d), strict=True):
            name = f"covariances[{label}, {result.columns[a]}, {result.columns[b]}]"
            series = Series(name, sampled[:, a, b].reshape(chains, -1))
            # An entry's moments exist below half the degrees of freedom.
            light = 2 / result.df[j] < HEAVIEST_FOR_SD
            compare = series.compare_mean if light else lambda v, s=series: s.too_heavy("mean", v)
            compared.append(replace(compare(covariance.iat[a, b]), needed=False))
        scales = np.linalg.norm(result.arrays["roots"][j], axis=1)
        sds = np.sqrt(np.diagonal(sampled, 0, 1, 2))
        points = drawn["means"][:, j] + sds * rng.standard_normal(sds.shape)
        for k, column in enumerate(result.columns):
            series = Series(f"a new {column} in {label}", points[:, k].reshape(chains, -1))
            claimed = stats.t.ppf(_LEVELS, result.df[j], posterior.mean[j, k], scales[k])
            compared += map(series.compare_quantile, _LEVELS, claimed)

    # Far from every class a density's mean rests on a few draws, so take the rows nearest to two.
    densities = result.log_densities(rows.x[:, result.design.encoder.owner >= 0])
    rows = rows.take(np.argsort(-np.sort(densities, axis=1)[:, -2])[:LISTED])
    ours = np.exp(result.log_probabilities(rows))
    for i, log_joint in enumerate(_log_joint(result, drawn, rows)):
        j, joint = int(ours[i].argmax()), np.exp(log_joint - log_joint.max())
        total = joint.sum(axis=1)
        share = joint[:, j].sum() / total.sum()
        terms = Series("", ((joint[:, j] - share * total) / total.mean()).reshape(chains, -1))
        row = compare_estimate(
            f"{result.classes[j]} in row {rows.index[i]}",
            "probability",
            ours[i, j],
            share,
            mcse(terms.values),
        )
        if terms.tail > HEAVIEST_FOR_SD:
            row = replace(terms.too_heavy("probability", ours[i, j]), quantity=row.quantity)
        compared.append(replace(row, needed=False))
    note = "Not compared: the error rates and the calibration, which follow from the probabilities."
    return extended(found, compared, notes=[note])
