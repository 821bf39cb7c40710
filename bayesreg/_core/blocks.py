"""Work in blocks, so that memory stays bounded."""

from collections.abc import Iterator

from bayesreg._core.progress import progress

# The numbers in a working array: as a rule, and if it should stay in the processor's cache.
ROOMY, CACHED = 2**20, 2**15


def blocks(
    count: int, each: int, most: int = ROOMY, doing: str | None = None, instead: str | None = None
) -> Iterator[slice]:
    """Cut ``count`` items of ``each`` numbers into runs of at most ``most`` numbers, or one item.

    Given what the caller is ``doing``, long work shows its progress. See `progress` for
    ``instead``.
    """
    step = max(1, most // max(each, 1))
    runs = (slice(start, min(start + step, count)) for start in range(0, count, step))
    if doing is None or count <= step:
        yield from runs
        return
    with progress(doing, count, instead=instead) as advance:
        for run in runs:
            yield run
            advance(run.stop - run.start)
