"""Running a Python file of claims, or a study."""

import inspect
import runpy
import sys
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bayesreg._core.errors import BayesregError
from bayesreg._core.files import PathLike
from bayesreg._display.results import Result
from bayesreg._validation.claims.result import Verdict, extended, worst

_CLAIMS = (
    "posterior", "mean", "sd", "cov", "quantiles", "log_density", "conditionals", "predictive",
    "log_evidence",
)  # fmt: skip
_OPTIONS = ("normalised", "new_data", "tolerance", "trace", "draws", "chains", "seed")
# A script may well use these names for its own working, so only a dict counts as a claim.
_EVERYDAY = ("mean", "sd", "cov")


@dataclass(frozen=True)
class Study:
    """What a file produced, with the title and introduction from its docstring."""

    title: str
    introduction: str
    results: dict[str, Result]

    @property
    def verdict(self) -> Verdict | None:
        """The worst verdict among the results, if any has one."""
        verdicts = [r.verdict for r in self.results.values() if hasattr(r, "verdict")]
        return worst(verdicts) if verdicts else None


def read_file(path: PathLike) -> tuple[dict[str, Any], str, str]:
    """Run a file. Return its names, and the title and introduction from its docstring."""
    file = Path(path).expanduser()
    if not file.is_file() or file.suffix != ".py":
        problem = "is not a Python file (.py)" if file.exists() else "does not exist"
        raise BayesregError(f"{path} {problem}.")
    with _as_input(file):
        names = runpy.run_path(str(file), run_name=f"_bayesreg_study_{file.stem}")
    title, _, introduction = inspect.cleandoc(names.get("__doc__") or file.name).partition("\n")
    return names, title.removesuffix("."), introduction.strip()


def run_file(path: PathLike, *, seed: int | None = None) -> Study:
    """Run a file's ``study()``, or else validate its ``model`` against its claims.

    The claims are module-level names, the same as the arguments of ``validate``. ``seed``
    overrides the file's own.
    """
    file, (names, title, introduction) = Path(path).expanduser(), read_file(path)
    study = names.get("study")
    options = {} if seed is None else {"seed": seed}
    if callable(study):
        try:
            inspect.signature(study).bind(**options)
        except TypeError as error:
            how = "with `seed` as its only argument" if options else "without arguments"
            raise BayesregError(f"study() in {file} must be callable {how}.") from error
    with _as_input(file):
        results = (
            study(**options) if callable(study) else _validate_names(names | options, file, title)
        )
    if isinstance(results, Result):
        results = {results.title: results}
    values = list(results.values()) if isinstance(results, Mapping) else []
    if not values or not all(isinstance(value, Result) for value in values):
        raise BayesregError(
            f"study() in {file} must return a result, such as that of bayesreg.validate, or a "
            "dict from headings to results."
        )
    return Study(title, introduction, {str(key): value for key, value in results.items()})


def _validate_names(names: dict[str, Any], file: Path, title: str) -> Any:
    from bayesreg._validation.claims.validate import validate

    given = {
        name: names[name]
        for name in _CLAIMS + _OPTIONS
        if name in names and (name not in _EVERYDAY or isinstance(names[name], Mapping))
    }
    if "model" not in names or given.keys().isdisjoint(_CLAIMS):
        raise BayesregError(
            f"{file} must define study(), or a PyMC `model` and at least one claim: "
            f"{', '.join(_CLAIMS)}."
        )
    result = validate(names["model"], title=title, **given)
    return extended(
        result,
        notes=[
            f"The file's `{name}` was not tested, because it is not a dict by variable name."
            for name in _EVERYDAY
            if name in names and name not in given and not callable(names[name])
        ],
    )


@contextmanager
def _as_input(file: Path) -> Iterator[None]:
    """Run the user's code as Python would, and report a fault in it as bad input."""
    folder = str(file.resolve().parent)
    sys.path.insert(0, folder)
    try:
        with redirect_stdout(sys.stderr):
            yield
    except (Exception, SystemExit) as error:
        cause = error.__cause__ if isinstance(error, BayesregError) else None
        lines = [
            frame.lineno
            for raised in filter(None, (error, cause))
            for frame in traceback.extract_tb(raised.__traceback__)
            if frame.filename == str(file)
        ]
        if not lines and not isinstance(error, SyntaxError | OSError):
            raise  # it did not come through the user's code
        kind = "" if isinstance(error, BayesregError) else f"{type(error).__name__}: "
        place = f"{file}, line {lines[-1]}" if lines else file
        message = str(error).strip().partition("\n")[0]
        raise BayesregError(f"{place}: {kind}{message}") from error
    finally:
        sys.path.remove(folder)
