"""Any experiment, repeated at several settings, with Monte Carlo errors."""

import numbers
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayesreg._core.accuracy import Accuracy
from bayesreg._core.errors import BayesregError
from bayesreg._core.options import SEED, check_count, check_seed
from bayesreg._core.progress import progress
from bayesreg._display.formats import simulated
from bayesreg._display.records import plain
from bayesreg._display.results import Result
from bayesreg._display.tables import Table, formatted
from bayesreg._display.wording import listing

Measurements = Mapping[str, Mapping[str, float]]
MAX_REPETITIONS = 10**6


def simulate(
    trial: Callable[[Any, np.random.Generator], Measurements],
    settings: Iterable[float],
    *,
    name: str = "setting",
    repetitions: int = 100,
    seed: int = SEED,
) -> "Simulation":
    """Repeat an experiment at each of some settings, and average what it measures.

    Parameters
    ----------
    trial : callable
        Takes a setting and a NumPy generator, and returns ``{measure: {method: value}}``.
    settings : list of numbers
        Such as sample sizes.
    name : str
        What the settings are.
    repetitions : int
    seed : int
        Each trial gets a stream of its own, so more repetitions extend the same experiment.

    Returns
    -------
    Simulation
    """
    repetitions = check_count("repetitions", repetitions, 2, MAX_REPETITIONS)
    seed = check_seed(seed)
    values = list(settings) if isinstance(settings, Iterable) else []
    numeric = all(isinstance(value, numbers.Real) for value in values)
    if not values or not numeric or len(set(values)) < len(values):
        raise BayesregError("settings must be a list of distinct numbers.")
    rows = []
    with progress("Simulating", len(values) * repetitions) as advance:
        for place, setting in enumerate(values):
            for repetition in range(repetitions):
                rows.append(_flat(trial(setting, np.random.default_rng([seed, place, repetition]))))
                if rows[-1].keys() != rows[0].keys():
                    raise BayesregError("Every trial must return the same measures and methods.")
                advance(1)
    columns = pd.MultiIndex.from_tuples(rows[0], names=["measure", "method"])
    outcomes = np.array([[row[key] for key in columns] for row in rows])
    outcomes = outcomes.reshape(len(values), repetitions, -1)
    index = pd.Index(values, name=str(name))
    errors = outcomes.std(axis=1, ddof=1) / np.sqrt(repetitions)
    frames = (pd.DataFrame(array, index, columns) for array in (outcomes.mean(axis=1), errors))
    return Simulation(next(frames), next(frames), repetitions, seed)


def _flat(outcome: Measurements) -> dict[tuple[str, str], float]:
    try:
        flat = {(str(m), str(k)): float(v) for m, own in outcome.items() for k, v in own.items()}
    except (AttributeError, TypeError, ValueError):
        flat = {}
    if not flat:
        raise BayesregError("A trial must return numbers, as {measure: {method: value}}.")
    for (measure, method), value in flat.items():
        if not np.isfinite(value):
            raise BayesregError(f"A trial gave {value} for {measure!r} of {method!r}.")
    return flat


def simulated_table(
    title: str, means: pd.DataFrame, errors: pd.DataFrame, accuracy: Accuracy, caption: str
) -> Table:
    """Follow each column of ``means`` by its Monte Carlo error, and round it to suit."""
    pairs = [part for name in means for part in (means[name], errors[name].rename(f"{name} mcse"))]
    formats = dict(pair for name in means for pair in simulated(name, f"{name} mcse").items())
    heads = {f"{name} mcse": "Monte Carlo error" for name in means}
    return formatted(Table(title, pd.concat(pairs, axis=1), accuracy, caption), formats, heads)


@dataclass(frozen=True, eq=False, repr=False)
class Simulation(Result):
    """The averages of a repeated experiment, as `simulate` returns them.

    Attributes
    ----------
    means, errors : DataFrame
        A row for each setting and a column for each measure and method: the averages, and their
        Monte Carlo standard errors.
    repetitions, seed : int
    """

    means: pd.DataFrame
    errors: pd.DataFrame
    repetitions: int
    seed: int

    @property
    def _measures(self) -> list[str]:
        return list(self.means.columns.unique("measure"))

    @property
    def title(self) -> str:
        """One line that says what this is."""
        return f"Simulation over {self.means.index.name}"

    def findings(self) -> list[str]:
        """Return the main conclusions in plain sentences, the most important first."""
        index, found = self.means.index, []
        for measure in self._measures:
            courses = [
                f"between {values.min():.3g} and {values.max():.3g} for {method}"
                if not _monotone(values, self.errors[measure][method])
                else f"{'up' if values.iloc[-1] > values.iloc[0] else 'down'} from "
                f"{values.iloc[0]:.3g} to {values.iloc[-1]:.3g} for {method}"
                for method, values in self.means[measure].items()
            ]
            found.append(
                f"{measure}, as {index.name} goes from {index[0]:g} to {index[-1]:g}: "
                f"{listing(courses)}."
            )
        return found

    def tables(self) -> dict[str, Table]:
        """Return a table for each measure, by its name."""
        tables, how = {}, f"{self.repetitions:,} repetitions"
        caption = "Each mean is followed by its Monte Carlo standard error."
        for measure in self._measures:
            means, errors = self.means[measure], self.errors[measure]
            accuracy = Accuracy("sampled", how, errors.max(axis=None))
            tables[measure] = simulated_table(measure, means, errors, accuracy, caption)
        return tables

    def to_dict(self) -> dict[str, Any]:
        """Return plain values, with None for one that does not exist."""
        parts = {
            name: {measure: frame[measure].to_dict("list") for measure in self._measures}
            for name, frame in [("means", self.means), ("errors", self.errors)]
        }
        settings = self.means.index.tolist()
        return plain(
            {"settings": settings, "repetitions": self.repetitions, "seed": self.seed, **parts}
        )


def _monotone(values: pd.Series, errors: pd.Series) -> bool:
    """Return whether the ends differ beyond chance, and no step clearly goes the other way."""
    v, e = values.to_numpy(), errors.to_numpy()
    direction = np.sign(v[-1] - v[0])
    steady = np.all(direction * np.diff(v) >= -2 * np.hypot(e[1:], e[:-1]))
    return bool(steady and abs(v[-1] - v[0]) > 2 * np.hypot(e[0], e[-1]))
