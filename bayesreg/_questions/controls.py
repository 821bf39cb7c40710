"""What controls mean for a question. They act on the response, but have no coefficients."""

from collections.abc import Callable, Iterable, Mapping

import numpy as np

from bayesreg._core.arrays import Floats
from bayesreg._core.errors import BayesregError
from bayesreg._data.dependence import Varying
from bayesreg._data.design import Design
from bayesreg._models.structured.draws import effects_name


def _controls(design: Design) -> list[Varying]:
    return design.encoder.dependence.controls if design.encoder.dependence else []


def controlled(design: Design) -> set[str]:
    """Return the variables that the controls read."""
    terms = _controls(design)
    each = [*(f for t in terms for f in t.grouping.factors)]
    each += [v.expression for t in terms for v in t.inputs.values()]
    return {name for expression in each for name in expression.variables}


def refuse_controlled(design: Design, names: Iterable[str]) -> None:
    """Refuse to vary a variable that a control reads too."""
    for name in sorted(controlled(design).intersection(names)):
        raise BayesregError(
            f"{name} also acts through a control, whose part cannot be counted in an effect or a "
            "mean. Move that control into the formula."
        )


def with_levels(design: Design) -> list[Varying]:
    """Return the controls that have an effect for each level of a factor."""
    return [term for term in _controls(design) if term.grouping.factors]


def held(design: Design) -> list[tuple[str, float]]:
    """Return the other controls' columns, and the value of each at which the intercept holds."""
    plain = [term for term in _controls(design) if not term.grouping.factors]
    return [pair for t in plain for pair in zip(t.names, t.centre.tolist(), strict=True)]


def averaged_controls(design: Design) -> Callable[[Mapping[str, Floats]], Floats]:
    """Return what takes draws of the intercept to the mean over the controls' levels."""
    weights, counts = dict[str, Floats](), design.rows.counts
    for term in with_levels(design):
        means = counts @ term.columns(design.kept(), design.encoder.functions) / counts.sum()
        shares = np.full(len(term.grouping), 1 / len(term.grouping))
        shares[0] *= not term.baseline
        weights |= {
            effects_name(n): mean * shares for n, mean in zip(term.names, means, strict=True)
        }
    return lambda draws: np.sum([draws[name] @ own for name, own in weights.items()], axis=0)


def without_groups(design: Design, draws: Mapping[str, Floats]) -> dict[str, Floats]:
    """Return the draws with the controls' effects, and not those of group terms."""
    kept = [effects_name(name) for term in _controls(design) for name in term.names]
    return {name: draws[name] for name in ["coefficients", *kept]}
