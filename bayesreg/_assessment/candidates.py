"""What assessment needs from any result: to name it, refit it and predict from it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from bayesreg._averaging.average import Average
from bayesreg._core.arrays import Floats, Ints
from bayesreg._core.errors import BayesregError
from bayesreg._core.shapes import StudentT
from bayesreg._data.design import Design, build_design
from bayesreg._data.rows import Rows
from bayesreg._data.source import Data
from bayesreg._display.results import Result
from bayesreg._display.wording import counted
from bayesreg._fitting.fit import Fit
from bayesreg._fitting.least_squares import LeastSquares
from bayesreg._fitting.regression import Regression
from bayesreg._models.registry import as_prior
from bayesreg.priors import Prior

MAX_CANDIDATES = 1_000

# A Fit, Average, LeastSquares or Classifier.
Candidate = Any
Candidates = Sequence[Result] | Mapping[str, Result] | Sequence[str] | Mapping[str, str]


def check_candidate(result: object) -> Candidate:
    """Return a result that can be assessed."""
    if not isinstance(result, Result) or not hasattr(result, "_refit"):
        raise BayesregError(
            "A candidate must be the result of fit, average, least_squares or classify; "
            f"got {type(result).__name__}."
        )
    return result


def classifies(result: Candidate) -> bool:
    """Return whether the response is a class."""
    return result._design.encoder.classes is not None


def method_of(result: Candidate) -> str:
    """Return a few words for how a result was fitted."""
    if isinstance(result, Regression):
        return str(result.prior._label)
    if not isinstance(result, LeastSquares):
        return str(result.method)
    if result.penalty:
        return f"penalty {result.penalty:g}, norm {result.norm:g}"
    tuned = result._method.ridge
    if isinstance(tuned, str):
        return f"ridge by {tuned}"
    return f"ridge {tuned:g}" if tuned else "least squares"


def full_rank_designs(results: Iterable[Candidate]) -> list[Design]:
    """Return the designs of the results that have no prior or penalty to fall back on."""

    def needs(result: Candidate) -> bool:
        if classifies(result):
            return result._generative or not result._has_posterior
        if isinstance(result, LeastSquares):
            return not (result.ridge or result.penalty)
        return result.prior._needs_full_rank

    return [result._design for result in results if needs(result)]


def refit_cost(result: Candidate) -> float:
    """Return roughly the seconds that one refit takes, by a rule that is the same everywhere."""
    design = result._design
    n, k = design.summary.n, len(design.encoder.names)
    rows = n * k * (2e-8 + 1e-9 * min(n, k))
    models = min(getattr(result, "n_models", 1), 2**20)
    if classifies(result):
        models = float(result._arrays.get("n_models", 1))
        return float(5e-3 + 10 * rows * models + 1e-4 * models)
    if isinstance(result, LeastSquares):
        searches = result.penalty or isinstance(result._method.ridge, str)
        return float((2e-3 + rows) * (10 if searches else 1))
    return float(4e-3 + rows + 2e-6 * n + 1e-4 * models)


def scoring_cost(result: Candidate, loss: str) -> float:
    """Return, likewise, the seconds to score every row, if the loss needs more than a mean."""
    if not isinstance(result, Regression) or loss == "squared":
        return 0.0
    return float(2e-5 * result.n * min(getattr(result, "n_models", 1), 2**20))


@dataclass(frozen=True, eq=False)
class Forecast:
    """Predictions for some rows: a mean or the most probable class, and a log density.

    ``median`` is given where the predictive distribution can be skewed.
    """

    point: Floats
    log_density: Callable[[Floats], Floats]
    median: Callable[[], Floats] | None = None

    def loss(self, name: str, y: Floats) -> Floats:
        """Return each row's loss if its response is ``y``, from the prediction that suits it."""
        if name == "deviance":
            return -2 * self.log_density(y)
        if name == "zero-one":
            return (self.point != y).astype(float)
        if name == "absolute":
            return np.abs(y - (self.median() if self.median else self.point))
        return (y - self.point) ** 2


def forecast(result: Candidate, rows: Rows) -> Forecast:
    """Predict complete rows."""
    if classifies(result):
        logs = result._log_probabilities(rows)
        best = logs.argmax(axis=1).astype(float)
        return Forecast(best, lambda y: logs[np.arange(len(y)), y.astype(np.intp)])
    if isinstance(result, LeastSquares):
        mean = result._mean(rows)
        sd = np.sqrt((result.noise_variance or np.nan) / rows.precision)
        return Forecast(mean, lambda y: StudentT(np.inf).logpdf((y - mean) / sd) - np.log(sd))
    offset = np.zeros(len(rows)) if rows.offset is None else rows.offset
    parts, noise = rows_at_once(rows), 1 / rows.precision
    blocks = [
        result.posterior._linear(rows.x[p], rows.index[p], offset[p], noise[p]) for p in parts
    ]
    return Forecast(
        np.concatenate([block.mean for block in blocks]),
        lambda y: np.concatenate([b.logpdf(y[p]) for b, p in zip(blocks, parts, strict=True)]),
        cache(lambda: np.concatenate([block.quantile(0.5) for block in blocks])),
    )


def rows_at_once(rows: Rows) -> list[slice]:
    """Divide rows into blocks, so that no working array is the size of the design."""
    step = max(1, 2**20 // rows.x.shape[1])
    return [slice(start, start + step) for start in range(0, len(rows), step)]


def gather(
    candidates: Candidates,
    data: Data | None = None,
    prior: Prior | str | None = None,
    **roles: Any,
) -> dict[str, Candidate]:
    """Return named results, fitting any formulas to the same rows."""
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
        names = _names(results)
    if isinstance(candidates, Mapping):
        names = [str(name) for name in candidates]
    for name in pd.Index(names)[pd.Index(names).duplicated()]:
        raise BayesregError(f"The candidate {name!r} is listed twice.")
    return dict(zip(names, results, strict=True))


def _fit_formulas(
    formulas: list[str], data: Data | None, prior: Prior | str | None, roles: dict[str, Any]
) -> list[Fit]:
    if data is None:
        raise BayesregError("A formula needs data. Pass them, or pass fitted results.")
    prior = as_prior("zellner-siow" if prior is None else prior)
    design = build_design(formulas, data, **roles)
    if len(formulas) == 1:
        return [Fit._of(design, prior)._warned()]
    prior = prior._bind(design.encoder.names, design.encoder.has_intercept)
    fits = []
    for position, formula in enumerate(formulas):
        columns = np.flatnonzero(design.encoder.candidates[position])
        own = design.recoded(design.encoder.candidate(position))
        try:
            fits.append(Fit._of(own, prior._marginal(columns))._warned())
        except BayesregError as error:
            raise BayesregError(f"Cannot fit {formula!r}. {error}") from error
    return fits


def _names(results: list[Candidate]) -> list[str]:
    """Name each result by its formula, and by its method too if the methods differ."""
    names = [f"{'average of ' * isinstance(r, Average)}{r.formula}" for r in results]
    methods = [method_of(result) for result in results]
    if len(set(methods)) > 1:
        alike = len(set(names)) == 1
        names = [m if alike else f"{n} [{m}]" for n, m in zip(names, methods, strict=True)]
    return [
        name if names.count(name) == 1 else f"{name} #{place + 1}"
        for place, name in enumerate(names)
    ]


def on_same_rows(results: dict[str, Candidate]) -> tuple[dict[str, Candidate], list[str]]:
    """Refit the candidates to the rows that they share, and say so if that changes any."""
    designs = {name: result._design for name, result in results.items()}
    (first_name, first), *others = designs.items()
    for name, design in others:
        _check_response(first, design, f"{first_name!r} and {name!r}")
    notes = []
    if all(design.has_rows for design in designs.values()) and (shared := _shared(designs)):
        results = {name: _refit_to(name, results[name], shared[name]) for name in results}
        notes.append(
            "The candidates used different rows, so all were refitted to the "
            f"{counted(len(shared[first_name]), 'row')} that they share."
        )
    for name, _ in others:
        if not _same_observations(results[first_name]._design, results[name]._design):
            raise BayesregError(
                f"{first_name!r} and {name!r} were fitted to different data, so their scores "
                "cannot be compared. Fit them all to one table, with the same frequencies."
            )
    return results, notes


def _check_response(one: Design, other: Design, both: str) -> None:
    a, b = one.encoder, other.encoder
    if a.response != b.response:
        raise BayesregError(
            f"{both} have different responses, {a.response} and {b.response}. Their errors are on "
            "different scales and their likelihoods are densities of different things, so no "
            "criterion compares them. Use one response for all the candidates."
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


def _refit_to(name: str, result: Candidate, positions: Ints) -> Candidate:
    if np.array_equal(positions, np.arange(len(result._design.rows))):
        return result
    try:
        return result._refit(result._design.rebuilt(positions))
    except BayesregError as error:
        raise BayesregError(
            f"Cannot fit {name!r} to the {counted(len(positions), 'row')} that all the candidates "
            f"share. {error}"
        ) from error


def _same_observations(one: Design, other: Design) -> bool:
    if one.summary.n != other.summary.n:
        return False
    if one.has_rows and other.has_rows:
        a, b = one.rows, other.rows
        return len(a) == len(b) and bool(
            np.allclose(response_of(a), response_of(b), rtol=1e-12, atol=0)
            and np.array_equal(a.counts, b.counts)
        )
    if one.encoder.classes is not None:
        return one.summary.fingerprint == other.summary.fingerprint
    mine, theirs = ([d.factor.means[-1], np.sqrt(d.factor.tss)] for d in (one, other))
    return np.allclose(mine, theirs, rtol=1e-9, atol=1e-9 * mine[1] / np.sqrt(one.summary.n))


def response_of(rows: Rows) -> Floats:
    """Return the response, with any offset still in it."""
    return rows.target if rows.y is None else rows.y


def weighted_alike(results: Mapping[str, Candidate]) -> bool:
    """Return whether all the candidates have the same precision weights, up to a constant."""
    designs = [result._design for result in results.values()]
    if not all(design.has_rows for design in designs):
        return len({design.encoder.weights for design in designs}) == 1
    shares = [design.rows.precision / design.rows.precision[0] for design in designs]
    return all(np.allclose(share, shares[0], rtol=1e-12, atol=0) for share in shares)
