"""Models' estimates as arrays, for a result that is saved without its rows."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from bayesreg._core.arrays import Arrays, Bools, Floats
from bayesreg._models.laplace.estimates import Errors, Estimate

_NUMBERS = ("log_evidence", "blur", "order", "shrinkage", "skew", "draws", "pareto_k", "doubtful")
_ARRAYS = ("weights", "centres", "root", "dispersion", "loose", "drift")


@dataclass(frozen=True, eq=False)
class Saved:
    """By model: its estimate and its greatest log likelihood. A few also have their ``peaks``."""

    estimates: dict[bytes, Estimate]
    likelihoods: dict[bytes, float]
    peaks: dict[bytes, Floats]
    origin: Floats
    observations: int

    def to_state(self) -> Arrays:
        """Return the arrays. Those of all the models are joined end to end."""
        found = list(self.estimates.values())
        return {
            "columns": self._unpacked(list(self.estimates)),
            "numbers": np.array([[getattr(e, n) for n in _NUMBERS] for e in found], dtype=float),
            "errors": np.array([e.errors for e in found]),
            "points": np.array([len(e.weights) for e in found]),
            "likelihoods": np.array([self.likelihoods[key] for key in self.estimates]),
            "peaked": self._unpacked(list(self.peaks)),
            "peaks": np.concatenate([np.zeros(0), *self.peaks.values()]),
            "origin": self.origin,
            "observations": np.array(self.observations),
        } | {name: np.concatenate([getattr(e, name).ravel() for e in found]) for name in _ARRAYS}

    def _unpacked(self, keys: list[bytes]) -> Bools:
        return np.frombuffer(b"".join(keys), bool).reshape(len(keys), len(self.origin))

    @classmethod
    def from_state(cls, state: Arrays, size: int) -> Self:
        """Invert `to_state`, or raise ValueError."""
        columns, peaked, q = state["columns"], state["peaked"], state["points"]
        if any(each.dtype != bool or each.shape[1:] != (size,) for each in (columns, peaked)):
            raise ValueError("the models do not fit the design")
        finite = (*_ARRAYS, "origin", "peaks", "errors")
        if state["origin"].shape != (size,) or not all(np.isfinite(state[n]).all() for n in finite):
            raise ValueError("an array is damaged")
        k = columns.sum(axis=1)
        shapes = zip(_ARRAYS, [(q,), (q, k), (k, k), (q,), (k, k), (k,)], strict=True)
        arrays = {name: _split(state[name], np.column_stack(shape)) for name, shape in shapes}
        estimates = {}
        for j, (numbers, errors) in enumerate(zip(state["numbers"], state["errors"], strict=True)):
            own = dict(zip(_NUMBERS, numbers.tolist(), strict=True))
            own |= {name: each[j] for name, each in arrays.items()} | {"draws": int(own["draws"])}
            if abs(own["weights"].sum() - 1) > 1e-6 or own["weights"].min() < 0:
                raise ValueError("the weights are not probabilities")
            found = Estimate(**own, errors=Errors(*errors.tolist()), replicates=np.zeros(0))
            estimates[columns[j].tobytes()] = found
        peaks = _split(state["peaks"], peaked.sum(axis=1, keepdims=True))
        return cls(
            estimates,
            dict(zip(map(bytes, columns), state["likelihoods"].tolist(), strict=True)),
            dict(zip(map(bytes, peaked), peaks, strict=True)),
            state["origin"],
            int(state["observations"]),
        )

    def of_model(self, model: Bools) -> Self | None:
        """Return one model as the only one of a design with just its columns, if it was saved."""
        old, new = model.tobytes(), model[model].tobytes()
        if old not in self.estimates:
            return None
        peaks = {new: self.peaks[old]} if old in self.peaks else {}
        own = {new: self.estimates[old]}, {new: self.likelihoods[old]}, peaks
        return type(self)(*own, self.origin[model], self.observations)


def _split(joined: Floats, shapes: np.ndarray) -> list[Floats]:
    parts = np.split(joined, np.cumsum(shapes.prod(axis=1))[:-1])
    return [part.reshape(shape) for part, shape in zip(parts, shapes, strict=False)]
