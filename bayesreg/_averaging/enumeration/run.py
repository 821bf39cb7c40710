"""Sum over every allowed model. Importing this module loads no compiler."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial, reduce
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesreg._averaging.enumeration.checkpoints import Checkpoint, Stage, extend_trail
from bayesreg._averaging.enumeration.plan import Chunk, Plan, cheapest_tail
from bayesreg._averaging.enumeration.summing_up import read_totals, refuse_singular, unpack
from bayesreg._averaging.enumeration.totals import SingularModelError, Totals
from bayesreg._averaging.space.prior_sums import sum_prior
from bayesreg._averaging.space.spaces import PriorSums, Subsets
from bayesreg._averaging.weights.search_result import SearchResult
from bayesreg._core.arrays import Bools, Floats
from bayesreg._core.errors import BayesregError
from bayesreg._core.factor import Factor
from bayesreg._core.files import PathLike
from bayesreg._core.options import SEED, check_count, check_seed
from bayesreg._core.progress import announce, duration, progress
from bayesreg._display.wording import counted
from bayesreg._models.coefficients.curves import Curve, FixedG, null_log_evidence
from bayesreg.priors import G

if TYPE_CHECKING:
    from bayesreg._averaging.enumeration.workers import Workers

MAX_MODELS = 2**48
MAX_COLUMNS = 2000
SAVE_EVERY = 10.0  # seconds
_WORTH_ANNOUNCING = 3.0  # seconds
_WORK_A_SECOND = 2.5e9  # on one core


def enumerate_models(
    factor: Factor,
    curve: Curve,
    space: Subsets,
    prior_sums: PriorSums,
    *,
    seed: int,
    threads: int | None = None,
    checkpoint: PathLike | None = None,
    scheduler: Any = None,
) -> SearchResult:
    """Return the exact posterior over models. ``scheduler`` is a Dask client or address."""
    seed = check_seed(seed)
    if threads is not None:
        threads = check_count("threads", threads, 1, 4096)
    _check_size(space, prior_sums)
    null_log_evidence(factor)  # refuses a constant response before any work is done
    plan = Plan.of(factor, space)
    file = None if checkpoint is None else Checkpoint(checkpoint, factor, curve, plan, seed)
    totals, table_error = _sum_all(factor, curve, plan, prior_sums, seed, threads, file, scheduler)
    return read_totals(factor, curve, plan, prior_sums, totals, table_error, seed)


def estimate_seconds(space: Subsets, prior_sums: PriorSums, cores: int = 2) -> float:
    """Return roughly how long enumeration takes, or infinity if it would be refused."""
    columns = int(space.widths.sum())
    if prior_sums.n_models > MAX_MODELS or columns > MAX_COLUMNS or not space.regular:
        return np.inf
    _, work = cheapest_tail(space, min(columns, space.max_columns + 1) + 1)
    # Heredity leaves some lanes idle, and makes the kernel step over terms that may not enter.
    idle = 2 if any(space.parents) else 1
    return idle * work * prior_sums.n_models / (_WORK_A_SECOND * cores)


def best_subsets(factor: Factor, space: Subsets) -> tuple[Bools, Floats]:
    """Return the model with the least RSS for each allowed number of terms, and those RSS."""
    prior_sums = sum_prior(space)
    _check_size(space, prior_sums)
    if not factor.tss > 0:
        raise BayesregError("The response is constant, so every subset fits it exactly.")
    plan = Plan.of(factor, space)
    totals, _ = _sum_all(factor, FixedG(G()), plan, prior_sums, SEED)
    sizes = np.isfinite(totals.least_rho)
    models = unpack(totals.least_models[sizes], space)[:, np.argsort(plan.order)]
    return models, totals.least_rho[sizes] * factor.tss


def _check_size(space: Subsets, prior_sums: PriorSums) -> None:
    if prior_sums.n_models > MAX_MODELS:
        raise BayesregError(
            f"There are {counted(prior_sums.n_models, 'model')}, and enumeration is limited to "
            "2^48. Set a maximum size, or use the search mcmc."
        )
    if space.widths.sum() > MAX_COLUMNS:
        raise BayesregError(
            f"There are {space.widths.sum():,} coefficients, and enumeration is limited to "
            f"{MAX_COLUMNS:,}. Use the search mcmc."
        )


def _sum_all(
    factor: Factor,
    curve: Curve,
    plan: Plan,
    prior_sums: PriorSums,
    seed: int,
    threads: int | None = None,
    file: Checkpoint | None = None,
    scheduler: Any = None,
) -> tuple[Totals, float]:
    """Return the sums over all models, and the error of the prior's tables."""
    from bayesreg._averaging.enumeration.job import Job
    from bayesreg._averaging.enumeration.workers import dask_workers, local_workers

    chunks = plan.chunks()
    stage = _resume(file, chunks) if file else Stage.start(plan)
    prepare = partial(Job.prepare, factor, curve, plan, seed)
    hire = (
        local_workers(prepare, threads) if scheduler is None else dask_workers(prepare, scheduler)
    )
    left = prior_sums.n_models - int(stage.totals.visited)
    with hire as workers:
        seconds = estimate_seconds(plan.space, replace(prior_sums, n_models=left), workers.cores)
        if stage.done:
            announce(f"Resuming with {left:,} of {prior_sums.n_models:,} models left.")
        if seconds > _WORTH_ANNOUNCING:
            announce(f"Enumerating {left:,} models, which should take about {duration(seconds)}.")
        saved = time.monotonic()
        try:
            with progress("Enumerating models", left) as advance:
                for stage in _stages(stage, chunks, workers, advance):  # noqa: B020
                    if file and time.monotonic() - saved > SAVE_EVERY:
                        file.save(stage)
                        saved = time.monotonic()
        except SingularModelError as singular:
            refuse_singular(factor, plan.space, singular.args[0])
        finally:
            if file:
                file.save(stage)
    if stage.totals.visited != prior_sums.n_models:
        raise RuntimeError(f"Visited {stage.totals.visited} models of {prior_sums.n_models}.")
    return stage.totals, workers.table_error


def _resume(file: Checkpoint, chunks: Iterator[Chunk]) -> Stage:
    """Load a checkpoint, and move ``chunks`` past those that it covers."""
    stage = file.load()
    if reduce(extend_trail, islice(chunks, stage.done), "") != stage.trail:
        raise file.refusal()
    # A folder that cannot be written to should fail now, not after hours.
    file.save(stage)
    return stage


def _stages(
    stage: Stage, chunks: Iterator[Chunk], workers: "Workers", advance: Callable[[float], None]
) -> Iterator[Stage]:
    """Keep the workers busy, and add up their results in the order of the chunks."""
    pending: deque[tuple[Chunk, Any]] = deque()
    following = next(chunks, None)
    while following or pending:
        index = stage.done + len(pending)
        bars = stage.bars_for(index)
        if following and bars is not None and len(pending) < 3 * workers.cores + 1:
            pending.append((following, workers.submit(index, following, bars)))
            following = next(chunks, None)
            continue
        chunk, future = pending.popleft()
        sums = future.result()
        stage = stage.after(chunk, sums)
        advance(sums.visited)
        yield stage
