"""What streaming and enumeration both need of a Dask cluster."""

from typing import Any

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
