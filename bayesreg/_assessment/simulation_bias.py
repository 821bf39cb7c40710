"""Bias, variance and optimism of any learner, by simulation from a known truth."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesreg._assessment.classical import check_sigma
from bayesreg._assessment.criteria import HEADS
from bayesreg._assessment.simulation import MAX_REPETITIONS, simulated_table
from bayesreg._assessment.simulation_learners import as_learner, exact_errors, one_for_each
from bayesreg._core.accuracy import Accuracy
from bayesreg._core.arrays import Floats
from bayesreg._core.errors import BayesregError
from bayesreg._core.facade import Facade
from bayesreg._core.options import SEED, check_count, check_seed
from bayesreg._core.progress import progress
from bayesreg._display.records import plain
from bayesreg._display.results import Result
from bayesreg._display.tables import Table, formatted
from bayesreg._display.wording import listing

_TEST_POINTS = 1000
_MAX_PREDICTIONS = 10**8


def bias_variance(
    learners: Any,
    truth: Callable[[pd.DataFrame], Any],
    inputs: Any,
    *,
    sigma: float,
    n: int | None = None,
    test: Any = None,
    repetitions: int = 100,
    seed: int = SEED,
) -> "BiasVariance":
    """Split learners' squared error into bias², variance and noise, and measure their optimism.

    Every learner sees the same simulated data sets, whose response is the column ``y``.

    Parameters
    ----------
    learners : learner, or dict of learners by name
        A learner is a formula, for least squares; a scikit-learn regressor; or a function that
        takes the training table and returns a fit, or a function of new inputs.
    truth : callable
        Takes a table of inputs and returns the true mean response of each row.
    inputs : DataFrame, dict or callable
        A fixed design; or a function of a NumPy generator and a count that draws one, as in
        ``lambda rng, n: {"x": rng.uniform(0, 2, n)}``.
    sigma : float
        The sd of the Gaussian noise.
    n : int, optional
        The rows in each drawn design.
    test : DataFrame or dict, optional
        Where to measure bias and variance: by default the fixed design, or 1,000 drawn inputs.
    repetitions, seed : int

    Returns
    -------
    BiasVariance
    """
    repetitions = check_count("repetitions", repetitions, 3, MAX_REPETITIONS)
    rng, noise = np.random.default_rng(check_seed(seed)), check_sigma(sigma)
    named = learners if isinstance(learners, Mapping) else {_name(learners): learners}
    if noise is None or not named or not callable(truth):
        raise BayesregError("bias_variance needs a learner, a function as the truth, and sigma.")
    drawn = callable(inputs)
    if n is not None and not drawn:
        raise BayesregError("n applies to drawn inputs. A fixed design has its own rows.")
    n = check_count("n", n) if drawn else len(_table(inputs))
    default = partial(inputs, rng, _TEST_POINTS) if drawn else lambda: inputs
    points = _table(default() if test is None else test)
    if repetitions * (n + len(points)) > _MAX_PREDICTIONS:
        raise BayesregError(f"Repetitions times rows is limited to {_MAX_PREDICTIONS:,}.")
    if drawn:
        designs = [_table(inputs(rng, n), n) for _ in range(repetitions)]
    else:
        designs = [_table(inputs)] * repetitions
    if set(designs[0]) != set(points):
        raise BayesregError(f"test must have the inputs' columns: {listing(designs[0])}.")
    at_points = one_for_each(truth(points), points, "truth")
    means = np.array([one_for_each(truth(x), x, "truth") for x in designs])
    responses = means + noise * rng.standard_normal(means.shape)
    estimates, errors, exact = {}, {}, {}
    with progress(
        "Simulating", len(named) * repetitions, instead="Use fewer repetitions."
    ) as advance:
        for name, given in named.items():
            learn = as_learner(str(name), given)
            found = np.empty((repetitions, n + len(points)))
            for row, x, y in zip(found, designs, responses, strict=True):
                everywhere = pd.concat([x, points], ignore_index=True)
                row[:] = learn(x, y, everywhere)
                advance(1)
            gaps = found[:, :n] - means, found[:, n:] - at_points
            estimates[name], errors[name] = _estimate(
                *gaps, responses - means, noise, drawn and test is None
            )
            if not drawn:
                exact[name] = exact_errors(
                    learn, x, everywhere, responses, found, np.r_[means[0], at_points], noise
                )
    table, spread = (pd.DataFrame(part).T.rename_axis("learner") for part in (estimates, errors))
    known = pd.DataFrame({name: values for name, values in exact.items() if values}, dtype=float).T
    accuracy = Accuracy("sampled", f"{repetitions:,} repetitions", spread.max(axis=None))
    trials = Trials(drawn, accuracy)
    return BiasVariance(trials, table, spread, known.reindex_like(table), n, repetitions, seed)


def _name(learner: Any) -> str:
    name = getattr(learner, "__name__", type(learner).__name__)
    return learner if isinstance(learner, str) else name


def _table(inputs: Any, rows: int | None = None) -> pd.DataFrame:
    try:
        table = pd.DataFrame(inputs if isinstance(inputs, Mapping | pd.DataFrame) else None)
    except ValueError:
        table = pd.DataFrame()
    if table.empty or "y" in table or len(table) != (rows or len(table)):
        raise BayesregError(
            "Inputs must be a DataFrame or a dict of columns, with the rows asked for and no "
            "column y, which the simulation adds."
        )
    return table.reset_index(drop=True)


def _estimate(
    fitted: Floats, tested: Floats, shocks: Floats, noise: float, points_drawn: bool
) -> tuple[dict[str, float], dict[str, float]]:
    """Return estimates and standard errors, from gaps to the truth at training and test rows."""
    count, squares = len(tested), np.mean(tested**2, axis=1)
    # Products of different repetitions estimate bias² without the variance / count in mean².
    products = tested * (tested.sum(axis=0) - tested) / (count - 1)
    paired = products.mean(axis=1)
    bias2 = (2 * (count - 1) * paired - count * paired.mean()) / (count - 2)  # jackknife values
    by_repetition = {
        "train_error": np.mean((fitted - shocks) ** 2, axis=1),
        "test_error": noise**2 + squares,
        "bias2": bias2,
        "variance": squares - bias2,
        "noise": np.full(count, noise**2),
        "in_sample_error": noise**2 + np.mean(fitted**2, axis=1),
        "optimism": 2 * np.mean(fitted * shocks, axis=1),
    }
    variances = {
        name: np.var(values - values[0], ddof=1) / count for name, values in by_repetition.items()
    }
    if points_drawn:  # all repetitions share the test points, so their error does not average out
        total, bias = np.mean(tested**2, axis=0), products.mean(axis=0)
        for name, values in {"test_error": total, "bias2": bias, "variance": total - bias}.items():
            variances[name] += values.var(ddof=1) / len(values)
    means = {name: float(values.mean()) for name, values in by_repetition.items()}
    return means, {name: float(np.sqrt(value)) for name, value in variances.items()}


class Trials(NamedTuple):
    """Whether each repetition drew a new design, and the largest Monte Carlo error."""

    drawn: bool
    accuracy: Accuracy


@dataclass(frozen=True, eq=False, repr=False)
class BiasVariance(Result, Facade[Trials]):
    """Learners' errors by source, as `bias_variance` returns them.

    Attributes
    ----------
    means, errors : DataFrame
        Estimates and their Monte Carlo standard errors, by learner. ``test_error`` is ``bias2`` +
        ``variance`` + ``noise``. ``in_sample_error``, on fresh responses at the training inputs, is
        ``train_error`` + ``optimism``. An estimate of a ``bias2`` near zero can be negative.
    exact : DataFrame
        The exact values for a linear smoother at a fixed design of up to 2,000 rows; else NaN.
    n : int
    repetitions : int
    seed : int
    """

    means: pd.DataFrame
    errors: pd.DataFrame
    exact: pd.DataFrame
    n: int
    repetitions: int
    seed: int

    @property
    def title(self) -> str:
        """One line that says what this is."""
        return f"Bias and variance with {self.n:,} {'drawn' if self._inner.drawn else 'fixed'} rows"

    def findings(self) -> list[str]:
        """Return the main conclusions in plain sentences, the most important first."""
        best, flattered = self.means["test_error"].idxmin(), self.means["train_error"].idxmin()
        row, error = self.means.loc[best], self.errors.at[best, "test_error"]
        which = "lowest test error" if len(self.means) > 1 else "test error"
        found = [
            f"The {which} is {row['test_error']:.4g} ± "
            f"{error:.1g}, for {best}: bias² {row['bias2']:.2g}, variance {row['variance']:.2g} "
            f"and noise {row['noise']:.4g}.",
            f"Its training error is {row['train_error']:.4g} and its optimism "
            f"{row['optimism']:.2g}.",
        ]
        if flattered != best:
            found.append(f"Training error alone would choose {flattered}.")
        return found

    def tables(self) -> dict[str, Table]:
        """Return the tables ``test``, ``training`` and, for linear smoothers, ``exact``."""

        def part(title: str, sum_of: str, *names: str) -> Table:
            caption = f"The first column is {sum_of}. Each mean is followed by its standard error."
            means = self.means[list(names)]
            return simulated_table(title, means, self.errors, self._inner.accuracy, caption)

        fresh = "Error on fresh data", "bias² plus variance plus the noise"
        fitted = "Error at the training inputs", "the training error plus its optimism"
        tables = {
            "test": part(*fresh, "test_error", "bias2", "variance"),
            "training": part(*fitted, "in_sample_error", "train_error", "optimism"),
        }
        if len(exact := self.exact.dropna()):
            caption = "What the simulation estimates, for the learners that are linear in y."
            tables["exact"] = Table(
                "Exact values", exact, Accuracy("exact", "the smoother matrix"), caption
            )
        heads = HEADS | {
            "bias2": "Squared bias",
            "variance": "Variance",
            "noise": "Noise",
            "in_sample_error": "In-sample error",
        }
        return {key: formatted(t, heads=heads, stub=["Learner"]) for key, t in tables.items()}

    def to_dict(self) -> dict[str, Any]:
        """Return plain values, with None for one that does not exist."""
        frames = {
            name: getattr(self, name).to_dict("index") for name in ("means", "errors", "exact")
        }
        return plain({"n": self.n, "repetitions": self.repetitions, "seed": self.seed, **frames})
