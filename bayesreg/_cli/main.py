"""The entry point: parse, run, and turn the outcome into an exit status."""

import atexit
import contextlib
import errno
import gc
import io
import shlex
import sys
import traceback
from collections.abc import Sequence
from typing import Any

from bayesreg._cli.parser import build_parser
from bayesreg._cli.streams import complain, write
from bayesreg._core.errors import BayesregError, within_memory

_VERDICT_STATUS = {"disagree": 1, "inconclusive": 3}
_BAD_INPUT, _INTERNAL_ERROR, _INTERRUPTED, _PIPE_CLOSED = 2, 70, 130, 141


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status."""
    # Importing PyMC and drawing make a million lasting objects, which the collector would rescan.
    gc.set_threshold(1_000_000)
    atexit.register(gc.freeze)  # or freeing them one by one would take a second
    words = list(sys.argv[1:] if argv is None else argv)
    try:
        options = _parsed(words)
        from bayesreg._cli.commands import execute

        typed = shlex.join(["bayesreg", *words])
        verdict = within_memory(execute)(options.pop("command"), options, typed)
    except BayesregError as error:
        complain("error", str(error))
        return _BAD_INPUT
    except KeyboardInterrupt:
        print("bayesreg: interrupted", file=sys.stderr)
        return _INTERRUPTED
    except BrokenPipeError:
        return _PIPE_CLOSED
    except Exception as error:
        if isinstance(error, OSError) and error.errno == errno.ENOSPC:  # as under a temporary file
            complain("error", f"{error.strerror}. Free some space, and try again.")
            return _BAD_INPUT
        traceback.print_exc()
        print("bayesreg: internal error. Please report it with the text above.", file=sys.stderr)
        return _INTERNAL_ERROR
    return _VERDICT_STATUS.get(str(verdict), 0)


def _parsed(words: list[str]) -> dict[str, Any]:
    """Parse the command line. Help goes through `write`, since argparse ignores a failed write."""
    shown = io.StringIO()
    try:
        with contextlib.redirect_stdout(shown):
            return vars(build_parser().parse_args(words))
    finally:
        if shown.getvalue():
            write(shown.getvalue(), end="")
