"""Graphs evaluated at thousands of points at once, with nothing compiled."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from pytensor.graph import Constant
from pytensor.graph.traversal import toposort

from bayesreg._core.arrays import Floats
from bayesreg._core.blocks import blocks
from bayesreg._solving.operations import SHAPES, performer, step_for

Values = Mapping[Any, Any]
"""Arrays by the graph's variable that they stand for."""

_ONE_PASS = 2**22  # numbers computed


class Program:
    """Some graphs as a function of the hyperparameters θ and the Gaussian variables z.

    ``outer`` and ``inner`` hold an example of each variable of θ and of z. Whatever depends on
    ``data`` alone is computed once, here.
    """

    @np.errstate(all="ignore")
    def __init__(self, outputs: Sequence[Any], outer: Values, inner: Values, data: Values) -> None:
        self.outputs, self._outer, self._inner = outputs, outer, inner
        known = {**data, **outer, **inner}
        varying, of_z, steps = {*outer, *inner}, set(inner), []

        def example(variable: Any) -> Any:
            if variable not in known:
                fixed = isinstance(variable, Constant)
                known[variable] = variable.data if fixed else variable.get_value()
            return known[variable]

        for node in toposort(outputs):
            examples, varies = list(map(example, node.inputs)), [v in varying for v in node.inputs]
            if isinstance(node.op, SHAPES) or not any(varies):
                known.update(zip(node.outputs, performer(node)(*examples), strict=True))
                continue
            function, places = step_for(node, examples, varies)
            taken = [node.inputs[i] for i in places]
            found = function(*(_stack(known[v]) for v in taken))
            known.update((v, x[0, 0, ...]) for v, x in zip(node.outputs, found, strict=True))
            if not varying.isdisjoint(taken):
                steps.append((function, taken, node.outputs))
                varying.update(node.outputs)
                of_z.update(() if of_z.isdisjoint(taken) else node.outputs)
        self.examples = [np.asarray(example(v)) for v in outputs]

        needed, self._steps = set(outputs), list[Any]()
        for function, taken, made in reversed(steps):
            if not needed.isdisjoint(made):
                self._steps.insert(0, (function, taken, made, set(taken) - needed))
                needed.update(taken)
        self._constants = {v: _stack(known[v]) for v in needed - varying}
        self._each_theta = 1 + sum(np.size(known[v]) for v in needed & varying - of_z)
        self._each_z = sum(np.size(known[v]) for v in needed & of_z)

    def cost(self, tries: int = 1) -> int:
        """Return how many numbers are computed for one θ, and so many values of z."""
        return self._each_theta + tries * self._each_z

    @np.errstate(all="ignore")
    def __call__(self, theta: Floats, z: Floats) -> list[Floats]:
        """Return each output as (B, P, size), at (B, d) values of θ and (B or 1, P, n) of z."""
        count, tries = len(theta), z.shape[1]
        found = [np.empty((count, tries, each.size)) for each in self.examples]
        for rows in blocks(count, self.cost(tries), _ONE_PASS):
            for columns in blocks(tries, self._each_z, _ONE_PASS):
                values = self._constants | _cut(theta[rows, None], self._outer)
                values |= _cut((z[rows] if len(z) > 1 else z)[:, columns], self._inner)
                for function, taken, made, spent in self._steps:
                    values.update(zip(made, function(*(values[v] for v in taken)), strict=True))
                    for variable in spent:
                        del values[variable]
                for each, stack in zip(found, (values[v] for v in self.outputs), strict=True):
                    each[rows, columns] = stack.reshape(*stack.shape[:2], each.shape[2])
        return found


def _stack(value: Any) -> np.ndarray:
    return np.asarray(value)[None, None]


def _cut(points: Floats, examples: Values) -> dict[Any, Floats]:
    parts, end = {}, 0
    for variable, example in examples.items():
        part = points[..., end : (end := end + example.size)]
        parts[variable] = part.reshape(*points.shape[:2], *example.shape)
    return parts
