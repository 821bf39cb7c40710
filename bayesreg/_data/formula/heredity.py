"""Which terms a term needs, if a model is not to depend on origins and baselines."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence

from bayesreg._data.formula.expressions import Expression, Node
from bayesreg._data.formula.parsing import Term

# The power to which each quantity is raised in a product.
_Degrees = Counter[Hashable]
_RESCALINGS = ("center", "scale", "standardize")


def find_parents(
    terms: Sequence[Term], expressions: Mapping[str, Expression], *, powers: bool
) -> tuple[tuple[int, ...], ...]:
    """Return, for each term, the others that divide it.

    So ``a:b`` needs ``a`` and, with ``powers``, ``I(x**2)`` needs ``x``.
    """
    each = {
        code: _degrees(e.root) if powers and e.contrast is None else Counter([code])
        for code, e in expressions.items()
    }
    degrees = [sum((each[code] for code in term), _Degrees()) for term in terms]
    totals = [found.total() for found in degrees]
    filed = defaultdict(list)
    for j, found in enumerate(degrees):
        filed[next(iter(found)), totals[j]].append(j)
    orders = sorted(set(totals))
    return tuple(
        tuple(
            sorted(
                j
                for base in found
                for order in orders
                if order < total
                for j in filed.get((base, order), ())
                if degrees[j] <= found
            )
        )
        for found, total in zip(degrees, totals, strict=True)
    )


def _degrees(node: Node) -> _Degrees:
    """Read a computation as a product of powers, ignoring changes of origin and unit."""
    varying = [part for part in node.arguments if any(n.kind == "column" for n in part.walk())]
    if node.kind == "transform" and node.value.name in _RESCALINGS:
        return _degrees(node.arguments[0])
    if node.kind == "numpy" and varying:
        first, last = varying[0], node.arguments[-1]
        match node.value:
            case "multiply":
                return sum(map(_degrees, varying), _Degrees())
            case "add" | "subtract" | "negative" | "positive" if len(varying) == 1:
                return _degrees(first)
            case "divide" if varying[-1] is not last:
                return _degrees(first)
            case "square":
                return _degrees(first) + _degrees(first)
            case "power" if _is_count(last.value):
                return Counter({base: d * int(last.value) for base, d in _degrees(first).items()})
    return Counter([_spelling(node)])


def _spelling(node: Node) -> Hashable:
    name = node.value.text if node.kind in ("transform", "map") else node.value
    return node.kind, name, repr(node.keywords), *map(_spelling, node.arguments)


def _is_count(value: object) -> bool:
    return isinstance(value, float) and value >= 1 and value.is_integer()
