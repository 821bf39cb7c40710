"""Standard output and standard error. It imports nothing heavy, so that help is instant."""

import os
import sys

from bayesreg._core.encoding import legible
from bayesreg._core.errors import BayesregError
from bayesreg._display.wording import printable


def write(text: str, end: str = "\n") -> None:
    """Print on standard output, at once, spelling out what it cannot encode."""
    try:
        print(legible(text, sys.stdout), end=end, flush=True)
    except OSError as error:
        # Without this, Python tries the write again as it exits, and complains.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            raise
        raise BayesregError(f"Cannot write to standard output: {error.strerror}.") from error


def complain(kind: str, message: str) -> None:
    """Print one message on standard error."""
    lines = "\n".join(printable(line) for line in message.splitlines())
    print(legible(f"bayesreg: {kind}: {lines}", sys.stderr), file=sys.stderr)
