"""The subset of terms of each size that fits best."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesreg._assessment import classical, narrative, resampling
from bayesreg._assessment.candidates import encode_test
from bayesreg._assessment.criteria import HEADS
from bayesreg._assessment.error_curves import within_one_se
from bayesreg._assessment.losses import SQUARED
from bayesreg._averaging.enumeration.run import best_subsets as enumerate_subsets
from bayesreg._averaging.enumeration.run import estimate_seconds
from bayesreg._averaging.search import PATIENCE
from bayesreg._averaging.space.building import build_space
from bayesreg._averaging.space.constraints import Constraints
from bayesreg._averaging.space.spaces import Subsets, can_list, too_many_to_list
from bayesreg._core.accuracy import CLOSED_FORM
from bayesreg._core.arrays import Bools
from bayesreg._core.errors import BayesregError, within_memory
from bayesreg._core.facade import Facade
from bayesreg._core.options import SEED, as_names
from bayesreg._core.subsets import batches, residuals_and_ranks
from bayesreg._data.design.building import build_design
from bayesreg._data.design.design import Design
from bayesreg._data.readers.source import Data
from bayesreg._display.cautions import Caution, coded
from bayesreg._display.records import plain, records
from bayesreg._display.results import Result
from bayesreg._display.tables import Table, formatted
from bayesreg._display.wording import counted, listing
from bayesreg._fitting.folds import Folding
from bayesreg._fitting.least_squares import LeastSquares
from bayesreg._fitting.point_estimate import PointEstimate
from bayesreg._models.solvers.aliasing import check_rank, naming_aliases
from bayesreg.priors._models import Uniform

_REFITTED = 2**16  # up to this many subsets are solved one by one, which needs no compiler


@within_memory
def best_subsets(
    formula: str,
    data: Data,
    *,
    always: str | Sequence[str] | None = None,
    max_size: int | None = None,
    heredity: bool = True,
    weights: str | None = None,
    frequencies: str | None = None,
    offset: str | None = None,
    functions: Mapping[str, Callable[..., Any]] | None = None,
    folds: Any = None,
    groups: Any = None,
    test: Data | None = None,
    seed: int = SEED,
) -> "BestSubsets":
    """Search every subset for the least residual sum of squares with each number of terms.

    Parameters
    ----------
    formula, data, always, max_size, heredity, weights, frequencies, offset, functions
        As in `average`.
    folds, groups, test, seed
        As in `assess`. With folds, the search is repeated inside each, so that the
        cross-validated error counts the cost of searching.

    Returns
    -------
    BestSubsets
    """
    if not isinstance(formula, str):
        raise BayesregError("best_subsets takes one formula, as text. For a list, use compare.")
    rules = Constraints(False, as_names(always, "always"), max_size, heredity)
    wanted = folds is not None or groups is not None
    folding = Folding("auto" if folds is None else folds, groups, seed).reading(data)
    roles: dict[str, Any] = {"weights": weights, "frequencies": frequencies, "offset": offset}
    design = build_design(formula, data, functions=functions, **roles, **rules.coding)
    split = folding.split(design).predictable([design]) if wanted else None
    repeats = 1 + (len(split.pairs) if split else 0)
    found = _search(rules, design, repeats)
    tests = encode_test([design], test)
    noise = classical.noise_of_largest([design, *(fit.design for _, fit in found.values())])
    rows = {}
    for size, (columns, fit) in found.items():
        measures = design.factor, fit.rss, fit.parameters
        rows[size] = (
            {"terms": fit.design.encoder.terms, "rss": fit.rss}
            | classical.squared_error_criteria(*measures, noise)
            | classical.gaussian_criteria(*measures, None)
        )
        for blocks in tests:
            narrowed = (replace(part, x=part.x[:, columns]) for part in blocks)
            rows[size]["test_error"] = SQUARED.mean_on(fit, narrowed)
    if split:
        held = {size: resampling.HeldOut(split, SQUARED) for size in found}
        for models, part in resampling.in_each_fold(split, partial(_search, rules)):
            for size in held.keys() & models.keys():
                columns, fit = models[size]
                held[size].add(fit.forecast(replace(part, x=part.x[:, columns])), part)
            # A fold has fewer rows, so it may be unable to fit the largest sizes.
            held = {size: each for size, each in held.items() if size in models}
        for size, each in held.items():
            rows[size] |= each.error
    table = pd.DataFrame(rows.values(), pd.Index(rows, name="size")).drop(columns="optimism")
    count = build_space(design, Uniform(), rules)[1].n_models
    how = (split.description, split.cautions) if split else ()
    return BestSubsets(SubsetSearch(design, found, table, count, *how))


def _search(
    rules: Constraints, design: Design, repeats: int = 1
) -> dict[int, tuple[Bools, PointEstimate]]:
    """Return the best model's columns and fit for each number of terms."""
    space, prior_sums = build_space(design, Uniform(), rules)
    assert isinstance(space, Subsets)
    factor, has_intercept = design.factor, design.encoder.has_intercept
    if design.encoder.candidates[0].sum() <= factor.n:
        check_rank(design, "use average with the prior normal or nig")
    with naming_aliases(design):
        if not space.regular and not can_list(space, prior_sums.n_models):
            raise too_many_to_list(prior_sums.n_models)
        if prior_sums.n_models <= _REFITTED or not space.regular:
            models = space.every_model()
            rss = np.empty(len(models))
            for rows, columns, intercept in batches(factor, space.columns(models), has_intercept):
                rss[rows], _ = residuals_and_ranks(factor, columns, intercept)
            models = models[pd.Series(rss).groupby(models.sum(axis=1)).idxmin()]
        else:
            seconds = repeats * estimate_seconds(space, prior_sums)
            _check_searchable(design, seconds, prior_sums.n_models)
            models, _ = enumerate_subsets(factor, space)
    # Without an intercept, the empty subset has no coefficient to fit.
    return {
        int(m.sum()): (c, PointEstimate.of(design.recoded(design.encoder.subset(m))))
        for m, c in zip(models, space.columns(models), strict=True)
        if c.any()
    }


def _check_searchable(design: Design, seconds: float, count: int) -> None:
    if not design.encoder.has_intercept:
        raise BayesregError(
            f"Without an intercept the search is limited to {_REFITTED:,} subsets. "
            "Set max_size, or put the intercept back."
        )
    if seconds > 6 * PATIENCE:
        raise BayesregError(
            f"Searching {counted(count, 'subset')} would take over an hour, counting any folds. "
            "Set max_size, or use fewer terms."
        )


class SubsetSearch(NamedTuple):
    """By size, the best model's columns and fit, and their criteria."""

    design: Design
    models: dict[int, tuple[Bools, PointEstimate]]
    table: pd.DataFrame
    searched: int
    folds: str | None = None
    cautions: tuple[Caution, ...] = ()


class BestSubsets(Result, Facade[SubsetSearch]):
    """The best subset of each size, as `best_subsets` returns it."""

    @property
    def table(self) -> pd.DataFrame:
        """By number of terms: the ``terms``, their ``rss`` and their classical criteria.

        Folds add ``cv_error`` and ``cv_error_se``, and test rows ``test_error``.
        """
        return self._inner.table.copy()

    @property
    def picks(self) -> pd.Series:
        """The size that each criterion prefers. ``one_se`` is the one-standard-error rule."""
        table = self._inner.table.dropna(axis=1, how="all")
        names = [name for name in ("cp", "aic", "aicc", "bic", "gcv", "cv_error") if name in table]
        if (table["rss"] == 0).any():  # such a likelihood has no maximum
            names = [name for name in names if name not in ("aic", "aicc", "bic")]
        picks = {name: table[name].idxmin() for name in names}
        if "cv_error" in table:
            picks["one_se"] = within_one_se(table)
        return pd.Series(picks, name="size", dtype=int).rename_axis("criterion")

    def model(self, size: int) -> LeastSquares:
        """Return the least-squares fit of the best subset.

        Parameters
        ----------
        size : int
            The number of terms.
        """
        if size not in list(self._inner.models):
            raise BayesregError(f"The sizes are {listing(self._inner.models, 50)}; got {size!r}.")
        return LeastSquares(self._inner.models[size][1])

    @property
    def title(self) -> str:
        """One line that says what this is."""
        return f"Best subsets of {self._inner.design.encoder.formula}"

    def findings(self) -> list[str]:
        """Return the main conclusions in plain sentences, the most important first."""
        terms = self._inner.table["terms"]
        names = self.picks.map(lambda size: narrative.quoted(" + ".join(terms[size]) or "1"))
        return [
            *narrative.of_picks(names, self._inner.design.summary.n),
            f"Searched {counted(self._inner.searched, 'subset')}.",
            *self._inner.design.summary.sentences(),
        ]

    def cautions(self) -> list[Caution]:
        """Return the reasons for care with this result, each with what to do about it."""
        unfolded = "Set folds for an error that counts the search"
        remedy = "Go by the cross-validation error" if self._inner.folds else unfolded
        selected = coded(
            selected="Each subset is the best of many, so its Cp, AIC, BIC, GCV and standard "
            f"errors flatter it. {remedy}, and use average for honest intervals."
        )
        return [*selected, *self._inner.design.cautions, *self._inner.cautions]

    def tables(self) -> dict[str, Table]:
        """Return the tables ``subsets`` and ``criteria``."""
        terms = self._inner.table[["rss", "terms"]]
        frame = self._inner.table.drop(columns=["terms", "rss", "effective_parameters"])
        held = resampling.accuracy_of(self._inner.folds or "")
        accuracy = {name: held if name in resampling.CV else CLOSED_FORM for name in frame}
        counts = "The size counts terms, so a factor counts once."
        caption = "Lower is better. Cp takes σ from the largest model."
        tables = {
            "subsets": Table("The best subset of each size", terms, CLOSED_FORM, counts),
            "criteria": Table("Criteria by size", frame, accuracy, caption),
        }
        heads = HEADS | {"rss": "Residual sum of squares", "terms": "Terms"}
        return {key: formatted(t, heads=heads, stub=["Size"]) for key, t in tables.items()}

    def to_dict(self) -> dict[str, Any]:
        """Return plain values, with None for one that does not exist."""
        return plain(
            {
                "n": self._inner.design.summary.n,
                "n_models": self._inner.searched,
                "folds": self._inner.folds,
                "subsets": records(self.table),
                "picks": self.picks.to_dict(),
                "cautions": self.cautions(),
            }
        )
