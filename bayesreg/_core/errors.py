"""The error and the warning that bayesreg raises on purpose."""

import difflib
import functools
import importlib
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path
from types import ModuleType

_PACKAGE = str(Path(__file__).parents[1])


class BayesregError(Exception):
    """The input cannot be used. The message names the cause and, where there is one, the remedy."""


class NoPosteriorError(BayesregError):
    """These data leave the posterior improper under this prior. A proper prior would do."""


class OutOfMemoryError(BayesregError, MemoryError):
    """The work needs more memory than the process can have."""

    def __str__(self) -> str:
        cause = f" ({self.args[0]})" * bool(self.args[0])
        return (
            f"There is not enough memory{cause}. Use fewer rows, terms or levels, or more memory."
        )


def within_memory[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """Make a function report a failed allocation in one plain message."""

    @functools.wraps(function)
    def guarded(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return function(*args, **kwargs)
        except MemoryError as error:
            cause = error.args[0] if isinstance(error, OutOfMemoryError) else str(error)
        # Raised out here, it has no traceback that would keep the large arrays alive.
        raise OutOfMemoryError(cause)

    return guarded


class BayesregWarning(UserWarning):
    """The answer stands, but something about it needs the user's attention."""


def warn(message: str) -> None:
    """Issue a warning that points at the user's own line of code."""
    warnings.warn(message, BayesregWarning, skip_file_prefixes=(_PACKAGE,))


def nearest(name: str, known: Iterable[str]) -> str | None:
    """Return the known name that was probably meant, if there is one."""
    folded = {str(item).casefold(): str(item) for item in known}
    near = difflib.get_close_matches(str(name).casefold(), folded, n=1)
    return folded[near[0]] if near else None


def suggestion(name: str, known: Iterable[str]) -> str:
    """Return a sentence that offers the nearest known name, or lists a few if none is near."""
    names = [str(item) for item in known]
    if (near := nearest(name, names)) is not None:
        return f"Did you mean {near!r}?"
    more = ", ..." if len(names) > 12 else ""
    return f"The choices are: {', '.join(names[:12])}{more}." if names else "There are none."


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say which command installs it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise BayesregError(
            f"This needs the {extra!r} extra. In a clone of bayesreg, "
            f'install it with: pip install ".[{extra}]"'
        ) from error
