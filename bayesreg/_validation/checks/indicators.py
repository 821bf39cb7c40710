"""An average against PyMC's own walk over its inclusion indicators."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pymc as pm
import xarray as xr

from bayesreg._averaging.averaged import Averaged
from bayesreg._core.arrays import Floats
from bayesreg._core.progress import progress
from bayesreg._display.wording import counted
from bayesreg._validation.checks.draws import SELDOM
from bayesreg._validation.claims.comparisons import Compared, Series, compare_share
from bayesreg._validation.claims.result import Validation, extended
from bayesreg._validation.pymc.diagnostics import diagnose
from bayesreg._validation.pymc.settings import quiet
from bayesreg._validation.twins.choices import Choices

_TUNE = 500
_RARE = 0.01  # models below this probability are compared together


def check_indicators(
    found: Validation, average: Averaged, model: pm.Model, **sampling: int
) -> Validation:
    """Add the comparisons of PyMC's visits to the models with an average's probabilities."""
    choices = Choices.of(average)
    models = choices.every_model()
    trace = _sample(model, len(models), **sampling)
    visited = trace["posterior"]["model"].to_numpy()
    listed, table = average.leaders
    reported = dict(zip(map(bytes, listed), table["probability"], strict=True))
    claimed = np.array([reported.get(bytes(each), 0.0) for each in models])
    shares = np.bincount(visited.ravel(), minlength=len(models)) / visited.size

    rows = [
        *_of_models(choices.labels(models), claimed, shares, visited),
        *_of_terms(average, trace["posterior"]["included"].to_numpy()),
        *_of_coefficients(average, trace["posterior"].dataset["coefficients"]),
    ]
    if average.search != "enumerate":
        rows = [_with_own_error(row, average) for row in rows]
    # The chains must agree on every model that they visit often, whatever its number.
    often = np.flatnonzero((shares > SELDOM) & (shares < 1 - SELDOM))
    visits = ("chain", "draw", "often"), visited[..., None] == often
    watched = trace.copy()
    watched["posterior"] = trace["posterior"].to_dataset().assign(visits=visits)
    names = [rv.name for rv in model.free_RVs if rv.name != "model"]
    problems = diagnose(watched, names + ["visits"] * bool(len(often))).problems
    if np.any(np.ptp(visited, axis=1) == 0) and claimed.max() < 1 - _RARE:
        problems.append("A chain never left one model.")
    note = (
        f"PyMC also sampled the inclusion indicators. Its visits to the "
        f"{counted(len(models), 'model')} are {abs(shares - claimed).sum() / 2:.2g} from their "
        "probabilities in total variation."
    )
    problems = [f"Sampling the indicators: {problem}" for problem in problems]
    return extended(found, rows, problems=problems, notes=[note])


def _sample(model: pm.Model, count: int, *, draws: int, chains: int, seed: int) -> xr.DataTree:
    with model, quiet(), progress("Sampling the indicators", chains * (draws + _TUNE)) as advance:
        # PyMC's "proportional" proposal fails when one model dominates, so propose uniformly, and
        # often enough that each draw tries most of the models.
        jump = pm.CategoricalGibbsMetropolis([model["model"]])
        jump.dimcats *= count * (count > 1)
        return pm.sample(
            draws, tune=_TUNE, chains=chains, cores=1, random_seed=seed,
            step=[pm.NUTS(model.continuous_value_vars, target_accept=0.9), jump],
            progressbar=False, compute_convergence_checks=False,
            callback=lambda trace, draw: advance(1),
        )  # fmt: skip


def _of_models(
    labels: list[str], claimed: Floats, shares: Floats, visited: np.ndarray
) -> Iterator[Compared]:
    rare = np.maximum(claimed, shares) < _RARE
    groups = [(labels[i], [i]) for i in np.flatnonzero(~rare)]
    groups += [("the improbable models", list(np.flatnonzero(rare)))] * bool(rare.any())
    for label, members in groups:
        row = compare_share(label, claimed[members].sum(), np.isin(visited, members))
        yield replace(row, detail="by visits")


def _of_terms(average: Averaged, included: np.ndarray) -> Iterator[Compared]:
    for i, (term, claimed) in enumerate(average.inclusion["posterior"].items()):
        row = compare_share(f"including {term}", claimed, included[..., i] > 0)
        yield replace(row, detail="by visits")


def _of_coefficients(average: Averaged, draws: xr.DataArray) -> Iterator[Compared]:
    summary = average.estimates
    for name in draws["coefficient"].to_numpy():
        values = draws.sel(coefficient=name).to_numpy()
        mean, sd = summary.loc[name, ["mean", "sd"]]
        if np.mean(values != 0) >= SELDOM and np.isfinite(sd):
            series = Series(f"averaged coefficients[{name}]", values)
            yield replace(series.compare_mean(mean), needed=False)
            yield replace(series.compare_sd(sd), needed=False)


def _with_own_error(row: Compared, average: Averaged) -> Compared:
    """Allow for the Monte Carlo error of an average that was itself sampled."""
    if row.obstacle:
        return row
    own = max(average.accuracy[kind].error or 0.0 for kind in ("probabilities", "sets"))
    # The error bounds that of any probability, so twice it bounds that of a mean, in sds.
    mcse = np.hypot(row.mcse, own if row.statistic == "probability" else 2 * own * row.unit)
    return replace(row, mcse=mcse, z=(row.claimed - row.estimate) / mcse)
