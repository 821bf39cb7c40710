"""What streaming and enumeration both need of a Dask cluster."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from bayesreg._core.errors import BayesregError, import_extra
from bayesreg._core.progress import announce


def announce_wait(client: Any) -> None:
    """Say so if work is about to be sent to a cluster that has no worker.

    The work is sent all the same, because waiting work is what makes an adaptive cluster grow.
    """
    if client is not None and not client.nthreads():
        announce(
            f"Waiting for a worker to join the Dask cluster at {client.scheduler.address}. "
            "Start one, unless the cluster does that by itself."
        )


def active_client() -> Any:
    """Return the client that Dask would use by default, if there is one."""
    try:
        return sys.modules["distributed"].default_client()
    except (KeyError, ValueError):
        return None


@contextmanager
def connected(scheduler: Any) -> Iterator[Any]:
    """Yield the client that is given, or one for an address. None leaves the choice to Dask."""
    with ExitStack() as stack:
        client = scheduler
        try:
            if scheduler is not None and not hasattr(scheduler, "submit"):
                connect = import_extra("distributed", "dask").Client
                client = stack.enter_context(connect(scheduler, set_as_default=False))
            announce_wait(client or active_client())
        except (OSError, RuntimeError, TypeError, ValueError) as error:
            raise BayesregError(
                f"Cannot reach the Dask scheduler {scheduler}: {error}. Check its address."
            ) from error
        yield client
