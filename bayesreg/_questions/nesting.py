"""Factors whose levels exist only within those of others, as strains do within genotypes."""

import itertools
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse

from bayesreg._core.arrays import Floats
from bayesreg._data.design.coefficients import aliased_columns
from bayesreg._questions.grids import size
from bayesreg._questions.variables import Points, Variables

# Column labels that are not text, so that no variable has them.
_ROWS, _SHARE, _SETTING = range(3)


@dataclass(frozen=True, eq=False)
class Nesting:
    """Which factors are nested in which, found as R's emmeans finds it.

    A factor is nested in another if each of its levels occurs with only one level of the other.
    It is also nested if the formula has it only beside the other, as in ``a / b``, and some
    combination has no row. Levels are positions, as in `Points`.
    """

    variables: Variables

    @cached_property
    def parents(self) -> dict[str, list[str]]:
        """For each nested factor, all those that it lies within."""
        found: dict[str, list[str]] = {name: [] for name in self.variables.factors}
        for child, parent in [*self._nested_by_rows(), *self._nested_by_formula()]:
            if child not in found[parent]:  # two names for one grouping would lie within each other
                for name in [child, *(name for name in found if child in found[name])]:
                    found[name] = list(dict.fromkeys([*found[name], *found[parent], parent]))
        return {child: parents for child, parents in found.items() if parents}

    @cached_property
    def _empty(self) -> list[tuple[list[str | None], np.ndarray]]:
        """The tables that have empty cells, with the factor along each axis."""
        names = {v.expression.code: name for name, v in self.variables.factors.items()}
        tables = self.variables.design.encoder.scope.empty
        return [([names.get(code) for code in codes], table) for codes, table in tables.items()]

    def _crossed(self, *factors: str) -> bool:
        """Return whether some term crosses factors, and leaves a cell empty."""
        return any(set(factors) <= set(names) for names, _ in self._empty)

    @cached_property
    def _aliased(self) -> list[str]:
        """The factors with aliased columns. In ``a + b``, that is the only sign of nesting."""
        design, factors = self.variables.design, self.variables.factors
        if len(factors) < 2:
            return []
        recipes = itertools.compress(design.encoder.layout.recipes, aliased_columns(design))
        read = self.variables.read_by([code for recipe in recipes for code, _, _ in recipe])
        return [name for name in read if name in factors]

    def require_known(self) -> None:
        """Refuse if only the rows could say whether factors are nested, and they are gone."""
        if not all(self._crossed(*pair) for pair in itertools.combinations(self._aliased, 2)):
            self.variables.design.kept()

    def _nested_by_rows(self) -> Iterator[tuple[str, str]]:
        aliased = set(self._aliased if self.variables.design.has_rows else ())
        for child, parent in itertools.permutations(reversed(self.variables.factors), 2):
            suspect = self._crossed(child, parent) or {child, parent} <= aliased
            if suspect and self.determines(child, parent):
                yield child, parent

    def _nested_by_formula(self) -> Iterator[tuple[str, str]]:
        variables = self.variables
        terms = [set(variables.read_by(term)) for term in variables.design.encoder.whole.terms]
        for child in variables.factors:
            beside = set.intersection(*(term for term in terms if child in term))
            elsewhere = set().union(*(term for term in terms if child not in term))
            parents = [name for name in variables.factors if name in beside & elsewhere]
            if parents and self._crossed(child, *parents):
                crossing = len(self._occupied(parents)) * len(variables.levels[child])
                if len(self._occupied([*parents, child])) < crossing:
                    yield from ((child, parent) for parent in parents)

    def _occupied(self, factors: list[str]) -> pd.DataFrame:
        """Return the combinations of levels that have rows. The rows themselves may be gone."""
        for names, empty in self._empty:
            if set(factors) <= set(names):
                cells = np.argwhere(~empty)[:, [names.index(name) for name in factors]]
                return pd.DataFrame(np.unique(cells, axis=0), columns=factors, dtype=float)
        return self._counted(factors)[factors]

    def _counted(self, factors: list[str]) -> pd.DataFrame:
        rows = pd.DataFrame({name: self.variables.observed(name) for name in factors})
        # A combination whose rows all have no trials still exists.
        rows[_ROWS] = np.maximum(self.variables.counts, np.finfo(float).tiny)
        return rows.groupby(factors, as_index=False).sum()

    def determines(self, child: str, parent: str) -> bool:
        """Return whether each level of one factor occurs with only one level of another."""
        return self._occupied([child, parent])[child].is_unique

    def qualifiers(self, name: str) -> list[str]:
        """Return the factors without which a level means nothing, as plot 1 does without a site."""
        parents = self.parents.get(name, [])
        return [parent for parent in parents if not self.determines(name, parent)]

    def related(self, names: Iterable[str]) -> list[str]:
        """Return the factors that nesting ties to any of these, each after its parents."""
        lines, found = [{child, *own} for child, own in self.parents.items()], set(names)
        while further := set().union(*(line for line in lines if line & found)) - found:
            found |= further
        tied = [name for name in self.variables.factors if name in found & set().union(*lines)]
        return sorted(tied, key=lambda name: len(self.parents.get(name, [])))

    def siblings(self, name: str) -> list[tuple[dict[str, float], Floats]]:
        """Return each setting of a factor's parents, with the levels that it has there."""
        if name not in self.parents:
            return [({}, self.variables.usual(name))]
        parents = self.parents[name]
        groups = self._occupied([*parents, name]).groupby(parents)[name]
        return [(dict(zip(parents, key, strict=True)), own.to_numpy()) for key, own in groups]

    def exists(self, settings: Points, chosen: Mapping[str, Floats]) -> np.ndarray:
        """Mark the settings in which each nested level is with its own parents."""
        factors = self.related([*settings, *chosen])
        return self.complete(settings, factors, chosen)[1].sum(axis=1) > 0

    def complete(
        self,
        settings: Points,
        factors: Sequence[str],
        chosen: Mapping[str, Floats] | None = None,
        by_rows: bool = False,
    ) -> tuple[Points, sparse.csr_array]:
        """Give s settings every combination of some `related` factors that fits them.

        Return the m longer settings, and (s, m) weights that average them. Within its parents, a
        factor's levels count equally, or else ``by_rows``. ``chosen`` leaves some levels out. The
        weights of a setting that does not exist are all zero.
        """
        if not factors:
            return settings, sparse.eye_array(size(settings), format="csr")
        cells = self._cells(factors, chosen or {}, by_rows)
        table = pd.DataFrame(settings, range(size(settings)))
        table[_SETTING] = table.index
        table = _joined(table, cells, [name for name in factors if name in settings])
        shares = table[_SHARE] / table.groupby(_SETTING)[_SHARE].transform("sum")
        places = table[_SETTING].to_numpy(), np.arange(len(table))
        weights = sparse.csr_array((shares.to_numpy(), places), (size(settings), len(table)))
        return {name: table[name].to_numpy() for name in [*settings, *factors]}, weights

    def _cells(
        self, factors: Sequence[str], chosen: Mapping[str, Floats], by_rows: bool
    ) -> pd.DataFrame:
        """Return the combinations, each with the product of its levels' shares in their parents."""
        cells = pd.DataFrame({_SHARE: [1.0]})
        for name in factors:
            parents = self.parents.get(name, [])
            own = (self._counted if by_rows else self._occupied)([*parents, name])
            # Parents that have no rows together keep one level, and are then not estimable.
            cells = _joined(cells, own, parents, "left").fillna({name: 0.0, _ROWS: 1.0})
            if name in chosen:
                cells = cells[cells[name].isin(chosen[name])]
            rows = cells.pop(_ROWS) if by_rows else pd.Series(1.0, cells.index)
            earlier = [cells[other] for other in factors[: factors.index(name)]]
            cells[_SHARE] *= rows / (rows.groupby(earlier).transform("sum") if earlier else 1)
        return cells


def _joined(
    left: pd.DataFrame, right: pd.DataFrame, on: Collection[str], how: str = "inner"
) -> pd.DataFrame:
    return left.merge(right, how, list(on)) if on else left.merge(right, "cross")
