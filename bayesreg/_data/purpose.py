"""What the formulas ask of a file's reader."""

from collections.abc import Sequence

from bayesreg._core.errors import BayesregError
from bayesreg._data.expressions import Functions
from bayesreg._data.formula import expand
from bayesreg._data.frames import requested
from bayesreg._data.reading import Purpose
from bayesreg._data.roles import Computed, Roles
from bayesreg._data.source import Data
from bayesreg._data.table import respellings


def read_for(
    data: Data,
    formulas: Sequence[str],
    roles: Roles,
    functions: Functions,
    controls: Sequence[str] = (),
) -> Data:
    """Tell a file's reader which columns the formulas take as numbers."""

    def numbers(names: Sequence[str]) -> list[str]:
        try:
            computed = Computed.of(roles, names, functions)
            taken = computed.sources(roles.columns)
            free = [name for name in names if name not in taken]
            model = expand(formulas, free, functions, quiet=True, controls=controls)
        except BayesregError:  # reported later, as the formula's fault and not the file's
            return list(names)
        others = (*model.inputs, *model.offsets, *computed.expressions.values())
        strict = [e for e in (model.response, *others) if not e.takes_any_text]
        wanted = [*roles.columns, *(name for e in strict for name in e.variables)]
        wanted += [lag.source for e in strict for lag in e.lags]
        return [*wanted, *respellings(names, wanted)]

    return requested(data, Purpose(numbers))
