"""The Gaussian variables z given the hyperparameters θ, and their integral in closed form.

The log density is c + bᵀz − zᵀQz/2, so its gradient is b − Qz. That gives b at z = 0, and Q from a
few other values of z.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from scipy import sparse

from bayesreg._core.arrays import Floats
from bayesreg._core.blocks import blocks
from bayesreg._models.integration.importance import LOG_2PI
from bayesreg._solving.landscape import Frame, Landscape
from bayesreg._solving.precision import Pattern, Root
from bayesreg._solving.program import Program, Values
from bayesreg._solving.reading import Reading, total
from bayesreg._validation.pymc.interpreter import plain

_FAR = 2.0**100  # so far out that b is lost in Qz, and nothing cancels
_SMALL = 12  # elements of z. For so few, zeros in Q are not worth finding
_MOST_LINKS = 10**7  # entries of Q that are not zero


class Given(NamedTuple):
    """B values of θ, with the (B, 1, n) mean of z and the root of its precision at each."""

    theta: Floats
    mean: Floats
    root: Root


class Conditional:
    """A log density with its inputs divided into z, which are ``gaussian``, and θ."""

    def __init__(
        self, reading: Reading, log_density: Any, gaussian: Sequence[Any], dense: bool = False
    ) -> None:
        self.reading = reading
        self.outer = {v: x for v, x in reading.start.items() if v not in gaussian}
        self.inner = {v: x for v, x in reading.start.items() if v in gaussian}
        self.start, self.size = _joined(self.outer), len(_joined(self.inner))
        # Only Gaussian densities are sure to be as accurate as written as they can be made.
        stable = [log_density] if gaussian else plain([log_density], "canonicalize", "stabilize")
        self.density = self.program(stable)
        slopes = pt.grad(log_density, list(self.inner), disconnected_inputs="ignore")
        self._gradient = self.program([pt.concatenate([pt.zeros(0), *(s.ravel() for s in slopes)])])
        self._dense = dense or self.size <= _SMALL

    def program(self, outputs: Sequence[Any], data: Values | None = None) -> Program:
        """Return graphs as a function of θ and z."""
        return Program(outputs, self.outer, self.inner, data or self.reading.data)

    def values(
        self, graphs: Sequence[Any], draws: tuple[Floats, Floats], data: Values | None = None
    ) -> list[Floats]:
        """Return each graph, in its own shape, at some draws of θ and z."""
        program = self.program(graphs, data)
        stacks = zip(program(*draws), program.examples, strict=True)
        return [stack.reshape(len(stack), *example.shape) for stack, example in stacks]

    def names(self, inputs: Values) -> list[str]:
        """Return the model's names for the variables of ``outer`` or ``inner``."""
        return [name for name, v in self.reading.inputs.items() if v in inputs]

    @property
    def owners(self) -> np.ndarray:
        """The name of the variable that each element of θ belongs to."""
        sizes = np.array([value.size for value in self.outer.values()], int)
        return np.repeat(np.array(self.names(self.outer), object), sizes)

    @property
    def transforms(self) -> np.ndarray:
        """The name of the transform of each element of θ, which is empty if it has none."""
        return np.array([self.reading.transforms[name] for name in self.owners], str)

    @property
    def cost(self) -> float:
        """Roughly how many numbers are computed for one θ. Matrix products count for less."""
        count = self.pattern.count
        algebra = self.size * count * (8 + count / 30)
        return self.density.cost() + self._gradient.cost(count + 1) + algebra

    @cached_property
    def pattern(self) -> Pattern:
        """The zeros of Q, at a θ that is nothing special. `confirms` tests them at others."""
        if self._dense:
            return Pattern.dense(self.size)
        theta = self.start + np.random.default_rng(0).uniform(0.05, 0.3, (1, len(self.start)))
        origin, parts = self._gradient(theta, np.zeros((1, 1, self.size)))[0][0], []
        for some in blocks(self.size, self.size):
            units = np.eye(some.stop - some.start, self.size, some.start)
            parts.append(
                sparse.csr_array(self._gradient(theta, _FAR * units[None])[0][0] != origin)
            )
            if sum(part.nnz for part in parts) > _MOST_LINKS:
                return Pattern.dense(self.size)
        linked = sparse.vstack(parts)
        return Pattern.of((linked + linked.T).tocsr())

    def given(self, theta: Floats, held: int = 0) -> Iterator[Given]:
        """Yield z's distributions in blocks, which leave room for ``held`` numbers at each θ."""
        probes = np.vstack([np.zeros(self.size), _FAR * self.pattern.probes()])
        for part in (theta[some] for some in blocks(len(theta), max(probes.size, held))):
            with np.errstate(all="ignore"):
                (slopes,) = self._gradient(part, probes[None])
                root = Root(self.pattern, (slopes[:, :1] - slopes[:, 1:]) / _FAR)
                mean = root.colour(root.whiten(slopes[:, :1]))
            yield Given(part, mean, root)

    def log_integral(self, theta: Floats) -> Floats:
        """Return the log of the integral over z at (q, d) points; NaN where floats fail."""
        parts = [self._peak(each) - each.root.log_det for each in self.given(theta)]
        return np.concatenate(parts) + self.size * LOG_2PI / 2

    def log_maximum(self, theta: Floats) -> Floats:
        """Return the greatest log density over z; NaN where no one z has it."""
        return np.concatenate([self._peak(g) + 0 * g.root.log_det for g in self.given(theta)])

    def _peak(self, given: Given) -> Floats:
        return self.density(given.theta, given.mean)[0][:, 0, 0]

    def confirms(self, theta: Floats) -> bool:
        """Return whether the density at some θ is the Gaussian that was found, near and far."""
        steps = np.random.default_rng(0).standard_normal((1, 4, self.size))
        steps *= np.array([1, -1, 30, -1000])[:, None]
        expected = np.sum(steps**2, axis=2) / 2
        for given in self.given(theta):
            (moved,) = self.density(given.theta, given.mean + given.root.colour(steps))
            fall = self._peak(given)[:, None] - moved[..., 0]
            if not np.allclose(fall, expected, rtol=1e-4, atol=1e-4):
                return False
        return True

    def prior_range(self, summit: Frame) -> Frame:
        """Return where the priors put θ. A flat one gets many times the posterior's range."""
        reading, z = self.reading, np.zeros((1, 1, self.size))
        names, transformed = self.names(self.outer), self.transforms != ""
        prior = self.program([total([reading.priors[name] for name in names])])
        widths = Landscape(lambda x: prior(x, z)[0].ravel(), transformed).widths(self.start)
        flat = np.abs(summit.origin) + 10 * np.linalg.norm(summit.root, axis=1)
        widths = np.where(np.isfinite(widths), widths, flat)
        return Frame(self.start, np.diag(np.where(transformed, 1.5 * widths, widths)))

    def draw(self, theta: Floats, rng: np.random.Generator) -> Floats:
        """Return one draw of z, as (q, 1, n), for each θ."""
        parts = (
            each.mean + each.root.colour(rng.standard_normal(each.mean.shape))
            for each in self.given(theta)
        )
        return np.concatenate(list(parts))


def _joined(values: Values) -> Floats:
    return np.concatenate([[], *(value.ravel() for value in values.values())])
