"""Which columns each term gets, in formulaic's order and under its names."""

import itertools
import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, reduce
from typing import Any

import numpy as np

from bayesreg._core.arrays import Bools, Floats, Ints
from bayesreg._core.errors import BayesregError
from bayesreg._data import limits
from bayesreg._data.formula.parsing import Term
from bayesreg._data.tables.variables import Variable

INTERCEPT = "Intercept"
_MOST_CODINGS = 4096

# Variables that are multiplied, each with whether it gives up a column to a lower-order term.
_Block = tuple[tuple[str, bool], ...]
# One column: for each variable, its code, whether it is reduced, and which of its columns.
Recipe = tuple[tuple[str, bool, int], ...]


@dataclass(frozen=True)
class Submodels:
    """Says that subsets of a formula's terms will be fitted, or that listed formulas will.

    ``forced`` holds the positions of the terms that are in every subset.
    """

    heredity: bool = True
    forced: tuple[int, ...] = ()


@dataclass(frozen=True, eq=False)
class _Recoding:
    """A term whose columns depend on the terms before it, as those of k:x do on g:x.

    Row i of ``holders`` marks the earlier terms that span the i-th piece that it shares.
    ``columns`` is keyed by which of those pieces a model has already.
    """

    term: int
    holders: Bools
    columns: dict[tuple[bool, ...], list[int]]


@dataclass(frozen=True, eq=False)
class Layout:
    """The columns of all the models together.

    ``candidates`` and ``members`` mark each formula's columns and terms. If ``centred``, the
    contrasts within a product sum to zero over the levels.
    """

    names: tuple[str, ...]
    recipes: tuple[Recipe, ...]
    terms: tuple[Term, ...]
    owner: Ints
    candidates: Bools
    members: Bools
    codings: Mapping[tuple[str, bool], Floats | None]
    centred: bool = False
    recodings: tuple[_Recoding, ...] = ()

    def columns_of(self, models: Bools) -> Bools:
        """Return the columns, (m, k), of m subsets of one formula's terms."""
        columns = np.column_stack([models, np.ones(len(models), bool)])[:, self.owner]
        columns[:, np.isin(self.owner, [each.term for each in self.recodings])] = False
        for each in self.recodings:
            spanned = models @ each.holders.T
            for key, own in each.columns.items():
                columns[np.ix_(models[:, each.term] & (spanned == key).all(axis=1), own)] = True
        return columns

    def keep(self, kept: Bools) -> "Layout":
        """Return the same terms and formulas with only some of the columns."""
        if kept.all():
            return self
        return replace(
            self,
            names=tuple(itertools.compress(self.names, kept)),
            recipes=tuple(itertools.compress(self.recipes, kept)),
            owner=self.owner[kept],
            candidates=self.candidates[:, kept],
            recodings=(),
        )

    def select(self, columns: Ints, terms: Sequence[int] | None = None) -> "Layout":
        """Return the layout of one model. By default its terms are those that own its columns."""
        owners = self.owner[columns]
        kept = np.unique(owners[owners >= 0]).tolist() if terms is None else terms
        position = {-1: -1} | {term: i for i, term in enumerate(kept)}

        def owner(j: int) -> int:
            if self.owner[j] in position:
                return position[self.owner[j]]
            codes = {part[0] for part in self.recipes[j]}
            return [codes.issubset(self.terms[term]) for term in kept].index(True)

        return Layout(
            tuple(self.names[j] for j in columns),
            tuple(self.recipes[j] for j in columns),
            tuple(self.terms[j] for j in kept),
            np.array([owner(j) for j in columns], np.intp),
            np.ones((1, len(columns)), dtype=bool),
            np.ones((1, len(kept)), dtype=bool),
            self.codings,
            self.centred,
        )

    def fill(self, values: Mapping[str, Floats | Ints], n: int) -> Floats:
        """Return the design matrix from the value of each variable."""
        limits.check_cells(n, len(self.names))
        x = np.empty((n, len(self.names)), order="F")
        for j in range(len(self.names)):
            x[:, j] = self.column(j, values, n)
        return x

    def column(self, j: int, values: Mapping[str, Floats | Ints], n: int) -> Floats:
        """Return one column. A variable that has no values counts as 1."""
        recipe = self.recipes[j]
        centred = self.centred and len(recipe) > 1
        parts = (self._part(values[p[0]], *p, centred) for p in recipe if p[0] in values)
        with np.errstate(all="ignore"):
            return np.broadcast_to(reduce(np.multiply, parts, next(parts, 1.0)), n)

    def _part(self, value: Any, code: str, reduced: bool, j: int, centred: bool) -> Floats:
        coding = self.codings[code, reduced]
        if coding is not None:
            by_level = coding[:, j] - (coding[:, j].mean() if centred and reduced else 0.0)
            return by_level[value.astype(np.intp, copy=False)]
        return value if value.ndim == 1 else value[:, min(j + reduced, value.shape[1] - 1)]


def _pieces(term: Term, variables: Mapping[str, Variable]) -> list[_Block]:
    """Return the independent blocks that together span a term."""
    choices = [
        ((code, True), None) if variables[code].spans_intercept else ((code, False),)
        for code in term
    ]
    return [tuple(filter(None, choice)) for choice in itertools.product(*choices)]


def _blocks(term: Term, variables: Mapping[str, Variable], spanned: set[frozenset]) -> list[_Block]:
    """Return what a term adds to the span of those before it, in the fewest full-rank blocks."""
    pieces = _pieces(term, variables)
    pieces = [piece for piece in pieces if frozenset(piece) not in spanned]
    spanned.update(map(frozenset, pieces))
    kept: dict[frozenset, tuple[int, _Block]] = {}
    for order, block in enumerate(sorted(pieces, key=len)):
        # A reduced variable and the block without it together span the whole variable.
        while partners := [
            (kept[rest][0], part, rest)
            for part in block
            if part[1] and (rest := frozenset(block) - {part}) in kept
        ]:
            _, whole, rest = min(partners)
            del kept[rest]
            block = tuple((part[0], False) if part == whole else part for part in block)
        kept[frozenset(block)] = order, block
    return [block for _, block in kept.values()]


def _shared(
    terms: Sequence[Term], variables: Mapping[str, Variable], forced: Collection[Term]
) -> Iterator[tuple[Term, set[frozenset], dict[frozenset, list[Term]]]]:
    """Yield each term that shares pieces with earlier terms that a subset may lack.

    With it come the pieces that it never has to span, and the holders of each shared one.
    """
    holders: dict[frozenset, list[Term]] = defaultdict(list)
    for term in terms:
        settled, shared = set(), {}
        for piece in map(frozenset, _pieces(term, variables)):
            if any(other in forced or set(other) < set(term) for other in holders[piece]):
                settled.add(piece)
                continue
            if holders[piece]:
                shared[piece] = list(holders[piece])
            holders[piece].append(term)
        if shared:
            yield term, settled, shared


def _overlaps(shared: Mapping[frozenset, list[Term]]) -> list[tuple[bool, ...]]:
    """Return each set of shared pieces that some subset of their holders spans."""
    found = {(False,) * len(shared)}
    for other in set().union(*shared.values()):
        own = [other in holders for holders in shared.values()]
        found |= {tuple(map(max, key, own)) for key in found}
        if len(found) > _MOST_CODINGS:
            raise BayesregError(
                f"An interaction can be coded in more than {_MOST_CODINGS:,} ways, which is the "
                "limit. Put its lower-order terms in the formula."
            )
    return sorted(found)


def lay_out(
    formulas: Sequence[Sequence[Term]],
    variables: Mapping[str, Variable],
    submodels: Submodels | None = None,
    controls: Sequence[Term] = (),
) -> Layout:
    """Encode each formula on its own, and unite the columns by name.

    With ``submodels``, a lone formula also gets any other columns that its subsets need. No term
    gets columns that ``controls`` span.
    """
    controls = [term for term in controls if variables.keys() >= set(term)]
    coding = cache(lambda code, reduced: variables[code].coding(reduced))

    @cache
    def columns(block: _Block) -> list[tuple[str, Recipe]]:
        # The first variable's columns change fastest.
        options = [
            [(name, (*part, j)) for j, name in enumerate(coding(*part)[0])] for part in block[::-1]
        ]
        return [
            (":".join(name for name, _ in row[::-1]) or INTERCEPT, tuple(p for _, p in row[::-1]))
            for row in itertools.product(*options)
        ]

    def blocks(terms: Sequence[Term]) -> Iterator[tuple[Term, _Block]]:
        spanned = {frozenset(piece) for t in controls for piece in _pieces(t, variables) if piece}
        count = -1
        for term in terms:
            for block in _blocks(term, variables, spanned):
                count += math.prod(variables[code].width(reduced) for code, reduced in block)
                limits.check_columns(count)
                yield term, block

    by_term: dict[Term, dict[str, Recipe]] = {(): {}}
    owners: dict[str, Term] = {}

    def enter(term: Term, block: _Block, chosen: set[str]) -> None:
        for name, recipe in columns(block):
            holder = owners.setdefault(name, term)
            if name in chosen or (holder != term and by_term[holder][name] != recipe):
                raise BayesregError(
                    f"Two coefficients would both be named {name!r}. Rename the column."
                )
            chosen.add(name)
            # Alone, a:b brings b's columns with it. They are b's if another formula has b.
            if len(term) < len(holder):
                owners[name] = term
                del by_term[holder][name]
            by_term.setdefault(owners[name], {}).setdefault(name, recipe)
        limits.check_columns(len(owners) - 1)

    members: list[set[str]] = [set() for _ in formulas]
    for terms, chosen in zip(formulas, members, strict=True):
        for term, block in list(blocks(terms)):
            enter(term, block, chosen)
    variants: list[tuple[Term, list[list[Term]], dict[tuple[bool, ...], set[str]]]] = []
    centred = False
    if submodels is not None and len(formulas) == 1:
        optional = list(filter(None, formulas[0]))
        forced = {*controls, *(optional[j] for j in submodels.forced)}
        for term, settled, shared in _shared([*controls, *formulas[0]], variables, forced):
            names: dict[tuple[bool, ...], set[str]] = {key: set() for key in _overlaps(shared)}
            for key, chosen in names.items():
                for block in _blocks(term, variables, settled | {*itertools.compress(shared, key)}):
                    enter(term, block, chosen)
            variants.append((term, list(shared.values()), names))
        free = {frozenset(term) for term in optional if term not in forced}
        centred = not submodels.heredity and any(
            frozenset(margin) in free
            for term in optional
            if any(variables[code].levels for code in term)
            for size in range(1, len(term))
            for margin in itertools.combinations(term, size)
        )
    by_term = {term: found for term, found in by_term.items() if found or not term}
    if owners.get(INTERCEPT):
        raise BayesregError(f"The name {INTERCEPT!r} is kept for the intercept. Rename the column.")
    recipes = {name: recipe for found in by_term.values() for name, recipe in found.items()}
    position = {name: j for j, name in enumerate(recipes)}
    candidates = np.zeros((len(formulas), len(recipes)), dtype=bool)
    for row, chosen in zip(candidates, members, strict=True):
        row[[position[name] for name in chosen]] = True
    owner = np.repeat(np.arange(-1, len(by_term) - 1), [len(found) for found in by_term.values()])
    codings = {part[:2]: coding(*part[:2])[1] for recipe in recipes.values() for part in recipe}
    order = {term: j for j, term in enumerate(tuple(by_term)[1:])}

    def marks(groups: Sequence[Sequence[Term]]) -> Bools:
        marked = np.zeros((len(groups), len(order)), bool)
        for row, group in zip(marked, groups, strict=True):
            row[[order[term] for term in group if term]] = True
        return marked

    recodings = tuple(
        _Recoding(
            order[term], marks(holders), {k: [position[n] for n in own] for k, own in names.items()}
        )
        for term, holders, names in variants
    )
    owner.flags.writeable = candidates.flags.writeable = False
    return Layout(
        tuple(recipes),
        tuple(recipes.values()),
        tuple(order),
        owner,
        candidates,
        marks(formulas),
        codings,
        centred,
        recodings,
    )
