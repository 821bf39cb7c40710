"""Naming the candidates, and putting them on the same rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from bayesreg._assessment.losses import LossFunction, response_of
from bayesreg._core.arrays import Ints
from bayesreg._core.errors import BayesregError
from bayesreg._core.facade import inner
from bayesreg._core.families import GAUSSIAN
from bayesreg._data.design.blocks import Blocks
from bayesreg._data.design.building import build_design
from bayesreg._data.design.design import Design
from bayesreg._data.readers.source import Data
from bayesreg._display.cautions import Caution
from bayesreg._display.results import Result
from bayesreg._display.wording import counted
from bayesreg._fitting.analysis import Analysis
from bayesreg._fitting.fit import Fit
from bayesreg._fitting.folds import Folding, Folds
from bayesreg._fitting.observations import observed_rows, one_row_each
from bayesreg._fitting.predictor import Fitted, Predictor
from bayesreg._fitting.series import Memory, has_predecessor
from bayesreg._models.model import Model
from bayesreg._models.registry import as_prior, structure_options
from bayesreg.priors import Prior
from bayesreg.priors._base import bind, marginal

MAX_CANDIDATES = 1_000
# Forecasts of one step are refitted at each time: for about 20 seconds, within these limits.
_STEP_SECONDS, _FEWEST_STEPS, _MOST_STEPS = 20.0, 30, 500
_UNEQUAL = (
    "A candidate with a lagged response would be given held-out responses that the one with ar1 "
    "is not."
)

Candidates = Sequence[Result] | Mapping[str, Result] | Sequence[str] | Mapping[str, str]


def check_candidate(result: object) -> Fitted[Predictor]:
    """Return a result that can be assessed."""
    if not isinstance(result, Fitted):
        raise BayesregError(
            "A candidate must be the result of fit, average, least_squares or classify; "
            f"got {type(result).__name__}."
        )
    return result


def gather(
    candidates: Candidates,
    data: Data | None = None,
    prior: Prior | str | None = None,
    groups: Any = None,
    **roles: Any,
) -> dict[str, Fitted[Predictor]]:
    """Return named results, fitting any formulas to the same rows.

    Data that neither a formula nor ``groups`` would read were probably meant as a test set.
    """
    if isinstance(candidates, str) or not isinstance(candidates, Sequence | Mapping):
        raise BayesregError(
            "Give the candidates as a list, or as a dict by name. For one model, use assess."
        )
    items: list[Any] = list(candidates.values() if isinstance(candidates, Mapping) else candidates)
    if not 0 < len(items) <= MAX_CANDIDATES:
        raise BayesregError(f"Give from 1 to {MAX_CANDIDATES:,} candidates; got {len(items):,}.")
    if all(isinstance(item, str) for item in items):
        names, results = items, _fit_formulas(items, data, prior, roles)
    else:
        results = [check_candidate(item) for item in items]
        options = {"prior": prior} | roles
        if given := [name for name, value in options.items() if value is not None]:
            raise BayesregError(
                f"{given[0]} applies to formulas. A fitted result keeps the one that it has."
            )
        if data is not None and not isinstance(groups, str):
            raise BayesregError("A fitted result has its data. To score new rows, pass test=rows.")
        names = _names([inner(result) for result in results])
    if isinstance(candidates, Mapping):
        names = [str(name) for name in candidates]
    for name in pd.Index(names)[pd.Index(names).duplicated()]:
        raise BayesregError(f"The candidate {name!r} is listed twice.")
    return dict(zip(names, results, strict=True))


def _fit_formulas(
    formulas: list[str], data: Data | None, prior: Prior | str | None, roles: dict[str, Any]
) -> list[Fitted]:
    if data is None:
        raise BayesregError("A formula needs data. Pass them, or pass fitted results.")
    prior = as_prior("zellner-siow" if prior is None else prior)
    if len({"".join(formula.partition("~")[0].split()) for formula in formulas}) > 1:
        return [_fit_formulas([formula], data, prior, roles)[0] for formula in formulas]
    roles = dict(roles)
    structure = structure_options(
        prior, roles.pop("controls", None), roles.pop("group_prior", None)
    )
    design = build_design(formulas, data, structure=structure, **roles)
    if len(formulas) == 1:
        return [Fit(Analysis.of(Model.of(design, prior)).warned())]
    prior, fits = bind(prior, design.encoder.names), list[Fitted]()
    for position, formula in enumerate(formulas):
        columns = np.flatnonzero(design.encoder.candidates[position])
        own = design.recoded(design.encoder.candidate(position))
        try:
            fits.append(Fit(Analysis.of(Model.of(own, marginal(prior, columns))).warned()))
        except BayesregError as error:
            raise BayesregError(f"Cannot fit {formula!r}. {error}") from error
    return fits


def _names(results: list[Predictor]) -> list[str]:
    """Name each result by its formula, and by its method too if the methods differ."""
    names = [f"average of {r.formula}" if r.kind == "average" else r.formula for r in results]
    methods = [result.method for result in results]
    families = [result.design.encoder.schema.family for result in results]
    if len(set(families)) > 1:
        kinds = [family.name if family else GAUSSIAN for family in families]
        alike = len(set(methods)) == 1
        methods = [k if alike else f"{k}, {m}" for k, m in zip(kinds, methods, strict=True)]
    if len(set(methods)) > 1:
        alike = len(set(names)) == 1
        names = [m if alike else f"{n} [{m}]" for n, m in zip(names, methods, strict=True)]
    return [
        name if names.count(name) == 1 else f"{name} #{place + 1}"
        for place, name in enumerate(names)
    ]


@dataclass(frozen=True, eq=False)
class Lineup:
    """Named candidates that were fitted to the same observations, and the loss that scores them."""

    by_name: dict[str, Predictor]
    loss: LossFunction
    notes: list[str]

    @classmethod
    def of(cls, fitted: Mapping[str, Fitted], loss: str | None, any_scale: bool = False) -> Self:
        """Refit the candidates to the rows that they share, and say so if that changes any.

        With ``any_scale`` their responses may be different functions of the same columns.
        """
        results = {name: inner(result) for name, result in fitted.items()}
        designs = {name: result.design for name, result in results.items()}
        first, *others = designs
        columns = {name: set(design.encoder.response_variables) for name, design in designs.items()}
        # Other columns are blamed before another scale, which alone may be allowed.
        for name in () if any_scale else sorted(others, key=lambda n: columns[n] == columns[first]):
            _check_response(designs[first], designs[name], f"{first!r} and {name!r}")
        notes = []
        if all(design.has_rows for design in designs.values()) and (shared := _shared(designs)):
            results = {name: _refit_to(name, results[name], shared[name]) for name in results}
            notes.append(
                "The candidates used different rows, so all were refitted to the "
                f"{counted(len(shared[first]), 'row')} that they share."
            )
        for name in others:
            if not _same_observations(results[first].design, results[name].design):
                raise BayesregError(
                    f"{first!r} and {name!r} were fitted to different data, so their scores "
                    "cannot be compared. Fit them all to one table, with the same frequencies."
                )
        weighted = _weighted_alike([result.design for result in results.values()])
        return cls(results, LossFunction.choose(loss, results[first], weighted), notes)

    @property
    def design(self) -> Design:
        """The first candidate's design."""
        return next(iter(self.by_name.values())).design

    @property
    def designs(self) -> list[Design]:
        """Each candidate's design."""
        return [result.design for result in self.by_name.values()]

    @property
    def cautions(self) -> list[Caution]:
        """The reasons for care about the candidates' data."""
        return list(dict.fromkeys(each for design in self.designs for each in design.cautions))

    @cached_property
    def warnings(self) -> dict[str, list[Caution]]:
        """What fitting each candidate warned of, besides those."""
        shared, results = self.cautions, self.by_name.items()
        return {name: [w for w in result.warnings if w not in shared] for name, result in results}

    @cached_property
    def memories(self) -> set[Memory]:
        """The ways in which the candidates predict a row from other rows' responses."""
        return set(map(Memory.of, self.designs))

    @property
    def sets_lag_against_ar1(self) -> bool:
        """Whether a candidate with ``ar1`` lacks a lagged response that another has."""
        memories = self.memories
        return any(a.ar1 and b.lags - a.lags for a in memories for b in memories)

    def can_leave_one_out(self, folding: Folding) -> bool:
        """Return whether leave-one-out would be fair. It shows a series its later responses."""
        return not (self.sets_lag_against_ar1 or (folding.in_time and len(self.memories) > 1))

    def train_error(self, result: Predictor) -> float:
        """Return a fit's mean loss on its own rows, unless that would favour a lag over ``ar1``."""
        # The fitted values of ar1 use no earlier response.
        if self.sets_lag_against_ar1:
            return np.nan
        return self.loss.on(result, result.design.rows).mean

    def split(self, folding: Folding) -> Folds:
        """Make folds that every candidate can predict, and from the same information."""
        return self.levelled(self.predictable(folding.split(*self.designs)), folding.seed)

    def levelled(self, folds: Folds, seed: int) -> Folds:
        """Return folds in which the candidates know the same responses.

        A held-out row carries the previous response in its lag. ``ar1`` knows that response only
        if it was fitted to it, so beside such a lag the folds advance one time at a step.
        """
        if not folds.in_time and self.sets_lag_against_ar1:
            raise BayesregError(
                f"These folds would be unfair. {_UNEQUAL} Leave out folds, groups and shuffle, so "
                "that the folds follow time."
            )
        if not folds.in_time or not any(memory.ar1 for memory in self.memories):
            return folds
        if lags := [steps for memory in self.memories for steps in memory.lags]:
            # A row after a gap has no lag and is dropped, so ar1 lacks it for the next row.
            known = [has_predecessor(d, min(lags))[observed_rows(d)] for d in self.designs]
            cost = sum(result.seconds() for result in self.by_name.values())
            most = int(np.clip(_STEP_SECONDS / cost, _FEWEST_STEPS, _MOST_STEPS))
            return folds.step_by_step(np.all(known, axis=0), most, seed)
        return folds.in_stretches()

    def predictable(self, folds: Folds) -> Folds:
        """Stop holding out the rows that some candidate could not predict."""
        results = self.by_name.values()
        folds = folds.starting_when(
            lambda train: [r.refit(one_row_each(r.design).rebuilt(train)) for r in results]
        )
        return folds.predictable(r.design for r in results if r.needs_full_rank)

    def test_rows(self, test: Data | None) -> dict[str, Blocks]:
        """Return each candidate's encoding of the test rows."""
        if test is not None and self.sets_lag_against_ar1:
            raise BayesregError(
                f"The test errors would be unfair. {_UNEQUAL} Leave out test, and add its rows to "
                "the data: the folds then score the latest rows."
            )
        return dict(zip(self.by_name, encode_test(self.designs, test), strict=False))


def encode_test(designs: list[Design], test: Data | None) -> list[Blocks]:
    """Encode the test rows that are complete for every design, if there are test rows."""
    if test is None:
        return []
    rows = [design.encode(test, response=True, packed=True) for design in designs]
    usable = np.all([part.complete for part in rows], axis=0) & (rows[0].counts > 0)
    if not usable.any():
        raise BayesregError("No row of the test data is complete, so there is no test error.")
    return [
        Blocks(part.take(usable), len(design.encoder.names), design.encoder.unpack)
        for design, part in zip(designs, rows, strict=True)
    ]


def _check_response(one: Design, other: Design, both: str) -> None:
    a, b = one.encoder, other.encoder
    if a.response != b.response:
        raise BayesregError(
            f"{both} have different responses, {a.response} and {b.response}. Their errors are on "
            "different scales and their likelihoods are densities of different things, so no "
            "criterion compares them. Use one response, or functions of one, such as y and log(y)."
        )
    if (a.classes is None) != (b.classes is None):
        raise BayesregError(f"{both} cannot be compared: one is a classifier and one is not.")
    if a.classes != b.classes:
        raise BayesregError(f"{both} have different classes. Fit them to the same rows.")


def _shared(designs: dict[str, Design]) -> dict[str, Ints] | None:
    """Return where each design holds the rows that all have; None if they have the same rows."""
    indexes = [design.rows.index for design in designs.values()]
    if all(index.equals(indexes[0]) for index in indexes):
        return None
    complete = not any(design.summary.n_dropped for design in designs.values())
    if complete and all(
        _same_observations(next(iter(designs.values())), d) for d in designs.values()
    ):
        return None
    if not all(index.is_unique for index in indexes):
        raise BayesregError(
            "The candidates use different rows, which cannot be matched because row labels repeat. "
            "Call reset_index(drop=True) on the data before fitting."
        )
    labels = indexes[0]
    for index in indexes[1:]:
        labels = labels[labels.isin(index)]
    if not len(labels):
        raise BayesregError("The candidates share no rows. Fit them all to one table.")
    return {name: design.rows.index.get_indexer(labels) for name, design in designs.items()}


def _refit_to(name: str, result: Predictor, positions: Ints) -> Predictor:
    if np.array_equal(positions, np.arange(len(result.design.rows))):
        return result
    try:
        return result.refit(result.design.rebuilt(positions))
    except BayesregError as error:
        raise BayesregError(
            f"Cannot fit {name!r} to the {counted(len(positions), 'row')} that all the candidates "
            f"share. {error}"
        ) from error


def _same_observations(one: Design, other: Design) -> bool:
    if one.summary.n != other.summary.n:
        return False
    if one.encoder.response != other.encoder.response:
        names, own, its = one.encoder.response_variables, one.kept().values, other.kept().values
        return np.array_equal(one.rows.counts, other.rows.counts) and all(
            np.allclose(own[name], its[name], rtol=1e-12, atol=0) for name in names
        )
    if one.has_rows and other.has_rows:
        a, b = one.rows, other.rows
        return len(a) == len(b) and bool(
            np.allclose(response_of(a), response_of(b), rtol=1e-12, atol=0)
            and np.array_equal(a.counts, b.counts)
        )
    if not (one.encoder.schema.reducible and other.encoder.schema.reducible):
        return one.summary.fingerprint == other.summary.fingerprint
    mine, theirs = ([d.factor.means[-1], np.sqrt(d.factor.tss)] for d in (one, other))
    return np.allclose(mine, theirs, rtol=1e-9, atol=1e-9 * mine[1] / np.sqrt(one.summary.n))


def _weighted_alike(designs: list[Design]) -> bool:
    """Return whether all the candidates have the same precision weights, up to a constant."""
    if not all(design.has_rows for design in designs):
        return len({design.encoder.weights for design in designs}) == 1
    shares = [design.rows.precision / design.rows.precision[0] for design in designs]
    return all(np.allclose(share, shares[0], rtol=1e-12, atol=0) for share in shares)
