"""Whether draws can be trusted, by ArviZ's diagnostics."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayesreg._core.arrays import Floats

LARGEST_R_HAT = 1.01
SMALLEST_ESS = 400
SMALLEST_BFMI = 0.3
LARGEST_DIVERGENT_SHARE = 0.0005


def _arviz() -> Any:
    from arviz_stats.base import array_stats

    return array_stats


def _standardised(series: np.ndarray) -> Floats:
    """ArviZ takes a series that varies by under 1e-15 for a constant, whatever its unit."""
    series = np.asarray(series, dtype=float)
    return (series - series.mean()) / (series.std() or 1.0)


def effective_size(series: np.ndarray) -> float:
    """Return the effective sample size of the mean of a (chain, draw) array."""
    return float(_arviz().ess(_standardised(series), method="mean"))


def tail_index(series: Floats) -> float:
    """Return the Pareto k of the heavier tail. The moments of order below 1/k exist."""
    levels = np.unique(series)
    if len(levels) < 30:
        return -np.inf
    if np.all(levels == levels.round()):  # ties defeat the fit
        series = series + np.random.default_rng(0).uniform(size=series.shape)
    indices = [-np.inf]
    for tail in (_standardised(series), -_standardised(series)):
        if np.mean(tail == tail.max()) < 0.005:  # an atom at the end bounds this tail
            with np.errstate(all="ignore"):
                indices.append(float(_arviz().pareto_khat(tail, r_eff=0.5, tail="right")))
    return float(np.nanmax(indices))


def element_labels(name: str, shape: tuple[int, ...], coords: Sequence[Any] = ()) -> list[str]:
    """Return a name such as ``beta[x1]`` for each element; ``coords`` holds an axis's labels."""
    # Labels that repeat would make two elements one, so positions stand in for them.
    axes = [
        coords[axis]
        if axis < len(coords) and len(coords[axis]) == len(set(map(str, coords[axis]))) == length
        else range(length)
        for axis, length in enumerate(shape)
    ]
    inside = (", ".join(str(axes[a][i]) for a, i in enumerate(at)) for at in np.ndindex(shape))
    return [f"{name}[{label}]" if shape else name for label in inside]


@dataclass(frozen=True, eq=False)
class Diagnostics:
    """How well a sampler did.

    Attributes
    ----------
    frame : DataFrame
        By element: r_hat, ess_bulk, ess_tail and mcse (of the mean).
    chains, draws : int
    divergences : int or None
    bfmi : float or None
        The lowest energy fraction of any chain. Both are None if the sampler did not record them.
    stuck : tuple of str
        The continuous elements that never moved.
    """

    frame: pd.DataFrame
    chains: int
    draws: int
    divergences: int | None
    bfmi: float | None
    stuck: tuple[str, ...]

    @property
    def too_divergent(self) -> bool:
        """Whether divergences are frequent enough to bias the draws."""
        return (self.divergences or 0) > LARGEST_DIVERGENT_SHARE * self.chains * self.draws

    @property
    def problems(self) -> list[str]:
        """The reasons not to trust the draws, each with a remedy."""
        found = []
        r_hat = self.frame["r_hat"].dropna()
        sizes = self.frame[["ess_bulk", "ess_tail"]].min(axis=1)
        if self.stuck:
            found.append(f"{self.stuck[0]} never moved. Check the model with model.debug().")
        if r_hat.max() > LARGEST_R_HAT:
            found.append(
                f"The chains differ: R-hat of {r_hat.idxmax()} is {r_hat.max():.3f}, above "
                f"{LARGEST_R_HAT}. Take more draws, or look for several modes."
            )
        if sizes.min() < SMALLEST_ESS:
            found.append(
                f"The effective sample size of {sizes.idxmin()} is {sizes.min():.0f}, below "
                f"{SMALLEST_ESS}. Take more draws."
            )
        if self.too_divergent:
            found.append(f"{self.divergences:,} transitions diverged. Reparameterise the model.")
        if self.bfmi is not None and self.bfmi < SMALLEST_BFMI:
            found.append(
                f"The energy fraction (BFMI) is {self.bfmi:.2f}, below {SMALLEST_BFMI}, so the "
                "tails may be unexplored. Reparameterise the model."
            )
        return found

    @property
    def caption(self) -> str:
        """What the sampler itself recorded, and how to read ``frame``."""
        recorded = "" if self.divergences is None else f"Divergences: {self.divergences:,}. "
        if self.bfmi is not None:
            recorded += f"Lowest energy fraction (BFMI): {self.bfmi:.2f}. "
        return (
            f"{recorded}A verdict needs R-hat at most {LARGEST_R_HAT} and effective sample sizes "
            f"of at least {SMALLEST_ESS}. The Monte Carlo error is that of the mean."
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the figures and the problems."""
        figures = {name: getattr(self, name) for name in ("chains", "draws", "divergences", "bfmi")}
        return figures | {"variables": self.frame.to_dict("index"), "problems": self.problems}


def diagnose(trace: Any, names: Sequence[str]) -> Diagnostics:
    """Diagnose the named variables of a trace's posterior."""
    rows, stuck = {}, []
    for name in names:
        variable = trace["posterior"][name].transpose("chain", "draw", ...)
        chains, draws, *shape = variable.shape
        coords = [variable[dim].to_numpy() for dim in variable.dims[2:]]
        columns = np.moveaxis(variable.to_numpy().reshape(chains, draws, -1), -1, 0)
        for label, series in zip(element_labels(name, tuple(shape), coords), columns, strict=True):
            rows[label] = _diagnose_element(series.astype(float))
            if series.dtype.kind == "f" and not np.ptp(series):
                stuck.append(label)
    frame = pd.DataFrame.from_dict(rows, "index", columns=["r_hat", "ess_bulk", "ess_tail", "mcse"])
    stats = trace.children.get("sample_stats", {})
    divergences = int(stats["diverging"].sum()) if "diverging" in stats else None
    bfmi = None
    if "energy" in stats and stats["energy"].ndim == 2:
        bfmi = float(_arviz().bfmi(stats["energy"].transpose("chain", "draw").to_numpy()).min())
    return Diagnostics(frame.rename_axis("quantity"), chains, draws, divergences, bfmi, (*stuck,))


def _diagnose_element(series: Floats) -> list[float]:
    if not np.ptp(series):
        return [np.nan, np.nan, np.nan, 0.0]
    scaled, stats = _standardised(series), _arviz()
    # R-hat needs two chains, and the halves of a single one serve.
    several = scaled if len(scaled) > 1 else scaled[:, : scaled.size // 2 * 2].reshape(2, -1)
    with np.errstate(all="ignore"):
        return [
            float(stats.rhat(several)),
            float(stats.ess(scaled, method="bulk")),
            float(stats.ess(scaled, method="tail", prob=0.05)),
            float(stats.mcse(scaled) * series.std()),
        ]
