"""A result as a PyMC model, or as draws in the form that ArviZ reads."""

from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from bayesreg import __version__
from bayesreg._assessment.solved import solved
from bayesreg._averaging.averaged import Averaged
from bayesreg._classification.trained import Trained
from bayesreg._core.errors import BayesregError, warn
from bayesreg._core.facade import inner
from bayesreg._core.options import SEED, check_count, check_seed
from bayesreg._data.design.rows import Rows
from bayesreg._fitting.inference import Inference
from bayesreg._validation.checks import generative
from bayesreg._validation.claims.validate import MOST_CHAINS
from bayesreg._validation.export.prior_groups import add_groups
from bayesreg._validation.export.trees import Values, as_datatree, group, of_rows, with_known
from bayesreg._validation.pymc.settings import in_turn
from bayesreg._validation.twins import twin_for
from bayesreg._validation.twins.choices import MOST_MODELS, Choices, few_models
from bayesreg.priors._base import label

MOST_COEFFICIENTS = 2000
_MOST_CLASSIFIERS = 2**16  # their twin needs only a mask for each model
_USUAL_VALUES = 2 * 10**7  # in one array of draws by rows, unless more rows are asked for
_MOST_VALUES = 2 * 10**8


def with_posterior(function: str, result: object) -> Any:
    """Return the workings of a result that has a posterior, and refuse anything else."""
    if not isinstance(result, Inference):
        raise BayesregError(
            f"{function} takes what fit, average or classify returns; got {type(result).__name__}."
        )
    if isinstance(predictor := inner(result), Trained):
        predictor.require_prior()
    return predictor


@in_turn()
def to_pymc(result: Any) -> pm.Model:
    """Return a result's priors and likelihood as a PyMC model.

    The model is written generatively and uses none of the closed form. ``coefficients`` is on the
    scale of the data's columns, ``sigma`` is the noise sd unless it is known, ``g`` is there if it
    has a prior, and ``y`` is observed. The free variables are rotated and rescaled, so that NUTS
    does not depend on the columns' units.

    Beyond 10,000 observations (500 for an average), ``y`` holds that many and the others enter
    through the potential ``other_rows``, compressed by QR. The posterior is that of all the rows.

    Parameters
    ----------
    result : Fit, Average or Classifier
        An average may have up to 64 models. Its twin has the inclusion indicators ``included``,
        which it samples together as the categorical variable ``model``.

    Returns
    -------
    pymc.Model
    """
    predictor = with_posterior("to_pymc", result)
    if (analysis := predictor.analysis) is None:
        return generative.build(predictor)
    if isinstance(analysis, Averaged):
        return with_indicators(
            analysis, _MOST_CLASSIFIERS if analysis.design.encoder.classes else MOST_MODELS
        )
    if (size := len(analysis.design.encoder.names)) > MOST_COEFFICIENTS:
        raise BayesregError(
            f"A PyMC twin is limited to {MOST_COEFFICIENTS:,} coefficients, and this model has "
            f"{size:,}. Fit fewer terms, or take exact draws with to_datatree."
        )
    return twin_for(analysis.model, public=True).build(np.ones(size, bool))


def with_indicators(average: Averaged, most: int = MOST_MODELS) -> pm.Model:
    """Return the twin that chooses among an average's models, in the order of `few_models`."""
    models, log_prior = few_models(
        average, "Sampling the inclusion indicators", "Use fewer terms, or its best_model.", most
    )
    twin, choices = twin_for(average.model, public=True), Choices.of(average)
    with twin.build_average(choices.columns(models), log_prior) as model:
        model.add_coord("term", average.design.encoder.terms)
        members = pm.Data("members", choices.members(models).astype(np.int64))
        pm.Deterministic("included", members[model["model"]], dims="term")
    return model


def to_datatree(
    result: Any, *, draws: int = 1000, chains: int = 4, rows: int | None = None, seed: int = SEED
) -> xr.DataTree:
    """Return independent draws from the exact posterior, ready for ArviZ.

    The group ``posterior`` holds ``coefficients`` and, unless it is known, ``sigma``. The groups
    ``log_likelihood``, ``posterior_predictive`` and ``observed_data`` hold ``y``, with a ``row``
    for each observation. ``fitted`` holds each row's mean response ``mu``, with the ``sigma`` that
    ArviZ's Bayesian R² needs beside it.

    ``prior`` and ``prior_predictive`` hold draws as `prior_predictive` makes them, and their
    ``attrs["note"]`` says what an improper prior holds fixed. ``log_prior`` holds the prior's
    ``density`` at each posterior draw, for ArviZ's sensitivity by power scaling.

    Parameters
    ----------
    result : Fit, Average, Classifier or Solution
        A solution's groups hold its model's own variables, and none is of the prior.
    draws, chains : int
        The draws are independent, and are laid out as chains because ArviZ expects them.
    rows : int, optional
        The most observations to include. By default there are as many as make 20 million values,
        which is 5,000 at the default draws. If there are more, a random sample is taken, the same
        for any model of the same rows, and a warning and ``attrs["note"]`` say so.
    seed : int

    Returns
    -------
    xarray.DataTree
    """
    if solution := solved(result):
        if rows is not None:
            raise BayesregError("A solution's draws cover all its observations. Leave out rows.")
        chains = check_count("chains", chains, 1, MOST_CHAINS)
        return solution.datatree(draws, chains, check_seed(seed))
    predictor, seed = with_posterior("to_datatree", result), check_seed(seed)
    analysis, design, n = predictor.analysis, predictor.design, result.n
    size = len(design.encoder.names) if analysis else generative.size(predictor)
    chains = check_count("chains", chains, 1, MOST_CHAINS)
    count = chains * check_count("draws", draws, 1, _MOST_VALUES // size // chains)
    most = max(_USUAL_VALUES // count, 1) if rows is None else check_count("rows", rows)
    if min(most, n) * count > _MOST_VALUES:
        raise BayesregError(
            f"Draws times rows is limited to {_MOST_VALUES:,}. Ask for fewer draws or fewer rows."
        )
    about = {
        "inference_library": "bayesreg",
        "inference_library_version": __version__,
        "formula": result.formula,
        "prior": label(analysis.prior if analysis else predictor.settings.prior),
        "accuracy": str(analysis.posterior.accuracy if analysis else predictor.accuracy),
    }
    if classes := design.encoder.classes:
        about["classes"] = [str(name) for name in classes]
    draw = analysis.posterior.draw if analysis else partial(generative.draw, predictor)
    chosen = design.sample_rows(most, seed) if design.can_sample else None
    drawn = draw(count, np.random.default_rng(seed))
    lay_out = partial(as_datatree, analysis) if analysis else partial(_of_classes, predictor)
    tree = lay_out(drawn, chains, chosen, seed)
    if analysis and chosen is not None:
        add_groups(tree, analysis, with_known(analysis, drawn), chosen, seed)
    if chosen is None:
        about["note"] = "The result was saved without its rows, so there is only a posterior."
    elif len(chosen) < n:
        about["note"] = (
            f"The log likelihood and the posterior predictive cover a random {len(chosen):,} of "
            f"the {n:,} observations, so a sum such as elpd_loo is over those alone."
        )
    if "note" in about:
        warn(about["note"])
    tree.attrs.update(about)
    return tree


def _of_classes(
    predictor: Any, drawn: Values, chains: int, rows: Rows | None, seed: int
) -> xr.DataTree:
    """Lay out the draws of a classifier that models each class's predictors."""
    posterior = group(drawn, chains, generative.coords(predictor), generative.DIMS)
    others = of_rows(partial(generative.replicate, predictor), drawn, chains, rows, seed, True)
    return xr.DataTree.from_dict({"posterior": posterior} | others)
