"""Making one call in a second process, while this one does other work.

The second process only saves time. If it cannot be had, or fails in any way, the call is made here,
where it gives the same answer or raises its error. It is a fresh Python, because multiprocessing
would either run the user's script again or fork a process that has threads.
"""

import gc
import io
import os
import pickle
import subprocess
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import FunctionType
from typing import IO, Any

import cloudpickle

from bayesreg._core.cores import usable_cores
from bayesreg._core.errors import BayesregWarning, warn

_MOST_BYTES = 2**26  # of a call's arguments, which the second process must hold too
# A user's own code stays here: it may have changed on disk, and importing it may do anything.
_LIBRARIES = {"bayesreg", "formulaic", "numpy", "pandas", "pyarrow", "scipy"}
# Idle BLAS threads spin, and would take the first process's core.
_ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")
_START = (
    "import pickle, sys; sys.path[:], call = pickle.load(sys.stdin.buffer); "
    f"from {__name__} import serve; serve(call)"
)


@contextmanager
def aside[T](call: Callable[[], T]) -> Iterator[Callable[[], T]]:
    """Start a call, and yield the function that waits for its answer. Leaving the block ends it."""
    if (started := _start(call)) is None:
        yield call
        return
    process, request = started

    def answer() -> T:
        try:
            found, warned = pickle.load(process.stdout)
        except Exception:
            return call()
        for message in warned:
            warn(message)
        return found

    try:
        with suppress(OSError):
            process.stdin.write(request)
            process.stdin.flush()
        yield answer
    finally:
        process.kill()
        process.wait()
        process.stdout.close()
        with suppress(OSError):  # from what could not be written
            process.stdin.close()


def _start(call: Callable[[], Any]) -> tuple[Any, bytes] | None:
    """Return a new process and what to send it, or None if the call is better made here."""
    # In a frozen or an embedding program, the executable is that program.
    if usable_cores() < 2 or not Path(sys.executable or "").name.lower().startswith("python"):
        return None
    try:
        _Pickler(pickled := _Bounded(), pickle.HIGHEST_PROTOCOL).dump(call)
        request = pickle.dumps((sys.path, pickled.getvalue()))
        pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        command, env = [sys.executable, "-P", "-c", _START], os.environ | _ONE_THREAD
        return subprocess.Popen(command, stderr=subprocess.DEVNULL, env=env, **pipes), request
    except Exception:
        return None


class _Bounded(io.BytesIO):
    def write(self, data: Any) -> int:
        if self.tell() + memoryview(data).nbytes > _MOST_BYTES:
            raise pickle.PicklingError("too large to copy")
        return super().write(data)


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, type | FunctionType):
            package = str(obj.__module__).partition(".")[0]
            if package not in _LIBRARIES | sys.stdlib_module_names | {"cloudpickle"}:
                raise pickle.PicklingError(f"{obj} is not ours")
        return super().reducer_override(obj)


def serve(call: bytes) -> None:
    """In the second process, make a pickled call and write out its answer and its warnings."""
    gc.set_threshold(1_000_000)  # imports and figures make lasting objects, which it would rescan
    requests, answers = os.fdopen(_withdrawn(0), "rb"), os.fdopen(_withdrawn(1), "wb")
    threading.Thread(target=_end_with, args=[requests], daemon=True).start()
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", BayesregWarning)
            found = pickle.loads(call)()
        answers.write(cloudpickle.dumps((found, [each.message for each in caught])))
        answers.flush()
    finally:
        os._exit(0)


def _withdrawn(stream: int) -> int:
    """Move a standard stream out of the libraries' reach, and return its new descriptor."""
    moved = os.dup(stream)
    os.dup2(os.open(os.devnull, os.O_RDWR), stream)
    return moved


def _end_with(requests: IO[bytes]) -> None:
    """End this process when the first one goes, even if that was killed."""
    requests.read()
    os._exit(0)
