"""The checks and the repeats under other priors that go with a report's results."""

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from bayesreg._assessment.solved import solved
from bayesreg._averaging.average import Average
from bayesreg._averaging.robustness.sensitivity import Sensitivity
from bayesreg._averaging.robustness.sensitivity import sensitivity as vary_priors
from bayesreg._classification.classifier import Classifier
from bayesreg._core.errors import BayesregError
from bayesreg._core.facade import inner
from bayesreg._display.results import Result
from bayesreg._fitting.fit import Fit
from bayesreg._fitting.inference import Inference
from bayesreg._reporting.aside import aside
from bayesreg._reporting.drawing import chapters
from bayesreg._reporting.outcome import Entry, Unchecked
from bayesreg._reporting.parts import Chapter
from bayesreg._validation.claims.result import Validation
from bayesreg._validation.export.psis import exact_values, psis_loo

_CHEAP_MODELS = 2**16  # the largest average that is repeated under other priors unasked

_Planned = dict[str, Callable[[], Result]]  # a result's companions, by name
_Draw = Callable[[list[Result]], list[Chapter]]


class _Made(NamedTuple):
    """A result's companions, and notes on any that are left out."""

    companions: dict[str, Result]
    notes: list[str]


def examine(
    named: Mapping[str, Result],
    check: bool | Validation,
    sensitivity: bool | Sensitivity | None,
    sampling: dict[str, Any],
    exported: bool,
) -> list[tuple[Entry, list[Chapter]]]:
    """Return each result's entry, with a chapter for the result and for each of its companions.

    While this process makes and draws the checks, a second one does all the rest.
    """
    draw = partial(chapters, seed=sampling["seed"], exported=exported)
    planned = [_planned_check(result, check, sampling) for result in named.values()]
    rest = partial(_varied_and_drawn, list(named.values()), sensitivity, draw)
    with aside(rest) if check is True and any(planned) else nullcontext(rest) as wait:
        checked = list(map(_made, planned))
        of_checks = iter(draw([each for own in checked for each in own.companions.values()]))
        varied, others = wait()
    found, of_others = [], iter(others)
    for (heading, result), first, last in zip(named.items(), varied, checked, strict=True):
        notes = (*first.notes, *last.notes)
        entry = Entry(heading, result, first.companions | last.companions, notes)
        own = [*islice(of_others, 1 + len(first.companions))]
        found.append((entry, [*own, *islice(of_checks, len(last.companions))]))
    return found


def _varied_and_drawn(
    results: list[Result], sensitivity: bool | Sensitivity | None, draw: _Draw
) -> tuple[list[_Made], list[Chapter]]:
    """Repeat results under other priors, and draw each result and then any repeat of it."""
    varied = [_varied(result, sensitivity) for result in results]
    pairs = zip(results, varied, strict=True)
    return varied, draw([each for one, own in pairs for each in (one, *own.companions.values())])


def _varied(result: Result, sensitivity: bool | Sensitivity | None) -> _Made:
    if isinstance(sensitivity, Sensitivity):
        return _Made({"sensitivity": sensitivity}, [])
    if sensitivity is not False and isinstance(result, Average) and result.n_models > 1:
        if sensitivity or (result.search == "enumerate" and result.n_models <= _CHEAP_MODELS):
            return _made({"sensitivity": partial(vary_priors, result)})
        note = "Other priors were not tried, as that is slow here. Ask for sensitivity."
        return _Made({}, [note])
    if sensitivity and isinstance(result, Fit):
        return _made({"sensitivity": partial(vary_priors, result)})
    return _Made({}, [])


def _made(planned: _Planned) -> _Made:
    found = _Made({}, [])
    for name, make in planned.items():
        try:
            found.companions[name] = make()
        except BayesregError as error:
            found.notes.append(f"The {name} is left out. {error}")
    return found


def _planned_check(result: Result, check: bool | Validation, sampling: dict[str, Any]) -> _Planned:
    if isinstance(check, Validation):
        return {"check": lambda: check}
    if check and _can_check(result):
        return {"check": partial(_checked, result, sampling)}
    if check and exact_values(result):
        return {"PSIS estimate": partial(psis_loo, result, **sampling)}
    return {}


def _can_check(result: Result) -> bool:
    if isinstance(result, Classifier):
        return inner(result).settings.prior is not None
    return isinstance(result, Inference) or solved(result) is not None


def _checked(result: Result, sampling: dict[str, Any]) -> Result:
    from bayesreg._validation.check import check

    try:
        return check(result, **sampling)
    except BayesregError as error:
        return Unchecked(str(error))
    except (ArithmeticError, RuntimeError) as error:  # how the samplers give up
        return Unchecked(f"The sampler stopped with {type(error).__name__}: {error}")
