"""Where chunks are summed: on this machine's threads, or on a Dask cluster."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

from bayesreg._averaging.enumeration.job import Job
from bayesreg._core.cluster import connected
from bayesreg._core.errors import BayesregError, import_extra


class Workers(NamedTuple):
    """``submit`` takes the arguments of ``Job.sum_chunk`` and returns a future."""

    submit: Callable[..., Any]
    cores: int
    table_error: float


@contextmanager
def local_workers(prepare: Callable[[], Job], threads: int | None) -> Iterator[Workers]:
    """Yield a pool of threads; by default one for each core that this process may use."""
    job = prepare()
    job.compile()
    if threads is None:
        affinity = getattr(os, "sched_getaffinity", None)
        threads = len(affinity(0)) if affinity else os.cpu_count() or 1
    pool = ThreadPoolExecutor(threads, "bayesreg")
    try:
        yield Workers(lambda *task: pool.submit(job.sum_chunk, *task), threads, job.table_error)
    finally:
        pool.shutdown(cancel_futures=True)


@contextmanager
def dask_workers(prepare: Callable[[], Job], scheduler: Any) -> Iterator[Workers]:
    """Yield a cluster's workers, given a client or a scheduler's address."""
    distributed = import_extra("distributed", "dask")
    if not isinstance(scheduler, str | distributed.Client) or not scheduler:
        raise BayesregError(
            "scheduler must be a Dask client or an address such as 'tcp://127.0.0.1:8786'; "
            f"got {scheduler!r}."
        )
    with connected(scheduler) as client:
        # As a task, unlike scattered data, the job is rebuilt if the workers that hold it die.
        job = client.submit(prepare, pure=False)
        try:
            # This waits for the first worker, so the cores are counted after it.
            table_error = client.submit(attrgetter("table_error"), job).result()
            cores = sum(client.nthreads().values()) or 1
            yield Workers(
                partial(client.submit, Job.sum_chunk, job, pure=False), cores, table_error
            )
        except (distributed.KilledWorker, distributed.CancelledError) as error:
            raise BayesregError(
                f"The Dask cluster could not finish the enumeration: {error} "
                "With a checkpoint file, the same call resumes it."
            ) from error
        finally:
            client.cancel(job)
