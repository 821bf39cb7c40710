"""From results to a written report."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import fields, is_dataclass, replace
from pathlib import Path

from bayesreg._averaging.robustness.sensitivity import Sensitivity
from bayesreg._core.errors import BayesregError, within_memory
from bayesreg._core.facade import Facade, inner
from bayesreg._core.files import PathLike, check_folder, check_output, whole_file
from bayesreg._core.options import SEED, check_count, check_seed
from bayesreg._core.progress import progress
from bayesreg._data.design.design import Design
from bayesreg._data.readers.source import Data, Source
from bayesreg._display.results import Result
from bayesreg._fitting.inference import Inference
from bayesreg._questions.estimates import Estimates
from bayesreg._questions.hypothesis import Hypothesis
from bayesreg._reporting.outcome import Entry, Report
from bayesreg._validation.claims.result import Validation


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
        from bayesreg._reporting import document, exports, page
        from bayesreg._reporting.companions import examine
        from bayesreg._reporting.drawing import drawn

        exported = export is not None
        # Predicting comes first, so that unusable rows are refused before the long work.
        extras = [document.predicted(result, new, exported) for result in named.values()]
        examined = examine(named, check, sensitivity, sampling, exported)
        parts: list[document.Part] = []
        for (entry, chapters), extra in zip(examined, extras, strict=True):
            entry = _without_repeats(entry, named.values())
            parts.append(document.lay_out(entry, chapters, drawn(extra, exported), not parts))
        default = next(iter(named)) if len(named) == 1 else "Report"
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


def _without_repeats(entry: Entry, results: Iterable[Result]) -> Entry:
    """Leave a model's cautions out of an answer's entry, if the model has an entry of its own."""
    if not isinstance(entry.result, Estimates | Hypothesis):
        return entry
    models = (result for result in results if isinstance(result, Inference))
    return replace(entry, said=tuple(caution for model in models for caution in model.cautions()))
