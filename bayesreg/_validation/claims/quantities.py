"""What a claim can be about: a variable, a part of one, or a function of some."""

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np
from pytensor.graph import Variable

from bayesreg._core.arrays import Floats, Ints
from bayesreg._core.errors import BayesregError, suggestion
from bayesreg._validation.pymc.diagnostics import element_labels
from bayesreg._validation.pymc.graphs import Graphs, Points

Shapes = dict[str, tuple[int, ...]]

NEW_LENGTH = (
    " For new_data of another length, give the observed variable a shape that follows it: "
    "shape=x.shape[0]."
)
_BLOCK = 2**22  # numbers passed to a function's loop at once


class UserFunction:
    """A function that takes some of the ``known`` variables by name.

    If it takes ``**``, it gets all of ``every``, which are by default the known ones.
    """

    def __init__(
        self, function: Any, where: str, known: Sequence[str], every: Sequence[str] = ()
    ) -> None:
        if not callable(function):
            raise BayesregError(f"{where} must be a function of {', '.join(known)}.")
        self._function, self.where = function, where
        self.names: list[str] = []
        for name, parameter in inspect.signature(function).parameters.items():
            if parameter.kind is parameter.VAR_KEYWORD:
                self.names += [each for each in every or known if each not in self.names]
            elif name in known:
                self.names.append(name)
            elif (
                parameter.default is parameter.empty and parameter.kind != parameter.VAR_POSITIONAL
            ):
                raise BayesregError(
                    f"{where} takes {name!r}, which is not among the variables that it can take "
                    f"by name. {suggestion(name, known)}"
                )

    def __call__(self, point: Mapping[str, Any]) -> Any:
        """Return the function's value, which cannot change the point."""
        try:
            return self._function(**{name: point[name].copy() for name in self.names})
        except Exception as error:
            raise BayesregError(f"{self.where} raised {type(error).__name__}: {error}") from error

    def number(self, point: Mapping[str, Any]) -> float:
        """Return the function's value, which must be one number."""
        value = self(point)
        if np.size(value) != 1 or np.asarray(value).dtype.kind not in "iuf":
            shown = f"shape {np.shape(value)}" if np.ndim(value) else type(value).__name__
            raise BayesregError(f"{self.where} must return one number for one point; got {shown}.")
        return float(np.ravel(value)[0])


def misfit(error: Exception) -> BayesregError:
    """Return the error for a model that cannot be evaluated on ``new_data``."""
    return BayesregError(
        f"The model cannot be evaluated on these data: {str(error).splitlines()[0]}{NEW_LENGTH}"
    )


class _Part(NamedTuple):
    variable: Any  # a name, or a PyTensor expression
    elements: Ints  # flat positions, in the shape of the part


class NamedQuantities:
    """The quantities that one validation names, with their values at any points."""

    def __init__(self, graphs: Graphs) -> None:
        self.graphs, self.model, self.names = graphs, graphs.model, graphs.names
        self._parts: dict[tuple[str, bool], _Part] = {}
        self._functions: dict[str, UserFunction] = {}
        self._titles: dict[Any, str] = {}

    def read(self, key: Any, argument: str) -> Shapes:
        """Return the names and shapes of what the key of a claim stands for."""
        keys = key if isinstance(key, tuple) else (key,)
        if argument == "predictive" and len(keys) > 1:
            raise BayesregError(f"predictive takes one variable for each claim; got {key!r}.")
        try:
            shapes = dict(self._read(each, argument) for each in keys)
        except BayesregError:
            raise
        except (ValueError, IndexError) as error:
            raise misfit(error) from error
        if not keys or len(shapes) < len(keys):
            raise BayesregError(f"{argument}[{key!r}] must name each variable once.")
        return shapes

    def places(self, shapes: Shapes) -> Ints | None:
        """Return where some quantities lie in a flat point; None unless all are free variables."""
        layout = self.graphs.layout()
        parts = [self._parts.get((name, False)) for name in shapes]
        found = [
            layout[p.variable][p.elements.ravel()] for p in parts if p and p.variable in layout
        ]
        return np.concatenate(found) if len(found) == len(parts) else None

    def places_of_all(self, shapes: Shapes) -> Ints | None:
        """Return their `places` if the quantities hold every free element once, and else None."""
        places, every = self.places(shapes), range(len(self.graphs.whole()))
        return places if places is not None and sorted(places) == list(every) else None

    def simulate(
        self, name: str, elements: Ints, points: Points, *, predictive: bool, seed: int
    ) -> Floats:
        """Return some elements of a quantity at each point, as `Graphs.simulate` does."""
        if name in self._functions:
            values = self._apply(self._functions[name], points, predictive, seed)
            return values.reshape(len(values), -1)[:, elements]
        variable, own = self._parts[name, predictive]
        chosen = own.ravel()[elements]
        return self.graphs.simulate(variable, chosen, points, predictive=predictive, seed=seed)

    def _read(self, key: Any, argument: str) -> tuple[str, tuple[int, ...]]:
        model, predictive = self.model, argument == "predictive"
        observed = [variable.name for variable in model.observed_RVs]
        derived = [variable.name for variable in model.deterministics]
        known = (observed if predictive else self.names) + derived
        if callable(key):
            where = f"The function in {argument}"
            function = UserFunction(key, where, known + self.names * predictive, self.names)
            if predictive and len(set(function.names) - set(self.names)) > 1:
                raise BayesregError(
                    f"{where} may take one simulated variable beside the free ones."
                )
            title = getattr(key, "__name__", "f").replace("<lambda>", "f")
            name = self._title(key, f"{title}({', '.join(function.names)})")
            self._functions[name] = function
            anywhere = self.graphs.scatter(1, np.random.default_rng(0))
            return name, self._apply(function, anywhere, predictive, 0).shape[1:]
        if isinstance(key, Variable) and key.name not in model.named_vars:
            name, variable, index = self._title(key, key.name or "the expression"), key, None
        else:
            name = variable = str(getattr(key, "name", key))
            index = None
            if name not in model.named_vars and (match := re.fullmatch(r"(.+?)\[(.*)\]", name)):
                variable, index = match.groups()
            if variable in observed + self.names and variable not in known:
                wanted = "not observed" if predictive else "observed"
                other = "posterior" if predictive else "predictive"
                raise BayesregError(
                    f"{variable!r} is {wanted}. Claim its distribution with {other}=."
                )
            if variable not in known:
                raise BayesregError(
                    f"{argument} names {variable!r}, which is not a variable of the model. "
                    f"{suggestion(variable, known)}"
                )
        shape = self.graphs.shape(variable)
        elements = np.arange(prod(shape)).reshape(shape)
        if index is not None:
            elements = self._select(elements, variable, index)
        self._parts[name, predictive] = _Part(variable, elements)
        return name, elements.shape

    def _title(self, key: Any, wanted: str) -> str:
        """Return a name for a function or an expression that no other has."""
        while key not in self._titles and wanted in (
            *self._titles.values(),
            *self.model.named_vars,
        ):
            wanted += "′"
        return self._titles.setdefault(key, wanted)

    def _select(self, elements: Ints, name: str, index: str) -> Ints:
        """Return the elements that labels, positions or slices pick. A label comes first."""
        dims = self.model.named_vars_to_dims.get(name, ())
        coords = [self.model.coords.get(dim) or () for dim in dims]
        if f"{name}[{index}]" in (printed := element_labels(name, elements.shape, coords)):
            return np.array(printed.index(f"{name}[{index}]"))
        chosen: list[Any] = []
        try:
            for axis, text in enumerate(part.strip(" '\"") for part in index.split(",")):
                labels = list(map(str, coords[axis])) if axis < len(coords) else []
                if text in labels:
                    chosen.append(labels.index(text))
                elif ":" in text:
                    chosen.append(slice(*(int(n) if n.strip() else None for n in text.split(":"))))
                else:
                    chosen.append(int(text))
            if (found := np.asarray(elements[*chosen])).size:
                return found
        except (ValueError, IndexError, TypeError):
            pass
        raise BayesregError(
            f"{name}[{index}] picks no element of {name}, which has shape {elements.shape}. "
            f"Give labels, positions or slices, as in {printed[-1]}."
        )

    def _apply(self, function: UserFunction, points: Points, predictive: bool, seed: int) -> Floats:
        shapes = {name: self.graphs.shape(name) for name in function.names}
        step = max(1, _BLOCK // max(1, sum(map(prod, shapes.values()))))
        values = []
        for start in range(0, count := len(points[self.names[0]]), step):
            block = {name: value[start : start + step] for name, value in points.items()}
            simulate: Callable[..., Floats] = self.graphs.simulate
            block |= {
                name: simulate(
                    name, np.arange(prod(shape)), block, predictive=predictive, seed=seed + start
                ).reshape(-1, *shape)
                for name, shape in shapes.items()
                if name not in block
            }
            rows = range(min(step, count - start))
            values += [function({name: block[name][i] for name in shapes}) for i in rows]
        try:
            return np.array(values, dtype=float)
        except (TypeError, ValueError) as error:
            raise BayesregError(f"{function.where} must return numbers of one shape.") from error
