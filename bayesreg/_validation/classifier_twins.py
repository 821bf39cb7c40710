"""PyMC twins of the Bayesian classifiers.

A twin shares the hyperparameters and the design matrix with the classifier, and no computation that
affects its posterior.
"""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayesreg._averaging.refitting import list_models
from bayesreg._classification.average import space_of
from bayesreg._classification.classifier import Classifier
from bayesreg._classification.priors import CoefficientPrior, NormalInverseWishart
from bayesreg._core.arrays import Bools, Floats

MASK = "columns_in_model"


def classifier_to_pymc(result: Classifier) -> pm.Model:
    """Return a classifier's priors and likelihood as a PyMC model."""
    result._require_posterior()
    if result._generative:
        return gaussian_twin(result)
    if result.method != "logistic-average":
        return logistic_twin(result)
    space, prior_sums = space_of(result._design, result._settings)
    models = list_models(space)
    with pm.Model(coords={"term": space.terms}) as model:
        chosen = pm.Categorical("model", np.exp(space.log_weight(models) - prior_sums.log_total))
        members = pt.as_tensor(space.members(models).astype(np.int64))
        pm.Deterministic("included", members[chosen], dims="term")
        mask = pt.as_tensor(space.columns(models).astype(float))[chosen]
        _add_logistic(result, mask, parked=_pseudo_prior(result))
    return model


def _pseudo_prior(average: Classifier) -> tuple[Floats, Floats]:
    """Return a mean and sd for each coefficient while it is excluded.

    Any choice gives the same posterior. Near its values when it is included, a term can come back
    in, and one step size suits NUTS in every model.
    """
    modes, variances = average._arrays["modes"], np.sum(average._arrays["roots"] ** 2, axis=2)
    weights = average._arrays["weights"][:, None] * (variances > 0)
    seen = weights.any(axis=0)
    weights /= np.where(seen, weights.sum(axis=0), 1)
    mean = np.sum(weights * modes, axis=0)
    return mean, np.where(
        seen, np.sum(weights * (variances + (modes - mean) ** 2), axis=0), 1
    ) ** 0.5


def logistic_twin(result: Classifier, columns: Bools | None = None) -> pm.Model:
    """Return one logistic model. With ``columns``, the data ``MASK`` can switch it to another.

    An excluded coefficient keeps its prior and touches nothing, so it leaves the evidence alone.
    """
    with pm.Model() as model:
        mask = 1.0 if columns is None else pm.Data(MASK, columns.astype(float))
        _add_logistic(result, mask, columns)
    return model


def _moments(x: Floats, counts: Floats) -> tuple[Floats, Floats]:
    mean = np.average(x, axis=0, weights=counts)
    return mean, np.sqrt(counts @ (x - mean) ** 2 / (counts.sum() - 1))


def _add_logistic(
    result: Classifier,
    mask: Any,
    reported: Bools | None = None,
    parked: tuple[Floats, Floats] | None = None,
) -> None:
    encoder, rows, prior = result._design.encoder, result._design.rows, result._settings.prior
    assert isinstance(prior, CoefficientPrior)
    names, first = np.array(encoder.names), np.arange(len(encoder.names)) == 0
    centre, scale = np.zeros(len(names)), np.ones(len(names))
    if prior.standardise:
        mean, sd = _moments(rows.x, rows.counts)
        centre = np.where(first, 0.0, mean) if encoder.has_intercept else centre
        scale = np.where(np.ptp(rows.x, axis=0) > 1e-13 * np.abs(mean), sd, 1.0)
    shown = np.arange(len(names)) if reported is None else np.flatnonzero(reported)
    pm.modelcontext(None).add_coords({"column": names, "coefficient": names[shown]})

    moments: Any = prior.moments(encoder.names, encoder.has_intercept)
    if parked is not None:
        moments = [pt.where(mask, *pair) for pair in zip(moments, parked, strict=True)]
    theta = pm.Normal("scaled", *moments, dims="column") * mask
    slopes = theta / scale
    pm.Deterministic(
        "coefficients", (slopes - first * (slopes @ centre))[shown], dims="coefficient"
    )
    odds = pt.dot((rows.x - centre) / scale, theta) + (0.0 if rows.offset is None else rows.offset)
    if rows.frequencies is None:
        pm.Bernoulli("y", logit_p=odds, observed=rows.codes)
    else:  # all or none of a row's trials succeed, so the binomial coefficient is 1
        trials = rows.frequencies.astype(np.int64)
        pm.Binomial("y", trials, logit_p=odds, observed=trials * rows.codes)


def gaussian_twin(result: Classifier) -> pm.Model:
    """Return Gaussian classes whose precisions are Wishart, by Bartlett's decomposition."""
    encoder, rows = result._design.encoder, result._design.rows.repeated()
    prior, given = result._settings.prior, result._settings.class_priors
    assert isinstance(prior, NormalInverseWishart)
    names = np.array(encoder.names)[encoder.owner >= 0]
    x, codes, count, d = (
        rows.x[:, encoder.owner >= 0],
        rows.codes,
        len(result.classes),
        len(names),
    )
    centre, sd = _moments(x, np.ones(len(x)))
    df = prior.freedom(d)
    coords = {"class": list(map(str, result.classes)), "column": names, "other_column": names}
    with pm.Model(coords=coords) as model:
        shares = given or pm.Dirichlet("proportions", np.ones(count), dims="class")
        pm.Categorical("y", pt.as_tensor(shares), observed=codes)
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
        covariances = pt.linalg.inv(precisions) * np.outer(sd, sd)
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
