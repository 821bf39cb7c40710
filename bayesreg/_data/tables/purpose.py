"""What the formulas ask of a file's reader."""

from collections.abc import Sequence
from functools import cache

from bayesreg._core.errors import BayesregError
from bayesreg._data.formula.expressions import Functions
from bayesreg._data.formula.parsing import expand
from bayesreg._data.readers.reading import Purpose, Uses
from bayesreg._data.readers.source import Data
from bayesreg._data.readers.table import respellings
from bayesreg._data.tables.loading import requested
from bayesreg._data.tables.roles import Computed, Roles


def read_for(
    data: Data,
    formulas: Sequence[str],
    roles: Roles,
    functions: Functions,
    controls: Sequence[str] = (),
) -> Data:
    """Tell a reader which columns the formulas take as numbers, as labels and as times."""

    @cache
    def read(names: tuple[str, ...]) -> tuple[list[str], Uses]:
        try:
            computed = Computed.of(roles, names, functions)
            taken = computed.sources(roles.columns)
            free = [name for name in names if name not in taken]
            model = expand(formulas, free, functions, quiet=True, controls=controls)
        except BayesregError:  # reported later, as the formula's fault and not the file's
            return list(names), Uses()

        def spelled(wanted: list[str]) -> list[str]:
            return [*wanted, *respellings(names, wanted)]

        every = (model.response, *model.inputs, *model.offsets, *computed.expressions.values())
        strict = [e for e in every if not e.takes_any_text]
        numbers = [*roles.columns, *(name for e in strict for name in e.variables)]
        numbers += [lag.source for e in strict for lag in e.lags]
        clocks = [*model.structure.clocks, *(lag.clock for e in every for lag in e.lags)]
        times = [name for c in clocks if c and c.time for name in c.time.variables]
        times += model.structure.axes
        groups = [*model.structure.labels, *(name for c in clocks if c for name in c.series)]
        factors = [e.root.value for e in every if e.contrast and e.root.kind == "column"]
        computed_with = (name for e in every if e.root.kind != "column" for name in e.variables)
        others = {*numbers, *times, *computed_with}
        factors, groups = ([n for n in own if n not in others] for own in (factors, groups))
        return spelled(numbers), Uses(spelled(factors), spelled(groups), spelled(times))

    def uses(names: Sequence[str]) -> Uses:
        # A long formula is slow to expand, and without a bracket it has no such column.
        possible = any("(" in text for text in (*formulas, *controls))
        return read(tuple(names))[1] if possible else Uses()

    return requested(data, Purpose(lambda names: read(tuple(names))[0], uses=uses))
