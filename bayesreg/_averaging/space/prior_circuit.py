"""The prior over models under strong heredity, summed exactly without listing them.

The sum is a polynomial in which the powers count a model's terms and its further columns. Unrelated
groups of terms multiply. Within a group, one term is decided: either it is in, or it is out with
all that need it. Groups of the same shape are summed once, so that all pairwise interactions of m
predictors take about m² steps and not 2^m.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import reduce
from itertools import accumulate, groupby, pairwise
from math import log
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayesreg._averaging.space.spaces import PriorSums, Subsets
from bayesreg._core.arrays import Floats, Ints
from bayesreg._core.errors import BayesregError

MAX_STEPS = 1_500_000
NO_MODEL = (
    "No model is allowed: the forced terms alone exceed the maximum size or leave no residual "
    "degree of freedom. Force fewer terms, or raise the maximum size."
)

# A group of terms, each as (the positions of those that it needs, its kind), parents first.
Shape = tuple[tuple[tuple[int, ...], int], ...]
Polynomial = NDArray[Any]


def sum_subsets(space: Subsets) -> PriorSums:
    """Sum the prior of a regular space."""
    free = np.flatnonzero(~space.forced)
    n_forced = len(space.terms) - len(free)
    max_size = min(space.max_size - n_forced, len(free))
    max_columns = space.max_columns - int(space.widths[space.forced].sum())
    if min(max_size, max_columns) < 0:
        raise BayesregError(NO_MODEL)
    position = {int(term): i for i, term in enumerate(free)}
    parents = [frozenset(position[p] for p in space.parents[t] if p in position) for t in free]
    widths, weights = space.widths[free], space.term_weight[free]
    circuit = _Circuit(parents, widths, weights)
    unweighted = _Circuit(parents, widths, 0 * weights) if len(set(weights)) > 1 else circuit

    allowed = _Limits.of(widths, max_size, max_columns)
    n_models = unweighted.count(allowed)
    saturable = np.sort(widths)[::-1][:max_size].sum() > max_columns
    unlimited = _Limits.of(widths, max_size, int(widths.sum()))
    n_saturated = unweighted.count(unlimited) - n_models if saturable else 0

    log_total, by_size, by_term = circuit.weigh(allowed, space.size_weight[n_forced:])
    inclusion = np.ones(len(space.terms))
    inclusion[free] = np.minimum(by_term, 1)
    sizes = np.zeros(len(space.terms) + 1)
    sizes[n_forced : n_forced + len(by_size)] = by_size
    log_total += float(space.term_weight[space.forced].sum())
    return PriorSums(n_models, n_saturated, log_total, inclusion, sizes)


class _Limits(NamedTuple):
    """The most terms, and the most columns where that is a limit of its own."""

    size: int
    columns: int | None

    @classmethod
    def of(cls, widths: Ints, size: int, columns: int) -> "_Limits":
        size = min(size, int((np.cumsum(np.sort(widths)) <= columns).sum()))
        return cls(size, columns if np.sort(widths)[::-1][:size].sum() > columns else None)

    def admit(self, shape: tuple[int, ...]) -> NDArray[np.bool_]:
        """Mark the powers, (terms, columns beyond one a term), that stay within the columns."""
        columns = np.indices(shape).sum(axis=0)
        return columns <= (np.inf if self.columns is None else self.columns)


@dataclass(frozen=True)
class _Arithmetic:
    """Polynomials cut off at ``shape``, with whole numbers or logarithms as coefficients."""

    add: np.ufunc
    multiply: np.ufunc
    zero: Any
    dtype: type
    shape: tuple[int, int]

    def blank(self, shape: Iterable[int]) -> Polynomial:
        return np.full(tuple(map(min, shape, self.shape)), self.zero, self.dtype)

    def plus(self, a: Polynomial, b: Polynomial) -> Polynomial:
        out = self.blank(map(max, a.shape, b.shape))
        out[: a.shape[0], : a.shape[1]] = a
        part = out[: b.shape[0], : b.shape[1]]
        self.add(part, b, out=part)
        return out

    def times(self, a: Polynomial, b: Polynomial) -> Polynomial:
        a, b = sorted((a, b), key=lambda p: np.count_nonzero(p != self.zero))
        out = self.blank(np.add(a.shape, b.shape) - 1)
        for i, j in np.argwhere(a != self.zero):
            part = out[i : i + b.shape[0], j : j + b.shape[1]]
            shifted = self.multiply(b[: part.shape[0], : part.shape[1]], a[i : i + 1, j : j + 1])
            self.add(part, shifted, out=part)
        return out


class _Circuit:
    """The sum over models as steps, each after those that it uses.

    A step is ("plus", step, step), ("times", step, step), ("in", kind, 1) for a term that is in,
    or ("any", kind, m) for m unrelated terms of which any may be in.
    """

    def __init__(self, parents: list[frozenset[int]], widths: Ints, weights: Floats) -> None:
        self.widths, self.weights = widths, weights
        self.kinds = _kinds(parents, list(zip(widths, weights, strict=True)))
        self.steps: dict[tuple[str, int, int], int] = {}
        self.solved: dict[Shape, int] = {}
        self.work = 0
        whole = self._split(dict(enumerate(zip(parents, self.kinds, strict=True))))
        branches: dict[Shape, list[list[Shape]]] = {}
        pending = list(whole)
        while pending:
            shape = pending.pop()
            if len(shape) > 1 and shape not in branches:
                terms = list(enumerate(shape))[1:]
                without = {t: term for t, term in terms if 0 not in term[0]}
                branches[shape] = [self._split(without), self._split(dict(terms))]
                pending += [part for branch in branches[shape] for part in branch]
        for shape in sorted(branches, key=len):
            absent, present = map(self._product, branches[shape])
            present = self._step("times", self._step("in", shape[0][1], 1), present)
            self.solved[shape] = self._step("plus", absent, present)
        self.root = self._product(whole)

    def _step(self, operation: str, a: int, b: int) -> int:
        return self.steps.setdefault((operation, a, b), len(self.steps))

    def _split(self, terms: dict[int, tuple[Any, int]]) -> list[Shape]:
        """Return the shapes of the unrelated groups; parents outside ``terms`` are already in."""
        self.work += sum(len(needs) + 1 for needs, _ in terms.values())
        if self.work > MAX_STEPS:
            raise BayesregError(
                "The interactions are too entangled to sum the prior over models exactly (the "
                f"limit is {MAX_STEPS:,} steps). Use fewer interactions, force some main effects "
                "in, give the terms equal prior inclusion, or turn heredity off."
            )
        needs = {t: [p for p in term[0] if p in terms] for t, term in terms.items()}
        group = _connect(terms, ((t, p) for t in terms for p in needs[t]))
        shapes: dict[int, list[tuple[tuple[int, ...], int]]] = defaultdict(list)
        children = Counter(p for t in terms for p in needs[t])
        place: dict[int, int] = {}
        for _, level in groupby(
            sorted(terms, key=lambda t: len(needs[t])), lambda t: len(needs[t])
        ):
            for above, _, kind, t in sorted(
                (tuple(sorted(place[p] for p in needs[t])), -children[t], terms[t][1], t)
                for t in level
            ):
                place[t] = len(shapes[group[t]])
                shapes[group[t]].append((above, kind))
        return [tuple(shape) for shape in shapes.values()]

    def _product(self, shapes: list[Shape]) -> int:
        """Multiply groups. Lone terms of one width go first: their product stays sparse."""
        alike = defaultdict(list)
        for kind, m in sorted(Counter(s[0][1] for s in shapes if len(s) == 1).items()):
            alike[self.widths[kind]].append(self._step("any", kind, m))
        alike[-1] = sorted(self.solved[shape] for shape in shapes if len(shape) > 1)
        parts = [self._tree(steps) for steps in alike.values() if steps]
        if not parts:
            return self._step("any", -1, 0)
        return reduce(lambda a, b: self._step("times", a, b), parts)

    def _tree(self, steps: list[int]) -> int:
        half = len(steps) // 2
        if not half:
            return steps[0]
        return self._step("times", self._tree(steps[:half]), self._tree(steps[half:]))

    def _evaluate(
        self, arithmetic: _Arithmetic, coefficient: Callable[[int, int, int], Any], graded: bool
    ) -> list[Polynomial]:
        """Return every step's polynomial; one number each unless it is ``graded`` by size."""
        values: list[Polynomial] = []
        rows, columns = arithmetic.shape
        for operation, a, b in self.steps:
            if operation in ("plus", "times"):
                values.append(getattr(arithmetic, operation)(values[a], values[b]))
                continue
            # Here a is a kind of term, and b their number. Each adds ``extra`` further columns.
            extra = int(self.widths[a]) - 1 if b and columns > 1 else 0
            value = arithmetic.blank((b + 1, b * extra + 1))
            most = min(b, rows - 1, (columns - 1) // extra if extra else b) if graded else b
            fewest = 1 if operation == "in" else 0
            for j, ways in list(enumerate(_binomials(b, most)))[fewest:]:
                if graded:
                    value[j, j * extra] = coefficient(a, j, ways)
                else:
                    value[0, 0] += coefficient(a, j, ways)
            values.append(value)
        return values

    def _shape(self, limits: _Limits) -> tuple[int, int]:
        return limits.size + 1, 1 if limits.columns is None else limits.columns + 1

    def count(self, limits: _Limits) -> int:
        """Return the number of models within the limits."""
        graded = limits != (len(self.kinds), None)
        whole = _Arithmetic(
            np.add, np.multiply, 0, object, self._shape(limits) if graded else (1, 1)
        )
        counts = self._evaluate(whole, lambda kind, j, ways: ways, graded)[self.root]
        return int(counts[limits.admit(counts.shape)].sum())

    def weigh(self, limits: _Limits, size_weight: Floats) -> tuple[float, Floats, Floats]:
        """Return the log of the total weight, and the share of each size and of each term."""
        logs = _Arithmetic(np.logaddexp, np.add, -np.inf, float, self._shape(limits))
        values = self._evaluate(
            logs, lambda kind, j, ways: log(ways) + (j * self.weights[kind] if j else 0), True
        )
        top = values[self.root]
        by_size = np.where(limits.admit(top.shape), size_weight[: len(top), None], -np.inf)
        log_total = float(np.logaddexp.reduce((by_size + top).ravel()))

        # Backwards, the derivative of the log total with respect to each coefficient of each step.
        slopes = {self.root: by_size - log_total}
        expected = np.zeros(len(self.kinds))
        for (operation, a, b), step in reversed(self.steps.items()):
            slope = slopes.pop(step)
            if operation in ("plus", "times"):
                for one, other in (a, b), (b, a):
                    shape = values[one].shape
                    part = slope if operation == "plus" else _correlate(slope, values[other], shape)
                    part = part[: shape[0], : shape[1]]
                    slopes[one] = np.logaddexp(slopes.get(one, -np.inf), part)
            elif b:
                expected[a] += np.arange(len(slope)) @ np.exp(slope + values[step]).sum(axis=1)
        kinds = np.array(self.kinds, int)
        sizes = np.exp(by_size + top - log_total).sum(axis=1)
        return log_total, sizes, expected[kinds] / np.bincount(kinds)[kinds]


def _binomials(m: int, most: int) -> Iterable[int]:
    return accumulate(range(most), lambda ways, j: ways * (m - j) // (j + 1), initial=1)


def _correlate(slope: Floats, other: Floats, shape: tuple[int, ...]) -> Floats:
    """Carry a product's log derivative back to the factor that ``other`` multiplies."""
    out = np.full(shape, -np.inf)
    present = np.argwhere(other > -np.inf)
    if out.size < len(present):
        for i, j in np.ndindex(shape):
            part = slope[i : i + other.shape[0], j : j + other.shape[1]]
            out[i, j] = np.logaddexp.reduce((part + other[: len(part), : part.shape[1]]).ravel())
        return out
    for i, j in present:
        part = slope[i : i + shape[0], j : j + shape[1]]
        target = out[: part.shape[0], : part.shape[1]]
        np.logaddexp(target, part + other[i, j], out=target)
    return out


def _connect(items: Iterable[int], links: Iterable[tuple[int, int]]) -> dict[int, int]:
    """Label each item with one member of its connected group."""
    leader = {item: item for item in items}

    def find(item: int) -> int:
        while leader[item] != item:
            leader[item] = leader[leader[item]]
            item = leader[item]
        return item

    for a, b in links:
        leader[find(a)] = find(b)
    return {item: find(item) for item in leader}


def _kinds(parents: list[frozenset[int]], traits: list[tuple[int, float]]) -> list[int]:
    """Label alike the terms that a symmetry of the prior exchanges; they share one inclusion."""
    siblings: dict[tuple[frozenset[int], tuple[int, float]], list[int]] = defaultdict(list)
    children = defaultdict(set)
    rank = {}
    for t, needs in enumerate(parents):
        rank[t] = len(siblings[needs, traits[t]])
        siblings[needs, traits[t]].append(t)
        for p in needs:
            children[p].add(t)

    def exchange(u: int, v: int) -> Iterable[tuple[int, int]]:
        image = {u: v, v: u}
        for t in sorted(children[u] | children[v], key=lambda t: len(parents[t])):
            twins = siblings.get((frozenset(image.get(p, p) for p in parents[t]), traits[t]), [])
            if len(twins) != len(siblings[parents[t], traits[t]]):
                return ()
            image[t] = twins[rank[t]]
        return image.items()

    pairs = (
        pair
        for group in siblings.values()
        for pair in pairwise(sorted(group, key=lambda t: len(children[t])))
    )
    links = (link for u, v in pairs for link in exchange(u, v))
    return list(_connect(range(len(parents)), links).values())
