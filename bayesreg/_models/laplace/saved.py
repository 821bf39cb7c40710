"""Models' estimates as arrays, for a result that is saved without its rows."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from bayesreg._core.arrays import Arrays, Bools, Floats
from bayesreg._models.laplace.estimates import Errors, Estimate
from bayesreg._models.posterior.cloud import ARRAYS, NUMBERS, Cloud


@dataclass(frozen=True, eq=False)
class Saved:
    """By model: its estimate, and its greatest log likelihood. A few posteriors have a ``peak``."""

    estimates: dict[bytes, Estimate]
    likelihoods: dict[bytes, float]
    observations: int

    def to_state(self) -> Arrays:
        """Return the arrays. Those of all the models are joined end to end."""
        found, clouds = self.estimates.values(), [e.posterior for e in self.estimates.values()]
        columns = np.vstack([cloud.present() for cloud in clouds])
        numbers = np.array([[getattr(cloud, name)[0] for name in NUMBERS] for cloud in clouds])
        return {
            "columns": columns,
            "numbers": np.c_[numbers, [(e.skew, e.draws, e.pareto_k, e.doubtful) for e in found]],
            "errors": np.array([each.errors for each in found]),
            "points": np.array([cloud.weights.size for cloud in clouds]),
            "likelihoods": np.array([self.likelihoods[key] for key in self.estimates]),
            "peaked": columns[[cloud.peak is not None for cloud in clouds]],
            "peaks": np.concatenate([[], *(c.peak for c in clouds if c.peak is not None)]),
            "origin": clouds[0].origin,
            "observations": np.array(self.observations),
        } | {name: np.concatenate([getattr(c, name).ravel() for c in clouds]) for name in ARRAYS}

    @classmethod
    def from_state(cls, state: Arrays, size: int) -> Self:
        """Invert `to_state`, or raise ValueError."""
        columns, peaked, q, origin = (state[n] for n in ("columns", "peaked", "points", "origin"))
        if any(each.dtype != bool or each.shape[1:] != (size,) for each in (columns, peaked)):
            raise ValueError("the models do not fit the design")
        finite = (*ARRAYS, "origin", "peaks", "errors")
        if origin.shape != (size,) or not all(np.isfinite(state[name]).all() for name in finite):
            raise ValueError("an array is damaged")
        k, estimates = columns.sum(axis=1), {}
        shapes = zip(ARRAYS, [(q,), (q, k), (k, k), (q,), (k, k), (k,)], strict=True)
        arrays = {name: _split(state[name], np.column_stack(shape)) for name, shape in shapes}
        peaks = _split(state["peaks"], peaked.sum(axis=1, keepdims=True))
        peak_of = dict(zip(map(bytes, peaked), peaks, strict=True))
        for j, (model, errors) in enumerate(zip(columns, state["errors"], strict=True)):
            *numbers, skew, draws, shape, doubtful = state["numbers"][j]
            own: Any = dict(zip(NUMBERS, numbers, strict=True)) | {n: arrays[n][j] for n in ARRAYS}
            if abs(own["weights"].sum() - 1) > 1e-6 or own["weights"].min() < 0:
                raise ValueError("the weights are not probabilities")
            own = {
                name: each[None] for name, each in (own | {"columns": model.nonzero()[0]}).items()
            }
            cloud = Cloud(**own, origin=origin, peak=peak_of.get(bytes(model)))
            estimates[bytes(model)] = Estimate(
                cloud, Errors(*errors.tolist()), skew, int(draws), shape, bool(doubtful)
            )
        likelihoods = dict(zip(estimates, state["likelihoods"].tolist(), strict=True))
        return cls(estimates, likelihoods, int(state["observations"]))

    def of_model(self, model: Bools) -> Self | None:
        """Return one model as the only one of a design with just its columns, if it was saved."""
        if (found := self.estimates.get(old := bytes(model))) is None:
            return None
        new, columns = bytes(model[model]), np.arange(model.sum())[None]
        cloud = replace(found.posterior, columns=columns, origin=found.posterior.origin[model])
        own = {new: found._replace(posterior=cloud)}, {new: self.likelihoods[old]}
        return type(self)(*own, self.observations)


def _split(joined: Floats, shapes: np.ndarray) -> list[Floats]:
    parts = np.split(joined, np.cumsum(shapes.prod(axis=1))[:-1])
    return [part.reshape(shape) for part, shape in zip(parts, shapes, strict=False)]
