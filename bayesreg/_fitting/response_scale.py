"""From a transformed response, such as log(y), back to y."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, NoReturn, Self, cast

import numpy as np
import pandas as pd
from scipy.special import expit

from bayesreg._core.arrays import Floats, Ints
from bayesreg._core.distribution import Distribution
from bayesreg._core.errors import BayesregError
from bayesreg._core.facade import inner
from bayesreg._core.mixture import Mixture
from bayesreg._core.shapes import StudentT
from bayesreg._data.design.design import Design
from bayesreg._data.formula.expressions import Node
from bayesreg._data.tables.variables import Variable
from bayesreg._fitting.analysis import Analysis

Function = Callable[[Floats], Floats]
_ANY, _POSITIVE = (-np.inf, np.inf), (0.0, np.inf)
_FORMS = "log(y), log(y + 1), sqrt(y), I(y**0.25), I(1 / y) or log(y / (1 - y))"


class _Step(NamedTuple):
    """A monotone function, with the values that it takes and gives.

    Far out, ``inverse`` grows like the power ``growth``: infinite if it is faster than any.
    """

    forward: Function
    inverse: Function
    slope: Function
    growth: float = 1.0
    takes: tuple[float, float] = _ANY
    gives: tuple[float, float] = _ANY
    rising: bool = True


def _affine(factor: float, shift: float) -> _Step:
    return _Step(
        lambda x: factor * x + shift, lambda z: (z - shift) / factor, lambda x: factor + 0 * x,
        rising=factor > 0,
    )  # fmt: skip


def _power(p: float) -> _Step:
    return _Step(
        lambda x: x**p, lambda z: z ** (1 / p), lambda x: p * x ** (p - 1),
        1 / p if p > 0 else np.inf, _POSITIVE, _POSITIVE, p > 0,
    )  # fmt: skip


_LOG = _Step(np.log, np.exp, np.reciprocal, np.inf, _POSITIVE)
_LOGIT = _Step(lambda x: np.log(x / (1 - x)), expit, lambda x: 1 / (x * (1 - x)), 0, (0, 1))
_ARCSIN = _Step(
    np.arcsin, np.sin, lambda x: (1 - x**2) ** -0.5, 0, (-1, 1), (-np.pi / 2, np.pi / 2)
)
# The outermost step first.
_FUNCTIONS = {
    "log": [_LOG],
    "log2": [_affine(1 / np.log(2), 0), _LOG],
    "log10": [_affine(1 / np.log(10), 0), _LOG],
    "log1p": [_Step(np.log1p, np.expm1, lambda x: 1 / (1 + x), np.inf, (-1, np.inf))],
    "sqrt": [_power(0.5)],
    "square": [_power(2)],
    "cbrt": [_Step(np.cbrt, lambda z: z**3, lambda x: np.cbrt(x) ** -2 / 3, 3)],
    "arcsinh": [_Step(np.arcsinh, np.sinh, lambda x: 1 / np.hypot(1, x), np.inf)],
    "arctanh": [_Step(np.arctanh, np.tanh, lambda x: 1 / (1 - x**2), 0, (-1, 1))],
    "arcsin": [_ARCSIN],
    "negative": [_affine(-1, 0)],
    "positive": [],
}


def _constant(node: Node) -> float | None:
    """Return the value of a piece that reads no column."""
    if node.kind == "constant" and not isinstance(node.value, str):
        return float(node.value)
    values = [_constant(argument) for argument in node.arguments]
    if node.kind != "numpy" or None in values:
        return None
    return float(getattr(np, node.value)(*values))


def _peel(node: Node, outcome: Variable) -> tuple[list[_Step], Node] | None:
    """Return the outermost function of a piece, and what it is applied to."""
    match node:
        case Node(
            "numpy", "log", (Node("numpy", "divide", (y, Node("numpy", "subtract", (one, z)))),)
        ) if y == z and _constant(one) == 1:
            return [_LOGIT], y
        case Node("numpy", name, (only,)) if name in _FUNCTIONS:
            return _FUNCTIONS[name], only
        case Node("transform", call, (only,)) if call.name in ("center", "scale", "standardize"):
            at_zero, at_one = call.apply(np.array([0.0, 1.0]), outcome.states[call.text])
            return [_affine(at_one - at_zero, at_zero)], only
        case Node("numpy", name, (left, right)):
            if c := _constant(right):
                pairs = {
                    "add": (1, c),
                    "subtract": (1, -c),
                    "multiply": (c, 0),
                    "divide": (1 / c, 0),
                }
                if name in (*pairs, "power"):
                    return [_power(c) if name == "power" else _affine(*pairs[name])], left
            elif c := _constant(left):
                pairs = {"add": (1, c), "subtract": (-1, c), "multiply": (c, 0), "divide": (c, 0)}
                if name in pairs:
                    inverted = [_power(-1)] if name == "divide" else []
                    return [_affine(*pairs[name]), *inverted], right
    return None


@dataclass(frozen=True, eq=False)
class ResponseScale:
    """A response as a one-to-one function of the column ``variable``, in ``steps`` from outside."""

    variable: str
    steps: tuple[_Step, ...]

    @classmethod
    def of(cls, design: Design) -> Self:
        """Read a design's response, or refuse one that cannot be undone."""
        outcome = design.encoder.outcome

        def refuse(reason: str) -> NoReturn:
            raise BayesregError(
                f"The response {design.encoder.response} cannot be undone: {reason}"
            )

        node, steps = outcome.expression.root, list[_Step]()
        while node.kind != "column":
            if (peeled := _peel(node, outcome)) is None:
                refuse(f"it must be a one-to-one function of one column, such as {_FORMS}.")
            steps, node = steps + peeled[0], peeled[1]
        scale = cls(node.value, tuple(steps))
        # A whole power also accepts negative numbers, whose sign it may lose.
        if any(step.gives == _POSITIVE for step in steps) and design.can_sample:
            y = design.sample_frame(10**6, 0)[scale.variable].to_numpy(float)
            for step in reversed(steps):
                if (y < step.takes[0]).any():
                    refuse("it takes a power of numbers that are not all positive.")
                y = step.forward(y)
        return scale

    @property
    def rising(self) -> bool:
        """Whether the response rises with the variable."""
        return sum(not step.rising for step in self.steps) % 2 == 0

    @property
    def growth(self) -> float:
        """The power of the response that the variable grows like; 0 if it is bounded."""
        total = 1.0
        for step in self.steps:
            total = total * step.growth if total and step.growth else 0.0
        ends = self.inverse(np.array([-1e300, 0.0, 1e300]))
        return np.inf if not total and np.isinf(ends).any() else total

    def inverse(self, z: Floats) -> Floats:
        """Return the variable. A response that is out of range counts as the nearest in range."""
        with np.errstate(all="ignore"):
            for step in self.steps:
                z = step.inverse(np.clip(z, *step.gives) + 0.0)
        return z

    def forward(self, y: Floats) -> tuple[Floats, Floats]:
        """Return the response and the log of its absolute slope."""
        log_slope = np.zeros(np.shape(y))
        with np.errstate(all="ignore"):
            for step in reversed(self.steps):
                inside = np.clip(y, *step.takes)
                log_slope += np.where(inside == y, np.log(np.abs(step.slope(inside))), -np.inf)
                y = step.forward(inside)
        return y, log_slope


def on_original_scale(predicted: Distribution, analysis: Analysis) -> Distribution:
    """Return the distribution of y, given that of a response such as log(y)."""
    design, own = analysis.design, inner(predicted)
    if design.encoder.outcome.expression.root.kind == "column":
        return predicted
    if not (family := analysis.model.likelihood).has_sigma:
        raise BayesregError(
            f"Only a Gaussian or Student response can be undone. A {family.title} model already "
            f"predicts on the scale of {design.encoder.response}."
        )
    # With σ unknown, a finite mixture of normals stands for tails that are heavier.
    scale, light = ResponseScale.of(design), not analysis.posterior.first.parameters()

    def mixture(rows: Ints) -> _Undone:
        return _Undone(scale, cast(Mixture, own.mixture(rows)), light)

    orders = None if own.orders is None or not scale.growth else own.orders / min(scale.growth, 1e9)
    joint = None if (draw := own.joint) is None else lambda *how: scale.inverse(draw(*how))
    return _Skewed(replace(own, mixture=mixture, exact_moments=None, orders=orders, joint=joint))


class _Skewed(Distribution):
    def summary(self, level: float | None = None) -> pd.DataFrame:
        """Return a table of ``median``, ``mean``, ``sd``, ``lower`` and ``upper``."""
        table = super().summary(level)
        table.insert(0, "median", self.quantile(0.5))
        return table


@dataclass(frozen=True, eq=False)
class _Undone:
    """Mixtures of the response, seen on the variable's scale. ``light`` tails are Gaussian."""

    scale: ResponseScale
    response: Mixture
    light: bool

    @property
    def loc(self) -> Floats:
        return self.response.loc

    def pooled(self) -> Self:
        return replace(self, response=self.response.pooled())

    def quantiles(self, probabilities: Floats) -> Floats:
        shares = probabilities if self.scale.rising else 1 - probabilities
        return self.scale.inverse(self.response.quantiles(shares))

    def cdf(self, x: Floats) -> Floats:
        mixed, sign = self.response, 1 if self.scale.rising else -1
        below = replace(mixed, loc=sign * mixed.loc).cdf(sign * self.scale.forward(x)[0])
        least, most = np.sort(self.scale.inverse(np.array([-np.inf, np.inf])))
        return np.where(x < least, 0.0, np.where(x >= most, 1.0, below))

    def logpdf(self, x: Floats) -> Floats:
        z, log_slope = self.scale.forward(x)
        with np.errstate(invalid="ignore"):
            found = self.response.logpdf(z) + log_slope
        return np.where(np.isnan(found) & ~np.isnan(x), -np.inf, found)

    def sample(self, rng: np.random.Generator, size: int) -> Floats:
        return self.scale.inverse(self.response.sample(rng, size))

    def _heavy_moments(self, mixed: Mixture) -> tuple[Floats, Floats]:
        """Integrate the quantile function of Student noise, which is sure of only two moments."""
        found, p = np.full((2, len(mixed.loc)), np.nan), expit(np.arange(-20.0, 21.0))
        if self.scale.growth <= 2:
            values, mass = self.scale.inverse(mixed.quantiles(p)), p * (1 - p) / (p @ (1 - p))
            found[0] = mass @ values
            found[1] = mass @ (values - found[0]) ** 2 if self.scale.growth <= 1 else np.nan
        return found[0], found[1]

    def moments(self) -> tuple[Floats, Floats]:
        """Integrate each component by the trapezoid rule. A moment that does not exist is NaN."""
        mixed, growth = self.response.pooled(), self.scale.growth
        if not isinstance(mixed, Mixture):
            return self._heavy_moments(mixed)
        assert isinstance(mixed.shape, StudentT)
        df, pole = mixed.shape.df, any(not s.rising and s.growth > 1 for s in self.scale.steps)
        exists = [k * growth < df or (self.light and not pole) for k in (1, 2)]
        if not exists[0] or (pole and growth):
            return np.full(len(mixed.loc), np.nan), np.full(len(mixed.loc), np.nan)
        t = np.arange(-40, 40, 1 / 32)
        z = np.sinh(t) * 4
        log_mass = mixed.shape.logpdf(z) + np.log(np.cosh(t) / 8)
        power = sum(exists) * growth
        needed = np.abs(z) < 37 if np.isinf(power) else log_mass + power * np.log1p(np.abs(z)) > -36
        centre = self.scale.inverse(np.sum(mixed.weights * mixed.loc, axis=1, keepdims=True))
        first, second = np.zeros((2, len(mixed.loc)))
        with np.errstate(over="ignore", invalid="ignore"):
            for node, mass in zip(z[needed], np.exp(log_mass[needed]), strict=True):
                gap = self.scale.inverse(mixed.loc + node * mixed.scale) - centre
                first += mass * np.sum(mixed.weights * gap, axis=1)
                second += mass * np.sum(mixed.weights * gap**2, axis=1)
        variance = np.maximum(second - first**2, 0) if exists[1] else np.nan * first
        return centre[:, 0] + first, variance
