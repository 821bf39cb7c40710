"""Exact leave-one-out beside ArviZ's estimate of it from posterior draws."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesreg._assessment.assess import Assessment
from bayesreg._assessment.candidates import gather
from bayesreg._assessment.compare import Comparison
from bayesreg._assessment.loo import LeaveOneOut, leave_one_out
from bayesreg._assessment.narrative import quoted
from bayesreg._averaging.average import Average
from bayesreg._core.accuracy import Accuracy
from bayesreg._core.errors import BayesregError
from bayesreg._core.facade import Facade, inner
from bayesreg._core.options import SEED, check_count, check_seed
from bayesreg._data.design.design import Design
from bayesreg._display.cautions import Caution
from bayesreg._display.records import plain
from bayesreg._display.results import Result
from bayesreg._display.tables import Table, formatted
from bayesreg._display.wording import counted
from bayesreg._fitting.fit import Fit
from bayesreg._fitting.observations import with_observations
from bayesreg._fitting.regression import Regression

MOST_CANDIDATES = 4
_EXACT = Accuracy("exact", "closed form, or quadrature over g")
MOST_ROWS = 2_000
_MOST_VALUES = 2 * 10**7  # draws times rows


def psis_loo(result: Result, *, draws: int = 1000, chains: int = 4, seed: int = SEED) -> "PsisLoo":
    """Set the exact ``elpd_loo`` beside ArviZ's Pareto-smoothed importance sampling estimate.

    The estimate uses PyMC's draws from the model's twin; for an average, draws from the exact
    posterior. Beyond 2,000 observations, both sums cover the same random 2,000.

    Parameters
    ----------
    result : Fit, Average, Assessment or Comparison
        Of a comparison, the four candidates with the highest ``elpd_loo`` are sampled.
    draws, chains : int
        The draws are for each chain.
    seed : int

    Returns
    -------
    PsisLoo
    """
    draws, chains = check_count("draws", draws, 100, 20_000), check_count("chains", chains, 1, 16)
    seed, exact = check_seed(seed), exact_values(result)
    if not exact:
        raise BayesregError(
            "psis_loo needs a fit or an average with an exact elpd_loo, or an assessment or "
            "comparison of one."
        )
    design = inner(next(iter(exact.values()))).design
    n, most = design.summary.n, min(MOST_ROWS, _MOST_VALUES // (draws * chains))
    chosen = np.sort(np.random.default_rng(seed).choice(n, min(n, most), replace=False))
    positions = np.searchsorted(np.cumsum(design.rows.counts), chosen, side="right")
    leading = sorted(exact, key=lambda name: -exact[name].elpd)[:MOST_CANDIDATES]
    summaries, rows, problems = {}, {}, []
    for name in (name for name in exact if name in leading):
        analysis: Any = inner(exact[name]).predictor
        fitted = Average(analysis) if analysis.kind == "average" else Fit(analysis)
        estimate, source, faults = _estimate(fitted, positions, draws, chains, seed)
        problems += [Caution(f"{quoted(name)}: {fault}", "poor-sampling") for fault in faults]
        jacobian = np.broadcast_to(inner(exact[name]).log_jacobian, len(design.rows))[positions]
        rows[name] = part = pd.DataFrame(
            {
                "exact": exact[name].rows["elpd"].iloc[positions],
                "psis": estimate.elpd_i.to_numpy() + jacobian,
                "pareto_k": estimate.pareto_k.to_numpy(),
            }
        )
        summaries[name] = {
            "exact": part["exact"].sum(),
            "psis": part["psis"].sum(),
            "gap": part["psis"].sum() - part["exact"].sum(),
            "max_pareto_k": part["pareto_k"].max(),
            "unreliable_rows": int(np.sum(~(part["pareto_k"] <= estimate.good_k))),
            "draws_from": source,
        }
    notes = [f"Both sums cover a random {most:,} of the {n:,} observations."] * (n > most)
    if len(leading) < len(exact):
        notes.append(f"These are the best {len(leading)} of {len(exact):,} candidates.")
    table = pd.DataFrame.from_dict(summaries, orient="index").rename_axis("candidate")
    way = Accuracy("sampled", f"importance sampling on {draws * chains:,} draws")
    ways = (exact[name].accuracy for name in leading)
    ours = max(ways, key=lambda each: (each.kind != "exact", each.error or 0))
    ours = _EXACT if ours.kind == "exact" else ours
    smoothing = Smoothing(design, float(estimate.good_k), way, ours)
    return PsisLoo(smoothing, table, rows, tuple(notes), tuple(problems))


def exact_values(result: object) -> dict[str, LeaveOneOut]:
    """Return the leave-one-out values of each Bayesian regression in a result that has them."""
    found: dict[str, Any] = {}
    if isinstance(result, Regression):
        found = {name: leave_one_out(result) for name in gather([result])}
    elif isinstance(result, Assessment | Comparison):
        found = {name: score.loo for name, score in inner(result).by_name.items()}
    return {name: loo for name, loo in found.items() if loo and np.isfinite(loo.elpd)}


def _estimate(
    result: Regression, positions: np.ndarray, draws: int, chains: int, seed: int
) -> tuple[Any, str, list[str]]:
    """Return ArviZ's pointwise estimate, where its draws came from, and any faults in them."""
    import arviz as az

    from bayesreg._validation.checks.fit import stacked
    from bayesreg._validation.export.trees import as_datatree
    from bayesreg._validation.pymc.reuse import reused
    from bayesreg._validation.pymc.sampler import sampler_for
    from bayesreg._validation.pymc.settings import in_turn, quiet
    from bayesreg._validation.twins import twin_for

    analysis = inner(result)
    if isinstance(result, Average):
        source, faults = "the exact posterior", []
        drawn = analysis.posterior.draw(chains * draws, np.random.default_rng(seed))
    else:
        twin = twin_for(analysis.model)
        with in_turn():
            model = reused(twin.build(analysis.retained[0]))
            trace, diagnostics = sampler_for(model).sample_well(draws, chains, seed)
        drawn, source, faults = twin.read(stacked(trace)), "PyMC", list(diagnostics.problems)
    rows = with_observations(analysis.design, positions).rows
    tree = as_datatree(analysis, drawn, chains, rows, seed)
    with quiet():  # about Pareto k, which the result reports
        return az.loo(tree, pointwise=True), source, faults


class Smoothing(NamedTuple):
    """What the importance sampling ran on, and the largest Pareto k that it trusts."""

    design: Design
    good_k: float
    accuracy: Accuracy
    own: Accuracy  # of the values that it is set beside


@dataclass(frozen=True, eq=False, repr=False)
class PsisLoo(Result, Facade[Smoothing]):
    """Exact and importance-sampled leave-one-out, as `psis_loo` returns them."""

    _table: pd.DataFrame
    _rows: dict[str, pd.DataFrame]
    _notes: tuple[str, ...]
    _problems: tuple[Caution, ...]

    @property
    def table(self) -> pd.DataFrame:
        """By candidate: the ``exact`` and ``psis`` sums, their ``gap``, and the Pareto k."""
        return self._table.copy()

    @property
    def rows(self) -> dict[str, pd.DataFrame]:
        """For each candidate, by observation: ``exact``, ``psis`` and ``pareto_k``."""
        return {name: frame.copy() for name, frame in self._rows.items()}

    @property
    def title(self) -> str:
        """One line that says what this is."""
        return "Exact leave-one-out beside ArviZ's PSIS estimate"

    def findings(self) -> list[str]:
        """Return the main conclusions in plain sentences, the most important first."""
        whose = "the exact" if self._inner.own.kind == "exact" else "bayesreg's own"
        found = [
            f"For {quoted(name)}, {whose} elpd is {row['exact']:,.2f}, and PSIS on draws "
            f"from {row['draws_from']} gives {row['psis']:,.2f}."
            for name, row in self._table.iterrows()
        ]
        return [*found, *self._notes]

    def cautions(self) -> list[Caution]:
        """Return the reasons for care with this result, each with what to do about it."""
        return [*self._problems] + [
            Caution(
                f"{quoted(name)}: PSIS is unreliable for {counted(count, 'row')} with a Pareto k "
                f"above {self._inner.good_k:.2g}. Use bayesreg's own value.",
                "pareto-k",
            )
            for name, count in self._table["unreliable_rows"].items()
            if count
        ]

    def tables(self) -> dict[str, Table]:
        """Return the table ``psis``."""
        accuracy = dict.fromkeys(self._table.columns[1:-1], self._inner.accuracy)
        accuracy = {"exact": self._inner.own} | accuracy
        caption = (
            "PSIS estimates the exact sum from posterior draws. It is unreliable, and usually too "
            f"high, for a row whose Pareto k is above {self._inner.good_k:.2g}."
        )
        heads = {
            "exact": "Exact" if self._inner.own.kind == "exact" else "By bayesreg",
            "psis": "By PSIS",
            "gap": "Gap",
            "max_pareto_k": "Largest Pareto k",
            "unreliable_rows": "Unreliable rows",
            "draws_from": "Draws from",
        }
        table = Table("Leave-one-out elpd, exact and by PSIS", self.table, accuracy, caption)
        return {"psis": formatted(table, heads=heads, stub=["Candidate"])}

    def to_dict(self) -> dict[str, Any]:
        """Return plain values, with None for one that does not exist."""
        candidates = self._table.reset_index().to_dict("records")
        return plain({"candidates": candidates, "notes": self._notes, "cautions": self.cautions()})
