"""The settings under which PyMC works for us, and their return to what they were."""

import logging
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any, cast

import pytensor

from bayesreg._validation.cache_folder import private_folder

_LOCK = threading.RLock()
_QUIET = ContextVar("quiet", default=False)
_USER_CACHES = ContextVar("user_caches", default=False)  # PyTensor's setting outside `quiet`


class _WhileQuiet(type):
    def __subclasscheck__(cls, subclass: type) -> bool:
        return _QUIET.get()


class _QuietWarning(Warning, metaclass=_WhileQuiet):
    """Matches every warning of a thread that is inside `quiet`, and none of any other thread."""


# `warnings.catch_warnings` would silence all threads, and can put back another thread's filters.
_FILTER = ("ignore", None, _QuietWarning, None, 0)


@contextmanager
def in_turn() -> Iterator[None]:
    """Let one thread at a time use PyMC, whose settings belong to the whole process."""
    with _LOCK:
        yield


@contextmanager
def quiet() -> Iterator[None]:
    """Silence PyMC's log and this thread's warnings, and keep compiled code off the disk.

    What matters in the warnings is in our own diagnostics. Compiled code and its source hold a
    graph's constants, and those may be the user's data.
    """
    if _QUIET.get():
        yield
        return
    logger = logging.getLogger("pymc")
    with in_turn():
        level, filters = logger.level, cast(list[Any], warnings.filters)
        _USER_CACHES.set(pytensor.config.numba__cache)
        _QUIET.set(True)
        filters.insert(0, _FILTER)
        logger.setLevel(logging.CRITICAL)
        try:
            with pytensor.config.change_flags(
                cxx="",  # or even an interpreted function would wait for a C++ compiler
                numba__cache=False,
                generated_src_dir=str(private_folder() / "source"),
            ):
                yield
        finally:
            logger.setLevel(level)
            _QUIET.set(False)
            with suppress(ValueError):  # another thread may have reset the filters
                filters.remove(_FILTER)


@contextmanager
def cached_on_disk() -> Iterator[None]:
    """Keep what is compiled, unless the user forbids it. This is for graphs that hold no data."""
    with quiet(), pytensor.config.change_flags(numba__cache=_USER_CACHES.get()):
        yield
