"""From results to a written report."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import nullcontext
from dataclasses import fields, is_dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from bayesreg._assessment.solved import solved
from bayesreg._averaging.average import Average
from bayesreg._averaging.robustness.sensitivity import Sensitivity
from bayesreg._averaging.robustness.sensitivity import sensitivity as vary_priors
from bayesreg._classification.classifier import Classifier
from bayesreg._core.errors import BayesregError, within_memory
from bayesreg._core.facade import Facade, inner
from bayesreg._core.files import PathLike, check_folder, check_output, whole_file
from bayesreg._core.options import SEED, check_count, check_seed
from bayesreg._core.progress import progress
from bayesreg._data.design.design import Design
from bayesreg._data.readers.source import Data, Source
from bayesreg._display.results import Result
from bayesreg._fitting.fit import Fit
from bayesreg._fitting.inference import Inference
from bayesreg._questions.estimates import Estimates
from bayesreg._questions.hypothesis import Hypothesis
from bayesreg._reporting.aside import aside
from bayesreg._reporting.outcome import Entry, Report, Unchecked
from bayesreg._validation.claims.result import Validation
from bayesreg._validation.export.psis import PsisLoo, exact_values, psis_loo

_CHEAP_MODELS = 2**16  # the largest average that is repeated under other priors unasked
_Planned = dict[str, Callable[[], Result]]  # companions of a result, by name


@within_memory
def report(
    results: Result | Mapping[str, Result],
    path: PathLike,
    *,
    title: str | None = None,
    introduction: str | None = None,
    check: bool | Validation = True,
    sensitivity: bool | Sensitivity | None = None,
    new: Data | None = None,
    export: PathLike | None = None,
    draws: int | None = None,
    chains: int | None = None,
    seed: int = SEED,
    command: str | None = None,
    inputs: Iterable[PathLike] = (),
) -> Report:
    """Write one HTML file that works offline, whatever the check's verdict.

    Parameters
    ----------
    results : Result or dict
        Any result, or several by heading.
    path : path
    title, introduction : str, optional
        Plain text. In the introduction, a blank line starts a paragraph.
    check : bool or Validation
        Whether to `check` each result that has a posterior against PyMC, or a finished check.
        An assessment or a comparison gets `psis_loo` instead, which has no verdict.
    sensitivity : bool or Sensitivity, optional
        Whether to repeat each fit or average under other priors, or a finished `sensitivity`. By
        default it is done for an average that enumerated at most 65,536 models.
    new : DataFrame, path or Source, optional
        Rows to predict with each fit, average or classifier.
    export : path, optional
        A folder in which to write every table (CSV, Markdown, LaTeX, JSON) and figure (SVG, PNG).
    draws, chains : int, optional
        As in `check`.
    seed : int
        For the check, and for the figures that simulate or subsample.
    command : str, optional
        The command that reproduces the report, for its record.
    inputs : list of paths
        Files that must not be overwritten, besides the data.

    Returns
    -------
    Report
    """
    named = _named(results)
    _check_options(named, check, sensitivity, new)
    for name, text in {"title": title, "introduction": introduction, "command": command}.items():
        if not isinstance(text, str | None):
            raise BayesregError(f"{name} must be text; got {type(text).__name__}.")
    sampling = {"seed": check_seed(seed)}
    if check is True and (draws, chains) != (None, None):
        sampling |= _sampling(draws, chains)
    protected = [*_files(inputs), *_files([new]), *_data_files(named.values())]
    check_report_paths(path, export, protected)

    with progress("Making the report"):
        from bayesreg._reporting import document, drawing, exports, page

        exported = export is not None
        # Predicting comes first, so that unusable rows are refused before the long work.
        extras = [document.predicted(result, new, exported) for result in named.values()]
        entries = [_varied(heading, result, sensitivity) for heading, result in named.items()]
        draw = partial(drawing.chapters, seed=seed, exported=exported)
        parts: list[document.Part] = []
        for entry, chapters in _checked_and_drawn(entries, check, sampling, draw):
            entry = _without_repeats(entry, named.values())
            extra = drawing.drawn(extras[len(parts)], exported)
            parts.append(document.lay_out(entry, chapters, extra, is_first=not parts))
        default = entries[0].heading if len(entries) == 1 else "Report"
        written = Report(Path(path).expanduser(), title or default, tuple(p.entry for p in parts))
        html = page.render(written, parts, introduction or "", document.record(seed), command)
    with whole_file(path, protected) as draft:
        draft.write_text(html, encoding="utf-8")
    if export is not None:
        exports.write(parts, Path(export).expanduser(), [*protected, written.path])
    return written


def check_report_paths(
    path: PathLike, export: PathLike | None = None, inputs: Iterable[PathLike] = ()
) -> None:
    """Refuse a report or an export folder that could not be written."""
    for name, value in {"path": path, "export": "" if export is None else export}.items():
        if not isinstance(value, str | os.PathLike):
            raise BayesregError(f"{name} must be a path; got {type(value).__name__}.")
    target = check_output(path, inputs).resolve()
    if export is not None:
        folder = Path(export).expanduser()
        if folder.resolve() == target or (os.path.lexists(folder) and not folder.is_dir()):
            raise BayesregError(f"Cannot export to {export}: it is a file. Give a folder.")
        check_folder(folder if folder.is_dir() else check_output(folder).parent, export)


def _named(results: object) -> dict[str, Result]:
    if isinstance(results, Result):
        return {results.title: results}
    if isinstance(results, Mapping) and results:
        others = [result for result in results.values() if not isinstance(result, Result)]
        if not others:
            return {str(heading): result for heading, result in results.items()}
        results = others[0]
    raise BayesregError(
        "report takes a result, such as that of fit or average, or a dict of results by heading; "
        f"got {'an empty dict' if isinstance(results, dict) else type(results).__name__}."
    )


def _check_options(named: dict[str, Result], check: object, varied: object, new: object) -> None:
    if not isinstance(check, bool | Validation):
        raise BayesregError(f"check must be True, False or the result of check; got {check!r}.")
    if not isinstance(varied, bool | Sensitivity | None):
        raise BayesregError(
            f"sensitivity must be True, False or the result of sensitivity; got {varied!r}."
        )
    if len(named) > 1 and (isinstance(check, Result) or isinstance(varied, Result)):
        raise BayesregError(
            "A finished check or sensitivity goes with one result. With several, give it its own "
            "heading in the dict."
        )
    if new is not None and not any(isinstance(r, Inference) for r in named.values()):
        raise BayesregError(
            "new holds rows to predict, so the report needs a fit, an average or a classifier."
        )


def _sampling(draws: int | None, chains: int | None) -> dict[str, int]:
    """Refuse bad settings now: later, they would pass for a check that could not run."""
    from bayesreg._validation.claims.draws import FEWEST_DRAWS
    from bayesreg._validation.claims.validate import MOST_CHAINS, MOST_DRAWS

    given = [("draws", draws, FEWEST_DRAWS, MOST_DRAWS), ("chains", chains, 1, MOST_CHAINS)]
    return {name: check_count(name, n, *limits) for name, n, *limits in given if n is not None}


def _files(items: Iterable[object]) -> list[PathLike]:
    found = [items] if isinstance(items, str | os.PathLike) else items
    paths = (item.path if isinstance(item, Source) else item for item in found)
    return [Path(path).expanduser() for path in paths if isinstance(path, str | os.PathLike)]


def _data_files(parts: Iterable[object]) -> Iterator[PathLike]:
    """Yield the files behind results, wherever their workings keep a design or some inputs."""
    for part in (inner(each) if isinstance(each, Facade) else each for each in parts):
        if isinstance(design := getattr(part, "design", None), Design):
            yield from _files(design.summary.inputs)
        elif isinstance(part, Mapping):
            yield from _data_files(part.values())
        elif is_dataclass(part):
            yield from _files(getattr(part, "inputs", ()))
            yield from _data_files(getattr(part, field.name) for field in fields(part))


def _can_check(result: Result) -> bool:
    if isinstance(result, Classifier):
        return inner(result).settings.prior is not None
    return isinstance(result, Inference) or solved(result) is not None


def _varied(heading: str, result: Result, sensitivity: bool | Sensitivity | None) -> Entry:
    """Return a result's entry, with its repeats under other priors if it is to have them."""
    entry = Entry(heading, result, {}, ())
    if isinstance(sensitivity, Sensitivity):
        return replace(entry, companions={"sensitivity": sensitivity})
    if sensitivity is not False and isinstance(result, Average) and result.n_models > 1:
        if sensitivity or (result.search == "enumerate" and result.n_models <= _CHEAP_MODELS):
            return _with(entry, {"sensitivity": partial(vary_priors, result)})
        note = "Other priors were not tried, as that is slow here. Ask for sensitivity."
        return replace(entry, notes=(note,))
    if sensitivity and isinstance(result, Fit):
        return _with(entry, {"sensitivity": partial(vary_priors, result)})
    return entry


def _checked_and_drawn[T](
    entries: list[Entry],
    check: bool | Validation,
    sampling: dict[str, Any],
    draw: Callable[[list[Result]], list[T]],
) -> list[tuple[Entry, list[T]]]:
    """Return each entry with its check, and with what ``draw`` makes of each of its results.

    While this process runs the checks, a second one draws all the other results.
    """
    planned = [_planned_check(entry.result, check, sampling) for entry in entries]
    draw_others = partial(draw, [result for result in _results(entries) if not _is_check(result)])
    with aside(draw_others) if check is True and any(planned) else nullcontext(draw_others) as wait:
        entries = [_with(entry, own) for entry, own in zip(entries, planned, strict=True)]
        checks = iter(draw([result for result in _results(entries) if _is_check(result)]))
        others = iter(wait())
    return [
        (entry, [next(checks if _is_check(result) else others) for result in _results([entry])])
        for entry in entries
    ]


def _planned_check(result: Result, check: bool | Validation, sampling: dict[str, Any]) -> _Planned:
    if isinstance(check, Validation):
        return {"check": lambda: check}
    if check and _can_check(result):
        return {"check": partial(_checked, result, sampling)}
    if check and exact_values(result):
        return {"PSIS estimate": partial(psis_loo, result, **sampling)}
    return {}


def _with(entry: Entry, planned: _Planned) -> Entry:
    """Return an entry with more companions, or with notes that say why they are left out."""
    for name, run in planned.items():
        try:
            entry = replace(entry, companions=entry.companions | {name: run()})
        except BayesregError as error:
            entry = replace(entry, notes=(*entry.notes, f"The {name} is left out. {error}"))
    return entry


def _results(entries: Iterable[Entry]) -> list[Result]:
    return [result for entry in entries for result in entry.results.values()]


def _is_check(result: Result) -> bool:
    return isinstance(result, Validation | Unchecked | PsisLoo)


def _without_repeats(entry: Entry, results: Iterable[Result]) -> Entry:
    """Leave a model's cautions out of an answer's entry, if the model has an entry of its own."""
    if not isinstance(entry.result, Estimates | Hypothesis):
        return entry
    models = (result for result in results if isinstance(result, Inference))
    return replace(entry, said=tuple(caution for model in models for caution in model.cautions()))


def _checked(result: Result, sampling: dict[str, Any]) -> Result:
    from bayesreg._validation.check import check

    try:
        return check(result, **sampling)
    except BayesregError as error:
        return Unchecked(str(error))
    except (ArithmeticError, RuntimeError) as error:  # how the samplers give up
        return Unchecked(f"The sampler stopped with {type(error).__name__}: {error}")
