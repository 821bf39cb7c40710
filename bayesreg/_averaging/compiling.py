"""Compiling with numba, and keeping the result on disk."""

import ast
import hashlib
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache
from pathlib import Path
from typing import Any

from numba import njit
from numba.core import event

from bayesreg._core.caches import remove_damaged
from bayesreg._core.progress import announce

_ROOT = Path(__file__).parents[2]


def cached(**options: Any) -> Callable[[Any], Any]:
    """Return ``njit`` with a disk cache, or without one where no folder can be written to."""

    def decorate(function: Any) -> Any:
        # numba watches only a function's own file, yet compiles in what it uses from others.
        # It names the cache after the function.
        function.__qualname__ += f"_{_digest(function.__module__)}"
        try:
            compiled = njit(cache=True, **options)(function)
        except RuntimeError:
            return njit(**options)(function)
        remove_damaged(Path(compiled.stats.cache_path).glob(f"*.{function.__qualname__}-*.nb[ic]"))
        return compiled

    return decorate


@cache
def _digest(module: str) -> str:
    """Return a digest of a module's source and of all that it imports from this package."""
    found, pending = {}, [module]
    while pending:
        if (name := pending.pop()) not in found:
            found[name], imported = _read(name)
            pending += imported
    return hashlib.sha256(b"".join(found[name] for name in sorted(found))).hexdigest()[:12]


@cache
def _read(module: str) -> tuple[bytes, list[str]]:
    """Return a module's source, if the name is a module's, and the names that it imports."""
    stem = _ROOT.joinpath(*module.split("."))
    paths = [stem.with_suffix(".py"), stem / "__init__.py"]
    source = b"".join(path.read_bytes() for path in paths if path.is_file())
    names = []
    for node in ast.parse(source).body:
        if isinstance(node, ast.ImportFrom):
            names += [str(node.module), *(f"{node.module}.{item.name}" for item in node.names)]
        elif isinstance(node, ast.Import):
            names += [item.name for item in node.names]
    return source, [name for name in names if name.startswith("bayesreg.")]


def announcing(function: Any, name: str) -> AbstractContextManager[Any]:
    """Explain the wait if this function has to be compiled."""

    class Notice(event.Listener):
        def on_start(self, started: Any) -> None:
            if started.data["dispatcher"] is function:
                announce(f"Compiling {name}. This happens once.")

        def on_end(self, ended: Any) -> None:
            """Say nothing."""

    return event.install_listener("numba:compile", Notice())
