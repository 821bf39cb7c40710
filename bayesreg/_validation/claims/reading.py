"""A user's claims, checked against the model's names and shapes before any sampling."""

import numbers
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import cycle
from math import prod
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesreg._core.arrays import Floats
from bayesreg._core.errors import BayesregError, suggestion
from bayesreg._validation.claims.distributions import Law, correlation_of, read_law
from bayesreg._validation.claims.quantities import NEW_LENGTH, NamedQuantities, Shapes
from bayesreg._validation.claims.traces import in_model_order

STATISTICS = ("mean", "sd", "quantile", "probability", "correlation", "log evidence", "density")

FEWEST_CLAIMED = 20

_EVERY_ELEMENT = " Give a univariate distribution, with parameters that are numbers or that shape."


@dataclass(frozen=True, eq=False)
class Claim:
    """What one entry of one argument says about some variables, flattened and laid end to end.

    ``draws`` are the user's own, of shape (chain, draw, element).
    """

    shapes: Shapes
    predictive: bool = False
    law: Law | None = None
    draws: Floats | None = None
    mean: Floats | None = None
    sd: Floats | None = None
    correlation: Floats | None = None
    quantiles: dict[float, Floats] = field(default_factory=dict)

    @property
    def size(self) -> int:
        """The number of elements."""
        return _size(self.shapes)

    @property
    def paired(self) -> bool:
        """Whether it claims how the elements move together, outright or through draws."""
        law = self.law
        by_draws = bool(law and not law.marginals and law.joint and law.shape)
        return self.correlation is not None or self.draws is not None or by_draws


def read_claims(quantities: NamedQuantities, argument: str, entries: Any) -> list[Claim]:
    """Return the claims of one of ``validate``'s arguments."""
    model, claims = quantities.model, []
    if isinstance(entries, xr.DataTree) and "posterior" in entries.children:
        entries = entries["posterior"].to_dataset()
    if isinstance(entries, xr.Dataset):
        entries = {name: entries[name] for name in entries if name in model.named_vars} or entries
    if not isinstance(entries, Mapping | None):
        raise BayesregError(
            f"{argument} must be a dict by variable name, such as "
            f"{argument}={{{quantities.names[0]!r}: ...}}; got {type(entries).__name__}."
        )
    for key, value in (entries or {}).items():
        with np.errstate(all="ignore"):
            shapes = quantities.read(key, argument)
            where = f"{argument}[{', '.join(map(repr, shapes))}]"
            if isinstance(value, xr.DataArray) and {"chain", "draw"} <= set(value.dims):
                value = in_model_order(value.rename(next(iter(shapes))), model)
                value = value.transpose("chain", "draw", ...).to_numpy()
            else:
                value = _by_label(value, model, shapes)
            claims.append(_READERS[argument](value, shapes, where))
    return claims if argument == "predictive" else _joined(claims)


def _joined(claims: list[Claim]) -> list[Claim]:
    """Make one claim of the draws that line up, since they say how the variables move together."""
    groups: dict[Any, list[Claim]] = {}
    for claim in claims:
        key = claim if claim.draws is None else claim.draws.shape[:2]
        named = {name for other in groups.get(key, ()) for name in other.shapes}
        groups.setdefault(claim if named & set(claim.shapes) else key, []).append(claim)
    return [
        group[0]
        if len(group) == 1
        else Claim(
            {name: shape for claim in group for name, shape in claim.shapes.items()},
            draws=np.concatenate([claim.draws for claim in group], axis=2),
        )
        for group in groups.values()
    ]


def read_number(name: str, value: Any) -> float:
    """Return a single finite number."""
    return float(_numbers(value, {name: ()}, name)[0])


def read_tolerance(tolerance: Any) -> dict[str, float] | None:
    """Return the tolerance of each statistic that has one."""
    if tolerance is None or (isinstance(tolerance, Mapping) and not tolerance):
        return None
    given = tolerance if isinstance(tolerance, Mapping) else dict.fromkeys(STATISTICS, tolerance)
    for name, value in given.items():
        if name not in STATISTICS:
            raise BayesregError(f"Unknown tolerance {name!r}. {suggestion(name, STATISTICS)}")
        if not isinstance(value, numbers.Real) or not 0 < float(value) < np.inf:
            raise BayesregError(f"tolerance must be a positive number, such as 0.1; got {value!r}.")
    return {name: float(value) for name, value in given.items()}


def _size(shapes: Shapes) -> int:
    return sum(map(prod, shapes.values()))


def _by_label(value: Any, model: Any, shapes: Shapes) -> Any:
    """Put a labelled claim in the model's order, along each axis that has the model's labels."""
    if isinstance(value, Mapping):
        return {key: _by_label(part, model, shapes) for key, part in value.items()}
    if not isinstance(value, pd.Series | pd.DataFrame | xr.DataArray):
        return value
    dims = model.named_vars_to_dims.get(next(iter(shapes)), ())
    labels = [tuple(shapes)] if len(shapes) > 1 else [model.coords.get(dim) for dim in dims]
    if isinstance(value, xr.DataArray):
        value = value.transpose(*dims) if set(value.dims) == set(dims) else value
        axes = [value.get_index(dim) for dim in value.dims]
    else:
        axes = value.axes
    array = value.to_numpy()
    # Both axes of a vector's covariance carry the vector's labels.
    for axis, (given, wanted) in enumerate(zip(axes, cycle(labels))):
        if wanted and given.is_unique and len(given) == len(wanted) and set(given) == set(wanted):
            array = array.take(given.get_indexer(list(wanted)), axis)
    return array


def check_shape(shape: tuple[int, ...], shapes: Shapes, where: str, hint: str = "") -> None:
    """Accept the variable's own shape, or its elements in one row."""
    size = _size(shapes)
    wanted = next(iter(shapes.values())) if len(shapes) == 1 else (size,)
    if shape not in (wanted, (size,)) and not prod(shape) == size == 1:
        subject = " with ".join(shapes)
        raise BayesregError(f"{where} has shape {shape}, but {subject} has shape {wanted}.{hint}")


def _finite(value: Any, where: str) -> Floats:
    try:
        array = np.array(value, dtype=float)
    except (TypeError, ValueError) as error:
        raise BayesregError(f"{where} must be numeric; got {type(value).__name__}.") from error
    if not np.isfinite(array).all():
        remedy = (
            " For a moment that does not exist, claim quantiles."
            if where.startswith(("mean", "sd", "cov"))
            else ""
        )
        raise BayesregError(f"{where} is not finite.{remedy}")
    return array


def _numbers(value: Any, shapes: Shapes, where: str) -> Floats:
    array = _finite(value, where)
    check_shape(array.shape, shapes, where)
    return array.ravel()


def _posterior(value: Any, shapes: Shapes, where: str) -> Claim:
    first = value[0] if isinstance(value, list | tuple) and value else value
    if isinstance(first, np.ndarray | pd.Series | pd.DataFrame | xr.DataArray) or (
        first is not value and isinstance(first, numbers.Real | list)
    ):
        return Claim(shapes, draws=_draws(_finite(value, where), shapes, where))
    law = read_law(value, where)
    check_shape(law.shape, shapes, where)
    return Claim(shapes, law=law, correlation=law.correlation)


def _draws(array: Floats, shapes: Shapes, where: str) -> Floats:
    wanted = next(iter(shapes.values())) if len(shapes) == 1 else (_size(shapes),)
    if wanted == () and array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    leading = array.shape[: array.ndim - len(wanted)]
    if (
        (*leading, *wanted) != array.shape
        or len(leading) not in (1, 2)
        or leading[-1] < FEWEST_CLAIMED
    ):
        inner = "".join(f", {length}" for length in wanted)
        raise BayesregError(
            f"{where} has shape {array.shape}. Draws have shape (draw{inner or ','}) or "
            f"(chain, draw{inner}), with at least {FEWEST_CLAIMED} in a chain."
        )
    return array.reshape(-1, leading[-1], prod(wanted))


def _predictive(value: Any, shapes: Shapes, where: str) -> Claim:
    if isinstance(value, np.ndarray):
        return replace(_posterior(value, shapes, where), predictive=True)
    law = read_law(value, where)
    if law.shape:  # a single distribution stands for every row
        (wanted,) = shapes.values()
        hint = NEW_LENGTH if len(law.shape) == len(wanted) else _EVERY_ELEMENT
        check_shape(law.shape, shapes, where, hint)
    return Claim(shapes, True, law, correlation=law.correlation)


def _mean(value: Any, shapes: Shapes, where: str) -> Claim:
    return Claim(shapes, mean=_numbers(value, shapes, where))


def _sd(value: Any, shapes: Shapes, where: str) -> Claim:
    sd = _numbers(value, shapes, where)
    if np.any(sd < 0):
        raise BayesregError(f"{where} is negative.")
    return Claim(shapes, sd=sd)


def _cov(value: Any, shapes: Shapes, where: str) -> Claim:
    cov, size = np.atleast_2d(_finite(value, where)), _size(shapes)
    if cov.shape != (size, size):
        raise BayesregError(
            f"{where} has shape {np.shape(value)}, but the covariance of {' with '.join(shapes)} "
            f"has shape {(size, size)}."
        )
    if np.any(np.diag(cov) < 0):
        raise BayesregError(f"{where} has a negative variance on its diagonal.")
    return Claim(shapes, sd=np.sqrt(np.diag(cov)), correlation=correlation_of(cov))


def _quantiles(value: Any, shapes: Shapes, where: str) -> Claim:
    levels = list(value) if isinstance(value, Mapping) else []
    if not levels or not all(isinstance(p, numbers.Real) and 0 < float(p) < 1 for p in levels):
        raise BayesregError(
            f"{where} must be a dict from levels between 0 and 1 to values, such as "
            "{0.05: -1.64, 0.95: 1.64}."
        )
    quantiles = {float(p): _numbers(value[p], shapes, f"{where}[{p}]") for p in levels}
    return Claim(shapes, quantiles=quantiles)


_READERS = {
    "posterior": _posterior,
    "predictive": _predictive,
    "mean": _mean,
    "sd": _sd,
    "cov": _cov,
    "quantiles": _quantiles,
}
