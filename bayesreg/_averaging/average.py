"""An average over models, weighted by their posterior probabilities."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pandas as pd

from bayesreg._averaging import narrative, tables
from bayesreg._averaging.averaged import Averaged, average_models
from bayesreg._averaging.enumeration.checkpoints import predates_submodels
from bayesreg._averaging.recoding import refuse_recoded_prior
from bayesreg._averaging.search import Search
from bayesreg._averaging.space.constraints import Constraints
from bayesreg._core.errors import BayesregError, within_memory
from bayesreg._core.files import PathLike, check_output
from bayesreg._core.options import LEVEL, SEED, as_names, check_level
from bayesreg._data.design.building import build_design
from bayesreg._data.design.design import Design
from bayesreg._data.readers.source import Data
from bayesreg._display.tables import Table
from bayesreg._fitting import hyperparameters
from bayesreg._fitting.analysis import Analysis
from bayesreg._fitting.estimates import parameter_tables
from bayesreg._fitting.fit import Fit
from bayesreg._fitting.ratios import family_findings, ratio_tables
from bayesreg._fitting.regression import Regression
from bayesreg._fitting.series import Memory
from bayesreg._models.model import Model
from bayesreg._models.registry import as_prior, structure_options
from bayesreg.priors import ModelPrior, Prior
from bayesreg.priors._groups import GroupPrior
from bayesreg.priors._parse import as_model_prior


@within_memory
def average(
    formula: str | Sequence[str],
    data: Data,
    *,
    family: str = "gaussian",
    prior: Prior | str = "zellner-siow",
    model_prior: ModelPrior | str = "beta-binomial",
    always: str | Sequence[str] | None = None,
    max_size: int | None = None,
    heredity: bool | str = True,
    together: str | Sequence[str | Sequence[str]] | None = None,
    weights: str | None = None,
    frequencies: str | None = None,
    offset: str | None = None,
    controls: str | Sequence[str] | None = None,
    group_prior: GroupPrior | str | None = None,
    functions: Mapping[str, Callable[..., Any]] | None = None,
    level: float = LEVEL,
    search: str = "auto",
    seed: int = SEED,
    draws: int | None = None,
    chains: int = 4,
    threads: int | None = None,
    checkpoint: PathLike | None = None,
    scheduler: Any = None,
) -> "Average":
    """Average over every subset of a formula's terms, or over a list of formulas.

    Parameters
    ----------
    formula : str or list of str
        The largest model, or the candidates. A factor or a spline is one term, and enters whole.
        A smooth ``s(x)`` is two: ``x``, and the bend that needs it.
    data : DataFrame, path or Source
        Rows with a missing value in a used column are dropped once, for all models alike.
    prior : priors.Prior or str
        The prior within each model: any that has an evidence.
    model_prior : priors.ModelPrior or str
        The prior over models, renormalised over those allowed.
    always : str or list of str, optional
        Terms that are in every model.
    max_size : int, optional
        The most terms in a model, counting those that are always in.
    heredity : bool or "weak"
        Whether an interaction needs its main effects, and a power the lower powers. With "weak",
        it needs at least one of the terms just below it.
    together : list, optional
        Groups of terms that are in or out together, such as ``["a + b", "c + d"]`` or
        ``[["a", "b"], ["c", "d"]]``. A group counts as one term in a model's size.
    family, weights, frequencies, offset, controls, group_prior, functions, level
        As in `fit`.
    search : {"auto", "enumerate", "mcmc"}
        "auto" enumerates if that should take under ten minutes, and otherwise samples.
    seed : int
        For the sampler, and for the draws of models that give a large average its quantiles.
    draws, chains : int, optional
        The sampler's sweeps in each chain, and its chains. By default it runs to a set error.
    threads : int, optional
        By default, every core. The answer does not depend on it.
    checkpoint : path, optional
        A file in which an enumeration records its progress, and from which it resumes.
    scheduler : str or dask.distributed.Client, optional
        Enumerate on this Dask cluster.

    Returns
    -------
    Average
    """
    prior, model_prior, level = as_prior(prior), as_model_prior(model_prior), check_level(level)
    rules = Constraints(
        not isinstance(formula, str), as_names(always, "always"), max_size, heredity, together
    )
    plan = Search(search, seed, draws, chains, threads, checkpoint, scheduler)
    # A run that is resumed keeps the models that it began with.
    coding = {} if predates_submodels(checkpoint) else rules.coding
    roles: dict[str, Any] = {"weights": weights, "frequencies": frequencies, "offset": offset}
    roles["structure"] = structure_options(prior, controls, group_prior)
    design = build_design(formula, data, family=family, functions=functions, **roles, **coding)
    if checkpoint is not None:
        check_output(checkpoint, design.summary.inputs)
    _refuse_unequal_starts(design)
    refuse_recoded_prior(model := Model.of(design, prior))
    return Average(average_models(model, model_prior, rules, plan, level).warned())


def _refuse_unequal_starts(design: Design) -> None:
    """Refuse listed formulas whose evidences are conditional on different responses."""
    encoder = design.encoder
    if len(encoder.formulas) == 1 or encoder.dependence is None or not Memory.of(design).lags:
        return
    each = {Memory.of(design.recoded(encoder.candidate(j))) for j in range(len(encoder.formulas))}
    if any(one.ar1 and other.lags - one.lags for one in each for other in each):
        raise BayesregError(
            "A lag of the response is given the first value of each series, and ar1 is not, so "
            "the evidences of these formulas cannot be weighed against each other. Use compare, "
            "which scores their forecasts from the same information."
        )


class Average(Regression[Averaged, Fit]):
    """The posterior averaged over models, as `average` returns it."""

    def _one(self, model: Analysis) -> Fit:
        return Fit(model)

    @property
    def model_prior(self) -> ModelPrior:
        """The prior over models."""
        return self._inner.model_prior

    @property
    def shapes(self) -> pd.DataFrame | None:
        """By variable of a smooth: the probabilities ``absent``, ``straight`` and ``bent``.

        ``bic_absent``, ``bic_straight`` and ``bic_bent`` hold BIC weights. None without a smooth.
        """
        return self._inner.shapes

    @property
    def title(self) -> str:
        """One line that says what this is."""
        return f"Model average of {narrative.subject(self._inner)}"

    def findings(self) -> list[str]:
        """Return the main conclusions in plain sentences, the most important first."""
        average = self._inner
        return [
            *narrative.findings(average),
            *family_findings(average),
            *hyperparameters.findings(average),
            *average.design.summary.sentences(),
        ]

    def tables(self) -> dict[str, Table]:
        """Return the tables ``inclusion``, ``top_models``, ``coefficients`` and ``sigma``."""
        return (
            tables.tables(self._inner) | ratio_tables(self._inner) | parameter_tables(self._inner)
        )

    def to_dict(self) -> dict[str, Any]:
        """Return what ``--json`` prints: plain values, with None for one that does not exist."""
        return super().to_dict() | tables.record(self._inner)
